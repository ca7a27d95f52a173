"""The wheel and the tarball as files, and the ways in which people install them."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
import zipfile
from pathlib import Path

import pytest
from support import CACHECTL, CHECKOUT, report, run, run_python

WHEEL = Path(os.environ["WHEEL"])
TARBALL = Path(os.environ["TARBALL"])
TOOLKIT = Path(sysconfig.get_path("purelib")) / "nvidia/cu13"
SAXPY = CHECKOUT / "tests/kernels/saxpy.cu"


def served_by(cachectl, environment=None):
    command = ["compile", SAXPY, "--arch", "sm_86", "--toolkit", TOOLKIT, "--no-fallback", "--json"]
    return json.loads(run(cachectl, *command, environment=environment).stdout)["served"]


def test_it_is_small_and_auditwheel_agrees_with_its_tag():
    assert WHEEL.stat().st_size <= 40_000_000
    assert "-py3-none-manylinux_2_28_" in WHEEL.name
    verdict = " ".join(run(sys.executable, "-m", "auditwheel", "show", WHEEL).stdout.split())
    assert int(re.search(r'following platform tag: "manylinux_2_(\d+)_', verdict)[1]) <= 28


def test_carried_libraries_have_their_licences_and_names_of_their_own():
    with zipfile.ZipFile(WHEEL) as wheel:
        names = wheel.namelist()
    libraries = [Path(name).name for name in names if ".so" in name]
    assert any(library.startswith("librocksdb") for library in libraries)
    assert [library for library in libraries if "kcache" not in library] == []
    origins = [Path(name) for name in names if name.endswith("/ORIGIN")]
    assert {"rocksdb", "libcurl", "libgrpc", "nettle", "openssl"} <= {
        origin.parent.name for origin in origins
    }
    for origin in origins:
        assert sum(name.startswith(f"{origin.parent}/") for name in names) > 1, f"{origin} has no licence"


def test_the_library_adds_nothing_to_a_process_that_has_a_usual_name():
    script = """
        import ctypes, os
        def mapped():
            return {os.path.basename(line.split()[-1]) for line in open("/proc/self/maps") if ".so" in line}
        ctypes.CDLL("libm.so.6")
        before = mapped()
        import kcache
        print(*(name for name in mapped() - before if "cpython" not in name))
    """
    added = run_python(script).split()
    assert "libkcache.so.1" in added
    assert [name for name in added if not re.search("kcache|^lib(dl|pthread|rt|gcc_s)[.-]", name)] == []


def test_the_shipped_filter_lets_a_compiler_start_threads(tmp_path):
    """The wheel is built with headers that lack clone3, with which a newer C library starts a thread."""
    source = tmp_path / "two.cu"
    source.write_text("__global__ void a(int* x) { *x = 1; }\n__global__ void b(int* x) { *x = 2; }\n")
    command = ["compile", source, "--arch", "sm_90", "--toolkit", TOOLKIT, "--no-fallback"]
    served = [report(*command, "--", "--split-compile=2")["served"] for _ in range(2)]
    assert served == ["compiled", "hit"]


def test_it_works_in_a_folder_that_pip_target_has_filled(tmp_path, kernel):
    target = tmp_path / "with a space"
    run(sys.executable, "-m", "pip", "install", "--no-index", "--target", target, WHEEL)
    script = """
        import kcache, support, sys
        assert kcache.__file__.startswith(sys.argv[2])
        kcache.enable()
        support.compile_directly(sys.argv[1])
        print(kcache.counters().misses)
    """
    assert run_python(script, kernel, str(target), environment={"PYTHONPATH": str(target)}) == "1\n"


def test_the_wheel_the_tarball_and_the_distributions_build_take_turns_with_one_store(tmp_path):
    with tarfile.open(TARBALL) as tarball:
        top = tarball.getnames()[0]
    run("tar", "-xf", TARBALL, "-C", tmp_path)
    environment = {"KCACHE_SOCKET": os.environ["KCACHE_SOCKET"] + "2", "XDG_CACHE_HOME": str(tmp_path)}
    results = []
    for cachectl in (CACHECTL, CHECKOUT / "build/bin/cachectl", tmp_path / top / "bin/cachectl", CACHECTL):
        run(cachectl, "start", environment=environment)
        try:
            results.append(served_by(cachectl, environment))
        finally:
            run(cachectl, "stop", environment=environment)
    assert results == ["compiled", "hit", "hit", "hit"]

    example = tmp_path / "example"
    library = tmp_path / top / "lib"
    flags = [f"-I{tmp_path / top}/include", f"-L{library}", f"-Wl,-rpath,{library}", "-lkcache"]
    run("cc", CHECKOUT / "docs/examples/compile.c", "-o", example, *flags)
    assert " bytes" in run(example, environment={"CUDA_HOME": str(TOOLKIT)}).stdout


@pytest.fixture
def open_folder():
    """Unlike pytest's own folders, other users can enter this one."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


def test_its_daemon_keeps_users_and_scopes_apart(open_folder):
    """It has another gRPC than the distribution's. The C++ tests use the programs that lie beside them."""
    run("tar", "-xf", TARBALL, "--strip-components=1", "-C", open_folder)
    for program in ("e2e-tests", "nvrtc-direct"):
        shutil.copy(CHECKOUT / "build/bin" / program, open_folder / "bin")
    for suite in ("Users", "Scopes", "StockClient"):
        command = [open_folder / "bin/e2e-tests", f"--gtest_filter={suite}.*"]
        finished = subprocess.run(command, capture_output=True, text=True)
        assert finished.returncode == 0, finished.stdout + finished.stderr
        assert f"OK ] {suite}." in finished.stdout and "SKIPPED" not in finished.stdout


def test_its_own_libcurl_signs_for_a_bucket_and_checks_certificates():
    tests = ["-s", CHECKOUT / "tests/daemon/cluster/sharing", "-k", "reads_ahead", "-k", "certificate"]
    finished = run(
        *[sys.executable, "-B", "-m", "unittest", "discover", "-p", "test_bucket.py", *tests],
        environment={"KCACHE_BUILD": sys.prefix},
    )
    assert "Ran 3 tests" in finished.stderr


def test_a_user_who_is_not_root_gets_a_warm_run_on_glibc_2_28():
    finished = run(CHECKOUT / "tests/python/in_old_root.sh", WHEEL, TARBALL, TOOLKIT)
    first, second, third = (json.loads(line) for line in finished.stdout.splitlines()[1:4])
    assert re.fullmatch(r"glibc 2\.28, uid [1-9]\d*, Python 3\.9", finished.stdout.splitlines()[0])
    assert (first["misses"], first["hits"], first["bypassed"]) == (1, 0, 0)
    assert (second["misses"], second["hits"], second["bypassed"]) == (0, 1, 0)
    assert third == {"module": "hit", "enable": 1, "tarball": "compiled"}


@pytest.mark.parametrize("hidden, named", [("spdlog", "libspdlog-dev"), ("CLI11", "libcli11-dev")])
def test_a_build_from_source_names_what_is_missing(hidden, named, tmp_path):
    assert shutil.which("cmake")
    command = [sys.executable, "-m", "pip", "wheel", "--wheel-dir", tmp_path, CHECKOUT / "packaging/python"]
    command.append(f"--config-settings=cmake.define.CMAKE_DISABLE_FIND_PACKAGE_{hidden}=ON")
    finished = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert finished.returncode != 0
    assert f"apt-get install {named}" in finished.stdout + finished.stderr
