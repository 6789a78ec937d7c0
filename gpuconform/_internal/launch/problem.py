"""What `plan` can say of a launch: a reason why it will not start, or a note of what is open."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Any

from ...model import Fields, Finding, Grade, Note
from ..core import serial
from ..core.resources import table
from ..rules.profiles import Wording
from .edits import Edit
from .options import Option
from .settings import Settings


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
    fields: Fields = field(default_factory=dict, hash=False)

    @property
    def finding(self) -> Finding:
        fix = " ".join(map(str, self.edits)) or self.advice
        words = (self.title, self.quote, self.cause, fix)
        return Finding(f"launch-{self.id}", *words, fields=self.fields)


@functools.cache
def _messages() -> dict[str, Any]:
    return table("launch/messages.toml")


def note(code: str, **fields: Any) -> Note:
    return Note(code, _messages()["notes"][code].format_map(fields), fields)


def problem(
    settings: Settings,
    code: str,
    about: Option | None = None,
    fix: Iterable[Edit] = (),
    grade: Grade = Grade.FAILS,
    **fields: Any,
) -> Problem:
    """In the words of messages.toml, or of the engine's own table."""
    own = settings.profile.problems.get(code)
    words = own or serial.build(Wording, _messages()["problems"][code])
    fields["engine"] = settings.title
    fields |= {"option": about.typed, "value": about.value} if about else {}
    texts = {name: text.format_map(fields).strip() for name, text in asdict(words).items()}
    return Problem(code.partition("/")[0], edits=(*fix,), grade=grade, fields=fields, **texts)
