"""Shares what Triton's own cache folder lacks: kernels, launchers and the results of autotuning.

Triton's folder is always asked first, and gets every file, because Triton and Inductor read them by path.
Whatever goes wrong here, Triton goes on as if its folder had missed.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import inspect
import json
import os
import shutil
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

from ._supplied import Build
from ._triton_hook import note, write_to_run
from ._triton_leases import WatchedBuild

# These are the methods of Triton's FileCacheManager that are overridden, with their parameters.
_INTERFACE = {
    "get_file": ["self", "filename"],
    "put": ["self", "data", "filename", "binary"],
    "get_group": ["self", "filename"],
    "put_group": ["self", "filename", "group"],
}

# With these, a user wants to watch the compile or to change its result, and Triton's key does not say so.
_DEBUGGING = (
    "LLVM_IR_ENABLE_DUMP",
    "MLIR_ENABLE_DUMP",
    "NVPTX_ENABLE_DUMP",
    "TRITON_ALWAYS_COMPILE",
    "TRITON_DUMP_PTXAS_LOG",
    "TRITON_KERNEL_DUMP",
    "TRITON_KERNEL_OVERRIDE",
    "USE_IR_LOC",
)
# These change what the C compiler makes of a launcher.
_C_VARIABLES = ("CPATH", "CPLUS_INCLUDE_PATH", "C_INCLUDE_PATH", "LD_RUN_PATH", "LIBRARY_PATH")


def _is_set(variable: str) -> bool:
    return os.environ.get(variable, "").lower() not in ("", "0", "false", "n", "no", "off")


def _check_settings() -> None:
    """Raises if Triton is set up in a way that its key does not cover."""
    for variable in filter(_is_set, _DEBUGGING):
        raise RuntimeError(f"{variable} is set")
    # From Triton 3.4 on, a program can also use knobs. They set the variables, unless it turns that off.
    knobs = sys.modules.get("triton.knobs")
    if not getattr(knobs, "propagate_env", True):
        raise RuntimeError("triton.knobs.propagate_env is off")
    if getattr(getattr(knobs, "build", None), "impl", None):
        raise RuntimeError("triton.knobs.build.impl is set")


def _compiler(variable: str, *defaults: str) -> list[str]:
    """Returns the path and a digest of the compiler that Triton will choose, or nothing if there is none."""
    names = [os.environ[variable]] if variable in os.environ else defaults
    for path in filter(None, map(shutil.which, names)):
        return [path, hashlib.sha256(Path(path).read_bytes()).hexdigest()]
    return []


def _host() -> list[object]:
    """Describes what a launcher is built for and with. Triton's key leaves that out."""
    return [
        sys.modules["triton"].__version__,
        sysconfig.get_config_var("EXT_SUFFIX"),
        os.confstr("CS_GNU_LIBC_VERSION"),
        _compiler("CC", "gcc", "clang"),
        _compiler("CXX", "g++", "clang++"),
        [os.environ.get(variable) for variable in _C_VARIABLES],
    ]


def _kind_of_gpu() -> list[object]:
    """Tells apart GPUs of one architecture, which Triton's key does not. They have other best configs."""
    driver = sys.modules["triton.runtime"].driver.active
    properties = driver.utils.get_device_properties(driver.get_current_device())
    return [str(driver.get_current_target()), sorted(properties.items())]


def _write(folder: str, name: str, content: bytes) -> str:
    """Makes the file appear whole. Triton's put() does too, but makes and removes a folder for each file."""
    draft, path = os.path.join(folder, f"tmp.{os.urandom(16).hex()}"), os.path.join(folder, name)
    with open(draft, "xb") as file:
        file.write(content)
    os.replace(draft, path)
    return path


@contextlib.contextmanager
def _failure_noted() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        note(f"kcache has left some of Triton's work to Triton: {error}")


@functools.cache
def _sharing_class(base: Any) -> type:
    for method, parameters in _INTERFACE.items():
        if list(inspect.signature(getattr(base, method)).parameters) != parameters:
            raise TypeError(f"its {method}() has other parameters")

    class SharingCacheManager(base):  # type: ignore[misc]
        """Triton makes one for each key, and uses it on one thread."""

        # This is the file that Triton has asked for and is now making, with the build that waits for it.
        _awaited: tuple[str, WatchedBuild] | None = None

        def __reduce__(self) -> tuple[object, ...]:
            # This class has no name that pickle could import, so a copy is one of Triton's own.
            state = {name: value for name, value in vars(self).items() if name != "_awaited"}
            return base, (self.key,), state

        def get_group(self, filename: str) -> Any:
            group = super().get_group(filename)
            if group:
                return group
            with _failure_noted():
                details = [_is_set("TRITON_STORE_BINARY_ONLY")]
                paths = self._fetch(filename, filename.removesuffix(".json"), details, sys._getframe(1))
                if paths is not None:
                    super().put_group(filename, paths)
                    return paths
            return group

        def put_group(self, filename: str, group: dict[str, str]) -> Any:
            written = super().put_group(filename, group)
            with _failure_noted(), self._take_build(filename) as build:
                if build is None:
                    return written
                if json.loads(Path(group[filename]).read_bytes()).get("ir_override"):
                    raise RuntimeError(
                        "a kernel has the option ir_override, whose file is not in Triton's key"
                    )
                build.finish({name: Path(path).read_bytes() for name, path in group.items()})
            return written

        def get_file(self, filename: str) -> Any:
            path = super().get_file(filename)
            if path is not None or self._awaited is not None:
                return path
            with _failure_noted():
                paths = None
                if filename.endswith(".so"):
                    paths = self._fetch(filename, filename, _host(), sys._getframe(1))
                elif filename.endswith(".autotune.json"):
                    # A kernel that is being timed may need the other ranks to run it too, so none may wait.
                    name = filename.removesuffix(".json")
                    paths = self._fetch(filename, name, _kind_of_gpu(), sys._getframe(1), wait=False)
                if paths is not None:
                    return paths[filename]
            return None

        def put(self, data: object, filename: str, binary: bool = True) -> Any:
            path = super().put(data, filename, binary)
            if filename.endswith((".so", ".autotune.json")):
                with _failure_noted(), self._take_build(filename) as build:
                    if build is not None:
                        build.finish({filename: Path(path).read_bytes()})
            return path

        def _fetch(
            self, filename: str, name: str, details: list[Any], caller: FrameType, wait: bool = True
        ) -> dict[str, str] | None:
            """Writes a hit to Triton's folder, and returns its paths. On a miss, Triton is to build."""
            _check_settings()
            build = Build("triton", json.dumps([self.key, filename, *details]), name, wait)
            if not build.is_done():
                write_to_run(f"triton-{os.getpid()}")
                self._awaited = (filename, WatchedBuild(build, caller))
                return None
            with contextlib.closing(build):
                files = build.files()
            if filename not in files:
                raise RuntimeError(f"the entry for {name} is damaged: it lacks {filename}")
            return {each: _write(self.cache_dir, each, content) for each, content in files.items()}

        def _take_build(self, filename: str) -> contextlib.AbstractContextManager[Build | None]:
            if self._awaited is None or self._awaited[0] != filename:
                return contextlib.nullcontext()
            build = self._awaited[1].take()
            self._awaited = None
            return contextlib.closing(build) if build is not None else contextlib.nullcontext()

    return SharingCacheManager


def share(manager: Any, cache: ModuleType) -> None:
    """Makes a new manager of Triton's use kcache, unless the program has chosen its class."""
    kind: Any = type(manager)
    if kind is cache.FileCacheManager:
        manager.__class__ = _sharing_class(cache.FileCacheManager)
    else:
        name = f"{kind.__module__}:{kind.__name__}"
        note(f"Triton's cache manager is the program's own, {name}, and stays in charge")
