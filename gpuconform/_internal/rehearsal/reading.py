"""What one start came to: the engine's figures, or why it stopped and whose doing that is."""

from __future__ import annotations

import io
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from ...model import Ending, Finding, Note, Severity
from ..core.redact import redact_log
from ..explain import tracebacks
from ..explain.judging import of_stream as explain
from ..faults import catalogue
from ..launch.problem import note
from ..rules.starts import Start
from .simulation import Attempt

LONGEST_QUOTE = 900
OUT_OF_MEMORY = re.compile(r"CUDA out of memory|CUDA error: out of memory|CUDA_ERROR_OUT_OF_MEMORY")
ASKED_FOR = re.compile(r"Tried to allocate (?:more than 1EB|([\d.]+) GiB)")
WANTS_MEMORY = re.compile(r"(?i)(?:more|enough|insufficient|out of|available) (?:GPU )?memory")
CRASH = re.compile("Fatal Python error|Segmentation fault|Segfault|SIGSEGV|SIGABRT")
PARSER_ERROR = re.compile(r"^usage: [\s\S]*?^[^\n]{0,80}: error: (.*)", re.MULTILINE)
NETWORK = re.compile(
    r"(?i)download|offline|huggingface\.co|artifactory|name resolution|network is unreachable"
    r"|couldn't connect|cached files|Invalid repository ID"
)
# Words for what the simulation changes, or cannot give.
SIMULATION = re.compile(
    r"(?i)simulated.?card|dummy|load.format|read-only|(?-i:SCRATCH)|multicast|symmetric mem"
    r"|nvshmem|cudnn|\bipc\b|\bp2p\b|memory profiling|is unbalanced|nvidia-smi|ImportError"
    r"|failed to|check the logs|could not|unable to|not available|unavailable|not installed"
    r"|n.t exist|not exist|no such file"  # its shell may have been in another folder
)
# What else could have caused an error, by the note that says what was changed. Empty is any error.
CHANGED = {
    "tokenizer-supplied": r"(?i)tokenizer|token.?ids?\b|special token|vocab|chat.template",
    "preprocessor-supplied": r"(?i)processor|placeholder|multi.?modal|image|video|audio",
    "own-code-missing": r"(?i)architecture|model.type|remote.code|config",
    "variables-not-applied": "",
    "options-left-out": "",
}
OF_THE_TOOLCHAIN = "toolchain"  # the family of known faults that a real build can show


@dataclass(frozen=True)
class Figures:
    weights_gib: float | None = None
    kv_gib: float | None = None
    kv_tokens: float | None = None
    requests: float | None = None  # of the full length, which the KV cache holds
    ranks: float = 1
    # For an engine that does not log its caches' size: what is free around making them.
    free_before_gib: float | None = None
    free_after_gib: float | None = None


@dataclass(frozen=True)
class Reading:
    outcome: Ending
    figures: Figures
    backends: dict[str, str] = field(default_factory=dict)
    quote: str = ""
    is_shortage: bool = False
    known: Finding | None = None  # the catalogue's entry for the quote
    doubt: Note | None = None  # why it is inconclusive


def _figures(start: Start, log: str) -> Figures:
    """An engine may size its cache twice, and the last word stands. Ranks' weights may differ."""
    found = {}
    for name, pattern in start.figures.items():
        if numbers := [float(text.replace(",", "")) for text in re.findall(pattern, log)]:
            found[name] = numbers[-1] if name.startswith(("kv_", "requests")) else max(numbers)
    if {"free_before_gib", "free_after_gib"} <= set(found):
        found["kv_gib"] = found["free_before_gib"] - found["free_after_gib"]
    return Figures(**found)


def _backends(start: Start, log: str) -> dict[str, str]:
    found = {
        part: dict.fromkeys(name for pattern in patterns for name in re.findall(pattern, log))
        for part, patterns in start.backends.items()
    }
    return {part: ", ".join(names) for part, names in found.items() if names}


def _known(text: str) -> Finding | None:
    found = explain(io.BytesIO(f"{text}\n".encode())).findings
    return next((f for f in found if f.severity is Severity.FAULT and f.id != "unknown"), None)


def _is_echo(error: tracebacks.Raised) -> bool:
    fault = catalogue.fault(found.id) if (found := _known(error.words)) else None
    return bool(fault and fault.role is not catalogue.Role.CAUSE)


def _stopper(start: Start, log: str) -> tracebacks.Raised | None:
    """The last error that is more than the news of another, unless the engine got over it."""
    errors = [error for error in tracebacks.raised(log) if not error.is_warning]
    last = next((error for error in reversed(errors) if not _is_echo(error)), None)
    before, _, after = log.rpartition(last.message[0]) if last else ("", "", "")
    went_on = any(re.search(s, after) and not re.search(s, before) for s in start.stages.values())
    return None if went_on or CRASH.search(after) else last


def _is_meant(
    error: tracebacks.Raised, attempt: Attempt, engine: str, changed: Sequence[Note]
) -> bool:
    """A refusal on purpose, of nothing that the simulation or the isolation has changed."""
    suspects = [SIMULATION.pattern, *(CHANGED[said.code] for said in changed)]
    suspects += ["executor"] * attempt.is_merged
    said = re.sub(r"\[type=\w+, input_value=.*", "", f"{error.root.words} {error.words}")
    # With no network, an engine may pass over the kernels that would have served.
    if attempt.events["host"] or any(re.search(pattern, said) for pattern in suspects):
        return False
    return all(one.is_deliberate([engine, "transformers"]) for one in (error, error.root))


def _is_toolchain(found: Finding | None) -> bool:
    family = catalogue.families()[catalogue.FAMILIES.index(OF_THE_TOOLCHAIN)]
    return bool(found and found.id in {fault.id for fault in family.faults})


def read(
    attempt: Attempt, start: Start, engine: str, changed: Sequence[Note], gib: float
) -> Reading:
    """`gib` is the card's memory."""
    ended, log = attempt.ended, redact_log(attempt.ended.log)
    figures, backends = _figures(start, log), _backends(start, log)
    if ended.is_ready:
        return Reading(Ending.STARTED, figures, backends)
    error, parsed = _stopper(start, log), PARSER_ERROR.search(log)
    last_line = log.strip().rpartition("\n")[2]
    words = parsed[1] if parsed else error.words if error else last_line
    chain = f"{words} {error.root.words}" if error else words

    def ending(doubt: Note | None = None, is_shortage: bool = False) -> Reading:
        outcome = Ending.INCONCLUSIVE if doubt else Ending.REFUSED
        known = _known(log if unbuilt else f"error: {words}" if parsed else words)
        return Reading(outcome, figures, backends, words[:LONGEST_QUOTE], is_shortage, known, doubt)

    unbuilt = {*attempt.events["building"]} - {*attempt.events["built"]}
    if ended.code is None:
        return ending(note("timed-out", seconds=round(ended.seconds), stage=attempt.stage))
    # An engine may also look at nvcc itself, before it asks for a build.
    if attempt.builds and _is_toolchain(_known(log if unbuilt else words)):
        return ending()
    if error and OUT_OF_MEMORY.search(chain):
        # A size beyond the card's own may have been read back from it.
        is_junk = (asked := ASKED_FOR.search(chain)) and float(asked[1] or "inf") > gib
        return ending(note("simulation-stopped", stage=attempt.stage) if is_junk else None, True)
    if error and any(re.search(pattern, words) for pattern in start.shortages):
        return ending(is_shortage=True)
    if NETWORK.search(chain) and not parsed:
        hosts = ", ".join(attempt.events["host"]) or "the network"
        return ending(note("needs-download", stage=attempt.stage, hosts=hosts))
    if parsed or (error and _is_meant(error, attempt, engine, changed)):
        return ending(is_shortage=not parsed and bool(WANTS_MEMORY.search(words)))
    return ending(note("simulation-stopped", stage=attempt.stage))
