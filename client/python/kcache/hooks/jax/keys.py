"""Describes what JAX's own key leaves out, or says why a compile is left to JAX."""

from __future__ import annotations

import functools
import glob
import json
import os
import re
import shutil
import sys
from typing import Any

from .._installed import installed_files
from .._machine import processor
from .._sharing import HEAD_BYTES, Unshared, content_of, digest_of
from . import JAX

# With these, a user wants the compile to happen, or JAX keeps one executable under the key of another.
_STOPPING_SETTINGS = ("compilation_cache_check_contents", "compilation_cache_expect_pgle", "enable_pgle")
# XLA calls Python for these while it compiles, and the module has only the function's address.
_COMPILE_TIME_CALLS = ("@CustomSPMDPartitioning", "@InspectSharding")
# With these, a GPU's executable may have host code too. Mosaic launches its kernels with such code. XLA
# compiles for the host what compute_on() gives to it, and what works on arrays in its memory.
_HOST_CODE = ("@mosaic_gpu", '_xla_compute_type = "host"', "pinned_host")
# The variables that begin so reach XLA's compilers, or set the memory and the threads that they plan for.
_VARIABLES = tuple(
    "CUDNN_ERRATA_ CUDNN_FRONTEND_ CUDNN_RESCALE_ MOSAIC_GPU_NVSHMEM_BC_PATH NPROC NVIDIA_TF32_OVERRIDE "
    "PJRT_NPROC TF_CUDNN_ TF_DETERMINISTIC_ TF_ENABLE_ TF_FORCE_UNIFIED_ TF_FP16_ TF_USE_ TRITON_DEFAULT_ "
    "TRITON_DISABLE_ TRITON_ENABLE_ TRITON_F32_ TRITON_OVERRIDE_ARCH XLA_CLIENT_MEM_ "
    "XLA_PYTHON_CLIENT_MEM_".split()
)
_NAMES_A_FILE = re.compile(r"_(dir|directory|file|filename|from|path)$", re.IGNORECASE)
# The toolkit is described by its files, and a tuner's earlier choices are as good as new ones.
_HARMLESS_FOLDERS = ("xla_gpu_cuda_data_dir", "xla_gpu_per_fusion_autotune_cache_dir")
_TOOLKIT_VARIABLES = ("CUDA_HOME", "CUDA_PATH", "CUDA_ROOT", "CONDA_PREFIX")
_TOOLKIT_FILES = (
    *("bin/ptxas", "bin/nvlink", "nvvm/libdevice/libdevice.10.bc"),
    *("lib*/libnvrtc.so.??", "lib*/libnvJitLink.so.??"),
)


def key_of(config: Any, given: dict[str, Any], devices: list[Any]) -> dict[str, str]:
    backend, options = given["backend"], given["compile_options"]
    debug_options = options.executable_build_options.debug_options
    _check(config, backend, debug_options)
    text: str = given["computation"].operation.get_asm(enable_debug_info=True, large_elements_limit=4)
    if any(call in text for call in _COMPILE_TIME_CALLS):
        raise Unshared("a function has custom_partitioning or inspects shardings, which runs Python in XLA")
    kinds = {
        f"{each.device_kind} {getattr(each, 'compute_capability', '')} {getattr(each, 'core_count', '')}"
        for each in devices
    }
    key = {
        "JAX's key": given["cache_key"],
        # Profiles show these. JAX's key has no locations, and the others say only where the source lies.
        "named scopes": digest_of("\n".join(re.findall(r'loc\("([^"]*/[^"]*)"\(', text))),
        "jaxlib": _jaxlib(),
        "back end": json.dumps([backend.platform, backend.platform_version, sorted(kinds)]),
        "XLA's flags": json.dumps(_flags(options)),
        "variables": json.dumps(_variables()),
    }
    if backend.platform == "cpu" or any(sign in text for sign in _HOST_CODE):
        key["processor"] = processor()
    if backend.platform == "cpu":
        # XLA divides loops among this many threads.
        key["cores"] = str(len(os.sched_getaffinity(0)))
    places = tuple(os.environ.get(name, "") for name in _TOOLKIT_VARIABLES)
    cuda = _cuda((debug_options.xla_gpu_cuda_data_dir, *places), os.environ.get("PATH", ""))
    if backend.platform != "cpu" and not cuda:
        raise Unshared(f"it knows only the CPU and the CUDA plug-in, and this back end is {backend.platform}")
    return {**key, **cuda}


def _check(config: Any, backend: Any, debug_options: Any) -> None:
    for name in _STOPPING_SETTINGS:
        if getattr(getattr(config, name, None), "value", False):
            raise Unshared(f"jax_{name} is set")
    # Other runtimes compile on another machine, or cannot load what they have compiled.
    if backend.runtime_type != "pjrt_ifrt":
        raise Unshared(f"it does not know the runtime {backend.runtime_type}")
    if backend.platform != "cpu" and "cuda" not in backend.platform_version:
        raise Unshared(f"it knows only the CPU and CUDA, and this back end is {backend.platform}")
    if debug_options.xla_dump_to:
        raise Unshared("xla_dump_to is set")
    if getattr(debug_options, "xla_gpu_kernel_cache_file", ""):
        raise Unshared("XLA takes kernels from xla_gpu_kernel_cache_file, which may be stale")


@functools.cache
def _jaxlib() -> str:
    return installed_files(sys.modules["jaxlib"].__path__[0], "jaxlib", "*.so")


def _described(name: str, value: str) -> object:
    """Returns a setting's value, or the contents of the files that it names."""
    if "dump" in name.lower() and value.lower() not in ("", "0", "false"):
        raise Unshared(f"{name} is set")
    if not _NAMES_A_FILE.search(name):
        return value
    if any(map(os.path.isdir, value.split(","))):
        raise Unshared(f"{name} names a folder, whose files are in no key")
    return [content_of(path) or path for path in value.split(",")]


def _flags(options: Any) -> list[object]:
    """Keeps their order, because the last of a repeated flag counts."""
    text = os.environ.get("XLA_FLAGS", "").strip()
    if text and not text.startswith("-"):
        with open(text) as file:
            text = file.read()
    flags = [flag.lstrip("-").partition("=") for flag in text.split()]
    pairs = [(name, value.strip("'\"") if equals else "true") for name, equals, value in flags]
    pairs += [(name, str(value)) for name, value in options.env_option_overrides]
    return [[name, _described(name, value)] for name, value in pairs if name not in _HARMLESS_FOLDERS]


def _variables() -> dict[str, object]:
    names = (name for name in sorted(os.environ) if name.startswith((*_VARIABLES, "MOSAIC_GPU_DUMP_")))
    return {name: _described(name, os.environ[name]) for name in names}


def _version(library: str) -> object:
    """Asks the library that the plug-in loads, wherever that lies."""
    try:
        return getattr(sys.modules["jax._src.lib"].cuda_versions, f"{library}_get_version")()
    except RuntimeError as error:
        if JAX.is_programs(error):
            raise
        return None


@functools.cache
def _cuda(toolkits: tuple[str, ...], search_path: str) -> dict[str, str]:
    """Describes the CUDA plug-in and what it compiles with. It is empty if no plug-in has been loaded.

    XLA takes each tool from the first of several places whose version suits it, so they are all described.
    """
    names = sorted(name for name in list(sys.modules) if re.fullmatch(r"jax_plugins\.xla_cuda\d*", name))
    versions = sys.modules["jax._src.lib"].cuda_versions
    if not names or versions is None:
        return {}
    plug_ins = [os.path.dirname(str(sys.modules[name].__file__)) for name in names]
    beside = (f"{each}/../../nvidia/*" for each in map(glob.escape, plug_ins))
    given = (glob.escape(each) for each in toolkits if each)
    patterns = [
        f"{toolkit}/{file}"
        for toolkit in (*given, "cuda_sdk_lib", "/usr/local/cuda", "/opt/cuda", *beside)
        for file in _TOOLKIT_FILES
    ]
    files = [shutil.which(tool, path=search_path) or "" for tool in ("ptxas", "nvlink")]
    files += [path for pattern in patterns for path in sorted(glob.glob(pattern))]
    folders = [*plug_ins, os.path.dirname(versions.__file__)]
    return {
        "CUDA plug-in": " ".join(installed_files(folder, "jax_cuda*", "*.so") for folder in folders),
        "CUDA tools": digest_of(" ".join(filter(None, (content_of(path, HEAD_BYTES) for path in files)))),
        "CUDA libraries": json.dumps(
            {name: _version(name) for name in ("cublas", "cuda_driver", "cuda_runtime", "cudnn")}
        ),
    }
