"""Describes the values that a function can reach, so that equal descriptions mean equal results.

Nothing is remembered about a value, because the program may change it between two compiles.
"""

from __future__ import annotations

import builtins
import enum
import functools
import struct
import sys
from collections.abc import Iterable, Mapping
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from ._names import Chain, chains_in_code, may_remember

_LITERALS = (type(None), type(...), type(NotImplemented), bool, int, str, bytes, range)
# The state of an instance is all in its __dict__, or in one of these bases.
_PLAIN_BASES = (object, SimpleNamespace, int, float, str, tuple, list, dict, set, frozenset)
# Using one of these changes it or its class, so the description would differ after each compile.
_SELF_CHANGING = (enum.Flag, functools.cached_property)
# These hold the values of the named attributes, and nothing else.
_HOLDERS: dict[type, tuple[str, ...]] = {
    MethodType: ("__func__", "__self__"),
    type(int.__format__): ("__objclass__", "__name__"),
    type(int.__repr__): ("__objclass__", "__name__"),
    classmethod: ("__func__",),
    staticmethod: ("__func__",),
    property: ("fget", "fset"),
    slice: ("start", "stop", "step"),
    functools.partial: ("func", "args", "keywords"),
}
# The code of these modules reads only its arguments, and the version of Python covers it.
_STANDARD_MODULES = frozenset(
    "_functools _operator abc builtins collections copy dataclasses enum functools itertools math operator "
    "reprlib types typing".split()
)
_IMPURE_BUILTINS = frozenset("__import__ eval exec getenv getenv_bool globals id input open".split())
# What Python and decorators note in a class or a function about the rest of it.
_BOOKKEEPING = frozenset(
    "__annotate__ __annotate_func__ __annotations__ __annotations_cache__ __classdictcell__ "
    "__dataclass_fields__ __dataclass_params__ __dict__ __doc__ __firstlineno__ __module__ __orig_bases__ "
    "__signature__ __slotnames__ __weakref__ _abc_impl".split()
)
# Beyond this, a framework's own front end is quicker.
_MAX_PARTS = 50_000
_IS_IMMUTABLE_TYPE, _IS_HEAP_TYPE = 1 << 8, 1 << 9
_ABSENT = object()


class Indescribable(Exception):
    """A value has state that cannot be seen from here, or is code that may read such state."""


def closure_of(function: Any) -> dict[str, object]:
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
        # The cell is empty until its variable has been assigned.
        try:
            values[name] = cell.cell_contents
        except ValueError:
            continue
    return values


def is_rewritten(function: Any) -> bool:
    """Returns whether exec() has made it in a module's globals, as programs do to patch a function's text."""
    code = function.__code__
    # dataclass() makes its methods in that way too.
    return bool(code.co_filename != function.__globals__.get("__file__") and code.co_name[:2] != "__")


def _is_plain(kind: type) -> bool:
    """Returns false for a class that is written in C, as defaultdict is, and so may hide some state."""
    return kind in _PLAIN_BASES or (
        kind.__flags__ & (_IS_HEAP_TYPE | _IS_IMMUTABLE_TYPE) == _IS_HEAP_TYPE
        and not vars(kind).get("__slots__")
        and not isinstance(vars(kind).get("__new__"), BuiltinFunctionType)
    )


class Description:
    """Collects a text, to which each value adds its kind and then a known number of parts.

    A framework's hook derives a class, which adds the kinds of values that only the framework has.
    """

    # The framework's version covers the code of the modules that begin so. Each ends with a dot.
    language: tuple[str, ...] = ()

    def __init__(self) -> None:
        self.parts: list[str] = []
        self._holders = dict(_HOLDERS)
        # The values are kept so that no id is used twice.
        self._seen: dict[int, tuple[int, object]] = {}

    def add(self, *values: Any) -> None:
        for value in values:
            kind = type(value)
            if len(self.parts) > _MAX_PARTS:
                raise Indescribable("too many values")
            if kind in _LITERALS:
                self.parts.append(repr(value))
            elif kind is float:
                self.parts.append(f"float {struct.pack('d', value).hex()}")
            elif kind in (tuple, list, dict, set, frozenset):
                self._add_items(kind, value)
            elif kind in self._holders:
                self._add_as(kind.__name__, *(getattr(value, name) for name in self._holders[kind]))
            elif kind is CodeType:
                self._add_code(value)
            elif kind is BuiltinFunctionType:
                self._add_builtin(value)
            elif id(value) in self._seen:
                self._add_as("again", self._seen[id(value)][0])
            else:
                self._seen[id(value)] = (len(self._seen), value)
                self._add_object(value)

    def _is_of_language(self, module: object) -> bool:
        return f"{module}.".startswith(self.language)

    def _is_namespace(self, value: object) -> bool:
        return type(value) is ModuleType

    def _is_known(self, module: object) -> bool:
        return module in _STANDARD_MODULES or self._is_of_language(module)

    def _is_known_class(self, kind: type) -> bool:
        """A known module can also make a class for the program, as make_dataclass() does."""
        if not self._is_known(kind.__module__):
            return False
        found: object = sys.modules.get(kind.__module__)
        for name in kind.__qualname__.split("."):
            found = getattr(found, name, None)
        return found is kind or not kind.__flags__ & _IS_HEAP_TYPE

    def _add_as(self, label: str, *values: object) -> None:
        self.parts.append(f"{label} {len(values)}")
        self.add(*values)

    def _add_items(self, kind: Any, value: Any) -> None:
        items = list(dict.items(value) if kind is dict else kind.__iter__(value))
        if kind in (set, frozenset):
            items.sort(key=repr)
        self._add_as(kind.__name__, *items)

    def _add_attributes(self, attributes: Mapping[str, object], left_out: Iterable[str] = ()) -> None:
        self.add({name: attributes[name] for name in sorted(attributes.keys() - _BOOKKEEPING - {*left_out})})

    def _add_object(self, value: Any) -> None:
        kind = type(value)
        if kind is FunctionType:
            self._add_function(value)
        elif issubclass(kind, type):
            self._add_class(value)
        elif kind is ModuleType and self._is_of_language(value.__name__):
            self._add_language_name(value.__name__, "")
        elif self._is_of_language(kind.__module__) and hasattr(kind, "__members__"):
            self._add_as("member", kind, value.name)
        elif all(map(_is_plain, kind.__mro__)) and not issubclass(kind, _SELF_CHANGING):
            self._add_instance(value)
        else:
            raise Indescribable(f"a value of the type {kind.__name__}")

    def _add_instance(self, value: Any) -> None:
        kind = type(value)
        self._add_as("instance", kind, getattr(value, "__dict__", None))
        base: Any = next(each for each in kind.__mro__ if each in _PLAIN_BASES)
        if base in (int, float, str):
            self.add(base.__getnewargs__(value))
        elif base not in (object, SimpleNamespace):
            self._add_items(base, value)

    def _add_language_name(self, module: str, name: str) -> None:
        self._add_as("known", module, name)

    def _add_class(self, kind: type) -> None:
        if self._is_known_class(kind):
            self._add_as("known class", kind.__module__, kind.__qualname__)
        else:
            self._add_as("class", kind.__qualname__, type(kind), kind.__bases__)
            self._add_attributes(vars(kind), vars(kind).get("_fields", ()))

    def _add_builtin(self, function: Any) -> None:
        owner, name = function.__self__, function.__name__
        if isinstance(owner, ModuleType) and self._is_known(owner.__name__) and name not in _IMPURE_BUILTINS:
            self._add_as("builtin", owner.__name__, name)
        elif owner is not None and not isinstance(owner, ModuleType):
            self._add_as("method", name, owner)
        else:
            raise Indescribable(f"the function {name}")

    def _add_code(self, code: CodeType) -> None:
        counts = (code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags)
        names = (code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars)
        handlers = getattr(code, "co_exceptiontable", None)
        self._add_as(
            "code", sys.implementation.cache_tag, code.co_code, code.co_consts, counts, names, handlers
        )

    def _add_function(self, function: Any) -> None:
        # A decorator copies __module__ from what it wraps, so only the globals say whose code this is.
        module, code = function.__globals__.get("__name__"), function.__code__
        if self._is_known(module):
            self._add_language_name(module, f"{code.co_name}:{code.co_firstlineno}")
            self.add(closure_of(function))
            self._add_if_rewritten(function)
        else:
            self._add_as("function", function.__name__, code)
            self._add_attributes(vars(function))
            scopes = (closure_of(function), function.__globals__, vars(builtins))
            if may_remember(code, self._add_scope(function, chains_in_code(code), *scopes).values()):
                raise Indescribable(f"the function {function.__name__} with its earlier results")

    def _add_if_rewritten(self, function: Any) -> None:
        if self._is_of_language(function.__globals__.get("__name__")) and is_rewritten(function):
            self.add(function.__code__, function.__defaults__, function.__kwdefaults__)

    def _add_scope(self, function: Any, chains: list[Chain], *scopes: Mapping[str, object]) -> dict[str, Any]:
        """Returns the value of a chain for each name that it has found."""
        self.add(function.__defaults__, function.__kwdefaults__)
        found = {}
        # An annotation may decide whether a kernel can read a global, as it does up to Triton 3.2.
        annotations = function.__globals__.get("__annotations__", {})
        for name, *attributes in chains:
            value = next((scope[name] for scope in scopes if name in scope), _ABSENT)
            # Anything but a module is described as a whole.
            while attributes and self._is_namespace(value):
                value = getattr(value, attributes.pop(0), _ABSENT)
            self.parts.append(f"{name} {len(attributes)} {'constexpr' in str(annotations.get(name))}")
            if value is _ABSENT:
                self.parts.append("absent")
            else:
                self.add(value)
                found[name] = value
        return found
