"""Reports the counters of this process and of the daemon."""

from __future__ import annotations

import ctypes
from dataclasses import dataclass

from . import _clients, _library

_REASONS = ("unreachable", "unknown_toolkit", "busy", "over_limit", "unsupported", "disabled")


class _PlainCounters(ctypes.Structure):
    _fields_ = [("size", ctypes.c_size_t)] + [
        (name, ctypes.c_uint64)
        for name in (
            "hits",
            "compiled",
            "joined",
            "local",
            "memo_hits",
            "failed",
            "saved_milliseconds",
            *_REASONS,
        )
    ]


@dataclass(frozen=True)
class Counters:
    """Counts the compiles and links of this process, and after `enable` those of other libraries in it.

    Attributes:
        hits: The daemon had the result.
        misses: The daemon compiled it.
        joined: The daemon was compiling it for another caller already.
        bypassed: It was compiled in this process.
        bypasses: The number of those for each reason that has occurred, such as "unreachable".
        failed: The request gave no code, however it was served.
        saved_milliseconds: The time that the hits took when they were first compiled.
    """

    hits: int
    misses: int
    joined: int
    bypassed: int
    bypasses: dict[str, int]
    failed: int
    saved_milliseconds: int


def counters() -> Counters:
    """Returns this process's counters. A forked child starts with those of its parent."""
    plain = _PlainCounters(size=ctypes.sizeof(_PlainCounters))
    _library.check(_library.get_counters(ctypes.byref(plain)))
    bypasses = {reason: getattr(plain, reason) for reason in _REASONS if getattr(plain, reason)}
    return Counters(
        plain.hits,
        plain.compiled,
        plain.joined,
        plain.local,
        bypasses,
        plain.failed,
        plain.saved_milliseconds,
    )


def stats() -> dict[str, int]:
    """Returns the daemon's counters, under the names that "cachectl stats --json" gives them."""
    report = ctypes.c_void_p()
    try:
        _library.check(_clients.call(_library.get_stats, ctypes.byref(report)))
        return {
            _library.text_of(_library.report_name(report, row)): int(_library.report_value(report, row))
            for row in range(_library.report_size(report))
        }
    finally:
        _library.report_release(report)
