"""check.py BUILD PYTHON CLIENT: runs that client of client.py with and without kcache.

A second process under kcache must compile nothing. Each run has a new home, so the client's own caches are
empty, as they are in a new container, and its build folders have new names.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path


def run(command, store, check=True):
    with tempfile.TemporaryDirectory() as home:
        variables = {
            "HOME": home,
            "XDG_CACHE_HOME": store,
            "XDG_CONFIG_HOME": store,
            "KCACHE_SYSTEM_SOCKET": f"{store}/no-system-daemon",
        }
        done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0 or not check, done.stderr
    return done


def check(cachectl, client, store):
    plain = run(client, store).stdout
    for _ in ("cold", "warm"):
        done = run([cachectl, "--json", "run", "--summary", "--", *client], store)
        assert done.stdout == plain, "the code differs from that of a plain run"
    summary = json.loads(done.stderr[done.stderr.rfind("\n{") + 1 :])
    assert not summary["uncovered"], summary
    assert summary["hits"] > 0 and summary["misses"] + summary["bypassed"] == 0, summary
    return f"equal code, and {summary['hits']} hits in a second process"


def main(build, python, name):
    cachectl = f"{build}/bin/cachectl"
    client = [python, Path(__file__).with_name("client.py"), name]
    with tempfile.TemporaryDirectory(dir="/var/tmp") as store:
        try:
            print(f"{name}: {check(cachectl, client, store)}")
        finally:
            run([cachectl, "stop"], store, check=False)


main(*sys.argv[1:])
