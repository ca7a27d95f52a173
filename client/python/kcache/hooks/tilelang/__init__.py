"""Fills TileLang's own folder with the kernels that it lacks, and publishes those that TileLang compiles.

A kernel that is left to TileLang still has its run of nvcc cached.
"""

from __future__ import annotations

import functools
import hashlib
import importlib
import inspect
import operator
import os
import shutil
import subprocess
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

from .._results import VARYING, load_or_build
from .._sharing import FOR_HOOK, Files, Unshared, check_parameters
from .keys import key_of, surroundings_in
from .noticing import warnings_noticed
from .patches import TILELANG, Pristine

_LOAD_PARAMETERS = frozenset(
    "backend_context compile_flags execution_backend func key out_idx pass_configs self target target_host "
    "verbose".split()
)


class _Missed(Exception):
    """Ends a call of cached() where its own folder has missed. It holds what the folder was asked."""


@dataclass
class _Compile:
    """Says what a compile for kcache has done so far."""

    surroundings: str
    has_warned: Callable[[], bool] = lambda: False
    has_fresh_cubin: bool = False
    files: Files = field(default_factory=dict)

    def mark_of(self, cubin: bytes) -> tuple[str, bytes]:
        return self.surroundings, hashlib.sha256(cubin).digest()


class _Call(threading.local):
    """Says what this thread's call of KernelCache.cached() is for."""

    only_looks = False
    compile: _Compile | None = None


_call = _Call()
# These mark the cubins that this process has compiled. Kernels that lower to one source share a cubin.
_fresh_cubins: set[tuple[str, bytes]] = set()


class _Subprocess:
    """Stands for that module where TileLang starts compilers, so that a kernel is not cached twice."""

    def __getattr__(self, name: str) -> Any:
        return getattr(subprocess, name)

    def Popen(self, *arguments: Any, **keywords: Any) -> Any:
        if (running := _call.compile) and running.has_fresh_cubin and not running.has_warned():
            keywords["env"] = {**(keywords.get("env") or os.environ), FOR_HOOK: "1"}
        return subprocess.Popen(*arguments, **keywords)


def _look(cached: Callable[[], Any]) -> Any:
    _call.only_looks = True
    try:
        return cached()
    finally:
        _call.only_looks = False


def _export(library: Path, kernel_file: str) -> None:
    Path(kernel_file).parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(library, kernel_file)


def _serve(cached: Callable[[], Any], asked: dict[str, Any], key: dict[str, str]) -> Any:
    cache = asked["self"]
    made = _Compile(surroundings_in(key))

    def build() -> Any:
        with warnings_noticed() as made.has_warned:
            _call.compile = made
            try:
                return cached()
            finally:
                _call.compile = None

    def save(_: object) -> Files:
        if not made.files or not made.has_fresh_cubin:
            raise Unshared("a kernel has come from TileLang's own folder, which may be stale")
        if made.has_warned():
            raise Unshared("the compiler has given a warning, which a hit would hide")
        if key_of(asked) != key:
            raise Unshared("a header has changed during a compile")
        # The cubin's line information names a temporary folder.
        return {name + VARYING: content for name, content in made.files.items()}

    def load(files: Files) -> Any:
        folder = (getattr(cache, "_get_write_cache_path", None) or cache._get_cache_path)(asked["key"])
        cache._create_dirs()
        draft = Path(cache._get_staging_root(), os.urandom(16).hex())
        draft.mkdir()
        for name, content in files.items():
            path = str(draft / name.removesuffix(VARYING))
            cache._safe_write_file(path, "wb", operator.methodcaller("write", content))
        if hasattr(cache, "_legalize_staged_entry"):
            # This lets the other users of a group's folder read the entry.
            cache._legalize_staged_entry(str(draft))
        try:
            draft.rename(folder)
        except OSError:
            # Another process has filled the folder meanwhile.
            shutil.rmtree(draft)
            return _look(cached)
        try:
            kernel = _look(cached)
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        # Release 0.1.12 exports only what it has just compiled, as a plain run would have done.
        kernel.export_library = functools.partial(_export, Path(folder, cache.kernel_lib_path))
        return kernel

    name = str(asked["func"].attrs["global_symbol"])
    return load_or_build(TILELANG, key, name, build=build, save=save, load=load)


def patch(tilelang: ModuleType) -> None:
    if "tilelang.cache.kernel_cache" not in sys.modules:
        # TileLang has been imported only for its tools.
        return
    if not getattr(tilelang.__spec__, "_initializing", False):
        raise Unshared("it was imported before kcache.enable(), so its callbacks may be the program's")
    kernels = sys.modules["tilelang.cache.kernel_cache"].KernelCache
    cubins = importlib.import_module("tilelang.cache.cuda_binary_cache").CUDABinaryCache
    original, load_own = kernels.cached, kernels._load_kernel_from_disk
    find_missing, load_cubin, save_cubin = kernels._get_missing_complete_cache_files, cubins.load, cubins.save
    callers = [importlib.import_module(name) for name in ("tilelang.contrib.nvcc", "tvm.contrib.cc")]
    signature = inspect.signature(load_own)
    if signature.parameters.keys() - _LOAD_PARAMETERS:
        raise Unshared("its _load_kernel_from_disk() has other parameters")
    check_parameters(kernels, _get_missing_complete_cache_files=["self", "cache_path"])
    check_parameters(cubins, save=["key", "compile_format", "data"])
    pristine = Pristine()

    @functools.wraps(original)
    def cached(*arguments: object, **keywords: object) -> Any:
        run = functools.partial(original, *arguments, **keywords)
        if not tilelang.env.is_cache_enabled():
            TILELANG.note("TileLang's cache is turned off, so kcache keeps none of its kernels")
            TILELANG.note_compile()
            return run()
        try:
            return _look(run)
        except _Missed as missed:
            (asked,) = missed.args
        key = None
        with TILELANG.left_alone_on_failure():
            pristine.check()
            key = key_of(asked)
        if key is None:
            TILELANG.note_compile()
            return run()
        return _serve(run, asked, key)

    def load_kernel_from_disk(*arguments: object, **keywords: object) -> Any:
        kernel = load_own(*arguments, **keywords)
        if kernel is None and _call.only_looks:
            raise _Missed(signature.bind(*arguments, **keywords).arguments)
        return kernel

    def missing_files(self: Any, cache_path: str) -> Any:
        # TileLang asks this about a new entry before other processes can see it, or put theirs in its place.
        if _call.compile and os.path.dirname(cache_path) == self._get_staging_root():
            with TILELANG.left_alone_on_failure():
                _call.compile.files = {path.name: path.read_bytes() for path in Path(cache_path).iterdir()}
        return find_missing(self, cache_path)

    def load_binary(*arguments: object, **keywords: object) -> Any:
        cubin = load_cubin(*arguments, **keywords)
        if _call.compile:
            _call.compile.has_fresh_cubin = cubin is None or _call.compile.mark_of(cubin) in _fresh_cubins
        return cubin

    def save_binary(key: str, compile_format: str, data: bytes) -> Any:
        if _call.compile:
            _fresh_cubins.add(_call.compile.mark_of(data))
        return save_cubin(key, compile_format, data)

    kernels.cached, kernels._load_kernel_from_disk = cached, load_kernel_from_disk
    kernels._get_missing_complete_cache_files = missing_files
    cubins.load, cubins.save = staticmethod(load_binary), staticmethod(save_binary)
    for caller in callers:
        vars(caller)["subprocess"] = _Subprocess()
