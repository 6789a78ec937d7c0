"""The engines' rules: a TOML table for each, and a module for what takes logic."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from .. import serial
from ..errors import InputError
from ..model import Stack
from ..resources import table

NAMES = ("vllm", "sglang", "freetoken", "xinference")
BASE = "base"


@functools.cache
def within(value: str, bounds: str) -> bool:
    """Whether a version or a capability is in a range. A pre-release counts as its release."""
    return SpecifierSet(bounds).contains(Version(value).base_version)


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
    known: tuple[str, ...]  # the releases whose source the rules were read from, newest last
    path: tuple[Path, ...]
    automatic: tuple[Automatic, ...] = ()
    optional: tuple[str, ...] = ()  # parts that a flag can turn off
    spelling: tuple[Spelling, ...] = ()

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

    def flags(self, version: str) -> list[str]:
        """This release's flags, and the newest one's, so that those it lacks are named."""
        shown = [p for p in self.path if p.in_release(version) or p.in_release(self.known[-1])]
        return list(dict.fromkeys(flag for path in shown for flag in path.flags))

    def accepts(self, path: Path, stack: Stack, capability: int | None) -> bool:
        if not path.gate:
            return True
        gate = getattr(importlib.import_module(f".{self.name}", __package__), path.gate)
        return bool(gate(stack, capability))


@functools.cache
def engine(name: str) -> Engine:
    return serial.load(Engine, table(f"engines/{name}.toml"))


@dataclass(frozen=True)
class Release:
    """An engine at the version that a stack is judged for."""

    engine: Engine
    version: str
    installed: bool
    judged: bool

    @property
    def is_known(self) -> bool:
        return any(within(self.version, f"=={version}") for version in self.engine.known)

    @property
    def note(self) -> str:
        known = self.engine.known
        if not self.judged and self.installed:
            return "Not judged in this run, so only the machine's own checks count."
        if not self.judged:
            return (
                "Not installed. It would bring its own stack, so only the machine's checks count."
            )
        notes = [] if self.installed else ["Not installed: judged as if it ran on this stack."]
        if within(self.version, f">{known[-1]}"):
            notes.append(f"Newer than the rules, which are for {known[-1]}.")
        elif not self.is_known:
            notes.append(f"The rules were read from other releases: {', '.join(known)}.")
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
            version, installed = usable or engine(name).known[-1], present is not None
        found[name] = Release(engine(name), version, installed, name in judged)
    return found
