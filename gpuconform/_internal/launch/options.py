"""A command's options, read as the engine's own parser would read them."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..rules import records
from ..rules.profiles import PROFILES, spellings
from ..rules.records import Record, neighbours
from .shell import Word


@dataclass(frozen=True)
class Parser:
    """What one release's parser has."""

    switches: frozenset[str]
    valued: frozenset[str]
    choices: dict[str, list[str]]

    @functools.cached_property
    def names(self) -> frozenset[str]:
        return self.switches | self.valued

    @classmethod
    def of(cls, record: Record) -> Parser:
        options = record.of("option")
        switches = frozenset(name for name in options if options[name] == "switch")
        registries = {
            option: sorted(record.of(kind))
            for option, kind in records.REGISTRIES.items()
            if kind in record.of("ran")
        }
        return cls(switches, frozenset(options) - switches, registries | record.choices)


@functools.cache
def parser(engine: str, release: str) -> Parser:
    return Parser.of(records.record(engine, neighbours(engine, release)[0]))


@dataclass(frozen=True)
class Option:
    name: str  # in full, with dashes
    typed: str
    words: tuple[Word, ...]  # the option and its values, as they stand in the text
    values: tuple[Word, ...] = ()
    could_be: tuple[str, ...] = ()  # an abbreviation's several meanings

    @property
    def value(self) -> str:
        return self.values[0].text if self.values else ""

    @property
    def unknown(self) -> str:
        return self.values[0].unknown if self.values else ""


def _is_option(word: Word) -> bool:
    return bool(re.match(r"--?[A-Za-z]", word.text)) and " " not in word.text.partition("=")[0]


def _resolve(typed: str, engine: str, names: frozenset[str]) -> tuple[str, tuple[str, ...]]:
    name = typed.partition(".")[0].replace("_", "-")
    ours = {n.replace("_", "-"): s for s, each in spellings(engine).settings.items() for n in each}
    if name in names or name in spellings(engine).replaced or not name.startswith("--"):
        return name, ()
    longer = sorted(other for other in names if other.startswith(name))
    if len({ours.get(other, other) for other in longer}) == 1:
        return longer[0], ()
    return name, tuple(longer)


def read(
    words: Sequence[Word], engine: str, version: str, own: Record | None = None
) -> tuple[list[Option], list[Word]]:
    """The options, and the words that belong to none. `own` is the installed engine's answer."""
    near = [Parser.of(own)] if own else [parser(engine, r) for r in neighbours(engine, version)]
    # A launcher takes no abbreviations, and hands the options that it lacks to the engine inside.
    names = frozenset().union(*(known.names for known in near if not PROFILES[engine].launches))
    switches = frozenset().union(*(known.switches for known in near))
    switches = switches.difference(*(known.valued for known in near))
    options: list[Option] = []
    loose: list[Word] = []
    is_open = False
    for word in words:
        if _is_option(word):
            typed, joined, value = word.text.partition("=")
            name, could_be = _resolve(typed, engine, names)
            values = (replace(word, text=value),) if joined else ()
            options.append(Option(name, typed, (word,), values, could_be))
            is_open = not joined and name not in switches
        elif is_open:
            last = options.pop()
            options.append(replace(last, words=(*last.words, word), values=(*last.values, word)))
            # Only a list goes on; any other word after a value may be the model.
            is_open = last.name.endswith(("s", "-name", "-bs")) and not _is_single(last, engine)
        else:
            loose.append(word)
    return options, loose


def _is_single(option: Option, engine: str) -> bool:
    settings = spellings(engine).settings
    return any(option.name in names for name, names in settings.items() if name != "lora")
