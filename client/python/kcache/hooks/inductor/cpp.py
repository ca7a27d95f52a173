"""Shares the libraries that Inductor builds from generated C++, and its probes of the processor.

Inductor precompiles a header before it looks for a library, which takes seconds. So the hook first has it go
through the motions without that header, and stop where it would start the compiler.
"""

from __future__ import annotations

import contextlib
import ctypes
import inspect
import os
import shlex
import sys
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._framework import is_refreshing
from .._machine import processor
from .._results import VARYING
from .._sharing import FOR_HOOK, Unshared, check_parameters, digest_of
from . import TORCH, entries, platforms
from .headers import headers_of
from .own_folder import own_folder, write_file
from .settings import check_caches_are_on, setting

# A refresh adds this to each source. Inductor then builds it under a new name, and no file is replaced that
# another process may be loading.
_REFRESH_COMMENT = f"\n// {os.urandom(16).hex()}"
_SOURCES = ("main_code", "optimized_code")
_UNCACHED = f"env {FOR_HOOK}=1 "
# A library has the path of its source, and so differs between equal builds.
_PROBE = f"library{VARYING}"


class _Missed(Exception):
    """Takes the library's steps out of Inductor's function, in place of the pool that would run them."""

    def __init__(self, steps: Any) -> None:
        self.steps = list(steps)


@dataclass
class _Library:
    key: entries.Key
    # These are the outputs of its steps. The last is the library itself.
    paths: list[str]


_thread = threading.local()
# These libraries have missed. They are by their paths.
_awaited: dict[str, _Library] = {}
# This process has built these files, in so many seconds. Another may have built for another processor.
_built: dict[str, float] = {}


def _target() -> dict[str, str]:
    return {"processor": processor(), "C++ compiler": platforms.cpp_compiler(), "build": platforms.build()}


def _library_of(steps: list[Any]) -> _Library:
    """Makes a key in which the files of Inductor's folder have their contents in place of their paths."""
    target, folder = _target(), own_folder()
    paths = [step.get_target_file_path() for step in steps]
    commands, sources, headers = [], [], []
    for step, output in zip(steps, paths):
        words, inputs = shlex.split(step.get_command_line()), shlex.split(step._sources_args)
        del words[words.index(output) - 1 : words.index(output) + 1]
        flags = [word for word in words if word not in inputs]
        for source in (Path(path).read_text() for path in inputs if path not in paths):
            if folder in source:
                raise Unshared("a kernel's C++ names a file in Inductor's folder")
            sources.append(digest_of(source.replace(_REFRESH_COMMENT, "")))
            headers.append(headers_of(source, flags, target["C++ compiler"]))
        commands.append(shlex.join(flags))
    parts = {"source": " ".join(sources), "command": "\n".join(commands), "headers": " ".join(headers)}
    return _Library({**parts, **target}, paths)


def _stop(work: Any) -> None:
    raise _Missed(work.args[1])


def _fetch(library: _Library) -> bool:
    """Older releases also build an object that is missing, so the entry has those too."""
    files = entries.fetch_part_of_graph(library.key, "c++")
    for index, path in enumerate(library.paths if files else ()):
        write_file(path, files[f"{index}{VARYING}"])
    return bool(files)


def _publish(path: str) -> None:
    library = _awaited.pop(path, None)
    if library is not None and all(each in _built for each in library.paths):
        files = {f"{index}{VARYING}": Path(each).read_bytes() for index, each in enumerate(library.paths)}
        entries.publish(library.key, "c++", files, sum(_built[each] for each in library.paths))


def _without_compiling(cache: Any, load: Any, arguments: dict[str, Any]) -> Any:
    """Returns what load_async() does if Inductor's folder or kcache has the library, and otherwise None."""
    check_caches_are_on()
    if arguments.get("extra_flags") or setting("_inductor.config.cpp.extra_ldflags"):
        raise Unshared("a kernel's C++ is built with flags that are not Inductor's")
    slots = setting("_inductor.config.compile_threads") if arguments.get("submit_fn") else 0
    arguments = {**arguments, "submit_fn": _stop}
    try:
        return load(**arguments)
    except _Missed as missed:
        library = _library_of(missed.steps)
    if _fetch(library):
        TORCH.amend(slots=slots or 0)
        with TORCH.failure_noted("kcache has replaced an entry of PyTorch's: it could not be loaded"):
            loader = load(**arguments)
            loader()
            return loader
        entries.set_aside()
        cache.cache.pop(os.path.basename(library.paths[-1]).partition(".")[0], None)
        for path in library.paths:
            with contextlib.suppress(FileNotFoundError):
                os.remove(path)
    _awaited[library.paths[-1]] = library
    TORCH.note_compile()
    return None


def _as_built(code: str) -> str:
    return code + _REFRESH_COMMENT if is_refreshing() else code


@contextlib.contextmanager
def _building_for_entry(is_wanted: bool) -> Iterator[None]:
    """The cache of host compilers would store the result again, and a header of hundreds of megabytes."""
    before, _thread.is_for_entry = getattr(_thread, "is_for_entry", False), is_wanted
    try:
        yield
    finally:
        _thread.is_for_entry = before


def _watch_builds(builder: Any) -> None:
    if hasattr(builder.build, "is_kcaches"):
        return
    check_parameters(builder, build=["self"])
    original = builder.build

    def build(self: Any) -> None:
        started, path = time.monotonic(), self.get_target_file_path()
        if getattr(_thread, "is_for_entry", False) or any(
            path in each.paths for each in [*_awaited.values()]
        ):
            command = self.get_command_line().removeprefix(_UNCACHED)
            self.get_command_line = lambda: _UNCACHED + command
        original(self)
        _built[path], _thread.last_built = time.monotonic() - started, path

    vars(build)["is_kcaches"] = True
    builder.build = build


def patch_libraries(codecache: Any) -> None:
    cache = codecache.CppCodeCache
    check_parameters(cache, _load_library=["path", "key"])
    check_parameters(codecache, _worker_compile_cpp=["lock_path", "cpp_builders"])
    load, open_library = cache.load_async.__func__, cache._load_library.__func__
    precompile, signature = codecache._precompile_header, inspect.signature(load)
    if not {"cls", "main_code", "submit_fn", "extra_flags"} <= signature.parameters.keys():
        raise Unshared("its load_async() has other parameters")
    _watch_builds(codecache.CppBuilder)

    def precompile_header(*arguments: object, **keywords: object) -> object:
        return None if getattr(_thread, "is_looking", False) else precompile(*arguments, **keywords)

    def load_async(cls: Any, /, *arguments: object, **keywords: object) -> object:
        call = signature.bind(cls, *arguments, **keywords)
        given = call.arguments
        given.update({name: _as_built(given[name]) for name in _SOURCES if given.get(name)})
        loader, has_missed = None, False
        with TORCH.left_alone_on_failure():
            _thread.is_looking = True
            try:
                loader = _without_compiling(cls, load, given)
                has_missed = loader is None
            finally:
                _thread.is_looking = False
        with _building_for_entry(has_missed):
            return loader or load(*call.args, **call.kwargs)

    def load_library(cls: Any, path: str, key: str) -> object:
        library = open_library(cls, path, key)
        with TORCH.left_alone_on_failure():
            _publish(path)
        return library

    vars(precompile_header)["cache_clear"] = precompile.cache_clear
    codecache._precompile_header = precompile_header
    cache.load_async, cache._load_library = classmethod(load_async), classmethod(load_library)


def _probe_loads(key: entries.Key) -> bool:
    """The library has loaded on such a processor before. This process may still lack what it links to."""
    files = entries.fetch_part_of_graph(key, "probe")
    if files:
        path = os.path.join(own_folder(), "kcache-probes", f"{digest_of(str(key))}.so")
        write_file(path, files[_PROBE])
        with contextlib.suppress(OSError):
            return bool(ctypes.CDLL(path))
        entries.set_aside()
    return False


def patch_probes(cpu_vec_isa: Any) -> None:
    """A probe builds a library, and starts a Python to load it. A failure may pass, and so is not kept."""
    check_parameters(cpu_vec_isa.VecISA, check_build=["self", "code"])
    original = cpu_vec_isa.VecISA.check_build

    def check_build(self: Any, code: str) -> bool:
        key = None
        with TORCH.left_alone_on_failure():
            check_caches_are_on()
            _watch_builds(sys.modules["torch._inductor.cpp_builder"].CppBuilder)
            flags = f"{self.build_arch_flags()} {self.build_macro()} {setting('_inductor.config.cpp.march')}"
            key = {"probe": digest_of(code), "command": flags, **_target()}
            if _probe_loads(key):
                return True
        _thread.last_built, started = None, time.monotonic()
        with _building_for_entry(key is not None):
            works: bool = original(self, _as_built(code))
        if key is not None and works and _thread.last_built:
            with TORCH.left_alone_on_failure():
                files = {_PROBE: Path(_thread.last_built).read_bytes()}
                entries.publish(key, "probe", files, time.monotonic() - started)
        return works

    cpu_vec_isa.VecISA.check_build = check_build
