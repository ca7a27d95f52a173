"""Shares the timings by which max-autotune chooses a kernel, and by which Inductor decides to pad a matrix.

Inductor keeps them all in one file. kcache has an entry for each operation and its inputs, and has Inductor
merge the ones that a job asks for into that file. So ranks lose none of each other's, and it does not grow
with every model that a user has ever tuned.
"""

from __future__ import annotations

import functools
import json
import math
import sys
import time
from typing import Any

from .._framework import is_refreshing
from .._machine import processor
from .._results import VARYING
from .._sharing import Unshared, check_parameters
from . import TORCH, entries, platforms
from .settings import check_compile_is_unwatched, precisions, setting

_FILE = f"timings{VARYING}"


def _key(cache: Any, *subject: object) -> entries.Key:
    check_compile_is_unwatched()
    if not setting("_inductor.config.autotune_local_cache"):
        raise Unshared("Inductor's autotune_local_cache is off")
    text = json.dumps([subject, precisions()])
    key = {"timings": text, "system": cache.system["hash"], "build": platforms.build()}
    if "cuda" not in text:
        key["processor"] = f"{processor()} {sys.modules['torch'].get_num_threads()}"
    return key


def _fetch(key: entries.Key) -> Any:
    return json.loads(entries.fetch(key, "timings").get(_FILE, b"null"))


def _publish(key: entries.Key, timings: object, seconds: float = 0.0) -> None:
    entries.publish(key, "timings", {_FILE: json.dumps(timings).encode()}, seconds)


@functools.cache
def _forget_own_timings(cache_class: Any, op: str, inputs: str) -> None:
    """Inductor may add a hint about the sizes to the inputs."""
    cache = cache_class()
    own = cache.get_local_cache()
    own[op] = {name: each for name, each in own.get(op, {}).items() if not name.startswith(inputs)}
    cache.update_local_cache(own)


def _patch_choices(cache: Any) -> None:
    original = cache.lookup
    if original.__code__.co_varnames[:5] != ("self", "choices", "op", "inputs", "benchmark"):
        raise Unshared("its lookup() has other parameters")

    def lookup(
        self: Any, choices: Any, op: str, inputs: str, benchmark: Any, *rest: Any, **named: Any
    ) -> Any:
        def ask(measure: Any) -> Any:
            return original(self, choices, op, inputs, measure, *rest, **named)

        if is_refreshing():
            with TORCH.left_alone_on_failure():
                _forget_own_timings(cache, op, inputs)
        # Inductor first asks without a way to measure, to see whether it needs to compile the choices.
        timings, key = ask(None), None
        shared: dict[str, float] = {}
        if len(timings) == len(choices):
            return timings
        with TORCH.left_alone_on_failure():
            key = _key(self, op, inputs, [each for each in (*rest, *named.values()) if each is not None])
            shared = _fetch(key) or {}
            if all(choice.hash_key() in shared for choice in choices):
                return ask(lambda _: {choice: float(shared[choice.hash_key()]) for choice in choices})
            if shared:
                entries.set_aside()
        if key is None or benchmark is None:
            return ask(benchmark)

        def measure_and_publish(choices: Any) -> Any:
            started = time.monotonic()
            measured = benchmark(choices)
            with TORCH.left_alone_on_failure():
                new = {choice.hash_key(): timing for choice, timing in measured.items()}
                # If every choice has failed, perhaps for lack of memory, no later job could compile.
                if any(map(math.isfinite, new.values())):
                    _publish(key, {**shared, **new}, time.monotonic() - started)
            return measured

        return ask(measure_and_publish)

    cache.lookup = lookup


def _patch_values(cache: Any) -> None:
    check_parameters(cache, lookup=["self", "keys"], set_value=["self", "keys", "value"])
    read, write = cache.lookup, cache.set_value

    def lookup(self: Any, *keys: str) -> Any:
        value = None if is_refreshing() else read(self, *keys)
        if value is None:
            with TORCH.left_alone_on_failure():
                value = _fetch(_key(self, *keys))
                if value is not None:
                    write(self, *keys, value=value)
        return value

    def set_value(self: Any, *keys: str, value: object) -> None:
        write(self, *keys, value=value)
        with TORCH.left_alone_on_failure():
            _publish(_key(self, *keys), value)

    cache.lookup, cache.set_value = lookup, set_value


def patch(codecache: Any) -> None:
    _patch_choices(codecache.PersistentCache)
    _patch_values(codecache.LocalCache)
