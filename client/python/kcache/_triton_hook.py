"""Puts kcache's manager in place of Triton's default one, whenever Triton is imported.

It does not set TRITON_CACHE_MANAGER. A child that runs without the hook would fail to import the class, and
PyTorch turns features off when that variable is set.

Every Python under "cachectl run" imports this file, so it imports as little as it can.
"""

from __future__ import annotations

import os
import sys

from ._program_errors import is_programs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

_CACHE_MODULE = "triton.runtime.cache"
_noted: set[str] = set()


def write_to_run(file: str, text: str = "") -> None:
    """Appends to one of the files that client/process/run_report.hpp describes."""
    folder = os.environ.get("KCACHE_RUN_FOLDER")
    if not folder:
        return
    try:
        with open(os.path.join(folder, file), "a", encoding="ascii") as opened:
            opened.write(text)
    except OSError as error:
        # The run may have ended before this process.
        if is_programs(error):
            raise


def note(text: str) -> None:
    """Tells the summary, once, why some of Triton's compiles are left alone."""
    if text not in _noted:
        _noted.add(text)
        write_to_run("events", f"note 0 triton {text[:512].encode('unicode_escape').decode()}\n")


def _wrap(cache: ModuleType) -> None:
    original: Any = getattr(cache, "get_cache_manager", None)
    if hasattr(original, "is_kcache_hook"):
        return
    if original is None:
        note("kcache does not know this Triton: it has no get_cache_manager()")
        return

    def get_cache_manager(*arguments: object, **keywords: object) -> object:
        manager = original(*arguments, **keywords)
        try:
            from . import _triton

            _triton.share(manager, cache)
        except Exception as error:
            if is_programs(error):
                raise
            note(f"kcache cannot work with this Triton: {error}")
        return manager

    vars(get_cache_manager)["is_kcache_hook"] = True
    # Triton's modules import the function by name, so those that are loaded have their own reference.
    for name, module in list(sys.modules.items()):
        if (
            name.partition(".")[0] == "triton"
            and getattr(module, "__dict__", {}).get("get_cache_manager") is original
        ):
            vars(module)["get_cache_manager"] = get_cache_manager


class _Finder:
    """Lies on sys.meta_path, and calls _wrap() as soon as Triton's module for caching has been loaded."""

    is_kcache_hook = True
    # Another finder may ask all the others too, and so call this one again.
    _is_searching = False

    def find_spec(self, name: str, path: Any = None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != _CACHE_MODULE or self._is_searching:
            return None
        self._is_searching = True
        try:
            finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        finally:
            self._is_searching = False
        loader: Any = spec.loader if spec is not None else None
        # Only a loader that serves this module alone may be changed.
        if getattr(loader, "name", None) == name:
            execute = loader.exec_module

            def execute_and_wrap(module: ModuleType) -> None:
                execute(module)
                _wrap(module)

            loader.exec_module = execute_and_wrap
        return spec


def install() -> None:
    """Works before or after Triton is imported, and may be called again."""
    if _CACHE_MODULE in sys.modules:
        _wrap(sys.modules[_CACHE_MODULE])
    elif not any(hasattr(finder, "is_kcache_hook") for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder())
