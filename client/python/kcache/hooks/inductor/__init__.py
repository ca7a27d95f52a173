"""Serves the caches of torch.compile. Each function here gets one of PyTorch's modules.

Inductor's folder is asked first, and gets what kcache serves. No setting of PyTorch's is changed, so its keys
stay as they are. Whatever goes wrong in a hook, PyTorch goes on as if kcache had missed.

Every program that imports PyTorch imports this file, and most of them compile nothing.
"""

from __future__ import annotations

import functools

from .._framework import Framework

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType
    from typing import Any

TORCH = Framework("torch", "PyTorch", others=("functorch", "sympy", "triton"))

# The dispatcher does not give back the Python functions that it has got. They are here by the operator's full
# name, and then by their dispatch key.
registered_kernels: dict[str, dict[str, Any]] = {}


def watch_library(library: ModuleType) -> None:
    original = library.Library.impl
    if original.__code__.co_varnames[:4] != ("self", "op_name", "fn", "dispatch_key"):
        TORCH.note("kcache cannot see this PyTorch's custom operators: its impl() has other parameters")
        return

    @functools.wraps(original)
    def impl(self: Any, op_name: Any, fn: Any, dispatch_key: str = "", **options: object) -> object:
        result = original(self, op_name, fn, dispatch_key, **options)
        name = op_name if isinstance(op_name, str) else op_name.name()
        kernels = registered_kernels.setdefault(name if "::" in name else f"{self.ns}::{name}", {})
        kernels[dispatch_key or self.dispatch_key or "CompositeImplicitAutograd"] = fn
        return result

    library.Library.impl = impl


def remember_constants(module: ModuleType) -> None:
    from .constants import remember

    remember(module)


def patch_code_cache(codecache: ModuleType) -> None:
    from . import cpp, graphs, timings, triton_key

    for patch in (graphs.patch_fx_graphs, cpp.patch_libraries, timings.patch, triton_key.patch):
        with TORCH.failure_noted():
            patch(codecache)


def patch_autograd_cache(autograd_cache: ModuleType) -> None:
    from .graphs import patch_autograd_graphs

    patch_autograd_graphs(autograd_cache)


def watch_folding(aot_autograd: ModuleType) -> None:
    from .folding import patch

    patch(aot_autograd)


def patch_autotune_cache(autotune_cache: ModuleType) -> None:
    from .best_configs import patch

    patch(autotune_cache)


def patch_probes(cpu_vec_isa: ModuleType) -> None:
    from .cpp import patch_probes

    patch_probes(cpu_vec_isa)
