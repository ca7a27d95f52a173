"""Gets and puts sealed entries.

None of this waits for another process's build. Ranks that waited for each other's compiles could hang, and
those that share Inductor's folder already take turns through its locks.
"""

from __future__ import annotations

from collections.abc import Mapping

from ... import _supplied
from .._results import sealed, unsealed
from .._sharing import Files
from . import TORCH

Key = Mapping[str, str]

# A change to what an entry holds, or to what a key leaves out, needs a new number.
_FORMAT = {"format": "3"}

# This says whether the graph that was looked up last has come from kcache.
is_graph_served = False


def set_aside() -> None:
    """Tells the summary that a hit has saved nothing."""
    TORCH.retract("hit")


def fetch_all(key: Key, name: str) -> dict[str, Files]:
    """Returns the entries by their labels. One that is not what was stored under this key has no files."""
    key = {**_FORMAT, **key}
    entries: dict[str, Files] = {}
    for label, files in _supplied.get_all(TORCH.package, key, name=name).items():
        entries[label] = {}
        with TORCH.failure_noted("kcache has replaced an entry of PyTorch's"):
            entries[label] = unsealed(key, files)
    return entries


def fetch(key: Key, name: str) -> Files:
    """Returns no files on a miss."""
    entries = fetch_all(key, name)
    if entries and not entries.get(""):
        set_aside()
    return entries.get("", {})


def fetch_part_of_graph(key: Key, name: str) -> Files:
    """The time that a graph's hit has saved includes that of its parts."""
    files = fetch(key, name)
    if files and is_graph_served:
        TORCH.retract()
    return files


def publish(key: Key, name: str, files: Files, seconds: float, label: str = "") -> None:
    """Replaces what is there, as a process only builds what it could not use."""
    key = {**_FORMAT, **key}
    _supplied.put(
        TORCH.package, key, sealed(key, files), name=name, label=label, replace=True, seconds=seconds
    )
