"""Host code stays with its processor, in a store, a bundle and the cluster.

The other machine is this one with another name for its processor, and with a cross compiler in the very
place of its GCC. So all paths, flags and sources are equal. tests/aarch64/run.sh does this with a real one.
"""

import json
import os
import shutil
import struct
import subprocess

from nodes import BUILD, CHECKOUT, SharingTest

ELF_MACHINES = {"x86_64": 62, "aarch64": 183}
OWN = os.uname().machine
[OTHER] = ELF_MACHINES.keys() - {OWN}
BECOME_OTHER = f"""
    mount --bind /usr/bin/{OTHER}-linux-gnu-gcc /usr/bin/gcc
    exec setarch linux32 "$@"
"""
# Each step makes one file. The last is not cached, so only the kept folder can spare it.
JOB = f"""
    gcc -c empty.c -o made/gcc.o
    {CHECKOUT}/.cache/nvcc/nvidia/cu13/bin/nvcc -arch=sm_90 -c empty.cu -o made/nvcc.o
    {CHECKOUT}/.cache/triton/interpreter launcher.py
    mkdir -p made/kept
    if [ -e made/kept/kept.o ]; then echo restored; else cp made/gcc.o made/kept/kept.o; fi
"""
LAUNCHER = """
import shutil
from triton.runtime.build import compile_so_from_src
shutil.copy(compile_so_from_src("int launcher;", "launcher"), "made/triton.o")
"""
# Triton runs GCC for its module.
COLD = {"hits": 0, "misses": 4, "restored": False}
WARM = {"hits": 3, "misses": 0, "restored": True}


class OfTwoProcessors(SharingTest):
    def expect(self, node, processor, expected):
        made = self.scratch / "made"
        shutil.rmtree(made, ignore_errors=True)
        made.mkdir()
        machine = ["unshare", "-rm", "sh", "-ec", BECOME_OTHER, "sh"] if processor == OTHER else []
        cachectl = [BUILD / "bin/cachectl", "--json", "run", "--summary", "--keep", made / "kept", "--"]
        variables = {
            "PATH": "/usr/bin:/bin",
            "PYTHONPATH": CHECKOUT / ".cache/triton",
            "TRITON_CACHE_DIR": made / "triton",
            "CC": "gcc",
        }
        done = subprocess.run(
            [*machine, *cachectl, "sh", "-ec", JOB],
            cwd=self.scratch,
            env=node.environment | variables,
            capture_output=True,
            text=True,
        )
        self.assertEqual(done.returncode, 0, done.stderr)
        machines = {
            file.stem: struct.unpack_from("<18xH", file.read_bytes())[0] for file in made.rglob("*.o")
        }
        self.assertEqual(machines, dict.fromkeys(("gcc", "nvcc", "triton", "kept"), ELF_MACHINES[processor]))
        summary = json.loads(done.stderr[done.stderr.rfind("\n{") + 1 :])
        found = {"hits": summary["hits"], "misses": summary["misses"], "restored": "restored" in done.stdout}
        self.assertEqual(found, expected, summary)

    def test_each_gets_only_its_own_code(self):
        for name, text in {"empty.c": "", "empty.cu": "", "launcher.py": LAUNCHER}.items():
            (self.scratch / name).write_text(text)
        cluster, bundle = f"file://{self.scratch}/cluster", self.scratch / "bundle"
        first = self.node(KCACHE_CLUSTER=cluster)
        self.expect(first, OWN, COLD)
        self.assertEqual(first.cachectl("export", bundle).returncode, 0)

        from_bundle, from_cluster = self.node(), self.node(KCACHE_CLUSTER=cluster)
        self.assertEqual(from_bundle.cachectl("import", bundle).returncode, 0)
        for node in (from_bundle, from_cluster):
            self.expect(node, OTHER, COLD)
            self.expect(node, OWN, WARM)
            self.expect(node, OTHER, WARM)
