"""Containers that have nothing but a few variables, for the tests and the benchmark of sharing."""

import atexit
import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path

HERE = Path(__file__).resolve().parent
CHECKOUT = HERE.parents[3]
BUILD = Path(os.environ.get("KCACHE_BUILD", CHECKOUT / "build"))
SCOPE = "the-secret-of-the-scope-0123456789"
# A busy machine never reaches this.
PATIENT = ["--cluster-timeout", "60s"]
# This port is taken, but refuses every connection.
CLOSED_PORT = socket.socket()
CLOSED_PORT.bind(("127.0.0.1", 0))
atexit.register(CLOSED_PORT.close)
NOWHERE = f"http://127.0.0.1:{CLOSED_PORT.getsockname()[1]}"


def wait_until(what, condition):
    deadline = time.monotonic() + 120
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting until {what}")
        time.sleep(0.02)


class Job:
    """job.py under "cachectl run"."""

    def __init__(self, node, flags=(), **variables):
        self.notes = None
        self.process = subprocess.Popen(
            [BUILD / "bin/cachectl", "run", *flags, "--", sys.executable, HERE / "job.py"],
            env=node.environment | variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        node.stack.enter_context(self.process)
        node.stack.callback(self.process.kill)

    def ask(self, first, count=1, size=100, gate=""):
        print(first, count, size, gate, file=self.process.stdin, flush=True)

    def built(self):
        line = self.process.stdout.readline()
        assert line, self.process.stderr.read()
        return int(line)

    def builds(self, first, count=1, size=100):
        self.ask(first, count, size)
        return self.built()

    def end(self):
        """Returns what cachectl has said."""
        _, self.notes = self.process.communicate()
        assert self.process.returncode == 0, self.notes
        return self.notes


class Node:
    """An empty home. Its daemons are stopped when `stack` closes."""

    def __init__(self, stack, variables):
        self.stack = stack
        self.home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="kcache-", dir="/var/tmp")))
        self.environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.home),
            "PYTHONPATH": str(BUILD / "lib/python3/dist-packages"),
            "KCACHE_SYSTEM_SOCKET": str(self.home / "no.sock"),
            "KCACHE_SCOPE": SCOPE,
            # Whatever a test sets or leaves out, no request can go to AWS.
            "AWS_ENDPOINT_URL": NOWHERE,
        } | variables
        self.notes = ""
        stack.callback(self.stop)

    def cachectl(self, *arguments, **variables):
        command = [BUILD / "bin/cachectl", *arguments]
        return subprocess.run(command, env=self.environment | variables, capture_output=True, text=True)

    def report(self, *arguments, **variables):
        return json.loads(self.cachectl(*arguments, "--json", **variables).stdout)

    def start(self, *flags, **variables):
        started = self.cachectl("start", "--", *flags, **variables)
        assert started.returncode == 0, started.stderr
        return self

    def stop(self):
        while self.cachectl("stop", KCACHE_CLUSTER="").returncode == 0:
            pass

    def kill(self):
        os.kill(self.report("status")["pid"], signal.SIGKILL)

    def builds(self, first, count=1, size=100, flags=(), **variables):
        """Runs a whole job, and returns how many results it had to build."""
        job = Job(self, flags, **variables)
        built = job.builds(first, count, size)
        self.notes = job.end()
        return built

    def figure(self, name):
        return self.report("stats")[name]

    def cluster_checks(self):
        """Returns what doctor says of the cluster, as lines of "STATUS DETAIL"."""
        checks = self.report("doctor", KCACHE_DISABLE="1")["checks"]
        return "\n".join(f"{one['status']} {one['detail']}" for one in checks if one["name"] == "cluster")

    def all_that_shows(self):
        """Returns the notes, the log, the reports and the daemon's arguments."""
        arguments = Path(f"/proc/{self.report('status')['pid']}/cmdline").read_text()
        logs = [log.read_text() for log in self.home.rglob("kcached.log")]
        reports = [self.cachectl(command).stdout for command in ("status", "list")]
        return "\n".join([self.notes, arguments, *logs, *reports, self.cluster_checks()])


class SharingTest(unittest.TestCase):
    def setUp(self):
        self.stack = contextlib.ExitStack()
        self.addCleanup(self.stack.close)
        self.scratch = Path(self.stack.enter_context(tempfile.TemporaryDirectory(prefix="kcache-")))
        self.variables = {}

    def unstarted_node(self, **variables):
        return Node(self.stack, self.variables | variables)

    def node(self, *flags, **variables):
        return self.unstarted_node(**variables).start(*PATIENT, *flags)
