"""Caches the files that a compiler of the caller's own makes."""

from __future__ import annotations

import contextlib
import ctypes
import math
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Union

from . import _clients, _library
from ._arguments import bytes_of, c_path, c_string, items_of, wrong_type
from ._errors import Error
from ._library import check

# A mapping gives the key in named parts, so that "cachectl explain" can say which differed.
Key = Union[str, bytes, Mapping[str, Union[str, bytes]]]

_YEAR_SECONDS = 365 * 86400


def _named_bytes(what: str, values: Mapping[str, bytes]) -> Any:
    items = [_library.NamedBytes(c_string(what, name), data, len(data)) for name, data in values.items()]
    return (_library.NamedBytes * len(items))(*items)


def _request(tool: str, key: Key, name: str | None, prefix: bytes = b"") -> _library.BuildRequest:
    request = _library.BuildRequest(
        size=ctypes.sizeof(_library.BuildRequest),
        tool=c_string("tool", tool),
        name=None if name is None else c_string("name", name),
    )
    if isinstance(key, (str, bytes, bytearray, memoryview)):
        prefix += bytes_of("key", key)
    elif isinstance(key, Mapping):
        parts = {part: bytes_of(f"the key's part {part!r}", value) for part, value in key.items()}
        request.key_parts, request.key_part_count = (
            _named_bytes("the name of a key's part", parts),
            len(parts),
        )
    else:
        raise wrong_type("key", "str or bytes, or a dict of those", key)
    request.key, request.key_size = prefix, len(prefix)
    return request


def _files_of(build: int | None) -> dict[str, bytes]:
    name, data, size = ctypes.c_char_p(), ctypes.c_void_p(), ctypes.c_size_t()
    files = {}
    for index in range(_library.build_file_count(build)):
        check(_library.build_file(build, index, *map(ctypes.byref, (name, data, size))))
        files[(name.value or b"").decode(errors="surrogateescape")] = ctypes.string_at(data, size.value)
    return files


class Build:
    """Owns a kcache_build. Making one waits for the files, or for the turn to build them.

    With `replace`, it never hits, and its files replace the stored ones. `prefix` is added to the key.
    """

    def __init__(
        self, tool: str, key: Key, name: str | None, wait: bool, replace: bool = False, prefix: bytes = b""
    ) -> None:
        self._release = _library.build_release
        self._handle = ctypes.c_void_p()
        request = _request(tool, key, name, prefix)
        request.never_waits = not wait
        begin = _library.rebuild_begin if replace else _library.build_begin
        try:
            check(_clients.call(begin, ctypes.byref(request), ctypes.byref(self._handle)))
        except BaseException:
            self.close()
            raise

    def __del__(self) -> None:
        self.close()

    def close(self) -> None:
        """Gives up the build, unless it is done."""
        handle, self._handle.value = self._handle.value, None
        self._release(handle)

    def is_done(self) -> bool:
        return bool(_library.build_is_done(self._handle))

    def bypass_reason(self) -> str:
        return _library.text_of(_library.build_bypass_reason(self._handle))

    def depend_on(self, paths: Iterable[str | os.PathLike[str]]) -> None:
        for path in paths:
            check(_library.build_depend_on(self._handle, c_path("a path in depends_on", path)))

    def finish(self, files: Mapping[str, bytes]) -> None:
        for name, content in files.items():
            check(
                _library.build_add_file(self._handle, c_string("a file's name", name), content, len(content))
            )
        check(_clients.call(_library.build_finish, self._handle))

    def files(self) -> dict[str, bytes]:
        return _files_of(self._handle.value)


def _checked_files(what: str, built: object) -> dict[str, bytes]:
    if not isinstance(built, Mapping):
        raise wrong_type(what, "a dict of names and bytes", built)
    for name, content in built.items():
        if not isinstance(name, str):
            raise wrong_type("a file's name", "str", name)
        if not isinstance(content, (bytes, bytearray, memoryview)):
            raise wrong_type(f"the file {name!r}", "bytes", content)
    return {name: bytes(content) for name, content in built.items()}


def get_or_build(
    tool: str,
    key: Key,
    build: Callable[[], Mapping[str, bytes]],
    *,
    name: str | None = None,
    depends_on: Iterable[str | os.PathLike[str]] = (),
    wait: bool = True,
) -> dict[str, bytes]:
    """Returns the files that `build` makes, and calls it only on a miss.

    Other callers of the same scope wait for that call, and get its files. If it raises, the exception passes
    on and another caller gets to build. If no daemon takes part, every caller builds.

    Args:
        tool: The compiler's name, of up to 64 letters, digits and characters of "._+-".
        key: All that can change the files, including the compiler's version, apart from what is at the paths.
            A dict gives it in named parts, so that "cachectl explain" can say which differed.
        build: Returns the bytes of each file under its name, which is a relative path such as "a/b.cubin".
        name: What "cachectl list" shows. The default is the name of the first file.
        depends_on: Later callers get the files only if they have the same at these paths. The list as it is
            given is part of the key. `build` may append to it, best before it reads each path.
        wait: If this is false, a miss does not wait for another caller's build.

    It gives a RuntimeWarning if the daemon has asked for the files and they could not be stored after all.
    """
    if not callable(build):
        raise wrong_type("build", "a function", build)
    paths = items_of("depends_on", depends_on)
    prefix = b""
    if isinstance(paths, Iterator):
        # Release 0.2.0 stored such a result with no dependencies, under the key that this changes.
        paths, prefix = list(paths), b"iterator\0"
    if paths:
        # No path is empty or has a NUL, so two NULs end the list.
        listed = [c_path("a path in depends_on", path) for path in paths]
        prefix = b"\0".join([*listed, b"", prefix])
    with contextlib.closing(Build(tool, key, name, wait, prefix=prefix)) as begun:
        if begun.is_done():
            return begun.files()
        is_wanted = not begun.bypass_reason()
        begun.depend_on(paths)
        files = _checked_files("what build returns", build())
        begun.depend_on(paths)
        begun.finish(files)
        if is_wanted and begun.bypass_reason():
            warnings.warn(
                f"kcache has not stored the result: {begun.bypass_reason()}", RuntimeWarning, stacklevel=2
            )
        return files


def _entries(function: Any, *arguments: object) -> list[tuple[str, dict[str, bytes] | None]]:
    """Calls a function of the library that gives a list of builds, and returns their labels and files."""
    found = ctypes.c_void_p()
    try:
        check(_clients.call(function, *arguments, ctypes.byref(found)))
        builds = [_library.build_list_at(found, index) for index in range(_library.build_list_size(found))]
        return [
            (
                _library.build_label(build).decode(errors="surrogateescape"),
                _files_of(build) if build else None,
            )
            for build in builds
        ]
    finally:
        _library.build_list_release(found)


def get(tool: str, key: Key, *, name: str | None = None) -> dict[str, bytes] | None:
    """Returns the files of the key's entry that has no label, or None. It never waits for another's build.

    The arguments are those of get_or_build(). It counts as a hit or a miss.
    """
    return get_many(tool, [key], name=name)[0]


def get_many(tool: str, keys: Iterable[Key], *, name: str | None = None) -> list[dict[str, bytes] | None]:
    """Does get() for each key, in one round trip."""
    requests = [_request(tool, key, name) for key in items_of("keys", keys)]
    addresses = (ctypes.c_void_p * len(requests))(*map(ctypes.addressof, requests))
    return [files for _, files in _entries(_library.get_many, addresses, len(requests))]


def get_all(tool: str, key: Key, *, name: str | None = None) -> dict[str, dict[str, bytes]]:
    """Returns the files of all entries of the key, by their labels. It counts as one hit or one miss."""
    request = _request(tool, key, name)
    return {label: files or {} for label, files in _entries(_library.get_all, ctypes.byref(request))}


def put(
    tool: str,
    key: Key,
    files: Mapping[str, bytes],
    *,
    name: str | None = None,
    label: str = "",
    replace: bool = False,
    seconds: float = 0.0,
) -> bool:
    """Stores the files. Returns False if an earlier entry has stayed, or no daemon has taken them.

    Args:
        label: A key has one entry for each label, of up to 255 bytes. get() finds only the empty one.
        replace: If this is true, the files replace the entry that is there, on this node and in the cluster.
        seconds: How long building took, which each hit then saves.
    """
    if not isinstance(seconds, (int, float)):
        raise wrong_type("seconds", "a number", seconds)
    if math.isnan(seconds):
        raise Error("seconds is not a number", "invalid_argument")
    request = _request(tool, key, name)
    named = _named_bytes("a file's name", _checked_files("files", files))
    entry = _library.Entry(
        size=ctypes.sizeof(_library.Entry),
        files=named,
        file_count=len(named),
        label=c_string("label", label),
        replaces=bool(replace),
        # A clock that was set back gives a negative time, which is no reason to lose the result.
        build_milliseconds=round(min(max(seconds, 0), _YEAR_SECONDS) * 1000),
    )
    is_stored = ctypes.c_int()
    check(_clients.call(_library.put, ctypes.byref(request), ctypes.byref(entry), ctypes.byref(is_stored)))
    return bool(is_stored.value)
