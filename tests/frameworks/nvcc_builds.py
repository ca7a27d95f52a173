"""Real libraries that run nvcc. Each builds below $HOME, loads the result, and returns its device code."""

import ctypes
import os
import shutil
import subprocess
from pathlib import Path

KERNELS = Path(__file__).parent.parent / "kernels"


def device_code(library):
    section = Path.home() / "section"
    subprocess.run(["objcopy", "-O", "binary", "--only-section=.nv_fatbin", library, section], check=True)
    return section.read_bytes()


def disassembly(library):
    import triton

    tools = Path(triton.__file__).parent / "backends/nvidia/bin"
    return subprocess.check_output([tools / "cuobjdump", "-sass", library], env={"PATH": str(tools)})


def flashinfer_decode():
    os.environ["FLASHINFER_CUDA_ARCH_LIST"] = "9.0a"
    import torch
    from flashinfer.jit import gen_single_decode_module

    half = torch.float16
    module = gen_single_decode_module(half, half, half, 128, 128, 0, False, False)
    assert module.build_and_load().run is not None
    # nvcc puts its process id into some symbols' names here, so the bytes of two plain runs differ.
    return disassembly(module.get_library_path())


def torch_extension(cutlass):
    os.environ["TORCH_CUDA_ARCH_LIST"] = "8.0"
    from torch.utils.cpp_extension import load

    source = shutil.copy(KERNELS / "cutlass_gemm.cu", Path.home())
    library = load(
        "gemm",
        [source],
        extra_include_paths=[cutlass],
        build_directory=str(Path.home()),
        is_python_module=False,
    )
    assert ctypes.CDLL(library).multiply is not None
    return device_code(library)
