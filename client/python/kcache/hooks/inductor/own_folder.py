"""Finds Inductor's folder, and knows what in it kcache can vouch for.

A graph's entry holds its Triton kernels, and AOTAutograd's is built on those of its graphs. Either may have
come from the folder, whose keys leave things out. So a process marks what it has built or fetched.
A mark is a digest of the content and of kcache's key for it, so it never becomes stale itself.
"""

from __future__ import annotations

import hashlib
import os
import sys
from collections.abc import Iterable
from typing import Any

from .._sharing import Unshared, digest_of, write_whole

_MARKS = "kcache-marks"
_STALE = "was built with {} from Inductor's own folder, which may be stale. Run once with that folder empty"


def own_folder() -> str:
    """Looks it up each time, because a program may move it while it runs."""
    return str(sys.modules["torch._inductor.runtime.runtime_utils"].cache_dir())


def write_file(path: str, content: bytes) -> None:
    folder, name = os.path.split(path)
    os.makedirs(folder, exist_ok=True)
    write_whole(folder, name, content)


def leave_marks(marks: Iterable[str]) -> None:
    with open(os.path.join(own_folder(), _MARKS), "ab", buffering=0) as file:
        file.write("".join(f"{mark}\n" for mark in marks).encode())


def marks_left() -> set[str]:
    try:
        with open(os.path.join(own_folder(), _MARKS), errors="replace") as file:
            return set(file.read().split())
    except FileNotFoundError:
        return set()


def stale(what: str) -> Unshared:
    return Unshared("a graph " + _STALE.format(what))


def vouch_for_kernels(graph: Any, triton: str, started: float) -> list[str]:
    """Returns the marks of the Triton kernels in a graph whose compile has begun at that time.

    Workers compile the kernels, so only the time of a kernel's files says that it is new.
    """
    kernel_folder = sys.modules["torch._inductor.runtime.runtime_utils"].triton_cache_dir
    new: list[str] = []
    old: list[str] = []
    for kernel in graph._triton_bundle.kernel_artifacts if graph._triton_bundle else ():
        for file in kernel.artifacts:
            if not file.filename.endswith(".json"):
                mark = digest_of(f"{triton} {hashlib.sha256(file.payload).hexdigest()}")
                path = os.path.join(kernel_folder(kernel.device), kernel.kernel_hash, file.filename)
                (new if os.path.getmtime(path) >= started else old).append(mark)
    leave_marks(new)
    if old and not marks_left().issuperset(old):
        raise stale("a Triton kernel")
    return new + old
