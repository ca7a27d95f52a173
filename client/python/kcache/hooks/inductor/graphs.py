"""Shares the entries of Inductor's cache of FX graphs, and of AOTAutograd's cache above it.

One key has an entry for each set of guards on its sizes. AOTAutograd's entry only names its forward and
backward graphs, and relies on the strides that their compiles chose. So kcache's entry holds all three.
"""

from __future__ import annotations

import contextlib
import json
import os
import pickle
import re
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .._framework import is_refreshing
from .._results import VARYING
from .._sharing import Files, Unshared, check_parameters, digest_of
from . import TORCH, entries
from .folding import folded_operators
from .graph_keys import graph_key
from .own_folder import leave_marks, marks_left, own_folder, stale, vouch_for_kernels, write_file
from .platforms import vectors

_ABOUT = f"about{VARYING}"
_FIND_PARAMETERS = ["key", "local", "remote_cache", "evaluate_guards", "hints"]


@dataclass
class _Lookup:
    name: str
    key: entries.Key
    folded: set[str]
    started: float = field(default_factory=time.time)
    # This is the label of an entry that was of no use, or that was served. What is compiled takes its place.
    label: str | None = None


@dataclass
class _Graph:
    """Is an FX graph in Inductor's folder that kcache can vouch for."""

    path: str
    marks: list[str]
    has_cpp: bool
    # This names the file to which Inductor writes the graph's Python when it loads the graph.
    module: str


# A backward graph is compiled long after its lookup, and an equal key may have been made for another graph
# meanwhile. But PyTorch passes on the very string, so these are by its id. The string is kept with each.
_lookups: dict[int, tuple[str, _Lookup | None]] = {}
# This has the last FX graph that was found or made for each of PyTorch's keys and set of guards.
_graphs: dict[tuple[str, str], _Graph] = {}
# These files have come from kcache for a graph that is yet to be loaded.
_served: dict[str, list[str]] = {}


def _codecache() -> Any:
    return sys.modules["torch._inductor.codecache"]


def _prepare(own_key: str, kind: str, graph: Any, inputs: Any, aot_config: Any = None) -> None:
    lookup, entries.is_graph_served = None, False
    with TORCH.left_alone_on_failure():
        folded = set() if aot_config is None else folded_operators()
        lookup = _Lookup(f"{kind}-{own_key[:12]}", graph_key(own_key, graph, inputs, aot_config), folded)
    _lookups[id(own_key)] = (own_key, lookup)


def _code_of(graph: Any) -> str:
    return re.sub(r"(?m)^\s*#.*$", "", graph.source_code)


def _described(lookup: _Lookup, cache: Any, own_key: str, graph: Any, content: bytes) -> _Graph:
    name = _codecache().sha256_hash(content)
    has_cpp = bool(re.search(r"async_compile\.cpp|CppWrapperCodeCache", graph.source_code))
    mark = digest_of(json.dumps([lookup.key, name]))
    return _Graph(os.path.join(cache._get_tmp_dir_for_key(own_key), name), [mark], has_cpp, graph.cache_key)


def _unpack(cache: Any, own_key: str, files: Files, about: dict[str, Any]) -> tuple[Any, bytes]:
    """Writes an entry to Inductor's folder, where a compile would have put it. Its own file comes last."""
    content = files[about["files"][-1]]
    try:
        entry = pickle.loads(content)
    except Exception as error:
        raise Unshared(f"it could not be loaded: {error}") from None
    folder = own_folder()
    paths = [os.path.join(folder, name.removesuffix(VARYING)) for name in about["files"]]
    modules = [_codecache().get_path(name, "py")[2] for name in about["modules"]]
    for name, path in zip(about["files"], paths):
        write_file(path, files[name])
        _served[Path(path).parent.name] = paths + modules
    leave_marks(about["marks"])
    if cache is _codecache().FxGraphCache:
        graph = _Graph(paths[-1], about["marks"], bool(about["vectors"]), entry.cache_key)
        _graphs[own_key, about["guards"]] = graph
    else:
        _miss_if_unloadable(entry, own_key)
    return entry, content


def _fetch(
    cache: Any, own_key: str, lookup: _Lookup, holds: Callable[[str], bool]
) -> tuple[Any, bytes] | None:
    found = entries.fetch_all(lookup.key, lookup.name)
    entries.is_graph_served = bool(found)
    for label, files in found.items():
        about = json.loads(files[_ABOUT]) if files else None
        if about is not None and about["guards"] and not holds(about["guards"]):
            continue
        lookup.label = label
        if about is not None and (not about["vectors"] or about["vectors"] == vectors()):
            with TORCH.failure_noted("kcache has replaced an entry of PyTorch's"):
                return _unpack(cache, own_key, files, about)
    entries.is_graph_served = False
    if found:
        entries.set_aside()
    return None


def _discard(own_key: str, cause: object) -> None:
    TORCH.note(f"kcache has replaced an entry of PyTorch's: it could not be loaded: {cause}")
    entries.set_aside()
    for path in _served.pop(own_key):
        _served.pop(Path(path).parent.name, None)
        with contextlib.suppress(OSError):
            os.remove(path)


def _miss_if_unloadable(entry: Any, own_key: str) -> None:
    """After any other exception than that of a miss, AOTAutograd would not save what it compiles."""
    load = entry.wrap_post_compile

    def wrap_post_compile(*arguments: object) -> object:
        del entry.wrap_post_compile
        try:
            loaded = load(*arguments)
        except Exception as error:
            if own_key in _served:
                _discard(own_key, error)
            raise sys.modules["torch._functorch._aot_autograd.autograd_cache"].FXGraphCacheMiss from error
        _served.pop(own_key, None)
        return loaded

    entry.wrap_post_compile = wrap_post_compile


def _publish(lookup: _Lookup, guards: str, graphs: list[_Graph], own: Files, seconds: float) -> None:
    has_cpp = any(graph.has_cpp for graph in graphs)
    if has_cpp and "processor" not in lookup.key:
        raise Unshared("a graph for a GPU has code for the processor")
    folder, files = own_folder(), {}
    for path, content in {**{graph.path: None for graph in graphs}, **own}.items():
        if content is None:
            content = Path(path).read_bytes()
            if _codecache().sha256_hash(content) != os.path.basename(path):
                raise stale("a graph")
        files[os.path.relpath(path, folder) + VARYING] = content
    about = {
        "guards": guards,
        "files": list(files),
        "modules": [graph.module for graph in graphs],
        "marks": [mark for graph in graphs for mark in graph.marks],
        "vectors": vectors() if has_cpp else None,
    }
    label = digest_of(guards)[:16] if lookup.label is None else lookup.label
    entries.publish(lookup.key, lookup.name, {**files, _ABOUT: json.dumps(about).encode()}, seconds, label)


def _publish_fx_graph(lookup: _Lookup, cache: Any, own_key: str, graph: Any, content: bytes) -> None:
    made, guards = _described(lookup, cache, own_key, graph, content), graph.guards_expr or ""
    kernels = vouch_for_kernels(graph, lookup.key.get("Triton", ""), lookup.started)
    if own_folder() in _code_of(graph):
        raise Unshared("a graph's code names a file in Inductor's folder, as with cpp_wrapper on a GPU")
    leave_marks(made.marks)
    made.marks += kernels
    _graphs[own_key, guards] = made
    _publish(lookup, guards, [made], {made.path: content}, time.time() - lookup.started)


def _publish_autograd_graph(lookup: _Lookup, cache: Any, own_key: str, entry: Any, content: bytes) -> None:
    if lookup.folded:
        raise Unshared(f"a graph has what the kernel of {min(lookup.folded)} makes of constants")
    graphs = []
    for part in filter(None, (entry.compiled_fw, entry.compiled_bw)):
        if not hasattr(part, "fx_graph_cache_info"):
            raise Unshared("bundled_autograd_cache is set")
        graph = _graphs.get((part.fx_graph_cache_info[0], part.fx_graph_guard_expr or ""))
        # A note has said why that graph is not shared.
        if graph is None:
            return
        graphs.append(graph)
    path = os.path.join(cache._get_tmp_dir_for_key(own_key), _codecache().sha256_hash(content))
    seconds = (entry.forward_time_taken_ns + entry.backward_time_taken_ns) / 1e9
    _publish(lookup, entry.guards_expr or "", graphs, {path: content}, seconds)


def _note_own_hit(lookup: _Lookup | None, cache: Any, own_key: str, graph: Any, content: bytes) -> None:
    """Finds out whether AOTAutograd's result, which is being built on this graph, can be shared."""
    place = (own_key, graph.guards_expr or "")
    known = _graphs.pop(place, None)
    if lookup is not None:
        found = _described(lookup, cache, own_key, graph, content)
        if found.marks[0] not in marks_left():
            raise stale("a graph")
        _graphs[place] = known if known is not None and known.path == found.path else found


def _patch_cache(cache: Any, variable: str, publish: Callable[..., None]) -> None:
    """The function that writes an entry's bytes has the object itself in `variable`."""
    check_parameters(cache, find_guarded_entry=_FIND_PARAMETERS, _write_to_local_cache=["key", "content"])
    find, write = cache.find_guarded_entry, cache._write_to_local_cache

    def find_guarded_entry(key: str, local: bool, remote_cache: Any, evaluate_guards: Any, hints: Any) -> Any:
        # AOTAutograd looks up its FX graphs without making their keys again.
        if id(key) not in _lookups or not local:
            return find(key, local, remote_cache, evaluate_guards, hints)
        lookup = _lookups[id(key)][1]
        result = find(key, not is_refreshing(), remote_cache, evaluate_guards, hints)
        with TORCH.left_alone_on_failure():
            if result[0] is not None:
                if publish is _publish_fx_graph:
                    _note_own_hit(lookup, cache, key, *result[:2])
            elif lookup is not None:
                fetched = _fetch(cache, key, lookup, lambda guards: evaluate_guards(guards, hints))
                if fetched is not None:
                    return (*fetched, {"cache_status_detailed": "hit"})
            elif publish is _publish_fx_graph:
                TORCH.note_compile()
        return result

    def write_to_local_cache(key: str, content: bytes) -> None:
        write(key, content)
        caller = sys._getframe(1)
        # torch.compiler.load_cache_artifacts() calls this too, with keys and bytes from another process.
        if id(key) in _lookups:
            lookup = _lookups.pop(id(key))[1]
            with TORCH.left_alone_on_failure():
                made = caller.f_locals[variable]
                _graphs.pop((key, made.guards_expr or ""), None)
                if lookup is not None:
                    publish(lookup, cache, key, made, content)

    cache.find_guarded_entry = staticmethod(find_guarded_entry)
    cache._write_to_local_cache = staticmethod(write_to_local_cache)


def patch_fx_graphs(codecache: Any) -> None:
    check_parameters(
        codecache, compiled_fx_graph_hash=["gm", "example_inputs", "fx_kwargs", "inputs_to_check"]
    )
    cache = codecache.FxGraphCache
    make_key, prepare, load = codecache.compiled_fx_graph_hash, cache.prepare_key, cache._lookup_graph
    _patch_cache(cache, "compiled_graph", _publish_fx_graph)

    def compiled_fx_graph_hash(gm: Any, example_inputs: Any, fx_kwargs: Any, inputs_to_check: Any) -> Any:
        result = make_key(gm, example_inputs, fx_kwargs, inputs_to_check)
        _prepare(result[0], "backward" if fx_kwargs.get("is_backward") else "forward", gm, example_inputs)
        return result

    def prepare_key(*arguments: object, **keywords: object) -> Any:
        result = prepare(*arguments, **keywords)
        with TORCH.left_alone_on_failure():
            if result[0] is None:
                TORCH.note_compile()
                raise Unshared(f"Inductor cannot cache a graph: {result[1].get('cache_bypass_reason')}")
        return result

    def lookup_graph(key: str, *arguments: object, **keywords: object) -> Any:
        try:
            result = load(key, *arguments, **keywords)
        except Exception as error:
            if key not in _served or TORCH.is_foreign_class(type(error)):
                raise
            # If the cause is not the entry, then the compile will raise it again.
            _discard(key, error)
            return None, {}
        if result[0] is None and key in _served:
            _discard(key, "Inductor has declined it")
        _served.pop(key, None)
        return result

    codecache.compiled_fx_graph_hash = compiled_fx_graph_hash
    cache.prepare_key, cache._lookup_graph = staticmethod(prepare_key), staticmethod(lookup_graph)


def patch_autograd_graphs(autograd_cache: Any) -> None:
    make_key = autograd_cache.autograd_cache_key
    if make_key.__code__.co_varnames[1:3] != ("example_inputs", "config"):
        raise Unshared("its autograd_cache_key() has other parameters")
    _patch_cache(autograd_cache.AOTAutogradCache, "entry", _publish_autograd_graph)

    def autograd_cache_key(*arguments: Any, **keywords: Any) -> Any:
        result = make_key(*arguments, **keywords)
        if len(arguments) >= 3:
            graph, inputs, config = arguments[:3]
            _prepare(result[0], "autograd", getattr(graph, "gm", graph), inputs, config)
        return result

    autograd_cache.autograd_cache_key = autograd_cache_key
