"""Caches the files that a compiler of the caller's own makes."""

from __future__ import annotations

import contextlib
import ctypes
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping

from . import _clients, _library
from ._arguments import bytes_of, c_path, c_string, items_of, wrong_type
from ._library import check


class Build:
    """Owns a kcache_build. Making one waits for the files, or for the turn to build them.

    With `replace`, it never hits, and its files replace the stored ones.
    """

    def __init__(
        self, tool: str, key: str | bytes, name: str | None, wait: bool, replace: bool = False
    ) -> None:
        self._release = _library.build_release
        self._handle = ctypes.c_void_p()
        key_bytes = bytes_of("key", key)
        request = _library.BuildRequest(
            size=ctypes.sizeof(_library.BuildRequest),
            tool=c_string("tool", tool),
            key=key_bytes,
            key_size=len(key_bytes),
            name=None if name is None else c_string("name", name),
            never_waits=not wait,
        )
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
        name, data, size = ctypes.c_char_p(), ctypes.c_void_p(), ctypes.c_size_t()
        files = {}
        for index in range(_library.build_file_count(self._handle)):
            check(_library.build_file(self._handle, index, *map(ctypes.byref, (name, data, size))))
            files[(name.value or b"").decode(errors="surrogateescape")] = ctypes.string_at(data, size.value)
        return files


def _checked_files(built: object) -> dict[str, bytes]:
    if not isinstance(built, Mapping):
        raise wrong_type("what build returns", "a dict of names and bytes", built)
    for name, content in built.items():
        if not isinstance(name, str):
            raise wrong_type("a file's name", "str", name)
        if not isinstance(content, (bytes, bytearray, memoryview)):
            raise wrong_type(f"the file {name!r}", "bytes", content)
    return {name: bytes(content) for name, content in built.items()}


def get_or_build(
    tool: str,
    key: str | bytes,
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
        build: Returns the bytes of each file under its plain name, which is never a path.
        name: What "cachectl list" shows. The default is the name of the first file.
        depends_on: Later callers get the files only if they have the same at these paths. The list as it is
            given is part of the key. `build` may append to it, best before it reads each path.
        wait: If this is false, a miss does not wait for another caller's build.

    It gives a RuntimeWarning if the daemon has asked for the files and they could not be stored after all.
    """
    if not callable(build):
        raise wrong_type("build", "a function", build)
    paths = items_of("depends_on", depends_on)
    if isinstance(paths, Iterator):
        # Release 0.2.0 stored such a result with no dependencies, under the key that this changes.
        paths, key = list(paths), b"iterator\0" + bytes_of("key", key)
    if paths:
        # No path is empty or has a NUL, so two NULs end the list.
        listed = [c_path("a path in depends_on", path) for path in paths]
        key = b"\0".join([*listed, b"", bytes_of("key", key)])
    with contextlib.closing(Build(tool, key, name, wait)) as begun:
        if begun.is_done():
            return begun.files()
        is_wanted = not begun.bypass_reason()
        begun.depend_on(paths)
        files = _checked_files(build())
        begun.depend_on(paths)
        begun.finish(files)
        if is_wanted and begun.bypass_reason():
            warnings.warn(
                f"kcache has not stored the result: {begun.bypass_reason()}", RuntimeWarning, stacklevel=2
            )
        return files
