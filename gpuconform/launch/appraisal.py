"""Everything that can be said of one command without running anything."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from .. import records
from ..engines import Release
from ..model import Fit, Gpu, Memory
from . import hardware, memory, model_rules, option_rules, selection
from .hardware import Described, Hardware
from .memory.estimates import Job
from .model import Model, run_dtype
from .problem import Problem
from .selection import Selection
from .settings import Settings
from .shape import UnknownLayout

KV_ELEMENTS = {"fp8": 1, "fp8_e4m3": 1, "fp8_e5m2": 1, "bf16": 2, "bfloat16": 2, "float16": 2}
BEAR_ON_MEMORY = (
    "tp",
    "pp",
    "dp",
    "gpus",
    "length",
    "fraction",
    "sequences",
    "batch",
    "dtype",
    "kv_dtype",
    "quantisation",
    "experts",
    "devices",
    "inner",
)


@dataclass(frozen=True)
class Context:
    """What stays the same while a command is corrected."""

    releases: Mapping[str, Release]
    model: Model | None
    described: Described
    gpus: tuple[Gpu, ...]
    ram: tuple[int, int]
    will_run_checks: bool

    def hardware(self, settings: Settings) -> Hardware:
        return hardware.for_launch(self.described, self.gpus, self.ram, settings)

    def job(self, settings: Settings, machine: Hardware) -> Job:
        """Raises UnknownLayout, with the reason, when there is no sound number to give."""
        model = self.model
        assert model
        if not model.shape:
            raise UnknownLayout(model.unknown)
        if settings.unmodelled:
            raise UnknownLayout(f"the effect of {settings.unmodelled[0].typed} is not modelled")
        element = 4 if run_dtype(settings, model, machine.capability) == "float32" else 2
        kv_dtype = settings.text("kv_dtype") or "auto"
        if kv_dtype not in ("auto", *KV_ELEMENTS):
            raise UnknownLayout(f"the size of a {kv_dtype} KV cache is not known")
        weights = model.weights(element, settings.text("quantisation").lower().replace("none", ""))
        ways = settings.tp * settings.number("dp", 1) if settings.engine == "vllm" else None
        share = weights.per_gpu(settings.tp, settings.pp, ways)
        return Job(
            settings, machine, model.shape, share, element, KV_ELEMENTS.get(kv_dtype, element)
        )


@dataclass(frozen=True)
class Appraisal:
    settings: Settings
    hardware: Hardware
    selection: Selection
    dtype: str
    problems: list[Problem]  # but for memory
    memory: Memory
    unjudged: list[str]


def _unset(settings: Settings) -> Iterator[tuple[str, bool]]:
    """A sentence for each unknown value that matters, and whether memory depends on it."""
    for name in (*BEAR_ON_MEMORY, "attention", "speculation"):
        if (option := settings.option(name)) and option.unknown:
            why = {"$(": "is never run"}.get(option.unknown[:2], "is not set")
            why = "is a placeholder" if option.unknown.startswith("<") else why
            yield f"{option.unknown} {why}, so {option.typed} is not known.", name in BEAR_ON_MEMORY
    for word in settings.loose:
        if word.unknown and word != settings.model:
            yield f"{word.unknown} has no known value, and may hold further options.", True
    devices = settings.command.variables.get("CUDA_VISIBLE_DEVICES")
    if devices and devices.unknown:
        yield f"{devices.unknown} has no known value, so CUDA_VISIBLE_DEVICES is not known.", True


def _memory(context: Context, settings: Settings, machine: Hardware, unjudged: list[str]) -> Memory:
    try:
        job = context.job(settings, machine)
    except UnknownLayout as error:
        unjudged.append(f"Memory is not judged: {error}.")
        return Memory()
    found = memory.assess(job)
    if found.fit is None:
        unjudged.append("The GPU's memory is not known: give --gpu-memory.")
    elif settings.engine == "freetoken" and memory.freetoken.offloads(job):
        found = dataclasses.replace(found, host_bytes=job.share.experts * settings.tp)
        if machine.host_total is None:
            unjudged.append("Host RAM, which holds the experts, is not known: give --host-memory.")
            found = dataclasses.replace(found, fit=Fit.NO if found.fit is Fit.NO else None)
    return found


def appraise(context: Context, settings: Settings) -> Appraisal:
    """By each recorded release beside this one. What they do not all say is only a note."""
    engine = settings.engine or settings.command.engine
    near = records.neighbours(engine, settings.version)
    each = [_by_record(context, dataclasses.replace(settings, as_of=release)) for release in near]
    is_outside = records.is_outside(engine, settings.version)
    is_older = records.is_older(engine, settings.version)

    def is_sure(problem: Problem) -> bool:
        shared = (
            (problem.id, problem.title) in {(p.id, p.title) for p in a.problems} for a in each
        )
        return all(shared) and not (is_older or (is_outside and problem.by_name))

    notes = [note for found in each for note in found.unjudged]
    notes += [
        f"{settings.version} is not recorded, and {release} would stop at `{problem.quote}`."
        for release, found in zip(near, each, strict=True)
        for problem in found.problems
        if not is_sure(problem)
    ]
    first, sized = each[0], each[0].memory
    if sized.fit is not (None if is_older else each[-1].memory.fit):
        why = f"{' and '.join(near)} differ on whether it fits"
        why = f"{settings.version} is older than every recorded release" if is_older else why
        notes.append(f"Memory is not judged: {why}.")
        sized = dataclasses.replace(sized, fit=None, shortage="")
    sure = list(filter(is_sure, first.problems))
    return dataclasses.replace(first, problems=sure, memory=sized, unjudged=[*dict.fromkeys(notes)])


def _by_record(context: Context, settings: Settings) -> Appraisal:
    machine, model = context.hardware(settings), context.model
    dtype = run_dtype(settings, model, machine.capability)
    chosen = selection.select(settings, model, machine.capability, dtype)
    problems = list(option_rules.problems(settings))
    # An option that the parser stops at is one problem, whatever else is said of it.
    quoted = {problem.quote.partition(" ")[0] for problem in problems}
    chosen.flags = {f: o for f, o in chosen.flags.items() if not (o and o.typed in quoted)}
    problems += selection.ruled_out(
        settings, chosen, context.releases, machine.capability, context.will_run_checks
    )
    problems += model_rules.problems(settings, model, machine, dtype)
    if not any(problem.quote.startswith("--dtype") for problem in problems):
        problems += model_rules.wants_float16(settings, list(chosen.flags), dtype)
    unset = dict(_unset(settings))
    unjudged = [*unset, *chosen.unjudged, *filter(None, [machine.note])]
    if strangers := option_rules.strangers(settings):
        unjudged.append(f"No known release has {', '.join(strangers)}: check the spelling.")
    found = Memory()
    if model and settings.engine and not any(unset.values()):
        found = _memory(context, settings, machine, unjudged)
    if machine.capability is None:
        unjudged.append("The GPU's architecture is not known: give --arch.")
    return Appraisal(settings, machine, chosen, dtype, problems, found, unjudged)
