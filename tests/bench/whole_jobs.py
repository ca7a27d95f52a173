"""Times whole jobs in new containers, with and without kcache, and compares the ratios with their targets.

A container is an empty home and an empty temporary folder. Each job has these runs:

    cold    without kcache, in a new container
    own     without kcache, in a container whose own caches are warm
    empty   under "cachectl run" with an empty store, in a new container
    warm    under "cachectl run" again, in another new container

A job is a script in jobs/. It takes its arguments, a device and a size, and prints as its last line
{"seconds": its wait for its first results, "values": some of those results}. It exits with 77 if it cannot
run here. So does this script if no job could. Otherwise it fails only if a job fails or gives other values
than in the cold run, or if --strict is given and a target is missed.
"""

import argparse
import contextlib
import json
import math
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

CANNOT_RUN = 77
HERE = Path(__file__).resolve().parent
FETCHED = HERE.parents[1] / ".cache"
# These would lead a framework to a cache outside its container.
OWN_CACHES = (
    "CCACHE_DIR CUDA_CACHE_PATH JAX_COMPILATION_CACHE_DIR TORCHINDUCTOR_CACHE_DIR TRITON_CACHE_DIR".split()
)


@dataclass
class Target:
    """The run `run` may take `ratio` times as long as the run `base`, and `slack` seconds more."""

    run: str
    base: str
    ratio: float
    slack: float = 0.0

    def is_met(self, seconds):
        return seconds[self.run] <= self.ratio * seconds[self.base] + self.slack

    def describe(self, seconds):
        limit = f"{self.ratio:g}" + (f" and {self.slack:g} s" if self.slack else "")
        verdict = "met" if self.is_met(seconds) else "MISSED"
        measured = seconds[self.run] / seconds[self.base]
        return f"{self.run}/{self.base} {measured:.2f} (at most {limit}: {verdict})"


AS_OWN_CACHE = Target("warm", "own", 1.15, 0.3)
CHEAP_WHEN_EMPTY = Target("empty", "cold", 1.1)


@dataclass
class Job:
    script: str
    arguments: list
    # These folders of .cache have the job's packages. Without them, the job uses those of this Python.
    packages: list
    targets: list = field(default_factory=lambda: [AS_OWN_CACHE, CHEAP_WHEN_EMPTY])
    # These turn on a cache that is off by default, for the run "own". "{home}" is the container's home.
    own_cache: dict = field(default_factory=dict)
    # A job has no run "own" if it has no cache of its own, or if that run is long and no target needs it.
    times_own_cache: bool = True


TORCH = ["torch", "transformers"]
JAX_CACHE = {"JAX_COMPILATION_CACHE_DIR": "{home}/jax"}
KERNEL_LANGUAGE = [AS_OWN_CACHE, Target("empty", "cold", 1.15)]
JOBS = {
    "gpt2": Job("torch_models.py", ["gpt2", "train"], TORCH),
    "resnet": Job("torch_models.py", ["resnet", "train"], TORCH),
    "gpt2-tuned": Job("torch_models.py", ["gpt2", "tuned"], TORCH),
    "gpt2-8-ranks": Job(
        "torch_models.py",
        ["gpt2", "8-ranks"],
        TORCH,
        [Target("empty", "cold", 1.1), Target("warm", "cold", 1)],
        times_own_cache=False,
    ),
    "extension": Job("torch_extension.py", [], ["torch"], [Target("warm", "cold", 1 / 20), CHEAP_WHEN_EMPTY]),
    # Here JAX's own cache keeps every compile, which is the best that it can do.
    "flax": Job(
        "jax_models.py",
        ["transformer"],
        ["jax"],
        own_cache=JAX_CACHE | {"JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"},
    ),
    "jax-small": Job(
        "jax_models.py", ["small"], ["jax"], [Target("warm", "own", 0.5), CHEAP_WHEN_EMPTY], JAX_CACHE
    ),
    "warp": Job("warp_examples.py", [], ["warp"], KERNEL_LANGUAGE),
    "cutile": Job("cutile_matmul.py", [], ["cutile"], KERNEL_LANGUAGE),
    "tilelang": Job("tilelang_matmul.py", [], ["tilelang", "torch"], KERNEL_LANGUAGE),
    "cublasdx": Job(
        "cublasdx_matmul.py",
        [],
        ["nvmath", "numba"],
        [Target("warm", "cold", 1 / 15), Target("empty", "cold", 1.15)],
        times_own_cache=False,
    ),
    "flash-attention": Job(
        "flash_attention.py",
        [],
        ["cute", "flash-attention", "torch"],
        [Target("warm", "cold", 1 / 2.5), Target("empty", "cold", 1.15)],
    ),
}


class CannotRun(Exception):
    pass


def run_job(job, options, home, launcher=(), variables=None):
    """Returns the job's seconds and values."""
    (home / "tmp").mkdir(parents=True, exist_ok=True)
    environment = {name: value for name, value in os.environ.items() if name not in OWN_CACHES}
    environment |= {"HOME": str(home), "TMPDIR": str(home / "tmp"), "XDG_CACHE_HOME": str(home / ".cache")}
    python, folders = sys.executable, [FETCHED / name for name in job.packages]
    if all(map(Path.is_dir, folders)) and not options.this_python:
        python, environment["PYTHONPATH"] = folders[0] / "interpreter", ":".join(map(str, folders))
    command = [*launcher, python, HERE / "jobs" / job.script, *job.arguments, options.device, options.size]
    done = subprocess.run(
        command, env=environment | (variables or {}), cwd=home, stdout=subprocess.PIPE, text=True
    )
    last_line = done.stdout.strip().rpartition("\n")[2]
    if done.returncode == CANNOT_RUN:
        raise CannotRun(last_line)
    if done.returncode != 0:
        sys.exit(f"{' '.join(map(str, command))} has failed")
    report = json.loads(last_line)
    return report["seconds"], report["values"]


@contextlib.contextmanager
def empty_daemon(cachectl, folder):
    """Yields the variables that lead to it. With its own scope, a job leaves the user's secret alone."""
    variables = {"KCACHE_SOCKET": f"{folder}/socket", "KCACHE_SCOPE": os.urandom(16).hex()}
    environment = os.environ | variables | {"XDG_CACHE_HOME": str(folder), "XDG_CONFIG_HOME": str(folder)}
    subprocess.run([cachectl, "start"], env=environment, stdout=subprocess.DEVNULL, check=True)
    try:
        yield variables
    finally:
        subprocess.run([cachectl, "stop"], env=environment, stdout=subprocess.DEVNULL)


def measure(name, job, options):
    """Returns the seconds of each run."""
    with tempfile.TemporaryDirectory(prefix="kcache-jobs-") as path:
        top = Path(path)
        results = {"cold": run_job(job, options, top / "cold")}
        own_cache = {variable: value.format(home=top / "cold") for variable, value in job.own_cache.items()}
        if own_cache:
            run_job(job, options, top / "cold", variables=own_cache)
        if job.times_own_cache:
            results["own"] = run_job(job, options, top / "cold", variables=own_cache)
        launcher = [options.cachectl, "run", *(["--summary"] if options.summary else []), "--"]
        with empty_daemon(options.cachectl, top) as variables:
            for run in ("empty", "warm"):
                results[run] = run_job(job, options, top / run, launcher, variables)
    expected = results["cold"][1]
    for run, (_, values) in results.items():
        # Tuning may choose another order of summing in each container.
        pairs = zip(values, expected)
        if len(values) != len(expected) or not all(math.isclose(*pair, rel_tol=1e-2) for pair in pairs):
            sys.exit(f"{name} gave {values} in the run '{run}', and {expected} in the cold one")
    return {run: seconds for run, (seconds, _) in results.items()}


def main():
    built = HERE.parents[1] / "build/bin/cachectl"
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"the default is all of {', '.join(JOBS)}")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--size", choices=["tiny", "small", "full"], default="small")
    parser.add_argument("--cachectl", default=str(built) if built.exists() else "cachectl")
    parser.add_argument("--this-python", action="store_true", help="ignore the packages in .cache")
    parser.add_argument("--summary", action="store_true", help="show the summary of each run under kcache")
    parser.add_argument("--strict", action="store_true", help="fail if a target is missed")
    options = parser.parse_args()
    for name in set(options.jobs) - set(JOBS):
        parser.error(f"there is no job {name}")
    if "/" in options.cachectl:
        options.cachectl = os.path.abspath(options.cachectl)

    met = []
    for name in options.jobs or JOBS:
        try:
            seconds = measure(name, JOBS[name], options)
        except CannotRun as reason:
            print(f"{name}: {reason}", flush=True)
            continue
        times = ", ".join(f"{run} {value:.2f} s" for run, value in seconds.items())
        ratios = "; ".join(target.describe(seconds) for target in JOBS[name].targets)
        print(f"{name}: {times}; {ratios}", flush=True)
        met.append(all(target.is_met(seconds) for target in JOBS[name].targets))
    if not met:
        sys.exit(CANNOT_RUN)
    sys.exit(options.strict and not all(met))


if __name__ == "__main__":
    main()
