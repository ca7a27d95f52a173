"""Finds what the program has changed in TileLang, which lowers a kernel partly in Python."""

from __future__ import annotations

import functools
import gc
import sys
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

from .._framework import Framework
from .._sharing import Unshared

# TileLang's modules import functions of these packages by name.
_IMPORTED = ("numpy", "torch", "tqdm", "typing_extensions")
TILELANG = Framework("tilelang", "TileLang", others=("tvm", "tvm_ffi", *_IMPORTED))

# These parts of TileLang lower and compile a kernel for CUDA.
COMPILING = tuple(
    "analysis backend contrib cuda engine instrumentation intrinsics language layout tileop "
    "transform utils".split()
)
_MODULES = tuple(f"tilelang.{part}" for part in COMPILING)
# TileLang's library calls the functions that are registered under such names.
_CALLBACKS = ("target.build.", "tilelang_callback_", "tl.", "tvm.contrib.nvcc.", "tvm_callback_cuda_")
_HOLDERS = frozenset(
    [CellType, MethodType, classmethod, dict, functools.partial, list, property, staticmethod, tuple]
) | {type(functools.cache(int))}


# These two keep no list of all modules or names. Thousands of new objects would bring on a full collection of
# garbage, which takes as long as the rest of a hit.
def _modules() -> list[ModuleType]:
    return [module for name, module in sys.modules.copy().items() if name.startswith(_MODULES)]


def _callbacks() -> dict[str, Any]:
    registry = sys.modules["tvm_ffi.registry"]
    name_at = registry.get_global_func("ffi.FunctionListGlobalNamesFunctor")()
    names = (str(name_at(index)) for index in range(name_at(-1)))
    return {name: registry.get_global_func(name) for name in names if name.startswith(_CALLBACKS)}


def _is_programs(function: FunctionType) -> bool:
    # The methods of a named tuple are generated, and have the globals of no module.
    is_generated = function.__code__.co_filename == "<string>" and "__spec__" not in function.__globals__
    return not is_generated and TILELANG.is_foreign(function.__globals__)


def _find_programs_code(modules: list[ModuleType]) -> str | None:
    """Names a function or a class of the program's in the modules, or in their classes and tables."""
    waiting = [value for module in modules for name, value in vars(module).copy().items() if name[:2] != "__"]
    seen = set()
    # The list keeps each value, so no id is used twice.
    for value in waiting:
        kind = type(value)
        if kind is str or id(value) in seen:
            continue
        seen.add(id(value))
        if kind is FunctionType:
            if id(value.__globals__) not in seen and _is_programs(value):
                return f"{value.__code__.co_name}()"
            seen.add(id(value.__globals__))
            waiting += value.__closure__ or ()
        elif issubclass(kind, type):
            home = value.__module__
            if home.startswith(_MODULES) or home not in sys.modules:
                waiting += vars(value).values()
            elif not home.startswith("_cython_") and TILELANG.is_foreign_class(value):
                return f"{home}.{value.__name__}"
        elif kind in _HOLDERS or kind.__module__.startswith(_MODULES):
            waiting += gc.get_referents(value)
        elif callable(value):
            waiting.append(kind)
    return None


class Pristine:
    """Knows TileLang's callbacks, functions and constants as its import has left them."""

    def __init__(self) -> None:
        self._callbacks = _callbacks()
        self._values = [
            (module, name, value)
            for module in _modules()
            for name, value in vars(module).items()
            if type(value) is FunctionType or (name.isupper() and type(value) in (float, int, str))
        ]

    def check(self) -> None:
        for name, callback in _callbacks().items():
            if name not in self._callbacks or not callback.same_as(self._callbacks[name]):
                raise Unshared(f"the program has registered {name}")
        for module, name, value in self._values:
            if vars(module).get(name) is not value:
                raise Unshared(f"the program has replaced {module.__name__}.{name}")
        # This also covers classes, and the modules that TileLang imports later.
        if found := _find_programs_code(_modules()):
            raise Unshared(f"the program has put {found} into TileLang")
