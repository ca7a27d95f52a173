"""Serves the CUDA modules that Warp's own folder lacks, and the LTO code of its tile operations.

Warp's NVRTC is linked statically, so nothing else sees these compiles. The key has the generated source and
not Warp's hash of the module, which leaves out headers. Warp shows NVRTC's warnings only when it is verbose.
"""

from __future__ import annotations

import functools
import hashlib
import inspect
import json
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from ._description import Description, closure_of
from ._framework import Framework
from ._installed import installed_files
from ._results import load_or_build
from ._sharing import Files, Unshared, check_parameters, digest_of

WARP = Framework("warp", "Warp")

# These parameters of build_cuda() are values that go into the key as they are.
_OPTIONS = frozenset(
    "arch arch_suffix compile_time_trace config fast_math fuse_fp lineinfo llvm_cuda optimization_level "
    "use_precompiled_headers verify_fp".split()
)
_OTHERS = frozenset("cu_path extra_include_dirs fatbins ltoirs output_path pch_dir".split())
_NAMED_HEADER = re.compile(rb'include(?:_next)?\s*\(?\s*[<"]([^>"\n]+)[>"]')
_UNKNOWABLE = re.compile(
    rb"^[ \t]*#[ \t]*(?:include(?:_next)?[ \t]+\w|embed)|__(?:DATE|TIME|TIMESTAMP)__", re.M
)
# Warp's comments give the Python file of each function, and the line of each statement.
_PYTHON_PLACE = re.compile(rb"^// /.*:\d+$| <L \d+>$", re.M)


@functools.cache
def _library(home: str) -> str:
    return installed_files(home, "warp_lang", "bin/warp.so")


def _common_key(build: ModuleType) -> dict[str, str]:
    config = sys.modules["warp.config"]
    if not config.cache_kernels:
        raise Unshared("warp.config.cache_kernels is off")
    if hasattr(build, "LOG_DEBUG") and config.log_level <= build.LOG_DEBUG or vars(config).get("verbose"):
        raise Unshared("Warp is verbose, and then shows the compiler's log")
    for name in ("WARP_DEBUG", "WARP_DUMP_LTOIR"):
        if name in os.environ:
            raise Unshared(f"{name} is set")
    return {"Warp": _library(build.warp_home)}


@functools.lru_cache(maxsize=1024)
def _scanned(text: bytes) -> tuple[str, list[str]]:
    """Returns the digest of a source, and the headers that it may name."""
    if _UNKNOWABLE.search(text):
        raise Unshared("a source reads the time, or names a file in a way that only the compiler can follow")
    return hashlib.sha256(text).hexdigest(), sorted(set(map(os.fsdecode, _NAMED_HEADER.findall(text))))


def _headers(source: bytes, folders: list[str]) -> tuple[str, bool]:
    """Describes each file that an #include may find, and says whether one of the program's has __FILE__."""
    lines, seen, names_itself = [], set(), b"__FILE__" in source
    # NVRTC is given only the name of the source, so it takes that to lie in the working directory.
    pending = [(".", _scanned(source)[1])]
    for beside, names in pending:
        for name in names:
            for index, folder in enumerate([beside, *folders]):
                path = os.path.join(folder, name)
                if os.path.isfile(path) and (real := os.path.realpath(path), index) not in seen:
                    seen.add((real, index))
                    text = Path(path).read_bytes()
                    digest, inner = _scanned(text)
                    lines.append(f"{name} {index} {digest}")
                    pending.append((os.path.dirname(path), inner))
                    names_itself |= b"__FILE__" in text and not path.startswith(f"{folders[0]}/")
    return digest_of("\n".join(lines)), names_itself


def _module_key(build: ModuleType, given: dict[str, Any]) -> dict[str, str]:
    for name in ("compile_time_trace", "llvm_cuda"):
        if given.get(name):
            raise Unshared(f"the option {name} is set")
    source = Path(given["cu_path"]).read_bytes()
    folders = [f"{build.warp_home}/native", *map(os.fspath, given.get("extra_include_dirs", ()))]
    headers, names_itself = _headers(source, folders)
    # Otherwise no message and no line information has a header's path.
    shows_paths = names_itself or given["config"] == "debug" or given["verify_fp"] or given["lineinfo"]
    linked = [
        [hashlib.sha256(code).hexdigest() for code in given[name] or ()] for name in ("ltoirs", "fatbins")
    ]
    names = [os.path.basename(given["cu_path"]), os.path.splitext(given["output_path"])[1]]
    return {
        **_common_key(build),
        "source": hashlib.sha256(_PYTHON_PLACE.sub(b"", source)).hexdigest(),
        "headers": json.dumps([headers, folders if shows_paths else None]),
        "options": json.dumps([names, {name: given[name] for name in sorted(_OPTIONS & given.keys())}]),
        "linked code": digest_of(json.dumps(linked)),
    }


def _build_module(build: ModuleType, given: dict[str, Any], run: Callable[[], object]) -> object:
    key = None
    with WARP.left_alone_on_failure():
        key = _module_key(build, given)
    if key is None:
        WARP.note_compile()
        return run()
    output = Path(given["output_path"])

    def save(_: object) -> Files:
        if _module_key(build, given) != key:
            raise Unshared("a header has changed during the compile")
        return {f"module{output.suffix}": output.read_bytes()}

    def load(files: Files) -> None:
        output.write_bytes(files[f"module{output.suffix}"])

    return load_or_build(WARP, key, Path(given["cu_path"]).stem, build=run, save=save, load=load)


def _build_lto(build: ModuleType, symbol: str, compile_lto: Any, paths: dict[str, str]) -> Any:
    """`compile_lto` writes a file for each ending. It returns whether it could, and a value for each file."""
    key = None
    with WARP.left_alone_on_failure():
        description = Description()
        description.add(compile_lto.__code__, closure_of(compile_lto))
        key = {**_common_key(build), "symbol": symbol, "arguments": digest_of("\n".join(description.parts))}
    if key is None:
        WARP.note_compile()
        return compile_lto(paths)

    def save(result: Any) -> Files:
        is_built, values = result
        if not is_built:
            raise Unshared("the library has rejected a tile operation")
        numbers = {ending: value for ending, value in values.items() if not isinstance(value, bytes)}
        files = {f"tile{ending}": Path(path).read_bytes() for ending, path in paths.items()}
        return {**files, "numbers.json": json.dumps(numbers).encode()}

    def load(files: Files) -> Any:
        for ending, path in paths.items():
            Path(path).write_bytes(files[f"tile{ending}"])
        return True, {ending: files[f"tile{ending}"] for ending in paths} | json.loads(files["numbers.json"])

    return load_or_build(WARP, key, symbol, build=lambda: compile_lto(paths), save=save, load=load)


def patch(build: ModuleType) -> None:
    build_cuda, build_lto_base = build.build_cuda, build._build_lto_base
    signature = inspect.signature(build_cuda)
    if signature.parameters.keys() - _OPTIONS - _OTHERS:
        raise Unshared("its build_cuda() has other parameters")
    check_parameters(build, _build_lto_base=["lto_symbol", "compile_func", "builder", "extra_files"])

    @functools.wraps(build_cuda)
    def build_module(*arguments: object, **keywords: object) -> object:
        given = signature.bind(*arguments, **keywords)
        given.apply_defaults()
        return _build_module(build, given.arguments, lambda: build_cuda(*arguments, **keywords))

    @functools.wraps(build_lto_base)
    def build_lto(lto_symbol: str, compile_func: object, builder: object, extra_files: object = None) -> Any:
        cached = functools.partial(_build_lto, build, lto_symbol, compile_func)
        return build_lto_base(lto_symbol, cached, builder, extra_files)

    vars(build).update(build_cuda=build_module, _build_lto_base=build_lto)


def order_kernels(context: ModuleType) -> None:
    """Older releases write a module's kernels in the order of their addresses, so its source would vary."""
    original = context.ModuleHasher.get_unique_kernels

    def get_unique_kernels(hasher: Any) -> Any:
        with WARP.left_alone_on_failure():
            hasher.unique_kernels = dict(sorted(hasher.unique_kernels.items()))
        return original(hasher)

    context.ModuleHasher.get_unique_kernels = get_unique_kernels
