"""triton_kernels.py COUNT: compiles that many of 16 Triton kernels for sm_90, and prints a report as JSON.

The report has a digest of each cubin, and the seconds that the compiles took. It needs no GPU.
"""

import hashlib
import inspect
import json
import sys
import time

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource


@triton.jit
def scale(x, y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, 2 * tl.load(x + at, mask=at < n), mask=at < n)


@triton.jit
def softmax(x, y, n, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    at = tl.program_id(0) * n + columns
    row = tl.load(x + at, mask=columns < n, other=-float("inf")).to(tl.float32)
    powers = tl.exp(row - tl.max(row, axis=0))
    tl.store(y + at, powers / tl.sum(powers, axis=0), mask=columns < n)


@triton.jit
def square_matrix(x, y, n, BLOCK: tl.constexpr):
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    for start in range(0, n, 32):
        inner = start + tl.arange(0, 32)
        left = tl.load(x + rows[:, None] * n + inner[None, :], mask=inner[None, :] < n, other=0.0)
        right = tl.load(x + inner[:, None] * n + columns[None, :], mask=inner[:, None] < n, other=0.0)
        total += tl.dot(left, right)
    tl.store(y + rows[:, None] * n + columns[None, :], total)


KERNELS = [
    (kernel, block, element)
    for element in ("fp16", "fp32")
    for kernel, block in [
        (scale, 256),
        (softmax, 256),
        (scale, 1024),
        (softmax, 1024),
        (softmax, 4096),
        (square_matrix, 32),
        (square_matrix, 64),
        (square_matrix, 128),
    ]
]


def compile_kernel(kernel, block, element="fp16", **options):
    signature = {"x": f"*{element}", "y": f"*{element}", "n": "i32"}
    # Triton 3.3 changed how constants are given.
    if "constexprs" in inspect.signature(ASTSource).parameters:
        signature["BLOCK"] = "constexpr"
    source = ASTSource(kernel, signature, {"BLOCK": block})
    return triton.compile(source, target=GPUTarget("cuda", 90, 32), options=options)


def main(count):
    # Triton hashes its own files once in each process, with any cache or none. That is not timed.
    triton_key = getattr(triton.runtime.cache, "triton_key", None) or triton.compiler.compiler.triton_key
    triton_key()
    start = time.perf_counter()
    cubins = [compile_kernel(*kernel).asm["cubin"] for kernel in KERNELS[:count]]
    seconds = time.perf_counter() - start
    print(json.dumps({"cubins": [hashlib.sha256(cubin).hexdigest() for cubin in cubins], "seconds": seconds}))


if __name__ == "__main__":
    main(int(sys.argv[1]))
