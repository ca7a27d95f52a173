"""The real Triton under "cachectl run", in a Python that has not installed kcache. Each run has an empty
TRITON_CACHE_DIR, as it would in a new container.
"""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import textwrap
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import CACHECTL, CHECKOUT, NO_DAEMON, report, run, wait_until

PRELUDE = "import os, sys, triton\nfrom triton_kernels import *\n"
TWO_KERNELS = "print([compile_kernel(*kernel).asm['cubin'].hex() for kernel in KERNELS[:2]])"

both_releases = pytest.mark.parametrize("triton", ["triton", "triton-old"], indirect=True)


class Triton:
    """Runs scripts with one release of Triton, in a scope that no other test uses."""

    def __init__(self, release, folder):
        self.python = CHECKOUT / ".cache" / release / "interpreter"
        self.folder = folder
        self.environment = {
            "PYTHONPATH": f"{self.python.parent}:{CHECKOUT}/tests/frameworks",
            "KCACHE_SCOPE": uuid.uuid4().hex,
        }

    def run(self, script, launcher=(), **variables):
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        (folder / "job.py").write_text(PRELUDE + textwrap.dedent(script))
        environment = {**self.environment, "TRITON_CACHE_DIR": str(folder / "cache"), **variables}
        return run(*launcher, self.python, folder / "job.py", environment=environment)

    def cached(self, script, **variables):
        """Returns what the script prints, and the summary."""
        done = self.run(script, [CACHECTL, "--json", "run", "--summary", "--"], **variables)
        return done.stdout, json.loads(done.stderr[done.stderr.rfind("\n{") + 1 :])

    def counts(self, script, **variables):
        return counts_in(self.cached(script, **variables)[1])


def counts_in(summary):
    return {
        name: summary[name]
        for name in ("hits", "misses", "joined", "bypassed", "uncovered", "notes")
        if summary[name]
    }


@pytest.fixture
def triton(request, tmp_path):
    return Triton(getattr(request, "param", "triton"), tmp_path)


@both_releases
def test_a_second_process_gets_equal_cubins_and_a_folder_of_its_own(triton):
    script = f"""
        {TWO_KERNELS}
        import glob, json
        folder = os.environ["TRITON_CACHE_DIR"]
        print(sorted(map(os.path.basename, glob.glob(folder + "/*/*"))))
        for index in glob.glob(folder + "/*/__grp__*"):
            assert all(path.startswith(folder) for path in json.load(open(index))["child_paths"].values())
    """
    plain = triton.run(script).stdout
    for counts in ({"misses": 2}, {"hits": 2}):
        printed, summary = triton.cached(script)
        assert printed == plain
        assert counts_in(summary) == counts
    assert [(each["tool"], each["name"], each["hits"]) for each in summary["supplied"]] == [
        ("triton", "scale", 1),
        ("triton", "softmax", 1),
    ]


def test_the_commands_know_the_entries_by_tool_and_kernel(triton, start_daemon):
    node = start_daemon()
    summary = triton.run(TWO_KERNELS, [CACHECTL, "run", "--summary", "--"], **node).stderr
    assert "  triton: 0 hits, 2 misses, 0 joined, 0 bypassed, for scale, softmax\n" in summary
    (entry,) = report("list", "--tool", "Triton", "--name", "soft", environment=node)["entries"]
    assert (entry["tool"], entry["name"], entry["arch"]) == ("triton", "softmax", "sm_90")
    shown = report("show", entry["key"], environment=node)
    assert [kernel["name"] for kernel in shown["kernels"]] == ["softmax"]
    assert "softmax.ptx" in [file["name"] for file in shown["files"]]
    (tool,) = report("stats", environment=node)["supplied"]
    assert (tool["name"], tool["misses"], tool["entries"]) == ("triton", 2, 2)
    assert report("purge", "--tool", "triton", "--name", "soft", environment=node)["entries"] == 1
    assert triton.counts(TWO_KERNELS, **node) == {"hits": 1, "misses": 1}


@pytest.mark.parametrize("imports_first", [False, True])
def test_enable_covers_it_before_or_after_its_import(triton, imports_first):
    script = f"""
        {"import triton_kernels" if imports_first else ""}
        import kcache
        kcache.enable()
        from triton_kernels import *
        {TWO_KERNELS}
        print(kcache.counters().hits)
    """
    for hits in ("0", "2"):
        environment = {**triton.environment, "TRITON_CACHE_DIR": str(triton.folder / hits)}
        assert (
            run(sys.executable, "-c", textwrap.dedent(script), environment=environment).stdout.split()[-1]
            == hits
        )


def test_eight_ranks_on_two_nodes_compile_each_kernel_once(triton, start_daemon):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    key = triton.folder / "cluster.key"
    key.write_bytes(os.urandom(32))
    key.chmod(0o600)
    # No rank compiles before all have started.
    script = f"""
        import time
        open("{triton.folder}/ready-%d" % os.getpid(), "w").close()
        while sum(name.startswith("ready-") for name in os.listdir("{triton.folder}")) < 8:
            time.sleep(0.01)
        {TWO_KERNELS}
    """
    with subprocess.Popen(
        ["redis-server", "--bind", "127.0.0.1", "--port", port, "--save", ""], cwd=triton.folder
    ) as redis:
        try:
            flags = [
                "--cluster",
                f"redis://127.0.0.1:{port}",
                "--cluster-key",
                key,
                "--cluster-timeout",
                "5s",
            ]
            nodes = [start_daemon(*flags), start_daemon(*flags)]
            wait_until(lambda: all(report("status", environment=node)["cluster"]["up"] for node in nodes))
            with ThreadPoolExecutor(8) as pool:
                ranks = list(pool.map(lambda rank: triton.cached(script, **nodes[rank % 2]), range(8)))
        finally:
            redis.kill()
    assert len({printed for printed, _ in ranks}) == 1
    assert sum(summary["misses"] for _, summary in ranks) == 2
    assert sum(summary["hits"] + summary["joined"] for _, summary in ranks) == 14


@both_releases
def test_a_compile_that_raises_ends_its_lease_though_the_exception_is_kept(triton):
    # A block of 3 is refused. Each try would wait for the lease of the one before.
    script = """
        kept = []
        for _ in range(2):
            try:
                compile_kernel(scale, 3)
            except triton.CompilationError as error:
                kept.append(error)
        print(*kept)
    """
    plain, cached = triton.run(script), triton.run(script, [CACHECTL, "run", "--"])
    assert (cached.stdout, cached.stderr) == (plain.stdout, plain.stderr)


@both_releases
def test_a_launcher_is_shared_only_with_the_same_c_compiler(triton):
    source = """
        #include <Python.h>
        static PyModuleDef module = {PyModuleDef_HEAD_INIT, "launcher", "it works"};
        PyMODINIT_FUNC PyInit_launcher(void) { return PyModule_Create(&module); }
    """
    script = f"""
        from triton.backends.nvidia import driver
        from triton.runtime import build
        builder = build if hasattr(build, "compile_module_from_src") else driver
        print(builder.compile_module_from_src({source!r}, "launcher").__doc__)
    """
    driver = {"TRITON_LIBCUDA_PATH": str(CHECKOUT / "build/tests/gpu_driver")}
    (triton.folder / "gcc").write_text('#!/bin/sh\nexec /usr/bin/gcc "$@"')
    (triton.folder / "gcc").chmod(0o755)
    for folder, counts in [
        ("/usr/bin", {"misses": 1}),
        ("/usr/bin", {"hits": 1}),
        (triton.folder, {"misses": 1}),
    ]:
        printed, summary = triton.cached(script, PATH=f"{folder}:/usr/bin", **driver)
        assert (printed, counts_in(summary)) == ("it works\n", counts)


def test_autotuning_is_shared_only_with_the_same_kind_of_gpu(triton):
    # The autotuner is Triton's own. The GPU and the timing are stand-ins.
    script = """
        from types import SimpleNamespace
        properties = {"multiprocessor_count": os.environ["MULTIPROCESSORS"]}
        triton.runtime.driver.set_active(SimpleNamespace(
            get_current_target=lambda: GPUTarget("cuda", 90, 32),
            get_current_device=lambda: 0,
            utils=SimpleNamespace(get_device_properties=lambda device: properties)))
        configs = [triton.Config({"BLOCK": 256}), triton.Config({"BLOCK": 512})]
        tuner = triton.autotune(configs, key=["n"], cache_results=True)(scale)

        def benchmark():
            print("timed")
            tuner.configs_timings = {configs[0]: [2.0], configs[1]: [1.0]}

        if tuner.check_disk_cache((1024,), configs, benchmark):
            print(tuner.cache[(1024,)].kwargs)
    """
    printed = [triton.cached(script, MULTIPROCESSORS=count)[0] for count in ("132", "132", "114")]
    assert printed == ["timed\n", "{'BLOCK': 512}\n", "timed\n"]


@both_releases
def test_a_manager_of_the_programs_own_stays_in_charge(triton):
    script = f"""
        class Own(triton.runtime.cache.FileCacheManager):
            def put_group(self, filename, group):
                print("own manager")
        os.environ["TRITON_CACHE_MANAGER"] = "__main__:Own"
        {TWO_KERNELS}
    """
    printed, summary = triton.cached(script)
    assert printed.count("own manager") == 2
    assert counts_in(summary) == {
        "uncovered": [{"compiler": "Triton", "count": 2}],
        "notes": ["Triton's cache manager is the program's own, __main__:Own, and stays in charge"],
    }


@pytest.mark.parametrize("value", [None, "", "/a::/b"])
@pytest.mark.parametrize("flags", [[], ["-I"], ["-sS"]])
def test_a_python_sees_the_environment_and_path_of_a_plain_run(value, flags):
    script = (
        "import os, sys; print(repr(os.environ.get('PYTHONPATH')), sys.path, 'sitecustomize' in sys.modules)"
    )
    command, environment = (
        [sys.executable, *flags, "-c", script],
        {} if value is None else {"PYTHONPATH": value},
    )
    plain, cached = (
        run(*command, environment=environment),
        run(CACHECTL, "run", "--", *command, environment=environment),
    )
    assert (cached.stdout, cached.stderr) == (plain.stdout, plain.stderr)


@pytest.mark.parametrize(
    ("start", "counts"),
    [
        ("['-I'], None", {"uncovered": [{"compiler": "Triton", "count": 1}]}),
        ("[], {**os.environ, 'PYTHONPATH': ''}", {"misses": 1}),
    ],
)
def test_a_child_that_ignores_or_drops_pythonpath_still_runs(triton, start, counts):
    script = f"""
        import subprocess
        flags, environment = {start}
        child = f"import sys; sys.path = {{sys.path}}; import triton_kernels; triton_kernels.main(1)"
        subprocess.run([sys.executable, *flags, "-c", child], env=environment, check=True)
    """
    assert triton.counts(script) == counts


def test_a_sitecustomize_of_the_users_still_runs(triton):
    # Its finder asks all the others, as kcache's does.
    own = """
        import sys
        class Finder:
            def find_spec(self, *arguments):
                others = (finder.find_spec(*arguments) for finder in sys.meta_path if finder is not self)
                return next(filter(None, others), None)
        sys.meta_path.insert(1, Finder())
        sys.path.append("/added")
        WHOSE = "mine"
    """
    (triton.folder / "sitecustomize.py").write_text(textwrap.dedent(own))
    script = f"assert sys.modules['sitecustomize'].WHOSE == 'mine' and '/added' in sys.path; {TWO_KERNELS}"
    assert triton.counts(script, PYTHONPATH=f"{triton.environment['PYTHONPATH']}:{triton.folder}") == {
        "misses": 2
    }


@both_releases
def test_an_overridden_kernel_is_not_shared(triton):
    counts = triton.counts(TWO_KERNELS, TRITON_KERNEL_OVERRIDE="1", TRITON_OVERRIDE_DIR=str(triton.folder))
    assert "TRITON_KERNEL_OVERRIDE is set" in counts["notes"][0]
    assert triton.counts(TWO_KERNELS) == {"misses": 2}


def test_a_changed_interface_is_left_alone(triton):
    script = f"""
        manager = triton.runtime.cache.FileCacheManager
        manager.get_group = lambda self, filename, new=None, old=manager.get_group: old(self, filename)
        {TWO_KERNELS}
    """
    printed, summary = triton.cached(script)
    assert printed == triton.run(script).stdout
    assert summary["notes"] == ["kcache cannot work with this Triton: its get_group() has other parameters"]


def test_it_runs_with_the_daemon_absent_full_or_killed(triton, start_daemon):
    plain = triton.run(TWO_KERNELS).stdout
    doomed = start_daemon()
    # This kills the daemon while the first compile has its lease.
    killing = f"""
        victims = [{report("status", environment=doomed)["pid"]}]
        def kill(frame, event, argument):
            if frame.f_code.co_name == "make_ir" and victims:
                os.kill(victims.pop(), {signal.SIGKILL.value})
        sys.setprofile(kill)
        {TWO_KERNELS}
    """
    for script, daemon, code in [
        (TWO_KERNELS, NO_DAEMON, "unreachable"),
        (TWO_KERNELS, start_daemon("--max-size", "16KiB"), "over_limit"),
        (killing, doomed, "unreachable"),
    ]:
        printed, summary = triton.cached(script, **daemon)
        assert printed == plain
        assert (summary["bypassed"], {each["code"] for each in summary["bypasses"]}) == (2, {code})


def test_run_makes_a_secret_for_a_daemon_that_wants_one(triton, start_daemon):
    variables = {
        **start_daemon("--supplied", "scoped"),
        "KCACHE_SCOPE": "",
        "XDG_CONFIG_HOME": str(triton.folder),
    }
    assert [triton.counts(TWO_KERNELS, **variables) for _ in range(2)] == [{"misses": 2}, {"hits": 2}]
    (secret,) = (triton.folder / "kcache").iterdir()
    assert (secret.name, secret.stat().st_mode & 0o777) == ("scope", 0o600)
