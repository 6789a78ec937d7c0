"""`gpuconform plan`."""

import argparse
import contextlib
import importlib.metadata
import json
import shutil
import sys
from collections.abc import Iterable

import webencodings

from ...model import SCHEMA, Grade, Plan, Stack
from ..core import serial
from ..launch.hardware import Described
from ..launch.request import Request
from ..machine import host
from ..output import summary
from ..planning.plan import plan
from ..rules.profiles import NAMES
from ..rules.releases import parse_choices


def _stack(python: str | None) -> Stack:
    """Only the engines' versions matter here."""
    if python:
        from ..harness import survey

        return survey.one_stack(python)
    packages = {}
    for name in NAMES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            packages[name] = importlib.metadata.version(name)
    return Stack("", sys.executable, packages=packages)


def answer(request: Request, engines: Iterable[str], python: str | None) -> Plan:
    is_described = request.described.capability and request.described.gpu_bytes
    gpus = () if is_described else host.nvml_facts().get("gpus", ())
    return Plan(*plan(request, _stack(python), parse_choices(engines), gpus))


def request_of(given: argparse.Namespace) -> Request:
    sizes = (given.gpu_memory, given.gpu_count, given.host_memory)
    described = Described.read(given.arch, *sizes, getattr(given, "card", None))
    is_piped = given.launch == "-"
    text = webencodings.decode(sys.stdin.buffer.read(), "utf-8")[0] if is_piped else given.launch
    return Request.read(text, given.model, described)


def main(given: argparse.Namespace) -> int:
    return show(answer(request_of(given), given.engine, given.python), given.json)


def show(found: Plan, as_json: bool) -> int:
    if as_json:
        print(json.dumps({"schema": SCHEMA, **serial.dump(found)}, indent=1))
    else:
        width = min(shutil.get_terminal_size().columns, 120)
        print(summary.as_text(found.launch, found.findings, width), end="")
        print(f"{found.launch.verdict.upper()}: {summary.headline(found.launch, has_run=False)}.")
    return int(found.launch.verdict in (Grade.FAILS, Grade.UNSUPPORTED))
