"""Makes the calls that wait, in such a way that Python's signal handlers still run and Ctrl-C ends them."""

from __future__ import annotations

import ctypes
import os
import threading
from collections.abc import Generator
from typing import Any

from . import _library


class Client:
    """Owns a kcache_client. It is never released while a daemon thread may be using it."""

    def __init__(self, should_cancel: Any, cancel_context: int = 0) -> None:
        self._should_cancel = should_cancel
        options = _library.ClientOptions(
            size=ctypes.sizeof(_library.ClientOptions),
            start_daemon=1,
            should_cancel=should_cancel,
            cancel_context=cancel_context,
        )
        self.handle = ctypes.c_void_p()
        _library.check(_library.client_create(ctypes.byref(options), ctypes.byref(self.handle)))


class _MainThreadClient(Client):
    """A client whose waits end when a signal handler raises an exception. It serves one call at a time.

    Python runs signal handlers only on the main thread, and only while that runs Python code. So the library
    calls back into Python while it waits. ctypes would swallow an exception that a handler raises as the
    callback begins. The callback therefore resumes a generator, which is inside its `try` already.
    """

    def __init__(self) -> None:
        self.raised: BaseException | None = None
        watcher = self._watch()
        next(watcher)
        super().__init__(_library.CancelCallback(watcher.send))

    def _watch(self) -> Generator[int, object, None]:
        try:
            # Python reports an exception from the end of a loop as if it came from just before the loop.
            yield 0
            while True:
                yield 0
        except GeneratorExit:
            return
        except BaseException as error:
            self.raised = error
        while True:
            yield 1


_shared: dict[bool, Client] = {}
# A signal handler may compile while the main thread waits, so there can be more than one of these.
_idle: list[_MainThreadClient] = []


def shared_client(gives_up: bool = False) -> Client:
    """Returns a client for any thread. With `gives_up`, each of its waits is cancelled after about 20 ms.

    The other one has a callback too, which never cancels. That makes the library compile in-process on its
    own threads, where NVRTC can neither replace Python's signal handlers nor be running while Python exits.
    """
    if gives_up not in _shared:
        _shared.setdefault(gives_up, Client(_library.cancel_if_not_null, int(gives_up)))
    return _shared[gives_up]


def call(function: Any, *arguments: object) -> int:
    """Calls a function of the library that takes a client first, and returns its status."""
    status: int
    # Under gevent, each greenlet of the main thread has an ident of its own.
    if threading.get_ident() != threading.main_thread().ident and threading.get_native_id() != os.getpid():
        status = function(shared_client().handle, *arguments)
        return status
    client = _idle.pop() if _idle else _MainThreadClient()
    try:
        status = function(client.handle, *arguments)
    finally:
        if client.raised is None:
            _idle.append(client)
        else:
            _library.client_release(client.handle)
    if client.raised is not None:
        raise client.raised
    return status
