"""Finds the code that the program has added to PyTorch's compiler, which runs without a graph naming it."""

from __future__ import annotations

import functools
import inspect
import re
import sys
from types import FunctionType
from typing import Any

from .._description import Indescribable, closure_of
from . import registered_kernels
from .constants import label
from .settings import setting, tuned_operators
from .values import has_programs_layer, is_programs, is_run_later, is_written_by_program, leaves

_PASSES = (
    "_post_fusion_custom_pass _pre_fusion_custom_pass custom_partitioner_fn joint_custom_post_pass "
    "joint_custom_pre_pass post_grad_custom_post_pass post_grad_custom_pre_pass pre_grad_custom_pass"
).split()
_TABLES = (
    "_decomp.decomposition_table",
    "_inductor.decomposition.decompositions",
    "_inductor.lowering.lowerings",
    "_inductor.lowering.user_lowerings",
)
_PATTERNS = ("_inductor.fx_passes.joint_graph.pass_patterns", "_inductor.fx_passes.post_grad.pass_patterns")

# Inductor has thousands of patterns, and they do not change. Each is kept here so that no id is used twice.
_functions_of_patterns: dict[int, tuple[object, list[Any]]] = {}


def passes() -> list[object]:
    """PyTorch's key has the uuid() of a pass, which stands for its state. This adds its methods' code."""
    found = filter(callable, leaves([setting(f"_inductor.config.{name}") for name in _PASSES]))
    classes = (kind for each in found for kind in type(each).__mro__ if is_programs(kind))
    return [each.__code__ for kind in classes for each in vars(kind).values() if type(each) is FunctionType]


def _functions_of(pattern: Any) -> list[Any]:
    """A pattern that replaces one function by another has both in the closure of its check."""
    if id(pattern) not in _functions_of_patterns:
        check = pattern.extra_check
        held = closure_of(check).values() if type(check) is FunctionType else ()
        found = [each for each in (getattr(pattern, "handler", None), check, *held) if callable(each)]
        _functions_of_patterns[id(pattern)] = (pattern, list(filter(is_programs, found)))
    return _functions_of_patterns[id(pattern)][1]


def _patterns() -> list[object]:
    tables = (each.patterns for path in _PATTERNS for each in setting(path) or ())
    patterns = (pattern for table in tables for listed in list(table.values()) for pattern in listed)
    found = [(repr(each.pattern), _functions_of(each)) for each in patterns if _functions_of(each)]
    return [*sorted(found, key=lambda each: each[0])]


@functools.cache
def _check_earlier_kernels() -> None:
    """Raises if the program has replaced one of ATen's kernels before it has called kcache.enable()."""
    torch = sys.modules["torch"]
    for space, name, key in (each.split("/") for each in torch.library._impls):
        if space == "aten" and key != "Meta" and not is_run_later(key):
            if key not in registered_kernels.get(f"aten::{name}", {}):
                places = re.findall(r"registered at (\S+\.py):", torch._C._dispatch_dump(f"aten::{name}"))
                if not all(place.startswith(f"{torch.__path__[0]}/") for place in places):
                    raise Indescribable(f"a kernel of aten::{name} that is older than kcache.enable()")


def _kernels() -> list[tuple[str, object]]:
    """Returns the kernels that the program has given to ATen's operators, and that tracing runs."""
    _check_earlier_kernels()
    return [
        (f"{name} {key}", kernel)
        for name, kernels in list(registered_kernels.items())
        if name.startswith("aten::")
        for key, kernel in kernels.items()
        if is_programs(kernel) and not is_run_later(key)
    ]


def _is_programs_function(value: object) -> bool:
    return type(value) is FunctionType and has_programs_layer(value)


def _has_another_name(name: str, value: Any) -> bool:
    """The program may have pointed one of PyTorch's operations at another."""
    return callable(value) and getattr(value, "__name__", name) != name


def replaced_operations() -> list[object]:
    """Returns what the program has put in place of PyTorch's operations, which tracing calls by name."""
    torch = sys.modules["torch"]
    functional = vars(torch.nn.functional)
    return [
        (name, value if _is_programs_function(value) else label(value))
        for namespace, operations in [
            (functional, functional),
            (vars(torch), vars(torch._C._VariableFunctionsClass)),
            (vars(torch.Tensor), vars(torch._C.TensorBase)),
        ]
        for name, value in list(namespace.items())
        if name in operations and (_is_programs_function(value) or _has_another_name(name, value))
    ]


def additions(decompositions: Any) -> list[object]:
    """Returns the program's decompositions, lowerings, kernels and patterns, given AOTAutograd's table."""
    found = [
        (str(operator), inspect.unwrap(function, stop=is_written_by_program))
        for table in (*map(setting, _TABLES), decompositions)
        for operator, function in list((table or {}).items())
        if is_programs(function)
    ]
    found += [*tuned_operators(), *_kernels()]
    return [sorted(found, key=lambda each: each[0]), _patterns()]
