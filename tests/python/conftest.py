"""The tests use the installed wheel, the toolkit that pip has put beside it, and a daemon of their own."""

import os
import shutil
import subprocess
import tempfile
import uuid

import pytest
from support import CACHECTL, run
from triton_runs import Triton

# A busy machine must not make a client count as stalled.
PATIENT = ("--stall-timeout", "15s")


@pytest.fixture(scope="session", autouse=True)
def daemon():
    # The path of a socket must be short, so the folder is not one of pytest's.
    folder = tempfile.mkdtemp(prefix="kcache-python-")
    for name in list(os.environ):
        if name.startswith(("KCACHE_", "CUDA_")) or name in ("LD_LIBRARY_PATH", "LD_PRELOAD", "PYTHONPATH"):
            del os.environ[name]
    os.environ.update(KCACHE_SOCKET=f"{folder}/socket", XDG_CACHE_HOME=folder, XDG_CONFIG_HOME=folder)
    os.environ["CUPY_CACHE_IN_MEMORY"] = "1"
    os.environ["KCACHE_SILENCE_LIMIT"] = "30s"
    subprocess.run([CACHECTL, "start", "--", *PATIENT, "--workers", "2"], check=True)
    yield
    subprocess.run([CACHECTL, "stop"], check=True)
    shutil.rmtree(folder)


@pytest.fixture
def start_daemon():
    """Returns a function that starts a further daemon with some flags, and returns the environment for it."""
    environments = []
    with tempfile.TemporaryDirectory(prefix="kcache-python-") as top:

        def start(*flags):
            folder = f"{top}/{len(environments)}"
            os.mkdir(folder)
            environments.append({"KCACHE_SOCKET": f"{folder}/socket", "XDG_CACHE_HOME": folder})
            run(CACHECTL, "start", "--", *PATIENT, *flags, environment=environments[-1])
            return environments[-1]

        yield start
        for environment in environments:
            # A test may have killed it.
            subprocess.run([CACHECTL, "stop"], env={**os.environ, **environment}, capture_output=True)


@pytest.fixture
def kernel():
    """Returns a source that no other test compiles."""
    return f'extern "C" __global__ void k_{uuid.uuid4().hex}(float* x) {{ x[threadIdx.x] *= 2; }}'


@pytest.fixture
def triton(request, tmp_path):
    return Triton(getattr(request, "param", "triton"), tmp_path)
