"""Tells "cachectl run --record" which files a library reads from its own cache of kernels, or writes to it.

A kernel that the library finds there is never compiled, and so is missing from the recording. An audit hook
sees the files, so nothing in the library is replaced. The hook is installed only under --record.
"""

from __future__ import annotations

import os
import sys

from ._program_errors import is_programs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

# A library opens a file at most this many calls below the code that keeps its cache.
_MAX_DEPTH = 8


class _Library:
    """Describes a library that keeps the results of NVRTC or nvJitLink in files."""

    def __init__(self, name: str, *, marks: tuple[str, ...], sources: tuple[str, ...], advice: str) -> None:
        self.name = name
        # The path of each cached file has one of these texts.
        self.marks = marks
        # The code that keeps the cache is in a file whose path has one of these endings.
        self.sources = sources
        self.advice = advice


_LIBRARIES = (
    _Library(
        "CuPy",
        marks=(".cubin", ".ltoir"),
        sources=("/cupy/cuda/compiler.py",),
        advice="Run again with CUPY_CACHE_DIR set to an empty folder",
    ),
    _Library(
        "numba-cuda",
        marks=(".nbc",),
        sources=("/numba_cuda/numba/cuda/dispatcher.py",),
        advice="Run again with NUMBA_CACHE_DIR set to an empty folder",
    ),
    _Library(
        "cuda.core",
        marks=("/entries/",),
        sources=("/_program_cache/_file_stream.py",),
        advice="Run again with an empty folder for the program's FileStreamProgramCache",
    ),
)


def _is_called_by(library: _Library) -> bool:
    frame: FrameType | None = sys._getframe(1)
    for _ in range(_MAX_DEPTH):
        if frame is None:
            return False
        if frame.f_code.co_filename.endswith(library.sources):
            # CuPy keeps the results of nvcc in the same folder, and those are never recorded.
            return frame.f_locals.get("backend") != "nvcc"
        frame = frame.f_back
    return False


def _folder_of(path: str, library: _Library) -> str:
    mark = library.marks[0]
    return path[: path.rindex(mark)] if mark.endswith("/") else os.path.dirname(path)


def _report(report_file: str, action: str, file: Any) -> None:
    if isinstance(file, int):
        return
    path = os.fsdecode(file)
    for library in _LIBRARIES:
        if not any(mark in path for mark in library.marks) or not _is_called_by(library):
            continue
        if action == "read" and not os.path.isfile(path):
            continue
        path = os.path.abspath(path)
        fields = (action, library.name, _folder_of(path, library), path, library.advice)
        descriptor = os.open(report_file, os.O_WRONLY | os.O_APPEND)
        try:
            os.write(descriptor, b"".join(os.fsencode(field) + b"\0" for field in fields))
        finally:
            os.close(descriptor)


def install(report_file: str) -> None:
    """Appends to the file from now on, in the form that client/process/run_report.hpp describes."""

    def watch(event: str, arguments: tuple[Any, ...]) -> None:
        try:
            if event == "open" and arguments[2] & os.O_ACCMODE == os.O_RDONLY:
                _report(report_file, "read", arguments[0])
            elif event == "os.rename":
                # Each of the libraries writes a temporary file, and then gives it its name.
                _report(report_file, "wrote", arguments[1])
        except Exception as error:
            # Any other exception would make the program's own call fail.
            if is_programs(error):
                raise

    sys.addaudithook(watch)
