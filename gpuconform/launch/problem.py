"""A reason why a launch will not start, found without running anything."""

from __future__ import annotations

from dataclasses import dataclass

from ..model import Finding, Grade
from .edits import Edit


@dataclass(frozen=True)
class Problem:
    id: str
    title: str
    quote: str
    cause: str
    edits: tuple[Edit, ...] = ()
    advice: str = ""  # where there is no edit
    grade: Grade = Grade.FAILS
    by_name: bool = False  # it rests on a release's lacking an option or a value

    @property
    def finding(self) -> Finding:
        fix = " ".join(map(str, self.edits)) or self.advice
        return Finding(f"launch-{self.id}", self.title, self.quote, self.cause, fix)
