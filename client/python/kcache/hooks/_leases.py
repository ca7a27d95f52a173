"""Looks up a result for a framework that asks its cache first, and fills it in a later call."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from collections.abc import Callable
from types import FrameType

from .._supplied import Build, Key
from ._framework import Framework
from ._sharing import Files

_POLL_SECONDS = 0.02

_watched: set[WatchedBuild] = set()


def fetch(
    framework: Framework, key: Key, name: str, caller: FrameType, wait: bool = True, replace: bool = False
) -> Files | WatchedBuild:
    """Returns the files of a hit, or the build that `caller` is to do."""
    build = Build(framework.package, key, name, _may_wait() and wait, replace)
    if not build.is_done():
        framework.report("building", process=os.getpid())
        return WatchedBuild(build, caller)
    with contextlib.closing(build):
        return build.files()


def _may_wait() -> bool:
    """Returns whether this thread holds no lease. Otherwise a wait would stop the greenlet that builds."""
    own = [build for build in _watched.copy() if build.thread == threading.get_native_id()]
    return all([build.end_if_abandoned() for build in own])


class WatchedBuild:
    """Holds a build for as long as the function that asked for it runs, and then gives it up.

    A framework tells its cache nothing when a compile raises. Nor is the cache's object freed, because the
    exception keeps it alive, and autotuners keep such exceptions. So a thread watches for the function's
    frame to leave the stack.
    """

    def __init__(self, build: Build, frame: FrameType) -> None:
        self.thread = threading.get_native_id()
        # Only one thread can pop the build.
        self._builds = {self: build}
        self._frame: FrameType | None = frame
        greenlets = sys.modules.get("greenlet")
        self._greenlet = greenlets.getcurrent() if greenlets is not None else None
        self._is_taken = threading.Event()
        # It is a daemon thread only if this one is. Otherwise Python waits for it at exit, so that the
        # frame is freed before an extension such as Triton's checks for leaks.
        self._watcher = threading.Thread(target=self._watch, name="kcache-lease")
        _watched.add(self)
        self._watcher.start()

    def publish(self, files: Callable[[], Files]) -> None:
        """Stores what the function returns, unless that raises or the build has been given up."""
        self._is_taken.set()
        self._watcher.join()
        build = self._pop()
        if build is not None:
            with contextlib.closing(build):
                build.finish(files())

    def end_if_abandoned(self) -> bool:
        # The stack of a greenlet that is switched out is on no thread. It may switch between two looks.
        if self._is_in_greenlet() or self._is_on_a_thread() or self._is_in_greenlet():
            return False
        build = self._pop()
        if build is not None:
            build.close()
        return True

    def _pop(self) -> Build | None:
        _watched.discard(self)
        self._frame = self._greenlet = None
        return self._builds.pop(self, None)

    def _is_below(self, inner: FrameType | None) -> bool:
        while inner is not None and inner is not self._frame:
            inner = inner.f_back
        return inner is not None

    def _is_in_greenlet(self) -> bool:
        return self._is_below(getattr(self._greenlet, "gr_frame", None))

    def _is_on_a_thread(self) -> bool:
        return any(map(self._is_below, sys._current_frames().values()))

    def _watch(self) -> None:
        while not self._is_taken.wait(_POLL_SECONDS) and not self.end_if_abandoned():
            pass
