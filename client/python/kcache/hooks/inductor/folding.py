"""Sees which of the program's kernels PyTorch runs while it compiles a graph.

A graph calls an operator's kernel for a device, so no key has that kernel, which may be written in C++. But
PyTorch folds an operator over constants, and then the result is in the graph that AOTAutograd hands to
Inductor. Inductor's key covers it, and AOTAutograd's does not.
"""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
from collections.abc import Iterator
from typing import Any

from .._sharing import Unshared
from . import TORCH, registered_kernels
from .values import is_custom, is_programs, leaves

_lock = threading.Lock()
# This has the operators that have run in each compile that is under way, by its thread.
_compiles: dict[int, set[str]] = {}
_own_calls: dict[Any, Any] = {}


def folded_operators() -> set[str]:
    """Returns the set that grows while this thread's compile goes on."""
    if threading.get_ident() not in _compiles:
        raise Unshared("a graph is compiled without aot_module_simplified()")
    return _compiles[threading.get_ident()]


@functools.cache
def _may_be_programs(operator: Any) -> bool:
    name = getattr(operator, "_qualified_op_name", None) or operator.name()
    return is_custom(operator) or any(map(is_programs, registered_kernels.get(name, {}).values()))


def _has_run(result: object, *arguments: object) -> bool:
    """Goes by the result if that has tensors, as a fake function may get a real constant too."""
    torch = sys.modules["torch"]
    results, given = (
        [each for each in leaves(part) if torch.is_tensor(each)] for part in (result, arguments)
    )
    is_fake = torch._subclasses.fake_tensor.is_fake
    return any(not is_fake(each) and not each.is_meta for each in results or given)


def _watched(call: Any) -> Any:
    @functools.wraps(call)
    def watched(operator: Any, /, *arguments: object, **keywords: object) -> object:
        result = call(operator, *arguments, **keywords)
        folded = _compiles.get(threading.get_ident())
        if folded is not None and _may_be_programs(operator) and _has_run(result, arguments, keywords):
            folded.add(str(operator))
        return result

    return watched


@contextlib.contextmanager
def _watching() -> Iterator[None]:
    """Operators are as quick as ever between compiles."""
    operators, thread = sys.modules["torch._ops"], threading.get_ident()
    with _lock:
        if not _compiles:
            _may_be_programs.cache_clear()
            for kind in (operators.OpOverload, operators.OpOverloadPacket):
                _own_calls[kind] = kind.__call__
                kind.__call__ = _watched(kind.__call__)
        _compiles[thread] = set()
    try:
        yield
    finally:
        with _lock:
            del _compiles[thread]
            while _own_calls and not _compiles:
                kind, call = _own_calls.popitem()
                kind.__call__ = call


def patch(aot_autograd: Any) -> None:
    original = aot_autograd.aot_module_simplified

    @functools.wraps(original)
    def aot_module_simplified(*arguments: object, **keywords: object) -> object:
        with contextlib.nullcontext() if threading.get_ident() in _compiles else _watching():
            return original(*arguments, **keywords)

    TORCH.replace_function(original, aot_module_simplified)
