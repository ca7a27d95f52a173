"""Finds the program's code in the modules and the tables of PyTorch's compiler, where no graph names it."""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterable, Iterator
from types import FunctionType
from typing import Any

from .._patches import Patches
from . import TORCH, constants
from .settings import setting

# These lower a graph. What Dynamo does is in the graph itself.
_LOWERING = tuple(
    f"torch.{name}"
    for name in "_decomp _higher_order_ops _inductor _meta_registrations _prims _refs _subclasses fx "
    "utils._sympy".split()
)
_TRACING = (*_LOWERING, "torch._functorch", "torch.utils.checkpoint")
_SHARDING = ("torch.distributed.tensor", "torch.distributed._functional_collectives")
# Inductor loads the code of each compiled graph as such a module.
_GENERATED = ("torch._inductor.codecache.", "torch._inductor.runtime.compile_tasks.")
_LIBRARIES = "filelock jinja2 mpmath networkx numpy optree torchgen tqdm typing_extensions".split()
# additions.py has the tables of decompositions and lowerings.
_TABLES = (
    "_decomp.pre_autograd_decomposition_table",
    "_inductor.codegen.common.device_codegens",
    "_inductor.codegen.common.device_op_overrides_dict",
    "_inductor.fx_passes.post_grad.noop_registry",
    "_inductor.heuristics.registry._HEURISTIC_REGISTRY",
    "_inductor.lowering._maybe_layout_constraints",
    "_inductor.template_heuristics.registry._TEMPLATE_HEURISTIC_REGISTRY",
    "_subclasses.fake_impls.op_implementations_dict",
    "nested._internal.ops.JAGGED_OPS_TABLE",
)


class _TorchPatches(Patches):
    def in_owner(self, owner: Any, namespace: dict[str, Any]) -> list[tuple[str, Any]]:
        # vLLM patches Inductor's caches, which only keep what the other modules have made.
        if str(namespace.get("__module__", owner.__name__)).endswith("cache"):
            return []
        found = self.in_namespace(namespace)
        if owner.__name__ == "torch._inductor.standalone_compile":
            # vLLM has it take the mode of the graph's inputs, and the key has what that knows of them.
            return [(name, each) for name, each in found if name != "FakeTensorMode"]
        if owner.__name__ == "DefaultHandler":
            # Inductor makes its methods with exec(), and gives them no module.
            return [(name, each) for name, each in found if getattr(each, "__module__", "") is not None]
        return found


_PATCHES = _TorchPatches(TORCH, (*_TRACING, *_SHARDING), _LIBRARIES)


def _modules(searched: tuple[str, ...]) -> list[str]:
    names = [name for name in list(sys.modules) if name.startswith(searched)]
    return [name for name in names if not name.startswith(_GENERATED)]


def _in_modules(searched: tuple[str, ...]) -> list[tuple[str, Any]]:
    return _PATCHES.in_modules(_modules(searched))


def _is_programs(entry: Any) -> bool:
    """An entry of a table may hold the program's function as an argument, an item or a field."""
    kind = type(entry)
    if kind is FunctionType:
        return _PATCHES.is_patch(entry)
    if kind is functools.partial:
        return any(map(_is_programs, (entry.func, *entry.args, *entry.keywords.values())))
    if kind in (tuple, list, dict):
        return any(map(_is_programs, entry.values() if kind is dict else entry))
    if _PATCHES.is_patch(entry) or _PATCHES.is_foreign_class(kind):
        return True
    return hasattr(kind, "__dataclass_fields__") and _is_programs(getattr(entry, "__dict__", None))


def _is_patch_or_hook(value: Any) -> bool:
    module = getattr(_PATCHES.function_in(value), "__globals__", {})
    return module.get("__package__") == __package__ or _PATCHES.is_patch(value)


def _changed_constants() -> list[object]:
    found = constants.changes(_modules(("torch._inductor.",)), _is_patch_or_hook)
    return [(place, constants.label(value), _is_programs(value) and value) for place, value in found]


def _in_tables(tables: Iterable[tuple[object, Any]]) -> list[tuple[str, Any]]:
    found = [
        (f"{name} {key}", entry)
        for name, table in tables
        for key, entry in list((table or {}).items())
        if _is_programs(entry)
    ]
    return sorted(found, key=lambda each: each[0])


def _tables_of_operators() -> Iterator[tuple[object, Any]]:
    """Yields what py_impl() and torch.library have added to PyTorch's own operators."""
    torch = sys.modules["torch"]
    packets = [*vars(torch.ops.aten).values(), *vars(torch.ops.prims).values()]
    operators = [
        getattr(packet, name)
        for packet in packets
        if type(packet) is torch._ops.OpOverloadPacket
        for name in packet._dir
    ]
    for operator in (*operators, *torch._ops._higher_order_ops.values()):
        for table in filter(None, (operator.py_kernels, operator.python_key_table)):
            yield operator, table
    for name, entry in list(torch._library.simple_registry.singleton._data.items()):
        if name.startswith(("aten::", "prims::")):
            yield name, {"fake": entry.fake_impl.kernel and entry.fake_impl.kernel.func}
            yield name, entry.torch_dispatch_rules._data


def in_compiler(is_traced: bool) -> list[object]:
    """With `is_traced`, AOTAutograd has done its work."""
    virtualized = setting("_inductor.virtualized")
    # Asking V for its choices would make the default ones, and import their modules.
    handlers = {"choices": getattr(virtualized.threadlocal, virtualized._choices._key, None)}
    tables = [*((path, setting(path)) for path in _TABLES), ("V", handlers), *_tables_of_operators()]
    return [_in_modules(_LOWERING if is_traced else _TRACING), _in_tables(tables), _changed_constants()]


def in_sharding() -> list[object]:
    """register_sharding() and its like fill the tables of DTensor's dispatcher."""
    dispatcher = setting("distributed.tensor.DTensor._op_dispatcher")
    owners = (dispatcher, dispatcher.sharding_propagator) if dispatcher else ()
    parts = {name: value for owner in owners for name, value in vars(owner).items()}
    tables = [(name, value) for name, value in parts.items() if type(value) is dict]
    return [_in_modules(_SHARDING), _in_tables(tables), _PATCHES.in_namespace(parts)]
