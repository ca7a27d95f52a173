"""Compiles with the real CuTe DSL. CUTE_RELEASE may name another folder in .cache than the newest."""

import json
import os

import pytest
from new_containers import DAMAGING, Containers, linked_copy, only_note
from support import CHECKOUT, run

RELEASE = os.environ.get("CUTE_RELEASE", "cute")
HIT, MISS = {"hits": 1}, {"misses": 1}
BESIDE = f"{CHECKOUT}/.cache/flash-attention:{CHECKOUT}/.cache/torch"

JOB = """
import hashlib, os, site
site.addsitedir(os.environ["PYTHONPATH"].split(":")[0])
import cutlass, cutlass.cute as cute
from cutlass._mlir.dialects import llvm
FACTOR = 3.0

@cute.jit
def helper(value):
    return cute.math.sin(value) * FACTOR

@cute.kernel
def kernel(x: cute.Tensor):
    x[cute.arch.thread_idx()[0]] = helper(x[0]) / x[1]

@cute.jit
def launch(x: cute.Tensor):
    kernel(x).launch(grid=(1, 1, 1), block=(32, 1, 1))

try:
    x = cute.runtime.make_fake_compact_tensor(cutlass.Float32, (32,))
    compiled = cute.compile(launch, x, options="--enable-tvm-ffi --opt-level 3")
    compiled.export_to_c("launch.o", "launch")
    for code in (compiled.ir_module.operation.get_asm().encode(), open("launch.o", "rb").read()):
        print(hashlib.sha256(code).hexdigest())
except Exception as error:
    print(type(error), error)
"""
FIRST_LINE = "    x[cute.arch"


@pytest.fixture
def cute(tmp_path):
    containers = Containers(RELEASE, tmp_path, CUTE_DSL_ARCH="sm_90a")
    containers.variables["PYTHONPATH"] += f":{CHECKOUT}/.cache/flash-attention"
    return containers


def with_assembly(text):
    return JOB.replace(
        FIRST_LINE, f"    llvm.inline_asm(None, [], {text!r}, '', has_side_effects=True)\n{FIRST_LINE}"
    )


def test_flash_attention_hits_in_another_environment_with_the_code_of_a_plain_run(cute):
    job = CHECKOUT / "tests/bench/jobs/flash_attention.py"
    script = f"import runpy; runpy.run_path('{job}')['main']('cpu', 'tiny')"
    copies = (linked_copy(name, cute.folder / name) for name in (RELEASE, "flash-attention"))
    other = ":".join(map(str, copies)) + f":{CHECKOUT}/.cache/torch"
    plain = json.loads(cute.plain(script, PYTHONPATH=other))["values"]
    for path, expected in [(f"{cute.packages}:{BESIDE}", MISS), (other, HIT)]:
        printed, counts = cute.cached(script, PYTHONPATH=path)
        assert (json.loads(printed)["values"], counts) == (plain, expected)


def test_an_edit_of_a_kernel_a_helper_a_constant_or_an_option_misses(cute):
    first = cute.plain(JOB)
    assert len(first.split()) == 2
    assert [cute.cached(JOB), cute.cached("\n" + JOB)] == [(first, MISS), (first, HIT)]
    edits = [("/ x[1]", "/ x[2]"), ("math.sin", "math.cos"), ("3.0", "4.0"), ("level 3", "level 0")]
    cute.check_edits(JOB, first, edits)


def test_the_compilers_hook_runs_after_a_hit_and_is_not_in_the_entry(cute):
    cute.cached(JOB)
    without = JOB.replace("--enable-tvm-ffi ", "").replace('"launch.o", "launch"', '".", "launch"')
    assert cute.cached(without) == (cute.plain(without), HIT)


def test_line_information_is_that_of_this_source(cute):
    script = JOB.replace("--opt-level 3", "--generate-line-info")
    assert [cute.cached(each)[1] for each in (script, "\n" + script)] == [MISS, MISS]


def test_an_edit_of_a_linked_library_misses(cute):
    # The DSL has no headers. What comes closest is bitcode that a kernel calls.
    source, library = cute.folder / "library.ll", cute.folder / "library.bc"
    script = JOB.replace("* FACTOR", "* factor()").replace(
        "FACTOR = 3.0",
        f"factor = cute.ffi(name='factor', params_types=[], return_type=cutlass.Float32, "
        f"source=cute.BitCode('{library}'))",
    )
    printed = []
    for value in ("3.0", "4.0"):
        source.write_text(
            f'target triple = "nvptx64-nvidia-cuda"\ndefine float @factor() {{ ret float {value} }}'
        )
        run("clang", "--target=nvptx64-nvidia-cuda", "-c", "-emit-llvm", source, "-o", library)
        printed.append(cute.plain(script))
        assert cute.cached(script) == (printed[-1], MISS)
    assert printed[0] != printed[1]


def test_a_failing_compile_fails_as_without_kcache(cute):
    cute.check_fails_as_plain(with_assembly("no.such.instruction;"), "no.such.instruction")


def test_a_warning_reaches_the_user_each_time(cute):
    # The compiler finds no copies in this loop that it could run ahead.
    loop = "    for step in cutlass.range(8, prefetch_stages=2):\n        x[step] += 1\n"
    for _ in range(2):
        printed, counts = cute.cached(JOB.replace(FIRST_LINE, loop + FIRST_LINE))
        assert "Diagnostic" in printed and "a hit would hide" in only_note(counts) and "hits" not in counts


def test_a_damaged_entry_is_replaced(cute):
    first, _ = cute.cached(DAMAGING + JOB)
    printed, counts = cute.cached(JOB)
    assert "has replaced an entry" in only_note(counts) and (printed, counts) == (first, MISS)
    assert cute.cached(JOB) == (first, HIT)


@pytest.mark.parametrize(
    ("variable", "value", "cause"),
    [
        ("CUTE_DSL_NO_CACHE", "1", "CUTE_DSL_NO_CACHE"),
        ("CUTE_DSL_KEEP", "ptx", "dump-ptx-path"),
        ("CUTE_DSL_COMPILER_OPT", "warnings{nvvm}", "collect_compiler_diagnostics"),
    ],
)
def test_it_steps_aside_and_says_why(cute, variable, value, cause):
    counts = cute.cached(JOB, **{variable: value})[1]
    assert cause in only_note(counts) and counts == {}
