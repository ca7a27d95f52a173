import pickle

import kcache
import pytest
from support import CHECKOUT, NO_DAEMON, compile_directly, run_python, sample

CALLER = 'extern __device__ float twice(float); extern "C" __global__ void k(float* x) { *x = twice(*x); }'
CALLEE = "__device__ float twice(float x) { return 2 * x; }"


def test_a_miss_and_a_hit_give_the_code_that_nvrtc_gives_and_are_counted(kernel):
    before, daemon_before = kcache.counters(), kcache.stats()
    first, second = (kcache.compile(kernel, name="k.cu", arch="sm_90", options=["-DA"]) for _ in "12")
    assert (first.served, second.served) == ("compiled", "hit")
    assert first.cubin == second.cubin == compile_directly(kernel, options=["-DA"])
    assert first.key == second.key != ""
    after = kcache.counters()
    assert (after.hits, after.misses, after.bypassed) == (before.hits + 1, before.misses + 1, before.bypassed)
    assert kcache.stats()["hits"] == daemon_before["hits"] + 1


def test_names_headers_and_the_log():
    program = kcache.compile(
        '#include "factor.h"\ntemplate <class T> __global__ void scale(T* x) { int unused; *x *= FACTOR; }',
        arch="sm_90",
        headers={"factor.h": "#define FACTOR 3"},
        name_expressions=iter(["scale<float>"]),
    )
    assert program.lowered_names == {"scale<float>": "_Z5scaleIfEvPT_"}
    assert '"unused"' in program.log
    assert pickle.loads(pickle.dumps(program)) == program


def test_each_output(kernel):
    with_ptx = kcache.compile(kernel, arch="sm_90", emit="ptx")
    assert ".target sm_90" in with_ptx.ptx and "\0" not in with_ptx.ptx and with_ptx.cubin
    assert ".target sm_90" in kcache.compile(kernel, arch="compute_90").ptx
    for_a_link = kcache.compile(kernel, arch="sm_90", emit="ltoir")
    assert for_a_link.ltoir and not for_a_link.cubin
    assert kcache.compile(kernel, arch=["sm_80", "sm_90"]).fatbin.startswith(b"\x50\xed\x55\xba")


@pytest.mark.parametrize(
    "setting, text",
    [
        ("toolkit_includes", sample("half_gelu.cu")),
        ("standard_headers", "#include <limits>\nstatic_assert(std::numeric_limits<short>::max() == 32767);"),
    ],
    ids=["toolkit_includes", "standard_headers"],
)
def test_the_headers_of_pips_toolkit_need_no_option(setting, text):
    with pytest.raises(kcache.Error, match="open source file"):
        kcache.compile(text, arch="sm_90")
    assert kcache.compile(text, arch="sm_90", **{setting: True}).cubin


def test_a_text_with_a_byte_order_mark_and_windows_line_ends_gives_the_same_code():
    clean = sample("saxpy.cu")
    saved = b"\xef\xbb\xbf" + clean.replace("\n", "\r\n").encode()
    expected = kcache.compile(clean, arch="sm_90").cubin
    for text in (saved, saved.decode()):
        assert kcache.compile(text, arch="sm_90").cubin == expected
        assert kcache.compile('#include "k.h"', headers={"k.h": text}, arch="sm_90").cubin == expected


def test_a_source_that_does_not_compile():
    with pytest.raises(kcache.Error) as raised:
        kcache.compile("__global__ void k() { missing(); }", name="bad.cu", arch="sm_90")
    for error in (raised.value, pickle.loads(pickle.dumps(raised.value))):
        assert error.code == "compile_failed"
        assert 'bad.cu(1): error: identifier "missing" is undefined' in error.log


def test_compile_all_keeps_the_order_and_goes_on_after_an_error(kernel):
    texts = [kernel, "broken", sample("saxpy.cu")]
    programs = kcache.compile_all(kcache.Source(text, name="k.cu", arch="sm_90") for text in texts)
    assert [program.ok for program in programs] == [True, False, True]
    assert programs[1].error.code == "compile_failed" and "k.cu(1)" in str(programs[1].error)
    assert [programs[0].cubin, programs[2].cubin] == [compile_directly(kernel), compile_directly(texts[2])]
    assert kcache.compile_all([]) == []


def test_a_link_takes_sources_programs_and_bytes():
    callee = kcache.compile(CALLEE, arch="sm_90", emit="ltoir")
    cubins = []
    for given in (kcache.Source(CALLEE), callee, callee.ltoir):
        program = kcache.link([kcache.Source(CALLER), given], arch="sm_90")
        assert kcache.link([kcache.Source(CALLER), given], arch="sm_90").served == "hit"
        cubins.append(program.cubin)
    assert all(cubin.startswith(b"\x7fELF") for cubin in cubins)
    with pytest.raises(kcache.Error, match="twice"):
        kcache.link([kcache.Source(CALLER)], arch="sm_90")


def test_without_a_daemon_the_compile_runs_in_the_process(kernel):
    script = """
        import kcache, support, sys
        program = kcache.compile(sys.argv[1], name="k.cu", arch="sm_90")
        assert program.cubin == support.compile_directly(sys.argv[1])
        print(program.served, kcache.counters().bypasses)
        try:
            kcache.stats()
        except kcache.Error as error:
            print(error.code)
    """
    assert run_python(script, kernel, environment=NO_DAEMON) == "local {'unreachable': 1}\nunreachable\n"


@pytest.mark.parametrize(
    "settings, kind, cause",
    [
        ({"text": None}, TypeError, "text must be str or bytes, not NoneType"),
        ({"text": "a\0b"}, kcache.Error, "NUL"),
        ({"name": 3}, TypeError, "name must be"),
        ({"arch": 90}, TypeError, "arch must be a str or a list, not int"),
        ({"arch": "hopper"}, kcache.Error, "hopper"),
        ({"arch": []}, kcache.Error, "empty list"),
        ({"arch": None}, kcache.Error, "GPU"),
        ({"options": "-O3"}, TypeError, "options must be a list, not str"),
        ({"options": [None]}, TypeError, "an option must be"),
        ({"options": ["-DA\0"]}, kcache.Error, "an option has a NUL"),
        ({"options": ["--no-such-option"]}, kcache.Error, "no-such-option"),
        ({"name_expressions": "k"}, TypeError, "name_expressions must be a list"),
        ({"name_expressions": ["absent"]}, kcache.Error, "absent"),
        ({"headers": ["a.h"]}, TypeError, "headers must be a dict"),
        ({"headers": {"a.h": 1}}, TypeError, "the header 'a.h' must be"),
        ({"emit": "sass"}, kcache.Error, "emit must be one of cubin, ptx, ltoir"),
        ({"toolkit": "/nonexistent"}, kcache.Error, "/nonexistent"),
        ({"driver": "new"}, kcache.Error, "new"),
        ({"paths": "real"}, kcache.Error, "paths must be one of"),
        ({"architecture": "sm_90"}, TypeError, "architecture"),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else "",
)
def test_a_bad_argument_raises_an_error_that_names_the_cause(settings, kind, cause):
    with pytest.raises(kind, match=cause):
        kcache.compile(**{"text": "", "arch": "sm_90", **settings})


@pytest.mark.parametrize(
    "call, kind, cause",
    [
        (lambda: kcache.compile_all(["text"]), TypeError, "must be a kcache.Source, not str"),
        (lambda: kcache.link([], arch="sm_90"), kcache.Error, "input"),
        (lambda: kcache.link([1], arch="sm_90"), TypeError, "input 1 must be"),
        (lambda: kcache.link(b"code", arch="sm_90"), TypeError, "inputs must be a list"),
        (lambda: kcache.link([b"\x7fELF" + bytes(20)], arch="sm_90"), kcache.Error, "input 1"),
    ],
)
def test_bad_inputs_of_a_batch_or_a_link(call, kind, cause):
    with pytest.raises(kind, match=cause):
        call()


@pytest.mark.parametrize("example, load", [("with_cupy", "load_scale"), ("with_cuda_core", "load_greet")])
def test_the_examples_load_their_cubins_into_the_stand_in_driver(example, load):
    script = f"""
        import ctypes, cupy_capsules
        from cupy_backends.cuda.api import runtime
        # The CUDA runtime cannot start on the stand-in, so the context is made here.
        cupy_capsules.replace(runtime, "_ensure_context")
        import {example}
        driver, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
        driver.cuInit(0)
        driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
        driver.cuCtxSetCurrent(context)
        {example}.{load}()
        print(driver.stand_in_calls(b"cuLibraryGetKernel"))
    """
    environment = {
        "PYTHONPATH": f"{CHECKOUT}/docs/examples:{CHECKOUT}/tests/frameworks",
        "LD_LIBRARY_PATH": f"{CHECKOUT}/build/tests/gpu_driver",
    }
    assert run_python(script, environment=environment) == "1\n"
