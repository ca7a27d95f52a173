"""torch.compile in new containers. inductor_checks.py has the tests that take too long for CI."""

import pytest
from torch_containers import RELEASE, Torch, compiled_in, values_in

HOLES = "import inductor_holes\nresults = inductor_holes.run()\n"
LEFT = "kcache has left some of PyTorch's work to PyTorch: "
CAUSES = [
    "a graph has what the kernel of holes.folded.default makes of constants",
    "a graph has what the kernel of holes.uniform.default makes of constants",
    "a graph reaches the function open, which cannot be described",
]


@pytest.fixture(scope="module")
def torch(tmp_path_factory):
    # Older releases pickle a DTensor's mesh into their key, with the hash of a string.
    seed = "random" if RELEASE == "torch" else "0"
    # Without vectors, Inductor has fewer headers to compile.
    return Torch(tmp_path_factory.mktemp("torch"), TORCHINDUCTOR_VEC_ISA_OK="0", PYTHONHASHSEED=seed)


@pytest.fixture(scope="module")
def first(torch):
    """Fills the cache, and returns the results."""
    results, _ = torch.cached(torch.edits(False) + HOLES + "results.update(train_and_infer())")
    assert compiled_in(results).keys() == results.keys()
    return results


def test_a_new_container_compiles_nothing_after_an_unrelated_edit(torch, first):
    # The operators' functions are then on other lines, in files of other folders.
    edit = """
import importlib.util
text = open(importlib.util.find_spec("inductor_holes").origin).read()
open("inductor_holes.py", "w").write(text.replace("CASES = {}", "class Unrelated: pass\\n\\nCASES = {}"))
sys.path.insert(0, os.getcwd())
builds = watch_builds()
"""
    script = edit + torch.edits(False, "RATE = 0.1\n") + HOLES
    results, counts = torch.cached(script + "results.update(train_and_infer())\nassert not builds, builds")
    assert values_in(results) == values_in(first)
    # The graphs that AOTAutograd makes of these still hit.
    traced = ["backward_that_reads_a_file", "operator_that_is_folded", "pointwise_operator_that_is_folded"]
    if RELEASE == "torch-2.8":
        # Its AOTAutograd caches no graph that has a checkpoint, and never finds a DTensor's again.
        traced += ["callable_in_a_checkpoint", "sharding_of_an_operator"]
    assert compiled_in(results) == dict.fromkeys(traced, "autograd")
    assert sorted(counts["notes"]) == [LEFT + cause for cause in CAUSES]


def test_a_change_that_pytorchs_keys_leave_out_gives_the_results_of_a_plain_run(torch, first):
    script = torch.edits(True) + HOLES
    expected, (results, _) = torch.plain(script), torch.cached(script)
    assert values_in(results) == values_in(expected)
    assert results.keys() - compiled_in(results).keys() == {"kernel_for_the_device"}
    unchanged = {name for name in results if results[name]["values"] == first[name]["values"]}
    assert unchanged == {
        "abi_of_python",
        "constant_of_inductor",
        "function_that_is_another_of_inductors",
        "instructions",
        "pinned_constant",
        "table_of_inductor",
    }
