"""The tests of torch.compile that take too long for CI. tests/frameworks/run.sh runs them."""

import concurrent.futures
import shutil
import signal
from pathlib import Path

import kcache
import pytest
from new_containers import SUMMARISED, summary_in
from support import CHECKOUT, NO_DAEMON, report
from torch_containers import RELEASE, Torch, compiled_in, values_in
from triton_runs import counts_in

LEFT = "kcache has left some of PyTorch's work to PyTorch: "
REPLACED = "kcache has replaced an entry of PyTorch's: "
# This needs no C++.
PRODUCT = """
torch.manual_seed(0)
x = torch.randn(3, 3, requires_grad=True)
results["product"] = outcome(torch.compile(lambda x: torch.mm(x, x.detach())), x)
"""
WITH_CPP = 'results["sine"] = outcome(torch.compile(lambda x: x.sin()), torch.arange(20.0))\n'


@pytest.fixture
def torch(tmp_path):
    return Torch(tmp_path, TORCHINDUCTOR_VEC_ISA_OK="0", TORCHINDUCTOR_CPP_CACHE_PRECOMPILE_HEADERS="0")


def holes(*names):
    return f"import inductor_holes\nresults = inductor_holes.run(*{names})\n"


def test_probes_and_vectors_hit_after_enable_and_miss_on_another_processor(tmp_path):
    torch = Torch(tmp_path)
    torch.variables["TORCHINDUCTOR_COMPILE_THREADS"] = "2"
    enabling = f"""
import inductor_holes, torch._inductor.compile_fx
sys.path.append({str(Path(kcache.__file__).parents[1])!r})
import kcache
kcache.enable()
builds = watch_builds()
"""
    script = torch.edits(False) + enabling + holes("backward_in_another_file") + WITH_CPP
    script += "results['builds'] = builds\n"
    first, second = torch.plain(script), torch.plain(script)
    assert any("LoadLibrary" in command for command in first.pop("builds"))
    assert second.pop("builds") == []
    assert (values_in(second), compiled_in(second)) == (values_in(first), {})

    # A job that has called enable() so late has keys of its own.
    torch.cached(WITH_CPP)

    # The graph's loop is written for vectors, and would skip elements if it were built without them.
    failing = "import torch._inductor.cpu_vec_isa as isa\nisa.VecISA.check_build = lambda *_: False\n"
    results, _ = torch.cached(failing + WITH_CPP)
    assert compiled_in(results) == {"sine": "graph"}
    assert results["sine"]["values"][0] == pytest.approx(first["sine"]["values"][0])

    other = tmp_path / "cpuinfo"
    other.write_text(Path("/proc/cpuinfo").read_text().replace(" sse2 ", " "))
    mount = ["unshare", "-rm", "sh", "-c", f'mount --bind {other} /proc/cpuinfo && exec "$@"', "sh"]
    script = f"builds = watch_builds()\n{WITH_CPP}assert any('.main.cpp' in each for each in builds)"
    assert compiled_in(torch.cached(script, ["--", *mount])[0]) == {"sine": "graph"}


def test_the_summary_counts_a_graph_once_and_a_refresh_goes_past_the_own_folder(tmp_path):
    torch = Torch(tmp_path, TORCHINDUCTOR_VEC_ISA_OK="0")
    # Each entry claims the same long time.
    slow = """
import _kcache_run._supplied as supplied
put = supplied.put
supplied.put = lambda *given, seconds, **named: put(*given, seconds=1000, **named)
"""

    def summary_of(script, *flags, status=0, **variables):
        checked = ["sh", "-c", f'"$@"; [ $? = {status} ]', "sh"]
        return summary_in(torch.run(script, [*checked, *SUMMARISED, *flags, "--"], **variables).stderr)

    own = {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "own")}
    cold = summary_of(slow + WITH_CPP, "--require-warm", status=4, **own)
    assert [each["tool"] for each in cold["tools"]] == ["torch"]
    warm = summary_of(WITH_CPP, "--require-warm")
    # The other hit that counts is Triton's digest of its files, which is made before a graph's compile.
    assert 0.9e6 < warm["saved_milliseconds"] - ("triton-key" in str(warm["supplied"])) * 1e6 <= 1e6
    script = f"builds = watch_builds()\n{WITH_CPP}assert any('.main.cpp' in each for each in builds)"
    assert summary_of(script, "--refresh", **own)["differences"] == []
    assert counts_in(summary_of(WITH_CPP, "--require-warm")).keys() == {"hits"}


def test_require_warm_fails_a_job_with_a_graph_that_inductor_cannot_cache(torch):
    script = PRODUCT + "torch._inductor.config.post_grad_custom_post_pass = lambda graph: None\n" + PRODUCT
    torch.cached(PRODUCT)
    done = torch.run(script, ["sh", "-c", '"$@"; [ $? = 4 ]', "sh", *SUMMARISED, "--require-warm", "--"])
    assert "Inductor cannot cache a graph" in done.stderr


def test_require_warm_sees_a_compile_without_caches_and_passes_a_note_without_a_compile(torch):
    required = ["sh", "-c", '"$@" >/dev/null; echo $?', "sh", *SUMMARISED, "--require-warm", "--"]
    script = "torch.compile(lambda x: torch.mm(x, x))(torch.ones(3, 3))"
    done = torch.run(script, required, TORCHINDUCTOR_FX_GRAPH_CACHE="0")
    assert done.stdout == "4\n"
    assert LEFT + "Inductor's fx_graph_cache is off" in summary_in(done.stderr)["notes"]
    # AOTAutograd's lookup misses, and Inductor's folder has the graphs, which kcache cannot vouch for.
    own = torch.folder / "own"
    torch.plain(PRODUCT, TORCHINDUCTOR_CACHE_DIR=str(own))
    shutil.rmtree(own / "aotautograd")
    done = torch.run(PRODUCT, required, TORCHINDUCTOR_CACHE_DIR=str(own))
    counts = counts_in(summary_in(done.stderr))
    assert done.stdout == "0\n" and counts["misses"] > 0 and "may be stale" in counts["notes"][0]


def test_the_summary_counts_cpp_that_would_have_compiled_side_by_side_once(torch):
    script = """
import _kcache_run._supplied as supplied
from torch._inductor.async_compile import AsyncCompile
put = supplied.put
supplied.put = lambda *given, seconds, **named: put(*given, seconds=1000 * (named["name"] == "c++"), **named)
for each in [AsyncCompile().cpp(f'extern "C" int kernel() {{ return {n}; }}') for n in range(3)]:
    each.result()
"""
    for _ in range(2):
        done = torch.run(script, [*SUMMARISED, "--"], TORCHINDUCTOR_COMPILE_THREADS="4")
    assert 0.9e6 < summary_in(done.stderr)["saved_milliseconds"] < 1.1e6


def test_a_refresh_measures_again_what_the_own_folder_has_timed(torch):
    script = """
from torch._inductor.codecache import PersistentCache
class Choice:
    hash_key = lambda self: "only"
choice = Choice()
# PyTorch 2.8 measures nothing without this.
torch._inductor.config.max_autotune_gemm = True
for timing in eval(os.environ["TIMINGS"]):
    results = PersistentCache().lookup([choice], "mm", "inputs", lambda _: {choice: timing})[choice]
"""
    own = {"TORCHINDUCTOR_CACHE_DIR": str(torch.folder / "own")}
    assert torch.cached(script, TIMINGS="[1]", **own)[0] == 1
    assert torch.cached(script, ["--refresh", "--"], TIMINGS="[2, 3]", **own)[0] == 2
    assert torch.cached(script, TIMINGS="[4]")[0] == 2


def test_an_edit_to_a_header_reaches_the_kernels(torch):
    header = torch.folder / "include/cstdlib"
    header.parent.mkdir()
    torch.variables["CPATH"] = str(header.parent)
    # Each kernel's binding includes this header, and this sets the text of the binding's module.
    script = (
        WITH_CPP + "results['names'] = [m.__doc__ for n, m in sys.modules.items() if n[52:] == '.kernel']"
    )
    for text in ("one", "two"):
        header.write_text(
            "#include_next <cstdlib>\n#ifdef Py_PYTHON_H\n#undef PyModule_Create\n"
            f'#define PyModule_Create(m) ((m)->m_doc = "{text}", PyModule_Create2(m, PYTHON_API_VERSION))\n'
            "#endif\n"
        )
        assert torch.cached(script)[0]["names"] == [text]


def test_nothing_that_was_built_on_a_stale_folder_is_published(torch):
    own, job = str(torch.folder / "own"), holes("backward_in_another_file", "lowering")
    before = torch.plain(torch.edits(False) + job, TORCHINDUCTOR_CACHE_DIR=own)
    # AOTAutograd builds its entry for the lowering again, on Inductor's stale graph.
    remove = f"""
import pathlib
for path in pathlib.Path({own!r}).glob("aotautograd/*/*"):
    if b"lowered" in path.read_bytes():
        path.unlink()
"""
    stale, counts = torch.cached(remove + torch.edits(True) + job, TORCHINDUCTOR_CACHE_DIR=own)
    assert (values_in(stale), compiled_in(stale)) == (values_in(before), {"lowering": "autograd"})
    assert "may be stale" in counts["notes"][0]
    fresh, _ = torch.cached(torch.edits(True) + job)
    assert compiled_in(fresh) == {"backward_in_another_file": "graph", "lowering": "graph"}
    assert all(fresh[name]["values"] != before[name]["values"] for name in fresh)


SPOILING = """
import _kcache_run._supplied as supplied
from _kcache_run.hooks._results import sealed
put = supplied.put
def spoiled(tool, key, files, **options):
    # It is part of each graph's key, so the spoiled graphs would not be found.
    if options["name"] == "triton-key":
        return put(tool, key, files, **options)
    files = {name: content for name, content in files.items() if not name.startswith("seal")}
    put(tool, key, %s, **options)
supplied.put = spoiled
def cut(files):
    return {name: content if name.startswith("about") else content[:40] for name, content in files.items()}
def unrunnable(files):
    return {name: content.replace(b"import torch\\n", b"import tarch\\n") for name, content in files.items()}
"""


@pytest.mark.parametrize(
    "stored",
    [
        "cut(sealed(key, files))",
        "sealed({**key, 'build': 'another'}, files)",
        "sealed(key, cut(files))",
        "sealed(key, unrunnable(files))",
    ],
    ids=["damaged", "foreign", "unloadable", "unrunnable"],
)
def test_a_bad_entry_is_a_miss_and_is_replaced(torch, stored):
    job = PRODUCT + (WITH_CPP if "cut" in stored else "")
    expected = values_in(torch.cached(SPOILING % stored + job)[0])
    results, counts = torch.cached(job)
    assert values_in(results) == expected
    assert compiled_in(results) == dict.fromkeys(results, "graph")
    assert counts["notes"] and all(note.startswith(REPLACED) for note in counts["notes"])
    results, counts = torch.cached(f"builds = watch_builds()\n{job}assert not builds")
    assert (values_in(results), compiled_in(results), list(counts)) == (expected, {}, ["hits"])


def test_a_job_runs_as_without_kcache_if_the_daemon_is_absent_killed_or_full(torch, start_daemon):
    job = PRODUCT + WITH_CPP
    expected = torch.plain(job)
    results, counts = torch.cached(job, **NO_DAEMON)
    assert results == expected and counts["bypassed"] and "hits" not in counts

    daemon = start_daemon()
    process = report("status", environment=daemon)["pid"]
    script = f"{PRODUCT}os.kill({process}, {int(signal.SIGKILL)})\n{WITH_CPP}"
    results, counts = torch.cached(script, KCACHE_SOCKET=daemon["KCACHE_SOCKET"])
    assert results == expected and counts["misses"] and counts["bypassed"]

    daemon = start_daemon("--max-result-size", "1KiB")
    results, counts = torch.cached(job, KCACHE_SOCKET=daemon["KCACHE_SOCKET"])
    assert results == expected and counts["bypassed"]


def test_steps_aside_for_settings_and_other_interfaces_and_says_why(torch):
    torch.cached(PRODUCT)
    # This stands for a release in which a function has another parameter.
    other_interface = """
from importlib.machinery import SourceFileLoader
get_code = SourceFileLoader.get_code
def edited(loader, name):
    if name != "torch._inductor.codecache":
        return get_code(loader, name)
    text = open(loader.path).read().replace("hints: list[int],\\n", "hints: list[int], level=0,\\n")
    return compile(text, loader.path, "exec", dont_inherit=True)
SourceFileLoader.get_code = edited
"""
    for script, variables, note in [
        ("", {"TORCH_LOGS": "post_grad_graphs"}, LEFT + "TORCH_LOGS has post_grad_graphs"),
        (other_interface, {}, "its find_guarded_entry() has other parameters"),
    ]:
        results, summary = torch.summarised(script + PRODUCT, **variables)
        assert compiled_in(results) == {"product": "graph"}
        # Triton's digest of its own files does not depend on PyTorch's cache.
        assert summary["hits"] == sum(e["hits"] for e in summary["supplied"] if e["name"] == "triton-key")
        assert any(note in each for each in summary["notes"])
    script = "results = torch.compile(lambda x: x.sin())(torch.zeros(1)).tolist()"
    results, counts = torch.cached(script, TORCHINDUCTOR_FORCE_DISABLE_CACHES="1")
    assert results == [0] and LEFT + "PyTorch's force_disable_caches is set" in counts["notes"]


RANK = """
import torch.distributed._functional_collectives as collectives
from datetime import timedelta
rank = int(os.environ["RANK"])
torch.distributed.init_process_group("gloo", os.environ["MEETING"], timedelta(seconds=300), 2, rank)
def step(x):
    product = torch.mm(x, x.detach())
    return torch.mm(product, collectives.all_reduce(product.detach(), "sum", torch.distributed.group.WORLD))
x = torch.full((2, 2), rank + 1.0, requires_grad=True)
results["apart"] = outcome(torch.compile(step), x)
torch.compiler.reset()
config = torch._functorch.config
name = "_sync_decision_cross_ranks"
setattr(config, name if hasattr(config, name) else "_broadcast_rank0_decision", True)
results["together"] = outcome(torch.compile(step), torch.full((3, 3), rank + 1.0, requires_grad=True))
torch.distributed.destroy_process_group()
"""


def test_a_warm_rank_and_an_empty_one_do_not_hang(torch, start_daemon):
    def run_ranks(meeting, *daemons):
        shared = {"MEETING": f"file://{torch.folder}/{meeting}", "GLOO_SOCKET_IFNAME": "lo"}
        with concurrent.futures.ThreadPoolExecutor() as pool:
            ranks = [
                pool.submit(
                    torch.cached, RANK, RANK=str(rank), KCACHE_SOCKET=daemon["KCACHE_SOCKET"], **shared
                )
                for rank, daemon in enumerate(daemons)
            ]
            return [rank.result() for rank in ranks]

    warm = start_daemon()
    first, second = run_ranks("first", warm, warm), run_ranks("second", warm, start_daemon())
    assert [values_in(results) for results, _ in second] == [values_in(results) for results, _ in first]
    assert [compiled_in(results) for results, _ in second] == [
        {"together": "graph"},
        {"apart": "graph", "together": "graph"},
    ]
    assert all("the ranks compile together" in counts["notes"][0] for _, counts in second)


TUNING = """
from torch._inductor.codecache import LocalCache
from torch._inductor.select_algorithm import AlgorithmSelectorCache
from unittest import mock
torch._inductor.config.max_autotune = True
torch._inductor.config.max_autotune_gemm_backends = "ATEN,CPP"
torch._inductor.config.freezing = True
measured = []
def benchmark_choice(choice, *_):
    measured.append(choice)
    return 1.0 if "Extern" in type(choice).__name__ else 2.0
with torch.no_grad(), mock.patch.object(AlgorithmSelectorCache, "benchmark_choice", benchmark_choice):
    with mock.patch("torch._inductor.codegen.cpp_template_kernel.CppTemplateCaller.precompile"):
        for width in WIDTHS:
            torch.compiler.reset()
            measured.clear()
            torch.compile(torch.nn.Linear(width, 32, bias=False))(torch.ones(8, width))
            results[width] = [bool(measured), LocalCache().lookup(f"pad {width}")]
            LocalCache().set_value(f"pad {width}", value=width)
"""


def test_the_timings_of_two_jobs_are_merged(torch):
    del torch.variables["TORCHINDUCTOR_VEC_ISA_OK"]
    assert torch.cached("WIDTHS = [16]" + TUNING)[0] == {"16": [True, None]}
    assert torch.cached("WIDTHS = [48]" + TUNING)[0] == {"48": [True, None]}
    # With another tag, no graph hits.
    results, _ = torch.cached("WIDTHS = [16, 48]" + TUNING, TORCH_COMPILE_CACHE_KEY_TAG="another")
    assert results == {"16": [False, 16], "48": [False, 48]}


def on_a_gpu(torch, arguments="", prelude="", **variables):
    script = f"{prelude}\nfrom inductor_kernels import *\nresults = tuned_graph({arguments})"
    return torch.cached(script, **variables)


def test_for_a_gpu_the_graph_and_the_latest_best_config_hit(torch):
    first, _ = on_a_gpu(torch, "best=0")
    ((kernel, configs),) = first["configs"].items()
    assert len(configs) > 1 and not first["hit"]
    second, counts = on_a_gpu(torch)
    assert second["hit"] and second["configs"] == {kernel: configs[:1]} and list(counts) == ["hits"]
    assert set(second["cubins"]) < set(first["cubins"])

    # Inductor tunes again if it finds that the config was the best of other ones.
    rejecting = "import torch._inductor.runtime.autotune_cache as cache\n"
    rejecting += "cache._load_cached_autotuning = lambda *_: None"
    assert on_a_gpu(torch, "best=1", rejecting)[0]["hit"]
    # The graph misses on a GPU with more memory, so a worker reads the config. Older ones need a real GPU.
    larger = "gpu=SimpleNamespace(**{**vars(H100), 'total_memory': 140 << 30})"
    third, _ = on_a_gpu(torch, larger, TORCHINDUCTOR_COMPILE_THREADS="2" if RELEASE == "torch" else "1")
    assert not third["hit"] and third["configs"] == {kernel: configs[1:2]}


def test_for_a_gpu_another_libdevice_misses_and_a_stale_kernel_is_not_published(torch):
    found = (torch.packages / "triton/backends/nvidia/lib/libdevice.10.bc").read_bytes()
    library, own = torch.folder / "libdevice.10.bc", str(torch.folder / "triton")
    torch.variables["TRITON_LIBDEVICE_PATH"] = str(library)
    library.write_bytes(found)
    assert not on_a_gpu(torch, TRITON_CACHE_DIR=own)[0]["hit"]
    assert on_a_gpu(torch)[0]["hit"]
    # This folder has a kernel that a process without kcache has left there.
    library.write_bytes((CHECKOUT / ".cache/nvcc/nvidia/cu13/nvvm/libdevice/libdevice.10.bc").read_bytes())
    assert library.read_bytes() != found
    torch.plain("from inductor_kernels import *\ntuned_graph()", TRITON_CACHE_DIR=own)
    results, counts = on_a_gpu(torch, TRITON_CACHE_DIR=own)
    assert not results["hit"] and "a Triton kernel from Inductor's own folder" in counts["notes"][0]
    assert not on_a_gpu(torch)[0]["hit"]


OWN_KERNEL = """
import triton, triton.language as tl, edits
@triton.autotune([triton.Config({"BLOCK": 128}), triton.Config({"BLOCK": 256})], key=["n"])
@triton.jit
def fill(y, n, VALUE: tl.constexpr, BLOCK: tl.constexpr):
    places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + places, VALUE, places < n)
@torch.library.triton_op("checks::filled", mutates_args=())
def filled(x: torch.Tensor) -> torch.Tensor:
    y, n = torch.empty_like(x), x.numel()
    torch.library.wrap_triton(fill)[lambda meta: (triton.cdiv(n, meta["BLOCK"]),)](y, n, edits.slope())
    return y
torch._inductor.config.static_launch_user_defined_triton_kernels = True
"""


def test_for_a_gpu_an_operator_with_a_triton_kernel_hits_until_its_constant_changes(torch):
    def run(changed):
        results, counts = on_a_gpu(
            torch, "function=lambda x, _: filled(x)", torch.edits(changed) + OWN_KERNEL
        )
        assert "notes" not in counts
        return results

    first, second, edited = run(False), run(False), run(True)
    assert (first["hit"], second["hit"], edited["hit"]) == (False, True, False)
    assert first["cubins"] == second["cubins"] and not set(first["cubins"]) & set(edited["cubins"])
