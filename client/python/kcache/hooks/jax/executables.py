"""Loads XLA's executables from kcache, and stores those that JAX compiles."""

from __future__ import annotations

import functools
import inspect
import json
import sys
import time
import weakref
from collections.abc import Callable
from types import FrameType, ModuleType
from typing import Any

from .._results import VARYING, load_or_build
from .._sharing import Files, Unshared
from . import JAX
from .keys import key_of
from .ranks import Vote

_EXECUTABLE, _ORIGIN = f"executable{VARYING}", f"origin{VARYING}"


class _Serialized:
    """Holds the bytes from which an executable was loaded, for as long as that lives."""

    def __init__(self, content: bytes) -> None:
        self.content = content


_serialized: weakref.WeakValueDictionary[int, _Serialized] = weakref.WeakValueDictionary()


@functools.cache
def _serialize_as_loaded(kind: type, method: str) -> None:
    """If XLA serializes an executable that it has loaded, the CPU's machine code is missing from the result.

    A program may do that, and so does JAX for its own cache. The executable is the method's last argument.
    """
    original = getattr(kind, method, None)
    if original is None:
        return

    def serialize(*arguments: object, **keywords: object) -> Any:
        loaded = _serialized.get(id([*arguments, *keywords.values()][-1]))
        return original(*arguments, **keywords) if loaded is None else loaded.content

    setattr(kind, method, serialize)


def _devices_of_caller() -> list[Any]:
    """Before JAX 0.6.1, only this function further up knows the devices."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_name != "compile_or_get_cached":
        frame = frame.f_back
    if frame is None:
        raise Unshared("a compile does not say which devices it is for")
    return list(frame.f_locals["devices"].flat)


class Compile:
    """Is one call of JAX's _compile_and_write_cache(), with the arguments that it was given."""

    def __init__(self, compiler: ModuleType, given: dict[str, Any], run: Callable[[], Any]) -> None:
        self._compiler, self._given, self._run = compiler, given, run
        self._backend = given["backend"]
        self._vote: Vote | None = None
        self._seconds = 0.0

    def result(self) -> Any:
        key = None
        with JAX.left_alone_on_failure():
            devices = list(self._given.get("executable_devices") or _devices_of_caller())
            processes = sorted({device.process_index for device in devices})
            # With that setting only one process comes here, and the others wait for its executable.
            if len(processes) > 1 and not self._compiler.config.share_binary_between_hosts.value:
                self._vote = Vote(
                    self._compiler.distributed.global_state, self._given["computation"], processes
                )
            takes_callbacks = "host_callbacks" in inspect.signature(self._compiler._cache_read).parameters
            if self._given["host_callbacks"] and not takes_callbacks:
                raise Unshared("a function calls back into Python, and this JAX cannot load such a one")
            key = key_of(self._compiler.config, self._given, devices)
        if key is None:
            JAX.note_compile()
            return self._build()
        # A builder may be waiting for the other ranks, so they must not wait for it.
        wait = len(processes) == 1
        name = self._given["module_name"]
        # Storing would add a tenth to most of JAX's compiles, which are short.
        return load_or_build(
            JAX, key, name, build=self._build, save=self._save, load=self._load, wait=wait, in_background=True
        )

    def _build(self) -> Any:
        if self._vote is not None:
            with JAX.left_alone_on_failure():
                self._vote.for_compiling()
        start = time.monotonic()
        executable = self._run()
        self._seconds = time.monotonic() - start
        return executable

    def _save(self, executable: Any) -> Files:
        origin = {"seconds": self._seconds, "compile": self._vote and self._vote.compile_name}
        if hasattr(executable, "serialize"):
            content = executable.serialize()
        else:
            content = self._backend.serialize_executable(executable)
        return {_EXECUTABLE: content, _ORIGIN: json.dumps(origin).encode()}

    def _load(self, files: Files) -> Any:
        given, origin = self._given, json.loads(files[_ORIGIN])
        arguments = [given[name] for name in ("executable_devices", "compile_options") if name in given]
        arguments += [given["host_callbacks"]] if given["host_callbacks"] else []
        executable = self._backend.deserialize_executable(files[_EXECUTABLE], *arguments)

        _serialized[id(executable)] = held = _Serialized(files[_EXECUTABLE])
        executable.keep_alive(held)
        _serialize_as_loaded(self._backend.__class__, "serialize_executable")
        _serialize_as_loaded(executable.__class__, "serialize")

        # Nothing may fail after the vote, or this rank would compile while the others do not.
        offered = {**given, "compile_time_secs": origin["seconds"], "executable": executable}
        write_own = self._compiler._cache_write
        written = [offered[name] for name in inspect.signature(write_own).parameters]
        if self._vote is not None and not self._vote.for_loading(origin["compile"], origin["seconds"]):
            raise Unshared("not all ranks had the same one, so they have all compiled")
        with JAX.left_alone_on_failure():
            write_own(*written)
        return executable
