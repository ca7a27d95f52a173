"""A hit is what a plain run of Triton gives, whatever has changed since the entry was stored."""

import os
import shutil
from pathlib import Path

import kcache
import pytest
from support import CHECKOUT
from triton_runs import ONE_KERNEL, all_releases, both_releases, counts_in

# A script may call this to go on as if in a new container.
NEW_FOLDER = """
import tempfile
def new_folder():
    os.environ["TRITON_CACHE_DIR"] = tempfile.mkdtemp(dir=os.path.dirname(__file__))
"""


@all_releases
def test_random_edits_give_the_kernels_of_a_plain_run(triton):
    seed = os.environ.get("TEST_SEED", sum(triton.release.encode()))
    triton.environment["PYTHONPATH"] += f":{Path(__file__).parent}"
    script = f"import pathlib, triton_edits; triton_edits.main(pathlib.Path('{triton.folder}'), {seed})"
    plain = triton.run(script).stdout.splitlines()
    digests = [line.split()[1] for line in plain]
    assert len(set(digests)) == len(plain) > 20, "an edit has changed nothing"
    for outcome in ("misses", "hits"):
        printed, summary = triton.cached(script)
        assert printed.splitlines() == plain
        assert counts_in(summary) == {outcome: len(plain)}


@all_releases
def test_a_hit_runs_no_front_end_and_survives_edits_that_the_kernel_cannot_see(triton):
    script = """
        import dataclasses, enum, math, typing
        class Mode(enum.IntEnum):
            FAST = 1
        class Pair(typing.NamedTuple):
            left: typing.Optional[int] = 1
        @dataclasses.dataclass
        class Shape:
            rows: int = 2
            kind: tl.dtype = tl.float16
        @tl.core.extern
        def size(_builder=None, _semantic=None):
            return tl.constexpr(sum(math.ceil(each) for each in (Mode.FAST, Pair().left, Shape().rows)))
        n = value = sys.stdout
        @triton.jit
        def kernel(x, y, n, BLOCK: tl.constexpr):
            value = tl.load(x + tl.arange(0, BLOCK))
            tl.store(y, tl.sum(tl.maximum(value, n, tl.PropagateNan.ALL)) * size() * math.pi)
        UNRELATED = os.getpid()
        sys.setprofile(lambda frame, *_: frame.f_code.co_name == "make_ir" and print("front end"))
        compile_kernel(kernel, 32)
    """
    assert triton.counts(script) == {"misses": 1}
    printed, summary = triton.cached(script)
    assert (printed, counts_in(summary)) == ("", {"hits": 1})


@both_releases
def test_a_value_that_changes_within_a_process_or_a_compile_gives_no_stale_hit(triton):
    triton.prelude += NEW_FOLDER
    script = """
        import re, types
        settings = types.ModuleType("settings")
        @triton.jit
        def kernel(x, y, n, BLOCK: tl.constexpr):
            tl.store(y, tl.load(x) * settings.SCALE)
        def change(frame, *_):
            if frame.f_code.co_name == "make_ir":
                settings.SCALE = 7
        for settings.SCALE, profile in [(3, None), (4, None), (3, None), (5, change), (5, None)]:
            new_folder()
            sys.setprofile(profile)
            print(re.findall("arith.constant ([0-9])", compile_kernel(kernel, 1).asm["ttir"]))
    """
    printed, summary = triton.cached(script)
    assert printed.split() == [f"['{scale}']" for scale in (3, 4, 3, 7, 5)]
    assert summary["hits"] == 1


@both_releases
def test_a_kernel_that_cannot_be_described_meets_the_front_end_once(triton):
    script = """
        @triton.jit
        def kernel(x, y, n, BLOCK: tl.constexpr):
            tl.static_print("front end", len(os.environ) > 0)
            tl.store(y + tl.arange(0, BLOCK), 1)
        print(compile_kernel(kernel, 32).name)
        try:
            compile_kernel(kernel, 3)
        except triton.CompilationError as error:
            print(error)
    """
    plain = triton.run(script).stdout
    for counts in ({"misses": 1}, {"hits": 1}):
        printed, summary = triton.cached(script)
        assert (printed, counts_in(summary)) == (plain, counts)


def test_a_kernel_that_fills_a_table_as_it_compiles_hits(triton):
    script = """
        import enum
        SCALE = int(os.environ["SCALE"])
        class Flag(enum.Flag):
            A, B = 1, 2
        table, value = {}, None
        def with_flags():
            return (Flag.A | Flag.B).value * SCALE
        def with_table():
            if "key" not in table:
                table["key"] = SCALE
            return table["key"]
        def with_global():
            global value
            value = value or SCALE
            return value
        @triton.jit
        def kernel(x, y, n, BLOCK: tl.constexpr):
            tl.store(y, BLOCK())
        for function in with_flags, with_table, with_global:
            compile_kernel(kernel, triton.constexpr_function(function))
    """
    for scale, outcome in [("3", "misses"), ("3", "hits"), ("4", "misses")]:
        assert triton.counts(script, SCALE=scale) == {outcome: 3}


def test_a_global_with_the_name_of_a_kernels_variable_causes_no_miss(triton):
    script = """
        start = step = os.getpid()
        @triton.jit
        def kernel(x, y, n, BLOCK: tl.constexpr):
            if BLOCK > 1:
                start = tl.load(x)
            if BLOCK > 1:
                tl.store(y, start + [2 * step for step in (1, 2)][0])
        compile_kernel(kernel, 2)
    """
    assert [triton.counts(script) for _ in range(2)] == [{"misses": 1}, {"hits": 1}]


@both_releases
def test_globals_that_the_program_has_given_to_a_kernel_are_in_the_key(triton):
    script = """
        import types
        settings = types.ModuleType("settings")
        settings.SCALE = int(os.environ["SCALE"])
        @triton.jit
        def kernel(x, y, n, BLOCK: tl.constexpr):
            tl.store(y, given.SCALE)
        kernel.__globals__ = {**globals(), "given": settings}
        print(compile_kernel(kernel, 1).asm["ttir"])
    """
    for scale in "34":
        assert f"{scale}.0" in triton.cached(script, SCALE=scale)[0]


def test_a_function_of_an_extension_that_names_no_module_is_not_trusted(triton):
    # Most of PyTorch's functions are like this copy of getpid().
    script = """
        import ctypes
        pointer = ctypes.c_void_p
        copy = ctypes.PYFUNCTYPE(ctypes.py_object, *[pointer] * 3)(("PyCFunction_NewEx", ctypes.pythonapi))
        getpid = copy(pointer.from_address(id(os.getpid) + object.__basicsize__), None, None)
        @tl.core.extern
        def process(_semantic=None):
            return tl.constexpr(getpid())
        @triton.jit
        def kernel(x, y, n, BLOCK: tl.constexpr):
            tl.store(y, n + process())
        print(f"constant {os.getpid()} " in compile_kernel(kernel, 1).asm["ttir"])
    """
    assert [triton.cached(script)[0] for _ in range(2)] == ["True\n"] * 2


def test_a_function_that_the_program_has_put_into_triton_is_in_the_key(triton):
    script = """
        FACTOR = float(os.environ["FACTOR"])
        @tl.core._tensor_member_fn
        @tl.core.builtin
        def scaled(self, _semantic=None):
            return self.__mul__(FACTOR, _semantic=_semantic)
        @triton.jit
        def kernel(x, y, n, BLOCK: tl.constexpr):
            tl.store(y, tl.load(x).scaled())
        print(compile_kernel(kernel, 1).asm["ttir"])
    """
    assert "3.0" in triton.cached(script, FACTOR="3")[0]
    assert "4.0" in triton.cached(script, FACTOR="4")[0]


@both_releases
def test_a_change_to_a_module_that_only_tritons_own_functions_reach_is_in_the_key(triton):
    script = """
        import triton.language.random as random
        @triton.jit
        def constant(bits):
            return 0.5
        @triton.jit
        def kernel(x, y, n, BLOCK: tl.constexpr):
            tl.store(y, tl.sigmoid(tl.rand(n, n)))
        for change in ["", "tl.math.exp = tl.math.exp2", "random.uint_to_uniform_float = constant"]:
            exec(change)
            new_folder()
            print(compile_kernel(kernel, 1).asm["cubin"].hex())
    """
    triton.prelude += NEW_FOLDER
    triton.environment["TRITON_DISABLE_LINE_INFO"] = "1"
    plain = triton.run(script).stdout
    assert len(set(plain.split())) == 3
    for outcome in ("misses", "hits"):
        printed, summary = triton.cached(script)
        assert (printed, counts_in(summary)) == (plain, {outcome: 3})


@both_releases
def test_an_assertion_names_the_callers_own_file(triton):
    script = """
        @triton.jit
        def kernel(x, y, n, BLOCK: tl.constexpr):
            tl.device_assert(n > 0, "empty")
        ptx = compile_kernel(kernel, 1, debug=True, sanitize_overflow=False).asm["ptx"]
        print(", ".join(map(str, __file__.encode())) in ptx)
    """
    assert [triton.cached(script)[0] for _ in range(2)] == ["True\n"] * 2


@both_releases
def test_a_hit_has_the_metadata_of_the_callers_own_environment(triton):
    script = "kernel = compile_kernel(scale, 256); print(kernel.metadata)"
    triton.cached(script)
    libdevice = triton.python.parent / "triton/backends/nvidia/lib/libdevice.10.bc"
    elsewhere = {"TRITON_LIBDEVICE_PATH": shutil.copy(libdevice, triton.folder)}
    printed, summary = triton.cached(script, **elsewhere)
    assert counts_in(summary) == {"hits": 1}
    assert printed == triton.run(script, **elsewhere).stdout


def test_unknown_variables_and_knobs_are_in_the_key(triton):
    triton.prelude += NEW_FOLDER
    script = """
        for change in [
            "",
            "os.environ['TRITON_PRINT_AUTOTUNING'] = '1'",
            "triton.knobs.runtime.launch_enter_hook = print",
            "os.environ['TRITON_NOT_YET_KNOWN'] = '1'",
            "triton.knobs.language.not_yet_known = 1",
        ]:
            exec(change)
            new_folder()
            compile_kernel(scale, 256)
    """
    assert triton.counts(script) == {"hits": 2, "misses": 3}


@pytest.mark.parametrize("triton", ["triton", "triton-3.6"], indirect=True)
def test_it_steps_aside_where_the_user_wants_a_compile_or_no_key_covers_it(triton):
    variables = """
        LLVM_ENABLE_TIMING LLVM_PASS_PLUGIN_PATH MLIR_ENABLE_TIMING TORCHINDUCTOR_FORCE_DISABLE_CACHES
        TORCH_COMPILE_FORCE_DISABLE_CACHES TRITON_PLUGIN_PATHS TRITON_REPRODUCER_PATH
    """.split()
    # Each compile is stopped when it has begun, as the files need not exist for the lookup.
    script = f"""
        from types import SimpleNamespace
        from unittest import mock
        class Compiles(BaseException):
            pass
        def stop(frame, *_):
            if frame.f_code.co_name == "add_stages":
                raise Compiles
        def expect_compile(function=compile_kernel, **options):
            new_folder()
            sys.setprofile(stop)
            try:
                function(scale, 256, **options)
            except Compiles:
                return
            raise AssertionError("it has hit")
        caches_off = dict(force_disable_caches=True)
        # This stands for the method of Inductor's that calls Triton.
        def _precompile_config(kernel, block, self=SimpleNamespace(inductor_meta=caches_off)):
            signature = dict(x="*fp16", y="*fp16", n="i32", BLOCK="constexpr")
            triton.compile(ASTSource(kernel, signature, dict(BLOCK=block)), target=GPUTarget("cuda", 90, 32))

        backend = type(triton.compiler.make_backend(GPUTarget("cuda", 90, 32)))
        changes = [mock.patch.dict(os.environ, {{name: "1"}}) for name in {variables}] + [
            mock.patch.dict(sys.modules, {{"torch.compiler.config": SimpleNamespace(**caches_off)}}),
            mock.patch.object(triton.knobs.runtime, "add_stages_inspection_hook", lambda *_: ("", "")),
            mock.patch.object(backend, "make_ptx", lambda *_: ""),
        ]
        compile_kernel(scale, 256)
        for change in changes:
            with change:
                expect_compile()
        expect_compile(_precompile_config)
        expect_compile(ptx_options="--options-file=a")
        expect_compile(ptx_options="--apply-controls a")
    """
    triton.prelude += NEW_FOLDER
    counts = triton.counts(script)
    assert sorted(note.partition("Triton: ")[2] for note in counts.pop("notes")) == sorted(
        [f"{name} is set" for name in variables]
        + [
            "PyTorch's force_disable_caches is set",
            "the options of ptxas name a file, which is not in Triton's key",
            "the program has replaced make_ptx() in Triton's back end",
            "triton.knobs.runtime.add_stages_inspection_hook is set",
        ]
    )
    assert counts == {"misses": 1}


def test_what_another_process_writes_to_tritons_folder_is_not_shared(triton):
    script = """
        import glob
        def overwrite(frame, *_):
            if frame.f_code.co_name == "make_cubin":
                (path,) = glob.glob(os.environ["TRITON_CACHE_DIR"] + "/*/*.ptx")
                open(path, "w").write("another rank's")
        sys.setprofile(overwrite)
        print(compile_kernel(scale, 256).asm["ptx"])
    """
    assert triton.cached(script)[0] == "another rank's\n"
    assert ".entry scale" in triton.cached(script)[0]


def test_a_cubin_that_a_full_disk_has_cut_is_not_shared(triton):
    # There is room for the PTX, and for one page of the cubin.
    script = "kernel = compile_kernel(scale, 256); print(len(kernel.asm['ptx']), len(kernel.asm['cubin']))"
    plain = triton.run(script).stdout
    page = os.sysconf("SC_PAGE_SIZE")
    pages = -(-int(plain.split()[0]) // page) + 1
    small = triton.folder / "small"
    small.mkdir()
    mount = f'mount -t tmpfs -o size={pages * page} none {small} && TMPDIR={small} exec "$@"'
    printed, summary = triton.cached(script, ["--", "unshare", "-rm", "sh", "-c", mount, "sh"])
    assert int(printed.split()[1]) < int(plain.split()[1])
    assert "only part of a cubin" in summary["notes"][0]
    assert triton.cached(script)[0] == plain


def test_a_kernel_that_release_0_2_0_stored_is_not_served(triton):
    script = """
        import json, kcache
        from triton.runtime.cache import _base32
        key = json.dumps([_base32(compile_kernel(scale, 256).hash), "scale.json", False])
        kcache.get_or_build("triton", key, lambda: {"scale.json": b"stale"})
    """
    triton.run(script, PYTHONPATH=f"{triton.environment['PYTHONPATH']}:{Path(kcache.__file__).parents[1]}")
    assert triton.counts(ONE_KERNEL) == {"misses": 1}


TUNING = """
    from types import ModuleType, SimpleNamespace
    properties = {"multiprocessor_count": os.environ.get("MULTIPROCESSORS")}
    triton.runtime.driver.set_active(SimpleNamespace(
        get_current_target=lambda: GPUTarget("cuda", 90, 32),
        get_current_device=lambda: 0,
        utils=SimpleNamespace(get_device_properties=lambda device: properties)))
    settings = ModuleType("settings")
    settings.SCALE = int(os.environ.get("SCALE", 3))
    @triton.jit
    def kernel(x, y, n, BLOCK: tl.constexpr):
        tl.store(y, tl.load(x) * settings.SCALE)
    configs = [triton.Config({"BLOCK": 256}), triton.Config({"BLOCK": 512})]
    tuner = triton.autotune(configs, key=["n"], cache_results=True)(kernel)

    def benchmark():
        print("timed")
        compile_kernel(kernel, 256)
        tuner.configs_timings = {configs[0]: [2.0], configs[1]: [1.0]}

    if tuner.check_disk_cache((int(os.environ.get("N", 1024)),), configs, benchmark):
        print(tuner.cache.popitem()[1].kwargs)
"""


def test_autotuning_is_shared_only_for_the_same_kernel_and_kind_of_gpu(triton):
    # The autotuner is Triton's own. The GPU and the timing are stand-ins.
    changes = [{}, {}, {"MULTIPROCESSORS": "114"}, {"SCALE": "4"}]
    printed = [triton.cached(TUNING, **change)[0] for change in changes]
    assert printed == ["timed\n", "{'BLOCK': 512}\n", "timed\n", "timed\n"]


def test_timings_of_kernels_from_a_stale_folder_are_not_shared(triton):
    stale = {"TRITON_CACHE_DIR": str(triton.folder / "stale")}
    triton.run(TUNING, N="1", **stale)
    assert "may be stale" in triton.counts(TUNING, SCALE="4", **stale)["notes"][0]
    assert triton.cached(TUNING, SCALE="4")[0] == "timed\n"


MODULE = """
    from triton.backends.nvidia import driver
    from triton.runtime import build
    source = '''
        #include <Python.h>
        int cuInit(unsigned);
        static PyModuleDef module = {PyModuleDef_HEAD_INIT, "launcher", "it works"};
        PyMODINIT_FUNC PyInit_launcher(void) { cuInit(0); return PyModule_Create(&module); }
    '''
    try:
        if hasattr(build, "compile_module_from_src"):
            linking = dict(library_dirs=driver.library_dirs(), libraries=driver.libraries)
            module = build.compile_module_from_src(source, "launcher", **linking)
        else:
            module = driver.compile_module_from_src(source, "launcher")
        print(module.__doc__)
    except ImportError:
        print("it is broken")
"""


@pytest.fixture
def libcuda(triton):
    """Returns a stand-in for the driver's library, which Triton will link with and load."""
    library = triton.folder / "libcuda.so.1"
    shutil.copy(CHECKOUT / "build/tests/gpu_driver/libcuda.so.1", library)
    (triton.folder / "libcuda.so").symlink_to(library)
    triton.environment.update(TRITON_LIBCUDA_PATH=str(triton.folder), LD_LIBRARY_PATH=str(triton.folder))
    return library


def build_module(triton, **variables):
    printed, summary = triton.cached(MODULE, **variables)
    return printed.strip(), counts_in(summary)


@all_releases
def test_a_module_is_shared_only_with_the_same_libraries_and_c_compiler(triton, libcuda):
    whole = libcuda.read_bytes()
    libcuda.write_bytes(b"")
    assert build_module(triton) == ("it is broken", {"misses": 1})
    libcuda.write_bytes(whole)
    assert build_module(triton) == ("it works", {"misses": 1})
    assert build_module(triton) == ("it works", {"hits": 1})
    (triton.folder / "gcc").write_text('#!/bin/sh\nexec /usr/bin/gcc "$@"')
    (triton.folder / "gcc").chmod(0o755)
    assert build_module(triton, PATH=f"{triton.folder}:/usr/bin") == ("it works", {"misses": 1})


def test_a_module_that_triton_builds_again_replaces_the_entry(triton, libcuda):
    # This compiler goes wrong in a way that no key shows.
    (triton.folder / "cc").write_text('#!/bin/sh\nexec gcc "$@" $FAULT')
    (triton.folder / "cc").chmod(0o755)
    triton.environment["CC"] = str(triton.folder / "cc")
    assert build_module(triton, FAULT="-DcuInit=missing") == ("it is broken", {"misses": 1})
    assert build_module(triton) == ("it works", {"hits": 1, "misses": 1})
    assert build_module(triton) == ("it works", {"hits": 1})


def test_gluon_kernels_and_kernels_given_as_ir_are_shared(triton):
    script = """
        from triton.experimental import gluon
        from triton.experimental.gluon import language as gl
        from triton.experimental.gluon._runtime import GluonASTSource
        def layout(size=int(os.environ["SIZE"])):
            return gl.BlockedLayout([size], [32], [4], [0])
        layout = gluon.constexpr_function(layout)
        @gluon.jit
        def kernel(x):
            gl.store(x + gl.arange(0, 256, layout()), 1)
        target = GPUTarget("cuda", 90, 32)
        print(triton.compile(GluonASTSource(kernel, {"x": "*i32"}), target=target).asm["ttgir"])
        open(__file__ + ".ttir", "w").write(compile_kernel(scale, 256).asm["ttir"])
        triton.compile(__file__ + ".ttir", target=target)
    """
    for size, counts in [("1", {"misses": 3}), ("2", {"hits": 2, "misses": 1}), ("2", {"hits": 3})]:
        printed, summary = triton.cached(script, SIZE=size)
        assert counts_in(summary) == counts
        assert f"sizePerThread = [{size}]" in printed
