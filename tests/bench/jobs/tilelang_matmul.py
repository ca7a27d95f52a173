"""tilelang_matmul.py DEVICE SIZE: compiles products of matrices with TileLang. It needs no GPU."""

import hashlib
import json
import os
import sys
import time
from pathlib import Path

TOOLKIT = Path(__file__).resolve().parents[3] / ".cache/nvcc/nvidia/cu13"
if TOOLKIT.is_dir():
    os.environ.setdefault("CUDA_HOME", str(TOOLKIT))

try:
    import tilelang
    import tilelang.language as T
except ImportError as error:
    print(f"{error.name} is not installed")
    sys.exit(77)

FACTOR = 3.0


@T.macro
def activate(tile, size):
    for i, j in T.Parallel(size, size):
        tile[i, j] = T.sin(tile[i, j]) * FACTOR


def matmul(size):
    matrix = T.Tensor((512, 512), "float16")

    @T.prim_func
    def kernel(a: matrix, b: matrix, c: matrix):
        with T.Kernel(512 // size, 512 // size, threads=128) as (x, y):
            left, right = T.alloc_shared((size, 32), "float16"), T.alloc_shared((32, size), "float16")
            total = T.alloc_fragment((size, size), "float32")
            T.clear(total)
            for step in T.Pipelined(512 // 32, num_stages=2):
                T.copy(a[y * size, step * 32], left)
                T.copy(b[step * 32, x * size], right)
                T.gemm(left, right, total)
            activate(total, size)
            T.copy(total, c[y * size, x * size])

    return kernel


def main(device, size):
    start = time.perf_counter()
    widths = (32,) if size == "tiny" else (32, 64, 128)
    kernels = [tilelang.compile(matmul(width), target={"kind": "cuda", "arch": "sm_80"}) for width in widths]
    seconds = time.perf_counter() - start
    sources = "".join(kernel.get_kernel_source() for kernel in kernels)
    print(json.dumps({"seconds": seconds, "values": list(hashlib.sha256(sources.encode()).digest())}))


if __name__ == "__main__":
    main(*sys.argv[1:])
