"""Has the checks, the digests and the writing of files that a hook needs to share a framework's results."""

from __future__ import annotations

import functools
import hashlib
import inspect
import os

# The head of a library or a program has its build's id and its exports. The whole can have 100 MB.
HEAD_BYTES = 1 << 20
# client/preload/compiler_programs.c does not cache the run of a compiler that has this variable.
FOR_HOOK = "KCACHE_RUN_FOR_HOOK"

Files = dict[str, bytes]


class Unshared(Exception):
    """Says why a result is left to the framework."""


def check_parameters(owner: object, **functions: list[str]) -> None:
    """Raises Unshared unless each named function of the module or class has exactly these parameters."""
    for name, parameters in functions.items():
        if list(inspect.signature(getattr(owner, name)).parameters) != parameters:
            raise Unshared(f"its {name}() has other parameters")


def digest_of(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()


@functools.lru_cache(maxsize=64)
def _digest_of_file(path: str, limit: int, version: object) -> str:
    with open(path, "rb") as file:
        return hashlib.sha256(file.read(limit)).hexdigest()


def content_of(path: str, limit: int = -1) -> str | None:
    """Returns a file's size and a digest of its first `limit` bytes, or None if there is no such file."""
    if not os.path.isfile(path):
        return None
    status = os.stat(path)
    version = (status.st_ino, status.st_size, status.st_ctime_ns)
    return f"{status.st_size} {_digest_of_file(path, limit, version)}"


def write_whole(folder: str, name: str, content: bytes) -> str:
    """Makes the file appear whole, and returns its path."""
    draft, path = os.path.join(folder, f"tmp.{os.urandom(16).hex()}"), os.path.join(folder, name)
    with open(draft, "xb") as file:
        file.write(content)
    os.replace(draft, path)
    return path
