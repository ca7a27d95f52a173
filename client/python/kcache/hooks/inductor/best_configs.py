"""Shares the best configuration of each Triton kernel, which workers read and the program's process writes.

The name of its file is a digest of the kernel's source, which has the GPU's architecture and multiprocessors.
Inductor may tune a kernel again and then write a better one, which replaces the entry.
"""

from __future__ import annotations

import contextlib
import json
import os
from pathlib import PurePath
from typing import Any

from .._framework import is_refreshing
from .._results import VARYING
from .._sharing import check_parameters
from . import TORCH, entries
from .own_folder import own_folder, write_file
from .platforms import gpu_models

_FILE = f"best_config{VARYING}"


def _here(path: str) -> str:
    """A graph's kernels know the folder in which they were compiled, which may be gone or another user's."""
    with contextlib.suppress(OSError):
        if os.stat(os.path.dirname(path)).st_uid == os.geteuid():
            return path
    return os.path.join(own_folder(), *PurePath(path).parts[-2:])


def _key(path: str) -> entries.Key:
    return {"best config": os.path.basename(path), "GPU": gpu_models()}


def patch(autotune_cache: Any) -> None:
    back_end = getattr(autotune_cache, "LocalCacheBackend", None) or autotune_cache._LocalAutotuneCacheBackend
    check_parameters(back_end, get=["self", "key"], put=["self", "key", "data"])
    read, write = back_end.get, back_end.put

    def get(self: Any, key: str) -> Any:
        if not key.endswith(".best_config"):
            return read(self, key)
        path = _here(key)
        data = None if is_refreshing() else read(self, path)
        if data is None:
            with TORCH.left_alone_on_failure():
                data = entries.fetch(_key(path), "best-config").get(_FILE)
                if data is not None:
                    write_file(path, data)
        return data

    # What torch.compiler.load_cache_artifacts() brings goes past this function, and so is not published.
    def put(self: Any, key: str, data: bytes) -> None:
        if not key.endswith(".best_config"):
            write(self, key, data)
            return
        write(self, _here(key), data)
        with TORCH.left_alone_on_failure():
            seconds = json.loads(data).get("time_taken_ms", 0) / 1000
            entries.publish(_key(key), "best-config", {_FILE: data}, seconds)

    back_end.get, back_end.put = get, put
