"""Makes the key of a graph, from PyTorch's own key and what that leaves out."""

from __future__ import annotations

import json
import sys
from collections.abc import Sequence
from types import FunctionType
from typing import Any

from .._description import Indescribable
from .._sharing import Unshared, digest_of
from . import additions, patches, platforms
from .settings import check_compile_is_unwatched, has_other_ranks, setting, state
from .values import GraphDescription, is_custom, is_programs, leaves


class _Survey:
    """Finds what a graph and the graphs within it only name: code, devices, and properties of tensors."""

    def __init__(self, root: Any, inputs: Sequence[Any], is_traced: bool) -> None:
        self._torch = torch = sys.modules["torch"]
        self._is_traced = is_traced
        self.devices: set[Any] = set()
        self.tensors: list[object] = []
        # These are by their ids, as most of a graph's nodes repeat a few targets.
        self.code: dict[int, object] = {}
        self._note_inputs(inputs)
        for module in root.modules():
            if isinstance(module, torch.fx.GraphModule):
                self._note_code((module.meta or {}).get("_checkpoint_context_fn"))
                for node in module.graph.nodes:
                    self._note_node(module, node)
            elif is_programs(type(module)):
                self._note_code(type(module))

    def _note_code(self, code: object) -> None:
        self.code.setdefault(id(code), code)

    def _note_tensor(self, tensor: Any) -> None:
        self.devices.add(tensor.device)
        if type(tensor).__name__ not in ("FakeTensor", "Parameter", "Tensor"):
            self._note_code(type(tensor))
            for placement in getattr(getattr(tensor, "_spec", None), "placements", ()):
                self._note_code(type(placement))
            for name in tensor.__tensor_flatten__()[0] if hasattr(tensor, "__tensor_flatten__") else ():
                if isinstance(getattr(tensor, name), self._torch.Tensor):
                    self._note_tensor(getattr(tensor, name))

    def _note_inputs(self, inputs: Sequence[Any]) -> None:
        """AOTAutograd writes other code for inputs that share their memory, and for other ranges of sizes."""
        first_on: dict[int, tuple[int, Any]] = {}
        for index, value in enumerate(inputs):
            if isinstance(value, self._torch.SymInt) and not self._is_traced:
                self.tensors.append(str(value.node.shape_env.var_to_range.get(value.node.expr)))
            if not isinstance(value, self._torch.Tensor):
                continue
            self._note_tensor(value)
            if not self._is_traced and value.layout is self._torch.strided:
                first, other = first_on.setdefault(value.untyped_storage()._cdata, (index, value))
                if first != index:
                    offsets = [str(each.storage_offset()) for each in (other, value)]
                    self.tensors.append([index, first, value is other, offsets])

    def _note_node(self, module: Any, node: Any) -> None:
        torch = self._torch
        results = list(leaves(node.meta.get("val", node.meta.get("example_value"))))
        tensors = [each for each in results if isinstance(each, torch.Tensor)]
        for tensor in tensors:
            self._note_tensor(tensor)
        if node.op == "get_attr":
            constant = torch.fx.graph_module._get_attr(module, node.target)
            if type(constant) in (torch.Tensor, torch.nn.Parameter):
                self.devices.add(constant.device)
                with torch.utils._python_dispatch._disable_current_modes():
                    self.tensors.append([node.target, constant.is_pinned()])
        # The program may have added a method to torch.Tensor.
        target = getattr(torch.Tensor, node.target, None) if node.op == "call_method" else node.target
        operators = (torch._ops.OpOverload, torch._ops.OpOverloadPacket)
        for value in leaves([target, node.args, node.kwargs]):
            if isinstance(value, operators):
                if is_custom(value):
                    self._note_code(value)
                    # A fake function may be written in C++, and then only its results can be seen.
                    self.tensors += (self._layout_of(each) for each in tensors if self._is_traced)
                elif "c10d" in str(value):
                    self._note_code(value)
            elif callable(value) and self._is_opaque(value):
                self._note_code(value)
        if "kernel_idx" in node.kwargs:
            table = setting("_higher_order_ops.triton_kernel_wrap.kernel_side_table")
            self._note_code(table.get_kernel(node.kwargs["kernel_idx"]))

    def _layout_of(self, tensor: Any) -> str:
        return f"{tensor.dtype} {tensor.shape} {tensor.layout is self._torch.strided and tensor.stride()}"

    def _is_opaque(self, function: Any) -> bool:
        """Returns whether PyTorch's own files may not be all of its code."""
        if isinstance(function, FunctionType):
            return is_programs(function) or "<locals>" in function.__qualname__ or _is_distributed(function)
        owner = getattr(function, "__self__", None)
        return is_programs(function) or (isinstance(owner, type) and is_programs(owner))


def _is_distributed(function: FunctionType) -> bool:
    return (function.__module__ or "").startswith("torch.distributed")


def _ranks() -> str:
    """Tracing writes a rank's place and the sizes of its groups into the graph."""
    distributed = sys.modules["torch.distributed"]
    world = distributed.distributed_c10d._world
    groups = sorted((name, list(world.pg_group_ranks[group])) for group, name in world.pg_names.items())
    return f"{distributed.get_rank()} of {distributed.get_world_size()} {digest_of(str(groups))}"


def graph_key(own_key: str, graph: Any, inputs: Sequence[Any], aot_config: Any = None) -> dict[str, str]:
    """Takes a graph from Dynamo with AOTAutograd's configuration, or else one that AOTAutograd has traced."""
    check_compile_is_unwatched()
    is_traced = aot_config is None
    survey, description, passes = (
        _Survey(graph, inputs, is_traced),
        GraphDescription(is_traced),
        additions.passes(),
    )
    try:
        description.add(
            list(survey.code.values()), passes, additions.additions(getattr(aot_config, "decompositions", {}))
        )
        is_distributed = any("torch.distributed" in part or "c10d" in part for part in description.parts)
        description.add(patches.in_compiler(is_traced))
        if not is_traced:
            description.add(additions.replaced_operations(), is_distributed and patches.in_sharding())
    except (Indescribable, RecursionError) as error:
        raise Unshared(f"a graph reaches {error}, which cannot be described") from None
    code = "\n".join(description.parts)
    key = {
        "graph": own_key,
        "code": digest_of(code),
        "tensors": digest_of(json.dumps(survey.tensors)),
        "settings": json.dumps(state()),
        "build": platforms.build(),
        "SymPy": sys.modules["sympy"].__version__,
    }
    gpus = [device for device in survey.devices if device.type not in ("cpu", "meta")]
    if gpus:
        key.update(platforms.gpus(gpus))
    if not gpus or any(device.type == "cpu" for device in survey.devices):
        key.update(platforms.cpu())
    if has_other_ranks() and ("torch.distributed" in code or "c10d" in code):
        if passes:
            raise Unshared(
                "a pass of the program's may have the ranks compile a graph with collectives together"
            )
        key["ranks"] = _ranks()
    return key
