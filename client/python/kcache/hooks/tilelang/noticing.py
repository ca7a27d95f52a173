"""Notices whether TileLang warns during a compile, without holding back or redirecting what it says."""

from __future__ import annotations

import contextlib
import ctypes
import logging
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import Any

_LINE_BUFFERED, _UNBUFFERED = 1, 2


class _Watch(logging.Handler):
    """Counts warnings while any thread compiles. It cannot tell whose they are.

    TileLang's passes write to the C library's stderr. That is given a buffer, which is flushed after each
    line but keeps a trace of it.
    """

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._libc = ctypes.CDLL(None)
        self._buffer = ctypes.create_string_buffer(1 << 16)
        self._mutex = threading.Lock()
        self._compiles = self._count = 0
        self._show = warnings.showwarning

    def emit(self, record: logging.LogRecord) -> None:
        self._count += 1

    def count(self) -> int:
        with self._mutex:
            if self._buffer[0] != b"\0":
                # Another thread may have written part of a line, which must be shown first.
                self._set_buffer(None)
                self._buffer[0] = b"\0"
                self._set_buffer(self._buffer if self._compiles else None)
                self._count += 1
            return self._count

    def add_compiles(self, change: int) -> None:
        with self._mutex:
            self._compiles += change
            if self._compiles == 0:
                self._set_buffer(None)
                logging.getLogger("tilelang").removeHandler(self)
                if warnings.showwarning == self._show_and_count:
                    warnings.showwarning = self._show
            elif self._compiles == change:
                self._set_buffer(self._buffer)
                logging.getLogger("tilelang").addHandler(self)
                # Another thread's catch_warnings() may have put this one back after an earlier compile.
                if warnings.showwarning != self._show_and_count:
                    self._show, warnings.showwarning = warnings.showwarning, self._show_and_count

    def _show_and_count(self, *arguments: Any, **keywords: Any) -> None:
        self._count += 1
        self._show(*arguments, **keywords)

    def _set_buffer(self, buffer: Any) -> None:
        mode, size = (_UNBUFFERED, 0) if buffer is None else (_LINE_BUFFERED, len(buffer))
        self._libc.setvbuf(ctypes.c_void_p.in_dll(self._libc, "stderr"), buffer, mode, ctypes.c_size_t(size))


_watch = _Watch()


@contextlib.contextmanager
def warnings_noticed() -> Iterator[Callable[[], bool]]:
    """Yields a function that says afterwards whether there was a warning."""
    before = _watch.count()
    _watch.add_compiles(1)
    try:
        yield lambda: _watch.count() != before
    finally:
        _watch.add_compiles(-1)
