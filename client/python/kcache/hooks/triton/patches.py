"""Finds what the program has changed in Triton's own modules, which a kernel reaches without naming them."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Mapping
from types import FunctionType, MethodType, ModuleType
from typing import Any

from .._description import closure_of
from . import TRITON

LANGUAGE = ("triton.language.", "triton.experimental.gluon.", "triton._C.", "triton._utils.")
# The modules that begin so are searched, with their classes. Triton imports some of them in its
# first compile, so what is as Triton has made it must add nothing to a key.
_FRONT_END = ("triton._utils", "triton.compiler.code_generator", "triton.language")
# Triton's other language has twice as much to search, and only its own kernels reach it.
_WITH_GLUON = (*_FRONT_END, "triton.experimental.gluon")
# These are always imported. So a key can also have their constants, and which of Triton's functions they use.
_LIBRARY = tuple(f"triton.language.{name}" for name in ("core", "math", "random", "standard"))
_MEMOISED = type(functools.cache(int))


def jit_class() -> Any:
    jit = sys.modules["triton.runtime.jit"]
    return getattr(jit, "JITCallable", jit.JITFunction)


def _function_in(value: Any) -> Any:
    """Returns the function that a wrapper holds. Any other value is returned as it is."""
    kind = type(value)
    if kind in (staticmethod, classmethod, MethodType):
        return _function_in(value.__func__)
    if kind is _MEMOISED:
        return _function_in(value.__wrapped__)
    if kind in (property, functools.partial):
        return _function_in(value.fget if kind is property else value.func)
    return value.fn if kind is not FunctionType and issubclass(kind, jit_class()) else value


@functools.cache
def _is_programs_function(function: FunctionType) -> bool:
    """Looks into the function's closure too, as Triton's decorators keep what they wrap there."""
    wrapped = (each for each in closure_of(function).values() if type(each) is FunctionType)
    return any(TRITON.is_foreign(each.__globals__) for each in (function, *map(inspect.unwrap, wrapped)))


def _is_patch(value: object) -> bool:
    called = _function_in(value)
    kind = type(called)
    if kind is FunctionType:
        return _is_programs_function(called)
    kind = called if issubclass(kind, type) else kind
    # Nothing says where Triton's extension, or a back end of an older Triton, has its classes from.
    has_origin = kind.__module__ in sys.modules and not kind.__module__.startswith("triton._C.")
    return callable(called) and has_origin and TRITON.is_foreign_class(kind)


def patches_in(namespace: Mapping[str, Any]) -> list[tuple[str, Any]]:
    """Returns the functions and other callables in a module or a class of Triton's that are the program's."""
    return [(name, value) for name, value in list(namespace.items()) if _is_patch(value)]


def _borrowed(module: ModuleType) -> list[tuple[str, Any]]:
    """Returns the module's constants, and the origin of each function that it did not define as such."""
    found = []
    for name, value in list(vars(module).items()):
        function = _function_in(value)
        if type(function) is FunctionType:
            if (function.__module__, function.__name__) != (module.__name__, name):
                found.append(f"{name} {function.__module__} {function.__qualname__}")
        elif type(value) in (int, float) or type(value).__name__ == "constexpr":
            found.append(f"{name} {value!r}")
    return [("", " ".join(sorted(found)))]


class _Survey:
    """Says what one module or class held when it was last looked at."""

    def __init__(self, owner: Any) -> None:
        namespace = dict(vars(owner))
        # The values are kept so that no id is used twice.
        self._values = list(namespace.values())
        self.ids = list(map(id, self._values))
        place = owner.__name__
        patches = patches_in(namespace) + (_borrowed(owner) if place in _LIBRARY else [])
        self.patches = [
            (f"{getattr(owner, '__module__', '')} {place} {name}", each) for name, each in patches
        ]
        classes = (each for each in self._values if issubclass(type(each), type))
        self.classes = {each for each in classes if str(each.__module__).startswith(_WITH_GLUON)}


# A look at each value would take longer than the rest of a hit, and comparing their ids takes little.
_surveys: dict[object, _Survey] = {}


def patches_in_front_end(with_gluon: bool) -> list[tuple[str, Any]]:
    """Returns each patch with its place, in an order that does not depend on what has been imported."""
    searched = _WITH_GLUON if with_gluon else _FRONT_END
    owners: list[Any] = [sys.modules[name] for name in list(sys.modules) if name.startswith(searched)]
    seen, patches = set(owners), []
    for owner in owners:
        survey = _surveys.get(owner)
        if survey is None or survey.ids != list(map(id, vars(owner).values())):
            survey = _surveys[owner] = _Survey(owner)
        patches += survey.patches
        owners += survey.classes - seen
        seen |= survey.classes
    return sorted(patches, key=lambda patch: patch[0])
