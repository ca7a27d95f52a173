"""unknown_calls.py CASE LIBRARY...: makes calls that kcache cannot serve, and prints what they give."""

import ctypes
import hashlib
import sys

SOURCE = b'extern "C" __global__ void store(int* x) { *x = 42; }'
OPTIONS = (ctypes.c_char_p * 1)(b"-arch=sm_90")


def check(status):
    assert status == 0, status


def cubin_of(nvrtc, program):
    size = ctypes.c_size_t()
    check(nvrtc.nvrtcCompileProgram(program, len(OPTIONS), OPTIONS))
    check(nvrtc.nvrtcGetCUBINSize(program, ctypes.byref(size)))
    cubin = ctypes.create_string_buffer(size.value)
    check(nvrtc.nvrtcGetCUBIN(program, cubin))
    return cubin.raw


def as_cudnn(nvrtc):
    """cuDNN makes its programs with a private function, whose ninth argument is on the stack."""
    program = ctypes.c_void_p()
    kinds, values = (ctypes.c_int * 1)(2), (ctypes.c_void_p * 1)(None)
    check(nvrtc["__nvrtcCPEx"](ctypes.byref(program), SOURCE, b"store.cu", 0, None, None, 1, kinds, values))
    print(hashlib.sha256(cubin_of(nvrtc, program)).hexdigest())
    check(nvrtc.nvrtcDestroyProgram(ctypes.byref(program)))


def compiled_program(nvrtc):
    program = ctypes.c_void_p()
    check(nvrtc.nvrtcCreateProgram(ctypes.byref(program), SOURCE, b"store.cu", 0, None, None))
    return program, cubin_of(nvrtc, program)


def newer(nvrtc, newer_nvrtc):
    size = ctypes.c_size_t()
    check(newer_nvrtc.nvrtcGetNewerSize(compiled_program(nvrtc)[0], ctypes.byref(size)))
    print(size.value)


def oversized(linker):
    """No string can be as long as this input claims to be, so kcache's attempt to copy it throws."""
    link = ctypes.c_void_p()
    check(linker.nvJitLinkCreate(ctypes.byref(link), len(OPTIONS), OPTIONS))
    print(linker.nvJitLinkAddData(link, 1, b"data", ctypes.c_size_t(2**63), b"name"))
    print(linker.nvJitLinkComplete(link))


if __name__ == "__main__":
    globals()[sys.argv[1]](*map(ctypes.CDLL, sys.argv[2:]))
