"""A comparison of two reports, in words."""

from collections.abc import Sequence

from ...model import Aspect, Change, Comparison
from ..core.redact import printable
from ..core.wording import counted

MOST_ITEMS, MOST_LINES = 3, 30


def line(change: Change) -> str:
    if change.aspect is Aspect.FAULT:
        return f"{'New fault' if change.new == 'found' else 'Fault gone'}: {change.subject}"
    more = len(change.items) - MOST_ITEMS
    items = ", ".join(change.items[:MOST_ITEMS]) + (f" and {more} more" if more > 0 else "")
    return f"{change.subject}: {change.old} -> {change.new}" + (f" ({items})" if items else "")


def lines(changes: Sequence[Change], most: int = MOST_LINES) -> list[str]:
    shown = [" ".join(printable(line(change)).split())[:300] for change in changes[:most]]
    return shown + [f"and {len(changes) - most} more"] * (len(changes) > most)


def headline(comparison: Comparison) -> str:
    count = len(comparison.regressions)
    return f"{counted(count, 'regression')}." if count else "No regression."


def sections(comparison: Comparison) -> dict[str, list[str]]:
    unchanged = ["Nothing that a report records."] * bool(comparison.regressions)
    parts = {
        "Worse": lines(comparison.regressions),
        "What changed": lines(comparison.settings) or unchanged,
        "Better": lines(comparison.improvements),
        "Corrected rules, not changes of the machine": lines(comparison.corrections),
    }
    return {title: texts for title, texts in parts.items() if texts}


def as_text(comparison: Comparison) -> str:
    blocks = ("\n  ".join([title, *texts]) for title, texts in sections(comparison).items())
    return "\n\n".join([*blocks, headline(comparison)])
