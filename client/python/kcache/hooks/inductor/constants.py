"""Finds the constants, tables and functions of Inductor's that are no longer what its import has made them.

Nothing in such a value shows that it is the program's, so each module is copied once it has been imported.
"""

from __future__ import annotations

import enum
import functools
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from types import FrameType, FunctionType, ModuleType
from typing import Any

from .._description import closure_of
from .._sharing import digest_of

_LITERALS = (type(None), bool, int, float, str, bytes)
_METHODS = (classmethod, staticmethod, property)
_ABSENT = "absent"


def _is_set(value: object) -> bool:
    return type(value) in (set, frozenset) or type(value).__name__ == "OrderedSet"


def _is_table(value: object) -> bool:
    return type(value) in (dict, list) or _is_set(value)


def _copy(value: Any) -> Any:
    if type(value) is dict:
        copy = value.copy()
        copy.update((key, _copy(each)) for key, each in value.items() if type(each) in (dict, list, set))
        return copy
    return value.copy() if _is_table(value) else value


def _is_watched(name: str, value: Any) -> bool:
    """The other names hold Inductor's state, and a table that begins empty is a cache or a registry."""
    if callable(value) or type(value) in _METHODS:
        return True
    if type(value) is dict:
        return bool(value) and not name.startswith("__")
    if not name.isupper():
        return False
    if _is_table(value):
        return bool(value)
    # A path differs between equal environments.
    return not (type(value) is str and value.startswith("/"))


def _is_named(value: object) -> bool:
    kind = type(value)
    return kind.__name__ in ("OpOverload", "OpOverloadPacket", "Pattern", "dtype") or issubclass(
        kind, enum.Enum
    )


def label(value: Any) -> str:
    """Tells PyTorch's own values apart, by a text that is the same in each process."""
    kind = type(value)
    if kind in _LITERALS or _is_named(value):
        return f"{kind.__name__} {value}"
    if kind is dict or _is_set(value):
        return str(sorted(map(label, value.items() if kind is dict else value)))
    if kind is list or issubclass(kind, tuple):
        return str([label(each) for each in value])
    if kind in _METHODS:
        return label(value.fget if kind is property else value.__func__)
    if kind is functools.partial:
        return label((value.func, value.args, value.keywords))
    if hasattr(kind, "__dataclass_fields__"):
        return label([getattr(value, name, None) for name in kind.__dataclass_fields__])
    named = value if callable(value) and type(getattr(value, "__qualname__", None)) is str else kind
    # Equal closures may lower different operators.
    held = (
        [str(each) for each in closure_of(value).values() if _is_named(each)] if kind is FunctionType else []
    )
    return f"{getattr(named, '__module__', '')} {named.__qualname__} {held}"


@functools.cache
def _variables_in(file: str) -> frozenset[str]:
    """Returns the names that the module itself assigns to later."""
    with open(file, encoding="utf-8") as source:
        return frozenset(re.findall(r"\w+", " ".join(re.findall(r"(?m)^ +global (.*)", source.read()))))


def _importers() -> Iterator[dict[str, Any]]:
    """Yields the globals of Inductor's modules whose import is under way."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frame.f_code.co_name == "<module>" and "torch._inductor." in str(frame.f_globals.get("__name__")):
            yield frame.f_globals
        frame = frame.f_back


# Many modules import one table, some only during a compile. It is copied with the module that has made it.
_tables: dict[int, object] = {}


@functools.cache
def _earlier_tables() -> dict[int, object]:
    """Returns the tables of the modules that were imported before kcache.enable(), by their ids.

    They are copied when the first key is made. A later module that only imports one must not copy it.
    """
    modules = [each for name, each in list(sys.modules.items()) if name.startswith("torch._inductor.")]
    whole = [
        each for each in filter(_is_copied, modules) if not getattr(each.__spec__, "_initializing", False)
    ]
    return {id(each): each for module in whole for each in vars(module).values() if _is_table(each)}


def _copy_of_names(owner: Any, is_late: bool) -> dict[str, Any]:
    names = {name: each for name, each in vars(owner).items() if _is_watched(name, each)}
    new = {id(each): each for each in vars(owner).values() if _is_table(each) and id(each) not in _tables}
    if not is_late:
        earlier = _earlier_tables()
        new = {key: each for key, each in new.items() if key not in earlier}
    if new and type(owner) is ModuleType:
        for module in _importers():
            new = {key: new[key] for key in new.keys() - map(id, module.values())}
    _tables.update(new)
    names.update({name: _copy(each) for name, each in names.items() if id(each) in new})
    return names


class _Copy:
    """With `is_late`, the program may have changed the module already, so all of the copy counts."""

    def __init__(self, module: ModuleType, is_late: bool) -> None:
        self._module, self._is_late = module, is_late
        classes = [each for each in vars(module).values() if issubclass(type(each), type)]
        owners = [module, *(each for each in classes if each.__module__ == module.__name__)]
        self._owners: list[tuple[Any, dict[str, Any]]] = [
            (each, _copy_of_names(each, is_late)) for each in owners
        ]
        self.digest = ""
        if is_late:
            values = (each for _, copy in self._owners for each in copy.items() if id(each[1]) not in _tables)
            self.digest = digest_of(label(list(values)))

    def changes(self, is_left_out: Callable[[Any], bool]) -> Iterator[tuple[str, Any]]:
        for owner, copy in self._owners:
            namespace = vars(owner)
            for name in [name for name, each in copy.items() if namespace.get(name, _ABSENT) is not each]:
                now = namespace.get(name, _ABSENT)
                # An import binds a module's name in its package.
                if type(now) is ModuleType or (type(now) is type(copy[name]) and now == copy[name]):
                    continue
                if is_left_out(now) or (owner is self._module and name in _variables_in(owner.__file__)):
                    continue
                for place, value in self._changes_of(name, copy[name], now):
                    yield f"{self._module.__name__} {owner.__name__} {place}", value

    def _changes_of(self, name: str, before: Any, now: Any) -> Iterator[tuple[str, Any]]:
        if type(now) is dict and type(before) is dict and (self._is_late or not name.isupper()):
            # Inductor adds to such a table while it compiles.
            for key, each in before.items():
                entry = now.get(key, _ABSENT)
                if entry is not each and entry != each:
                    yield f"{name} {label(key)}", entry
        else:
            yield name, now


_copies: dict[str, _Copy] = {}


def _is_copied(module: Any) -> bool:
    """PyTorch's keys have the modules of settings, and its caches only keep what the others have made."""
    return type(module) is ModuleType and "cache" not in module.__name__


def remember(module: ModuleType) -> None:
    if _is_copied(module):
        _copies[module.__name__] = _Copy(module, is_late=False)


def changes(names: Iterable[str], is_left_out: Callable[[Any], bool]) -> list[tuple[str, Any]]:
    """Returns the place and the present value of each change in these modules."""
    found: list[tuple[str, Any]] = []
    for name in sorted(name for name in names if _is_copied(sys.modules.get(name))):
        if name not in _copies:
            _copies[name] = _Copy(sys.modules[name], is_late=True)
        if _copies[name].digest:
            found.append((name, _copies[name].digest))
        found += _copies[name].changes(is_left_out)
    return sorted(found, key=lambda each: each[0])
