"""Describes a Triton kernel, with all that it can reach."""

from __future__ import annotations

import functools
import sys
from types import FunctionType
from typing import Any

from .._description import Description, Indescribable, closure_of
from . import TRITON
from .names import names_in_kernel
from .patches import LANGUAGE, jit_class, patches_in_front_end


def describe(function: Any, *values: object) -> KernelDescription:
    description = KernelDescription()
    try:
        description.add(function, *values)
        description.add(patches_in_front_end("gluon" in "".join(description.parts).lower()))
    except RecursionError:
        raise Indescribable("a value that contains itself") from None
    return description


@functools.cache
def _own_attributes(kind: type) -> frozenset[str]:
    """Returns the names that a class's methods use. The program has set any other attribute."""
    methods = (each for base in kind.__mro__ for each in vars(base).values() if type(each) is FunctionType)
    return frozenset(name for method in methods for name in method.__code__.co_names)


class KernelDescription(Description):
    language: tuple[str, ...] = LANGUAGE

    def __init__(self) -> None:
        super().__init__()
        # The files of the kernel's functions are not in the text, so that it is equal in every checkout.
        self.files: list[str] = []
        self._modules: dict[str, int] = {}
        self._kernel_class = sys.modules["triton.runtime.jit"].JITFunction
        self._constexpr_class = sys.modules["triton.language.core"].constexpr
        self._holders[self._constexpr_class] = ("value",)

    def _add_object(self, value: Any) -> None:
        if issubclass(type(value), jit_class()):
            self._add_jit_function(value)
        else:
            super()._add_object(value)

    def _add_language_name(self, module: str, name: str) -> None:
        super()._add_language_name(module, name)
        if module == "triton.language.target_info":
            # These ask about the current GPU, which need not be the compile's target.
            self.add(repr(sys.modules[module].current_target()))

    def _add_jit_function(self, value: Any) -> None:
        kind: type = type(value)
        function = getattr(value, "fn", None)
        if type(function) is not FunctionType or TRITON.is_foreign_class(kind):
            raise Indescribable(f"a function of the type {kind.__name__}")
        module = str(function.__module__)
        if module.startswith("triton.language.") and not TRITON.is_foreign(function.__globals__):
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
        naming = value._repr if hasattr(value, "_repr") else closure_of(value.repr)["repr"]
        self.add(value.src, value.__name__, value.noinline, place, lines, naming)
        # In older releases, a kernel does not see its closure.
        scope = value.get_capture_scope() if hasattr(value, "get_capture_scope") else value.__globals__
        chains, assigned = names_in_kernel(value.src)
        for name, found in self._add_scope(function, chains, scope).items():
            # Such a global is most likely unrelated, and may have another value in each run.
            if name in assigned and type(found) is not self._constexpr_class:
                raise Indescribable(f"a global with the name of its variable {name}")
