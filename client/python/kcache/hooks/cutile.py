"""Serves the runs of tileiras that cuTile makes when its own cache has missed.

The key has the bytecode, so it covers all that the Python code has done. cuTile shows no warnings.
"""

from __future__ import annotations

import functools
import glob
import hashlib
import inspect
import json
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

from ._framework import Framework
from ._results import VARYING, load_or_build
from ._sharing import HEAD_BYTES, Files, Unshared, content_of, digest_of

CUTILE = Framework("cuda.tile", "cuTile")

_OPTIONS = ("debug_info", "preview_features", "sm_arch")
_OTHERS = ("compiler_options", "fname_bytecode", "linker_inputs", "remarks_output_file", "timeout_sec")
_TOOLS = ("bin/ptxas", "lib*/libnvJitLink.so.??", "lib*/libnvvm.so.?", "nvvm/lib64/libnvvm.so")
_REMARKS, _PACKAGES = f"remarks{VARYING}", f"packages{VARYING}"
_HEADER_BYTES, _STRING_SECTION, _IS_ALIGNED = 12, 1, 0x80


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """Returns the number, and where it ends."""
    value = shift = 0
    while data[at] & 0x80:
        value, shift, at = value | (data[at] & 0x7F) << shift, shift + 7, at + 1
    return value | data[at] << shift, at + 1


def _digest_of_bytecode(bytecode: bytes, packages: bytes) -> str:
    """Leaves out the folder of the Python environment, which the debug information of a library names."""
    at, digest = _HEADER_BYTES, hashlib.sha256(bytecode[:_HEADER_BYTES])
    while kind := bytecode[at]:
        size, at = _varint(bytecode, at + 1)
        if kind & _IS_ALIGNED:
            alignment, at = _varint(bytecode, at)
            at += -at % alignment
        section, at = bytecode[at : at + size], at + size
        if kind & ~_IS_ALIGNED == _STRING_SECTION:
            count, start = _varint(section, 0)
            start += -start % 4
            offsets, texts = (
                memoryview(section)[start : start + 4 * count].cast("I"),
                section[start + 4 * count :],
            )
            strings = (texts[begin:end] for begin, end in zip(offsets, [*offsets[1:], len(texts)]))
            section = repr([(each + b"/").split(packages) for each in strings]).encode()
        digest.update(b"%d %d " % (kind, len(section)) + section)
    return digest.hexdigest()


def _tools(module: ModuleType) -> str:
    """Describes tileiras, and each program and library that it may take from a toolkit or a search path."""
    found = module._find_compiler_bin()
    program, programs, libraries = (
        found if isinstance(found, tuple) else (found.path, found.bin_path, found.ld_path)
    )
    toolkits = [os.path.dirname(os.path.dirname(each)) for each in (program, os.path.realpath(program))]
    toolkits += filter(None, map(os.environ.get, ("CUDA_HOME", "CUDA_PATH", "CUDA_ROOT")))
    patterns = [f"{glob.escape(toolkit)}/{tool}" for toolkit in toolkits for tool in _TOOLS]
    patterns += [f"{glob.escape(each)}/libnv[Jv]*.so*" for each in libraries.split(":") if each]
    files = [program, shutil.which("ptxas", path=programs) or ""]
    files += [path for pattern in patterns for path in sorted(glob.glob(pattern))]
    return digest_of(repr([content_of(path, HEAD_BYTES) for path in files]))


def _key(module: ModuleType, given: dict[str, Any], caller: FrameType, packages: bytes) -> dict[str, str]:
    config = getattr(caller.f_locals.get("context"), "config", None)
    if getattr(config, "cache_dir", "") is None:
        raise Unshared("cuTile's cache is turned off")
    # This is the only option that tileiras is given. The others are in the bytecode.
    level = given["compiler_options"].opt_level
    levels = level if isinstance(level, int) else [level._by_target, level._default]
    options = {name: given[name] for name in _OPTIONS if name in given}
    options |= {"levels": levels, "remarks": given.get("remarks_output_file") is not None}
    return {
        "bytecode": _digest_of_bytecode(Path(given["fname_bytecode"]).read_bytes(), packages),
        "options": json.dumps(options, default=lambda value: type(value).__name__),
        "linked code": json.dumps([content_of(str(path)) for path in given.get("linker_inputs", ())]),
        "cuTile": str(content_of(str(module.__file__))),
        "tools": _tools(module),
    }


def _compile(module: ModuleType, given: dict[str, Any], caller: FrameType, run: Callable[[], Path]) -> Path:
    key, packages = None, os.fsencode(str(Path(str(module.__file__)).parents[2]) + "/")
    with CUTILE.left_alone_on_failure():
        key = _key(module, given, caller, packages)
    if key is None:
        CUTILE.note_compile()
        return run()
    source, remarks = Path(given["fname_bytecode"]), given.get("remarks_output_file")

    def save(cubin: Path) -> Files:
        said = {_REMARKS: Path(remarks).read_bytes()} if remarks and os.path.exists(remarks) else {}
        return {"kernel.cubin": cubin.read_bytes(), _PACKAGES: packages, **said}

    def load(files: Files) -> Path:
        code = files["kernel.cubin"]
        # The debug information always names that folder. An assertion prints it, in one of these two ways.
        prints = b"vprintf" in code or b"__assertfail" in code
        if prints and files[_PACKAGES] != packages and files[_PACKAGES] in code:
            raise Unshared("the message of an assertion in it may name another Python environment")
        if remarks and _REMARKS in files:
            Path(remarks).write_bytes(files[_REMARKS])
        cubin = source.with_suffix(".cubin")
        cubin.write_bytes(code)
        return cubin

    # The file is named for the kernel, and tempfile has added eight characters.
    return load_or_build(CUTILE, key, source.stem[:-8] or "kernel", build=run, save=save, load=load)


def patch(module: ModuleType) -> None:
    original = module.compile_cubin
    signature = inspect.signature(original)
    if signature.parameters.keys() - {*_OPTIONS, *_OTHERS}:
        raise Unshared("its compile_cubin() has other parameters")

    @functools.wraps(original)
    def compile_cubin(*arguments: object, **keywords: object) -> Path:
        given = signature.bind(*arguments, **keywords)
        given.apply_defaults()
        return _compile(module, given.arguments, sys._getframe(1), lambda: original(*arguments, **keywords))

    vars(module)["compile_cubin"] = compile_cubin
