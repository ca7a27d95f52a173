"""The values that callers give and get. They hold no handle, so they can be pickled."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypedDict, Union

from ._errors import Error

Text = Union[str, bytes]
Path = Union[str, bytes, "os.PathLike[str]"]
Output = Literal["cubin", "ptx", "ltoir"]


class Settings(TypedDict, total=False):
    """The keyword arguments of a source. `Source` explains them."""

    name: Path
    arch: str | Sequence[str] | None
    options: Sequence[str]
    name_expressions: Sequence[str]
    headers: Mapping[str, Text] | None
    emit: Output | None
    toolkit_includes: bool
    standard_headers: bool
    toolkit: Path | None
    driver: str | None
    paths: Literal["auto", "portable", "exact"] | None


@dataclass
class Source:
    """Says what to compile.

    Attributes:
        text: The CUDA C++ source.
        name: The program's name. Its folder is searched for "quoted" includes.
        arch: An architecture such as "sm_90", or a list of them, which gives a fatbin. The default is that
            of the current GPU.
        options: Options for NVRTC, one in each string.
        name_expressions: Templates to instantiate, and other names whose lowered names are wanted.
        headers: In-memory headers, by name.
        emit: "ptx" gives PTX as well as the cubin. "ltoir" gives LTO-IR in its place, for a link.
        toolkit_includes: Whether to add the toolkit's include folders, as for <cuda_fp16.h>.
        standard_headers: Whether to add those, and to offer <cstdint> and its kin through libcu++.
        toolkit: The toolkit's folder. The default is the one that pip or conda has installed for this Python,
            else one that the process has loaded, else $CUDA_HOME, else the daemon's choice.
        driver: The CUDA version of the driver that will load the code. The default is this machine's.
        paths: Whether the compiler sees the real names of folders. The default is $KCACHE_PATHS, or "auto".
    """

    text: Text
    name: Path = ""
    arch: str | Sequence[str] | None = None
    options: Sequence[str] = ()
    name_expressions: Sequence[str] = ()
    headers: Mapping[str, Text] | None = None
    emit: Output | None = None
    toolkit_includes: bool = False
    standard_headers: bool = False
    toolkit: Path | None = None
    driver: str | None = None
    paths: Literal["auto", "portable", "exact"] | None = None


@dataclass
class Program:
    """The result of a compile or a link. An output that was not made is empty.

    Attributes:
        served: "hit", "compiled", "joined" if the compile was shared with another caller, or "local" if it
            ran in this process.
        key: The entry's key, as cachectl takes it. It is empty for a fatbin, or if no daemon was used.
        lowered_names: The symbol of each name expression.
        error: Why there is no code. Only `compile_all` returns a program that has one.
    """

    served: str
    key: str
    log: str
    cubin: bytes = field(default=b"", repr=False)
    ptx: str = field(default="", repr=False)
    ltoir: bytes = field(default=b"", repr=False)
    fatbin: bytes = field(default=b"", repr=False)
    lowered_names: dict[str, str] = field(default_factory=dict)
    error: Error | None = None

    @property
    def ok(self) -> bool:
        return self.error is None
