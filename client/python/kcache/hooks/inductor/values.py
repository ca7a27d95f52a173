"""Describes the code that PyTorch runs while it compiles a graph, where the graph only has its name."""

from __future__ import annotations

import functools
import inspect
import re
import sys
from collections.abc import Iterator
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from .._description import Description, Indescribable, closure_of
from . import TORCH, registered_kernels

# PyTorch's build and its Python files cover the operators that it brings.
_OWN_NAMESPACES = frozenset(
    "_c10d_functional _c10d_functional_autograd _dtensor _inductor_test _quantized aten c10d c10d_functional "
    "debugprims fsdp inductor mkl mkldnn mkldnn_prepacked onednn prim prims profiler quantized "
    "quantized_decomposed rngprims streams symm_mem".split()
)
# These hold the program's functions in torch.library.custom_op(). Each release has only some of them.
_PARTS_OF_DEFINITION = (
    "_abstract_fn _autocast_cpu_dtype _autocast_cuda_dtype _autocast_dtype _backward_fn _setup_context_fn "
    "_torch_dispatch_fns _vmap_fn"
).split()
# The text of a value of one of these types says all about it.
_CONSTANTS = "DispatchKeySet FunctionSchema Size device dtype layout memory_format".split()
_PARTS_OF_TUNER = ("fn", "configs", "keys", "reset_to_zero", "restore_value", "early_config_prune")


def is_written_by_program(function: Any) -> bool:
    """Goes by the globals, as a decorator of the program's may have copied a name from PyTorch."""
    return (
        type(function) is FunctionType
        and function.__globals__.get("__name__") != "typing_extensions"
        and TORCH.is_foreign(function.__globals__)
    )


@functools.cache
def has_programs_layer(function: FunctionType) -> bool:
    return is_written_by_program(inspect.unwrap(function, stop=is_written_by_program))


def is_programs(function: Any) -> bool:
    """Goes by the name of the module, which PyTorch's decorators copy from the function that they wrap."""
    if type(function) is FunctionType and has_programs_layer(function):
        return True
    name = getattr(function, "__module__", None) or "torch"
    if name == "functools":
        inner = inspect.unwrap(function)
        return not isinstance(inner, functools.partial) or is_programs(inner.func)
    return not name.startswith("torch.") and name not in ("torch", "_operator", "builtins", "math")


def is_custom(operator: Any) -> bool:
    name = getattr(operator, "_qualified_op_name", None) or operator.name()
    return name.partition("::")[0] not in _OWN_NAMESPACES


def is_run_later(dispatch_key: str) -> bool:
    """The compiled graph calls the kernel for a device, so an edit to that takes effect anyway."""
    devices = r"(Sparse(Csr)?|Quantized|NestedTensor|Mkldnn)?(CPU|CUDA|XPU|MPS|HIP|PrivateUse1)"
    return bool(re.fullmatch(devices, dispatch_key))


def leaves(value: object) -> Iterator[Any]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, (list, tuple)):
        for each in value:
            yield from leaves(each)
    else:
        yield value


class GraphDescription(Description):
    """With `is_traced`, AOTAutograd has done its work, and only the fake functions of operators still run."""

    language = ("torch.", "triton.language.")

    def __init__(self, is_traced: bool) -> None:
        super().__init__()
        self._is_traced = is_traced
        self._torch = sys.modules["torch"]
        self._operators = (self._torch._ops.OpOverload, self._torch._ops.OpOverloadPacket)
        self._constants = [getattr(self._torch._C, name) for name in _CONSTANTS]

    def _is_namespace(self, value: object) -> bool:
        # torch.ops and the modules of settings have classes of their own.
        return issubclass(type(value), ModuleType)

    def _add_object(self, value: Any) -> None:
        kind, operators = type(value), self._torch._ops
        if kind in self._constants:
            self._add_as(repr(value))
        elif issubclass(kind, self._operators):
            self._add_operator(value)
        elif issubclass(kind, operators.HigherOrderOperator) and not TORCH.is_foreign_class(kind):
            self._add_as("operator", value.name())
        elif kind is self._torch._library.custom_ops.CustomOpDef:
            parts = ["_abstract_fn"] if self._is_traced else _PARTS_OF_DEFINITION
            self.add(value._opoverload, [getattr(value, name, None) for name in parts])
        elif kind.__module__.startswith("triton.") and not kind.__module__.startswith("triton.language"):
            self._add_triton_object(value)
        elif value is sys.modules.get("triton"):
            self._add_language_name("triton", "")
        else:
            super()._add_object(value)

    def _add_triton_object(self, value: Any) -> None:
        from ..triton.values import describe

        name = type(value).__name__
        if name == "Autotuner":
            self._add_as(name, *(getattr(value, part, None) for part in _PARTS_OF_TUNER))
        elif name == "Heuristics":
            self._add_as(name, value.fn, value.values)
        elif name == "Config":
            self._add_as(name, vars(value))
        else:
            self._add_as(name, *describe(value).parts)

    def _add_builtin(self, function: Any) -> None:
        owner = function.__self__
        if self._is_of_language(function.__module__) or isinstance(owner, type(None)):
            self._add_as("builtin", function.__module__, function.__qualname__)
        else:
            super()._add_builtin(function)

    def _add_function(self, function: Any) -> None:
        module = function.__globals__.get("__name__")
        if module in ("triton", "triton.testing") or (module or "").startswith("einops."):
            package = module.partition(".")[0]
            self._add_as("library", module, function.__qualname__, sys.modules[package].__version__)
        elif self._is_of_language(module):
            self._add_language_name(module, function.__code__.co_name)
            # A wrapper of a fake function notes in "checked" that it has been called.
            self.add({name: value for name, value in closure_of(function).items() if name != "checked"})
            self._add_if_rewritten(function)
        else:
            super()._add_function(function)

    def _add_class(self, kind: type) -> None:
        is_generated = self._is_of_language(kind.__module__) and not self._is_known_class(kind)
        if is_generated:
            self._add_as("generated", kind.__name__, vars(kind).get("forward"), vars(kind).get("backward"))
        elif issubclass(kind, self._torch.autograd.Function) and not self._is_known_class(kind):
            self._add_as("autograd", kind.__qualname__, kind.__bases__)
            # That class is made from this one, and has a number that counts all such classes.
            self._add_attributes(vars(kind), ["_backward_cls"])
        else:
            super()._add_class(kind)

    def _add_operator(self, operator: Any) -> None:
        self._add_as("operator", str(operator))
        if not is_custom(operator):
            return
        if isinstance(operator, self._torch._ops.OpOverloadPacket):
            self.add([getattr(operator, name) for name in sorted(operator.overloads())])
            return
        name, library = operator.name(), self._torch._library
        entry = library.simple_registry.singleton.find(name)
        fake = entry.fake_impl.kernel
        effect = getattr(getattr(entry, "effect", None), "effect", None)
        self.add(str(operator._schema), sorted(map(str, operator.tags)), str(effect), fake and fake.func)
        definition = library.custom_ops.OPDEFS.get(name)
        if self._is_traced:
            self.add(not fake and self._kernels(name).get("Meta"))
            return
        self.add(definition, entry.torch_dispatch_rules._data)
        self.add(sorted((str(key), each) for key, each in operator.py_kernels.items()))
        self.add(sorted((str(key), each) for key, each in operator.python_key_table.items()))
        for key, kernel in self._kernels(name).items():
            if key == "Meta" and fake is not None:
                continue
            # A definition's own kernels only call its functions. They may be older than kcache.enable().
            if definition is not None and (kernel is None or not _is_added_to(definition, name, key, kernel)):
                continue
            if kernel is None:
                raise Indescribable(f"the kernel of {name} for {key}, which kcache has not seen in Python")
            self.add(key, kernel)

    def _kernels(self, name: str) -> dict[str, Any]:
        """Returns the kernels that tracing may run. One that is written in C++ is None."""
        keys = re.findall(r"^(\w+)(?:\[alias\])?: ", self._torch._C._dispatch_dump(name), re.MULTILINE)
        seen = registered_kernels.get(name, {})
        # A fake function stands in for a kernel that serves all devices.
        has_fake = "Meta" in keys
        return {
            key: seen.get(key)
            for key in sorted(keys)
            if key[0].isupper() and not is_run_later(key) and not (has_fake and "Explicit" in key)
        }


def _is_added_to(definition: Any, name: str, key: str, kernel: Any) -> bool:
    """Returns whether the kernel was registered through another library than the definition's."""
    if type(kernel) not in (FunctionType, BuiltinFunctionType) or is_programs(kernel):
        return True
    return f"{name.replace('::', '/')}/{key}" not in definition._lib._op_impls
