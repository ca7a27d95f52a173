"""Describes what Triton's own keys leave out, for kernels, modules and the results of autotuning.

Triton tells its cache manager only a digest. The rest is read from the variables of the function that asks.
"""

from __future__ import annotations

import functools
import inspect
import os
import re
import shutil
import sys
import sysconfig
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import Any

from .._description import Indescribable
from .._machine import is_one_of_several_ranks
from .._sharing import HEAD_BYTES, Unshared, content_of, digest_of
from . import TRITON
from .patches import patches_in
from .settings import settings
from .values import describe

# These change what the C compiler makes of a module.
_C_VARIABLES = ("CPATH", "CPLUS_INCLUDE_PATH", "C_INCLUDE_PATH", "LD_RUN_PATH", "LIBRARY_PATH")


def _triton_folder() -> str:
    return os.path.realpath(sys.modules["triton"].__path__[0])


def _variables_of(caller: FrameType, *functions: str) -> dict[str, Any]:
    name = caller.f_code.co_name
    if name not in functions or TRITON.is_foreign(caller.f_globals):
        raise Unshared(f"kcache does not know what {name}() makes")
    return dict(caller.f_locals)


@functools.cache
def _gluon() -> list[object]:
    """Triton's key covers the files of its other language, but not these."""
    return [
        content_of(str(path)) for path in sorted(Path(_triton_folder(), "experimental/gluon").rglob("*.py"))
    ]


def _call_with(function: Any, **offered: object) -> Callable[[], Any]:
    """Binds those arguments that the function takes in this release of Triton."""
    return functools.partial(function, *(offered[name] for name in inspect.signature(function).parameters))


def check_is_unpatched(back_end: Any) -> None:
    passes = getattr(sys.modules.get("triton._instrumentation"), "_callbacks", None)
    if passes or getattr(back_end, "instrumentation", None):
        raise Unshared("a profiler has added passes to Triton")
    for name, _ in patches_in(vars(back_end)) or patches_in(back_end.add_stages.__globals__):
        raise Unshared(f"the program has replaced {name}() in Triton's back end")


class Kernel:
    """Is a kernel that Triton's compile() is about to compile."""

    def __init__(self, caller: FrameType) -> None:
        variables = _variables_of(caller, "compile")
        self._caller = caller
        self._source, self._backend = variables["src"], variables["backend"]
        self._target, self.options = variables["target"], variables["options"]
        self._module: Any = None
        self._check_back_end()

    def details(self) -> list[object]:
        """Raises Indescribable if the front end must run first. It may be called again after the compile."""
        libraries = [content_of(path) for _, path in getattr(self.options, "extern_libs", None) or ()]
        details = [settings(self._caller), libraries]
        if self._module is not None:
            return [*details, self._digest_of_ir]
        # The text of a kernel that is given as IR is in Triton's key.
        return [*details, self._describe_source()] if hasattr(self._source, "fn") else details

    def front_end(self) -> Callable[[], None]:
        """Returns a function that makes the kernel's IR, which then describes it. That may raise anything."""
        ir = self._caller.f_globals["ir"]
        context = ir.context()
        ir.load_dialects(context)
        self._backend.load_dialects(context)
        # Triton does that to its own context, because a pool of threads does not survive a fork.
        if "disable_multithreading" in self._caller.f_code.co_names:
            context.disable_multithreading()
        make_ir = _call_with(
            self._source.make_ir,
            target=self._target,
            options=self.options,
            codegen_fns=_call_with(self._backend.get_codegen_implementation, options=self.options)(),
            module_map=self._backend.get_module_map(),
            context=context,
        )
        filter_traceback = self._caller.f_globals["filter_traceback"]

        def run() -> None:
            try:
                self._module = make_ir()
            except Exception as error:
                filter_traceback(error)
                raise
            text = str(self._module)
            if "tt.assert" not in text and not getattr(self.options, "instrumentation_mode", ""):
                text = re.sub(r'loc\("[^"]*":', "loc(", text)
            self._digest_of_ir = digest_of(text)

        return run

    def hand_over_ir(self) -> None:
        """Has Triton go on from the IR that is in the key, so that the front end runs only once."""
        source, module, caller = self._source, self._module, self._caller

        def make_ir(*arguments: object) -> object:
            vars(source).pop("make_ir", None)
            # Another thread may be compiling the same source.
            return module if sys._getframe(1) is caller else type(source).make_ir(source, *arguments)

        if module is not None:
            source.make_ir = make_ir

    def _check_back_end(self) -> None:
        if getattr(self.options, "ir_override", None):
            raise Unshared("a kernel has the option ir_override, whose file is not in Triton's key")
        if re.search("-optf|-options-file|-apply-controls", getattr(self.options, "ptx_options", None) or ""):
            raise Unshared("the options of ptxas name a file, which is not in Triton's key")
        check_is_unpatched(type(self._backend))

    def _describe_source(self) -> list[object]:
        source, kind = self._source, type(self._source)
        if TRITON.is_foreign_class(kind):
            raise Indescribable(f"a source of the type {kind.__name__}")
        description = describe(source.fn, kind.__name__, source.signature, source.constants)
        text = "\n".join(description.parts)
        # The message of a failed assertion names the file. Elsewhere, only line information does.
        may_assert = getattr(self.options, "instrumentation_mode", "") or (
            self.options.debug
            and (getattr(self.options, "sanitize_overflow", False) or re.search("(?<!static_)assert", text))
        )
        files = [_triton_folder(), *description.files] if may_assert else None
        return [digest_of(text), files, _gluon() if "gluon" in text.lower() else None]


def _compiler(variable: str, *defaults: str) -> list[str | None]:
    """Returns the path and the content of the compiler that Triton will choose, if there is one."""
    names = [os.environ[variable]] if variable in os.environ else defaults
    for path in filter(None, map(shutil.which, names)):
        return [path, content_of(path)]
    return []


def _libraries(names: list[str], given_folders: list[str]) -> list[object]:
    """Describes each file that the linker may take for one of the libraries, in the order of its search."""
    below = (f"lib/{sysconfig.get_config_var('MULTIARCH')}", "lib64", "lib")
    folders = [*given_folders, *filter(None, os.environ.get("LIBRARY_PATH", "").split(":"))]
    folders += [f"{top}/{each}" for top in ("/usr", "", "/usr/local") for each in below]
    files = [file for name in names for file in (name, f"lib{name}.so", f"lib{name}.a")]
    contents = (
        (file, content_of(f"{folder}/{file}", -1 if file.endswith(".a") else HEAD_BYTES))
        for folder in folders
        for file in files
    )
    return [names, [each for each in contents if each[1] is not None]]


def module_details(caller: FrameType) -> list[object]:
    """Describes what a launcher or another module is built for, with and from."""
    variables = _variables_of(caller, "compile_module_from_src", "_compile_so")
    if "libraries" not in variables:
        # Before Triton 3.4, each driver has the function, and what it needs is global.
        driver = caller.f_globals
        variables = {"libraries": driver["libraries"], "library_dirs": driver["library_dirs"]()}
    headers = list(variables.get("include_dirs") or ())
    if caller.f_code.co_name == "_compile_so":
        beside_source = os.path.dirname(variables["src_path"])
        headers += [beside_source] if len(os.listdir(beside_source)) > 1 else []
    if variables.get("ccflags") or not all(
        Path(folder).resolve().is_relative_to(_triton_folder()) for folder in headers
    ):
        raise Unshared("a module is built with flags or headers that are not Triton's")
    return [
        settings(caller),
        sys.modules["triton"].__version__,
        sysconfig.get_config_var("EXT_SUFFIX"),
        os.confstr("CS_GNU_LIBC_VERSION"),
        _compiler("CC", "gcc", "clang"),
        _compiler("CXX", "g++", "clang++"),
        [os.environ.get(variable) for variable in _C_VARIABLES],
        _libraries(variables["libraries"] or [], variables["library_dirs"] or []),
    ]


def tuning_details(caller: FrameType) -> list[object]:
    return tuned_kernel(_variables_of(caller, "check_disk_cache")["fn"], caller)


def tuned_kernel(kernel: Any, caller: FrameType) -> list[object]:
    """Describes the settings, the kernel and the GPU. Those of one architecture have other best configs."""
    if is_one_of_several_ranks():
        raise Unshared("each of several ranks tunes for itself, as a kernel may need all of them to run it")
    try:
        description = describe(kernel)
    except Indescribable as error:
        raise Unshared(f"a kernel that is tuned reaches {error}, which cannot be described") from None
    driver = sys.modules["triton.runtime"].driver.active
    properties = driver.utils.get_device_properties(driver.get_current_device())
    gpu = [str(driver.get_current_target()), sorted(properties.items())]
    return [settings(caller), digest_of("\n".join(description.parts)), gpu]
