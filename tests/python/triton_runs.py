"""Runs the real Triton, in a Python that has not installed kcache. Each run has an empty TRITON_CACHE_DIR, as
it would in a new container.
"""

import json
import tempfile
import textwrap
import uuid
from pathlib import Path

import pytest
from support import CACHECTL, CHECKOUT, run

ONE_KERNEL = "print(compile_kernel(scale, 256).asm['cubin'].hex())"
TWO_KERNELS = "print([compile_kernel(*kernel).asm['cubin'].hex() for kernel in KERNELS[:2]])"

both_releases = pytest.mark.parametrize("triton", ["triton", "triton-old"], indirect=True)
all_releases = pytest.mark.parametrize("triton", ["triton", "triton-3.6", "triton-old"], indirect=True)


class Triton:
    """Runs scripts with one release of Triton, in a scope that no other test uses."""

    def __init__(self, release, folder):
        self.python = CHECKOUT / ".cache" / release / "interpreter"
        self.release = release
        self.folder = folder
        self.prelude = "import os, sys, triton\nfrom triton_kernels import *\n"
        self.environment = {
            "PYTHONPATH": f"{self.python.parent}:{CHECKOUT}/tests/frameworks",
            "KCACHE_SCOPE": uuid.uuid4().hex,
        }

    def run(self, script, launcher=(), **variables):
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        (folder / "job.py").write_text(self.prelude + textwrap.dedent(script))
        environment = {**self.environment, "TRITON_CACHE_DIR": str(folder / "cache"), **variables}
        return run(*launcher, self.python, folder / "job.py", environment=environment)

    def cached(self, script, launcher=("--",), **variables):
        """Returns what the script prints, and the summary."""
        done = self.run(script, [CACHECTL, "--json", "run", "--summary", *launcher], **variables)
        return done.stdout, json.loads(done.stderr[done.stderr.rfind("\n{") + 1 :])

    def counts(self, script, **variables):
        return counts_in(self.cached(script, **variables)[1])


def counts_in(summary):
    return {
        name: summary[name]
        for name in ("hits", "misses", "joined", "bypassed", "uncovered", "notes")
        if summary[name]
    }
