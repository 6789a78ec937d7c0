"""`gpuconform explain`."""

import json
import os
import shutil
import sys
from typing import BinaryIO

from .. import console, serial
from ..errors import InputError
from ..model import SCHEMA, Finding, Severity
from ..redact import printable
from ..wording import labelled
from . import judging, reading, scanning
from .judging import Explanation


def explain(stream: BinaryIO) -> Explanation:
    notes: list[str] = []
    return judging.explain(scanning.events(reading.pieces(stream, notes)), notes)


def _read(path: str) -> Explanation:
    name = "standard input" if path == "-" else printable(path)
    try:
        if path == "-":
            return explain(sys.stdin.buffer)
        with open(os.path.expanduser(path), "rb") as stream:
            return explain(stream)
    except OSError as error:
        raise InputError(f"{name}: {error.strerror}") from None
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def _block(finding: Finding, width: int) -> list[str]:
    parts = {finding.severity.upper(): finding.title, "": finding.quote, "Cause": finding.cause}
    if finding.severity is not Severity.HARMLESS:
        parts["Fix"] = finding.fix
    lines = [labelled(label, text, width, indent=9) for label, text in parts.items()]
    # Commands are never wrapped, so that they can be pasted.
    commands = {"": finding.command, "Confirm": finding.confirm}
    return lines + [f"{label:9}{command}" for label, command in commands.items() if command]


def _headline(result: Explanation) -> str:
    first = next(iter(result.findings), None)
    if first and first.severity is Severity.FAULT:
        return f"What stopped it: {first.title}."
    if result.started:
        return "The server started, and the log shows nothing that stopped it."
    return "The log shows no error that stopped the launch, and no sign that the server started."


def as_text(result: Explanation, width: int) -> str:
    blocks = [_block(finding, width) for finding in result.findings]
    notes = list(result.notes)
    if any("ENV" in f"{finding.command} {finding.confirm}" for finding in result.findings):
        notes.append("For ENV, put the environment that the engine runs in.")
    blocks += [[labelled("Note", note, width, indent=9) for note in notes], [_headline(result)]]
    return printable("\n\n".join("\n".join(block) for block in blocks if block))


def main(path: str, as_json: bool) -> int:
    console.escape_what_it_cannot_encode()  # programs call this without the command line
    result = _read(path)
    if as_json:
        print(json.dumps({"schema": SCHEMA, **serial.dump(result)}, indent=1))
    else:
        print(as_text(result, min(shutil.get_terminal_size().columns, 120)))
    return 0
