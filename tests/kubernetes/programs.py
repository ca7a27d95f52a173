"""How this test finds programs, runs them and waits for them."""

import subprocess
import sys
import time
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
TOOLS = CHECKOUT / ".cache/kubernetes"
SHIPPED = CHECKOUT / "packaging/kubernetes"
PATIENCE_SECONDS = 120


def require(condition, message):
    if not condition:
        sys.exit(f"error: {message}")


def expect(what, condition, evidence=""):
    require(condition, f"it is not true that {what}: {evidence}")
    print(f"ok: {what}", flush=True)


def run(*command, check=True, timeout=PATIENCE_SECONDS, text="", env=None):
    done = subprocess.run(command, input=text, capture_output=True, text=True, timeout=timeout, env=env)
    require(not check or done.returncode == 0, f"{command} has failed:\n{done.stdout}{done.stderr}")
    return done


def start(log, *command):
    """Nothing needs to stop the process, because it ends with the test's process namespace."""
    with open(log, "a") as file:
        return subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=file, stderr=file)


def wait_for(what, condition):
    """Returns the first true value of `condition`."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (value := condition()):
        require(time.monotonic() < deadline, f"waited in vain for {what}")
        time.sleep(0.1)
    return value
