"""Puts kcache's manager in place of Triton's default one.

It does not set TRITON_CACHE_MANAGER. A child that runs without the hook would fail to import the class, and
PyTorch turns features off when that variable is set.
"""

from __future__ import annotations

from .._framework import Framework

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType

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
