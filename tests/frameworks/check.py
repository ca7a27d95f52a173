"""check.py BUILD PYTHON CLIENT [COMPILER]: runs that client of client.py with and without kcache.

A second process under kcache must compile nothing. If COMPILER is given, the summary must instead say that
kcache does not cover it. The client's own caches are empty each time, as they are in a new container.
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
            "KCACHE_SYSTEM_SOCKET": f"{store}/no-system-daemon",
        }
        done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0 or not check, done.stderr
    return done


def check(cachectl, client, uncovered, store):
    plain = run(client, store).stdout
    for _ in ("cold", "warm"):
        done = run([cachectl, "--json", "run", "--summary", "--", *client], store)
        assert done.stdout == plain, "the code differs from that of a plain run"
    summary = json.loads(done.stderr[done.stderr.rfind("\n{") + 1 :])
    assert [each["compiler"] for each in summary["uncovered"]] == uncovered, summary
    if uncovered:
        return f"the summary says that {uncovered[0]} is not cached"
    assert summary["hits"] > 0 and summary["misses"] + summary["bypassed"] == 0, summary
    return f"equal code, and {summary['hits']} hits in a second process"


def main(build, python, name, *uncovered):
    cachectl = f"{build}/bin/cachectl"
    client = [python, Path(__file__).with_name("client.py"), name]
    with tempfile.TemporaryDirectory(dir="/var/tmp") as store:
        try:
            print(f"{name}: {check(cachectl, client, list(uncovered), store)}")
        finally:
            run([cachectl, "stop"], store, check=False)


main(*sys.argv[1:])
