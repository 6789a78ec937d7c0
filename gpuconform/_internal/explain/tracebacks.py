"""Telling an engine's deliberate refusal from a crash, by its traceback and with no catalogue."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from ..core.redact import printable

START = "Traceback (most recent call last):"
FRAME = re.compile(r' +File "(.*)", line \d+, in (.*)')
# A process's name, or a logger's level, time and place.
PREFIX = re.compile(
    r"(?:\([\w ]+ pid=\d+\) |\[rank\d+\]: ?|(?:ERROR|WARNING|INFO) [\d-]+ [\d:.]+ (?:\[\S+\] ?)?)*"
)
LOGGED = re.compile(r"(?:ERROR|WARNING|INFO) \d|\[\d{4}-|\[rank\d+\]:\[")
MOST_MESSAGE_LINES = 12
# What a function under these raises may rest on values that came from the GPU.
ON_DEVICE_VALUES = re.compile(r"forward|process_weights|load_weights|dummy_run|warm_?up|capture_")
# These say that something is missing or broken, and not that the launch was found wanting.
NO_VERDICT = re.compile(r"(?:Import|ModuleNotFound|Attribute|Key|OS|FileNotFound|Timeout)Error")


@dataclass(frozen=True)
class Frame:
    file: str  # from its package on
    function: str
    source: str = ""


@dataclass
class Raised:
    frames: list[Frame] = field(default_factory=list)
    message: list[str] = field(default_factory=list)  # which begins with the exception's type
    is_warning: bool = False
    cause: Raised | None = None  # the exception that it is chained to

    @property
    def words(self) -> str:
        text = " ".join(line.strip() for line in self.message)
        # A bare `assert` has nothing to say but its condition.
        is_bare = text == "AssertionError" and self.frames
        return f"{text}: {self.frames[-1].source}" if is_bare else text

    @property
    def root(self) -> Raised:
        return self.cause.root if self.cause else self

    def is_deliberate(self, packages: Collection[str]) -> bool:
        """Whether one of these packages raised it on purpose, before any value came from a GPU."""
        if not self.frames or NO_VERDICT.match(self.words):
            return False
        if any(ON_DEVICE_VALUES.search(frame.function) for frame in self.frames):
            return False
        # pydantic reports a validator's `raise` or `assert` as an error of its own.
        if "ValidationError: " in self.words and self.frames[-1].file.startswith("pydantic"):
            return any(frame.file.partition("/")[0] in packages for frame in self.frames)
        last = self.frames[-1]
        return last.file.partition("/")[0] in packages and bool(
            re.match(r"(?:raise|assert) [^\s]", last.source)
        )


def raised(log: str) -> Iterator[Raised]:
    """Each complete traceback, as it ends. Those of different processes may be interleaved."""
    open_ones: dict[str, Raised] = {}
    chained: dict[str, Raised] = {}
    last: dict[str, Raised] = {}
    for whole in (*printable(log.replace("\r", "\n")).splitlines(), START):
        prefix = (PREFIX.match(whole) or [""])[0]
        line, process = whole[len(prefix) :], prefix.partition(")")[0] if prefix[:1] == "(" else ""
        one = open_ones.get(process)
        if one and one.message:
            is_logged = LOGGED.match(line)
            if (
                not line.strip()
                or START in line
                or is_logged
                or len(one.message) > MOST_MESSAGE_LINES
            ):
                last[process] = open_ones.pop(process)
                yield one
            else:
                one.message.append(line)
        elif one and (frame := FRAME.match(line)):
            one.frames.append(Frame(frame[1].rpartition("-packages/")[2], frame[2]))
        elif one and line[:1].strip():
            one.message.append(line)
        elif one and one.frames and not one.frames[-1].source:
            one.frames[-1] = Frame(one.frames[-1].file, one.frames[-1].function, line.strip())
        if line.startswith(("The above exception was", "During handling of")) and process in last:
            chained[process] = last[process]
        elif START in line:
            is_warning = "WARNING" in prefix or "INFO" in prefix
            open_ones[process] = Raised(is_warning=is_warning, cause=chained.pop(process, None))
    yield from (one for one in open_ones.values() if one.message)
