"""Which release of each engine a stack is tested for."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from packaging.version import Version

from ...model import Setup, Stack
from ..core.errors import InputError
from ..core.versions import is_version, within
from . import records
from .engines import Engine, Path, engine
from .profiles import NAMES, PROFILES
from .records import Record


@dataclass(frozen=True)
class Release:
    """An engine at the version that a stack is tested for."""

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
        if not self.judged:
            why = "This run did not test it" if self.installed else "It is not installed"
            return f"{why}, so only the checks of the driver apply to it."
        assumption = "It is not installed. These verdicts assume that it would use these packages."
        notes = [] if self.installed else [assumption]
        below, above = records.around(self.engine.name, self.version)
        if not (below and above):
            side = "Newer" if below else "Older"
            notes.append(f"{side} than every recorded release. The nearest is {below or above}.")
        elif below != above:
            notes.append(f"Not a recorded release: only what {below} and {above} agree on is used.")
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
            raise InputError(f"--engine names {name} twice: test one release of it in a run")
    return chosen


def releases_in(stack: Stack, chosen: Mapping[str, str | None]) -> dict[str, Release]:
    """Test the engines named, else those installed, else all."""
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


def in_use(setup: Setup, stack: Stack) -> list[Release]:
    """The tested engines, and the installed ones that those would launch."""
    found = releases_in(stack, setup.engines)
    launched = {inner for name in found if found[name].judged for inner in PROFILES[name].launches}
    return [r for name, r in found.items() if r.judged or (r.installed and name in launched)]
