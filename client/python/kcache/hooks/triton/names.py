"""Finds the names that a kernel's source may look up outside itself."""

from __future__ import annotations

import ast
import functools
from collections.abc import Iterable

from .._names import Chain


def _read(node: ast.AST, bound: set[str], found: set[Chain]) -> None:
    attributes: list[str] = []
    while isinstance(node, ast.Attribute):
        attributes.insert(0, node.attr)
        node = node.value
    if not isinstance(node, ast.Name):
        for child in ast.iter_child_nodes(node):
            _read(child, bound, found)
    elif node.id not in bound and isinstance(node.ctx, ast.Load):
        found.add((node.id, *attributes))


def _targets(*nodes: ast.AST) -> set[str]:
    names = (each for node in nodes for each in ast.walk(node) if isinstance(each, ast.Name))
    return {name.id for name in names if isinstance(name.ctx, ast.Store)}


def _read_block(block: Iterable[ast.stmt], outer: set[str], found: set[Chain]) -> set[str]:
    """Returns the names that are sure to be local after the block."""
    bound = set(outer)
    for statement in block:
        if isinstance(statement, ast.If):
            _read(statement.test, bound, found)
            bound = _read_block(statement.body, bound, found) & _read_block(statement.orelse, bound, found)
        elif isinstance(statement, ast.For):
            _read(statement.iter, bound, found)
            _read_block(statement.body, bound | _targets(statement.target), found)
            _read_block(statement.orelse, bound, found)
        elif isinstance(statement, ast.While):
            _read(statement.test, bound, found)
            _read_block(statement.body, bound, found)
            _read_block(statement.orelse, bound, found)
        else:
            _read(statement, bound, found)
            if isinstance(statement, ast.Assign):
                bound |= _targets(*statement.targets)
            elif isinstance(statement, ast.AnnAssign) and statement.value is not None:
                bound |= _targets(statement.target)
            elif isinstance(statement, ast.AugAssign):
                found.update((name,) for name in _targets(statement.target) - bound)
    return bound


@functools.lru_cache(maxsize=1024)
def names_in_kernel(source: str) -> tuple[list[Chain], set[str]]:
    """Returns the chains, and the names that the kernel assigns anywhere.

    It follows Triton's rule, which is not Python's: a name is global until it has been assigned.
    """
    function = ast.parse(source).body[0]
    assert isinstance(function, ast.FunctionDef)
    found: set[Chain] = set()
    for default in filter(None, [*function.args.defaults, *function.args.kw_defaults]):
        _read(default, set(), found)
    parameters = {node.arg for node in ast.iter_child_nodes(function.args) if isinstance(node, ast.arg)}
    _read_block(function.body, parameters, found)
    return sorted(found), _targets(function)
