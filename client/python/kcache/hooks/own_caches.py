"""Tells "cachectl run" which files a library reads from its own cache of kernels, or writes to it.

A kernel that the library finds there is never compiled, and so is missing from a recording or a refresh. An
audit hook sees the files, so nothing in the library is replaced.
"""

from __future__ import annotations

import os
import sys

from ._framework import Framework, is_refreshing, run_folder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType, ModuleType
    from typing import Any

# A library opens a file at most this many calls below the code that keeps its cache.
_MAX_DEPTH = 8


def watch_cupy(module: ModuleType) -> None:
    _watch(
        Framework("cupy", "CuPy"),
        marks=(".cubin", ".ltoir"),
        source="/cupy/cuda/compiler.py",
        advice="Run again with CUPY_CACHE_DIR set to an empty folder",
    )


def watch_numba(module: ModuleType) -> None:
    _watch(
        Framework("numba", "numba-cuda"),
        marks=(".nbc",),
        source="/numba_cuda/numba/cuda/dispatcher.py",
        advice="Run again with NUMBA_CACHE_DIR set to an empty folder",
    )


def watch_cuda_core(module: ModuleType) -> None:
    _watch(
        Framework("cuda.core"),
        marks=("/entries/",),
        source="/_program_cache/_file_stream.py",
        advice="Run again with an empty folder for the program's FileStreamProgramCache",
    )


def _is_called_from(source: str) -> bool:
    frame: FrameType | None = sys._getframe(1)
    for _ in range(_MAX_DEPTH):
        if frame is None:
            return False
        if frame.f_code.co_filename.endswith(source):
            # CuPy keeps the results of nvcc in the same folder, and those are never recorded.
            return frame.f_locals.get("backend") != "nvcc"
        frame = frame.f_back
    return False


def _watch(library: Framework, *, marks: tuple[str, ...], source: str, advice: str) -> None:
    """The path of each cached file has one of the marks, and that of the cache's code ends with `source`."""

    def report(action: str, file: Any) -> None:
        path = "" if isinstance(file, int) else os.fsdecode(file)
        if not any(mark in path for mark in marks) or not _is_called_from(source):
            return
        if action == "wrote" or os.path.isfile(path):
            path = os.path.abspath(path)
            folder = path[: path.rindex(marks[0])] if marks[0].endswith("/") else os.path.dirname(path)
            library.report(action, tool=library.title, name=folder, key=path, cause=advice)

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        try:
            if event == "open" and arguments[2] & os.O_ACCMODE == os.O_RDONLY:
                report("read", arguments[0])
            elif event == "os.rename":
                # Each of the libraries writes a temporary file, and then gives it its name.
                report("wrote", arguments[1])
        except Exception as error:
            # Any other exception would make the program's own call fail.
            if library.is_programs(error):
                raise

    if run_folder() and (is_refreshing() or os.path.isdir(f"{run_folder()}/requests")):
        sys.addaudithook(audit)
