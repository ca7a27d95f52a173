"""Compiles a kernel with numba-cuda. As a program, it prints the seconds of libNVVM's step, and the PTX."""

import math
import time

# Python runs no .pth file on PYTHONPATH, and without this one Numba would use its own older CUDA target.
import _numba_cuda_redirector  # noqa: F401
from numba import cuda, float32
from numba.cuda.cudadrv import nvvm


def soft_sine(values, scale):
    index = cuda.grid(1)
    if index < values.size:
        value = values[index] * scale
        values[index] = math.sin(value) / (1 + math.exp(-value))


def ptx():
    return cuda.compile_ptx(soft_sine, (float32[:], float32), device=False, cc=(9, 0))[0]


def main():
    seconds, compile_ir = [], nvvm.compile_ir

    # This is all of numba-cuda's work with libNVVM for one kernel, from adding modules to getting the PTX.
    def timed(*arguments, **options):
        start = time.perf_counter()
        result = compile_ir(*arguments, **options)
        seconds.append(time.perf_counter() - start)
        return result

    nvvm.compile_ir = timed
    code = ptx()
    assert len(seconds) == 1
    print(seconds[0], code)


if __name__ == "__main__":
    main()
