"""Describes the values that a Triton kernel can reach, so that equal descriptions mean equal kernels.

Nothing is remembered about a value, because the program may change it between two compiles.
"""

from __future__ import annotations

import builtins
import contextlib
import enum
import functools
import inspect
import struct
import sys
from collections.abc import Iterable, Mapping
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from ._names import Chain, chains_in_code, may_remember, names_in_kernel
from ._program_errors import is_foreign, is_foreign_class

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
# The code of these modules reads only its arguments, and the version of Python or of Triton covers it.
_STANDARD_MODULES = frozenset(
    "_functools _operator abc builtins collections copy dataclasses enum functools itertools math operator "
    "reprlib types typing".split()
)
_LANGUAGE_MODULES = ("triton.language.", "triton.experimental.gluon.", "triton._C.", "triton._utils.")
_IMPURE_BUILTINS = frozenset("__import__ eval exec getenv getenv_bool globals id input open".split())
# What Python and Triton note in a class or a function about the rest of it.
_BOOKKEEPING = frozenset(
    "__annotate__ __annotate_func__ __annotations__ __annotations_cache__ __classdictcell__ "
    "__dataclass_fields__ __dataclass_params__ __dict__ __doc__ __firstlineno__ __module__ __orig_bases__ "
    "__signature__ __slotnames__ __weakref__ _abc_impl".split()
)
# Beyond this, Triton's front end is quicker.
_MAX_PARTS = 50_000
_IS_IMMUTABLE_TYPE, _IS_HEAP_TYPE = 1 << 8, 1 << 9
_ABSENT = object()


class Indescribable(Exception):
    """A value has state that cannot be seen from here, or is code that may read such state."""


def _is_of_language(module: object) -> bool:
    return f"{module}.".startswith(_LANGUAGE_MODULES)


def _is_known(module: object) -> bool:
    return module in _STANDARD_MODULES or _is_of_language(module)


def _is_known_class(kind: type) -> bool:
    """A known module can also make a class for the program, as make_dataclass() does."""
    if not _is_known(kind.__module__):
        return False
    found: object = sys.modules.get(kind.__module__)
    for name in kind.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is kind or not kind.__flags__ & _IS_HEAP_TYPE


def _closure(function: Any) -> dict[str, object]:
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
        # The cell is empty until its variable has been assigned.
        with contextlib.suppress(ValueError):
            values[name] = cell.cell_contents
    return values


def _is_plain(kind: type) -> bool:
    """Returns false for a class that is written in C, as defaultdict is, and so may hide some state."""
    return kind in _PLAIN_BASES or (
        kind.__flags__ & (_IS_HEAP_TYPE | _IS_IMMUTABLE_TYPE) == _IS_HEAP_TYPE
        and not vars(kind).get("__slots__")
        and not isinstance(vars(kind).get("__new__"), BuiltinFunctionType)
    )


@functools.cache
def _own_attributes(kind: type) -> frozenset[str]:
    """Returns the names that a class's methods use. The program has set any other attribute."""
    methods = (each for base in kind.__mro__ for each in vars(base).values() if type(each) is FunctionType)
    return frozenset(name for method in methods for name in method.__code__.co_names)


class Description:
    """Collects a text, to which each value adds its kind and then a known number of parts."""

    def __init__(self) -> None:
        self.parts: list[str] = []
        # The files of the kernel's functions are not in the text, so that it is equal in every checkout.
        self.files: list[str] = []
        # The values are kept so that no id is used twice.
        self._seen: dict[int, tuple[int, object]] = {}
        self._modules: dict[str, int] = {}
        self._kernel_class = sys.modules["triton.runtime.jit"].JITFunction
        self._constexpr_class = sys.modules["triton.language.core"].constexpr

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
            elif kind is self._constexpr_class:
                self._add_as("constexpr", value.value)
            elif kind in _HOLDERS:
                self._add_as(kind.__name__, *(getattr(value, name) for name in _HOLDERS[kind]))
            elif kind is CodeType:
                self._add_code(value)
            elif kind is BuiltinFunctionType:
                self._add_builtin(value)
            elif id(value) in self._seen:
                self._add_as("again", self._seen[id(value)][0])
            else:
                self._seen[id(value)] = (len(self._seen), value)
                self._add_object(value)

    def add_patches(self, namespace: Mapping[str, Any]) -> None:
        """Adds the functions that the program has put into a module or a class of Triton's."""
        for name, value in patches_in(namespace):
            self._add_as("patch", name, value)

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
        if issubclass(kind, _jit_class()):
            self._add_jit_function(value)
        elif kind is FunctionType:
            self._add_function(value)
        elif issubclass(kind, type):
            self._add_class(value)
        elif kind is ModuleType and _is_of_language(value.__name__):
            self._add_language_name(value.__name__, "")
        elif _is_of_language(kind.__module__) and hasattr(kind, "__members__"):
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
        if module == "triton.language.target_info":
            # These ask about the current GPU, which need not be the compile's target.
            self.add(repr(sys.modules[module].current_target()))

    def _add_class(self, kind: type) -> None:
        if _is_known_class(kind):
            self._add_as("known class", kind.__module__, kind.__qualname__)
        else:
            self._add_as("class", kind.__qualname__, type(kind), kind.__bases__)
            self._add_attributes(vars(kind), vars(kind).get("_fields", ()))

    def _add_builtin(self, function: Any) -> None:
        owner, name = function.__self__, function.__name__
        if isinstance(owner, ModuleType) and _is_known(owner.__name__) and name not in _IMPURE_BUILTINS:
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
        if _is_known(module):
            self._add_language_name(module, f"{code.co_name}:{code.co_firstlineno}")
            self.add(_closure(function))
        else:
            self._add_as("function", function.__name__, code)
            self._add_attributes(vars(function))
            scopes = (_closure(function), function.__globals__, vars(builtins))
            if may_remember(code, self._add_scope(function, chains_in_code(code), *scopes).values()):
                raise Indescribable(f"the function {function.__name__} with its earlier results")

    def _add_jit_function(self, value: Any) -> None:
        kind: type = type(value)
        function = getattr(value, "fn", None)
        if type(function) is not FunctionType or is_foreign_class(kind):
            raise Indescribable(f"a function of the type {kind.__name__}")
        module = str(function.__module__)
        if module.startswith("triton.language.") and not is_foreign(function.__globals__):
            self._add_language_name(module, function.__qualname__)
            return
        self._add_as(kind.__name__, function.__qualname__)
        self._add_attributes(vars(value), _own_attributes(kind))
        if not isinstance(value, self._kernel_class):
            self.add(function)
            return
        self.files.append(function.__code__.co_filename)
        # A module's name is in the symbol of a function that is not inlined. Otherwise it only tells
        # functions apart, and Inductor gives it another name for each rank.
        place = module if value.noinline else self._modules.setdefault(module, len(self._modules))
        lines = (value.starting_line_number, len(getattr(value, "raw_src", ())))
        naming = value._repr if hasattr(value, "_repr") else _closure(value.repr)["repr"]
        self.add(value.src, value.__name__, value.noinline, place, lines, naming)
        # In older releases, a kernel does not see its closure.
        scope = value.get_capture_scope() if hasattr(value, "get_capture_scope") else value.__globals__
        chains, assigned = names_in_kernel(value.src)
        for name, found in self._add_scope(function, chains, scope).items():
            # Such a global is most likely unrelated, and may have another value in each run.
            if name in assigned and type(found) is not self._constexpr_class:
                raise Indescribable(f"a global with the name of its variable {name}")

    def _add_scope(self, function: Any, chains: list[Chain], *scopes: Mapping[str, object]) -> dict[str, Any]:
        """Returns the value of a chain for each name that it has found."""
        self.add(function.__defaults__, function.__kwdefaults__)
        found = {}
        # Up to Triton 3.2, an annotation decides whether a kernel may read a global.
        annotations = function.__globals__.get("__annotations__", {})
        for name, *attributes in chains:
            value = next((scope[name] for scope in scopes if name in scope), _ABSENT)
            # Anything but a module is described as a whole.
            while attributes and type(value) is ModuleType:
                value = getattr(value, attributes.pop(0), _ABSENT)
            self.parts.append(f"{name} {len(attributes)} {'constexpr' in str(annotations.get(name))}")
            if value is _ABSENT:
                self.parts.append("absent")
            else:
                self.add(value)
                found[name] = value
        return found


@functools.cache
def _is_patch(function: FunctionType) -> bool:
    """Looks into the function's closure too, as Triton's decorators keep what they wrap there."""
    wrapped = (each for each in _closure(function).values() if type(each) is FunctionType)
    return any(is_foreign(each.__globals__) for each in (function, *map(inspect.unwrap, wrapped)))


def _jit_class() -> Any:
    jit = sys.modules["triton.runtime.jit"]
    return getattr(jit, "JITCallable", jit.JITFunction)


def patches_in(namespace: Mapping[str, Any]) -> list[tuple[str, Any]]:
    """Returns the functions in a module or a class of Triton's that are the program's."""
    patches, wrappers = [], (_jit_class(), staticmethod, classmethod)
    for name, value in list(namespace.items()):
        function = value
        if type(value) is not FunctionType and issubclass(type(value), wrappers):
            function = getattr(value, "__func__", None) or value.fn
        if type(function) is FunctionType and _is_patch(function):
            patches.append((name, value))
    return patches
