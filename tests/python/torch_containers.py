"""Runs jobs with the real PyTorch. TORCH_RELEASE names the folders of .cache that have another release."""

import json
import os
import tempfile
from pathlib import Path

from new_containers import Containers
from support import CHECKOUT

RELEASE, *NEEDED = os.environ.get("TORCH_RELEASE", "torch").split()


def _results_in(printed):
    # Some releases of Gloo print a greeting.
    return json.loads(printed.splitlines()[-1])


class Torch(Containers):
    """A job is a script that sets `results`."""

    def __init__(self, folder, **variables):
        super().__init__(RELEASE, folder, TORCHINDUCTOR_COMPILE_THREADS="1", **variables)
        for folder in ("tests/frameworks", *(f".cache/{name}" for name in NEEDED)):
            self.variables["PYTHONPATH"] += f":{CHECKOUT / folder}"

    def run(self, script, launcher=(), **variables):
        prelude = "import json, os, sys, torch\nfrom inductor_runs import *\nresults = {}\n"
        return super().run(f"{prelude}{script}\nprint(json.dumps(results))", launcher, **variables)

    def plain(self, script, **variables):
        return _results_in(super().plain(script, **variables))

    def summarised(self, script, launcher=("--",), **variables):
        printed, summary = super().summarised(script, launcher, **variables)
        return _results_in(printed), summary

    def edits(self, changed, unrelated=""):
        """Returns a line that puts a version of the module `edits` on a job's path."""
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        slope = 9.0 if changed else 8.0
        (folder / "edits.py").write_text(
            f"{unrelated}CHANGED = {changed}\ndef slope():\n    return {slope}\n"
        )
        return f"sys.path.insert(0, {str(folder)!r})\n"


def values_in(results):
    return {name: result["values"] for name, result in results.items()}


def compiled_in(results):
    """Returns the lowest level at which each job has compiled, for those that have."""
    return {name: result["compiled"] for name, result in results.items() if result["compiled"] != "nothing"}
