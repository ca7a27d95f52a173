"""The hook for a framework is one file, and one row of the table."""

import json
import os
import shutil
import sys
import uuid
from pathlib import Path

import kcache._library
import pytest
from support import CACHECTL, NO_DAEMON, run
from triton_runs import counts_in

FRAMEWORK = """
def compile(source):
    print("compiling")
    return source.upper().encode()
"""

HOOK = """
from .._supplied import get_or_build
from ._sharing import check_parameters

def patch(module):
    check_parameters(module, compile=["source"])
    original = module.compile
    module.compile = lambda source: get_or_build("shout", source, lambda: {"out": original(source)})["out"]
"""


# This stands for a hook, under "cachectl run".
BY_HAND = """
import sys, types
from _kcache_run import _supplied
from _kcache_run.hooks import _framework, _results
shout, key = _framework.Framework("shout"), {"source": sys.argv[1]}
"""


def ending_with(status):
    return ["sh", "-c", f'"$@"; [ $? = {status} ]', "sh"]


def summary_of(script, source, *flags, status=0, environment=None):
    command = [CACHECTL, "--json", "run", "--summary", *flags, "--", sys.executable, "-c", BY_HAND + script]
    return json.loads(run(*ending_with(status), *command, source, environment=environment).stderr)


@pytest.fixture
def run_job(tmp_path):
    """Adds the hook to a copy of the installation. Returns a function that runs a job with that copy."""
    installed, copy = Path(kcache._library._path).parent, tmp_path / kcache._layout.LIB_FOLDER
    copy.mkdir(parents=True)
    shutil.copy(installed / "libkcache-preload.so", copy)
    shutil.copytree(installed / "kcache-python", copy / "kcache-python")
    for name in set(os.listdir(installed)) - set(os.listdir(copy)):
        (copy / name).symlink_to(installed / name)

    hooks = copy / "kcache-python/_kcache_run/hooks"
    (hooks / "shout.py").write_text(HOOK)
    table = hooks / "__init__.py"
    table.write_text(table.read_text().replace("HOOKS = {", 'HOOKS = {"shout": ("shout", "patch"),'))
    source = f"a{uuid.uuid4().hex}"

    def run_job(framework, *flags, status=0):
        (tmp_path / "shout.py").write_text(framework)
        job = f"import shout; assert shout.compile('{source}') == b'{source.upper()}'"
        command = ["env", f"LD_PRELOAD={copy}/libkcache-preload.so", sys.executable, "-B", "-c", job]
        done = run(
            *ending_with(status), CACHECTL, "--json", "run", "--summary", *flags, "--", *command, cwd=tmp_path
        )
        return done.stdout, counts_in(json.loads(done.stderr))

    return run_job


def test_a_new_hook_shares_its_frameworks_results(run_job):
    assert run_job(FRAMEWORK) == ("compiling\n", {"misses": 1})
    assert run_job(FRAMEWORK) == ("", {"hits": 1})


def test_a_hook_that_fails_leaves_its_framework_alone(run_job):
    note = "kcache cannot work with this shout: its compile() has other parameters"
    assert run_job(FRAMEWORK.replace("(source)", "(source, level=0)")) == ("compiling\n", {"notes": [note]})


def test_require_warm_does_not_pass_a_framework_that_it_cannot_watch(run_job):
    run_job(FRAMEWORK.replace("(source)", "(source, level=0)"), "--require-warm", status=4)


@pytest.mark.parametrize("environment", [{}, NO_DAEMON], ids=["daemon", "none"])
@pytest.mark.parametrize(
    ("then", "status"),
    [("", 0), ("shout.note_compile()", 4), ("_supplied.put('shout', key, {'out': b''})", 4)],
)
def test_require_warm_takes_neither_a_note_nor_a_get_for_a_compile(then, status, environment):
    script = f"shout.note('something is left alone')\nassert _supplied.get('shout', key) is None\n{then}"
    summary_of(script, uuid.uuid4().hex, "--require-warm", status=status, environment=environment)


def test_a_hit_saves_the_compile_alone_and_costs_its_loading():
    script = """
spent = []
_results.time = types.SimpleNamespace(monotonic=lambda: sum(spent))
build, save, load = (lambda *_, each=each: spent.append(each) or {} for each in (3000, 9000, 1000))
_results.load_or_build(shout, key, "name", build=build, save=save, load=load)
"""
    source = uuid.uuid4().hex
    summary_of(script, source)
    summary = summary_of(script, source)
    assert summary["hits"] == 1 and summary["waited_milliseconds"] >= 1e6
    assert summary["saved_milliseconds"] + summary["waited_milliseconds"] == pytest.approx(3e6, abs=2)


def test_an_event_that_was_cut_short_spoils_no_other(run_job):
    cut = r"import os; open(os.environ['KCACHE_RUN_FOLDER'] + '/events', 'a').write('\0kind=slice\0na')"
    assert run_job(cut + FRAMEWORK) == ("compiling\n", {"misses": 1})
