"""nvvm_calls.py TOOLKIT CALL...: makes these calls of libNVVM on one program, and prints what each gives.

A call is "add:VALUE", "junk", "libdevice", "private", "verify" or "compile".
Options follow the last two after colons.
"""

import ctypes
import hashlib
import sys
from pathlib import Path

MODULE = """target triple = "nvptx64-nvidia-cuda"
target datalayout = "e-p:64:64:64-i1:8:8-i8:8:8-i16:16:16-i32:32:32-i64:64:64-i128:128:128-f32:32:32\
-f64:64:64-v16:16:16-v32:32:32-v64:64:64-v128:128:128-n16:32:64"
declare float @__nv_sinf(float)
define void @kernelVALUE(float* %place) {
  %angle = load float, float* %place
  %sine = call float @__nv_sinf(float %angle)
  store float %sine, float* %place
  ret void
}
!nvvm.annotations = !{!0}
!0 = !{void (float*)* @kernelVALUE, !"kernel", i32 1}
!nvvmir.version = !{!1}
!1 = !{i32 2, i32 0}
"""

toolkit = Path(sys.argv[1])
library = ctypes.CDLL(str(toolkit / "lib/libnvvm.so.4"))
program = ctypes.c_void_p()


def output(what):
    size = ctypes.c_size_t()
    assert getattr(library, f"nvvmGet{what}Size")(program, ctypes.byref(size)) == 0
    # The last two bytes show a write past the size.
    buffer = ctypes.create_string_buffer(b"#" * (size.value + 2))
    assert getattr(library, f"nvvmGet{what}")(program, buffer) == 0
    return buffer.raw


def add(function, module, name):
    return function(program, module, ctypes.c_size_t(len(module)), name)


def call(name, *words):
    if name == "add":
        return add(library.nvvmAddModuleToProgram, MODULE.replace("VALUE", words[0]).encode(), b"module")
    if name == "junk":
        return add(library.nvvmAddModuleToProgram, b"junk", None)
    if name == "libdevice":
        libdevice = (toolkit / "nvvm/libdevice/libdevice.10.bc").read_bytes()
        return add(library.nvvmLazyAddModuleToProgram, libdevice, None)
    if name == "private":
        return library["__nvvmHandle"](0)
    options = (ctypes.c_char_p * len(words))(*(word.encode() for word in words))
    return getattr(library, f"nvvm{name.title()}Program")(program, len(words), options)


assert library.nvvmCreateProgram(ctypes.byref(program)) == 0
for argument in sys.argv[2:]:
    status = call(*argument.split(":"))
    code = output("CompiledResult")
    print(argument, status, output("ProgramLog"), len(code), hashlib.sha256(code).hexdigest())
assert library.nvvmDestroyProgram(ctypes.byref(program)) == 0
