"""Runs torch.compile on a small model for an H100, as far as that goes without a GPU.

Dynamo traces, Inductor generates the kernels, and its compile subprocesses run Triton, all for real. The
tensors are fake, the GPU's properties are made up, and nothing is loaded or launched.
"""

import contextlib
import gc
import hashlib
import os
import shutil
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

H100 = SimpleNamespace(
    name="H100",
    major=9,
    minor=0,
    multi_processor_count=132,
    max_threads_per_multi_processor=2048,
    max_threads_per_block=1024,
    regs_per_multiprocessor=65536,
    warp_size=32,
    total_memory=80 << 30,
    L2_cache_size=50 << 20,
    gcnArchName="",
)


class Compiled(BaseException):
    """Ends the run once every kernel has been compiled."""


def model(x, weight):
    x = (x * weight).tanh().softmax(dim=1)
    return x.sum(dim=0) + 1


@contextlib.contextmanager
def made_up_gpu(gpu=H100):
    """Yields the inputs of the model, and ends where Compiled is raised."""
    import torch
    import triton
    from torch._inductor.async_compile import AsyncCompile
    from torch._subclasses import FakeTensorMode
    from triton.backends.compiler import GPUTarget

    AsyncCompile.wait_pool_ready()
    target = GPUTarget("cuda", 90, 32)
    triton.runtime.driver.set_active(SimpleNamespace(get_current_target=lambda: target))
    stand_ins = [
        mock.patch("torch.cuda._lazy_init", lambda: None),
        mock.patch("torch.cuda._get_device_properties", lambda *_: gpu, create=True),
        mock.patch("torch.cuda.device_count", lambda: 1),
        mock.patch("torch._inductor.runtime.triton_helpers.set_driver_to_gpu", lambda: None),
        mock.patch("torch.cuda._get_device_index", lambda *_, **__: 0),
        mock.patch("torch.cuda.current_device", lambda: 0),
        mock.patch("torch._inductor.scheduler.has_triton", lambda: True),
    ]
    with contextlib.ExitStack() as stack, contextlib.suppress(Compiled):
        for stand_in in stand_ins:
            stack.enter_context(stand_in)
        with FakeTensorMode():
            inputs = torch.empty(512, 1000, device="cuda"), torch.empty(1000, device="cuda")
        yield inputs


def cubins():
    # The kernels' line information has this folder's path, so each run empties the same one.
    folder = Path(os.environ["XDG_CACHE_HOME"], "inductor")
    shutil.rmtree(folder, ignore_errors=True)
    os.environ.update(TORCHINDUCTOR_CACHE_DIR=str(folder), TORCHINDUCTOR_COMPILE_THREADS="2")

    import torch
    from torch._inductor.async_compile import AsyncCompile
    from torch._inductor.runtime.triton_heuristics import CachingAutotuner

    # The compile is cut short, so its graph and its best configs would miss in each run.
    torch._inductor.config.fx_graph_cache = torch._inductor.config.autotune_local_cache = False

    def wait_and_stop(self, scope, wait=AsyncCompile.wait):
        wait(self, scope)
        raise Compiled

    with made_up_gpu() as inputs, mock.patch.object(AsyncCompile, "wait", wait_and_stop):
        with mock.patch.object(CachingAutotuner, "precompile", lambda *_, **__: None):
            torch.compile(model)(*inputs)
    found = [path.read_bytes() for path in sorted(folder.glob("triton/**/*.cubin"))]
    assert found, "no kernel was compiled"
    return found


def tuned_graph(best=None, gpu=H100, function=lambda x, weight: (x * weight).tanh()):
    """Compiles a whole graph, and returns the configs that are left to each kernel, and the loaded cubins.

    With `best`, each kernel that has a choice is then tuned, and its config with that index is the fastest.
    """
    import torch
    from torch._dynamo.utils import counters
    from torch._inductor.output_code import CompiledFxGraph
    from torch._inductor.runtime.triton_heuristics import CachingAutotuner

    loaded = set()

    def load(path, *_):
        loaded.add(hashlib.sha256(Path(path).read_bytes()).hexdigest())
        return (1, 1, 32, 0) if torch.__version__ >= "2.12" else (1, 32, 0)

    def stop(graph, inputs):
        raise Compiled

    launcher = SimpleNamespace(_load_kernel=load, _unload_kernel=lambda *_: None)
    with made_up_gpu(gpu) as inputs, mock.patch.object(CompiledFxGraph, "__call__", stop):
        with mock.patch("torch._C._StaticCudaLauncher", launcher, create=True):
            with mock.patch(
                "torch._dynamo.device_interface.DeviceGuard", lambda *_: contextlib.nullcontext()
            ):
                torch.compile(function)(*inputs)
    tuners = (each for each in gc.get_objects() if type(each) is CachingAutotuner and each.launchers)
    kernels = {each.inductor_meta["kernel_name"]: each for each in tuners}
    configs = {name: [str(each.config) for each in kernel.launchers] for name, kernel in kernels.items()}
    for kernel in kernels.values():
        if best is not None and len(kernel.launchers) > 1:
            timings = {each: float(each is not kernel.launchers[best]) for each in kernel.launchers}
            with mock.patch.object(kernel, "benchmark_all_configs", lambda timings=timings: timings):
                kernel.autotune_to_one_config()
    return {
        "configs": configs,
        "cubins": sorted(loaded),
        "hit": bool(counters["aot_autograd"]["autograd_cache_hit"]),
    }
