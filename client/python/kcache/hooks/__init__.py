"""Has the table of hooks, and applies each one when its module has been imported.

Every Python under "cachectl run" imports this file, so it imports as little as it can. The files that begin
with an underscore are what hooks share.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

# Each row has a framework's module, a file in this folder, and the function there that gets the module.
HOOKS = {
    "cuda.core": ("own_caches", "watch_cuda_core"),
    "cuda.tile._compile": ("cutile", "patch"),
    "cupy.cuda.compiler": ("own_caches", "watch_cupy"),
    "cutlass.base_dsl.compiler": ("cute", "patch"),
    "jax._src.compiler": ("jax", "patch"),
    "numba": ("own_caches", "watch_numba"),
    "tilelang": ("tilelang", "patch"),
    "torch._functorch._aot_autograd.autograd_cache": ("inductor", "patch_autograd_cache"),
    "torch._functorch.aot_autograd": ("inductor", "watch_folding"),
    "torch._inductor.codecache": ("inductor", "patch_code_cache"),
    "torch._inductor.compile_fx": ("inductor.compiles", "watch"),
    "torch._inductor.cpu_vec_isa": ("inductor", "patch_probes"),
    "torch._inductor.runtime.autotune_cache": ("inductor", "patch_autotune_cache"),
    "torch.library": ("inductor", "watch_library"),
    "triton.runtime.autotuner": ("triton", "patch_autotuner"),
    "triton.runtime.cache": ("triton", "patch"),
    "warp._src.build": ("warp", "patch"),
    "warp._src.context": ("warp", "order_kernels"),
}

# This hook gets each module whose name begins so, unless that is older than the finder.
_INDUCTOR, _INDUCTOR_HOOK = "torch._inductor.", ("inductor", "remember_constants")

# If a hook from one of these files fails, "cachectl run" still sees the framework's compiles in another way.
_SEEN_ANYWAY = ("inductor", "own_caches", "triton")

# A process may have two copies of this package: that of "cachectl run", and one that it has imported.
_MARK = "_has_kcache_hook"


def _apply(name: str, module: ModuleType, file: str, function: str) -> None:
    from ._framework import Framework

    vars(module)[_MARK] = True
    framework = Framework(name.partition(".")[0])
    with framework.failure_noted():
        getattr(__import__(f"{__name__}.{file}", fromlist=[function]), function)(module)
        return
    if file not in _SEEN_ANYWAY:
        framework.report("unwatched")


class _Finder:
    """Lies on sys.meta_path, and has the loader that the other finders choose apply the module's hook."""

    def __init__(self) -> None:
        setattr(self, _MARK, True)
        # Another finder may ask all the others too, and so call this one again.
        self._searched: set[str] = set()

    def find_spec(self, name: str, path: Any = None, target: ModuleType | None = None) -> ModuleSpec | None:
        if (name not in HOOKS and not name.startswith(_INDUCTOR)) or name in self._searched:
            return None
        self._searched.add(name)
        try:
            finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        finally:
            self._searched.discard(name)
        loader: Any = spec.loader if spec is not None else None
        # Only a loader that serves this module alone may be changed.
        if getattr(loader, "name", None) == name:
            execute = loader.exec_module

            def execute_and_apply(module: ModuleType) -> None:
                execute(module)
                if name.startswith(_INDUCTOR):
                    _apply(name, module, *_INDUCTOR_HOOK)
                if name in HOOKS:
                    _apply(name, module, *HOOKS[name])

            loader.exec_module = execute_and_apply
        return spec


def install() -> None:
    """Works before or after the frameworks are imported, and may be called again."""
    if not any(hasattr(finder, _MARK) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder())
    for name, hook in HOOKS.items():
        module = sys.modules.get(name)
        if module is not None and _MARK not in vars(module):
            _apply(name, module, *hook)
