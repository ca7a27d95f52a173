"""Puts a Python that is already running under the cache."""

from __future__ import annotations

import ctypes
import gc
import os
import warnings

from . import _library, hooks
from ._errors import Error


def _set_environment() -> None:
    # These two take longer to import than all of kcache.
    import json
    import subprocess

    finished = subprocess.run([_library.CACHECTL, "env", "--json"], capture_output=True, check=False)
    if finished.returncode != 0:
        raise Error(_library.text_of(finished.stderr).strip())
    os.environ.update(json.loads(finished.stdout))


def _rebind_ctypes_functions() -> int:
    """Points the functions that ctypes has looked up at the cache. Returns how many it has changed."""
    count = 0
    function_type = ctypes.CFUNCTYPE(None).__base__
    assert function_type is not None
    for candidate in gc.get_objects():
        # isinstance() would run the code of proxy objects.
        if not issubclass(type(candidate), function_type):
            continue
        address = ctypes.c_void_p.from_address(ctypes.addressof(candidate))
        replacement = _library.attached_function(address)
        if replacement != address.value:
            address.value = replacement
            count += 1
    return count


def enable() -> None:
    """Makes this process's NVRTC, nvJitLink and Triton go through the cache, as under "cachectl run".

    It works before or after CuPy, cuda.core, cuda.bindings and Triton are imported or used, and may be called
    again.
    Processes that are started afterwards use the cache too. It cannot be undone.

    It gives a RuntimeWarning if a library that has used NVRTC already seems to be out of its reach.
    """
    _set_environment()
    hooks.install()
    may_be_unreached = ctypes.c_int()
    _library.check(_library.attach(ctypes.byref(may_be_unreached)))
    if _rebind_ctypes_functions() == 0 and may_be_unreached:
        warnings.warn(
            "a library has used NVRTC before kcache.enable(), and may go on compiling without the cache. "
            'Call kcache.enable() earlier, or use "cachectl run"',
            RuntimeWarning,
            stacklevel=2,
        )
