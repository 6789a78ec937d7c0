"""What an engine's own parser and registries say that it has, in the form of a release's record."""

from __future__ import annotations

import argparse
import contextlib
import io
import re
from typing import Any

Facts = dict[str, dict[str, Any]]
TAKES: dict[object, str] = {0: "switch", "+": "list", "*": "list"}  # by argparse's nargs
SIZES_MEMORY = re.compile(
    r"--(.*memory-(utilization|ratio)|mem-fraction-static|max-num-(seqs|batched-tokens)|swap-space"
    r"|max-running-requests|chunked-prefill-size|block-size|page-size|mamba-full-memory-ratio)"
)


def removal(parser: argparse.ArgumentParser, option: str) -> str:
    """What an option says when it is kept only to stop the launch."""
    action = parser._option_string_actions[option]
    if type(action).__name__ != "DeprecatedAction":
        return ""
    try:
        with contextlib.redirect_stderr(io.StringIO()):
            action(parser, argparse.Namespace(), None, option)
    except (ValueError, SystemExit):
        return str(getattr(action, "error_message", None) or action.help).rstrip(".")
    return ""


def of_parser(parser: argparse.ArgumentParser) -> Facts:
    found: Facts = {"option": {}, "choice": {}, "default": {}}
    for name, action in parser._option_string_actions.items():
        if removal(parser, name):
            continue
        found["option"][name] = TAKES.get(action.nargs, "value")
        found["choice"] |= {
            f"{name} {c}": True for c in action.choices or () if c not in (None, "")
        }
        if SIZES_MEMORY.fullmatch(name) and isinstance(action.default, int | float):
            found["default"][name] = action.default
    return found


def of_engine(adapter: Any) -> Facts:
    """Many registries need a GPU or other packages. One that does not import is left out."""
    found = of_parser(adapter.parser())
    for kind, ask in getattr(adapter, "REGISTRIES", {}).items():
        with contextlib.suppress(Exception):
            found[kind] = ask()
    return found
