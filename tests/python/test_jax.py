"""Runs the real JAX on its CPU back end. JAX_RELEASE may name another folder in .cache than the newest."""

import os
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from new_containers import DAMAGING, SUMMARISED, Containers, linked_copy, only_note, summary_in
from support import CACHECTL, NO_DAEMON, report
from triton_runs import counts_in

RELEASE = os.environ.get("JAX_RELEASE", "jax")
HIT, MISS = {"hits": 1}, {"misses": 1}

# This compiles one program, and prints each bit of a value and of its gradient.
START = """
import os, jax, jax.numpy as jnp, numpy as np
x = np.linspace(0.1, 3, 64, dtype=np.float32).reshape(8, 8)
def loss(x):
    with jax.named_scope(os.environ.get("SCOPE", "layer")):
        return jnp.tanh(x @ x / float(os.environ.get("SCALE", 70)) + jnp.exp(x) * 0.01).sum()
def show(results):
    print([np.asarray(each).tobytes().hex() for each in jax.tree.leaves(results)])
step = jax.jit(jax.value_and_grad(loss))
"""
STEP = START + "show(step(x))\n"


@pytest.fixture
def jax(tmp_path):
    return Containers(RELEASE, tmp_path, JAX_PLATFORMS="cpu")


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return Containers(RELEASE, tmp_path_factory.mktemp("plain"), JAX_PLATFORMS="cpu").plain(STEP)


def test_a_new_container_compiles_nothing_and_gets_the_values_and_gradients_of_a_plain_run(jax, plain):
    assert jax.cached(STEP) == (plain, MISS)
    never_compiles = "from jax._src import compiler\n" + "".join(
        f"compiler.{name} = None\n" for name in ("backend_compile", "backend_compile_and_load")
    )
    other = linked_copy(RELEASE, jax.folder / "other")
    assert jax.cached(never_compiles + STEP, PYTHONPATH=str(other)) == (plain, HIT)
    edited = jax.plain(STEP, SCALE="90")
    assert edited != plain and jax.cached(STEP, SCALE="90") == (edited, MISS)
    assert counts_in(summary := summary_in(jax.run(STEP, [*SUMMARISED, "--refresh", "--"]).stderr)) == MISS
    assert summary["differences"] == []


def test_a_miss_does_not_wait_for_the_daemon_to_store_it_and_python_does_at_exit(jax, plain):
    held_back = """
import threading, _kcache_run._supplied as supplied
finish = supplied.Build.finish
supplied.Build.finish = lambda *given: (threading.main_thread().join(), finish(*given))
"""
    assert jax.cached(held_back + STEP) == (plain, MISS)
    assert jax.cached(STEP) == (plain, HIT)


def test_a_loaded_executable_can_be_serialized_and_has_its_own_scopes(jax, plain):
    script = START + (
        "from jax.experimental.serialize_executable import deserialize_and_load, serialize\n"
        "compiled = step.lower(x).compile()\n"
        "assert os.environ.get('SCOPE', 'layer') in compiled.as_text()\n"
        "show(deserialize_and_load(*serialize(compiled))(x))\n"
    )
    assert [jax.cached(script) for _ in range(2)] == [(plain, MISS), (plain, HIT)]
    assert jax.cached(script, SCOPE="renamed") == (plain, MISS)


def test_an_executable_runs_on_the_devices_and_with_the_callbacks_of_this_process(jax):
    script = START + (
        "from jax.sharding import Mesh, NamedSharding, PartitionSpec\n"
        "mesh = Mesh(np.array(jax.devices()[:: int(os.environ['ORDER'])]), ('rows',))\n"
        "value, gradient = step(jax.device_put(x, NamedSharding(mesh, PartitionSpec('rows'))))\n"
        "show([value, [(shard.device.id, shard.data) for shard in gradient.addressable_shards]])\n"
        "back = lambda x: x * np.float32(os.environ['ORDER'])\n"
        "show(jax.jit(lambda x: jax.pure_callback(back, x, x) + 1)(x))\n"
    )
    jax.variables["XLA_FLAGS"] = "--xla_force_host_platform_device_count=2"
    jax.cached(script, ORDER="1")
    assert jax.cached(script, ORDER="-1")[0] == jax.plain(script, ORDER="-1")
    assert "misses" not in jax.cached(script, ORDER="1")[1]


def test_the_order_of_repeated_flags_and_a_file_of_flags_are_in_the_key(jax):
    fast, exact = (f"--xla_cpu_enable_fast_min_max={value}" for value in ("true", "false"))
    script = STEP + "show(jax.jit(jax.value_and_grad(jnp.maximum))(np.float32(1), np.float32('nan')))\n"
    file = jax.folder / "flags"
    for flags in (f"{fast} {exact}", f"{exact} {fast}"):
        file.write_text(flags)
        expected = (jax.plain(script, XLA_FLAGS=flags), {"misses": 2})
        assert jax.cached(script, XLA_FLAGS=flags) == expected
        assert jax.cached(script, XLA_FLAGS=str(file)) == expected


def test_a_file_that_a_flag_names_and_the_compilers_variables_are_in_the_key(jax, plain):
    file = jax.folder / "tuning.txt"
    jax.variables["XLA_FLAGS"] = f"--xla_gpu_load_autotune_results_from={file}"
    for text, expected in [("a", MISS), ("a", HIT), ("b", MISS)]:
        file.write_text(text)
        assert jax.cached(STEP) == (plain, expected)
    assert jax.cached(STEP, NVIDIA_TF32_OVERRIDE="0") == (plain, MISS)


def test_another_processor_misses(jax, plain):
    described = jax.folder / "cpuinfo"
    launcher = [
        "--",
        "unshare",
        "-rm",
        "sh",
        "-c",
        f'mount --bind {described} /proc/cpuinfo && exec "$@"',
        "sh",
    ]
    real = Path("/proc/cpuinfo").read_text()
    assert jax.cached(STEP) == (plain, MISS)
    for old, new, expected in [("cpu MHz\t\t: ", "cpu MHz\t\t: 1", HIT), (" fp", " amx_new fp", MISS)]:
        described.write_text(real.replace(old, new))
        assert jax.cached(STEP, launcher) == (plain, expected)


def test_a_gpus_executable_has_the_processor_in_its_key_only_if_the_host_may_compute(jax):
    # The modules are really lowered for CUDA. Only the back end is made up.
    script = """
        import types, jax, jax.numpy as jnp, numpy as np
        from jax._src import compiler
        from jax.experimental.compute_on import compute_on
        from _kcache_run.hooks.jax import keys

        keys._cuda = lambda *_: {"CUDA plug-in": ""}
        gpu = types.SimpleNamespace(platform="gpu", platform_version="cuda", runtime_type="pjrt_ifrt")
        given = {"backend": gpu, "cache_key": "", "compile_options": compiler.get_compile_options(1, 1)}
        if jax.__version_info__ > (0, 5):
            host = jax.memory.Space.Host
            on_host = compute_on(compute_type="device_host", out_memory_spaces=jax.memory.Space.Device)
        else:
            host = jax._src.sharding_impls.TransferToMemoryKind("pinned_host")
            on_host = compute_on("device_host")
        for function in (jnp.sin, on_host(jax.jit(jnp.sin)), lambda x: jnp.sin(jax.device_put(x, host))):
            module = jax.jit(function).trace(np.ones(8)).lower(lowering_platforms=("cuda",)).compiler_ir()
            print("processor" in keys.key_of(compiler.config, {**given, "computation": module}, []))
    """
    assert jax.cached(script)[0].split() == ["False", "True", "True"]


def test_another_build_of_jaxlib_misses_even_with_the_same_size_and_head(jax, plain):
    library = max((jax.packages / "jaxlib").glob("*.so"), key=lambda path: path.stat().st_size)
    name = library.relative_to(jax.packages)
    other = linked_copy(RELEASE, jax.folder / "other", name)
    assert jax.cached(STEP) == (plain, MISS)
    assert jax.cached(STEP, PYTHONPATH=str(other)) == (plain, HIT)
    with open(other / name, "r+b") as file:
        # This is the alignment of the last section, which the dynamic linker never reads.
        file.seek(-9, os.SEEK_END)
        file.write(b"\1")
    assert jax.cached(STEP, PYTHONPATH=str(other)) == (plain, MISS)
    (other / name).unlink()


def test_another_cuda_plug_in_ptxas_libdevice_or_cudnn_misses(jax, plain):
    # The real plug-in needs a GPU. These lie where its files do, and JAX finds them as it finds those.
    top = jax.folder / "cuda"
    versions = "".join(
        f"def {name}_get_version(): return 1\n" for name in ("cublas", "cuda_driver", "cuda_runtime", "cudnn")
    )
    files = {
        "jax_plugins/xla_cuda12/__init__.py": "def initialize(): pass",
        "jax_plugins/xla_cuda12/xla_cuda_plugin.so": "1",
        "jax_cuda12_plugin/_versions.py": versions,
        "nvidia/cuda_nvcc/bin/ptxas": "1",
        "nvidia/cuda_nvcc/nvvm/libdevice/libdevice.10.bc": "1",
    }
    for name, text in files.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text(text)
    jax.variables["PYTHONPATH"] += f":{top}"
    assert [jax.cached(STEP) for _ in range(2)] == [(plain, MISS), (plain, HIT)]
    for name in list(files)[1:]:
        (top / name).write_text(files[name] + "\ndef cudnn_get_version(): return 2")
        assert jax.cached(STEP) == (plain, MISS), name


def test_a_partitioning_that_only_python_knows_is_never_shared(jax):
    script = START + (
        "from jax.experimental.custom_partitioning import custom_partitioning\n"
        "from jax.sharding import Mesh, NamedSharding, PartitionSpec\n"
        "rows = NamedSharding(Mesh(np.array(jax.devices()), ('rows',)), PartitionSpec('rows'))\n"
        "scale = custom_partitioning(lambda x: x)\n"
        "rule = {'sharding_rule': 'i j -> i j'} if jax.__version_info__ > (0, 5) else {}\n"
        "scale.def_partition(lambda mesh, *_: (mesh, lambda x: x * int(os.environ['BY']), rows, (rows,)),\n"
        "                    lambda *_: rows, **rule)\n"
        "show(jax.jit(scale, in_shardings=rows)(x))\n"
    )
    jax.variables["XLA_FLAGS"] = "--xla_force_host_platform_device_count=2"
    jax.variables["JAX_REMOVE_CUSTOM_PARTITIONING_PTR_FROM_CACHE_KEY"] = "1"
    first, counts = jax.cached(script, BY="2")
    assert "custom_partitioning" in only_note(counts)
    assert first != jax.cached(script, BY="3")[0] == jax.plain(script, BY="3")


def test_require_warm_fails_a_job_that_compiles_even_if_the_rest_of_it_hits(jax):
    def status_of(script):
        launcher = ["sh", "-c", '"$@" >/dev/null; echo $?', "sh", CACHECTL, "run", "--require-warm", "--"]
        return int(jax.run(script, launcher).stdout)

    dumping = "jax.jit(jnp.sin).lower(x).compile({'xla_dump_to': 'dump'})\n"
    turned_off = "jax.config.update('jax_enable_compilation_cache', False)\n"
    turned_off += "jax.experimental.compilation_cache.compilation_cache.reset_cache()\n"
    uncached = f"{STEP}import jax.experimental.compilation_cache.compilation_cache\n{turned_off}jnp.sin(x)\n"
    assert [status_of(script) for script in (STEP, STEP, STEP + dumping, uncached)] == [4, 0, 4, 4]


UNLOADABLE = """
import jax, _kcache_run.hooks.jax.executables as hook
save = hook.Compile._save
hook.Compile._save = lambda *arguments: {**save(*arguments), hook._EXECUTABLE: b"no executable"}
"""
FOREIGN = DAMAGING + "supplied.Build.finish = lambda build, files: finish(build, {'other': b'file'})\n"


@pytest.mark.parametrize(
    "spoiling", [DAMAGING, FOREIGN, UNLOADABLE], ids=["damaged", "foreign", "unloadable"]
)
def test_a_bad_entry_is_a_miss_and_is_replaced(jax, plain, spoiling):
    assert jax.cached(spoiling + STEP) == (plain, MISS)
    printed, counts = jax.cached(STEP)
    assert only_note(counts).startswith("kcache has replaced an entry of JAX's")
    assert (printed, counts) == (plain, MISS)
    assert jax.cached(STEP) == (plain, HIT)


def test_the_job_runs_with_the_daemon_absent_full_or_killed(jax, plain, start_daemon):
    def cause_with(daemon, script=STEP):
        done = jax.run(script, [*SUMMARISED, "--"], **daemon, KCACHE_START_DAEMON="0")
        summary = summary_in(done.stderr)
        assert (done.stdout, counts_in(summary)) == (plain, {"bypassed": 1})
        return str(summary["bypasses"])

    assert "unreachable" in cause_with(NO_DAEMON)
    assert "max-result-size" in cause_with(start_daemon("--max-result-size", "1KiB"))
    doomed = start_daemon()
    process = report("status", environment=doomed)["pid"]
    killing = (
        "from jax._src import compiler\n"
        "write = compiler._cache_write\n"
        f"compiler._cache_write = lambda *given: (os.kill({process}, 9), write(*given))\n"
    )
    assert "unreachable" in cause_with(doomed, killing + STEP)


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"JAX_ENABLE_COMPILATION_CACHE": "false"}, "turned off"),
        ({"XLA_FLAGS": "--xla_dump_to=dump"}, "xla_dump_to is set"),
        (
            {"JAX_COMPILATION_CACHE_DIR": "own", "JAX_PERSISTENT_CACHE_ENABLE_XLA_CACHES": "all"},
            "may be stale",
        ),
    ],
)
def test_it_steps_aside_and_says_why(jax, plain, variables, cause):
    printed, counts = jax.cached(STEP, **variables)
    assert cause in only_note(counts)
    assert (printed, counts) == (plain, {})


def test_a_release_with_another_interface_is_left_alone(jax, plain):
    other = linked_copy(RELEASE, jax.folder / "other", "jax/_src/compiler.py")
    file = other / "jax/_src/compiler.py"
    file.write_text(file.read_text().replace("module_name", "title"))
    printed, counts = jax.cached(STEP, PYTHONPATH=str(other), PYTHONDONTWRITEBYTECODE="1")
    assert "_compile_and_write_cache() has other parameters" in only_note(counts)
    assert (printed, counts) == (plain, {})


def test_the_users_own_cache_is_asked_first_keeps_its_threshold_and_is_never_published(jax, plain):
    own = jax.folder / "own"
    jax.variables["JAX_COMPILATION_CACHE_DIR"] = str(own)
    slow, every = ({"JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": seconds} for seconds in ("1000", "0"))
    assert [jax.cached(STEP, **slow) for _ in range(2)] == [(plain, MISS), (plain, HIT)]
    assert not list(own.glob("jit_*"))
    assert jax.cached(STEP, **every) == (plain, HIT)
    (entry,) = own.glob("jit_*-cache")
    assert jax.plain(STEP) == plain
    assert jax.cached(STEP) == (plain, {})

    # The folder becomes stale: it has this program under the key of an edited one.
    edited = jax.plain(STEP, SCALE="90", **every)
    (other,) = set(own.glob("jit_*-cache")) - {entry}
    entry.replace(other)
    assert jax.cached(STEP, SCALE="90") == (plain, {})
    other.unlink()
    assert jax.cached(STEP, SCALE="90") == (edited, MISS)


def test_enable_serves_a_jax_that_has_been_imported(jax, plain):
    import kcache

    assert jax.cached(STEP) == (plain, MISS)
    script = START + "import kcache; kcache.enable(); show(step(x)); assert kcache.counters().hits == 1"
    assert jax.plain(script, PYTHONPATH=f"{jax.packages}:{Path(kcache.__file__).parents[1]}") == plain


# XLA's CPU back end compiles alone. So a barrier stands for the tuning that its GPU back end shares out.
RANK = """
import os, jax
jax.config.update("jax_cpu_collectives_implementation", "gloo")
jax.distributed.initialize(os.environ["ADDRESS"], 2, int(os.environ["RANK"]))
from jax._src import compiler, distributed
service = distributed.global_state.client
name = "backend_compile_and_load" if hasattr(compiler, "backend_compile_and_load") else "backend_compile"
compile_alone = getattr(compiler, name)
def compile_together(*arguments):
    service.wait_at_barrier("tuning", 60_000)
    print("compiled")
    return compile_alone(*arguments)
setattr(compiler, name, compile_together)
if "PATIENCE" in os.environ:
    from _kcache_run.hooks.jax.ranks import Vote
    Vote._patience_seconds = float(os.environ["PATIENCE"])
"""
RANK += START + (
    "from jax.sharding import Mesh, NamedSharding, PartitionSpec\n"
    "rows = NamedSharding(Mesh(np.array(jax.devices()), ('rows',)), PartitionSpec('rows'))\n"
    "x = jax.make_array_from_callback(x.shape, rows, x.__getitem__)\n"
    "lowered = step.lower(x)\n"
    "service.wait_at_barrier('start', 60_000)\n"
    "show([each.addressable_data(0) for each in lowered.compile()(x)])\n"
)


def run_ranks(jax, *daemons):
    """Returns what each rank prints, and its counts. A rank whose daemon is None runs without kcache."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"

    def run_rank(rank, daemon):
        variables = {"ADDRESS": address, "RANK": str(rank), **(daemon or {})}
        if daemon is not None:
            # On a busy machine, a rank may be later than the hook waits by default.
            variables["PATIENCE"] = "0.1" if None in daemons else "60"
        printed, counts = (
            (jax.plain(RANK, **variables), {}) if daemon is None else jax.cached(RANK, **variables)
        )
        return [line for line in printed.splitlines() if "Gloo" not in line], counts.get("hits", 0)

    with ThreadPoolExecutor() as pool:
        return list(pool.map(run_rank, range(2), daemons))


def test_ranks_all_load_or_all_compile(jax, start_daemon):
    compiled = run_ranks(jax, None, None)
    assert [lines[0] for lines, _ in compiled] == ["compiled"] * 2
    loaded = [(lines[1:], 1) for lines, _ in compiled]
    first, second = {}, start_daemon()
    assert run_ranks(jax, first, first) == compiled
    assert run_ranks(jax, first, first) == loaded
    assert run_ranks(jax, first, second) == compiled
    assert run_ranks(jax, first, second) == loaded
    assert run_ranks(jax, first, None) == compiled
    # Each daemon now has an entry, but from another compile than the other's.
    assert run_ranks(jax, first, second) == compiled
