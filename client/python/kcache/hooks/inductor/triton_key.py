"""Keeps Triton's digest of its own files, which Inductor puts into every key, even for the CPU.

Triton reads all of its library for that, which has hundreds of megabytes.
"""

from __future__ import annotations

import functools
import sys
import time

from .._installed import installed_files
from ..triton import TRITON
from . import TORCH, entries
from .settings import check_caches_are_on

# A build from source has links to its back ends, which "**" would not follow.
_FILES = ("**/*.py", "backends/*/**/*.py", "language/extra/*/**/*.py", "_C/libtriton*.so")


def patch(codecache: object) -> None:
    modules = map(sys.modules.get, ("triton.runtime.cache", "triton.compiler.compiler"))
    original = next(filter(None, (getattr(module, "triton_key", None) for module in modules)), None)
    if original is None or original.cache_info().currsize > 0:
        return

    @functools.cache
    def triton_key() -> str:
        key, triton = None, sys.modules["triton"]
        with TORCH.left_alone_on_failure():
            check_caches_are_on()
            files = installed_files(triton.__path__[0], "*triton*", *_FILES)
            key = {"Triton": f"{triton.__version__} {files}"}
            found = entries.fetch(key, "triton-key")
            if found:
                return found["key"].decode()
        started = time.monotonic()
        made: str = original()
        if key is not None:
            with TORCH.left_alone_on_failure():
                entries.publish(key, "triton-key", {"key": made.encode()}, time.monotonic() - started)
        return made

    TRITON.replace_function(original, triton_key)
    TORCH.replace_function(original, triton_key)
