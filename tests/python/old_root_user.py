"""Does what a new user does, and prints the results. in_old_root.sh runs it."""

import ctypes
import glob
import json
import os
import subprocess
import sys
import tarfile
import time

SOURCE = 'extern "C" __global__ void twice(float* x) { x[threadIdx.x] *= 2; }'


def job():
    # pip's NVRTC finds its builtins only if they are loaded already.
    ctypes.CDLL(glob.glob("/cuda/lib/libnvrtc-builtins.so.*")[0])
    nvrtc, program = ctypes.CDLL("/cuda/lib/libnvrtc.so.13"), ctypes.c_void_p()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), SOURCE.encode(), b"twice.cu", 0, None, None)
    assert nvrtc.nvrtcCompileProgram(program, 1, (ctypes.c_char_p * 1)(b"-arch=sm_90")) == 0


def use_the_module():
    import kcache

    for _ in range(2):
        served = kcache.compile(SOURCE, arch="sm_80", toolkit="/cuda").served
    before = kcache.counters().hits
    kcache.enable()
    job()
    print(json.dumps({"module": served, "enable": kcache.counters().hits - before}))


def output_of(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def install_and_run():
    os.chdir("/home")
    print(f"{os.confstr('CS_GNU_LIBC_VERSION')}, uid {os.getuid()}, Python 3.{sys.version_info.minor}")
    output_of(sys.executable, "-m", "venv", "venv")
    start = time.monotonic()
    output_of("venv/bin/pip", "install", "--no-index", *glob.glob("/given/*.whl"))
    for _ in range(2):
        command = [
            "venv/bin/cachectl",
            "run",
            "--summary",
            "--json",
            "--",
            "venv/bin/python",
            __file__,
            "job",
        ]
        finished = subprocess.run(command, stderr=subprocess.PIPE, text=True)
        assert finished.returncode == 0, finished.stderr
        print(json.dumps(json.loads(finished.stderr)))
    seconds = time.monotonic() - start
    results = json.loads(output_of("venv/bin/python", __file__, "use_the_module"))
    output_of("venv/bin/cachectl", "stop")

    with tarfile.open(*glob.glob("/given/*.tar.gz")) as tarball:
        tarball.extractall("unpacked")
    with open("twice.cu", "w") as file:
        file.write(SOURCE)
    (cachectl,) = glob.glob("unpacked/*/bin/cachectl")
    report = output_of(cachectl, "compile", "twice.cu", "--arch", "sm_86", "--toolkit", "/cuda", "--json")
    print(json.dumps({**results, "tarball": json.loads(report)["served"]}))
    print(f"from pip install to the end of the warm run: {seconds:.1f} s")


if __name__ == "__main__":
    globals()[sys.argv[1] if sys.argv[1:] else "install_and_run"]()
