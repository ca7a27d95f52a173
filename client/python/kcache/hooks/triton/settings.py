"""Reads Triton's variables and knobs. Each is known to be harmless, is in the key, or stops the sharing."""

from __future__ import annotations

import functools
import os
import sys
from types import FrameType
from typing import Any

from .._sharing import HEAD_BYTES, Unshared, content_of

# With these, a user wants the compile to happen, or has it run code or read files that no key covers.
_STOPPING = frozenset(
    "AMDGCN_ENABLE_DUMP LLVM_ENABLE_TIMING LLVM_IR_ENABLE_DUMP LLVM_PASS_PLUGIN_PATH MLIR_ENABLE_DIAGNOSTICS "
    "MLIR_ENABLE_DUMP MLIR_ENABLE_REMARK MLIR_ENABLE_TIMING NVPTX_ENABLE_DUMP "
    "TORCHINDUCTOR_FORCE_DISABLE_CACHES TORCH_COMPILE_FORCE_DISABLE_CACHES "
    "TRITON_ALWAYS_COMPILE TRITON_DUMP_MIR TRITON_DUMP_PTXAS_LOG "
    "TRITON_ENABLE_LLVM_DEBUG TRITON_KERNEL_DUMP TRITON_KERNEL_OVERRIDE TRITON_LLVM_DEBUG_ONLY "
    "TRITON_MOCK_PTX_VERSION TRITON_PARTITION_SCHEDULING_ENABLE_DUMP_DOT TRITON_PASS_PLUGIN_PATH "
    "TRITON_PLUGIN_PATHS TRITON_REPRODUCER_PATH TRITON_SWAP_MIR USE_IR_LOC".split()
)
# These change no result, or name a file whose content is in the key.
_HARMLESS = frozenset(
    "CC TRITON_CACHE_AUTOTUNING TRITON_CACHE_DIR TRITON_CUOBJDUMP_PATH TRITON_CUPTI_LIB_BLACKWELL_PATH "
    "TRITON_CUPTI_LIB_PATH TRITON_DUMP_DIR TRITON_HOME TRITON_LIBCUDA_PATH TRITON_LIBDEVICE_PATH "
    "TRITON_NVDISASM_PATH TRITON_OVERRIDE_DIR TRITON_PRINT_AUTOTUNING".split()
)
_PREFIXES = ("LLVM_", "MLIR_", "NVPTX_", "PTXAS_", "TRITON_")
# Triton calls these knobs on a hit too, or only when it loads or launches a kernel.
_OBSERVERS = (
    "jit_cache_hook",
    "jit_post_compile_hook",
    "kernel_load_",
    "kernel_unload_",
    "launch_",
    "listener",
)


@functools.cache
def _knob_groups() -> list[tuple[Any, dict[str, str]]]:
    """Returns each group of knobs, with the variables of those that have one. Triton 3.4 brought them."""
    knobs = sys.modules.get("triton.knobs")
    if knobs is None:
        return []
    return [
        (group, {name: knob.key for name, knob in group.knob_descriptors.items()})
        for group in vars(knobs).values()
        if isinstance(group, knobs.base_knobs)
    ]


def _variables() -> dict[str, str | None]:
    of_knobs = {variable for _, variables in _knob_groups() for variable in variables.values()}
    found: dict[str, str | None] = {}
    for name in sorted(os.environ):
        if name in _STOPPING:
            if os.environ[name].lower() not in ("", "0", "false", "n", "no", "off"):
                raise Unshared(f"{name} is set")
        elif name.startswith("TRITON_PTXAS_") and name.endswith("_PATH"):
            found[name] = content_of(os.environ[name], HEAD_BYTES) or os.environ[name]
        elif (name.startswith(_PREFIXES) or name in of_knobs) and name not in _HARMLESS:
            found[name] = os.environ[name]
    return found


def _knobs() -> dict[str, object]:
    """Returns the knobs that the program has set, apart from those that have set a variable."""
    if not getattr(sys.modules.get("triton.knobs"), "propagate_env", True):
        raise Unshared("triton.knobs.propagate_env is off")
    found: dict[str, object] = {}
    for group, variables in _knob_groups():
        for name, value in sorted(vars(group).items()):
            if value is None or name.startswith(_OBSERVERS) or variables.get(name) in _HARMLESS:
                continue
            knob = f"triton.knobs.{type(group).__name__.removesuffix('_knobs')}.{name}"
            if not isinstance(value, (int, float, str)):
                raise Unshared(f"{knob} is set")
            if name not in variables or variables[name] not in os.environ:
                found[knob] = value
    return found


def _check_torch(caller: FrameType) -> None:
    configs = map(sys.modules.get, ("torch.compiler.config", "torch._inductor.config"))
    is_off = any(getattr(config, "force_disable_caches", False) for config in configs)
    # A process that compiles for Inductor learns of the setting only from the kernel's own notes.
    outer = caller.f_back
    if outer is not None and outer.f_code.co_name == "_precompile_config":
        is_off |= bool(getattr(outer.f_locals.get("self"), "inductor_meta", {}).get("force_disable_caches"))
    if is_off:
        raise Unshared("PyTorch's force_disable_caches is set")


def settings(caller: FrameType) -> list[object]:
    """Returns the settings that belong in a key, or raises Unshared."""
    found: list[object] = [_variables(), _knobs()]
    _check_torch(caller)
    return found
