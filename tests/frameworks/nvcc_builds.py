"""Real libraries that run nvcc. Each builds in a new folder, and returns its device code."""

import ctypes
import os
import shutil
import subprocess
import uuid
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


def torch_inline_extension():
    """An empty ccache stands before both compilers, where it is installed."""
    os.environ["TORCH_CUDA_ARCH_LIST"] = "8.0"
    os.environ.pop("TORCH_NO_COMPILER_WRAPPER", None)
    os.environ["CCACHE_DIR"] = str(Path.home() / "ccache")
    import torch
    from torch.utils.cpp_extension import load_inline

    binding = "#include <torch/extension.h>\ntorch::Tensor twice(torch::Tensor x) { return x * 2; }"
    kernel = (KERNELS / "saxpy.cu").read_text()
    module = load_inline(
        "twice",
        binding,
        kernel,
        functions=["twice"],
        build_directory=str(Path.home()),
        no_implicit_headers=True,
    )
    assert module.twice(torch.ones(1)).item() == 2
    return device_code(module.__file__)


def disassembly_of_cubin(cubin):
    file = Path.home() / "disassembled.cubin"
    file.write_bytes(cubin)
    return disassembly(file)


def deep_gemm_kernel(include):
    """DeepGEMM asks for a GPU before it compiles, so this has its headers and command, but not its code."""
    folder = Path.home() / ".deep_gemm/tmp" / f"{os.getpid()}-{uuid.uuid4()}"
    folder.mkdir(parents=True)
    source = shutil.copy(KERNELS / "deep_gemm.cu", folder / "kernel.cu")
    flags = (
        "--gpu-architecture=sm_90a -O3 --compiler-options=-O3 --ptxas-options=--register-usage-level=10 "
        "--generate-line-info -std=c++20 --compiler-options=-fPIC --compiler-options=-fconcepts "
        "--expt-relaxed-constexpr --expt-extended-lambda --diag-suppress=39,161,174,177,186,940 "
        f"--compiler-options=-Wno-deprecated-declarations,-Wno-abi --include-path {include}"
    )
    nvcc = f"{os.environ['CUDA_HOME']}/bin/nvcc"
    command = f"cd {folder} && {nvcc} {source} --cubin --output-file {folder}/kernel.cubin {flags}"
    subprocess.run(command, shell=True, check=True)
    return disassembly(folder / "kernel.cubin")


def tilelang_kernel():
    import tilelang
    import tilelang.language as tl
    from tilelang.contrib import nvcc

    @tl.prim_func
    def twice(data: tl.Tensor((256,), "float32")):
        with tl.Kernel(2, threads=128) as block:
            for index in tl.Parallel(128):
                data[block * 128 + index] = data[block * 128 + index] * 2

    with tilelang.tvm.target.Target({"kind": "cuda", "arch": "sm_80"}) as target:
        source = tilelang.lower(twice, target=target).kernel_source
    return disassembly_of_cubin(nvcc.compile_cuda(source, "cubin", "sm_80", nvcc.default_compile_options()))


def tinygrad_kernel():
    os.environ["PATH"] = f"{os.environ['CUDA_HOME']}/bin:{os.environ['PATH']}"
    from tinygrad.runtime.support.compiler_cuda import NVCCCompiler

    return NVCCCompiler("sm_90").compile((KERNELS / "saxpy.cu").read_text())


def cupy_kernel():
    os.environ["NVCC"] = f"{os.environ['CUDA_HOME']}/bin/nvcc"
    from cupy.cuda import compiler

    assert "Compiler" in compiler._preprocess("", (), "90", "nvcc")
    source = "#include <cupy/complex.cuh>\n" + (KERNELS / "saxpy.cu").read_text()
    options = ("-I" + str(Path(compiler.__file__).parents[1] / "_core/include"), "--std=c++17")
    return disassembly_of_cubin(compiler.compile_using_nvcc(source, options, "90", uuid.uuid4().hex + ".cu"))
