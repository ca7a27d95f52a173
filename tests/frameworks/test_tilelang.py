"""Compiles for sm_80 with the real TileLang and nvcc. TILELANG_RELEASE may name another folder in .cache.

An import of TileLang takes as long as a compile, so one script compiles several kernels.
"""

import os
import runpy
import textwrap
import warnings

import pytest
from new_containers import DAMAGING, SUMMARISED, Containers, linked_copy, summary_in
from support import CHECKOUT

RELEASE = os.environ.get("TILELANG_RELEASE", "tilelang")
BESIDE = f"{CHECKOUT}/.cache/tilelang:{CHECKOUT}/.cache/torch"
HIT, MISS = {"hits": 1}, {"misses": 1}

# show() edits the benchmark's kernel, compiles it, and prints one line. Unless it is given a folder,
# TileLang's own caches are empty. It prints only the instructions, as line information has a temporary path.
START = f"""
import hashlib, os, pathlib, re, runpy, struct, tempfile, tilelang
JOB = pathlib.Path("{CHECKOUT}/tests/bench/jobs/tilelang_matmul.py").read_text()
JOB = "import tilelang.language as T\\nFACTOR =" + JOB.partition("FACTOR =")[2].partition("def main")[0]

def show(old="", new="", own=None, **options):
    tilelang.env.TILELANG_CACHE_DIR = own or tempfile.mkdtemp()
    tilelang.cache._dispatch_map["tvm_ffi"]._memory_cache.clear()
    assert old in JOB
    source = pathlib.Path(tempfile.mkdtemp(), "kernel.py")
    source.write_text(JOB.replace(old, new))
    function = runpy.run_path(str(source))["matmul"](32)
    try:
        kernel = tilelang.compile(function, target=dict(kind="cuda", arch="sm_80"), **options)
    except RuntimeError as error:
        return print("failed:", re.findall("error: .*", str(error)))
    library = pathlib.Path(kernel._tilelang_cache_path, "executable.so").read_bytes()
    (start,) = (found.start() for found in re.finditer(rb"(?s)\\x7fELF.{{14}}\\xbe\\x00", library))
    table, count = struct.unpack_from("<40xQ12xH", library, start)
    sections = (struct.unpack_from("<8xQ8xQQ", library, start + table + 64 * index) for index in range(count))
    (code,) = (library[start + offset :][:size] for flags, offset, size in sections if flags & 4)
    print(hashlib.sha256(code).hexdigest())
    return kernel
"""


class TileLang(Containers):
    def __init__(self, folder):
        super().__init__(RELEASE, folder)
        self.variables["TILELANG_PRINT_ON_COMPILATION"] = "0"
        self.variables["CUDA_HOME"] = f"{CHECKOUT}/.cache/nvcc/nvidia/cu13"
        self.variables["PYTHONPATH"] += f":{BESIDE}"

    def plain(self, script, **variables):
        return super().plain(START + textwrap.dedent(script), **variables).splitlines()

    def cached(self, script, **variables):
        """Counts only TileLang's results, and not the runs of nvcc and g++ below it."""
        done = self.run(START + textwrap.dedent(script), [*SUMMARISED, "--"], **variables)
        summary = summary_in(done.stderr)
        rows = [row for row in summary["tools"] if row["tool"] == "tilelang"]
        self.below = [row["tool"] for row in summary["tools"] if row not in rows] + summary["uncovered"]
        self.notes, self.stderr = " ".join(summary["notes"]), done.stderr
        counts = {name: row[name] for row in rows for name in ("hits", "misses") if row[name]}
        return done.stdout.splitlines(), counts


@pytest.fixture
def tilelang(tmp_path):
    return TileLang(tmp_path)


@pytest.fixture(scope="module")
def own_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("own")


@pytest.fixture(scope="module")
def first(tmp_path_factory, own_folder):
    """Returns a plain run's code for the kernel as it is. That run fills `own_folder`."""
    (code,) = TileLang(tmp_path_factory.mktemp("plain")).plain(f"show(own='{own_folder}')")
    assert len(code) == 64
    return code


def test_an_edit_of_a_kernel_a_helper_a_constant_or_an_option_misses(tilelang, first):
    edits = """
        show("T.clear(total)", "T.fill(total, 1)")
        show("T.sin", "T.cos")
        show("3.0", "3.0000003")
        show(compile_flags=["-O3", "--use_fast_math"])
    """
    plain = tilelang.plain(edits)
    assert len({first, *plain}) == 5
    assert tilelang.cached("\n        show()" + edits) == ([first, *plain], {"misses": 5})
    assert tilelang.cached(edits) == (plain, {"hits": 4}) and not tilelang.notes


def test_it_hits_in_another_environment_until_a_header_there_is_edited(tilelang, first):
    name = "tilelang/src/tl_templates/cuda/common.h"
    other = linked_copy(RELEASE, tilelang.folder / "other", name)
    there = {"PYTHONPATH": f"{other}:{BESIDE}"}
    assert tilelang.cached("show()") == ([first], MISS)
    script = f"""
        show().export_library("exported/kernel.so")
        assert open("exported/kernel.so", "rb").read(4) == b"\\x7fELF"
        with open("{other / name}", "a") as header:
            header.write("#define sinf cosf\\n")
        show()
    """
    printed, counts = tilelang.cached(script, **there)
    assert (printed, counts) == ([first, *tilelang.plain("show()", **there)], HIT | MISS)
    assert printed[1] != first


def test_a_librarys_jit_kernel_with_a_layout_hits_from_another_folder(tilelang):
    library = """
        import tilelang, tilelang.language as T
        @tilelang.jit(target=dict(kind="cuda", arch="sm_90a"))
        def twice(data):
            data: T.Tensor((64, 64), "float16")
            with T.Kernel(1, threads=128):
                tile = T.alloc_shared((64, 64), "float16")
                T.annotate_layout({tile: tilelang.layout.make_swizzled_layout(tile)})
                T.copy(data, tile)
                for i, j in T.Parallel(64, 64):
                    data[i, j] = tile[j, i] * 2
    """
    script = "import library; print(library.twice.compile().get_kernel_source())"
    results = []
    for name in ("one", "another"):
        (tilelang.folder / name).mkdir()
        (tilelang.folder / name / "library.py").write_text(textwrap.dedent(library))
        path = f"{tilelang.folder / name}:{tilelang.variables['PYTHONPATH']}"
        results.append(tilelang.cached(script, PYTHONPATH=path))
    assert results == [(results[0][0], MISS), (results[0][0], HIT)], tilelang.notes


def test_what_the_program_has_changed_in_tilelang_is_left_to_it(tilelang, first):
    script = """
        from unittest import mock
        import dataclasses, tvm_ffi
        from tilelang.cuda.op.gemm import GemmMMA
        from tilelang.tileop.gemm import registry
        def refuse(*arguments, **keywords):
            raise RuntimeError("error: refused")
        class Refusing(GemmMMA):
            lower = refuse
        entries = [dataclasses.replace(entry, impl_class=Refusing) for entry in registry._GEMM_IMPLS]
        show()
        for patch in [(GemmMMA, "lower", refuse), (registry, "_GEMM_IMPLS", entries),
                      (tilelang.contrib.nvcc, "compile_cuda", refuse)]:
            with mock.patch.object(*patch):
                show()
        show()
        tilelang.engine.register_cuda_postproc(refuse)
        show()
    """
    refused = "failed: ['error: refused']"
    assert tilelang.cached(script) == ([first, refused, refused, refused, first, refused], MISS | HIT)
    for cause in ("refuse()", "Refusing", "nvcc.compile_cuda", "tilelang_callback_cuda_postproc"):
        assert cause in tilelang.notes


def test_a_header_of_the_programs_is_left_to_nvcc_and_a_failing_compile_fails_as_without_kcache(tilelang):
    (tilelang.folder / "mine.h").write_text("#error not today\n#include <missing.h>\n")
    script = f"""
        show(compile_flags=["--pre-include", "{tilelang.folder}/mine.h"])
        show("threads=128", '''threads=128, prelude="\\\\n#include <{tilelang.folder}/mine.h>\\\\n"''')
        show(compile_flags=["-DthreadIdx=0"])
    """
    plain = tilelang.plain(script)
    assert "not today" in plain[0] and "not today" in plain[1] and plain[2].startswith("failed: ['error")
    printed, counts = tilelang.cached(script)
    assert printed == plain and "hits" not in counts
    assert "option --pre-include" in tilelang.notes and "headers of its own" in tilelang.notes


def test_a_cubin_from_its_own_folder_is_never_published(tilelang, first, own_folder):
    script = f"""
        show(own="{own_folder}")
        (kernels,) = pathlib.Path("{own_folder}").rglob("kernels")
        kernels.rename(kernels.with_name("removed"))
        show(own="{own_folder}")
        show()
        tilelang.disable_cache()
        tilelang.compile(runpy.run_path("{CHECKOUT}/tests/bench/jobs/tilelang_matmul.py")["matmul"](32),
                         target=dict(kind="cuda", arch="sm_80"))
    """
    printed, counts = tilelang.cached(script)
    assert printed == [first] * 3 and "hits" not in counts
    assert "may be stale" in tilelang.notes and "turned off" in tilelang.notes


def test_kernels_that_share_a_cubin_are_all_stored_and_their_compilers_are_not(tilelang, first):
    script = """
        own = tempfile.mkdtemp()
        show(own=own)
        show(own=own, pass_configs={"tl.disable_wgmma": True})
    """
    assert tilelang.cached(script) == ([first] * 2, {"misses": 2}) and not tilelang.below
    assert tilelang.cached(script) == ([first] * 2, {"hits": 2})


def test_options_in_the_variables_of_nvccs_profile_are_left_to_nvcc(tilelang, first):
    printed, counts = tilelang.cached("show()\nos.environ['PTXAS_FLAGS'] = '-O0'\nshow()")
    assert printed[0] == first != printed[1] and counts == MISS
    assert "PTXAS_FLAGS is set" in tilelang.notes and "nvcc" in tilelang.below


def test_a_warning_is_shown_after_another_thread_has_kept_the_filters_during_a_compile():
    noticing = runpy.run_path(f"{CHECKOUT}/client/python/kcache/hooks/tilelang/noticing.py")
    shown, kept = [], warnings.catch_warnings()
    with warnings.catch_warnings():
        warnings.simplefilter("always")
        warnings.showwarning = lambda message, *_: shown.append(str(message))
        with noticing["warnings_noticed"]():
            kept.__enter__()
        kept.__exit__()
        with noticing["warnings_noticed"]() as has_warned:
            warnings.warn("look here", stacklevel=1)
    assert shown == ["look here"] and has_warned()


def test_a_warning_reaches_the_user_each_time(tilelang):
    racing = """
        for _ in range(2):
            show("T.clear(total)", "T.clear(total)\\n            for i in T.Parallel(128): c[0, 0] = a[0, i]")
            os.write(2, b"the end of a compile\\n")
    """
    assert "hits" not in tilelang.cached(racing, TILELANG_ENABLE_DATA_RACE_CHECK="1")[1]
    said = tilelang.stderr.split("the end of a compile")
    assert "Data race" in said[0] and "Data race" in said[1] and "given a warning" in tilelang.notes
    assert "nvcc" in tilelang.below


def test_a_damaged_entry_is_replaced(tilelang, first):
    script = DAMAGING + "show()\nsupplied.Build.finish = finish\nshow()\nshow()"
    printed, counts = tilelang.cached(script)
    assert (printed, counts["hits"]) == ([first] * 3, 1) and "has replaced an entry" in tilelang.notes


def test_enable_serves_it_only_before_its_import(tilelang):
    built = f"{tilelang.variables['PYTHONPATH']}:{CHECKOUT}/build/lib/python3/dist-packages"
    is_hooked = "print(hasattr(tilelang.cache.kernel_cache.KernelCache.cached, '__wrapped__'))"
    for order, expected in [
        ("kcache.enable(); import tilelang", True),
        ("import tilelang; kcache.enable()", False),
    ]:
        assert (
            tilelang.run(f"import kcache; {order}; {is_hooked}", PYTHONPATH=built).stdout == f"{expected}\n"
        )
