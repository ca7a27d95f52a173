"""Compares the time that the summary says a job has saved with the time that it has gained.

Each job of whole_jobs.py runs without kcache, with an empty store, and warm, in three new containers. The
target is that the two times are within 30% of each other.
"""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path

from whole_jobs import CANNOT_RUN, HERE, JOBS, CannotRun, empty_daemon, run_job

TOLERANCE = 0.3


def measure(job, options):
    """Returns the seconds that the warm run has gained, and those that its summary claims."""
    with tempfile.TemporaryDirectory(prefix="kcache-jobs-") as path:
        top = Path(path)
        cold, _ = run_job(job, options, top / "cold")
        launcher = ["sh", "-c", '"$@" 2>summary', "sh", options.cachectl, "--json", "run", "--summary", "--"]
        with empty_daemon(options.cachectl, top) as variables:
            run_job(job, options, top / "empty", launcher, variables)
            warm, _ = run_job(job, options, top / "warm", launcher, variables)
        said = "\n" + (top / "warm/summary").read_text()
    return cold - warm, json.loads(said[said.rindex("\n{") :])["saved_milliseconds"] / 1000


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"the default is all of {', '.join(JOBS)}")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--size", choices=["tiny", "small", "full"], default="small")
    parser.add_argument("--cachectl", type=os.path.abspath, default=HERE.parents[1] / "build/bin/cachectl")
    parser.add_argument("--this-python", action="store_true", help="ignore the packages in .cache")
    parser.add_argument("--strict", action="store_true", help="fail if the target is missed")
    options = parser.parse_args()
    for name in set(options.jobs) - set(JOBS):
        parser.error(f"there is no job {name}")

    met = []
    for name in options.jobs or JOBS:
        try:
            gained, claimed = measure(JOBS[name], options)
        except CannotRun as reason:
            print(f"{name}: {reason}", flush=True)
            continue
        met.append(abs(claimed - gained) <= TOLERANCE * gained)
        verdict = f"within {TOLERANCE:.0%}: {'met' if met[-1] else 'MISSED'}"
        print(f"{name}: gained {gained:.2f} s, claimed {claimed:.2f} s ({verdict})", flush=True)
    sys.exit(options.strict and not all(met) if met else CANNOT_RUN)


if __name__ == "__main__":
    main()
