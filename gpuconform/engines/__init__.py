"""The engines' rules: a TOML table for each, and a module for what takes logic."""

from __future__ import annotations

import functools
import importlib
import itertools
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from .. import records, serial
from ..errors import InputError
from ..model import Stack
from ..records import Record
from ..resources import table

NAMES = ("vllm", "sglang", "freetoken", "xinference")
BASE = "base"


@functools.cache
def within(value: str, bounds: str) -> bool:
    """Whether a version or a capability is in a range. A pre-release counts as its release.

    So does a post-release, unless a bound is one.
    """
    version = Version(value)
    post = f".post{version.post}" if version.post and ".post" in bounds else ""
    return SpecifierSet(bounds).contains(version.base_version + post)


@dataclass(frozen=True)
class Ranged:
    versions: str = ""
    capability: str = ""

    def in_release(self, version: str) -> bool:
        return within(version, self.versions)

    def on_gpu(self, capability: int | None) -> bool:
        return capability is None or within(str(capability), self.capability)


@dataclass(frozen=True)
class Path(Ranged):
    """One way in which an engine does one part of its work. Parts named `base` always apply."""

    part: str = BASE
    with_part: str = ""  # a base path that applies only when a flag selects this part
    name: str = ""
    flags: tuple[str, ...] = ()  # each is a row. Paths that share a flag are tried in order.
    with_flag: str = (
        ""  # beside this other flag, such paths take the place of the flag's usual ones
    )
    gate: str = ""  # the engine's own test before it takes this path: a function in its module
    needs: tuple[str, ...] = ()
    dtype: str = ""
    inner: tuple[str, ...] = ()  # another engine and its flag, whose verdict this one follows
    with_inner: str = ""  # a base path that rules out that engine, but for `inner_versions`
    inner_versions: str = ""
    by_binary: str = ""  # a need. Once that is checked, it decides in place of `capability`.
    absent: bool = False  # people ask for it, and the engine has it on no GPU
    instead: str = ""
    source: str = ""
    module: str = ""  # without it, the installed engine stops here. One of survey.MODULES.
    replaces: tuple[str, ...] = ()  # other parts, whose defaults do not apply beside this path
    least_sms: int = 0  # the engine does not take it on a GPU with fewer multiprocessors
    inner_is_known: bool = False  # `with_inner` holds only for a release that is installed or named


@dataclass(frozen=True)
class Automatic(Ranged):
    """The paths that a part tries with no flag. The first entry that applies is used."""

    part: str = ""
    order: tuple[str, ...] = ()


@dataclass(frozen=True)
class Spelling:
    versions: str
    now: str
    then: str


@dataclass(frozen=True)
class Engine:
    name: str
    title: str
    known: tuple[str, ...]  # the releases that our calls into the engine were tested on
    path: tuple[Path, ...]
    automatic: tuple[Automatic, ...] = ()
    optional: tuple[str, ...] = ()  # parts that a flag can turn off
    spelling: tuple[Spelling, ...] = ()

    @property
    def newest(self) -> str:
        return records.recorded(self.name)[-1]

    def spell(self, flag: str, version: str) -> str:
        for entry in self.spelling:
            if within(version, entry.versions):
                flag = flag.replace(entry.now, entry.then)
        return flag

    def unspell(self, flag: str, version: str) -> str:
        """The rules' own name for a flag as this release has it."""
        return next((own for own in self.flags(version) if self.spell(own, version) == flag), flag)

    def paths_for(self, flag: str, given: Collection[str], version: str) -> list[Path]:
        own = [path for path in self.path if flag in path.flags]
        beside = [path for path in own if path.with_flag in given and path.in_release(version)]
        return beside or [path for path in own if not path.with_flag]

    def has(self, flag: str, release: str) -> bool:
        """Whether a recorded release has this row: a rule for it, and its options and values."""
        is_ruled = any(flag in path.flags and path.in_release(release) for path in self.path)
        record = records.record(self.name, release)
        return is_ruled and record.has(self.spell(flag, release)) is not False

    def flags(self, version: str) -> list[str]:
        """This release's flags, and the newest one's, so that those it lacks are named."""
        return list(_flags(self.name, (*records.neighbours(self.name, version), self.newest)))

    def accepts(self, path: Path, stack: Stack, capability: int | None) -> bool:
        if not path.gate:
            return True
        gate = getattr(importlib.import_module(f".{self.name}", __package__), path.gate)
        return bool(gate(stack, capability))


@functools.cache
def engine(name: str) -> Engine:
    return serial.load(Engine, table(f"engines/{name}.toml"))


@functools.cache
def _flags(name: str, among: tuple[str, ...]) -> tuple[str, ...]:
    rules = engine(name)
    every = dict.fromkeys(flag for path in rules.path for flag in path.flags)
    return tuple(flag for flag in every if any(rules.has(flag, release) for release in among))


@functools.cache
def releases_with(name: str, flag: str) -> str:
    """The recorded releases that have a row, in words: `0.7.0 to 0.11.2, or 0.20.0 or later`."""
    rules, spans = engine(name), []
    for is_had, group in itertools.groupby(records.recorded(name), lambda r: rules.has(flag, r)):
        if is_had:
            first, *later = group
            last = later[-1] if later else first
            is_open = last == rules.newest
            spans.append(first + (" or later" if is_open else f" to {last}" * bool(later)))
    return ", or ".join(spans)


@dataclass(frozen=True)
class Release:
    """An engine at the version that a stack is judged for."""

    engine: Engine
    version: str
    installed: bool
    judged: bool
    as_of: str = ""  # the recorded release whose rules apply. By default, the nearest below.
    is_assumed: bool = False  # it is neither installed nor named, so the newest stands for it

    @property
    def title(self) -> str:
        return f"{self.engine.title} {self.version}"

    @property
    def neighbours(self) -> list[Release]:
        """Itself under the rules of each recorded release beside it: one, if it is recorded."""
        near = records.neighbours(self.engine.name, self.version)
        return [replace(self, as_of=release) for release in near]

    @property
    def rules_of(self) -> str:
        return self.as_of or records.neighbours(self.engine.name, self.version)[0]

    @property
    def record(self) -> Record:
        return records.record(self.engine.name, self.rules_of)

    @property
    def is_outside(self) -> bool:
        return records.is_outside(self.engine.name, self.version)

    @property
    def is_older(self) -> bool:
        return records.is_older(self.engine.name, self.version)

    def refusals_of(self, inner: Release) -> list[Path]:
        """The rules by which this launcher cannot start that engine, where the records are sure."""
        return [
            path
            for path in self.engine.path
            if path.with_inner == inner.engine.name
            and not (self.is_outside or inner.is_older)
            and not (path.inner_is_known and inner.is_assumed)
            and all(path.in_release(near.as_of) for near in self.neighbours)
            and not any(within(near.as_of, path.inner_versions) for near in inner.neighbours)
        ]

    @property
    def is_known(self) -> bool:
        return any(within(self.version, f"=={version}") for version in self.engine.known)

    @property
    def note(self) -> str:
        if not self.judged and self.installed:
            return "Not judged in this run, so only the machine's own checks count."
        if not self.judged:
            return (
                "Not installed. It would bring its own stack, so only the machine's checks count."
            )
        notes = [] if self.installed else ["Not installed: judged as if it ran on this stack."]
        below, above = records.around(self.engine.name, self.version)
        if not (below and above):
            side = "Newer" if below else "Older"
            notes.append(f"{side} than the rules, which are for {below or above}.")
        elif below != above:
            notes.append(f"This release is not recorded, so it is judged by {below} and {above}.")
        return " ".join(notes)


def parse_choice(text: str) -> tuple[str, str | None]:
    """Read `vllm` or `vllm==0.9.2`."""
    name, pinned, version = (part.strip() for part in text.partition("=="))
    if name.lower() not in NAMES:
        raise InputError(f"--engine {text!r}: give one of {', '.join(NAMES)}, or NAME==VERSION")
    if pinned and not is_version(version):
        raise InputError(f"--engine {text!r}: {version!r} is not a version")
    return name.lower(), version or None


def parse_choices(texts: Iterable[str]) -> dict[str, str | None]:
    chosen: dict[str, str | None] = {}
    for name, version in map(parse_choice, texts):
        if chosen.setdefault(name, version) != version:
            raise InputError(f"--engine names {name} twice: judge one release of it in a run")
    return chosen


def is_version(version: str) -> bool:
    try:
        Version(version)
    except InvalidVersion:
        return False
    return True


def releases(stack: Stack, chosen: Mapping[str, str | None]) -> dict[str, Release]:
    """Judge the engines named, else those installed, else all."""
    judged = set(chosen) or {name for name in NAMES if name in stack.packages} or set(NAMES)
    found = {}
    for name in NAMES:
        present, asked = stack.packages.get(name), chosen.get(name)
        usable = present if present and is_version(present) else None
        if asked and not (usable and within(usable, f"=={Version(asked).base_version}")):
            version, installed = asked, False
        else:
            version, installed = usable or engine(name).newest, present is not None
        is_assumed = not (asked or present)
        found[name] = Release(engine(name), version, installed, name in judged, "", is_assumed)
    return found
