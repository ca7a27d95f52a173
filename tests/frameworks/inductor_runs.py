"""Has what the jobs for the tests of torch.compile share, and a small one that needs real C++."""

import os
import sys

import torch
from torch._dynamo.utils import counters


def outcome(function, *inputs):
    """Returns the values and the gradients, and the lowest level that PyTorch had to compile."""
    counters.clear()
    result = function(*inputs)
    values = [result.tolist(), list(result.stride())]
    if result.requires_grad:
        result.backward(torch.ones_like(result))
        values += [each.grad.tolist() for each in inputs if each.requires_grad]
    if counters["inductor"]["fxgraph_cache_miss"] or counters["inductor"]["fxgraph_cache_bypass"]:
        compiled = "graph"
    else:
        assert counters["inductor"]["fxgraph_cache_hit"], "no graph was looked up"
        autograd = counters["aot_autograd"]
        compiled = (
            "autograd" if autograd["autograd_cache_miss"] or autograd["autograd_cache_bypass"] else "nothing"
        )
    return {"values": values, "compiled": compiled}


def watch_builds():
    """Returns a list that gets each command that builds or lists headers, and each probe's Python."""
    commands = []

    def note(event, arguments):
        if event == "subprocess.Popen" and {"-o", "-M", "-c"} & set(map(os.fspath, arguments[1])):
            commands.append(" ".join(map(os.fspath, arguments[1]))[:200])

    sys.addaudithook(note)
    return commands


def train_and_infer():
    """Has two graphs with a break between them, for sizes that vary, and needs two entries for one key."""

    def model(x, weight):
        hidden = torch.mm(x, weight)
        torch._dynamo.graph_break()
        return hidden.tanh()

    torch.manual_seed(0)
    compiled, results = torch.compile(model, dynamic=True), {}
    results["training"] = outcome(compiled, torch.randn(5, 3), torch.randn(3, 4, requires_grad=True))
    results["inference"] = outcome(compiled, torch.randn(6, 3), torch.randn(3, 4))

    # Only AOTAutograd runs this kernel, so the guard on the size is in the entry and not in Dynamo's graph.
    library = torch.library.Library("runs", "FRAGMENT")
    library.define("by_size(Tensor x) -> Tensor")
    library.impl("by_size", lambda x: x @ x @ x if x.shape[0] % 2 else x @ x, "CompositeImplicitAutograd")
    for size in (4, 5):
        torch.compiler.reset()
        compiled = torch.compile(lambda x: torch.ops.runs.by_size(x), dynamic=True)
        results[f"size {size}"] = outcome(compiled, torch.randn(size, size))
    return results
