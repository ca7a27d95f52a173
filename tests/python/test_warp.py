"""Compiles for sm_90 with the real Warp. WARP_RELEASE may name another folder in .cache than the newest."""

import json
import os

import pytest
from new_containers import DAMAGING, SUMMARISED, Containers, linked_copy, only_note, summary_in
from support import CHECKOUT
from triton_runs import counts_in

RELEASE = os.environ.get("WARP_RELEASE", "warp")
HIT, MISS = {"hits": 1}, {"misses": 1}

JOB = """
import contextlib, hashlib, io, pathlib, warp as wp
with contextlib.redirect_stdout(io.StringIO()):
    wp.init()
FACTOR = wp.constant(3.0)
wp.set_module_options({"fast_math": False, "enable_backward": False})

@wp.func_native('#include "HEADER"\\nreturn x + OFFSET;')
def shifted(x: float) -> float: ...

@wp.func
def helper(x: float):
    return wp.sin(x) * FACTOR

@wp.kernel
def kernel(x: wp.array(dtype=float)):
    x[wp.tid()] = shifted(helper(x[0])) / x[1]

try:
    wp.compile_aot_module(wp.get_module(__name__), arch=90, use_ptx=False)
    (cubin,) = pathlib.Path(wp.config.kernel_cache_dir).rglob("*.cubin")
    print(hashlib.sha256(cubin.read_bytes()).hexdigest())
except Exception as error:
    print(repr(error))
"""


@pytest.fixture
def warp(tmp_path):
    return Containers(RELEASE, tmp_path)


@pytest.fixture
def job(tmp_path):
    (tmp_path / "outer.h").write_text('#include "inner.h"\n')
    (tmp_path / "inner.h").write_text("#define OFFSET 1\n")
    return JOB.replace("HEADER", str(tmp_path / "outer.h"))


def test_the_examples_hit_in_another_environment_with_the_code_of_a_plain_run(warp):
    examples = CHECKOUT / "tests/bench/jobs/warp_examples.py"
    script = f"import runpy; runpy.run_path('{examples}')['main']('cpu', 'tiny')"

    def code_in(printed):
        return json.loads(printed.splitlines()[-1])["values"]

    other = str(linked_copy(RELEASE, warp.folder / "other", "warp/_src/build.py"))
    # Older releases write the kernels in any order. This is the one that the newest has.
    ordering = (
        "from warp._src.context import ModuleHasher as H\n"
        "H.get_unique_kernels = lambda self: [self.unique_kernels[k] for k in sorted(self.unique_kernels)]\n"
    )
    plain = code_in(warp.plain(ordering + script, PYTHONPATH=other))
    # There are two modules, and the transform of a tile in each direction.
    for variables, expected in [({}, {"misses": 4}), ({"PYTHONPATH": other}, {"hits": 4})]:
        printed, counts = warp.cached(script, **variables)
        assert (code_in(printed), counts) == (plain, expected)


def test_an_edit_of_a_kernel_a_helper_a_constant_a_header_or_an_option_misses(warp, job):
    first = warp.plain(job)
    assert [warp.cached(job) for _ in range(2)] == [(first, MISS), (first, HIT)]
    edits = [("/ x[1]", "/ x[2]"), ("wp.sin", "wp.cos"), ("3.0", "4.0"), ('math": False', 'math": True')]
    warp.check_edits(job, first, edits)
    (warp.folder / "inner.h").write_text("#define OFFSET 2\n")
    assert first != warp.plain(job) == warp.cached(job)[0]


def test_warps_own_folder_is_asked_first_and_a_stale_one_spoils_no_new_container(warp, job):
    own = {"WARP_CACHE_PATH": str(warp.folder / "own")}
    stale = warp.plain(job, **own)
    (warp.folder / "inner.h").write_text("#define OFFSET 2\n")
    # Ahead of time, Warp 1.11 compiles a module that its folder has, and then keeps the old one.
    assert warp.cached(job, **own) == (stale, MISS if RELEASE == "warp-old" else {})
    assert stale != warp.cached(job)[0] == warp.plain(job)


def test_an_edit_of_one_of_warps_own_headers_misses(warp, job):
    other = linked_copy(RELEASE, warp.folder / "other", "warp/_src/build.py", "warp/native/builtin.h")
    header = other / "warp/native/builtin.h"
    first = warp.cached(job)[0]
    header.write_text(header.read_text().replace("::sinf(", "::cosf("))
    assert first != warp.cached(job, PYTHONPATH=str(other))[0] == warp.plain(job, PYTHONPATH=str(other))


def test_a_failing_compile_fails_as_without_kcache(warp, job):
    (warp.folder / "inner.h").write_text("#error not today\n")
    warp.check_fails_as_plain(job, "CUDA kernel build failed")


def test_a_damaged_entry_is_replaced(warp, job):
    first, _ = warp.cached(DAMAGING + job)
    done = warp.run(job, [*SUMMARISED, "--"])
    summary = summary_in(done.stderr)
    counts = counts_in(summary)
    assert "has replaced an entry" in only_note(counts) and (done.stdout, counts) == (first, MISS)
    assert [(row["hits"], row["misses"]) for row in summary["supplied"]] == [(0, 1)]
    assert warp.cached(job) == (first, HIT)


def is_left_to_warp(counts):
    """The summary has no request, and names Warp's own copy of NVRTC."""
    return list(counts) == ["uncovered"] and counts["uncovered"][0]["compiler"].endswith("/warp.so")


def test_it_steps_aside_for_a_log_with_warnings_and_for_headers_that_it_cannot_follow(warp, job):
    (warp.folder / "inner.h").write_text("#define OFFSET 1\n#warning look here\n")
    warp.cached(job)
    verbose = "log_level = wp.LOG_DEBUG" if RELEASE == "warp" else "verbose = True"
    printed, counts = warp.cached(job.replace("FACTOR =", f"wp.config.{verbose}\nFACTOR ="))
    assert "look here" in printed and "is verbose" in only_note(counts)
    assert is_left_to_warp(counts)

    (warp.folder / "outer.h").write_text('#define NAME "inner.h"\n#include NAME\n')
    counts = warp.cached(job)[1]
    assert "only the compiler can follow" in only_note(counts) and is_left_to_warp(counts)
