"""Runs scripts with a real framework from .cache, each with an empty home and temporary folder."""

import json
import tempfile
import textwrap
import uuid
from pathlib import Path

from support import CACHECTL, CHECKOUT, run
from triton_runs import counts_in

SUMMARISED = (CACHECTL, "--json", "run", "--summary")

# This begins a script whose results reach the daemon with the second half of each file changed.
DAMAGING = """
import _kcache_run._supplied as supplied
finish = supplied.Build.finish
def damaged(content):
    return content[: len(content) // 2] + bytes(byte ^ 1 for byte in content[len(content) // 2 :])
supplied.Build.finish = lambda build, files: finish(
    build, {name: content if "seal" in name else damaged(content) for name, content in files.items()})
"""


def summary_in(stderr):
    return json.loads(stderr[stderr.rfind("\n{") + 1 :])


def linked_copy(release, folder, *changed):
    """Makes another environment of links to the same files. Those that are named are real copies."""
    run("cp", "-rs", (CHECKOUT / ".cache" / release).resolve(), folder)
    for name in changed:
        run("cp", "--remove-destination", (folder / name).resolve(), folder / name)
    return folder


class Containers:
    """They share a scope that no other test uses."""

    def __init__(self, release, folder, **variables):
        self.release, self.folder = release, folder
        self.packages = CHECKOUT / ".cache" / release
        self.variables = {"PYTHONPATH": str(self.packages), "KCACHE_SCOPE": uuid.uuid4().hex, **variables}

    def run(self, script, launcher=(), **variables):
        home = Path(tempfile.mkdtemp(dir=self.folder))
        # The script has one path, as some compilers put that in their output.
        job = self.folder / f"job{variables.get('RANK', '')}.py"
        job.write_text(textwrap.dedent(script))
        empty = {"HOME": str(home), "TMPDIR": str(home), "XDG_CACHE_HOME": str(home / ".cache")}
        environment = {**empty, **self.variables, **variables}
        return run(*launcher, self.packages / "interpreter", job, environment=environment, cwd=home)

    def plain(self, script, **variables):
        return self.run(script, **variables).stdout

    def summarised(self, script, launcher=("--",), **variables):
        """Returns what the script prints, and the summary."""
        done = self.run(script, [*SUMMARISED, *launcher], **variables)
        return done.stdout, summary_in(done.stderr)

    def cached(self, script, launcher=("--",), **variables):
        """Returns what the script prints, and the counts and notes of the summary."""
        printed, summary = self.summarised(script, launcher, **variables)
        return printed, counts_in(summary)

    def check_edits(self, script, first, edits):
        """Each edit replaces a text in the script. It must change what that prints, as in a plain run."""
        for old, new in edits:
            assert old in script
            edited = script.replace(old, new)
            plain = self.plain(edited)
            assert plain != first, old
            assert self.cached(edited)[0] == plain, old

    def check_fails_as_plain(self, script, message):
        """The script prints the error that it has caught."""
        plain = self.plain(script)
        assert message in plain
        for _ in range(2):
            printed, counts = self.cached(script)
            assert printed == plain and "hits" not in counts


def only_note(counts):
    """Takes the note out of the counts."""
    (note,) = counts.pop("notes")
    return note
