"""Who can be asked about a launch, and what an answer holds."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from ...model import Gpu, Memory, Note
from ..launch import hardware
from ..launch.command import Command
from ..launch.hardware import Described, Hardware
from ..launch.model import Model
from ..launch.problem import Problem
from ..launch.settings import Settings
from ..rules.releases import Release
from .selection import Kernels


@dataclass(frozen=True)
class Answer:
    source: str  # who gave it
    settings: Settings
    hardware: Hardware
    kernels: Kernels
    problems: list[Problem]  # its refusals, but for a lack of memory
    memory: Memory
    notes: list[Note]  # what it could not answer


class Advisor(Protocol):
    def read(self, command: Command) -> Settings:
        """The command, as the parser that this advisor knows would take it."""

    def ask(self, settings: Settings, model: Model | None, gpu: Hardware) -> Answer | None:
        """None leaves the question to the advisor below."""


@dataclass(frozen=True)
class Context:
    """What stays the same while a command is corrected."""

    releases: Mapping[str, Release]
    model: Model | None
    described: Described
    gpus: tuple[Gpu, ...]
    ram: tuple[int, int]
    will_run_checks: bool
    advisors: Sequence[Advisor] = ()  # highest first

    def hardware(self, settings: Settings) -> Hardware:
        return hardware.for_launch(self.described, self.gpus, self.ram, settings)

    def read(self, command: Command) -> Settings:
        return self.advisors[0].read(command)

    def ask(self, command: Command) -> Answer:
        asked = ((advisor, advisor.read(command)) for advisor in self.advisors)
        return next(
            filter(None, (a.ask(read, self.model, self.hardware(read)) for a, read in asked))
        )
