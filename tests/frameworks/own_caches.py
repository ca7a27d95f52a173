"""own_caches.py LIBRARY FOLDER COUNT: gets that many kernels through a library's own cache in the folder.

It needs no GPU. Only the libraries' questions about the device and their loading of code are replaced.
"""

import os
import sys
import types


def source(number):
    return f'extern "C" __global__ void store(int* x) {{ *x = {number}; }}'


def with_cupy(folder, count):
    os.environ["CUPY_CACHE_DIR"] = folder
    from cupy.cuda import compiler

    module = types.SimpleNamespace(load=lambda _: None, _set_mapping=lambda _: None)
    compiler.function = types.SimpleNamespace(Module=lambda: module)
    compiler._get_arch_for_options_for_nvrtc = compiler._get_arch_for_options_for_nvrtc.__wrapped__
    for number in range(count):
        compiler._compile_module_with_cache(source(number), (), arch="90")


def with_core(folder, count):
    from cuda.core import Program, ProgramOptions
    from cuda.core.utils import FileStreamProgramCache

    with FileStreamProgramCache(folder) as cache:
        for number in range(count):
            Program(source(number), "c++", ProgramOptions(arch="sm_90")).compile("cubin", cache=cache)


def store(values):
    values[0] = 1


def store_on_cpu(values):
    values[0] = 1


def with_numba(folder, count):
    os.environ["NUMBA_CACHE_DIR"] = folder
    # Python runs no .pth file on PYTHONPATH, and without this one Numba would use its own older CUDA target.
    import _numba_cuda_redirector  # noqa: F401
    import numba
    from numba import cuda
    from numba.cuda import codegen, dispatcher
    from numba.cuda.cudadrv import devices

    device = types.SimpleNamespace(compute_capability=(9, 0), id=0)
    dispatcher.get_current_device = lambda: device
    devices.get_context = lambda: types.SimpleNamespace(device=device)
    dispatcher._Kernel.bind = lambda kernel: kernel._codelibrary.get_cubin()
    codegen.JITCUDACodegen.magic_tuple = lambda _: "a GPU"
    for kind in ("int32", "float32", "float64")[:count]:
        cuda.jit(f"void({kind}[:])", cache=True)(store)
    # Numba keeps code for the CPU in the same folder, and that hides nothing.
    numba.njit("void(int64[:])", cache=True)(store_on_cpu)


if __name__ == "__main__":
    globals()["with_" + sys.argv[1]](sys.argv[2], int(sys.argv[3]))
