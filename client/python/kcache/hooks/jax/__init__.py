"""Serves the compiles that JAX is about to make, because its own cache has missed or has no folder.

JAX then has its key already. No setting changes, so a cache of the user's keeps its keys and its thresholds.
"""

from __future__ import annotations

import inspect

from .._framework import Framework, is_refreshing
from .._sharing import Unshared

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType
    from typing import Any

JAX = Framework("jax", "JAX", others=("jaxlib",))

# JAX 0.6.1 added the devices.
_PARAMETERS = ["backend", "computation", "compile_options", "host_callbacks", "module_name", "cache_key"]
_DEVICES = "executable_devices"


def patch(compiler: ModuleType) -> None:
    original, read_own = compiler._compile_and_write_cache, compiler._cache_read
    is_cache_used = compiler.compilation_cache.is_cache_used
    signature = inspect.signature(original)
    if [name for name in signature.parameters if name != _DEVICES] != _PARAMETERS:
        raise Unshared("its _compile_and_write_cache() has other parameters")

    def compile_and_write_cache(*arguments: object, **keywords: object) -> object:
        # Many programs import JAX and compile nothing.
        from .executables import Compile

        given = signature.bind(*arguments, **keywords).arguments
        return Compile(compiler, given, lambda: original(*arguments, **keywords)).result()

    def cache_read(*arguments: object, **keywords: object) -> Any:
        return (None, None) if is_refreshing() else read_own(*arguments, **keywords)

    def is_cache_used_noted(*arguments: object, **keywords: object) -> Any:
        is_used = is_cache_used(*arguments, **keywords)
        if not is_used:
            JAX.note("JAX's cache is turned off or cannot serve this back end, so kcache stays out too")
            JAX.note_compile()
        return is_used

    cache_read.__wrapped__ = read_own  # type: ignore[attr-defined]
    vars(compiler).update(_compile_and_write_cache=compile_and_write_cache, _cache_read=cache_read)
    compiler.compilation_cache.is_cache_used = is_cache_used_noted
