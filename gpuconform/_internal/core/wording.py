"""Lists, labels, and the sentence that goes with a verdict."""

import textwrap
from collections.abc import Iterable


def listed(items: Iterable[str]) -> str:
    *rest, last = list(dict.fromkeys(item for item in items if item)) or [""]
    return f"{', '.join(rest)} and {last}" if rest else last


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def labelled(label: str, text: str, width: int, indent: int = 8) -> str:
    first, rest = label.ljust(indent), " " * indent
    return textwrap.fill(
        text, max(width, 40), initial_indent=first, subsequent_indent=rest, break_on_hyphens=False
    )
