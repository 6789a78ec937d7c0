"""Programs written against a release keep working."""

import json
import subprocess
import sys

import pytest

from gpuconform._internal.harness.prober import Prober
from gpuconform.model import HOST, Depth, Machine, Stack

from . import lab, released

FROZEN = lab.ROOT / "tests" / "stored" / "names-22652c8.json"  # never remake it


def accepts_old_calls(old, new):
    """Whether every call that fitted the old parameters fits the new ones, and means the same."""

    def bare(parameters):
        return [p.rstrip("=") for p in parameters if not p.startswith("*")]

    names = {p.strip("*=") for p in old}
    return (
        bare(new)[: len(bare(old))] == bare(old)
        and names <= {p.strip("*=") for p in new}
        and {p.strip("*") for p in old if p.endswith("=")} <= {p.strip("*") for p in new}
        and all(p.endswith("=") or p[:2] in ("**", "..") for p in new if p.strip("*=") not in names)
    )


def broken(names):
    for name, old in names.items():
        try:
            new = released.signature(released.find(name))
        except (ImportError, AttributeError):
            yield f"{name} is gone"
        else:
            if old is not None and not accepts_old_calls(old.split(), new or []):
                yield f"{name} took ({old}), and takes {new}"


@pytest.mark.stack
def test_every_released_name_and_signature_is_kept():
    """In a process of its own, since the kernels import torch."""
    script = (
        "import json, tests.test_released_names as t\n"
        "print(json.dumps([*t.broken(json.loads(t.FROZEN.read_text())['names'])]))"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=lab.ROOT, text=True)
    assert json.loads(printed.splitlines()[-1]) == []


@pytest.mark.parametrize("kind", ["flags", "checks", "needs", "findings"])
def test_every_released_id_is_kept(kind):
    assert set(json.loads(FROZEN.read_text())[kind]) - set(released.ids()[kind]) == set()


@pytest.mark.parametrize(
    ("new", "fits"),
    [
        ("a b= *c", True),
        ("a= b= d= *c *e=", True),
        ("b= a *c", False),
        ("a b *c", False),
        ("a b= *c *d", False),
        ("a b=", False),
        ("a *b= *c", False),
    ],
)
def test_a_changed_signature_is_seen(new, fits):
    assert accepts_old_calls(["a", "b=", "*c"], new.split()) is fits


def test_a_lost_name_is_seen():
    assert [*broken({"gpuconform.cli:mane": None})] == ["gpuconform.cli:mane is gone"]


def python(*arguments):
    return lab.call(sys.executable, "-Werror", *arguments, cwd=lab.ROOT)


def test_an_old_path_is_the_same_module_and_replaces_none_of_its_names():
    script = """
import importlib
from gpuconform import _moved
moved = {old: new for old, new in _moved.MODULES.items() if new}
new = {old: importlib.import_module(f"gpuconform._internal.{moved[old]}") for old in moved}
own = {old: dict(vars(module)) for old, module in new.items()}
for old, module in new.items():
    assert importlib.import_module(f"gpuconform.{old}") is module, old
for old, module in new.items():
    print(*(f"{old}:{n} " for n in own[old] if vars(module)[n] is not own[old][n]), end="")
"""
    assert python("-c", script).split() == ["resources:table"]  # which also takes the old paths


def test_an_old_path_runs_as_a_program():
    schema = (lab.ROOT / "docs" / "report.schema.json").read_text()
    assert python("-m", "gpuconform.render.schema") == schema


def test_a_probe_answers_to_its_old_name(tmp_path):
    prober = Prober(Machine(), Depth.QUICK, tmp_path, 60)
    stack = Stack("env", sys.executable, has_bytecode=True)
    sought = {"modules": ["json"], "engines": []}
    assert prober.run(stack, HOST, "stack.survey", sought, fresh=True).metrics["modules"] == [
        "json"
    ]
