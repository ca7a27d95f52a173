"""Describes PyTorch's build, and the processor or the GPU that it makes code for, with their compilers."""

from __future__ import annotations

import functools
import json
import os
import shlex
import shutil
import sys
import sysconfig
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from .._machine import processor
from .._sharing import HEAD_BYTES, Unshared, content_of, digest_of
from .settings import setting

# These change what a C++ compiler makes of a command.
_COMPILER_VARIABLES = (
    "COMPILER_PATH CPATH CPLUS_INCLUDE_PATH GCC_EXEC_PREFIX LD_RUN_PATH LIBRARY_PATH".split()
)


@functools.cache
def build() -> str:
    """Inductor's own key has only the version and the Python files."""
    torch = sys.modules["torch"]
    libraries = (f"{torch.__path__[0]}/lib/libtorch_{name}.so" for name in ("cpu", "python"))
    return json.dumps(
        {
            "PyTorch": [torch.__version__, torch.version.git_version, torch.version.cuda],
            "libraries": [content_of(path, HEAD_BYTES) for path in libraries],
            "Python": sysconfig.get_config_var("EXT_SUFFIX"),
            "C library": os.confstr("CS_GNU_LIBC_VERSION"),
        }
    )


def cpp_compiler() -> str:
    builder = sys.modules["torch._inductor.cpp_builder"]
    try:
        command = builder.get_cpp_compiler()
    except setting("_inductor.exc.InvalidCxxCompiler"):
        return "none"
    programs = filter(None, map(shutil.which, shlex.split(command)))
    return json.dumps(
        {
            "version": builder.get_compiler_version_info(command).strip().rpartition("\n")[2],
            "programs": [content_of(path, HEAD_BYTES) for path in programs],
            **{name: os.environ[name] for name in _COMPILER_VARIABLES if name in os.environ},
        }
    )


def cpu() -> dict[str, str]:
    """A loop is written for one width of vectors, and for a number of threads or else for all cores."""
    threads = sys.modules["torch"].get_num_threads()
    return {
        "processor": f"{processor()} {os.environ.get('ATEN_CPU_CAPABILITY')}",
        "threads": f"{threads} {threads == os.cpu_count()}",
        "C++ compiler": cpp_compiler(),
    }


def vectors() -> str:
    """Runs Inductor's probes, so it is only for a graph that has C++, whose loops rely on their result."""
    return str(setting("_inductor.cpu_vec_isa").pick_vec_isa())


def triton() -> str:
    """Describes what Triton's own key leaves out of a kernel that Inductor has generated."""
    if "triton" not in sys.modules:
        return "none"
    from ..triton.keys import check_is_unpatched
    from ..triton.settings import settings
    from ..triton.values import describe

    check_is_unpatched(sys.modules["triton.backends"].backends["nvidia"].compiler)
    back_end = Path(sys.modules["triton"].__path__[0], "backends/nvidia")
    files = [*back_end.glob("bin/ptxas*"), *back_end.glob("lib/*.bc")]
    files.append(Path(sys.modules["torch"].__path__[0], "bin/ptxas"))
    if setting("_inductor.config.emulate_precision_casts") or setting(
        "_inductor.config.eager_numerics.use_pytorch_libdevice"
    ):
        files += Path(__import__("torch.utils.cpp_extension", fromlist=["_"]).CUDA_HOME or "/").glob(
            "nvvm/libdevice/*.bc"
        )
    # Inductor points these variables at some of those files in its first compile, so only contents count.
    chosen = ("TRITON_LIBDEVICE_PATH", "TRITON_PTXAS_PATH")
    own = {content_of(str(path), HEAD_BYTES) for path in files}
    others = {name: content_of(os.environ.get(name, ""), HEAD_BYTES) for name in chosen}
    variables: Any
    variables, knobs = settings(sys._getframe())
    variables.pop("TRITON_PTXAS_PATH", None)
    overrides = {name: content for name, content in others.items() if content not in own}
    patches = digest_of("\n".join(describe(None).parts))
    return json.dumps([variables, knobs, overrides, sorted(filter(None, own)), patches])


def gpus(devices: Iterable[Any]) -> dict[str, str]:
    """Inductor's own key has only the name of the GPU that was current in its first compile."""
    torch, found = sys.modules["torch"], set()
    for device in devices:
        if device.type != "cuda" or torch.version.hip:
            raise Unshared(f"kcache does not know the device {device.type}")
        gpu = torch.cuda.get_device_properties(device)
        found.add((gpu.name, gpu.major, gpu.minor, gpu.multi_processor_count, gpu.total_memory >> 30))
    # The release of cuDNN decides which back end attention gets.
    cudnn = setting("_C._cudnn")
    return {"GPU": json.dumps([sorted(found), cudnn and cudnn.getVersionInt()]), "Triton": triton()}


@functools.cache
def gpu_models() -> str:
    """Asks the kernel, as Inductor's workers must not start CUDA."""
    files = Path("/proc/driver/nvidia/gpus").glob("*/information")
    return " ".join(sorted({path.read_text().partition("\n")[0] for path in files}))
