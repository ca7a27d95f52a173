"""cublasdx_matmul.py DEVICE SIZE: has nvmath compile cuBLASDx's products of matrices. It needs no GPU."""

import ctypes
import json
import sys
import time
from pathlib import Path

STAND_IN = Path(__file__).resolve().parents[3] / "build/tests/gpu_driver/libcuda.so.1"

try:
    # nvmath asks a driver for its version.
    ctypes.CDLL(str(STAND_IN) if sys.argv[1] == "cpu" else "libcuda.so.1")
    # It does not look for libraries on PYTHONPATH.
    for name in ("libnvrtc.so.13", "libmathdx.so.0"):
        for library in (Path(folder, "nvidia/cu13/lib", name) for folder in sys.path):
            if library.exists():
                ctypes.CDLL(str(library))
    # Python runs no .pth file on PYTHONPATH. Without this one, Numba would use its own older CUDA target.
    import _numba_cuda_redirector  # noqa: F401
    import numpy
    from nvmath.device import Matmul
    from nvmath.device.cublasdx import compile_blas_execute
except (ImportError, OSError) as error:
    print(error)
    sys.exit(77)


def main(device, size):
    # The LTO-IR of two plain runs differs, so only its size can be compared.
    sizes = []
    start = time.perf_counter()
    for width in (32,) if size == "tiny" else (32, 64):
        product = Matmul(
            (width, width, 32), numpy.float16, "real", sm=80, block_size=128, arrangement=("row_major",) * 3
        )
        compiled, _ = compile_blas_execute(product, ("lto", (8, 0)), "static_leading_dimensions")
        sizes.append(len(compiled.data))
    seconds = time.perf_counter() - start
    print(json.dumps({"seconds": seconds, "values": sizes}))


if __name__ == "__main__":
    main(*sys.argv[1:])
