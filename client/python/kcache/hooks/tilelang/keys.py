"""Describes what TileLang's own key leaves out, or says why a kernel is left to TileLang."""

from __future__ import annotations

import functools
import glob
import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
from typing import Any

from .._installed import installed_files
from .._sharing import HEAD_BYTES, Unshared, content_of, digest_of
from .patches import COMPILING

# With these, a user wants to watch the compile, or it reads what no key covers.
_STOPPING_VARIABLES = (
    "CPATH CPLUS_INCLUDE_PATH NVCC_CCBIN TILELANG_DEFAULT_VERBOSE TILELANG_JIT_DIAGNOSTICS "
    "TILELANG_PASS_DIFF TILELANG_PASS_PROFILE TL_LOWER_TRACE "
    # nvcc pastes these into the commands of its stages, or chooses a stage by them.
    "CUDAFE_FLAGS INCLUDES NVVM_FLAGS NV_NVVM_VERSION OCG_FLAGS PTXAS_FLAGS SYSTEM_INCLUDES".split()
)
_STOPPING_CONFIGS = re.compile(
    r"add_lower_pass|ast_print|cuda_compiler|debug_merge|dump|line_directives|output_dir|profile|verbose|visual"
)
# These words of nvcc's options are known to read no file, to write none, and to ask nothing of the machine.
_PLAIN_WORD = re.compile(
    r"-[DU]\w+|-O\d|-W[\w-]+|-[vw]|\d*|true|false|c\+\+\d+|arch|code|(compute|sm)_\w+|--?("
    r"Xptxas|allow-unsupported-compiler|diag-suppress|expt-[\w-]+|extended-lambda|extra-device-vectorization|"
    r"fmad|ftz|gencode|generate-line-info|lineinfo|maxrregcount|prec-div|prec-sqrt|ptxas-options|"
    r"register-usage-level|std|use_fast_math|verbose|warn-on-[\w-]+)"
)
_MACRO_VALUE = re.compile(r"(?<!\S)(-D\w+)=[\w.+-]*")
# A text in a kernel's script has its tabs escaped.
_OUTSIDE_THE_TEXT = re.compile(r"#(\s|\\+t)*include|__has_include|__builtin_FILE|__(DATE|FILE|TIME)\w*__")
_VARIABLES = ("NVCC_", "TILELANG_", "TL_", "TVM_COMPILE_")
# These change no kernel, or name a folder whose files are in the key.
_HARMLESS = re.compile(
    r"TILELANG_(AUTO_TUNING_.*|PRINT_ON_COMPILATION|.*_DIRS?)|TL_(CUTLASS|TEMPLATE|COMPOSABLE_KERNEL)_PATH"
)
_TOOLS = (
    "bin/cudafe++ bin/nvcc bin/nvcc.profile bin/ptxas nvvm/bin/cicc nvvm/libdevice/libdevice.10.bc".split()
)
# The folder also has the headers of libraries such as cuDNN, which no kernel of TileLang's includes.
_TOOLKIT_HEADERS = (
    "*_functions.h* *_types.h cuda*.h* curand* device_* math_* mma.h sm_* cccl/cuda/** cccl/nv/** "
    "cooperative_groups.h cooperative_groups/** crt/* cuda/** nv/**".split()
)


class _Headers:
    """Has a digest of a folder's headers, which it reads again when one has changed."""

    def __init__(self, folder: str, *patterns: str) -> None:
        self._folder, self._patterns = folder, patterns
        self._last: tuple[list[str], list[int] | None, str] = ([], None, "")

    @staticmethod
    def _times(paths: list[str]) -> list[int]:
        try:
            return [os.stat(path).st_ctime_ns for path in paths]
        except FileNotFoundError:
            return []

    def digest(self) -> str:
        paths, times, digest = self._last
        if times != self._times(paths):
            top = glob.escape(self._folder)
            found = {path for each in self._patterns for path in glob.glob(f"{top}/{each}", recursive=True)}
            paths = [self._folder, *sorted(filter(os.path.exists, found))]
            times = self._times(paths)
            digest = digest_of("".join(f"{path[len(self._folder) :]} {content_of(path)}\n" for path in paths))
            self._last = (paths, times, digest)
        return digest


_headers = functools.cache(_Headers)


@functools.cache
def _installation() -> str:
    """Covers the code that the process has loaded, which does not change while it runs."""
    folders = {name: sys.modules[name].__path__[0] for name in ("tilelang", "tvm", "tvm_ffi")}
    # A build from source has its libraries outside the package.
    libraries = [*sys.modules["tilelang.env"].TL_LIBS, *os.environ["TVM_LIBRARY_PATH"].split(":")]
    solver = getattr(importlib.util.find_spec("z3"), "submodule_search_locations", ())
    own = (f"{part}/**/*.py" for part in (*COMPILING, "cache", "jit"))
    of_tvm = (f"{part}/**/*.py" for part in ("arith", "ir", "runtime", "script", "target", "tirx"))
    digests = [
        installed_files(folders["tilelang"], "tilelang", "*.py", *own),
        installed_files(folders["tvm"], "tilelang", "contrib/cc.py", *of_tvm),
        installed_files(folders["tvm_ffi"], "apache_tvm_ffi", "lib/*.so", "include/**/*.h"),
        *(installed_files(folder, "tilelang", "lib*.so") for folder in dict.fromkeys(libraries)),
        *(installed_files(folder, "z3_solver", "lib/libz3.so") for folder in solver),
    ]
    return digest_of(" ".join(digests))


def _toolkit(folder: str) -> str:
    tools = [content_of(f"{folder}/{tool}", HEAD_BYTES) for tool in _TOOLS]
    # conda has the headers only in the second place.
    places = [f"{folder}/include", *sorted(glob.glob(f"{glob.escape(folder)}/targets/*/include"))]
    headers = next((place for place in places if os.path.exists(f"{place}/cuda_runtime.h")), None)
    if None in tools or headers is None:
        raise Unshared(f"some of nvcc's stages or headers are not in {folder}")
    return digest_of(f"{tools} {_headers(headers, *_TOOLKIT_HEADERS).digest()}")


@functools.cache
def _compiler(path: str | None) -> str:
    """Asks for the version too, because the program may be ccache or a script."""
    if path is None:
        raise Unshared("the host's compiler is not on PATH")
    asked = subprocess.run([path, "--version"], capture_output=True, env={**os.environ, "LC_ALL": "C"})
    return f"{content_of(path, HEAD_BYTES)} {asked.stdout.splitlines()[:1]}"


def _check_flags(given: Any) -> None:
    text = given if isinstance(given, str) else " ".join(map(str, given or ()))
    for word in re.split(r"[\s,=]", _MACRO_VALUE.sub(r"\1", text)):
        if not _PLAIN_WORD.fullmatch(word) or _OUTSIDE_THE_TEXT.search(text):
            raise Unshared(f"a kernel has the option {word}, which only nvcc can follow")


def _check(asked: dict[str, Any]) -> None:
    context = asked.get("backend_context")
    target = context.target if context else asked["target"]
    backend = context.execution_backend.name if context else asked["execution_backend"]
    if (target.kind.name, backend) != ("cuda", "tvm_ffi"):
        raise Unshared(
            f"it knows only CUDA with tvm_ffi, and a kernel is for {target.kind.name} with {backend}"
        )
    if "arch" not in target.attrs:
        raise Unshared("a kernel's target has no architecture")
    configs = {
        str(getattr(name, "value", name)): value for name, value in (asked["pass_configs"] or {}).items()
    }
    # A program can set TileLang's variables without changing the environment.
    settings = sys.modules["tilelang"].env
    values = {name: getattr(settings, name, os.environ.get(name)) for name in _STOPPING_VARIABLES}
    stopping = [name for name in values if str(values[name]).lower() not in ("", "0", "false", "none", "off")]
    stopping += (name for name, value in configs.items() if value and _STOPPING_CONFIGS.search(name))
    for name in ["verbose"] * bool(asked["verbose"]) + stopping:
        raise Unshared(f"{name} is set")
    for flags in (asked["compile_flags"], configs.get("tl.device_compile_flags")):
        _check_flags(flags)
    for place in ("APPEND", "PREPEND"):
        _check_flags(os.environ.get(f"NVCC_{place}_FLAGS"))
    # A text of several lines is only among the metadata.
    if _OUTSIDE_THE_TEXT.search(asked["func"].script(show_meta=True)):
        raise Unshared("a kernel has headers of its own, or a time or a path, which only nvcc can follow")


def key_of(asked: dict[str, Any]) -> dict[str, str]:
    """Takes the arguments with which TileLang has asked its own folder."""
    _check(asked)
    nvcc, environment = sys.modules["tilelang.contrib.nvcc"], sys.modules["tilelang.env"]
    headers = [
        _headers(environment.TILELANG_TEMPLATE_PATH, "*", "tl_templates/**"),
        _headers(environment.CUTLASS_INCLUDE_DIR, "**"),
    ]
    names = (
        name for name in sorted(os.environ) if name.startswith(_VARIABLES) and not _HARMLESS.fullmatch(name)
    )
    return {
        "TileLang's key": asked["key"],
        "TileLang": _installation(),
        "headers": " ".join(each.digest() for each in headers),
        "toolkit": _toolkit(nvcc.find_cuda_path()),
        "host compiler": _compiler(shutil.which(nvcc.get_cplus_compiler() or "g++")),
        "C library": str(os.confstr("CS_GNU_LIBC_VERSION")),
        "variables": json.dumps({name: os.environ[name] for name in names}),
    }


def surroundings_in(key: dict[str, str]) -> str:
    """Returns all of the key that is not about one kernel."""
    return json.dumps({**key, "TileLang's key": None})
