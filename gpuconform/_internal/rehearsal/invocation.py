"""The words and variables that an engine is really started with. No shell ever sees them."""

from __future__ import annotations

import fnmatch
import os
import re
import shlex
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from ...model import Stack
from ..launch.command import Command
from ..launch.edits import without_secrets
from ..launch.settings import OFF, Settings
from ..rules import records
from ..rules.profiles import PROFILES, spellings
from ..rules.starts import Overrides, Start
from . import CannotRehearse

TUNING = ("PYTORCH_", "TORCH_", "NCCL_", "FLASHINFER_", "CUDA_DEVICE_MAX", "CUDA_LAUNCH", "OMP_")
# A pasted command does not get to choose a program, a file or an address.
NOT_TUNING = re.compile(
    r"PATH|DIR|ROOT|HOME|FILE|BASE|COMPILER|NVCC|LAUNCHER|FLAGS|PLUGIN|HOST|PORT|IP$|ADDR|URL"
    r"|ENDPOINT|IFNAME|REPOSITORY|SERVER|KEY|TOKEN$|MODELSCOPE"
)
OTHER_ENVIRONMENTS = {"uv", "uvx", "conda", "micromamba", "mamba", "poetry", "pixi", "pipx"}


def _bin_of(program: str) -> str:
    return os.path.dirname(os.path.abspath(shutil.which(os.path.expanduser(program)) or program))


def refuse_if_elsewhere(command: Command, stack: Stack, options: str) -> None:
    """`options` are those of this rehearsal that would be repeated there."""
    inside = shlex.quote(without_secrets(command.bare))
    if container := command.container:
        raise CannotRehearse(
            f"it runs in the image {container.image}. Install gpuconform there, and run: "
            f"gpuconform rehearse {inside}{options}"
        )
    launcher = next((w for w in command.before if os.path.basename(w) in OTHER_ENVIRONMENTS), "")
    named = (w for w in command.before if re.search(rf"/(python[\d.]*|{command.program[0]})$", w))
    folders = [_bin_of(word) for word in named if "=" not in word]
    if launcher:
        raise CannotRehearse(
            f"{launcher} chooses its environment. With that as ENV, run: "
            f"gpuconform rehearse {inside} --python ENV{options}"
        )
    if folders and os.path.realpath(folders[-1]) != os.path.realpath(os.path.dirname(stack.python)):
        python = shlex.quote(os.path.join(folders[-1], "python"))
        raise CannotRehearse(
            "it runs in another environment. Run: "
            f"gpuconform rehearse {inside} --python {python}{options}"
        )


def _of_inner_engine(settings: Settings) -> Iterator[tuple[str, list[str]]]:
    """A launcher hands on the options that it lacks, and adds some settings of its own."""
    launcher, known = settings.command.engine, settings.record.of("option")
    its_own = {name.replace("_", "-") for name in records.history(launcher, "option")}
    names = spellings(settings.engine).settings
    values = PROFILES[launcher].launches[settings.engine] | {"tp": str(settings.tp)}
    values |= {"quantisation": settings.text("quantisation")}
    yield from ((names[s][0], [names[s][0], value]) for s, value in values.items() if value)
    for option in settings.options:
        if option.name in known and option.name not in its_own:
            if option.unknown:
                raise CannotRehearse(f"{option.unknown} has no known value")
            if known[option.name] != "switch":
                yield option.name, [option.name, *(word.text for word in option.values)]
            elif option.value.lower() not in OFF:
                yield option.name, [option.name]


def _own_words(settings: Settings, is_kept: Callable[[str], bool]) -> Iterator[str]:
    """In their order, less the model. An option that is dropped takes all its values along."""
    begins = {id(option.words[0]): option for option in settings.options}
    is_wanted = True
    for word in settings.command.arguments:
        is_wanted = is_kept(begins[id(word)].name) if id(word) in begins else is_wanted
        if word is settings.model:
            continue
        if word.unknown and (is_wanted or word in settings.loose):
            raise CannotRehearse(f"{word.unknown} has no known value")
        if is_wanted:
            yield word.text


def words(
    settings: Settings, start: Start, overrides: Sequence[Overrides], model: Path
) -> list[str]:
    names = spellings(settings.engine).settings["model"]
    dropped = [*names, *(glob for each in overrides for glob in each.drop)]

    def is_kept(name: str) -> bool:
        return not any(fnmatch.fnmatchcase(name, glob) for glob in dropped)

    if settings.is_wrapped:
        kept = [texts for name, texts in _of_inner_engine(settings) if is_kept(name)]
    else:
        kept = [[*_own_words(settings, is_kept)]]
    added = [text.split() for each in overrides for text in each.add]
    kept += [texts for texts in added if texts[0] in settings.record.of("option")]
    program = start.program if settings.is_wrapped else settings.command.program
    by_option = program[0] == "-m" or (settings.option("model") and not settings.is_wrapped)
    named = [names[0], str(model)] if by_option else [str(model)]
    return [*program, *named, *(text for texts in kept for text in texts)]


def variables(settings: Settings) -> tuple[dict[str, str], list[str]]:
    """The environment as the command leaves it, and the names of its own that were not applied."""
    command, prefix = settings.command, settings.profile.variables.prefix
    env, ignored = dict(command.inherited), []
    for name, word in command.variables.items():
        if name.startswith((prefix, *TUNING)) and not (NOT_TUNING.search(name) or word.unknown):
            env[name] = command.variable(name) or ""
        elif name != "CUDA_VISIBLE_DEVICES" and not name.startswith(("HF_", "HUGGING")):
            ignored.append(name)
    return env, ignored
