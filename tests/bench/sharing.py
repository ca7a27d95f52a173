"""Times jobs on empty nodes, with a delay between their daemons and a real SeaweedFS.

    kernels   NVRTC's kernels one after another, on an empty node and on a warm one
    misses    the same job with an empty bucket, against a plain run
    nodes     8 nodes that want one slow kernel
    cmake     a project of CUDA files on an empty node, against the sccache of peers.sh on the same server
    gpt2, resnet, flax, jax-small
              those jobs of whole_jobs.py, on an empty node and on a warm one
    growth    the requests and the daemon's memory at two sizes, against a mock without a delay

It fails only if a job fails, or if --strict is given and a target is missed.
"""

import argparse
import asyncio
import concurrent.futures
import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "daemon/cluster/sharing"))

import whole_jobs
from mock_aws import MockAws
from nodes import BUILD, CHECKOUT, Node, wait_until
from servers import SeaweedFS, free_ports

TOOLKIT = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
SCCACHE = CHECKOUT / ".cache/peers/bin/sccache"
FRAMEWORK_JOBS = ["gpt2", "resnet", "flax", "jax-small"]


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
        # A new SeaweedFS stalls writes until it has made its volumes, 15 s after its start.
        log = self.folder / "server/log"
        wait_until("SeaweedFS has its volumes", lambda: "Registered Volume 7" in log.read_text())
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
        lines = "".join(f"y = sinf(y) * x[{number}];\n" for number in range(self.options.lines))
        job = self.compiles([f"__global__ void slow(float* x) {{ float y = x[0]; {lines} x[0] = y; }}"])
        nodes = [self.node() for _ in range(8)]
        with concurrent.futures.ThreadPoolExecutor(len(nodes)) as pool:
            longest = max(pool.map(lambda node: self.seconds(node, job), nodes))
        compiles, hits = (sum(node.figure(name) for node in nodes) for name in ("compiles", "cluster_hits"))
        compile_seconds = nodes[0].report("list")["entries"][0]["compile_milliseconds"] / 1000
        text = f"{compiles} compiles of {compile_seconds:.1f} s and {hits} hits, all within {longest:.1f} s"
        return f"{text} (one compile)", (compiles, hits) == (1, 7)

    def framework(self, name):
        def seconds_on(node):
            """The container is new each time, so only the daemon can be warm."""
            variables = node.environment | {"XDG_CACHE_HOME": f"{node.home}/.cache", "XDG_RUNTIME_DIR": ""}
            del variables["PYTHONPATH"], variables["LD_LIBRARY_PATH"]
            container, start = self.folder / uuid.uuid4().hex, time.monotonic()
            launcher = [BUILD / "bin/cachectl", "run", "--"]
            first_results, _ = whole_jobs.run_job(
                whole_jobs.JOBS[name], self.options, container, launcher, variables
            )
            return time.monotonic() - start, first_results

        seconds_on(self.node())
        node = self.node()
        (empty, empty_wait), (warm, warm_wait) = seconds_on(node), seconds_on(node)
        hits, ahead, sent = (node.figure(f"cluster_{name}") for name in ("hits", "read_ahead", "published"))
        text = f"empty {empty:.2f} s, warm {warm:.2f} s, first results in {empty_wait:.2f} and "
        text += f"{warm_wait:.2f} s, {hits} fetched, {ahead} read ahead, {sent} built"
        return f"{text} (at most 2 s more)", hits > 0 and empty <= warm + 2

    def growth(self):
        aws, requests = MockAws(self.stack), []
        aws.fault = lambda request: requests.append(request.command)
        kept = self.folder / "kept"

        def results(node, count):
            node.builds(0, count)

        def files(node, count):
            shutil.rmtree(kept, ignore_errors=True)
            make = f"mkdir {kept} && head -c {count}00K /dev/urandom | split -b 10K -a 5 - {kept}/"
            self.seconds(node, ["--keep", kept, "--", "sh", "-c", f"test -d {kept} || ({make})"], launcher)

        def cost(work, count):
            requests.clear()
            node = Node(self.stack, aws.variables | aws.new_key_variables())
            work(node, count)
            status = Path(f"/proc/{node.report('status')['pid']}/status").read_text()
            node.stop()
            return len(requests), int(re.search(r"VmHWM:\s*(\d+)", status)[1]) // 1024

        launcher, lines, is_met = (BUILD / "bin/cachectl", "run"), [], True
        for work in (results, files):
            costs = []
            for count in (self.options.kernels, 10 * self.options.kernels):
                aws.objects.clear()
                costs.append([cost(work, count), cost(work, count)])
            for way, small, large in zip(("sending", "fetching"), *costs):
                lines.append(
                    f"{way} {work.__name__} {small[0]} to {large[0]} requests, {small[1]} to {large[1]} MiB"
                )
                is_met &= large[0] <= 11 * small[0] and large[1] <= 10 * small[1]
        return f"{'; '.join(lines)} (at ten times the size, about ten times or less)", is_met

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
                "SCCACHE_S3_KEY_PREFIX": "sccache",
                "SCCACHE_ENDPOINT": self.variables["AWS_ENDPOINT_URL"],
                "SCCACHE_REGION": self.variables["AWS_REGION"],
                "SCCACHE_SERVER_PORT": str(free_ports(1)[0]),
                "SSL_CERT_FILE": self.variables["AWS_CA_BUNDLE"],
                "AWS_EC2_METADATA_DISABLED": "true",
            }
            try:
                seconds = self.seconds(node, command, launcher=())
                asking = [SCCACHE, "--show-stats", "--stats-format=json"]
                stats = json.loads(subprocess.check_output(asking, env=node.environment))["stats"]
                return seconds, sum(stats["cache_hits"]["counts"].values())
            finally:
                subprocess.run([SCCACHE, "--stop-server"], env=node.environment, capture_output=True)

        own, own_hits = on_two_nodes(
            [], lambda node, job: (self.seconds(node, job), node.figure("cluster_hits"))
        )
        text = f"kcache {own:.2f} s with {own_hits} hits"
        if not SCCACHE.exists():
            return f"{text}, and there is no sccache to compare with", False
        peer, peer_hits = on_two_nodes([f"-DCMAKE_CUDA_COMPILER_LAUNCHER={SCCACHE}"], with_sccache)
        text += f", sccache {peer:.2f} s with {peer_hits} hits (at least 3 times faster)"
        return text, peer_hits > 0 and 3 * own <= peer


def main():
    all_cases = ["kernels", "misses", "nodes", "cmake", *FRAMEWORK_JOBS, "growth"]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", nargs="*", metavar="CASE", help="the default is all")
    parser.add_argument("--delay", type=float, default=50, help="the milliseconds of a round trip")
    parser.add_argument("--kernels", type=int, default=100)
    parser.add_argument("--files", type=int, default=20)
    parser.add_argument("--lines", type=int, default=100, help="the length of the slow kernel")
    parser.add_argument(
        "--size", choices=["tiny", "small", "full"], default="tiny", help="of a framework's job"
    )
    parser.set_defaults(device="cpu", this_python=False)
    parser.add_argument("--strict", action="store_true", help="fail if a target is missed")
    options = parser.parse_args()
    for name in set(options.cases) - set(all_cases):
        parser.error(f"there is no case {name}")
    # A framework's job inherits this environment, and these would give it another daemon than its node's.
    for name in [name for name in os.environ if name.startswith(("AWS_", "SSL_CERT_FILE"))]:
        del os.environ[name]
    all_met = True
    with contextlib.ExitStack() as stack:
        bench = Bench(stack, options)
        for name in options.cases or all_cases:
            bench.new_bucket()
            with contextlib.ExitStack() as bench.stack:
                text, is_met = bench.framework(name) if name in FRAMEWORK_JOBS else getattr(bench, name)()
            print(f"{name}: {text}: {'met' if is_met else 'MISSED'}", flush=True)
            all_met &= is_met
    sys.exit(options.strict and not all_met)


if __name__ == "__main__":
    main()
