"""Compiles with the real cuTile and tileiras. The release of a year ago is in .cache/cutile-old."""

import pytest
from new_containers import DAMAGING, Containers, linked_copy, only_note
from support import CHECKOUT

HIT, MISS = {"hits": 1}, {"misses": 1}
JOB = (CHECKOUT / "tests/bench/jobs/cutile_matmul.py").read_text()
JOB = JOB.replace("*sys.argv[1:]", "'cpu', 'tiny'").replace("time.perf_counter() - start", "0")


class CuTile(Containers):
    def cached(self, script, **variables):
        """Leaves out the runs of ptxas by tileiras, whose options kcache does not know."""
        printed, counts = super().cached(script, **variables)
        counts.pop("bypassed", None)
        return printed, counts


@pytest.fixture
def cutile(tmp_path):
    return CuTile("cutile", tmp_path)


def test_an_edit_of_a_kernel_a_helper_a_constant_or_an_option_misses(cutile):
    first = cutile.plain(JOB)
    assert [cutile.cached(JOB) for _ in range(2)] == [(first, MISS), (first, HIT)]
    edits = [("size), 0,", "size), 1,"), ("ct.sin", "ct.cos"), ("3.0", "4.0"), ("level=3", "level=1")]
    cutile.check_edits(JOB, first, edits)


@pytest.mark.parametrize("asserts", [False, True])
def test_a_librarys_kernel_hits_in_another_environment_unless_a_message_names_its_file(cutile, asserts):
    source = (
        JOB.replace("    total = ct.full", "    ct.assert_(ct.bid(0) < 9)\n    total = ct.full")
        if asserts
        else JOB
    )
    script = "import library; library.main('cpu', 'tiny')"
    results = []
    for name in ("one", "another"):
        environment = linked_copy("cutile", cutile.folder / name)
        (environment / "library.py").write_text(source)
        results.append(cutile.cached(script, PYTHONPATH=str(environment)))
    if asserts:
        assert results[1][0] == cutile.plain(script, PYTHONPATH=str(environment))
    else:
        assert results == [(results[0][0], MISS), (results[0][0], HIT)]


def test_another_ptxas_misses(cutile):
    # cuTile has no headers, and its own key has only the version of tileiras.
    ptxas = "nvidia/cu13/bin/ptxas"
    other = linked_copy("cutile", cutile.folder / "other", ptxas)
    with open(other / ptxas, "ab") as file:
        file.write(b"\0")
    first = cutile.cached(JOB)[0]
    assert cutile.cached(JOB, PYTHONPATH=str(other)) == (first, MISS)


def test_its_own_cache_is_asked_first_is_filled_by_a_hit_and_can_be_turned_off(cutile):
    own = {"CUDA_TILE_CACHE_DIR": str(cutile.folder / "own")}
    first = cutile.cached(JOB)[0]
    assert [cutile.cached(JOB, **own) for _ in range(2)] == [(first, HIT), (first, {})]
    printed, counts = cutile.cached(JOB, CUDA_TILE_CACHE_DIR="off")
    assert "turned off" in only_note(counts) and (printed, counts) == (first, {})


def test_a_failing_compile_fails_as_without_kcache(cutile):
    catching = "sys.excepthook = lambda kind, error, _: (print(kind, flush=True), os._exit(0))\n"
    script = "import os, sys\n" + catching + JOB.replace("sm_100", "sm_50")
    cutile.check_fails_as_plain(script, "CompilerExecutionError")


def test_a_damaged_entry_is_replaced(cutile):
    first, _ = cutile.cached(DAMAGING + JOB)
    script = "\n" * DAMAGING.count("\n") + JOB
    printed, counts = cutile.cached(script)
    assert "has replaced an entry" in only_note(counts) and (printed, counts) == (first, MISS)
    assert cutile.cached(script) == (first, HIT)


# This release compiles only for an array on the current GPU, so those and the driver are stand-ins.
OLD_JOB = """
import hashlib, types, cuda.tile as ct
from cuda.tile import _compile, _compiler_options
_compile.get_sm_arch = lambda: "sm_100"

def scale(x):
    ct.store(x, index=(0,), tile=ct.load(x, index=(0,), shape=(16,)) * 3.0)

class Array:
    __cuda_array_interface__ = {"shape": (16,), "typestr": "<f4", "data": (256, False), "version": 3}

library = _compile.compile_tile(scale, (Array(),), _compiler_options.CompilerOptions())
print(hashlib.sha256(open(library.fname_cubin, "rb").read()).hexdigest())
"""


def test_the_release_of_a_year_ago(cutile):
    cutile.variables["PYTHONPATH"] = f"{CHECKOUT}/.cache/cutile-old:{cutile.packages}"
    cutile.variables["CUDA_HOME"] = f"{cutile.packages}/nvidia/cu13"
    cutile.variables["LD_LIBRARY_PATH"] = f"{CHECKOUT}/build/tests/gpu_driver"
    first = cutile.plain(OLD_JOB)
    assert [cutile.cached(OLD_JOB) for _ in range(2)] == [(first, MISS), (first, HIT)]
    cutile.check_edits(OLD_JOB, first, [("3.0", "4.0"), ("Options()", "Options(opt_level=0)")])
