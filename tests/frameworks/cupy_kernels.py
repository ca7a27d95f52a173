"""Runs ordinary CuPy calls without a GPU, and prints a line with a digest for each kernel that they compile.

CuPy generates and compiles its kernels as always. Only its calls of the CUDA runtime and driver are
replaced, by functions that do nothing. The seconds of all calls together go to standard error.
"""

import hashlib
import itertools
import sys
import time

from cupy_backends.cuda.api import driver, runtime
from cupy_capsules import replace

CUDA_VERSION = 13000
# The keys are values of cudaDeviceAttr. The last two are the compute capability.
ATTRIBUTES = {1: 1024, 5: 2**31 - 1, 10: 32, 16: 132, 75: 9, 76: 0}
addresses = itertools.count(1 << 40, 1 << 30)
RESULTS = {
    "malloc": lambda *_: next(addresses),
    "deviceGetAttribute": lambda attribute, *_: ATTRIBUTES.get(attribute & 0xFFFFFFFF, 0),
    "getDeviceCount": lambda *_: 1,
    "ctxGetCurrent": lambda *_: 1,
    "driverGetVersion": lambda *_: CUDA_VERSION,
    "runtimeGetVersion": lambda *_: CUDA_VERSION,
    "funcGetAttribute": lambda *_: 1024,
}
NAMES = [
    *RESULTS,
    *(
        "getDevice",
        "setDevice",
        "free",
        "memcpy",
        "memcpyAsync",
        "memset",
        "memsetAsync",
        "streamIsCapturing",
    ),
    *(
        "moduleLoadData",
        "moduleGetFunction",
        "moduleUnload",
        "launchKernel",
        "_ensure_context",
        "streamSynchronize",
    ),
]


def calls(cupy, ndimage):
    """Elementwise functions, reductions and image filters, in three types."""
    for dtype in ("float32", "float64", "int32"):
        x = cupy.empty((64, 64), dtype)
        yield from (x + x, x * x - x, cupy.sqrt(x), cupy.maximum(x, 1), x > 2, x.astype("float16"))
        yield from (x.sum(axis=0), x.max(axis=0), x.argmin(axis=0), x.mean(axis=0))
        yield ndimage.correlate(x, cupy.empty((3, 3), dtype))
        yield ndimage.minimum_filter(x, size=3)
        yield ndimage.map_coordinates(x, cupy.empty((2, 8), "float32"), order=1)


def main():
    for module in (runtime, driver):
        for name in NAMES:
            if name in module.__pyx_capi__:
                replace(module, name, RESULTS.get(name))
    import cupy
    from cupy.cuda import compiler
    from cupyx.scipy import ndimage

    compile_kernel = compiler._compile_using_nvrtc_no_warning

    def compile_and_print(source, *arguments):
        code, names = compile_kernel(source, *arguments)
        print(hashlib.sha256(code).hexdigest())
        return code, names

    compiler._compile_using_nvrtc_no_warning = compile_and_print
    start = time.perf_counter()
    list(calls(cupy, ndimage))
    print(time.perf_counter() - start, file=sys.stderr)


main()
