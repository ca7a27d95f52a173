"""The autotuner and the compiler are Triton's own. The GPU's launching and timing are stand-ins."""

import pytest
from triton_runs import all_releases, counts_in

JOB = """
    from types import ModuleType, SimpleNamespace
    get = lambda name, default: int(os.environ.get(name, default))
    launched = []

    def time_on_gpu(launch, quantiles):
        launch()
        print("timed")
        # The second config is the best, unless the GPU has another number of multiprocessors.
        return [abs(launched[-1] - 4 * get("MULTIPROCESSORS", 128)) + 0.5] * 3

    triton.runtime.driver.set_active(SimpleNamespace(
        get_current_target=lambda: GPUTarget("cuda", 90, 32),
        get_current_device=lambda: 0,
        get_benchmarker=lambda: time_on_gpu,
        utils=SimpleNamespace(get_device_properties=lambda _: {"count": get("MULTIPROCESSORS", 128)})))

    def launch(kernel, *arguments, BLOCK, **keywords):
        launched.append(BLOCK)
        if "COMPILES" in os.environ:
            compile_kernel(kernel, BLOCK)
    triton.runtime.JITFunction.run = launch

    class Tensor:
        dtype, value = os.environ.get("DTYPE", "fp16"), "dirty"
        data_ptr = lambda self: 256
        numel = lambda self: get("SIZE", 4096)
        def zero_(self):
            self.value = "zeroed"

    settings = ModuleType("settings")
    settings.SCALE = get("SCALE", 3)
    @triton.jit
    def kernel(x, y, n, BLOCK: tl.constexpr, seed=0, WIDTH: tl.constexpr = 1, EVEN: tl.constexpr = True):
        tl.store(y, tl.load(x) * settings.SCALE)

    configs = [triton.Config({"BLOCK": 256}), triton.Config({"BLOCK": 512}, num_warps=get("WARPS", 4)),
               triton.Config({"BLOCK": 1024}, pre_hook=lambda arguments: arguments["x"].zero_())]
    tuner = triton.autotune(
        configs, key=["n"], reset_to_zero=["y"], **eval(os.environ.get("OPTIONS", "{}")),
        prune_configs_by={"early_config_prune": lambda configs, *_, **__: configs[: get("KEPT", 3)]},
    )(triton.heuristics({"EVEN": lambda arguments: get("EVEN", 1)})(kernel))
    y = Tensor()
    tuner[1,](Tensor(), y, get("N", 1024), seed=get("SEED", 5), WIDTH=get("WIDTH", 1))
    print(launched[-1], y.value, tuner.best_config is configs[1], list(tuner.configs_timings.values()))
"""


def timed_and_result(triton, **variables):
    *timed, result = triton.cached(JOB, **variables)[0].splitlines()
    return len(timed), result


@all_releases
def test_a_new_container_times_nothing_and_ends_as_a_plain_run_does(triton):
    result = triton.run(JOB).stdout.splitlines()[-1]
    assert result.startswith("512 zeroed True")
    assert timed_and_result(triton) == (3, result)
    assert timed_and_result(triton, SEED="7") == (0, result)


@all_releases
def test_other_configs_keys_pruning_kernels_and_gpus_are_timed_again(triton):
    timed_and_result(triton)
    changes = {"WARPS": "8", "N": "2048", "KEPT": "2", "SCALE": "4", "MULTIPROCESSORS": "64"}
    if triton.release == "triton":
        changes |= {"DTYPE": "fp32", "SIZE": "8192", "WIDTH": "2", "EVEN": "0"}
    for name, value in changes.items():
        timed, result = timed_and_result(triton, **{name: value})
        assert timed == (2 if name == "KEPT" else 3), name
        assert result.startswith("256" if name == "MULTIPROCESSORS" else "512"), name


def test_a_programs_own_way_of_timing_is_in_the_key(triton):
    def result_with(factor):
        options = f"dict(do_bench=lambda launch, quantiles: [{factor}] * 3)"
        printed, summary = triton.cached(JOB, OPTIONS=options)
        return printed.split()[3], counts_in(summary)

    assert result_with(2) == ("[[2,", {"misses": 1})
    assert result_with(2) == ("[[2,", {"hits": 1})
    assert result_with(3) == ("[[3,", {"misses": 1})


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"WORLD_SIZE": "2"}, "several ranks"),
        ({"OMPI_COMM_WORLD_SIZE": "2", "OPTIONS": "dict(cache_results=True)", "KEPT": "2"}, "several ranks"),
        ({"TRITON_CACHE_AUTOTUNING": "0"}, "TRITON_CACHE_AUTOTUNING is off"),
    ],
)
def test_it_steps_aside_and_says_why(triton, variables, cause):
    triton.cached(JOB, **{name: variables[name] for name in variables.keys() & {"OPTIONS", "KEPT"}})
    printed, summary = triton.cached(JOB, **variables)
    assert "timed" in printed and list(counts_in(summary)) == ["notes"]
    assert cause in summary["notes"][0]


def test_timings_of_kernels_from_a_stale_folder_are_not_kept(triton):
    job = JOB.replace(", seed=0, WIDTH: tl.constexpr = 1, EVEN: tl.constexpr = True", "")
    stale = {"TRITON_CACHE_DIR": str(triton.folder / "stale"), "COMPILES": "1", "KEPT": "2"}
    triton.run(job, **stale)
    assert "may be stale" in triton.counts(job, SCALE="4", **stale)["notes"][0]
    assert "timed" in triton.cached(job, SCALE="4", KEPT="2")[0]
