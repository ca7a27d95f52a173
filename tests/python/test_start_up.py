"""A Python under "cachectl run" starts as it does in a plain run, apart from the hook."""

import sys
import sysconfig

import pytest
from support import CACHECTL, run

STATE = """
import os, sys
print(repr(os.environ.get("PYTHONPATH")), sys.path, sys.modules.get("sitecustomize"))
print(sys.flags.no_site or sys.builtin_module_names)
os.system("echo ${PYTHONPATH-unset}")
"""


def assert_is_as_plain(*command, **environment):
    plain = run(*command, environment=environment)
    cached = run(CACHECTL, "run", "--", *command, environment=environment)
    assert (cached.stdout, cached.stderr) == (plain.stdout, plain.stderr)
    return plain


@pytest.mark.parametrize("environment", [{}, {"PYTHONPATH": ""}, {"PYTHONPATH": "/a::/b"}])
@pytest.mark.parametrize("flags", ["", "-W ignore -I", "-X utf8 -S", "-X dev"])
def test_it_has_the_same_environment_and_path(environment, flags):
    assert_is_as_plain(sys.executable, *flags.split(), "-c", STATE, **environment)


def test_a_program_that_gdb_starts_has_the_same_pythonpath():
    # gdb is linked to Python, and copies its environment before it starts that.
    shown = assert_is_as_plain("gdb", "-nx", "-batch", "-ex", "show environment PYTHONPATH")
    assert "not defined" in shown.stdout


def test_an_error_in_the_users_sitecustomize_is_reported(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import is_missing")
    assert "is_missing" in assert_is_as_plain(sys.executable, "-c", STATE, PYTHONPATH=str(tmp_path)).stderr


def test_an_embedded_python_with_a_path_of_its_own_runs_its_sitecustomize(tmp_path):
    # Python then does not know where its library is, and the module os has no __file__.
    (tmp_path / "sitecustomize.py").write_text("print('mine')")
    calls = f'Py_SetPath(L"{sysconfig.get_path("stdlib")}:{tmp_path}"); Py_Initialize(); Py_Finalize();'
    (tmp_path / "main.c").write_text(f"#include <Python.h>\nint main(void) {{ {calls} }}")
    config = f"{sysconfig.get_config_var('BINDIR')}/python{sysconfig.get_config_var('LDVERSION')}-config"
    flags = run(config, "--includes", "--ldflags", "--embed").stdout.split()
    rpath = f"-Wl,-rpath,{sysconfig.get_config_var('LIBDIR')}"
    run("gcc", "-w", tmp_path / "main.c", "-o", tmp_path / "main", *flags, rpath)
    assert assert_is_as_plain(tmp_path / "main").stdout == "mine\n"


def test_a_program_can_import_its_sitecustomize_before_python_does(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("WHOSE = 'mine'")
    script = "import sitecustomize; print(sitecustomize.WHOSE)"
    assert assert_is_as_plain(sys.executable, "-S", "-c", script, PYTHONPATH=str(tmp_path)).stdout == "mine\n"
