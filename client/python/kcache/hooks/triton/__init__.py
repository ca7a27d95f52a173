"""Puts kcache's manager in place of Triton's default one, and keeps the timings of its autotuner.

It does not set TRITON_CACHE_MANAGER. A child that runs without the hook would fail to import the class, and
PyTorch turns features off when that variable is set.
"""

from __future__ import annotations

import sys

from .._framework import Framework

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType
    from typing import Any

TRITON = Framework("triton", "Triton")


def patch(cache: ModuleType) -> None:
    original = cache.get_cache_manager

    def get_cache_manager(*arguments: object, **keywords: object) -> object:
        manager = original(*arguments, **keywords)
        with TRITON.failure_noted():
            # Many programs import Triton and compile nothing.
            from .manager import share

            share(manager, cache)
        return manager

    TRITON.replace_function(original, get_cache_manager)


def patch_autotuner(autotuner: ModuleType) -> None:
    original = autotuner.Autotuner._bench
    if original.__code__.co_varnames[:4] != ("self", "config", "args", "meta"):
        TRITON.note("kcache cannot keep this Triton's tuning: its _bench() has other parameters")
        return

    def _bench(self: Any, *args: object, config: object, **meta: object) -> object:
        def measure(config: object) -> object:
            return original(self, *args, config=config, **meta)

        # Triton then keeps the timings itself, through its cache manager.
        if getattr(self, "cache_results", False):
            return measure(config)
        from .tuning import timing_of

        return timing_of(self, config, meta, sys._getframe(1), measure)

    autotuner.Autotuner._bench = _bench
