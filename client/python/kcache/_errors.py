"""The exception that the module raises when kcache reports a failure."""

from __future__ import annotations

# The names are in the order of kcache_status.
_CODES = (
    "ok invalid_argument compile_failed not_found unreachable declined compiler_crashed timed_out "
    "out_of_memory no_gpu driver_failed internal cancelled"
).split()


class Error(Exception):
    """A compile, a link or a call to the daemon has failed.

    `code` names the kind of failure, such as "compile_failed", "invalid_argument" or "unreachable". `log` is
    the compiler's log, which is empty if the compiler did not run.
    """

    def __init__(self, message: str, code: str = "internal", log: str = "") -> None:
        super().__init__(message)
        self.code = code
        self.log = log


def code_of(status: int) -> str:
    return _CODES[status] if status < len(_CODES) else "internal"
