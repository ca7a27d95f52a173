"""check.py BUILD PYTHON CLIENT: runs that client of client.py with and without kcache.

A second process under kcache must compile nothing. Each run has an empty home, so the client's own caches are
empty, as they are in a new container. The last run's home has another name, so it builds in other folders,
and may compile again only an object that holds its own path.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path


def run(command, store, home_name="home", check=True):
    home = Path(store, home_name)
    home.mkdir()
    variables = {
        "HOME": str(home),
        "XDG_CACHE_HOME": store,
        "XDG_CONFIG_HOME": store,
        "KCACHE_SYSTEM_SOCKET": f"{store}/no-system-daemon",
    }
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    shutil.rmtree(home)
    assert done.returncode == 0 or not check, done.stderr
    return done


def check(cachectl, client, store):
    plain = run(client, store).stdout

    def summary_in(home_name):
        done = run([cachectl, "--json", "run", "--summary", "--", *client], store, home_name)
        assert done.stdout == plain, f"the code differs from that of a plain run, in {home_name}"
        return json.loads(done.stderr[done.stderr.rfind("\n{") + 1 :])

    # nvcc names some symbols for the source's path, so the run that compiles has the plain run's home.
    summary_in("home")
    # One of FlashInfer's three objects holds its source's path, which is below the home, and so
    # does the library that they are linked into.
    expected_misses = {"home": 0, "another-home": 2} if client[-1] == "flashinfer" else {"another-home": 0}
    for home_name, misses in expected_misses.items():
        summary = summary_in(home_name)
        assert not summary["uncovered"], summary
        assert summary["hits"] > 0 and summary["misses"] == misses and summary["bypassed"] == 0, summary
    return f"equal code; hits in another home: {summary['hits']}"


def main(build, python, name):
    cachectl = f"{build}/bin/cachectl"
    client = [python, Path(__file__).with_name("client.py"), name]
    with tempfile.TemporaryDirectory(dir="/var/tmp") as store:
        try:
            print(f"{name}: {check(cachectl, client, store)}")
        finally:
            run([cachectl, "stop"], store, check=False)


main(*sys.argv[1:])
