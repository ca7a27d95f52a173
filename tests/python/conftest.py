"""The tests use the installed wheel, the toolkit that pip has put beside it, and a daemon of their own."""

import os
import shutil
import subprocess
import tempfile
import uuid

import pytest
from support import CACHECTL


@pytest.fixture(scope="session", autouse=True)
def daemon():
    # The path of a socket must be short, so the folder is not one of pytest's.
    folder = tempfile.mkdtemp(prefix="kcache-python-")
    for name in list(os.environ):
        if name.startswith(("KCACHE_", "CUDA_")) or name in ("LD_LIBRARY_PATH", "LD_PRELOAD", "PYTHONPATH"):
            del os.environ[name]
    os.environ.update(KCACHE_SOCKET=f"{folder}/socket", XDG_CACHE_HOME=folder, CUPY_CACHE_IN_MEMORY="1")
    subprocess.run([CACHECTL, "start", "--", "--workers", "2"], check=True)
    yield
    subprocess.run([CACHECTL, "stop"], check=True)
    shutil.rmtree(folder)


@pytest.fixture
def kernel():
    """Returns a source that no other test compiles."""
    return f'extern "C" __global__ void k_{uuid.uuid4().hex}(float* x) {{ x[threadIdx.x] *= 2; }}'
