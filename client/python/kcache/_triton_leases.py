"""Ends the lease of a build that Triton has abandoned."""

from __future__ import annotations

import sys
import threading
from types import FrameType

from ._supplied import Build

_POLL_SECONDS = 0.02


def _is_running(frame: FrameType, thread: int) -> bool:
    inner = sys._current_frames().get(thread)
    while inner is not None and inner is not frame:
        inner = inner.f_back
    return inner is not None


class WatchedBuild:
    """Holds a build for as long as the function that asked for it runs, and then gives it up.

    Triton tells its cache manager nothing when a compile raises. Nor is the manager freed, because the
    exception keeps it alive, and autotuners keep such exceptions. So a thread watches for the function's
    frame to leave the stack.
    """

    def __init__(self, build: Build, frame: FrameType) -> None:
        # Only one thread can pop it.
        self._builds = [build]
        self._is_taken = threading.Event()
        # It is a daemon thread only if this one is. Otherwise Python waits for it at exit, so that the
        # frame is freed before Triton's extension checks for leaks.
        self._watcher = threading.Thread(
            target=self._watch, args=(frame, threading.get_ident()), name="kcache-lease"
        )
        self._watcher.start()

    def take(self) -> Build | None:
        """Returns the build, unless it has been given up."""
        self._is_taken.set()
        self._watcher.join()
        return self._builds.pop() if self._builds else None

    def _watch(self, frame: FrameType, thread: int) -> None:
        while not self._is_taken.wait(_POLL_SECONDS):
            if not _is_running(frame, thread):
                self._builds.pop().close()
                return
