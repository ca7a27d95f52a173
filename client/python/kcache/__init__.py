"""Compiles CUDA kernels through kcache, and puts other libraries' compiles under it.

Every function may be called from any thread, and on both sides of a fork. A personal daemon is started if
none is running. If no daemon can be used, the compile runs in this process.
"""

from ._compiling import Pending, compile, compile_all, link, start
from ._enabling import enable
from ._errors import Error
from ._library import version as _version
from ._reports import Counters, counters, stats
from ._supplied import get, get_all, get_many, get_or_build, put
from ._values import Program, Source

__version__: str = _version()

__all__ = [
    "Counters",
    "Error",
    "Pending",
    "Program",
    "Source",
    "compile",
    "compile_all",
    "counters",
    "enable",
    "get",
    "get_all",
    "get_many",
    "get_or_build",
    "link",
    "put",
    "start",
    "stats",
]
