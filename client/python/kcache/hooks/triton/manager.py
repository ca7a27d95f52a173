"""Shares what Triton's own cache folder lacks: kernels, launchers and the results of autotuning.

Triton's folder is asked first, and gets every file, because Triton and Inductor read them by path. Nothing is
ever read from it for others: it may be stale, and another process may be writing to it.
Whatever goes wrong here, Triton goes on as if kcache had missed.
"""

from __future__ import annotations

import functools
import json
import struct
import sys
from collections.abc import Callable
from types import FrameType, ModuleType
from typing import Any

from .._description import Indescribable
from .._framework import is_refreshing
from .._leases import WatchedBuild, fetch
from .._sharing import Files, Unshared, check_parameters, write_whole
from . import TRITON
from .keys import Kernel, module_details, tuning_details

_TUNING = ".autotune.json"

# These kernels have come from Triton's folder. They may be stale, and so may timings of them.
_unvouched: set[str] = set()


def check_vouched(kernel: str) -> None:
    if kernel in _unvouched:
        raise Unshared("a kernel was tuned with code from Triton's own folder, which may be stale")


def _with_libraries(metadata: bytes, libraries: object) -> bytes:
    """Replaces the paths of libdevice and its kin, which differ between Python environments."""
    fields = json.loads(metadata)
    return json.dumps({**fields, "extern_libs": libraries}).encode() if "extern_libs" in fields else metadata


def _is_whole(cubin: bytes) -> bool:
    """ptxas reports no failed write. The tables come last in its output, so any loss cuts them."""
    if len(cubin) < 64 or not cubin.startswith(b"\x7fELF"):
        return False
    segments_at, sections_at, segment_size, segments, section_size, sections = struct.unpack_from(
        "<32xQQ6xHHHH", cubin
    )
    end: int = max(segments_at + segments * segment_size, sections_at + sections * section_size)
    return end <= len(cubin)


class _Miss:
    """Is a result that Triton is making, for a build that waits for it."""

    def __init__(self, filename: str, build: WatchedBuild) -> None:
        self.filename = filename
        self.files: Files = {}
        self.build = build


@functools.cache
def _sharing_class(base: Any) -> type:
    check_parameters(
        base,
        get_file=["self", "filename"],
        put=["self", "data", "filename", "binary"],
        get_group=["self", "filename"],
        put_group=["self", "filename", "group"],
    )

    class SharingCacheManager(base):  # type: ignore[misc]
        """Triton makes one for each key, and uses it on one thread."""

        _miss: _Miss | None = None
        # This is the kernel that has missed, with what its key was made from.
        _kernel: tuple[Kernel, list[object]] | None = None

        def __reduce__(self) -> tuple[object, ...]:
            # This class has no name that pickle could import, so a copy is one of Triton's own.
            state = {name: value for name, value in vars(self).items() if name not in ("_miss", "_kernel")}
            return base, (self.key,), state

        def get_group(self, filename: str) -> Any:
            group = None if is_refreshing() else super().get_group(filename)
            if not group:
                return self._fetch_kernel(filename, sys._getframe(1))
            _unvouched.add(filename.removesuffix(".json"))
            return group

        def put_group(self, filename: str, group: dict[str, str]) -> Any:
            written = super().put_group(filename, group)
            with TRITON.left_alone_on_failure():
                self._publish(filename, lambda made: self._checked_kernel(filename, group, made))
            return written

        def get_file(self, filename: str) -> Any:
            path = super().get_file(filename)
            if not filename.endswith((".so", _TUNING)) or (path is not None and not is_refreshing()):
                return path
            caller = sys._getframe(1)
            with TRITON.left_alone_on_failure():
                if filename.endswith(".so"):
                    files = self._fetch(filename, module_details(caller), caller)
                else:
                    # A kernel that is being timed may need the other ranks to run it too, so none may wait.
                    files = self._fetch(filename, tuning_details(caller), caller, wait=False)
                if files is not None:
                    return write_whole(self.cache_dir, filename, files[filename])
            return None

        def put(self, data: object, filename: str, binary: bool = True) -> Any:
            content = data if isinstance(data, bytes) else str(data)
            path = super().put(content, filename, binary)
            if filename.endswith(".so"):
                TRITON.note_compile()
            with TRITON.left_alone_on_failure():
                if self._miss is None and filename.endswith(".so"):
                    # Triton could not load the module that it was given, and has built it again.
                    caller = sys._getframe(1)
                    self._fetch(filename, module_details(caller), caller, wait=False, replace=True)
                if self._miss is not None:
                    self._miss.files[filename] = content if isinstance(content, bytes) else content.encode()
                if filename.endswith((".so", _TUNING)):
                    self._publish(filename, lambda made: _checked_file(filename, made))
            return path

        def _fetch_kernel(self, filename: str, caller: FrameType) -> dict[str, str] | None:
            """Writes a hit to Triton's folder, and returns its paths."""
            details = run_front_end = None
            with TRITON.left_alone_on_failure():
                kernel = Kernel(caller)
                try:
                    details = kernel.details()
                except Indescribable:
                    run_front_end = kernel.front_end()
            if run_front_end is not None:
                # What this raises is what Triton's own call would have raised.
                run_front_end()
            elif details is None:
                return None
            with TRITON.left_alone_on_failure():
                details = details or kernel.details()
                files = self._fetch(filename, details, caller)
                if files is not None:
                    libraries = getattr(kernel.options, "extern_libs", None)
                    files[filename] = _with_libraries(files[filename], libraries)
                    paths = {
                        name: write_whole(self.cache_dir, name, content) for name, content in files.items()
                    }
                    super().put_group(filename, paths)
                    return paths
                self._kernel = (kernel, details)
            kernel.hand_over_ir()
            return None

        def _checked_kernel(self, filename: str, group: dict[str, str], made: Files) -> Files:
            assert self._kernel is not None
            (kernel, details), self._kernel = self._kernel, None
            if kernel.details() != details:
                raise Unshared("something that a kernel depends on has changed during its compile")
            files = {name: made[name] for name in group}
            if not all(_is_whole(content) for name, content in files.items() if name.endswith(".cubin")):
                raise Unshared("ptxas has written only part of a cubin. The disk of TMPDIR may be full")
            return {**files, filename: _with_libraries(files[filename], None)}

        def _fetch(
            self,
            filename: str,
            details: list[object],
            caller: FrameType,
            wait: bool = True,
            replace: bool = False,
        ) -> Files | None:
            """Returns the files of a hit. On a miss, Triton is to build. The settings come first."""
            name = filename.removesuffix(".json")
            key = {
                "Triton's key": f"{self.key} {filename}",
                "settings": json.dumps(details[0]),
                "dependencies": json.dumps(details[1:]),
            }
            files = fetch(TRITON, key, name, caller, wait, replace)
            if isinstance(files, WatchedBuild):
                self._miss = _Miss(filename, files)
                return None
            if filename not in files:
                raise Unshared(f"the entry for {name} is damaged: it lacks {filename}")
            return files

        def _publish(self, filename: str, checked: Callable[[Files], Files]) -> None:
            if self._miss is None or self._miss.filename != filename:
                return
            miss, self._miss = self._miss, None
            miss.build.publish(lambda: checked(miss.files))

    return SharingCacheManager


def _checked_file(filename: str, made: Files) -> Files:
    if filename.endswith(_TUNING):
        check_vouched(filename.removesuffix(_TUNING))
    return {filename: made[filename]}


def share(manager: Any, cache: ModuleType) -> None:
    """Makes a new manager of Triton's use kcache, unless the program has chosen its class."""
    kind: Any = type(manager)
    if kind is cache.FileCacheManager:
        manager.__class__ = _sharing_class(cache.FileCacheManager)
    else:
        name = f"{kind.__module__}:{kind.__name__}"
        TRITON.note(f"Triton's cache manager is the program's own, {name}, and stays in charge")
