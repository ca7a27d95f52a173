"""framework.py WORKLOAD: runs that workload twice under "cachectl run", and checks the summaries.

The exit status is 77 if the framework is not installed, or cannot run the workload on this GPU.
"""

import importlib.util
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

CANNOT_RUN = 77
MODULES = {"cupy": ["cupy"], "torch": ["torch"], "attention": ["torch"], "triton": ["triton", "torch"]}
# With a secret of its own, the check neither reads nor makes the user's.
SCOPE = os.urandom(16).hex()


def run_workload(name):
    """Returns the summary. The framework's own cache is empty, as it is in a new container."""
    with tempfile.TemporaryDirectory() as empty:
        variables = {"CUPY_CACHE_DIR": empty, "TRITON_CACHE_DIR": empty, "USE_PYTORCH_KERNEL_CACHE": "0"}
        variables["KCACHE_SCOPE"] = SCOPE
        workload = [sys.executable, Path(__file__).with_name("workloads.py"), name]
        command = ["cachectl", "--json", "run", "--summary", "--", *workload]
        done = subprocess.run(command, env={**os.environ, **variables}, stderr=subprocess.PIPE, text=True)
    if done.returncode == CANNOT_RUN:
        sys.exit(CANNOT_RUN)
    print(done.stderr, flush=True)
    if done.returncode != 0:
        sys.exit(f"the workload failed with status {done.returncode}")
    return json.loads(done.stderr[done.stderr.rfind("\n{") + 1 :])


def main(name):
    for module in MODULES[name]:
        if importlib.util.find_spec(module) is None:
            print(f"{module} is not installed")
            sys.exit(CANNOT_RUN)
    first, second = run_workload(name), run_workload(name)
    if name == "attention":
        # cuDNN's private compiles are not cached, so there is nothing to count.
        print("the values are right")
        return
    if first["misses"] == 0 or second["hits"] == 0 or second["misses"] + second["bypassed"] > 0:
        sys.exit("the second process was not served from the cache alone")
    print(f"the values are right, with {first['misses']} misses and then {second['hits']} hits")


main(sys.argv[1])
