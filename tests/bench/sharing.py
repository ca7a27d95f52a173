"""Times jobs on empty nodes, with a delay between their daemons and a real SeaweedFS.

    kernels   NVRTC's kernels one after another, on an empty node and on a warm one
    misses    the same job with an empty bucket, against a plain run
    nodes     8 nodes that want one slow kernel
    cmake     a project of CUDA files on an empty node, against sccache on the same server if that is in $PATH

It fails only if a job fails, or if --strict is given and a target is missed.
"""

import argparse
import asyncio
import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "daemon/cluster/sharing"))

from nodes import BUILD, CHECKOUT, Node
from servers import SeaweedFS, free_ports

TOOLKIT = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))


def start_relay(port, round_trip):
    """Returns a port that leads to the other, and holds all bytes back for half the round trip each way."""

    async def forward(reader, writer):
        loop = asyncio.get_running_loop()
        with contextlib.suppress(OSError):
            while data := await reader.read(1 << 20):
                loop.call_later(round_trip / 2, writer.write, data)
        loop.call_later(round_trip / 2, writer.close)

    async def connect(reader, writer):
        # A new connection costs a round trip of its own.
        await asyncio.sleep(round_trip)
        answers, requests = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(forward(reader, requests), forward(answers, writer))

    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(asyncio.start_server(connect, "127.0.0.1", 0, backlog=1024))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return server.sockets[0].getsockname()[1]


class Bench:
    def __init__(self, stack, options):
        self.stack, self.options = stack, options
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="kcache-", dir="/var/tmp")))
        (self.folder / "server").mkdir()
        server = SeaweedFS(stack, self.folder / "server")
        # In its first seconds, SeaweedFS leaves some calls unanswered for longer than cluster_timeout.
        time.sleep(15)
        port = start_relay(server.tls_port, options.delay / 1000)
        self.library = next(TOOLKIT.glob("lib*/libnvrtc.so.13"))
        self.variables = server.variables() | {
            "AWS_ENDPOINT_URL": f"https://127.0.0.1:{port}",
            "CUDA_HOME": str(TOOLKIT),
            "LD_LIBRARY_PATH": str(self.library.parent),
        }

    def new_bucket(self):
        self.variables["KCACHE_CLUSTER"] = f"s3://kernels/{uuid.uuid4().hex}"

    def node(self):
        return Node(self.stack, self.variables)

    def compiles(self, sources):
        files = [self.folder / f"{uuid.uuid4().hex}.cu" for _ in sources]
        for file, source in zip(files, sources):
            file.write_text(source)
        return [BUILD / "bin/nvrtc-row", self.library, "cold", "0", *files, "--", "-arch=sm_90"]

    def small_kernels(self):
        kernel = "__global__ void scale(float* x) {{ x[threadIdx.x] *= {}; }}"
        return self.compiles([kernel.format(number) for number in range(self.options.kernels)])

    def seconds(self, node, command, launcher=(BUILD / "bin/cachectl", "run", "--")):
        start = time.monotonic()
        done = subprocess.run([*launcher, *command], env=node.environment, capture_output=True, text=True)
        if done.returncode != 0 or "not sent" in done.stderr or "failed" in done.stderr:
            sys.exit(done.stdout + done.stderr)
        return time.monotonic() - start

    def kernels(self):
        job = self.small_kernels()
        self.seconds(self.node(), job)
        node = self.node()
        empty, warm = self.seconds(node, job), self.seconds(node, job)
        counts = f"{node.figure('compiles')} compiles, {node.figure('cluster_read_ahead')} read ahead"
        return f"empty {empty:.2f} s, warm {warm:.2f} s, {counts} (at most 1.5 s more)", empty <= warm + 1.5

    def misses(self):
        job, node = self.small_kernels(), self.node()
        plain, shared = self.seconds(node, job, launcher=()), self.seconds(node, job)
        text = f"plain {plain:.2f} s, sharing {shared:.2f} s with {node.figure('cluster_published')} uploads"
        return f"{text} (at most 1.15 times and 1 s)", shared <= 1.15 * plain + 1

    def nodes(self):
        lines = "".join(f"y = sinf(y) * x[{number}];\n" for number in range(200))
        job = self.compiles([f"__global__ void slow(float* x) {{ float y = x[0]; {lines} x[0] = y; }}"])
        nodes = [self.node() for _ in range(8)]
        threads = [threading.Thread(target=self.seconds, args=[node, job]) for node in nodes]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        compiles, hits = (sum(node.figure(name) for node in nodes) for name in ("compiles", "cluster_hits"))
        return f"{compiles} compiles and {hits} hits (one compile)", (compiles, hits) == (1, 7)

    def cmake(self):
        nvcc, project = next(CHECKOUT.glob(".cache/nvcc/nvidia/*/bin/nvcc")), self.folder / "project"
        project.mkdir()
        names = [f"k{number}" for number in range(self.options.files)]
        for name in names:
            (project / f"{name}.cu").write_text(
                f"__global__ void {name}(float* x) {{ x[threadIdx.x] *= 2; }}"
            )
        (project / "CMakeLists.txt").write_text(
            "cmake_minimum_required(VERSION 3.22)\nproject(kernels CUDA)\n"
            f"add_library(kernels OBJECT {'.cu '.join(names)}.cu)\n"
        )
        configure = ["cmake", "-GNinja", "-S", project, f"-DCMAKE_CUDA_COMPILER={nvcc}"]
        configure += ["-DCMAKE_CUDA_ARCHITECTURES=90", f"-DCMAKE_CUDA_FLAGS=-L{nvcc.parents[1]}/lib"]

        def on_two_nodes(flags, build):
            folder = self.folder / uuid.uuid4().hex
            self.seconds(self.node(), [*configure, "-B", folder, *flags], launcher=())
            return [build(self.node(), ["cmake", "--build", folder, "--clean-first"]) for _ in range(2)][1]

        def with_sccache(node, command):
            node.environment |= {
                "SCCACHE_BUCKET": "kernels",
                "SCCACHE_ENDPOINT": self.variables["AWS_ENDPOINT_URL"],
                "SCCACHE_REGION": self.variables["AWS_REGION"],
                "SCCACHE_SERVER_PORT": str(free_ports(1)[0]),
                "SSL_CERT_FILE": self.variables["AWS_CA_BUNDLE"],
                "AWS_EC2_METADATA_DISABLED": "true",
            }
            try:
                return self.seconds(node, command, launcher=())
            finally:
                subprocess.run(["sccache", "--stop-server"], env=node.environment, capture_output=True)

        own = on_two_nodes([], self.seconds)
        if not shutil.which("sccache"):
            return f"kcache {own:.2f} s, and there is no sccache to compare with", False
        peer = on_two_nodes(["-DCMAKE_CUDA_COMPILER_LAUNCHER=sccache"], with_sccache)
        return f"kcache {own:.2f} s, sccache {peer:.2f} s (at least 3 times faster)", 3 * own <= peer


def main():
    all_cases = ["kernels", "misses", "nodes", "cmake"]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", nargs="*", metavar="CASE", help="the default is all")
    parser.add_argument("--delay", type=float, default=50, help="the milliseconds of a round trip")
    parser.add_argument("--kernels", type=int, default=100)
    parser.add_argument("--files", type=int, default=20)
    parser.add_argument("--strict", action="store_true", help="fail if a target is missed")
    options = parser.parse_args()
    for name in set(options.cases) - set(all_cases):
        parser.error(f"there is no case {name}")
    all_met = True
    with contextlib.ExitStack() as stack:
        bench = Bench(stack, options)
        for name in options.cases or all_cases:
            bench.new_bucket()
            with contextlib.ExitStack() as bench.stack:
                text, is_met = getattr(bench, name)()
            print(f"{name}: {text}: {'met' if is_met else 'MISSED'}", flush=True)
            all_met &= is_met
    sys.exit(options.strict and not all_met)


if __name__ == "__main__":
    main()
