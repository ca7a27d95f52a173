"""Says where a process runs: on which kind of processor, and whether as one of several ranks."""

from __future__ import annotations

import functools
import itertools
import os
import sys

# These are x86's fields, and then Arm's. A compiler chooses instructions by the one and tunes by the other.
_PROCESSOR_FIELDS = (
    *("vendor_id", "cpu family", "model", "flags"),
    *("CPU implementer", "CPU architecture", "CPU part", "Features"),
)
# Launchers give the number of a job's processes in these.
_RANK_COUNTS = ("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")


@functools.cache
def processor() -> str:
    """Describes what a compiler finds out when it makes code for this machine's processor."""
    with open("/proc/cpuinfo") as file:
        first = [line.partition(":") for line in itertools.takewhile(str.strip, file)]
    fields = [value.strip() for name, _, value in first if name.strip() in _PROCESSOR_FIELDS]
    return " ".join([os.uname().machine, *fields])


def is_one_of_several_ranks() -> bool:
    if any(os.environ.get(name, "") not in ("", "1") for name in _RANK_COUNTS):
        return True
    torch = sys.modules.get("torch.distributed")
    if torch is not None and torch.is_available() and torch.is_initialized() and torch.get_world_size() > 1:
        return True
    jax = getattr(sys.modules.get("jax._src.distributed"), "global_state", None)
    return (getattr(jax, "num_processes", None) or 1) > 1
