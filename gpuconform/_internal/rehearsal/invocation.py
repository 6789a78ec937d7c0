"""The words and variables that an engine is really started with. No shell ever sees them."""

from __future__ import annotations

import fnmatch
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from ..launch.settings import OFF, Settings
from ..rules import records
from ..rules.profiles import PROFILES, spellings
from ..rules.starts import Overrides, Start
from . import CannotRehearse

TUNING = ("PYTORCH_", "TORCH_", "NCCL_", "FLASHINFER_", "CUDA_DEVICE_MAX", "CUDA_LAUNCH", "OMP_")
# A pasted command does not get to choose a program, a file or an address.
SETTLED = ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "HF_", "HUGGING", "PYTHONUNBUFFERED")
NOT_TUNING = {
    *("PATH", "DIR", "ROOT", "HOME", "FILE", "BASE", "COMPILER", "NVCC", "LAUNCHER", "PLUGINS"),
    *("CFLAGS", "CUDAFLAGS", "LDFLAGS", "HOST", "PORT", "IP", "ADDR", "URL", "ENDPOINT", "IFNAME"),
    *("REPOSITORY", "SERVER", "KEY", "MODELSCOPE"),
}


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
    """In their order, less the model and the dropped options."""
    command = settings.command
    owners = {id(word): option for option in settings.options for word in option.words}
    follows_key = False
    for word in command.arguments:
        option = owners.get(id(word))
        follows_key = option.name.endswith("-key") if option else follows_key  # it takes several
        is_wanted = is_kept(option.name) if option else not follows_key
        if is_wanted and word is not settings.model:
            if word.unknown:
                raise CannotRehearse(f"{word.unknown} has no known value")
            yield os.path.expanduser(word.text) if command.text[word.start] == "~" else word.text


def _is_among(name: str, globs: Iterable[str]) -> bool:
    return any(fnmatch.fnmatchcase(name, glob) for glob in globs)


def lost(settings: Settings, start: Start) -> list[str]:
    return [
        option.typed for option in settings.options if _is_among(option.name, start.always.lose)
    ]


def words(
    settings: Settings, start: Start, overrides: Sequence[Overrides], model: Path
) -> list[str]:
    names = spellings(settings.engine).settings["model"]
    dropped = [*names, *(glob for each in overrides for glob in (*each.drop, *each.lose))]

    def is_kept(name: str) -> bool:
        """One that this release lacks is left for its parser to refuse."""
        return not (_is_among(name, dropped) and name in settings.record.of("option"))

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
    command, own = settings.command, settings.profile.variables
    env, ignored = dict(command.inherited), []
    for name, word in command.variables.items():
        is_tuning = name.startswith((own.prefix, *own.older_prefixes, *TUNING))
        if is_tuning and not (NOT_TUNING & {*name.split("_")} or word.unknown):
            env[name] = command.variable(name) or ""
        elif not (name.startswith(SETTLED) or name.endswith(("_KEY", "_IP", "_PORT", "_IFNAME"))):
            ignored.append(name)
    return env, ignored
