"""client.py CLIENT [ARGUMENT]: compiles as an unmodified program would, and prints a digest of the code."""

import ctypes
import hashlib
import importlib.util
import os
import shutil
import signal
import sys
import tempfile
import time

SOURCE = 'extern "C" __global__ void scale(float* x) { x[threadIdx.x] *= FACTOR; }'
TILE_SOURCE = "__tile_global__ void store(int* x) { *x = FACTOR; }"
OPTIONS = [b"--gpu-architecture=sm_90", b"-DFACTOR=3"]


def with_ctypes(*paths):
    """Each library in turn. After each line it waits for the file $GO_ON, if that is set."""
    for library in [ctypes.CDLL(path) for path in paths]:
        program, size = ctypes.c_void_p(), ctypes.c_size_t()
        library.nvrtcCreateProgram(ctypes.byref(program), SOURCE.encode(), None, 0, None, None)
        assert library.nvrtcCompileProgram(program, 2, (ctypes.c_char_p * 2)(*OPTIONS)) == 0
        library.nvrtcGetCUBINSize(program, ctypes.byref(size))
        cubin = ctypes.create_string_buffer(size.value)
        library.nvrtcGetCUBIN(program, cubin)
        library.nvrtcDestroyProgram(ctypes.byref(program))
        yield cubin.raw
        if "GO_ON" in os.environ:
            print("waiting", file=sys.stderr, flush=True)
            while not os.path.exists(os.environ["GO_ON"]):
                time.sleep(0.01)


def with_closing(path):
    """As a program that makes itself a daemon."""
    yield from with_ctypes(path)
    os.closerange(3, 256)
    with open("own", "wb", buffering=0) as own:
        yield from with_ctypes(path)
        own.write(b"written")
    with open("own", "rb") as own:
        assert own.read() == b"written"


def with_files(path, *inputs):
    """Links files that are gone once they have been added, and prints what nvJitLink says."""
    library, link, size = ctypes.CDLL(path), ctypes.c_void_p(), ctypes.c_size_t()
    library.nvJitLinkCreate(ctypes.byref(link), 1, (ctypes.c_char_p * 1)(b"-arch=sm_90"))
    for name in inputs:
        shutil.copy(name, "passing.ptx")
        assert library.nvJitLinkAddFile(link, 2, b"passing.ptx") == 0
        os.remove("passing.ptx")
    status = library.nvJitLinkComplete(link)
    library.nvJitLinkGetErrorLogSize(link, ctypes.byref(size))
    log = ctypes.create_string_buffer(size.value + 1)
    library.nvJitLinkGetErrorLog(link, log)
    print(status, log.value)
    return []


def compile_with(library, name, options):
    program = ctypes.c_void_p()
    source = TILE_SOURCE if "--enable-tile" in options else SOURCE
    library.nvrtcCreateProgram(ctypes.byref(program), source.encode(), name, 0, None, None)
    options = OPTIONS + [option.encode() for option in options]
    print(library.nvrtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*options)))
    return program


def with_asking(path, function, *options):
    """Compiles, and prints what one more function then gives."""
    library, size = ctypes.CDLL(path), ctypes.c_size_t()
    program = compile_with(library, b"k.cu", options)
    print(getattr(library, "nvrtc" + function)(program, ctypes.byref(size)), size.value)
    return []


def with_temporary(path, *options):
    _, name = tempfile.mkstemp(prefix="kernel", suffix=".cu")
    compile_with(ctypes.CDLL(path), name.encode(), ["-lineinfo", *options])
    return []


def with_plugin(path, binding=""):
    size = ctypes.CDLL(path, os.RTLD_DEEPBIND if binding == "deep" else os.RTLD_LOCAL).compile()
    assert size > 0
    print(size)
    return []


def with_hooked(path):
    """The function exists only if tests/support/dlsym_hook.c is asked for it."""
    assert ctypes.CDLL(path).hooked_function() == 42
    return with_ctypes(path)


def with_link(path, naming, *inputs):
    """Adds PTX and archives as "files", or as data that is "named" or has an empty name."""
    library, link, size = ctypes.CDLL(path), ctypes.c_void_p(), ctypes.c_size_t()
    library.nvJitLinkCreate(ctypes.byref(link), 1, (ctypes.c_char_p * 1)(b"-arch=sm_90"))
    for name in inputs:
        kind = 6 if name.endswith(".a") else 2
        if naming == "files":
            assert library.nvJitLinkAddFile(link, kind, name.encode()) == 0
            continue
        with open(name, "rb") as file:
            data = file.read()
        label = os.path.basename(name).encode() if naming else b""
        assert library.nvJitLinkAddData(link, kind, data, ctypes.c_size_t(len(data)), label) == 0
    assert library.nvJitLinkComplete(link) == 0
    library.nvJitLinkGetLinkedCubinSize(link, ctypes.byref(size))
    cubin = ctypes.create_string_buffer(size.value)
    library.nvJitLinkGetLinkedCubin(link, cubin)
    yield cubin.raw


def with_signals():
    """Counts the signals that come before the second kind. Real-time ones are never merged."""
    awaited = {signal.SIGRTMIN, signal.SIGRTMIN + 1}
    signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    print("waiting", file=sys.stderr, flush=True)
    count = 0
    while signal.sigwaitinfo(awaited).si_signo == signal.SIGRTMIN:
        count += 1
    sys.exit(count)


def with_bindings():
    from cuda.bindings import nvrtc

    _, program = nvrtc.nvrtcCreateProgram(SOURCE.encode(), b"scale.cu", 0, [], [])
    assert nvrtc.nvrtcCompileProgram(program, len(OPTIONS), OPTIONS) == (0,)
    cubin = b" " * nvrtc.nvrtcGetCUBINSize(program)[1]
    nvrtc.nvrtcGetCUBIN(program, cubin)
    yield cubin


def with_core():
    from cuda.core import Linker, LinkerOptions, Program, ProgramOptions

    sources = [
        'extern __device__ float twice(float); extern "C" __global__ void k(float* x) { *x = twice(*x); }',
        "__device__ float twice(float x) { return 2 * x; }",
    ]
    for kind, lto in [("ltoir", True), ("cubin", False)]:
        options = ProgramOptions(
            arch="sm_90", relocatable_device_code=True, link_time_optimization=lto or None
        )
        parts = [Program(source, "c++", options).compile(kind) for source in sources]
        linker = Linker(*parts, options=LinkerOptions(arch="sm_90", link_time_optimization=lto or None))
        yield bytes(linker.link("cubin").code)


def with_cupy():
    """A module of cupyx.scipy, through CuPy's own compile path. The seconds go to standard error."""
    from cupy._core import core
    from cupy.cuda import compiler

    # The package is entered without being run, as its other modules need cuBLAS.
    package = importlib.util.find_spec("cupyx.scipy.signal")
    sys.modules[package.name] = importlib.util.module_from_spec(package)
    from cupyx.scipy.signal import _iir_utils

    class Module:
        def load(self, cubin):
            self.cubin = cubin

        def _set_mapping(self, mapping):
            self.mapping = mapping

    compiler.function = type("function", (), {"Module": Module})
    # Its memo is for each device, and there is none.
    compiler._get_arch_for_options_for_nvrtc = compiler._get_arch_for_options_for_nvrtc.__wrapped__
    kernels = _iir_utils.IIR_SOS_MODULE
    options = core.assemble_cupy_compiler_options(tuple(kernels.options))
    start = time.perf_counter()
    module = compiler._compile_module_with_cache(
        kernels.code, options, arch="90", name_expressions=kernels.name_expressions
    )
    print(time.perf_counter() - start, file=sys.stderr)
    yield module.cubin + repr(sorted(module.mapping.items())).encode()


def with_jitify():
    """The copy of Jitify in CuPy. It finds a source's headers by compiling until none is missing."""
    from cupy.cuda import compiler, jitify

    source = "#include <limits>\n#include <cmath>\n#define FACTOR std::numeric_limits<int>::max()\n" + SOURCE
    name, options, headers, names = jitify.jitify("scale.cu\n" + source, ("-arch=sm_90",))
    yield compiler._NVRTCProgram(source, name, headers, names, method="cubin").compile(options)[0]


def with_torch():
    """What torch.cuda._compile_kernel does before it loads the code."""
    from torch.cuda._utils import _nvrtc_compile

    source = (
        "#include <cuda_fp16.h>\ntemplate <class T> __global__ void square(T* x) { *x = __hmul(*x, *x); }"
    )
    for auto_pch in (False, True):
        cubin, name = _nvrtc_compile(source, "square<__half>", "90", auto_pch=auto_pch)
        yield cubin + name.encode()


def with_inductor():
    import inductor_kernels

    return inductor_kernels.cubins()


def with_numba():
    import numba_kernels

    return [numba_kernels.ptx().encode()]


def with_flashinfer():
    import nvcc_builds

    return [nvcc_builds.flashinfer_decode()]


def with_extension():
    import nvcc_builds

    return [nvcc_builds.torch_extension(os.environ["CUTLASS_INCLUDE"])]


def with_inline_extension():
    import nvcc_builds

    return [nvcc_builds.torch_inline_extension()]


def with_deep_gemm():
    import nvcc_builds

    return [nvcc_builds.deep_gemm_kernel(os.environ["DEEP_GEMM_INCLUDE"])]


def with_tilelang_nvcc():
    import nvcc_builds

    return [nvcc_builds.tilelang_kernel()]


def with_tinygrad():
    import nvcc_builds

    return [nvcc_builds.tinygrad_kernel()]


def with_cupy_nvcc():
    import nvcc_builds

    return [nvcc_builds.cupy_kernel()]


if __name__ == "__main__":
    for code in globals()["with_" + sys.argv[1]](*sys.argv[2:]):
        # The code is a cubin, a fatbin, PTX or a disassembly.
        assert (
            code.startswith((b"\x7fELF", b"\x50\xed\x55\xba")) or b".entry" in code or b"Function :" in code
        )
        print(hashlib.sha256(code).hexdigest(), flush=True)
