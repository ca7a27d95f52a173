"""program.py NVRTC NVJITLINK FOLDER: an unmodified program that compiles and links, and prints what it got.

For sm_90 and for the newest architecture that the toolkit knows, it compiles a kernel with included files and
a name expression to a cubin, compiles two parts to LTO-IR, and links those. The headers are in FOLDER.
"""

import ctypes
import hashlib
import json
import re
import struct
import sys

KERNEL = b"""
#include <outer.h>
template <class T> __global__ void scale(T* x, int n) {
  for (int i = threadIdx.x; i < n; i += blockDim.x) x[i] = transform(x[i]) * FACTOR;
}
"""
DECLARATION = b"__device__ float transform(float);\n"
DEFINITION = b"#include <outer.h>\n__device__ float transform(float x) { return located(x) + FACTOR; }\n"
EXPRESSION = b"scale<float>"
LTO_IR = 3
# Before CUDA 12.3, a link keeps unused internal variables, named with a random number and the process id.
RANDOM_NAME = re.compile(rb"_ZN\d+_INTERNAL_0{8}_9_kernel_cu_[0-9a-f]{8}_\d+(?=2nv)")
SYMBOL_TABLE = 2
NO_BITS = 8

nvrtc, linker = ctypes.CDLL(sys.argv[1]), ctypes.CDLL(sys.argv[2])


def check(status):
    assert status == 0, status


def strings(texts):
    return len(texts), (ctypes.c_char_p * len(texts))(*(text.encode() for text in texts))


def output(function, name, handle):
    size = ctypes.c_size_t()
    check(function(name + "Size")(handle, ctypes.byref(size)))
    buffer = ctypes.create_string_buffer(size.value)
    check(function(name)(handle, buffer))
    return buffer.raw


def nvrtc_function(name):
    return getattr(nvrtc, "nvrtc" + name)


def linker_function(name):
    """The first releases have their functions only under names with a version."""
    return getattr(linker, "nvJitLink" + name, None) or getattr(linker, f"__nvJitLink{name}_12_0")


def compile_source(source, kind, options):
    program, lowered = ctypes.c_void_p(), ctypes.c_char_p(b"")
    check(nvrtc.nvrtcCreateProgram(ctypes.byref(program), source, b"kernel.cu", 0, None, None))
    if KERNEL in source:
        check(nvrtc.nvrtcAddNameExpression(program, EXPRESSION))
    status = nvrtc.nvrtcCompileProgram(program, *strings([*options, "-I" + sys.argv[3]]))
    log = output(nvrtc_function, "GetProgramLog", program)
    assert status == 0, log
    if KERNEL in source:
        check(nvrtc.nvrtcGetLoweredName(program, EXPRESSION, ctypes.byref(lowered)))
    return output(nvrtc_function, "Get" + kind, program), lowered.value + log


def link(parts, options):
    handle = ctypes.c_void_p()
    check(linker_function("Create")(ctypes.byref(handle), *strings(options)))
    for part in parts:
        check(linker_function("AddData")(handle, LTO_IR, part, ctypes.c_size_t(len(part)), b"part"))
    check(linker_function("Complete")(handle))
    return output(linker_function, "GetLinkedCubin", handle)


def newest_architecture():
    count = ctypes.c_int()
    check(nvrtc.nvrtcGetNumSupportedArchs(ctypes.byref(count)))
    numbers = (ctypes.c_int * count.value)()
    check(nvrtc.nvrtcGetSupportedArchs(numbers))
    return max(numbers)


def without_random_names(cubin):
    """The whole cubin, or if it has random names, its sections without those names and their offsets."""
    if not RANDOM_NAME.search(cubin):
        return cubin
    [table] = struct.unpack_from("<Q", cubin, 0x28)
    header_size, count = struct.unpack_from("<HH", cubin, 0x3A)
    sections = []
    for index in range(count):
        kind, offset, size = struct.unpack_from("<4xI16xQQ", cubin, table + index * header_size)
        content = size if kind == NO_BITS else RANDOM_NAME.sub(b"", cubin[offset : offset + size])
        sections.append(list(struct.iter_unpack("4x20s", content)) if kind == SYMBOL_TABLE else content)
    return repr(sections).encode()


def main():
    results = {}
    for number in sorted({90, newest_architecture()}):
        arch = f"-arch=sm_{number}"
        cubin, messages = compile_source(DEFINITION + KERNEL, "CUBIN", [arch])
        parts = [
            compile_source(DECLARATION + KERNEL, "LTOIR", [arch, "-dlto"]),
            compile_source(DEFINITION, "LTOIR", [arch, "-dlto", "-std=c++20"]),
        ]
        linked = link([code for code, _ in parts], [arch, "-lto"])
        assert b"scale" in cubin and b"scale" in linked
        # LTO-IR is not the same twice, so it is compared through the link.
        results[f"sm_{number}"] = {
            "cubin": hashlib.sha256(cubin).hexdigest(),
            "linked": hashlib.sha256(without_random_names(linked)).hexdigest(),
            "messages": repr([messages] + [text for _, text in parts]),
        }
    print(json.dumps(results))


main()
