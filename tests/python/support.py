"""What the tests of the module share."""

import json
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
CACHECTL = Path(sys.prefix) / "bin/cachectl"
NO_DAEMON = {"KCACHE_SOCKET": "/nonexistent/socket"}

# Each header includes the next one twice, so the compile would take 2^60 steps.
ENDLESS = {
    "text": '#include "0.h"',
    "arch": "sm_90",
    "headers": {**{f"{level}.h": f'#include "{level + 1}.h"\n' * 2 for level in range(60)}, "60.h": ""},
}


def sample(name):
    return (CHECKOUT / "tests/kernels" / name).read_text()


def run(*command, environment=None, **options):
    """Runs a command that must succeed."""
    environment = {**os.environ, **(environment or {})}
    finished = subprocess.run(
        command, env=environment, capture_output=True, text=True, timeout=600, **options
    )
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished


def run_python(script, *arguments, environment=None):
    """Runs a script in a new interpreter, and returns what it prints."""
    command = [sys.executable, "-W", "error::RuntimeWarning", "-c", textwrap.dedent(script), *arguments]
    return run(*command, environment=environment, cwd=Path(__file__).parent).stdout


def report(*arguments, environment=None):
    """Returns what a command of cachectl prints with --json."""
    return json.loads(run(CACHECTL, "--json", *arguments, environment=environment).stdout)


def wait_until(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline, "the condition did not come true"
        time.sleep(0.01)


def compile_directly(text, name="k.cu", options=()):
    """Returns the cubin that cuda.bindings gets for sm_90."""
    from cuda.bindings import nvrtc

    _, program = nvrtc.nvrtcCreateProgram(text.encode(), name.encode(), 0, [], [])
    options = [b"--gpu-architecture=sm_90", *(option.encode() for option in options)]
    assert nvrtc.nvrtcCompileProgram(program, len(options), options) == (0,)
    cubin = b" " * nvrtc.nvrtcGetCUBINSize(program)[1]
    nvrtc.nvrtcGetCUBIN(program, cubin)
    return cubin
