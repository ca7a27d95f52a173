"""Keeps the timings of Triton's autotuner, where the program has not asked Triton to keep them.

Only the timing of configs is replaced. The autotuner still prunes them, chooses the best, and resets its
arguments, as it does in a plain run. No setting changes, and nothing is written to Triton's folder.
"""

from __future__ import annotations

import json
import os
import sys
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from .._description import Indescribable
from .._results import VARYING, load_or_build
from .._sharing import Files, Unshared, digest_of
from . import TRITON
from .keys import tuned_kernel
from .manager import check_vouched
from .patches import jit_class
from .values import KernelDescription

_TIMINGS = f"timings{VARYING}"

# This has the autotuner whose configs the thread is asking about, and the timings that it has yet to ask for.
_current = threading.local()


class _TunerDescription(KernelDescription):
    # A program's own way of timing usually calls Triton's.
    language = ("triton.",)

    def _add_object(self, value: Any) -> None:
        if value is sys.modules["triton"]:
            self._add_language_name("triton", "")
        else:
            super()._add_object(value)


def _is_turned_off() -> bool:
    knobs = getattr(sys.modules.get("triton.knobs"), "autotuning", None)
    is_set_off = os.environ.get("TRITON_CACHE_AUTOTUNING", "1").lower() not in ("1", "on", "true", "y", "yes")
    return is_set_off or getattr(knobs, "__dict__", {}).get("cache") is False


def _kind_of(value: Any) -> object:
    """Returns what Triton specialises a kernel for, and roughly a tensor's size. A seed leaves no trace."""
    if isinstance(value, tuple):
        return [_kind_of(each) for each in value]
    if hasattr(value, "data_ptr"):
        size = int(value.numel()).bit_length() if hasattr(value, "numel") else None
        return [str(value.dtype), value.data_ptr() % 16 == 0, size]
    if hasattr(value, "block_shape"):
        return ["descriptor", _kind_of(value.base)]
    if type(value) is int:
        return [value == 1, value % 16 == 0, -(2**31) <= value < 2**31]
    return type(value).__name__ if isinstance(value, (bool, float)) else value


def _launches(tuner: Any, configs: list[Any], keywords: dict[str, Any]) -> Iterator[dict[str, object]]:
    """Describes what each config is compiled with. One that fits with some constants may not with others."""
    wrappers, kernel = [], tuner.fn
    while not isinstance(kernel, jit_class()):
        if type(kernel) is not sys.modules["triton.runtime.autotuner"].Heuristics:
            raise Unshared(f"a kernel that is tuned has a wrapper of the type {type(kernel).__name__}")
        wrappers.append(kernel)
        kernel = kernel.fn
    at_run_time = {parameter.name for parameter in kernel.params if not parameter.is_constexpr}
    for config in configs:
        given = {**tuner.nargs, **keywords, **config.all_kwargs()}
        for wrapper in wrappers:
            for name, heuristic in wrapper.values.items():
                given[name] = heuristic(dict(given))
        given.pop("grid", None)
        yield {name: _kind_of(given[name]) if name in at_run_time else given[name] for name in sorted(given)}


def _key(tuner: Any, run: FrameType, keywords: dict[str, Any]) -> dict[str, str]:
    triton, configs = sys.modules["triton"], run.f_locals["pruned_configs"]
    driver, compiler = triton.runtime.driver.active, sys.modules["triton.compiler.compiler"]
    triton_key = getattr(triton.runtime.cache, "triton_key", None) or compiler.triton_key
    variables = sorted(triton._C.libtriton.get_cache_invalidating_env_vars().items())
    values = {
        "key": [tuner.keys, run.f_locals["key"]],
        "configs": [vars(config) for config in configs],
        "arguments": list(_launches(tuner, configs, keywords)),
        "timing": [
            None if tuner.do_bench == driver.get_benchmarker() else tuner.do_bench,
            tuner.user_defined_pre_hook and tuner.pre_hook,
            tuner.user_defined_post_hook and tuner.post_hook,
            tuner.reset_to_zero,
            tuner.restore_value,
        ],
        "Triton": [triton_key(), compiler.make_backend(driver.get_current_target()).hash(), variables],
    }
    kernel = tuner.fn
    while not isinstance(kernel, jit_class()):
        kernel = kernel.fn
    key = dict(zip(("settings", "kernel", "GPU"), map(json.dumps, tuned_kernel(kernel, run))))
    for part, value in values.items():
        description = _TunerDescription()
        try:
            description.add(value)
        except (Indescribable, RecursionError) as error:
            raise Unshared(f"an autotuner's {part} cannot be described: {error}") from None
        key[part] = digest_of("\n".join(description.parts))
    return key


def _frame_of_run(caller: FrameType | None, tuner: Any) -> FrameType | None:
    """Returns the frame of the autotuner's run(), unless other code has asked for the timing."""
    while caller is not None and not TRITON.is_foreign(caller.f_globals):
        if caller.f_code.co_name == "run" and caller.f_locals.get("self") is tuner:
            return caller
        caller = caller.f_back
    return None


def timing_of(
    tuner: Any, config: Any, keywords: dict[str, Any], caller: FrameType, measure: Callable[[Any], Any]
) -> Any:
    """When it is asked about the first config, it gets the timings of all, which are one entry."""
    asker, left = getattr(_current, "round", (None, []))
    if asker is tuner and left and left[0][0] is config:
        return left.pop(0)[1]
    key = None
    with TRITON.left_alone_on_failure():
        if _is_turned_off():
            raise Unshared("TRITON_CACHE_AUTOTUNING is off")
        run = _frame_of_run(caller, tuner)
        if run is None:
            raise Unshared("the program's own code runs an autotuner")
        configs = list(run.f_locals["pruned_configs"])
        if config is configs[0]:
            key = _key(tuner, run, keywords)
    if key is None:
        return measure(config)
    name = tuner.base_fn.__name__

    def save(timings: list[Any]) -> Files:
        check_vouched(name)
        return {_TIMINGS: json.dumps(timings).encode()}

    timings = load_or_build(
        TRITON,
        key,
        f"{name}.autotune",
        build=lambda: [measure(each) for each in configs],
        save=save,
        load=lambda files: json.loads(files[_TIMINGS]),
        # Not every launcher says that it has started ranks, whose kernels may need each other.
        wait=False,
    )
    _current.round = (tuner, list(zip(configs, timings))[1:])
    return timings[0]
