"""Finding literal values in Python source, with `ast`."""

from __future__ import annotations

import ast
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path


def modules(folder: Path, *patterns: str) -> list[ast.Module]:
    files = sorted({file for pattern in patterns for file in folder.glob(pattern)})
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # bad escapes in other people's strings
        return [ast.parse(file.read_bytes()) for file in files]


def every(trees: Iterable[ast.AST]) -> Iterator[ast.AST]:
    return (node for tree in trees for node in ast.walk(tree))


def assignments(statements: Iterable[ast.AST]) -> Iterator[tuple[str, ast.expr]]:
    for node in statements:
        if isinstance(node, ast.Assign):
            yield ast.unparse(node.targets[0]), node.value
        elif isinstance(node, ast.AnnAssign) and node.value:
            yield ast.unparse(node.target), node.value


def strings(nodes: Iterable[ast.AST | None]) -> list[str]:
    return [n.value for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str)]


def entries(node: ast.AST) -> dict[str, ast.expr]:
    """Those of a dict literal whose keys are strings."""
    pairs = zip(node.keys, node.values, strict=True) if isinstance(node, ast.Dict) else ()
    return {name: value for key, value in pairs for name in strings([key])}


def calls(trees: Iterable[ast.AST], *endings: str) -> Iterator[ast.Call]:
    for node in every(trees):
        if isinstance(node, ast.Call) and ast.unparse(node.func).endswith(endings):
            yield node


def classes(trees: Iterable[ast.AST]) -> dict[str, ast.ClassDef]:
    return {node.name: node for node in every(trees) if isinstance(node, ast.ClassDef)}


def returned(known: dict[str, ast.ClassDef], name: str, method: str) -> list[ast.expr]:
    """What a class's method may return. It may be inherited from another class in `known`."""
    if name not in known:
        return []
    for node in known[name].body:
        if isinstance(node, ast.FunctionDef) and node.name == method:
            return [n.value for n in ast.walk(node) if isinstance(n, ast.Return) and n.value]
    bases = {ast.unparse(base) for base in known[name].bases} - {name}
    return [value for base in sorted(bases) for value in returned(known, base, method)]
