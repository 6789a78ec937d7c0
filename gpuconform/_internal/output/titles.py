"""The names that a report is shown with. Release 0.1 stored none, so its own are kept here."""

import functools
import json
from pathlib import Path
from typing import Any

from ...model import Check, Launch, Report, Verdict

LIBRARIES = ("torch", "triton", "flashinfer-python")


@functools.cache
def _first_release() -> dict[str, Any]:
    return dict(json.loads(Path(__file__).with_name("titles-0.1.json").read_bytes()))


def _engines(report: Report) -> dict[str, str]:
    return report.engine_titles or _first_release()["engines"]


def engine(report: Report, name: str) -> str:
    return _engines(report).get(name, name)


def launched(launch: Launch) -> str:
    return launch.title or _first_release()["engines"].get(launch.engine, launch.engine)


def need(report: Report, check: Check) -> str:
    name = check.need.partition("/")[0]
    return (report.need_titles or _first_release()["needs"]).get(name, name)


def part(row: Verdict) -> str:
    return row.part or _first_release()["parts"].get(row.engine, {}).get(row.flag, "")


def packages(report: Report) -> tuple[str, ...]:
    """Those whose versions a summary shows."""
    return (*LIBRARIES, *_engines(report))
