"""Grouping targets into the columns of a report's tables."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from ...model import Kind, Target


def first_of_each_kind(targets: Sequence[Target]) -> list[Target]:
    return [column.targets[0] for column in columns(targets) if column.on_device]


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
