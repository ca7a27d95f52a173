"""Reads the state of the process that decides what PyTorch makes of a graph, or that stops the sharing."""

from __future__ import annotations

import os
import sys
from typing import Any

from .._sharing import Unshared

# These functions of torch._C give the state that tracing and lowering read. Not every release has each.
_STATE = (
    "_get_blas_preferred_backend _get_cublas_allow_bf16_reduced_precision_reduction "
    "_get_cublas_allow_fp16_accumulation _get_cublas_allow_fp16_reduced_precision_reduction "
    "_get_cublas_allow_tf32 _get_cudnn_allow_tf32 _get_cudnn_benchmark _get_cudnn_deterministic "
    "_get_cudnn_enabled _get_default_device _get_deterministic_algorithms _get_float32_matmul_precision "
    "_get_mkldnn_deterministic _get_mkldnn_enabled _get_nnpack_enabled _get_onednn_allow_tf32 _get_qengine "
    "_get_sm_carveout_experimental get_default_dtype is_anomaly_enabled is_autocast_cache_enabled "
    "is_grad_enabled is_inference_mode_enabled"
).split()
_PRECISIONS = [(library, work) for library in ("cuda", "mkldnn") for work in ("matmul", "conv", "rnn")]
# A hit would skip the stages that write these logs.
_DUMPS = frozenset(
    "aot_graphs aot_joint_graph fusion ir_post_fusion ir_pre_fusion loop_ordering overlap perf_hints "
    "post_grad_graphs schedule".split()
)
_DUMP_VARIABLES = (
    "INDUCTOR_WRITE_SCHEDULER_GRAPH TORCHINDUCTOR_CONV_LOGGING_FILE TORCHINDUCTOR_ENABLED_METRIC_TABLES "
    "TORCHINDUCTOR_MM_LOGGING_FILE TORCHINDUCTOR_PATTERN_MATCH_DEBUG"
).split()
# With one of these, a rank that compiles waits for all the others to compile too.
_COLLECTIVE_SETTINGS = (
    "_functorch.config._broadcast_rank0_decision",
    "_functorch.config._sync_decision_cross_ranks",
    "_inductor.config.aten_distributed_optimizations.enable_overlap_scheduling",
    "_inductor.config.aten_distributed_optimizations.spmd_check",
    "_inductor.config.distributed_max_autotune_gemm",
    "_inductor.config.reorder_for_compute_comm_overlap",
    "_inductor.config_comms.runtime_estimations_align_across_all_distributed_ranks",
)


def setting(path: str) -> Any:
    """Returns what is at this path below torch, or None if this release has no such thing."""
    value: Any = sys.modules["torch"]
    for name in path.split("."):
        value = getattr(value, name, None)
    return value


def _answer(function: Any, *arguments: object) -> str:
    try:
        return str(function(*arguments))
    except RuntimeError:
        # The older getters of a precision refuse to answer once one of the newer setters has been used.
        return "mixed"


def precisions() -> list[str]:
    torch = sys.modules["torch"]
    getter = getattr(torch._C, "_get_fp32_precision_getter", None)
    return (
        [_answer(getter, *each) for each in _PRECISIONS] if getter else [torch.get_float32_matmul_precision()]
    )


def state() -> dict[str, object]:
    torch = sys.modules["torch"]
    of_attention = [name for name in dir(torch._C) if name.startswith("_get_") and "sdp" in name]
    getters = {name: getattr(torch._C, name, None) for name in (*_STATE, *of_attention)}
    found: dict[str, object] = {
        name.lstrip("_"): _answer(getter) for name, getter in getters.items() if getter
    }
    for device in ("cpu", "cuda"):
        found[f"autocast on {device}"] = [
            torch.is_autocast_enabled(device),
            str(torch.get_autocast_dtype(device)),
        ]
    found["precisions"] = precisions()
    found["shapes"] = str(setting("fx.experimental._config").save_config_portable())
    # vLLM puts an object in its place whose guards always hold.
    found["guards"] = type(setting("_inductor.codecache.FxGraphCache")._get_shape_env()).__name__
    return found


def has_other_ranks() -> bool:
    distributed = sys.modules["torch.distributed"]
    return bool(
        distributed.is_available() and distributed.is_initialized() and distributed.get_world_size() > 1
    )


def tuned_operators() -> list[tuple[str, object]]:
    """Returns the lowerings that time the program's variants of an operator, which may be collectives."""
    tuner = getattr(sys.modules.get("torch._inductor.kernel.custom_op"), "__dict__", {})
    return [
        (str(operator), lowering)
        for table in ("lowerings", "user_lowerings")
        for operator, lowering in list((setting(f"_inductor.lowering.{table}") or {}).items())
        if getattr(lowering, "__globals__", None) is tuner
    ]


def check_caches_are_on() -> None:
    if setting("_inductor.config.force_disable_caches") or setting("compiler.config.force_disable_caches"):
        raise Unshared("PyTorch's force_disable_caches is set")


def check_compile_is_unwatched() -> None:
    """Raises Unshared if the user, or another rank, needs this process to compile for itself."""
    check_caches_are_on()
    if setting("_inductor.config.trace.enabled"):
        raise Unshared("TORCH_COMPILE_DEBUG or Inductor's trace.enabled is set")
    for name in sorted(_DUMPS & setting("_logging._internal.log_state.artifact_names")):
        raise Unshared(f"TORCH_LOGS has {name}")
    for name in filter(os.environ.get, _DUMP_VARIABLES):
        raise Unshared(f"{name} is set")
    if has_other_ranks():
        for name in filter(setting, _COLLECTIVE_SETTINGS):
            raise Unshared(f"with {name.rpartition('.')[2]}, the ranks compile together")
        if tuned_operators():
            raise Unshared("with register_custom_op_autotuning(), the ranks may compile together")
