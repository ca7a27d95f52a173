"""Finds the names that a function may look up outside itself, each with the attributes that follow it.

The results depend only on the arguments, so remembering them cannot make anything stale.
"""

from __future__ import annotations

import dis
import functools
from collections.abc import Iterable
from types import CodeType

# "settings.SCALE" is ("settings", "SCALE").
Chain = tuple[str, ...]


def may_remember(code: CodeType, values: Iterable[object]) -> bool:
    """Returns whether a function seems to keep results in a global, or in a table among those values."""
    operations = {dis.opname[operation] for operation in code.co_code[::2]}
    return "STORE_GLOBAL" in operations or ("STORE_SUBSCR" in operations and dict in map(type, values))


@functools.lru_cache(maxsize=1024)
def chains_in_code(code: CodeType) -> list[Chain]:
    """Reads the code that runs, because its file may have been edited since. An import is "__import__"."""
    chains: list[Chain] = []
    is_in_chain = False
    for instruction in dis.get_instructions(code):
        operation, name = instruction.opname, instruction.argval
        if is_in_chain and operation in ("LOAD_ATTR", "LOAD_METHOD"):
            chains[-1] += (name,)
        elif operation == "IMPORT_NAME":
            chains.append(("__import__",))
        elif operation != "EXTENDED_ARG":
            is_in_chain = operation.startswith("LOAD_") and (
                operation.endswith(("GLOBAL", "GLOBALS", "_NAME"))
                or (operation.endswith("DEREF") and name in code.co_freevars)
            )
            if is_in_chain:
                chains.append((name,))
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            chains += (chain for chain in chains_in_code(inner) if chain[0] not in code.co_cellvars)
    return sorted(set(chains))
