"""Finds what the program has changed in Triton's own modules, which a kernel reaches without naming them."""

from __future__ import annotations

import sys
from types import FunctionType, ModuleType
from typing import Any

from .._patches import Patches
from . import TRITON

LANGUAGE = ("triton.language.", "triton.experimental.gluon.", "triton._C.", "triton._utils.")
# The modules that begin so are searched, with their classes. Triton imports some of them in its
# first compile, so what is as Triton has made it must add nothing to a key.
_FRONT_END = ("triton._utils", "triton.compiler.code_generator", "triton.language")
# Triton's other language has twice as much to search, and only its own kernels reach it.
_WITH_GLUON = (*_FRONT_END, "triton.experimental.gluon")
# These are always imported. So a key can also have their constants, and which of Triton's functions they use.
_LIBRARY = tuple(f"triton.language.{name}" for name in ("core", "math", "random", "standard"))


def jit_class() -> Any:
    jit = sys.modules["triton.runtime.jit"]
    return getattr(jit, "JITCallable", jit.JITFunction)


class _TritonPatches(Patches):
    def function_in(self, value: Any) -> Any:
        value = super().function_in(value)
        return value.fn if type(value) is not FunctionType and issubclass(type(value), jit_class()) else value

    def in_owner(self, owner: Any, namespace: dict[str, Any]) -> list[tuple[str, Any]]:
        return self.in_namespace(namespace) + (self._borrowed(owner) if owner.__name__ in _LIBRARY else [])

    def _borrowed(self, module: ModuleType) -> list[tuple[str, Any]]:
        """Returns the module's constants, and the origin of each function that it did not define as such."""
        found = []
        for name, value in list(vars(module).items()):
            function = self.function_in(value)
            if type(function) is FunctionType:
                if (function.__module__, function.__name__) != (module.__name__, name):
                    found.append(f"{name} {function.__module__} {function.__qualname__}")
            elif type(value) in (int, float) or type(value).__name__ == "constexpr":
                found.append(f"{name} {value!r}")
        return [("", " ".join(sorted(found)))]


_PATCHES = _TritonPatches(TRITON, _WITH_GLUON)
patches_in = _PATCHES.in_namespace


def patches_in_front_end(with_gluon: bool) -> list[tuple[str, Any]]:
    searched = _WITH_GLUON if with_gluon else _FRONT_END
    return _PATCHES.in_modules(name for name in list(sys.modules) if name.startswith(searched))
