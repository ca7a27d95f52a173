"""The checks that run.sh makes. FillingTheStore runs on x86-64, and OnAArch64 then goes on with its store.

Both machines have their compilers and sources at the same paths, and use the same scope. So only the keys
keep their host code apart.
"""

import json
import os
import re
import shutil
import struct
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ["KCACHE_BUILD"])
CACHECTL = BUILD / "bin/cachectl"
SHARED = CHECKOUT / "build-aarch64/shared"
TOOLKIT = CHECKOUT / ".cache/cuda-13.0/nvidia/cu13"
NVRTC, LINKER = TOOLKIT / "lib/libnvrtc.so.13", TOOLKIT / "lib/libnvJitLink.so.13"
COMPILERS = CHECKOUT / ".cache/nvcc/nvidia/cu13"
PYTHON = [sys.executable]
JOB = [*PYTHON, Path(__file__).resolve().with_name("jobs.py")]
COMPILING_AND_LINKING = [*PYTHON, CHECKOUT / "tests/toolkits/program.py", NVRTC, LINKER, SHARED]
NVCC = [COMPILERS / "bin/nvcc", "-arch=sm_90", "-c", "k.cu", "-o", "k.o"]
KERNEL = 'extern "C" __global__ void store(int* out) { *out = 1; }\n'
EM_X86_64, EM_AARCH64 = 62, 183
ENVIRONMENT = {
    "PATH": "/usr/bin:/bin",
    "KCACHE_SOCKET": SHARED / "socket",
    "KCACHE_SCOPE": "s" * 32,
    "XDG_CACHE_HOME": SHARED,
    "XDG_CONFIG_HOME": SHARED,
    "CUDA_HOME": TOOLKIT,
    "LD_LIBRARY_PATH": NVRTC.parent,
    "PYTHONPATH": f"{BUILD}/lib/python3/dist-packages:{CHECKOUT}/.cache/triton:{CHECKOUT}/.cache/python",
}

sys.path.append(str(CHECKOUT / "tests/toolkits"))
import calls  # noqa: E402
import matrix  # noqa: E402


def run(*command, status=0, **variables):
    with tempfile.TemporaryDirectory() as empty:
        environment = {**ENVIRONMENT, "TRITON_CACHE_DIR": empty, **variables}
        done = subprocess.run(command, cwd=SHARED, env=environment, capture_output=True, text=True)
    assert done.returncode == status, f"status {done.returncode}: {done.stdout}{done.stderr}"
    return done


def report(*arguments, status=0):
    return json.loads(run(CACHECTL, "--json", *arguments, status=status).stdout)


def machine_of(name):
    return struct.unpack_from("<18xH", (SHARED / name).read_bytes())[0]


def take(name):
    """Reads and removes an output. nvcc puts its process id into an object, also in a plain run."""
    content = (SHARED / name).read_bytes()
    (SHARED / name).unlink()
    return re.sub(rb"tmpxft_\w{8}", b"", content)


def variables_read():
    said = run(*COMPILING_AND_LINKING, LD_PRELOAD=BUILD / "tests/libgetenv_spy.so").stderr
    return {line.split()[1] for line in said.splitlines() if line.startswith("getenv ")}


class WithDaemon(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        run(CACHECTL, "start", "--", "--adopt", "anyone", "--max-pch-size", "1G")
        cls.addClassCleanup(run, CACHECTL, "stop")

    def cached(self, *command, hits=0, misses=0, bypassed=0):
        """Returns what the command prints under kcache."""
        done = run(CACHECTL, "--json", "run", "--summary", "--", *command)
        summary = json.loads(done.stderr[done.stderr.rfind("\n{") + 1 :])
        counts = summary["hits"], summary["misses"], summary["bypassed"]
        self.assertEqual(counts, (hits, misses, bypassed), summary)
        return done.stdout

    def expect_own_triton_module(self):
        # When Triton misses, so does the GCC that it runs.
        for counts in ({"misses": 2}, {"hits": 1}):
            self.assertEqual(self.cached(*JOB, "triton_module", **counts), "loaded\n")


class FillingTheStore(WithDaemon):
    def test_host_code_is_stored_and_hits_on_its_own_processor(self):
        (SHARED / "k.cu").write_text(KERNEL)
        for counts in ({"misses": 1}, {"hits": 1}):
            self.cached(*NVCC, **counts)
            self.assertEqual(machine_of("k.o"), EM_X86_64)
        self.expect_own_triton_module()
        self.assertEqual(run(*JOB, "first_processor").stdout, "x86_64\n")

    def test_the_toolkit_is_stored_and_its_variables_are_noted(self):
        (SHARED / "outer.h").write_text(matrix.OUTER_HEADER)
        (SHARED / "inner.h").write_text("#define FACTOR 3\n")
        self.cached(*COMPILING_AND_LINKING, misses=8)
        (SHARED / "variables").write_text(" ".join(variables_read()))


class OnAArch64(WithDaemon):
    def expect_as_plain(self, *command, requests=1, output=None):
        def result(printed):
            return printed, output and take(output)

        plain = result(run(*command).stdout)
        self.assertEqual(result(self.cached(*command, misses=requests)), plain)
        self.assertEqual(result(self.cached(*command, hits=requests)), plain)

    def test_the_machine_is_the_one_that_was_asked_for(self):
        wanted = "aarch64", 1024 * int(os.environ["PAGE_KIB"])
        self.assertEqual((os.uname().machine, os.sysconf("SC_PAGESIZE")), wanted)

    def test_nvrtc_with_headers_and_a_link(self):
        self.expect_as_plain(*COMPILING_AND_LINKING, requests=8)

    def test_the_toolkit_reads_no_variable_that_is_unknown(self):
        # tests/toolkits/matrix.py tries each one that the toolkit reads on x86-64.
        known = {*(SHARED / "variables").read_text().split(), *matrix.HARMLESS}
        found = variables_read()
        self.assertTrue(found)
        self.assertEqual(found - known, set())

    def expect_a_miss_from_a_snapshot(self, nvrtc):
        used = report("stats")["pch_used"]
        # The pause is beyond the first page of either size.
        shared = "// A line.\n" * 6000 + "#include <outer.h>\n"
        # A new toolkit has its canary first. After that, it can take two misses to make a snapshot.
        for number in range(6):
            source = f"{shared}__global__ void k(float* x) {{ *x = located(x[{number}]); }}\n"
            self.expect_as_plain(*JOB, "kernel", nvrtc, source, f"-I{SHARED}", "-std=c++20")
            if report("stats")["pch_used"] > used:
                return
        self.fail(f"no miss has used a snapshot: {report('status')}")

    def test_a_miss_from_a_snapshot(self):
        self.expect_a_miss_from_a_snapshot(NVRTC)

    def test_other_releases_of_nvrtc(self):
        for release in ("12.4", "12.8", "13.5"):
            with self.subTest(release):
                [nvrtc] = CHECKOUT.glob(f".cache/cuda-{release}/nvidia/*/lib/libnvrtc.so.*")
                self.expect_a_miss_from_a_snapshot(nvrtc)

    def test_ptxas(self):
        ptx = CHECKOUT / "tests/kernels/store.ptx"
        self.expect_as_plain(COMPILERS / "bin/ptxas", "-arch=sm_90", ptx, "-o", "k.cubin", output="k.cubin")

    def test_nvcc_never_gets_the_object_of_the_other_processor(self):
        self.expect_as_plain(*NVCC, output="k.o")
        self.cached(*NVCC, hits=1)
        self.assertEqual(machine_of("k.o"), EM_AARCH64)

    def test_triton_never_gets_the_module_of_the_other_processor(self):
        self.expect_own_triton_module()

    def test_a_result_with_an_equal_key_does_come_from_the_other_processor(self):
        self.assertEqual(run(*JOB, "first_processor").stdout, "x86_64\n")

    def test_a_triton_kernel(self):
        self.expect_as_plain(*JOB, "triton_kernel")

    def test_a_private_call_with_nine_arguments(self):
        command = [*PYTHON, CHECKOUT / "tests/frameworks/unknown_calls.py", "as_cudnn", NVRTC]
        plain = run(*command).stdout
        for _ in range(2):
            self.assertEqual(run(CACHECTL, "run", "--", *command).stdout, plain)

    def test_every_function_gets_all_of_its_arguments(self):
        calls.check(BUILD, list((COMPILERS / "include").glob("*.h")), ["--declared"])

    def test_a_program_with_musl_starts(self):
        (SHARED / "musl.c").write_text("int main(void) { return 7; }")
        run("musl-gcc", "musl.c", "-o", "musl")
        run(CACHECTL, "run", "--ptx", "--", "./musl", status=7)

    def test_enable(self):
        for hits_misses_bypassed in ("0 2 0\n", "2 0 0\n"):
            self.assertEqual(run(*JOB, "enabled", BUILD / "tests/libplugin.so").stdout, hits_misses_bypassed)

    def test_the_sandbox_lets_a_toolkit_do_nothing_but_compute(self):
        (SHARED / "prying").mkdir()
        for name in ("libnvrtc.so.13", "libnvrtc-builtins.so.13.0"):
            shutil.copy(BUILD / "tests/libprying_nvrtc.so", SHARED / "prying" / name)
        bait = SHARED / "bait"
        bait.write_text("kept")
        daemon = report("status")["pid"]

        def attempt(deed, status):
            (SHARED / "deed.cu").write_text(f"{deed} {bait} {daemon}")
            flags = ["--arch", "90", "--toolkit", "prying", "--no-fallback"]
            return report("compile", "deed.cu", *flags, status=status)

        self.assertEqual(attempt("compute", 0)["log"], "it worked")
        denied = {
            "open": "openat",
            "write": "openat",
            "stat": "newfstatat",
            "delete": "unlinkat",
            "delete-with-signals-blocked": "unlinkat",
            "rename": "renameat2",
            "socket": "socket",
            "run": "execve",
            "signal": "kill",
            "trace": "ptrace",
        }
        for deed, call in denied.items():
            self.assertRegex(attempt(deed, 1)["error"]["message"], f"workers may not: {call}$")
        self.assertEqual(bait.read_text(), "kept")
        self.assertEqual(attempt("parent", 0)["log"], "the parent could: compute")


if __name__ == "__main__":
    unittest.main(verbosity=2)
