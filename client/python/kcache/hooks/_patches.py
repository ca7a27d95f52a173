"""Finds what the program has put into a framework's own modules and classes, whose code no key has."""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Iterable, Mapping
from types import FunctionType, GetSetDescriptorType, MethodType, ModuleType
from typing import Any

from ._description import closure_of, is_rewritten
from ._framework import Framework

_MEMOISED = type(functools.cache(int))
_DATA = frozenset([type(None), bool, int, str, tuple, list, dict, GetSetDescriptorType, ModuleType])
# Each of these has the function that it calls in the named attribute.
_WRAPPERS: dict[type, str] = {
    MethodType: "__func__",
    classmethod: "__func__",
    staticmethod: "__func__",
    property: "fget",
    functools.cached_property: "func",
    functools.partial: "func",
    functools.partialmethod: "func",
    _MEMOISED: "__wrapped__",
}


class _Survey:
    """Says what one module or class held when it was last looked at."""

    def __init__(self, namespace: dict[str, Any], patches: list[tuple[str, Any]], classes: set[type]) -> None:
        self._values = list(namespace.values())
        self.patches, self.classes = patches, classes

    def holds(self, owner: Any) -> bool:
        values = vars(owner).values()
        return len(values) == len(self._values) and all(map(operator.is_, list(values), self._values))


class Patches:
    """Searches modules, and those of their classes whose modules begin with one of `searched`.

    A framework imports some modules only when it compiles, so what is as it has made it is never returned.
    `libraries` are the packages from which its modules import names.
    """

    def __init__(
        self, framework: Framework, searched: tuple[str, ...], libraries: Iterable[str] = ()
    ) -> None:
        self._framework, self._searched, self._libraries = framework, searched, frozenset(libraries)
        # A look at each value would take longer than the rest of a hit, and comparing them takes little.
        self._surveys: dict[object, _Survey] = {}
        self._are_foreign: dict[object, bool] = {}
        self._own_functions: set[object] = set()

    def function_in(self, value: Any) -> Any:
        """Returns the function that a wrapper holds. Any other value is returned as it is."""
        while type(value) in _WRAPPERS:
            value = getattr(value, _WRAPPERS[type(value)])
        return value

    def _is_foreign(self, module: dict[str, Any]) -> bool:
        name = module.get("__name__")
        if name not in self._are_foreign:
            package = str(name).partition(".")[0]
            # namedtuple() gives its functions globals of their own.
            is_known = package in self._libraries or package.startswith("namedtuple_")
            self._are_foreign[name] = not is_known and self._framework.is_foreign(module)
        return self._are_foreign[name]

    def is_foreign_class(self, kind: type) -> bool:
        name = kind.__module__
        if name in ("__main__", "unittest.mock"):
            return True
        module = getattr(sys.modules.get(name), "__dict__", {})
        # Nothing says where a class is from whose module has another name, or is part of an extension.
        return "__file__" in module and self._is_foreign(module)

    def is_patch(self, value: object) -> bool:
        if type(value) is not FunctionType:
            value = self.function_in(value)
        if type(value) is FunctionType:
            return value not in self._own_functions and self._is_programs_function(value)
        kind = value if issubclass(type(value), type) else type(value)
        return callable(value) and self.is_foreign_class(kind)  # type: ignore[arg-type]

    def _is_programs_function(self, function: Any) -> bool:
        """Looks at what the function wraps too, which a decorator keeps in its closure."""
        module, held = function.__globals__, closure_of(function) if function.__closure__ else {}
        if "__name__" not in module and "__wrapped__" in vars(function):
            # The decorator has made it with exec().
            held = module
        elif self._is_foreign(module):
            return True
        elif is_rewritten(function) and module["__name__"].startswith(self._searched):
            return True
        # It counts as the framework's meanwhile, because it may hold itself.
        self._own_functions.add(function)
        for each in held.values():
            if type(each) is FunctionType and self.is_patch(each):
                self._own_functions.discard(function)
                return True
        return False

    def in_namespace(self, namespace: Mapping[str, Any]) -> list[tuple[str, Any]]:
        """Returns the functions and other callables in a module or a class that are the program's."""
        items = list(namespace.items())
        return [(name, value) for name, value in items if type(value) not in _DATA and self.is_patch(value)]

    def in_owner(self, owner: Any, namespace: dict[str, Any]) -> list[tuple[str, Any]]:
        return self.in_namespace(namespace)

    def in_modules(self, names: Iterable[str]) -> list[tuple[str, Any]]:
        """Returns each patch with its place, in an order that does not depend on what has been imported."""
        owners: list[Any] = list(filter(None, map(sys.modules.get, names)))
        seen, patches = set(owners), []
        for owner in owners:
            survey = self._surveys.get(owner)
            if survey is None or not survey.holds(owner):
                survey = self._surveys[owner] = self._survey(owner)
            patches += survey.patches
            if survey.classes:
                owners += survey.classes - seen
                seen |= survey.classes
        return sorted(patches, key=lambda patch: patch[0])

    def _survey(self, owner: Any) -> _Survey:
        namespace = dict(vars(owner))
        place = f"{namespace.get('__module__', '')} {owner.__name__}"
        patches = [(f"{place} {name}", each) for name, each in self.in_owner(owner, namespace)]
        classes = (each for each in namespace.values() if issubclass(type(each), type))
        searched = {each for each in classes if str(each.__module__).startswith(self._searched)}
        return _Survey(namespace, patches, searched)
