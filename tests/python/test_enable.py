"""enable() cannot be undone, so each test has an interpreter of its own."""

import json
import shlex
import sys

import pytest
from jupyter_client.manager import run_kernel
from support import CACHECTL, CHECKOUT, NO_DAEMON, run, run_python

# The functions of this module compile as unmodified programs do.
WITH_CLIENTS = {"PYTHONPATH": f"{CHECKOUT}/tests/frameworks"}
# Each of these imports a library, and defines `build()`, which returns the code that it makes of `text`.
CLIENTS = {
    "cuda.bindings": "import cuda.bindings.nvrtc, support\nbuild = lambda: support.compile_directly(text)",
    "cuda.core": (
        "from cuda.core import Program, ProgramOptions\n"
        "build = lambda: bytes(Program(text, 'c++', ProgramOptions(arch='sm_90')).compile('cubin').code)"
    ),
    "CuPy": (
        "from cupy.cuda.compiler import _NVRTCProgram\n"
        "build = lambda: _NVRTCProgram(text, 'k.cu', method='cubin').compile(('-arch=sm_90',))[0]"
    ),
}
LOAD_NVRTC = """
import ctypes, sysconfig
nvrtc = ctypes.CDLL(sysconfig.get_path("purelib") + "/nvidia/cu13/lib/libnvrtc.so.13")
"""


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize(
    "steps",
    ["kcache.enable()\n{}", "{}\nkcache.enable()", "{}\nbuild()\nkcache.enable()\nkcache.enable()"],
    ids=["before the import", "after the import", "after a compile"],
)
def test_a_library_uses_the_cache_and_gets_the_same_code(client, steps, kernel):
    start = "import kcache, sys\ntext = sys.argv[1]\n"
    plain = run_python(start + CLIENTS[client] + "\nprint(build().hex())", kernel)
    end = "\nprint(build().hex(), build().hex(), kcache.counters().hits, kcache.counters().bypassed)"
    cached = run_python(start + steps.format(CLIENTS[client]) + end, kernel)
    assert cached.split() == [plain.strip(), plain.strip(), "1", "0"]


def test_links_use_the_cache_too():
    script = """
        import client, kcache
        plain = list(client.with_core())
        kcache.enable()
        assert list(client.with_core()) == plain
        before = kcache.counters().hits
        assert list(client.with_core()) == plain
        print(kcache.counters().hits - before, kcache.counters().bypassed)
    """
    assert run_python(script, environment=WITH_CLIENTS) == "6 0\n"


def test_functions_that_ctypes_has_looked_up_are_reached():
    script = """
import client, kcache
def build():
    client.compile_with(nvrtc, b"k.cu", [])
build()
kcache.enable()
build()
build()
print(kcache.counters().hits + kcache.counters().misses)
"""
    assert run_python(LOAD_NVRTC + script, environment=WITH_CLIENTS) == "0\n0\n0\n2\n"


def test_a_library_that_is_out_of_reach_causes_a_warning():
    script = """
import client, gc, kcache, pytest
client.compile_with(nvrtc, b"k.cu", [])
# NVRTC has now been used, and enable() finds no caller of it.
del nvrtc
gc.collect()
with pytest.warns(RuntimeWarning, match="may go on compiling without the cache"):
    kcache.enable()
"""
    run_python(LOAD_NVRTC + script, environment=WITH_CLIENTS)


def test_without_a_daemon_a_library_works_as_before(kernel):
    script = """
        import kcache, support, sys
        plain = support.compile_directly(sys.argv[1])
        kcache.enable()
        print(support.compile_directly(sys.argv[1]) == plain, kcache.counters().bypasses)
    """
    assert run_python(script, kernel, environment=NO_DAEMON) == "True {'unreachable': 1}\n"


def test_a_child_process_uses_the_cache(kernel):
    script = """
        import kcache, subprocess, sys
        kcache.enable()
        before = kcache.stats()["hits"]
        for _ in range(2):
            child = "import support, sys; support.compile_directly(sys.argv[1])"
            subprocess.run([sys.executable, "-c", child, sys.argv[1]], check=True)
        print(kcache.stats()["hits"] - before)
    """
    assert run_python(script, kernel) == "1\n"


def test_in_a_jupyter_kernel_and_after_its_restart(kernel, tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setenv("JUPYTER_DATA_DIR", str(tmp_path))
    cells = [
        f"text = {kernel!r}\n{CLIENTS['CuPy']}\nbuild();",
        "import kcache; kcache.enable()",
        "build(); print(kcache.counters().misses, kcache.counters().hits)",
    ]
    printed = []

    def keep_printed(message):
        if message["msg_type"] == "stream":
            printed.append(message["content"]["text"])

    for _ in range(2):
        with run_kernel(kernel_name="python3") as notebook:
            for cell in cells:
                reply = notebook.execute_interactive(cell, timeout=120, output_hook=keep_printed)["content"]
                assert reply["status"] == "ok", reply
    assert "".join(printed) == "1 0\n0 1\n"


def test_cachectl_env_gives_a_shell_the_environment_of_cachectl_run():
    awkward = {"ASAN_OPTIONS": 'a="$HOME" `id` \\ \' b'}
    wanted = json.loads(run(CACHECTL, "env", "--json", environment=awkward).stdout)
    assert wanted["LD_PRELOAD"].endswith("/libkcache-preload.so")
    show = [sys.executable, "-c", "import json, os; print(json.dumps(dict(os.environ)))"]
    in_a_shell = f'eval "$({shlex.quote(str(CACHECTL))} env)"; ' * 2 + shlex.join(show)
    for command in (["sh", "-c", in_a_shell], [CACHECTL, "run", "--", *show]):
        assert wanted.items() <= json.loads(run(*command, environment=awkward).stdout).items()
    assert 'ENV KCACHE_START_DAEMON="1"\n' in run(CACHECTL, "env", "--dockerfile").stdout
