"""Compiles one graph for each thing that PyTorch's keys leave out, and returns the results.

Each case changes only its own thing when the module `edits` has CHANGED = True, and has a graph of its own.
Their arithmetic is an operator that Inductor cannot see into, so that they need almost no C++.
"""

import contextlib
import functools
import os
import sys
import sysconfig
from unittest import mock

import edits
import torch
from inductor_runs import outcome
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils import checkpoint

CASES = {}
FACTOR = 3.0 if edits.CHANGED else 2.0
LIBRARY = torch.library.Library("holes", "FRAGMENT")


def case(function):
    CASES[function.__name__] = function


def keep_factor(ctx, inputs, output):
    ctx.factor = inputs[1]


@torch.library.custom_op("holes::scaled", mutates_args=())
def scaled(x: torch.Tensor, factor: float) -> torch.Tensor:
    return x * factor


scaled.register_fake(lambda x, factor: torch.empty_like(x))
scaled.register_autograd(lambda ctx, grad: (scaled(grad, ctx.factor), None), setup_context=keep_factor)


def operator(name, kernel=torch.sin, fake=torch.empty_like):
    def call(x: torch.Tensor) -> torch.Tensor:
        return kernel(x)

    made = torch.library.custom_op(f"holes::{name}", call, mutates_args=())
    made.register_fake(lambda x: fake(x))
    return made


def composite(name, kernel):
    """Returns an operator whose kernel AOTAutograd traces, and Dynamo does not."""
    LIBRARY.define(f"{name}(Tensor x) -> Tensor")
    LIBRARY.impl(name, kernel, "CompositeImplicitAutograd")
    return getattr(torch.ops.holes, name)


def numbers(*shape, grad=True):
    count = functools.reduce(int.__mul__, shape)
    return torch.linspace(0.5, 2, count).reshape(shape).clone().requires_grad_(grad)


def call(function, x):
    return outcome(torch.compile(lambda x: function(x), fullgraph=True), x)


@case
def backward_in_another_file():
    made = operator("backward_in_another_file")
    made.register_autograd(lambda ctx, grad: scaled(grad, edits.slope()))
    return call(made, numbers(2))


@case
def setup_of_the_context():
    def setup(ctx, inputs, output):
        ctx.factor = FACTOR

    made = operator("setup_of_the_context")
    made.register_autograd(lambda ctx, grad: scaled(grad, ctx.factor), setup_context=setup)
    return call(made, numbers(2))


@case
def operator_that_a_backward_calls():
    composite("inner", lambda x: scaled(x, FACTOR))
    made = operator("outer")
    made.register_autograd(lambda ctx, grad: torch.ops.holes.inner.default(grad))
    return call(made, numbers(2))


@case
def backward_of_an_operator_in_a_library():
    LIBRARY.define("defined(Tensor x) -> Tensor")
    LIBRARY.impl("defined", torch.sin, "CPU")
    torch.library.register_fake("holes::defined", lambda x: torch.empty_like(x), lib=LIBRARY)
    torch.library.register_autograd("holes::defined", lambda ctx, grad: scaled(grad, FACTOR), lib=LIBRARY)
    return call(torch.ops.holes.defined, numbers(2))


@case
def backward_that_reads_a_file():
    def backward(ctx, grad):
        with open(edits.__file__) as file:
            return scaled(grad, 5.0 if "CHANGED = True" in file.read() else 4.0)

    made = operator("backward_that_reads_a_file")
    made.register_autograd(backward)
    return call(made, numbers(2))


@case
def fake_function():
    def in_layout(x):
        return x.t().contiguous().t() if edits.CHANGED else x.clone()

    return call(operator("fake_function", in_layout, in_layout), numbers(2, 3, grad=False))


@case
def mutated_arguments():
    changed = edits.CHANGED

    @torch.library.custom_op("holes::mutating", mutates_args=["x"] if changed else [])
    def mutating(x: torch.Tensor) -> torch.Tensor:
        return (x.add_(1) if changed else x).sin()

    mutating.register_fake(lambda x: torch.empty_like(x))

    def function(x):
        y = scaled(x, 7.0)
        mutating(y)
        return y

    return call(function, numbers(2, grad=False))


@case
def back_end_of_attention():
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION if edits.CHANGED else SDPBackend.MATH):
        attention = torch.nn.functional.scaled_dot_product_attention
        return call(lambda x: attention(x, x, x), numbers(1, 1, 4, 8, grad=False))


@case
def callable_in_a_checkpoint():
    def body(x):
        return opaque(x)

    return call(lambda x: checkpoint.checkpoint(body, x, use_reentrant=False), numbers(3))


@torch.compiler.allow_in_graph
def opaque(x):
    return scaled(x, FACTOR)


@case
def inputs_that_share_memory():
    @torch.library.custom_op("holes::bump", mutates_args=["x"])
    def bump(x: torch.Tensor) -> None:
        x.add_(1)

    def function(x, y):
        bump(x)
        return scaled(y, 1.5)

    x = numbers(4, grad=False)
    return outcome(torch.compile(function), x, x.view(4) if edits.CHANGED else x.clone())


@case
def decomposition():
    made = operator("decomposed")
    table = torch._inductor.decomposition.select_decomp_table()
    with mock.patch.dict(table, {made._opoverload: lambda x: scaled(x, FACTOR)}):
        return call(made, numbers(5, grad=False))


def times_factor(function):
    @functools.wraps(function)
    def decorated(x):
        return scaled(function(x), FACTOR)

    return decorated


@case
def decorator_of_a_decomposition():
    made = operator("decorated")
    table = torch._inductor.decomposition.select_decomp_table()
    with mock.patch.dict(table, {made._opoverload: times_factor(lambda x: scaled(x, 19.0))}):
        return call(made, numbers(5, grad=False))


@case
def replaced_operation():
    # The graph names only the function, which calls the method.
    with mock.patch.object(torch.Tensor, "tanh", lambda x: scaled(x, FACTOR)):
        return call(torch.nn.functional.tanh, numbers(10, grad=False))


@case
def lowering():
    made, lowerings = operator("lowered"), torch._inductor.lowering

    def lower(x):
        return lowerings.fallback_handler(torch.ops.holes.scaled.default, False)(x, FACTOR)

    with mock.patch.dict(lowerings.lowerings, {made._opoverload: lower}):
        return call(made, numbers(6, grad=False))


@case
def pattern():
    from torch._inductor.fx_passes.post_grad import pass_patterns
    from torch._inductor.pattern_matcher import Arg, CallFunction, register_graph_pattern

    made = operator("replaced")

    @register_graph_pattern(CallFunction(made._opoverload, Arg()), pass_dict=pass_patterns[1])
    def replace(match, x):
        match.replace_by_example(lambda x: torch.ops.holes.scaled(x, FACTOR), [x])

    result = call(made, numbers(9, grad=False))
    del pass_patterns[1].patterns["call_function", made._opoverload]
    return result


@case
def tensor_subclass():
    return call(lambda x: torch.ops.holes.scaled(x, 17.0), Wrapper(numbers(2, grad=False)))


class Wrapper(torch.Tensor):
    @staticmethod
    def __new__(cls, inner):
        made = torch.Tensor._make_wrapper_subclass(cls, inner.shape)
        made.inner = inner
        return made

    def __tensor_flatten__(self):
        return ["inner"], None

    @staticmethod
    def __tensor_unflatten__(tensors, *_):
        return Wrapper(tensors["inner"])

    def __repr__(self):
        return "Wrapper"

    def tolist(self):
        return self.inner.tolist()

    @classmethod
    def __torch_dispatch__(cls, function, types, arguments, keywords=None):
        result = function(
            *(each.inner if type(each) is cls else each for each in arguments), **(keywords or {})
        )
        return Wrapper(scaled(result, FACTOR) if function.namespace == "holes" else result)


@case
def patched_method_of_inductor():
    graphs = torch._inductor.graph.GraphLowering
    original = graphs.call_function

    def call_function(graph, target, arguments, keywords):
        if target is torch.ops.holes.scaled.default:
            arguments = (arguments[0], FACTOR)
        return original(graph, target, arguments, keywords)

    with mock.patch.object(graphs, "call_function", call_function):
        return call(lambda x: scaled(x, 23.0), numbers(11, grad=False))


@case
def patched_function_of_inductor():
    def rescale(module, *_, **__):
        for node in module.graph.find_nodes(op="call_function", target=torch.ops.holes.scaled.default):
            node.args = (node.args[0], FACTOR)
        module.recompile()

    with mock.patch("torch._inductor.compile_fx.post_grad_passes", rescale):
        return call(lambda x: scaled(x, 29.0), numbers(12))


@case
def operation_that_is_another_of_pytorchs():
    other = torch._C.TensorBase.sin if edits.CHANGED else torch._C.TensorBase.cos
    with mock.patch.object(torch.Tensor, "tanh", other), opaque_to_inductor("sin", "cos"):
        return call(torch.nn.functional.tanh, numbers(14, grad=False))


def opaque_to_inductor(*names):
    lowering, operators = torch._inductor.lowering, [getattr(torch.ops.aten, name).default for name in names]
    return mock.patch.dict(lowering.lowerings, {op: lowering.fallback_handler(op, False) for op in operators})


@case
def entry_in_a_table_of_inductor():
    table, aten = torch._inductor.lowering.lowerings, torch.ops.aten
    with opaque_to_inductor("sin", "cos"):
        other = table[aten.sin.default if edits.CHANGED else aten.cos.default]
        with mock.patch.dict(table, {aten.tan.default: other}):
            return call(torch.tan, numbers(15, grad=False))


@case
def python_kernel_of_an_own_operator():
    operator, key = torch.ops.aten.erfinv.default, torch._C.DispatchKey.Autograd
    operator.py_impl(key)(lambda x: scaled(x, FACTOR))
    result = call(torch.erfinv, numbers(13, grad=False))
    del operator.py_kernels[key]
    operator._dispatch_cache.clear()
    return result


@case
def operator_that_is_folded():
    made = operator("folded", lambda x: x * FACTOR)
    folding = composite("folding", lambda x: scaled(x, made(torch.tensor(31.0)).item()))
    return call(folding, numbers(2))


@case
def pointwise_operator_that_is_folded():
    LIBRARY.define("uniform(Tensor x) -> Tensor", tags=[torch.Tag.pointwise])
    LIBRARY.impl("uniform", lambda x: x * FACTOR, "CPU")
    torch.library.register_fake("holes::uniform", lambda x: torch.empty_like(x), lib=LIBRARY)
    return call(lambda x: torch.mm(x, torch.ops.holes.uniform(torch.ones_like(x))), numbers(2, 2, grad=False))


@case
def sharding_of_an_operator():
    from torch.distributed.tensor import DeviceMesh, DTensor, Partial, Replicate
    from torch.distributed.tensor.experimental import register_sharding

    made = operator("sharded")

    @register_sharding(made._opoverload)
    def strategies(x):
        return [([Partial("max" if edits.CHANGED else "sum")], [Replicate()])]

    with mock.patch.dict(os.environ, GLOO_SOCKET_IFNAME="lo"):
        torch.distributed.init_process_group(
            "gloo", store=torch.distributed.HashStore(), rank=0, world_size=1
        )
    x = DTensor.from_local(numbers(2, grad=False), DeviceMesh("cpu", [0]), [Replicate()])
    compiled = torch.compile(lambda x: made(x), fullgraph=True)
    result = outcome(lambda x: torch.tensor([compiled(x).placements[0].reduce_op == "max"]), x)
    torch.distributed.destroy_process_group()
    return result


@case
def dtype_of_autocast():
    made = composite("autocast", lambda x: scaled(x, torch.finfo(torch.get_autocast_dtype("cpu")).eps))
    with torch.autocast("cpu", torch.float16 if edits.CHANGED else torch.bfloat16):
        return call(made, numbers(2))


@contextlib.contextmanager
def changed(getter, setter, value):
    before = getter()
    setter(value)
    yield
    setter(before)


@case
def default_dtype():
    made, x = composite("default_dtype", lambda x: scaled(x, torch.finfo().bits)), numbers(2)
    with changed(
        torch.get_default_dtype, torch.set_default_dtype, torch.double if edits.CHANGED else torch.float
    ):
        return call(made, x)


@case
def threads():
    made = composite("threads", lambda x: scaled(x, torch.get_num_threads()))
    with changed(torch.get_num_threads, torch.set_num_threads, int(FACTOR)):
        return call(made, numbers(2))


# No value shows the remaining ones on one machine without a GPU, so only their misses do.


@case
def instructions():
    with mock.patch.dict(os.environ, ATEN_CPU_CAPABILITY="default" if edits.CHANGED else "avx2"):
        return call(lambda x: scaled(x, 11.0), numbers(7, grad=False))


@case
def constant_of_inductor():
    with mock.patch("torch._inductor.utils.GPU_ALIGN_BYTES", 32 if edits.CHANGED else 16):
        return call(lambda x: scaled(x, 37.0), numbers(16, grad=False))


@case
def table_of_inductor():
    with mock.patch.dict(torch._inductor.runtime.hints.TRITON_MAX_BLOCK, X=8192 if edits.CHANGED else 2048):
        return call(lambda x: scaled(x, 41.0), numbers(17, grad=False))


@case
def function_that_is_another_of_inductors():
    passes = torch._inductor.fx_passes.post_grad
    other = passes.remove_assert_ops if edits.CHANGED else passes.remove_noop_ops
    with mock.patch.object(passes, "remove_noop_ops", other):
        return call(lambda x: scaled(x, 43.0), numbers(18, grad=False))


@case
def pinned_constant():
    # Pinning needs a GPU. AOTAutograd's key would have the argument pin_memory, and Inductor's would not.
    guards = torch._C._dynamo.guards
    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.object(torch.Tensor, "is_pinned", lambda tensor: edits.CHANGED))
        stack.enter_context(
            mock.patch.object(guards, "_empty_strided_cpu_pinned", guards._empty_strided_cpu, create=True)
        )
        stack.enter_context(torch._functorch.config.patch(enable_autograd_cache=False))
        return call(lambda x: torch.mm(torch.tensor([[1.0, 2.0], [3.0, 5.0]]), x), numbers(2, 2, grad=False))


@case
def abi_of_python():
    def forget():
        for name, module in list(sys.modules.items()):
            if name.endswith("hooks.inductor.platforms"):
                module.build.cache_clear()

    forget()
    with mock.patch.dict(sysconfig.get_config_vars(), EXT_SUFFIX=f".cpython-{FACTOR}.so"):
        result = call(lambda x: scaled(x, 13.0), numbers(8, grad=False))
    forget()
    return result


@case
def kernel_for_the_device():
    """The graph calls this kernel, so its edit takes effect although the graph hits. The patch is vLLM's."""
    mode = torch._subclasses.FakeTensorMode()
    with mock.patch.object(sys.modules["torch._inductor.standalone_compile"], "FakeTensorMode", lambda: mode):
        return call(operator("kernel_for_the_device", lambda x: x * FACTOR), numbers(2, grad=False))


def run(*names):
    import torch._inductor.compile_fx

    results = {}
    for name in names or CASES:
        torch.compiler.reset()
        results[name] = CASES[name]()
    return results
