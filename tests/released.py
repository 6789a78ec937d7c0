"""The names that a checkout offers. `python -m tests.released` prints them, to freeze a release."""

import ast
import importlib
import inspect
import json
import re
from pathlib import Path

ROOT = Path(__file__).parent.parent


def parameters(function):
    """As in `def`: `name=` has a default, and `*name` can be given only by keyword."""
    marks = {"VAR_POSITIONAL": "...", "VAR_KEYWORD": "**", "KEYWORD_ONLY": "*"}
    return [
        marks.get(p.kind.name, "") + p.name + "=" * (p.default is not p.empty)
        for p in inspect.signature(function).parameters.values()
    ]


def signature(thing):
    is_ours = getattr(thing, "__module__", "").startswith(("gpuconform", "kernels"))
    is_enum = hasattr(thing, "__members__")
    try:
        return parameters(thing) if is_ours and callable(thing) and not is_enum else None
    except ValueError:  # an exception with no constructor of its own
        return None


def find(name):
    module, _, path = name.partition(":")
    thing = importlib.import_module(module)
    for part in filter(None, path.split(".")):
        thing = getattr(thing, part)
    return thing


def _defined(body):
    for node in body:
        if isinstance(node, ast.Assign):
            yield from (n.id for t in node.targets for n in ast.walk(t) if isinstance(n, ast.Name))
        elif isinstance(node, ast.AnnAssign) and node.col_offset == 0:
            yield node.target.id
        elif isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
            if isinstance(node, ast.ClassDef):
                yield from (f"{node.name}.{name}" for name in _defined(node.body))


def python_names():
    for path in sorted([*ROOT.glob("gpuconform/**/*.py"), *ROOT.glob("kernels/**/*.py")]):
        module = ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        if "._" not in module:
            names = (f"{module}:{name}" for name in _defined(ast.parse(path.read_text()).body))
            yield from (name for name in names if not re.search(r"[:.]_", name))


def ids():
    """What scripts and stored reports name: flags, checks, needs and findings."""
    from gpuconform import cli
    from gpuconform._internal.core import resources
    from gpuconform._internal.faults import catalogue
    from gpuconform._internal.session import options

    flags = []
    options.add(lambda name, **how: flags.append(f"run {name}"))
    for command, parser in cli._parser()._subparsers._group_actions[0].choices.items():
        flags += [f"{command} {flag}" for flag in parser._option_string_actions]
    checks = [
        f"{path.name}::{name}"
        for path in sorted(resources.SUITES.glob("test_*.py"))
        for name in re.findall(r"^def (test_\w+)", path.read_text(), re.M)
    ]
    return {
        "flags": flags,
        "checks": checks,
        "needs": list(resources.table("rules/needs.toml")),
        "findings": [fault.id for fault in catalogue.catalogue()],
    }


if __name__ == "__main__":
    found = {name: signature(find(name)) for name in python_names()}
    names = {name: None if taken is None else " ".join(taken) for name, taken in found.items()}
    print(json.dumps({"names": names, **ids()}, indent=0))
