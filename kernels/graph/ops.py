"""An engine's custom-op signatures, read from its source and put through this torch.

The engine is not imported, so this works where its extensions are broken or there is no driver.
"""

import ast
import contextlib
import importlib.util
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..runtime.probe import Place, Skip
from ..runtime.results import Signatures
from .schemas import infer_schema

REGISTRARS = ("direct_register_custom_op", "register_custom_op", "custom_op")
IMPORTABLE = ("torch", "typing", "collections", "collections.abc")  # all that annotations may use

Registration = tuple[ast.FunctionDef, ast.expr]


def _always_run(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    """What an import runs on every platform. A `try` counts unless it would swallow a rejection."""
    for node in body:
        if isinstance(node, ast.Try):
            caught = " ".join(ast.unparse(h.type) if h.type else "Exception" for h in node.handlers)
            if "Exception" not in caught and "ValueError" not in caught:
                yield from _always_run(node.body)
        else:
            yield node


def _registers(node: ast.expr) -> bool:
    called = node.func if isinstance(node, ast.Call) else node
    return ast.unparse(called).rpartition(".")[2] in REGISTRARS


def _argument(node: ast.expr, name: str, position: int | None = None) -> ast.expr | None:
    if not isinstance(node, ast.Call):
        return None
    if position is not None and position < len(node.args):
        return node.args[position]
    return next((keyword.value for keyword in node.keywords if keyword.arg == name), None)


def _registrations(body: list[ast.stmt]) -> Iterator[Registration]:
    functions = {}
    for node in body:
        if isinstance(node, ast.FunctionDef):
            functions[node.name] = node
            for decorator in filter(_registers, node.decorator_list):
                is_lazy = _argument(decorator, "eager") or _argument(decorator, "schema")
                if not is_lazy:
                    yield node, _argument(decorator, "mutates_args") or ast.Constant(None)
        elif isinstance(node, ast.Expr) and _registers(node.value):
            function = _argument(node.value, "op_func", 1)
            if isinstance(function, ast.Name) and function.id in functions:
                mutates = _argument(node.value, "mutates_args", 2)
                yield functions[function.id], mutates or ast.Constant(None)


def _namespace(body: list[ast.stmt]) -> dict[str, Any]:
    names: dict[str, Any] = {}
    for node in body:
        if isinstance(node, ast.Import):
            modules = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and not node.level:
            modules = [node.module or ""]
        else:
            continue
        if set(modules) <= set(IMPORTABLE):
            with contextlib.suppress(ImportError):
                exec(ast.unparse(node), names)
    return names


def _rejection(registration: Registration, names: dict[str, Any], postponed: bool) -> str:
    """Why torch refuses the signature, or nothing. Raises NameError if it needs the engine."""
    node, mutates = registration
    returns = f" -> {ast.unparse(node.returns)}" if node.returns else ""
    stub = f"def op({ast.unparse(node.args)}){returns}: pass"
    exec(stub, names)
    for annotation in names["op"].__annotations__.values():
        if isinstance(annotation, str):
            eval(annotation, names)
    if postponed:
        exec(f"from __future__ import annotations\n{stub}", names)
    mutated = eval(ast.unparse(mutates), names) or ()
    try:
        infer_schema(names["op"], mutated)
    except ValueError as error:
        return str(error).partition(" The valid types")[0].partition(" Got func")[0]
    return ""


_found: dict[str, Signatures] = {}


def _read(root: Path) -> Signatures:
    accepted: dict[str, int] = {}
    rejected, unresolved = [], 0
    for path in sorted(root.rglob("*.py")):
        source, file = path.read_bytes(), str(path.relative_to(root))
        if b"custom_op(" not in source and b"@register_custom_op" not in source:
            continue
        try:
            body = list(_always_run(ast.parse(source).body))
        except SyntaxError:
            continue
        names, postponed = _namespace(body), b"from __future__ import annotations" in source
        for registration in _registrations(body):
            try:
                error = _rejection(registration, names, postponed)
            except (NameError, AttributeError, TypeError):
                unresolved += 1
                continue
            if error:
                rejected.append({"op": registration[0].name, "file": file, "error": error})
            else:
                accepted[file] = accepted.get(file, 0) + 1
    return {"accepted": accepted, "rejected": rejected, "unresolved": unresolved}


def signatures(place: Place, package: str) -> Signatures:
    if package not in _found:
        spec = importlib.util.find_spec(package)
        if not (spec and spec.origin):
            raise Skip(f"the source of {package} was not found")
        _found[package] = _read(Path(spec.origin).parent)
    return _found[package]
