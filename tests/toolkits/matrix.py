"""matrix.py BUILD WHEELS...: runs program.py with the toolkit in each folder, with and without kcache."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import calls

# Variables that a release reads, and that change neither its code nor its log.
HARMLESS = {
    # They say where and whether NVRTC keeps a cache or precompiled headers of its own.
    *("CUDA_CACHE_DISABLE", "NVRTC_DISABLE_PCH", "NVRTC_PCH_HEAP_SIZE", "TMPDIR"),
    # They choose locks, the number of threads, or the instructions for hashing.
    *("LIBNVVM_DISABLE_CONCURRENT_API", "NVRTC_DISABLE_CONCURRENT_NVVM", "NVRTC_INTERNAL_GLOBAL_LOCK"),
    *("NVRTC_INTERNAL_CONCURRENT_NVVM", "MAKEFLAGS", "OPENSSL_ia32cap"),
    # LLVM reads these only so that a host linker keeps the code after the call.
    *("bar", "LLVM_IGNORED_ENV_VAR"),
    # A request carries it where it matters.
    "PWD",
}

# The worker must put the real folder into the code, and how it can depends on the release.
OUTER_HEADER = """#pragma once
#include "inner.h"
inline __device__ float located(float x) {
  assert(x >= 0);
#if __cplusplus >= 202002
  x += __builtin_FILE()[int(x)];
#endif
  return x + sizeof(__FILE__);
}
"""


class Trial:
    """One release, with a personal daemon and a store of its own."""

    def __init__(self, build, wheels, scratch):
        self.build = build
        self.scratch = scratch
        self.cache_tests = build / "bin/cache-tests"
        self.cachectl = build / "bin/cachectl"
        [nvrtc] = wheels.glob("nvidia/*/lib/libnvrtc.so.*")
        [linker] = wheels.glob("nvidia/*/lib/libnvJitLink.so.*")
        self.program = [
            sys.executable,
            Path(__file__).resolve().with_name("program.py"),
            nvrtc,
            linker,
            scratch,
        ]
        self.environment = {
            "KCACHE_SYSTEM_SOCKET": scratch / "no-system-daemon",
            "XDG_CACHE_HOME": scratch,
            "LD_LIBRARY_PATH": nvrtc.parent,
            # Where there is a driver, NVRTC would answer from a cache of its own.
            "CUDA_CACHE_DISABLE": "1",
        }
        (scratch / "outer.h").write_text(OUTER_HEADER)
        self.header = scratch / "inner.h"
        self.header.write_text("#define FACTOR 3\n")

    def run(self, command, check=True, **variables):
        # Some variables name a file that the compiler then writes.
        done = subprocess.run(
            command, cwd=self.scratch, env=self.environment | variables, capture_output=True, text=True
        )
        assert done.returncode == 0 or not check, done.stderr
        return done

    def cached(self, check=True, **variables):
        """What the program prints under kcache, and the summary."""
        done = self.run(
            [self.cachectl, "--json", "run", "--summary", "--", *self.program], check, **variables
        )
        return done.stdout, json.loads(done.stderr[done.stderr.rfind("\n{") + 1 :])

    def compiles(self):
        return json.loads(self.run([self.cachectl, "--json", "stats"]).stdout)["compiles"]

    def check_code(self):
        """Returns the architectures and the number of requests."""
        plain = self.run(self.program).stdout
        architectures = list(json.loads(plain))
        requests = 4 * len(architectures)
        code, summary = self.cached()
        assert (summary["misses"], summary["bypassed"]) == (requests, 0), summary
        assert code == plain, f"the cold run differs from a plain one:\n{code}{plain}"
        compiles = self.compiles()
        code, summary = self.cached()
        assert (summary["hits"], summary["misses"], summary["bypassed"]) == (requests, 0, 0), summary
        assert code == plain, "the warm run differs from a plain one"
        assert self.compiles() == compiles, "the daemon compiled for the warm run"
        self.header.write_text("#define FACTOR 4\n")
        assert self.cached()[0] == self.run(self.program).stdout != plain, "an edited header was not seen"
        return architectures, requests

    def check_snapshots(self):
        """The release must pass its canary, and give the code of a direct compile wherever it is paused."""
        tests = "--gtest_filter=SnapshotCuts.PassTheCanary:SnapshotCuts.OfGeneratedSources*"
        folder = self.environment["LD_LIBRARY_PATH"]
        done = self.run([self.cache_tests, tests], check=False, KCACHE_TEST_TOOLKIT=folder)
        assert "[  PASSED  ] 2 tests" in done.stdout, done.stdout

    def check_variables(self):
        """Each variable that the toolkit reads must be harmless, or make kcache stand aside."""
        said = self.run(self.program, LD_PRELOAD=self.build / "tests/libgetenv_spy.so").stderr
        names = {line.split()[1] for line in said.splitlines() if line.startswith("getenv ")}
        assert names, "the spy saw no variable"
        for name in sorted(names - HARMLESS):
            _, summary = self.cached(check=False, **{name: "0"})
            reasons = [bypass["message"] for bypass in summary["bypasses"]]
            assert reasons == [f"{name} is set, which the compiler reads"], f"kcache does not know of {name}"
        return len(names)


def main():
    build, failures = Path(sys.argv[1]), 0
    print(
        "| CUDA | Architectures | Hits in a second process | Variables read | Result |\n|---|---|---|---|---|"
    )
    for wheels in map(Path, sys.argv[2:]):
        release = wheels.name.removeprefix("cuda-")
        with tempfile.TemporaryDirectory(dir="/var/tmp") as scratch:
            trial = Trial(build, wheels, Path(scratch))
            try:
                architectures, requests = trial.check_code()
                variables = trial.check_variables()
                trial.check_snapshots()
                nvvm = wheels.with_name(f"nvvm-{release}")
                # CUDA 13.2 exports two functions that only later headers declare.
                later = wheels.with_name("cuda-13.5").rglob("nvJitLink.h")
                calls.check(build, [*later, *wheels.rglob("*"), *nvvm.rglob("*")])
                print(
                    f"| {release} | {', '.join(architectures)} | {requests} | {variables} | equal |",
                    flush=True,
                )
            except AssertionError as failure:
                failures += 1
                print(f"| {release} | | | | FAILED: {failure} |", flush=True)
            finally:
                trial.run([trial.cachectl, "stop"], check=False)
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
