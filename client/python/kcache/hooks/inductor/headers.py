"""Describes the headers of Inductor's C++, which its own keys leave out.

All of a job's kernels include the same few, so the compiler lists what they reach only once. That list is an
entry too, which depends on each of its files. A hit therefore starts no compiler.
"""

from __future__ import annotations

import functools
import re
import shlex
import subprocess

from ..._supplied import get_or_build
from .._sharing import Unshared, content_of, digest_of
from . import TORCH


@functools.cache
def _digest(command: tuple[str, ...], includes: str, compiler: str) -> str:
    paths: list[str] = []

    def describe() -> dict[str, bytes]:
        # With -MG, a header that only another system would include is no error.
        listing = subprocess.run(
            [*command, "-w", "-M", "-MG", "-x", "c++", "-"], input=includes, capture_output=True, text=True
        )
        if listing.returncode != 0:
            raise Unshared(f"the C++ compiler cannot list a kernel's headers: {listing.stderr.strip()}")
        paths.extend(path for path in shlex.split(listing.stdout.replace("\\\n", " "))[1:] if "/" in path)
        return {"digest": digest_of(str([(path, content_of(path)) for path in paths])).encode()}

    key = {"includes": includes, "command": shlex.join(command), "C++ compiler": compiler}
    files = get_or_build(TORCH.package, key, describe, name="headers", depends_on=paths)
    # A run without kcache lists no headers.
    TORCH.retract()
    return files["digest"].decode()


def headers_of(source: str, arguments: list[str], compiler: str) -> str:
    """The arguments are the compiler and its flags, without the source and the output."""
    includes = re.findall(r"(?m)^\s*#\s*include\b.*$", source)
    command = tuple(argument for argument in arguments if argument != "-c")
    return _digest(command, "\n".join(dict.fromkeys(map(str.strip, includes))), compiler)
