"""Ruling most patterns out without running them, by the words that a text holds."""

import functools
import importlib
import re
import sys
from collections.abc import Iterator

# Python's own parser of patterns, which 3.11 moved.
PARSER = importlib.import_module("re._parser" if sys.version_info >= (3, 11) else "sre_parse")
SPECIAL = frozenset(".^$*+?{[\\|(")
LETTERS_ONLY = bytes(byte if bytes([byte]).isalpha() else 32 for byte in range(256))


def literals(pattern: str) -> list[str]:
    """Runs of text that every match holds."""
    if not SPECIAL.intersection(pattern):  # as for many, and parsing is most of a short run
        return [pattern]
    items = PARSER.parse(pattern).data
    runs = "".join([chr(value) if kind is PARSER.LITERAL else "\0" for kind, value in items])
    return sorted(filter(None, runs.split("\0")), key=len, reverse=True)


class Vocabulary:
    def __init__(self, text: str) -> None:
        self.words = set(text.encode(errors="replace").translate(LETTERS_ONLY).split())

    @functools.cached_property
    def joined(self) -> bytes:
        return b" ".join(self.words)


class Pattern:
    def __init__(self, source: str) -> None:
        self.source = source
        self.literals = literals(source)
        runs = [run.encode().translate(LETTERS_ONLY).split(b" ") for run in self.literals]
        self._whole = {word for run in runs for word in run[1:-1] if word}
        # A run's first and last words may be parts of longer ones.
        self._parts = sorted({run[end] for run in runs for end in (0, -1)}, key=len, reverse=True)

    @functools.cached_property
    def regex(self) -> re.Pattern[str]:
        return re.compile(self.source)

    def matches(self, text: str, vocabulary: Vocabulary) -> Iterator[re.Match[str]]:
        is_possible = (
            self._whole <= vocabulary.words
            and all(part in vocabulary.joined for part in self._parts)
            and all(run in text for run in self.literals)
        )
        return self.regex.finditer(text) if is_possible else iter(())
