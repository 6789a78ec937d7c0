"""`gpuconform diff`."""

import argparse
import sys

from ...model import SCHEMA, Comparison, Report
from ..core import serial, stored
from ..core.errors import InputError
from ..core.redact import printable
from ..output import changes, publishing
from ..verdicts import comparison


def against_baseline(old: Report, new: Report, name: str = "the old report") -> Comparison:
    if not old.complete:
        raise InputError(f"{name}: that run was cut short, so it is no baseline")
    return comparison.compare(old, new)


def main(given: argparse.Namespace) -> int:
    old, new = stored.read(given.old), stored.read(given.new)
    found = against_baseline(old, new, printable(given.old))
    if not new.complete:
        print(f"gpuconform: {printable(given.new)}: that run was cut short", file=sys.stderr)
    as_json = publishing.as_json({"schema": SCHEMA, **serial.dump(found)})
    print(as_json.rstrip() if given.json else changes.as_text(found))
    return int(bool(found.regressions))
