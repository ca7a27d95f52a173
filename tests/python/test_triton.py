"""Triton under "cachectl run"."""

import os
import signal
import socket
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import CACHECTL, CHECKOUT, NO_DAEMON, report, run, wait_until
from triton_runs import ONE_KERNEL, TWO_KERNELS, both_releases, counts_in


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
    assert "  triton: 0 hits, 2 misses, 0 joined, 0 bypassed, for scale, softmax; waited " in summary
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
                "30s",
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


@pytest.mark.parametrize(
    ("flag", "counts"),
    [
        ("-I", {"misses": 1}),
        ("-S", {"uncovered": [{"compiler": "Triton", "count": 1}]}),
    ],
)
def test_a_child_is_covered_unless_it_skips_the_site_module(triton, flag, counts):
    script = f"""
        import subprocess
        child = f"import sys; sys.path = {{sys.path}}; import triton_kernels; triton_kernels.main(1)"
        subprocess.run([sys.executable, "{flag}", "-c", child], check=True)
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


@both_releases
def test_refresh_goes_past_tritons_own_folder_and_replaces_the_entry(triton):
    warm = {"TRITON_CACHE_DIR": str(triton.folder / "warm")}
    assert triton.counts(ONE_KERNEL, **warm) == {"misses": 1}
    assert triton.counts(ONE_KERNEL, **warm) == {}
    _, summary = triton.cached(ONE_KERNEL, ["--refresh", "--"], **warm)
    assert (counts_in(summary), summary["differences"]) == ({"misses": 1}, [])


def test_an_exception_of_a_signal_handler_ends_the_wait_for_another_rank(triton):
    # The other rank is a thread, which stops in the middle of its compile.
    script = f"""
        import json, signal, subprocess, threading
        is_building, is_over = threading.Event(), threading.Event()

        def interrupt_the_waiter(frame, event, argument):
            if frame.f_code.co_name == "make_ir" and not is_building.is_set():
                is_building.set()
                while not json.loads(subprocess.check_output(["{CACHECTL}", "--json", "status"]))["waiting"]:
                    pass
                os.kill(os.getpid(), signal.SIGALRM)
                is_over.wait()

        def build():
            sys.setprofile(interrupt_the_waiter)
            compile_kernel(scale, 256)

        def time_out(*_):
            raise TimeoutError("the handler's")

        signal.signal(signal.SIGALRM, time_out)
        threading.Thread(target=build).start()
        is_building.wait()
        try:
            compile_kernel(scale, 256)
        except TimeoutError as error:
            print(error)
        is_over.set()
    """
    assert triton.cached(script)[0] == "the handler's\n"


def test_an_exception_of_the_programs_passes_through_each_function_of_the_hook(triton):
    # A profile function raises where a signal handler could. The first lookups of a process fill caches.
    script = """
        import tempfile
        called = []

        def profile(frame, event, argument):
            place = (frame.f_globals.get("__name__"), frame.f_code.co_name)
            if event == "call" and place[0].startswith("_kcache_run.") and not frame.f_code.co_flags & 0x20:
                if place == victim:
                    raise TimeoutError
                called.append(place)

        def hit():
            os.environ["TRITON_CACHE_DIR"] = tempfile.mkdtemp(dir=os.path.dirname(__file__))
            called.clear()
            sys.setprofile(profile)
            try:
                compile_kernel(scale, 256)
            except TimeoutError:
                return "raised"
            finally:
                sys.setprofile(None)

        victim = None
        hit(), hit()
        # Python itself drops what a finaliser raises.
        places = {place for place in called if place[1] != "__del__"}
        assert len(places) > 20
        for victim in sorted(places):
            assert hit() == "raised", victim
    """
    triton.cached(script)


def test_greenlets_of_gevent_share_their_kernels_and_do_not_wait_for_each_other(triton):
    script = """
        import gevent.monkey
        gevent.monkey.patch_all()
        from triton_kernels import *
        for _ in range(2):
            try:
                compile_kernel(scale, 3)
            except Exception as error:
                kept = error
        jobs = [gevent.spawn(compile_kernel, scale, block) for block in (256, 256, 512)]
        print([job.get().asm["cubin"].hex() for job in jobs])
    """
    triton.prelude = ""
    triton.environment["PYTHONPATH"] += f":{CHECKOUT}/.cache/beside-triton"
    (cold, _), (warm, summary) = triton.cached(script), triton.cached(script)
    assert warm == cold
    # The misses are the compiles that fail.
    assert counts_in(summary) == {"hits": 2, "misses": 2}


def test_coverage_counts_only_the_programs_files(triton):
    script = f"""
        import coverage
        measuring = coverage.Coverage(data_file=None, omit=[os.path.dirname(triton.__file__) + "/*"])
        measuring.start()
        {ONE_KERNEL}
        measuring.stop()
        print(sorted(map(os.path.basename, measuring.get_data().measured_files())))
    """
    triton.environment["PYTHONPATH"] += f":{CHECKOUT}/.cache/beside-triton"
    printed, summary = triton.cached(script)
    assert counts_in(summary) == {"misses": 1}
    assert "triton_kernels.py" in printed
    assert printed == triton.run(script).stdout
