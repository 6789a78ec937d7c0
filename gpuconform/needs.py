"""Needs, and what one stack's checks prove of them for one GPU or architecture."""

from __future__ import annotations

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from . import serial
from .model import Check, Evidence, Grade, Kind, Outcome, Stack, Target
from .resources import table

PREBUILT = "flashinfer-jit-cache"
CUDA_ONLY = (
    *("cuda.driver", "cuda.version", "torch.libraries", "torch.architecture"),
    *("toolchain.", "flashinfer.", "card.health", "machine.jobs", "machine.nvml"),
    *("machine.visible", "machine.numbered", "machine.alike", "machine.free"),
    "machine.page_cache",
)
BROKEN = (Outcome.FAILED, Outcome.BLOCKED)


@dataclass(frozen=True)
class Need:
    title: str
    proof: Evidence = Evidence.DEVICE  # the evidence that proves it
    machine: bool = False  # it holds for any stack, so it also speaks for engines not judged
    essential: bool = False  # its failure is a fault, whatever the engines' rules say
    only_if_checked: bool = False  # an early sign of a failure; other needs give the proof
    caution: bool = False  # its failure may not stop a launch, so it leaves a flag untested
    cache: str = ""  # the engine's cache that it is built in: a name in caches.py
    requires: tuple[str, ...] = ()  # needs that can fail it with no GPU at hand
    no_suite: str = ""  # why no check proves it
    spans: bool = False  # one check covers every GPU of a kind
    checked_as: str = ""  # another need, whose checks are this one's too
    # These two apply when no check of its own was made.
    built_by: tuple[str, ...] = ()  # it fails with them, unless flashinfer's modules are prebuilt
    stand_ins: tuple[str, ...] | None = None
    binary: bool = False  # it is not compiled as its stand-ins are, so their failure says nothing


@functools.cache
def _table() -> dict[str, Need]:
    return {name: serial.load(Need, entry) for name, entry in table("data/needs.toml").items()}


def first_of_each_kind(targets: Sequence[Target]) -> list[Target]:
    return [column.targets[0] for column in columns(targets) if column.on_device]


def describe(need: str) -> Need:
    name = need.partition("/")[0]
    return _table().get(name) or _table()[f"own.{name.partition('.')[2]}"]


def exists(need: str) -> bool:
    name = need.partition("/")[0]
    return name in _table() or f"own.{name.partition('.')[2]}" in _table()


def is_for_cuda_only(need: str) -> bool:
    """So is all of an engine's own code but its op signatures: vendors ship other builds of it."""
    name = need.partition("/")[0]
    if name in _table():
        return name.startswith(CUDA_ONLY)
    return name.partition(".")[2] not in ("ops", "cache", "warm_cache")


@dataclass(frozen=True)
class Column:
    """Identical GPUs, or one architecture with no GPU behind it."""

    targets: tuple[Target, ...]

    @property
    def id(self) -> str:
        return "+".join(target.id for target in self.targets)

    @property
    def capability(self) -> int | None:
        return self.targets[0].capability

    @property
    def arch(self) -> str:
        return self.targets[0].arch

    @property
    def on_device(self) -> bool:
        return self.targets[0].kind is Kind.DEVICE

    @property
    def title(self) -> str:
        if not self.on_device:
            return f"{self.id}, compiled only"
        count = f"{len(self.targets)} x " if len(self.targets) > 1 else ""
        return count + self.targets[0].name + (f", {self.arch}" if self.arch else "")


def columns(targets: Sequence[Target]) -> list[Column]:
    alike: dict[tuple[str, str], list[Target]] = defaultdict(list)
    for target in targets:
        if target.kind is Kind.DEVICE:
            alike[target.name, target.arch].append(target)
    present = {arch for _, arch in alike}
    compiled = [[t] for t in targets if t.kind is Kind.COMPILE and t.arch not in present]
    return [Column(tuple(group)) for group in (*alike.values(), *compiled)]


@dataclass(frozen=True)
class Standing:
    """How one need stands. `note` is about the need named by `title`."""

    grade: Grade
    title: str
    note: str = ""
    checks: tuple[Check, ...] = ()
    has_suite: bool = True


class Ledger:
    def __init__(
        self, stack: Stack, column: Column, targets: Sequence[Target], checks: Iterable[Check]
    ) -> None:
        self.stack = stack
        self.column = column
        seen = {target.id for target in targets if self._bears_on_column(target)}
        self._checks: dict[str, list[Check]] = defaultdict(list)
        for check in checks:
            if check.stack == stack.id and check.target in seen:
                self._checks[check.need].append(check)

    def _bears_on_column(self, target: Target) -> bool:
        # A target with no architecture is the host, the interpreter, or an unusable GPU.
        if not target.arch or target in self.column.targets:
            return True
        return target.kind is Kind.COMPILE and target.arch == self.column.arch

    def checks(self, need: str) -> list[Check]:
        return self._checks.get(need, [])

    def standings(self, template: str, values: Mapping[str, object]) -> list[Standing]:
        """How a need stands: one entry, or one for each need that speaks for it."""
        need = describe(template)
        cache = need.cache if "engine" in values else ""
        folders = [f"own.cache/{cache}", f"own.warm_cache/{cache}"] if cache else []
        return [
            s for name in (template, *need.requires, *folders) for s in self._alone(name, values)
        ]

    def _alone(self, template: str, values: Mapping[str, object]) -> list[Standing]:
        need = describe(template)
        name = (need.checked_as or template).replace("own.", "{engine}.").format_map(values)
        checks = self.checks(name)
        if checks:
            standing = self._weigh(need, checks)
            if need.caution:
                is_failed = any(check.outcome is Outcome.FAILED for check in checks)
                doubt = Standing(Grade.UNTESTED, need.title, "see the warning", tuple(checks))
                return [doubt] if is_failed else []
            if need.only_if_checked and standing.grade is Grade.UNTESTED:
                return []
            return [standing]
        if need.only_if_checked or need.caution:
            return []
        if need.stand_ins is not None:
            others = [s for other in need.stand_ins for s in self.standings(other, values)]
            return [Standing(Grade.LIKELY, need.title), *(_standing_in(need, s) for s in others)]
        builders = () if PREBUILT in self.stack.packages else need.built_by
        built = [s for other in builders for s in self.standings(other, values)]
        note = "no suite" if need.no_suite else "not run"
        own = Standing(Grade.UNTESTED, need.title, note, has_suite=not need.no_suite)
        return [own, *(s for s in built if s.grade is not Grade.UNTESTED)]

    def _weigh(self, need: Need, checks: Sequence[Check]) -> Standing:
        def standing(grade: Grade, note: str = "") -> Standing:
            return Standing(grade, need.title, note, tuple(checks))

        # The interpreter shows that a kernel is right, and nothing of the machine.
        telling = [check for check in checks if check.evidence is not Evidence.INTERPRETED]
        for check in telling:
            if check.outcome is Outcome.UNSUPPORTED:
                return standing(Grade.UNSUPPORTED, check.reason)
        if any(check.outcome in BROKEN for check in telling):
            return standing(Grade.FAILS)
        for check in telling:
            if check.outcome is not Outcome.PASSED:
                return standing(Grade.UNTESTED, check.reason)
        passed_on = {check.target for check in telling}
        if need.proof is not Evidence.DEVICE and passed_on:
            return standing(Grade.WORKS)
        gpus = self.column.targets[: 1 if need.spans else None]
        if self.column.on_device and passed_on >= {target.id for target in gpus}:
            return standing(Grade.WORKS)
        return standing(Grade.UNTESTED, "not run on a GPU")


def _standing_in(need: Need, standing: Standing) -> Standing:
    if need.binary and standing.grade in (Grade.FAILS, Grade.UNSUPPORTED):
        return dataclasses.replace(standing, grade=Grade.UNTESTED, note="its stand-in did not pass")
    return standing
