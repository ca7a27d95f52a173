"""jobs.py JOB [ARGUMENT]...: the small programs that check.py runs with and without kcache."""

import ctypes
import hashlib
import platform
import sys
from pathlib import Path


def kernel(library, source, *options):
    # NVRTC looks for this library by its name alone.
    ctypes.CDLL(next(Path(library).parent.glob("libnvrtc-builtins.so.*")))
    nvrtc, program, size = ctypes.CDLL(library), ctypes.c_void_p(), ctypes.c_size_t()
    options = [option.encode() for option in ("-arch=sm_90", *options)]
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"k.cu", 0, None, None)
    assert nvrtc.nvrtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*options)) == 0
    nvrtc.nvrtcGetCUBINSize(program, ctypes.byref(size))
    cubin = ctypes.create_string_buffer(size.value)
    nvrtc.nvrtcGetCUBIN(program, cubin)
    print(hashlib.sha256(cubin.raw).hexdigest())


def enabled(plugin_path):
    """Both callers have found NVRTC before enable(): one keeps its addresses, and one is linked to it."""
    import kcache

    import client

    plugin = ctypes.CDLL(plugin_path)
    plain = [*client.with_bindings(), plugin.compile()]
    kcache.enable()
    assert [*client.with_bindings(), plugin.compile()] == plain
    counters = kcache.counters()
    print(counters.hits, counters.misses, counters.bypassed)


def triton_module():
    """Builds and loads a module in the way that Triton does its launchers."""
    from triton.runtime.build import compile_module_from_src

    source = """
        #include <Python.h>
        static PyModuleDef module = {PyModuleDef_HEAD_INIT, "launcher", "loaded"};
        PyMODINIT_FUNC PyInit_launcher(void) { return PyModule_Create(&module); }
    """
    print(compile_module_from_src(source, "launcher").__doc__)


def triton_kernel():
    import triton_kernels

    print(triton_kernels.compile_kernel(triton_kernels.scale, 256).asm["cubin"].hex())


def first_processor():
    """Prints the processor that has built a result whose key is the same everywhere."""
    import kcache

    files = kcache.get_or_build("check", "key", lambda: {"name": platform.machine().encode()})
    print(files["name"].decode())


if __name__ == "__main__":
    sys.path.append(str(Path(__file__).resolve().parents[1] / "frameworks"))
    globals()[sys.argv[1]](*sys.argv[2:])
