"""From a pasted command to its `Launch` and findings."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from .. import caches, engines, limits, machine
from ..environment import visible_as
from ..errors import InputError
from ..findings import numbered
from ..model import Finding, Fit, Gpu, Grade, Launch, Layer, Shapes, Stack
from ..records import Record
from . import checkpoint, command, correction, settings
from .appraisal import Appraisal, Context, appraise
from .checkpoint import NotAtHand
from .command import Command
from .edits import without_secrets
from .hardware import Described
from .model import Model
from .problem import Problem
from .settings import Settings

# A launch that sets these builds with other tools than the checks would. They are never applied,
# since that would run programs which the pasted text chose.
TOOLCHAIN = (
    "CUDA_HOME",
    "CUDA_PATH",
    "PATH",
    "LD_LIBRARY_PATH",
    "LD_PRELOAD",
    "CC",
    "CXX",
    "FLASHINFER_NVCC",
)
HUB_FOLDERS = (
    "HF_HOME",
    "HF_HUB_CACHE",
    "HUGGINGFACE_HUB_CACHE",
    "XDG_CACHE_HOME",
    "MODELSCOPE_CACHE",
)
HUB_SETTINGS = (
    "HF_TOKEN",
    "HUGGING_FACE_HUB_TOKEN",
    "HF_HUB_OFFLINE",
    "HF_HUB_DISABLE_IMPLICIT_TOKEN",
)


@dataclass(frozen=True)
class Request:
    command: Command
    model: str | None
    described: Described

    @classmethod
    def read(cls, text: str, model: str | None, described: Described) -> Request:
        return cls(command.parse(text, os.environ), model, described)

    def engines(self, chosen: Mapping[str, str | None]) -> dict[str, str | None]:
        """The launch's own engines, at the releases that --engine or the image's tag name."""
        name, container = self.command.engine, self.command.container
        inner = settings.read(self.command, dict.fromkeys(engines.NAMES, "0")).engine
        own = {engine: chosen.get(engine) for engine in (name, inner) if engine}
        if strangers := set(chosen) - set(own):
            raise InputError(
                f"--engine names {strangers.pop()}, which this command does not launch"
            )
        return own | {name: own[name] or (container and container.version_of(name)) or None}

    def visible_devices(self) -> str | None:
        """CUDA_VISIBLE_DEVICES for the GPUs that the command chooses, if it does."""
        container, name = self.command.container, "CUDA_VISIBLE_DEVICES"
        given = container.gpus if container else ""
        chosen = settings.read(self.command, dict.fromkeys(engines.NAMES, "0")).text("devices")
        lists = [given.removeprefix("device=") if given.startswith("device=") else None]
        lists += [self.command.sees(name), chosen or None]
        visible = None
        for listed in (listed for listed in lists if listed is not None):
            outer = {name: visible or ""}
            entries = (entry.strip() for entry in listed.split(","))
            visible = ",".join(visible_as(int(e), outer) if e.isdecimal() else e for e in entries)
        return visible


def _on_host(asked: Settings, path: str) -> str:
    container = asked.command.container
    return (container.outside(path) or "") if container else path


def _hub_variables(asked: Settings) -> dict[str, str]:
    """This shell's, under the command's own. Its HF_ENDPOINT is never sent this user's token."""
    given = {name: asked.command.variable(name) or "" for name in (*HUB_FOLDERS, *HUB_SETTINGS)}
    given |= {name: _on_host(asked, given[name]) for name in HUB_FOLDERS}
    given["HF_TOKEN"] = asked.text("token") or given["HF_TOKEN"]
    return {**os.environ, **{name: value for name, value in given.items() if value}}


def _model(request: Request, asked: Settings) -> tuple[Model | None, list[str]]:
    if request.model is not None:
        return Model.of(checkpoint.at(Path(os.path.expanduser(request.model)))), []
    word, container = asked.model, request.command.container
    try:
        if word is None:
            raise NotAtHand("the command gives no path or id of a model")
        if word.unknown:
            raise NotAtHand(f"{word.unknown}, which names the model, has no known value")
        path = container and container.outside(word.text)
        if container and not path and word.text.startswith(("/", ".")):
            raise NotAtHand(f"{word.text} is inside the container")
        hub = (
            asked.text("revision") or "main",
            _hub_variables(asked),
            _on_host(asked, asked.text("downloads")),
        )
        return Model.of(checkpoint.find(path or word.text, *hub)), []
    except NotAtHand as error:
        return None, [f"Only the flags are judged: {error}. Give --model DIR."]


def _elsewhere(launched: Command, stack: Stack) -> str:
    """Why checks of this stack would say nothing of the launch."""
    if launched.container and launched.engine not in stack.packages:
        return "It runs in a container, whose packages are not checked: run gpuconform inside it."
    for name in () if launched.container else (*TOOLCHAIN, "CUDA_VISIBLE_DEVICES"):
        word, differs = launched.variables.get(name), launched.sees(name) != os.environ.get(name)
        if differs and not word:
            return f"It unsets {name}, so this stack is not checked: unset that, and run again."
        if word and name in TOOLCHAIN and (differs or word.unknown):
            return f"It sets {name}, so this stack is not checked: export that, and run again."
    return ""


def _shapes(context: Context, found: Appraisal) -> Shapes | None:
    if not (context.model and (shape := context.model.shape)):
        return None
    tp = found.settings.tp
    width = shape.expert_width if shape.experts else shape.active_width // tp
    heads = (max(1, shape.heads // tp), max(1, shape.kv_heads // tp))
    return Shapes(
        128 if shape.is_mla else shape.head_dim, heads, Layer("model", shape.hidden, width)
    )


def _memory_problem(found: Appraisal, is_mended: bool) -> Problem:
    advice = "Use a smaller or quantised checkpoint, or more or larger GPUs."
    cause = "Even at the lowest estimates of activations and overheads, there is not enough memory."
    return Problem(
        "memory",
        "The model does not fit",
        found.memory.shortage,
        cause,
        advice="Use the corrected command." if is_mended else advice,
    )


def _finding(problem: Problem) -> Finding:
    found = problem.finding
    title, quote, fix = map(without_secrets, (found.title, found.quote, found.fix))
    return dataclasses.replace(found, title=title, quote=quote, fix=fix)


def plan(
    request: Request,
    stack: Stack,
    chosen: Mapping[str, str | None],
    gpus: tuple[Gpu, ...],
    will_run_checks: bool = False,
    own: Record | None = None,
) -> tuple[Launch, tuple[Finding, ...]]:
    """`own` is the installed engine's answer, where it has been asked."""
    releases = engines.releases(stack, request.engines(chosen))
    versions = {name: release.version for name, release in releases.items()}
    asked = settings.read(request.command, versions, own)
    model, notes = _model(request, asked)
    elsewhere = _elsewhere(request.command, stack)
    ram = (limits.memory_bytes(), machine.available_bytes())
    context = Context(
        releases, model, request.described, gpus, ram, will_run_checks and not elsewhere
    )
    found = appraise(context, asked)

    def reread(text: str) -> Appraisal:
        return appraise(context, settings.read(command.parse(text, os.environ), versions, own))

    text, changes = correction.correct(context, found, reread) or (None, [])
    problems = found.problems + (
        [_memory_problem(found, bool(text))] if found.memory.fit is Fit.NO else []
    )
    findings = numbered(map(_finding, problems))
    release = releases[request.command.engine]
    launch = Launch(
        command=without_secrets(request.command.text),
        engine=release.engine.name,
        version=release.version,
        inner=asked.engine if asked.is_wrapped else "",
        verdict=min((p.grade for p in problems), key=lambda g: g.rank, default=Grade.UNTESTED),
        findings=tuple(finding.id for finding in findings),
        suggested=text and without_secrets(text),
        changes=tuple(without_secrets(str(change)) for change in changes),
        unjudged=tuple(
            map(
                without_secrets,
                (*notes, *found.unjudged, *([elsewhere] if elsewhere and will_run_checks else [])),
            )
        ),
        memory=found.memory,
        flags=tuple(found.selection.flags),
        needs=tuple(found.selection.needs),
        shapes=_shapes(context, found),
        capability=found.hardware.capability,
        gpus=asked.gpus,
        on_this_stack=not elsewhere,
        cache_variables={
            name: os.path.expanduser(value)
            for name in caches.VARIABLES
            if not request.command.container and (value := request.command.variable(name))
        },
    )
    return launch, findings
