"""Threads, child processes and Ctrl-C. The benchmark measures how soon a cancelled call returns."""

import functools
import json
import multiprocessing
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import kcache
import pytest
from support import CACHECTL, ENDLESS, NO_DAEMON, compile_directly, run, run_python, wait_until

compile_for_hopper = functools.partial(kcache.compile, name="k.cu", arch="sm_90")


def wait_for_running(count):
    wait_until(lambda: json.loads(run(CACHECTL, "status", "--json").stdout)["running"] == count)


def test_many_threads_share_one_compile(kernel):
    with ThreadPoolExecutor(40) as pool:
        programs = list(pool.map(compile_for_hopper, [kernel] * 400))
    assert [program.served for program in programs].count("compiled") == 1
    assert {program.cubin for program in programs} == {compile_directly(kernel)}


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_child_processes_hit_while_their_parent_has_a_compile_under_way(kernel, method):
    expected = compile_for_hopper(kernel).cubin
    pending = kcache.start(**ENDLESS)
    try:
        with multiprocessing.get_context(method).Pool(3) as pool:
            programs = pool.map_async(compile_for_hopper, [kernel] * 9).get(60)
            with pytest.raises(kcache.Error, match="k.cu"):
                pool.apply_async(compile_for_hopper, ["broken"]).get(60)
        assert {(program.served, program.cubin) for program in programs} == {("hit", expected)}
        assert compile_for_hopper(kernel).served == "hit"
        assert not pending.ready()
    finally:
        pending.cancel()
    wait_for_running(0)


def test_a_started_compile_can_be_waited_for_and_cancelled(kernel):
    endless, short = kcache.start(**ENDLESS), kcache.start(kernel, name="k.cu", arch="sm_90")
    assert short.wait(60) and short.ready()
    assert short.get().cubin == compile_directly(kernel)
    assert not endless.wait(0.05)
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(endless.get)
        endless.cancel()
        assert waiting.exception(60).code == "cancelled"
    wait_for_running(0)


@pytest.mark.parametrize(
    "call",
    [
        "kcache.compile(**ENDLESS)",
        "kcache.compile_all([kcache.Source(**ENDLESS)])",
        "kcache.link([kcache.Source(**ENDLESS)], arch='sm_90')",
    ],
)
def test_ctrl_c_ends_a_call_and_its_compile_and_the_next_call_works(call):
    script = f"""
import kcache
from support import ENDLESS
try:
    {call}
except KeyboardInterrupt:
    print("interrupted", flush=True)
input()
print(kcache.compile("", arch="sm_90").served != "local")
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    # A shell starts its background jobs with SIGINT ignored, and Python would keep that.
    allow_sigint = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(
        [sys.executable, "-c", script], cwd=Path(__file__).parent, preexec_fn=allow_sigint, **pipes
    ) as process:
        try:
            wait_for_running(1)
            process.send_signal(signal.SIGINT)
            wait_for_running(0)
            assert process.communicate("\n", timeout=60)[0] == "interrupted\nTrue\n"
        finally:
            process.kill()


@pytest.mark.parametrize(
    "call",
    [
        "kcache.compile(**slow)",
        "kcache.start(**slow).get()",
        "threading.Thread(target=kcache.compile, kwargs=slow, daemon=True).start(); time.sleep(99)",
    ],
    ids=["compile", "start", "another thread"],
)
def test_ctrl_c_ends_the_wait_for_a_compile_in_the_process_and_python_exits_cleanly(call):
    script = f"""
        import kcache, os, signal, support, threading, time
        slow = dict(text=support.sample("cub_reduce.cu"), arch="sm_90", toolkit_includes=True)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        def interrupt(start=time.process_time()):
            support.wait_until(lambda: time.process_time() > start + 0.4)
            os.kill(os.getpid(), signal.SIGINT)
        threading.Thread(target=interrupt).start()
        try:
            {call}
        except KeyboardInterrupt:
            print("interrupted")
    """
    assert run_python(script, environment=NO_DAEMON) == "interrupted\n"


def test_a_signal_ends_a_start_that_waits_for_room():
    script = """
        import kcache, signal
        from support import ENDLESS
        started = [kcache.start(**ENDLESS) for _ in range(4096)]
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.2)
            kcache.start(**ENDLESS)
        except KeyboardInterrupt:
            print("interrupted")
    """
    assert run_python(script) == "interrupted\n"
    wait_for_running(0)


def test_a_signal_handler_that_returns_leaves_the_wait_alone_and_may_compile(kernel):
    script = """
        import kcache, signal, sys
        from support import ENDLESS
        served = []
        def on_alarm(*_):
            served.append(kcache.compile(sys.argv[1], arch="sm_90").served)
            if len(served) == 2:
                raise TimeoutError
            signal.setitimer(signal.ITIMER_REAL, 0.1)
        kcache.compile("", arch="sm_90")
        signal.signal(signal.SIGALRM, on_alarm)
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.1)
            kcache.compile(**ENDLESS)
        except TimeoutError:
            print(served)
    """
    assert run_python(script, kernel) == "['compiled', 'hit']\n"
    wait_for_running(0)
