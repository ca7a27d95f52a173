"""Keeps a hook out of the program's way, and tells "cachectl run" what the hook has done.

A program that only imports a framework imports this file, so it imports as little as it can.
"""

from __future__ import annotations
import __future__

import _thread
import contextlib
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

# A frozen module, such as os, has no file where a program that embeds Python has set its path.
_STANDARD_FOLDER = os.path.dirname(__future__.__file__) + "/"
_OWN_PACKAGE = __name__.partition(".")[0]


def run_folder() -> str:
    """Returns an empty string unless "cachectl run" wants reports."""
    return os.environ.get("KCACHE_RUN_FOLDER", "")


def is_refreshing() -> bool:
    """Returns whether the framework's own cache is to be passed by."""
    return bool(os.environ.get("KCACHE_REFRESH"))


class Framework:
    """Stands for a package that is hooked. Its name is also the tool of its results.

    `others` are further packages that belong to the framework, such as that of its compiler.
    """

    def __init__(self, package: str, title: str = "", others: tuple[str, ...] = ()) -> None:
        self._packages = (package, *others)
        self.package = package
        self.title = title or package
        self._noted: set[str] = set()

    def is_foreign(self, module: dict[str, Any]) -> bool:
        """Returns whether these globals are neither kcache's, the framework's nor of the standard library."""
        if str(module.get("__package__")).partition(".")[0] == _OWN_PACKAGE:
            return False
        if module.get("__name__") in sys.builtin_module_names:
            return False
        if getattr(module.get("__spec__"), "origin", None) == "frozen":
            return False
        file = str(module.get("__file__"))
        tops = (top for name in self._packages for top in getattr(sys.modules.get(name), "__path__", ()))
        if any(file.startswith(f"{top}/") for top in tops):
            return False
        return not file.startswith(_STANDARD_FOLDER) or "-packages/" in file.removeprefix(_STANDARD_FOLDER)

    def is_foreign_class(self, kind: type) -> bool:
        return self.is_foreign(getattr(sys.modules.get(kind.__module__), "__dict__", {}))

    def is_programs(self, error: BaseException) -> bool:
        """Returns whether the program has defined the error's class, or its code has raised the error.

        A signal handler can raise on any line of a hook, and its exception can be of any class.
        """
        step = error.__traceback__
        while step is not None:
            if self.is_foreign(step.tb_frame.f_globals):
                return True
            step = step.tb_next
        return self.is_foreign_class(type(error))

    @contextlib.contextmanager
    def failure_noted(self, consequence: str = "") -> Iterator[None]:
        """Turns a failure of the hook into a note, and lets the program's own exceptions pass."""
        try:
            yield
        except Exception as error:
            if self.is_programs(error):
                raise
            self.note(f"{consequence or 'kcache cannot work with this ' + self.title}: {error}")

    def left_alone_on_failure(self) -> contextlib.AbstractContextManager[None]:
        return self.failure_noted(f"kcache has left some of {self.title}'s work to {self.title}")

    def note(self, text: str) -> None:
        """Tells the summary, once, why some of the framework's work is left alone."""
        if text not in self._noted:
            self._noted.add(text)
            self.report("note", cause=text[:512])

    def note_compile(self) -> None:
        """Tells the summary that the job is not warm, as the framework compiles something."""
        self.report("compiling")

    def retract(self, outcome: str = "") -> None:
        """Takes back the time that this thread's last request has saved, and the count of its outcome."""
        self._report_on_last_request("retraction", outcome=outcome)

    def amend(self, load_seconds: float = 0, compile_seconds: float = 0, slots: int = 0) -> None:
        """Says what this thread's last hit has cost and saved, or how many like it would compile at once."""
        times = {"duration_us": round(load_seconds * 1e6), "saved_ms": round(compile_seconds * 1e3)}
        self._report_on_last_request("amendment", slots=slots, **times)

    def _report_on_last_request(self, kind: str, **fields: object) -> None:
        self.report(kind, process=os.getpid(), thread=_thread.get_native_id(), **fields)

    def report(self, kind: str, **fields: object) -> None:
        """Gives the run an event, which client/process/event.hpp describes."""
        if not run_folder():
            return
        fields = {"kind": kind, "tool": self.package, **fields}
        text = "".join(f"\0{member}=" + str(value).partition("\0")[0] for member, value in fields.items())
        try:
            with open(f"{run_folder()}/events", "ab", buffering=0) as file:
                file.write(text.encode(errors="backslashreplace"))
        except OSError as error:
            # The run may have ended before this process.
            if self.is_programs(error):
                raise

    def replace_function(self, original: Any, replacement: object) -> None:
        """Replaces the function in each loaded module of the framework, as those may import it by name."""
        function = original.__name__
        for name, module in list(sys.modules.items()):
            namespace = getattr(module, "__dict__", {}) if name.partition(".")[0] == self.package else {}
            if namespace.get(function) is original:
                namespace[function] = replacement
