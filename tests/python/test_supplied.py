"""kcache.get_or_build, get and put, as a user's own compiler calls it."""

import json
import os
import signal
import subprocess
import sys
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import kcache
import pytest
from support import CACHECTL, CHECKOUT, NO_DAEMON, report, run, run_python, wait_until

FILES = {"k.cubin": b"\0code\xff", "empty": b"", "naïve \udcff": b"text"}


@pytest.fixture
def key():
    return uuid.uuid4().hex


def never():
    raise AssertionError("it was built again")


def test_builds_once_and_gives_the_same_files(key):
    assert kcache.get_or_build("mine", key, lambda: FILES) == FILES
    assert kcache.get_or_build("mine", key.encode(), never) == FILES
    assert kcache.get_or_build("another", key, dict) == {}
    assert kcache.get_or_build("another", key, never) == {}


def test_gets_what_was_put(key):
    parts = {"source": key, "flags": b"\0\xff"}
    nested = {"a/b/k.cubin": b"code", **FILES}
    assert (kcache.get("mine", parts), kcache.get_all("mine", parts)) == (None, {})
    assert [kcache.put("mine", parts, files) for files in (nested, FILES)] == [True, False]
    assert kcache.get_or_build("mine", dict(reversed(parts.items())), never) == nested
    assert kcache.put("mine", key, {})
    assert kcache.get_many("mine", iter([parts, key + "?", key])) == [nested, None, {}]
    assert kcache.put("mine", parts, FILES, replace=True)
    assert kcache.put("mine", parts, {"x": memoryview(b"1")}, label="naïve \udcff")
    assert kcache.get_all("mine", parts) == {"": FILES, "naïve \udcff": {"x": b"1"}}
    with pytest.raises(TypeError, match="keys must be"):
        kcache.get_many("mine", key)


def test_the_summary_counts_each_get_once_and_no_put(key):
    script = f"""if True:
        import kcache
        kcache.get_all("mine", "{key}")
        for label in "ab":
            kcache.put("mine", "{key}", {{"x": b""}}, label=label, seconds=600)
        kcache.get_all("mine", "{key}")
        kcache.get_many("mine", ["{key}", "{key}?"])
        kcache.put("mine", "{key}", {{"k.cubin": b""}})
        print(kcache.counters().hits, kcache.counters().misses)
    """
    finished = run(CACHECTL, "--json", "run", "--summary", "--", sys.executable, "-c", script)
    summary = json.loads(finished.stderr)
    assert [summary[name] for name in ("hits", "misses", "bypassed")] == [1, 3, 0]
    assert 300_000 < summary["saved_milliseconds"] <= 600_000
    assert summary["notes"] == [
        'a result of mine was not stored: "k.cubin" is empty or cut short. A disk may be full'
    ]
    assert finished.stdout == "1 3\n"


def test_gets_and_puts_nothing_without_a_daemon():
    script = """
        import kcache
        print(kcache.put("mine", "k", {}), kcache.get("mine", "k"), kcache.get_all("mine", "k"))
        print(kcache.counters().bypasses)
    """
    assert run_python(script, environment=NO_DAEMON) == "False None {}\n{'unreachable': 2}\n"


def test_threads_wait_for_one_build(key):
    builds = []

    def build():
        builds.append(threading.get_ident())
        wait_until(lambda: report("status")["waiting"] == 7)
        return FILES

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda _: kcache.get_or_build("mine", key, build), range(8))) == [FILES] * 8
    assert len(builds) == 1


def test_an_exception_passes_on_and_ends_the_lease(key):
    with pytest.raises(ZeroDivisionError) as kept:
        kcache.get_or_build("mine", key, lambda: 1 / 0)
    assert kcache.get_or_build("mine", key, lambda: FILES) == FILES
    assert kept.traceback


def test_follows_the_paths_that_the_build_names(key, tmp_path):
    header, shadow = tmp_path / "a.h", tmp_path / "shadow.h"
    header.write_text("1")

    def get(content):
        paths = [header]
        return kcache.get_or_build(
            "mine", key, lambda: paths.append(shadow) or {"out": content}, depends_on=paths
        )

    assert [get(b"first"), get(b"unused")] == [{"out": b"first"}] * 2
    shadow.write_text("")
    assert get(b"shadowed") == {"out": b"shadowed"}
    shadow.unlink()
    assert get(b"unused") == {"out": b"first"}
    header.write_text("2")
    assert get(b"edited") == {"out": b"edited"}


def test_an_iterator_of_paths_is_followed_too(key, tmp_path):
    header = tmp_path / "a.h"

    def get(build):
        return kcache.get_or_build("mine", key, build, depends_on=tmp_path.glob("*.h"))

    # This is what release 0.2.0 stored for such a call.
    kcache.get_or_build("mine", f"{header}\0\0{key}", lambda: {"out": b"stale"})
    for content in (b"1", b"2"):
        header.write_bytes(content)
        assert get(lambda: {"out": header.read_bytes()}) == get(never) == {"out": content}


def test_the_paths_that_are_given_are_part_of_the_key(key, tmp_path):
    for name in ("a.c", "b.c"):
        files = {name: b""}
        assert kcache.get_or_build("mine", key, files.copy, depends_on=[tmp_path / name]) == files
    with pytest.warns(RuntimeWarning, match="is a folder"):
        kcache.get_or_build("mine", key, dict, depends_on=[tmp_path])


def test_warns_of_a_file_that_changes_during_the_build(key, tmp_path):
    header = tmp_path / "a.h"
    header.write_text("1")
    with pytest.warns(RuntimeWarning, match="a.h.* changed during the build"):
        kcache.get_or_build("mine", key, lambda: header.write_text("2") and FILES, depends_on=[header])
    assert kcache.get_or_build("mine", key, dict, depends_on=[header]) == {}


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (("my tool", "k", dict), kcache.Error, "is not a tool's name"),
        (("mine", "", dict), kcache.Error, "the key is empty"),
        (("mine", 7, dict), TypeError, "key must be str or bytes, or a dict of those, not int"),
        (("mine", {}, dict), kcache.Error, "the key is empty"),
        (("mine", {"flags": 7}, dict), TypeError, "part 'flags' must be str or bytes, not int"),
        (("mine", "k", FILES), TypeError, "build must be a function"),
        (("mine", "k", list), TypeError, "must be a dict of names and bytes, not list"),
        (("mine", "k", lambda: {"a": "text"}), TypeError, "the file 'a' must be bytes, not str"),
        (("mine", "k", lambda: {"../x": b""}), kcache.Error, '"../x" must be a relative path'),
        (("mine", "k", lambda: {"a\0b": b""}), kcache.Error, "has a NUL"),
    ],
)
def test_bad_arguments_name_their_cause(arguments, error, message):
    with pytest.raises(error, match=message):
        kcache.get_or_build(*arguments)


def test_builds_without_a_daemon():
    script = """
        import kcache
        print(kcache.get_or_build("mine", "k", lambda: {"a": b"1"}), kcache.counters().bypasses)
    """
    assert run_python(script, environment=NO_DAEMON) == "{'a': b'1'} {'unreachable': 1}\n"


def test_a_forked_child_leaves_the_lease_to_its_parent(key):
    def build():
        if os.fork() == 0:
            return {"from": b"child"}
        assert os.wait()[1] == 0
        return {"from": b"parent"}

    parent = os.getpid()
    try:
        kcache.get_or_build("mine", key, build)
    finally:
        if os.getpid() != parent:
            os._exit(0)
    assert kcache.get_or_build("mine", key, never) == {"from": b"parent"}


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGSTOP])
def test_a_waiter_takes_over_from_a_builder_that_is_killed_or_stopped(key, ending):
    build = "lambda: print(flush=True) or time.sleep(600)"
    script = f"import kcache, time; kcache.get_or_build('mine', '{key}', {build})"
    # A stopped member of this process group would bring SIGHUP on all of it if the shell exited.
    with (
        subprocess.Popen(
            [sys.executable, "-c", script], stdout=subprocess.PIPE, start_new_session=True
        ) as builder,
        ThreadPoolExecutor() as pool,
    ):
        try:
            builder.stdout.readline()
            waiter = pool.submit(kcache.get_or_build, "mine", key, lambda: FILES)
            wait_until(lambda: report("status")["waiting"] == 1)
            builder.send_signal(ending)
            assert waiter.result(60) == FILES
        finally:
            builder.kill()


def test_ctrl_c_ends_a_wait(key):
    # A shell starts its background jobs with SIGINT ignored, and Python would keep that.
    allow_sigint = "signal.signal(signal.SIGINT, signal.default_int_handler)"
    script = f"import kcache, signal; {allow_sigint}; kcache.get_or_build('mine', '{key}', dict)"

    def build():
        with subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.PIPE, text=True) as waiter:
            try:
                wait_until(lambda: report("status")["waiting"] == 1)
                waiter.send_signal(signal.SIGINT)
                assert "KeyboardInterrupt" in waiter.communicate(timeout=60)[1]
            finally:
                waiter.kill()
        return FILES

    assert kcache.get_or_build("mine", key, build) == FILES


def test_the_example_runs_ptxas_once_for_each_content(tmp_path, kernel):
    ptx = tmp_path / "k.ptx"
    path = {"PATH": str(CHECKOUT / ".cache/nvcc/nvidia/cu13/bin")}

    def runs_ptxas():
        example = CHECKOUT / "docs/examples/own_compiler.py"
        return "running ptxas" in run(sys.executable, example, ptx, "sm_90", environment=path).stdout

    for text in (kernel, kernel.replace("*= 2", "*= 3")):
        ptx.write_text(kcache.compile(text, arch="sm_90", emit="ptx").ptx)
        assert [runs_ptxas(), runs_ptxas()] == [True, False]
