"""Tells the program's own exceptions from failures of a hook, which the program must not see.

A signal handler can raise on any line of a hook, and its exception can be of any class.
"""

from __future__ import annotations
import __future__

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# A frozen module, such as os, has no file where a program that embeds Python has set its path.
_STANDARD_FOLDER = os.path.dirname(__future__.__file__) + "/"


def is_foreign(module: dict[str, Any]) -> bool:
    """Returns whether these globals are neither kcache's, Triton's nor of the standard library."""
    if module.get("__package__") == __package__ or module.get("__name__") in sys.builtin_module_names:
        return False
    if getattr(module.get("__spec__"), "origin", None) == "frozen":
        return False
    file = str(module.get("__file__"))
    if file.startswith(tuple(f"{folder}/" for folder in getattr(sys.modules.get("triton"), "__path__", ()))):
        return False
    return not file.startswith(_STANDARD_FOLDER) or "-packages/" in file.removeprefix(_STANDARD_FOLDER)


def is_foreign_class(kind: type) -> bool:
    return is_foreign(getattr(sys.modules.get(kind.__module__), "__dict__", {}))


def is_programs(error: BaseException) -> bool:
    """Returns whether the program has defined the error's class, or its code has raised the error."""
    step = error.__traceback__
    while step is not None:
        if is_foreign(step.tb_frame.f_globals):
            return True
        step = step.tb_next
    return is_foreign_class(type(error))
