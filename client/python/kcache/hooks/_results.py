"""Caches one call of a framework's compiler, whose result the hook can save as files and load again."""

from __future__ import annotations

import contextlib
import json
import os
import threading
import time
import zlib
from collections.abc import Callable, Mapping
from typing import TypeVar

from .._supplied import Build
from ._framework import Framework
from ._sharing import Files, Unshared

Result = TypeVar("Result")

# A refresh does not compare a file whose name ends so, because it differs between equal compiles.
VARYING = ".varying"
_SEAL = f"seal{VARYING}"
# An entry's own time includes that of saving the result, which a plain run does not spend.
_SECONDS = f"seconds{VARYING}"


def _seal(key: Mapping[str, str], files: Files) -> bytes:
    """Ties the files to their key. A compiler's own loader may crash on bad bytes, or not look at them."""
    check = zlib.crc32(json.dumps([key, {name: len(files[name]) for name in files}], sort_keys=True).encode())
    for name in sorted(files):
        check = zlib.crc32(files[name], check)
    return b"%08x" % check


def sealed(key: Mapping[str, str], files: Files) -> Files:
    return {**files, _SEAL: _seal(key, files)}


def unsealed(key: Mapping[str, str], stored: Files) -> Files:
    files = dict(stored)
    if files.pop(_SEAL, None) != _seal(key, files):
        raise Unshared("it was damaged, or stored by something else")
    return files


def _store(framework: Framework, turn: Build, key: Mapping[str, str], files: Files) -> None:
    with contextlib.closing(turn), framework.left_alone_on_failure():
        turn.finish(sealed(key, files))


def load_or_build(
    framework: Framework,
    key: Mapping[str, str],
    name: str,
    *,
    build: Callable[[], Result],
    save: Callable[[Result], Files],
    load: Callable[[Files], Result],
    wait: bool = True,
    in_background: bool = False,
) -> Result:
    """Returns what `load` makes of a hit, or else what `build` returns.

    What `build` raises passes on. If `load` raises, the result is built and replaces the entry. If `save`
    raises, nothing is stored. The summary gives the cause of either. With `in_background`, it returns once
    `save` has, and Python waits for the daemon only when it exits.
    """
    turn = None
    with contextlib.ExitStack() as turns:

        def begin(replace: bool) -> Build:
            begun = Build(framework.package, key, name, wait and not replace, replace)
            return turns.enter_context(contextlib.closing(begun))

        with framework.left_alone_on_failure():
            found = begin(replace=False)
            if found.is_done():
                with framework.failure_noted(f"kcache has replaced an entry of {framework.title}'s"):
                    started = time.monotonic()
                    files = unsealed(key, found.files())
                    seconds = float(files.pop(_SECONDS, 0))
                    result = load(files)
                    framework.amend(time.monotonic() - started, seconds)
                    return result
                framework.retract("hit")
                found = begin(replace=True)
            turn = found
            framework.report("building", process=os.getpid())
        if turn is None:
            framework.note_compile()
            return build()
        started = time.monotonic()
        result = build()
        took = {_SECONDS: b"%.3f" % (time.monotonic() - started)}
        with framework.left_alone_on_failure():
            arguments = (framework, turn, key, {**save(result), **took})
            if in_background and threading.main_thread().is_alive():
                turns.pop_all()
                threading.Thread(target=_store, args=arguments, name="kcache-store", daemon=False).start()
            else:
                _store(*arguments)
        return result
