"""Finding the engine's command in pasted text, with the container and variables around it."""

from __future__ import annotations

import itertools
import os
import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from ..core.errors import InputError
from ..rules.profiles import PROFILES
from . import shell
from .shell import ASSIGNMENT, Word

T = TypeVar("T")
LONGEST = 64_000
PROGRAMS = {tuple(text.split()): name for name, p in PROFILES.items() for text in p.programs}
CONTAINERS = ("docker", "podman", "nerdctl")
CONTAINER_SWITCH = re.compile(
    r"-[ditP]+|--(rm|detach|interactive|tty|privileged|init|read-only|publish-all|no-healthcheck"
    r"|oom-kill-disable|quiet|sig-proxy|replace)"
)
IMAGES = {profile.image: name for name, profile in PROFILES.items() if profile.image}


@dataclass(frozen=True)
class Container:
    image: str
    mounts: dict[str, str] = field(default_factory=dict)  # inside, to outside
    gpus: str = ""

    def version_of(self, engine: str) -> str | None:
        name, _, tag = self.image.rpartition("/")[2].partition(":")
        version = re.match(r"v?(\d+\.\d+\.\d+(?:\.post\d+)?)", tag)
        return version[1] if version and IMAGES.get(name) == engine else None

    def outside(self, path: str) -> str | None:
        for inside in sorted(self.mounts, key=len, reverse=True):
            if f"{path}/".startswith(f"{inside}/"):
                return self.mounts[inside] + path[len(inside) :]
        return None


@dataclass(frozen=True)
class Command:
    text: str
    engine: str
    arguments: tuple[Word, ...]  # after the program
    end: int  # where a further option would go
    variables: dict[str, Word]  # those that it sets; each word is the whole NAME=value
    container: Container | None = None
    is_serve: bool = False  # the engine's command, and not `python -m`
    inherited: Mapping[str, str] = field(default_factory=dict, repr=False)  # from the shell
    program: tuple[str, ...] = ()  # its two words, as in the engine's `programs`
    before: tuple[str, ...] = ()  # the words up to the second of those

    @property
    def bare(self) -> str:
        """The engine's own command and its variables, with no container or launcher."""
        program = ("python", *self.program) if self.program[0] == "-m" else self.program
        known = [f"{n}={shlex.quote(v)}" for n in self.variables if (v := self.variable(n))]
        return " ".join([*known, *program, shlex.join(word.text for word in self.arguments)])

    def variable(self, name: str) -> str | None:
        word = self.variables.get(name)
        return word.text.partition("=")[2] if word and not word.unknown else None

    def sees(self, name: str) -> str | None:
        """A variable as the engine gets it, from the command or from the shell."""
        return self.variable(name) if name in self.variables else self.inherited.get(name)


def _assignments(words: Sequence[Word]) -> dict[str, Word]:
    return {match[1]: word for word in words if (match := ASSIGNMENT.fullmatch(word.text))}


def _dropped(words: Sequence[Word]) -> set[str]:
    """The names that `env -u` takes away."""
    pairs = itertools.pairwise(word.text for word in words)
    names = {name for option, name in pairs if option in ("-u", "--unset")}
    return names if any(os.path.basename(word.text) == "env" for word in words) else set()


def _without(variables: Mapping[str, T], names: Collection[str]) -> dict[str, T]:
    return {name: value for name, value in variables.items() if name not in names}


def _container(
    words: list[Word], known: Mapping[str, str]
) -> tuple[Container, dict[str, Word], list[Word], str]:
    """Read `run`'s options into these, the words from the image on, and any entry point."""
    mounts, variables, gpus, entry_point = {}, [], "", ""
    while words and words[0].text.startswith("-"):
        word, *words = words
        name, joined, text = word.text.partition("=")
        if not joined and (CONTAINER_SWITCH.fullmatch(name) or re.match(r"-\w.", name)):
            continue
        value = replace(word, text=text) if joined or not words else words.pop(0)
        if name in ("-e", "--env"):
            is_passed = value.text in known  # `-e NAME` hands on this shell's value
            variables.append(
                replace(value, text=f"{value.text}={known[value.text]}") if is_passed else value
            )
        elif name == "--mount" and not value.unknown:
            keys = dict(item.partition("=")[::2] for item in value.text.split(","))
            inside = keys.get("target") or keys.get("dst") or keys.get("destination") or ""
            if inside and (outside := keys.get("source") or keys.get("src") or ""):
                mounts[inside.rstrip("/")] = outside.rstrip("/")
        elif name in ("-v", "--volume") and ":" in value.text and not value.unknown:
            outside, inside, *_ = value.text.split(":")
            mounts[inside.rstrip("/")] = os.path.expanduser(outside).rstrip("/")
        gpus = value.text.strip('"') if name == "--gpus" else gpus
        entry_point = value.text if name == "--entrypoint" else entry_point
    if not words:
        raise InputError("the container's command names no image")
    return Container(words[0].text, mounts, gpus), _assignments(variables), words, entry_point


def _find(text: str, words: list[Word], known: Mapping[str, str]) -> Command | None:
    names = [os.path.basename(word.text.lstrip("!")) for word in words]
    for at, pair in enumerate(itertools.pairwise(names)):
        variables = _assignments(words[:at])
        if engine := PROGRAMS.get(pair):
            return Command(
                text,
                engine,
                tuple(words[at + 2 :]),
                words[-1].end,
                variables,
                is_serve=pair[1] == "serve",
                inherited=known,
                program=pair,
                before=tuple(word.text for word in words[: at + 1]),
            )
        if pair[0] in CONTAINERS and "run" in names[at + 1 : at + 3]:
            return _in_container(text, words[names.index("run", at) + 1 :], known)
        if pair[0] in ("bash", "sh") and re.fullmatch(r"-\w*c", pair[1]) and words[at + 2 :]:
            script = words[at + 2]
            if text[script.start] in "'\"" and text[script.end - 1] == text[script.start]:
                inner = _first(text, shell.commands(text, known, script), known)
                return inner and replace(inner, variables=variables | inner.variables)
    return None


def _in_container(text: str, words: list[Word], known: Mapping[str, str]) -> Command | None:
    container, variables, (image, *rest), entry_point = _container(words, known)
    set_inside = {
        name: word.text.partition("=")[2] for name, word in variables.items() if not word.unknown
    }
    program = [replace(image, text=entry_point)] if entry_point else []
    found = _find(text, [*program, *rest], {**known, **set_inside})
    served = [
        n for n, p in PROFILES.items() if p.serving_image and p.serving_image in container.image
    ]
    if served and not (found or entry_point):
        found = Command(text, served[0], tuple(rest), (rest or [image])[-1].end, {})
        found = replace(found, program=tuple(PROFILES[served[0]].programs[0].split()))
    return found and replace(
        found, variables=variables | found.variables, container=container, inherited={}
    )


def _first(text: str, commands: list[list[Word]], known: Mapping[str, str]) -> Command | None:
    assigned: dict[str, Word] = {}
    exported = set(known)
    for words in commands:
        names, assignments = {word.text for word in words}, _assignments(words)
        if words[0].text == "export" or len(assignments) == len(words):
            assigned |= assignments
            exported |= {*names, *assignments} if words[0].text == "export" else set()
        elif words[0].text == "unset":
            assigned, known = _without(assigned, names), _without(known, names)
            exported -= names
        elif found := _find(text, words, known):
            if found.container:
                return found
            dropped = _dropped([word for word in words if word not in found.arguments])
            earlier = _without(assigned, (set(assigned) - exported) | dropped)
            inherited = _without(found.inherited, dropped)
            return replace(found, variables=earlier | found.variables, inherited=inherited)
    return None


def parse(text: str, environment: Mapping[str, str]) -> Command:
    if len(text) > LONGEST:
        raise InputError(f"the command is over {LONGEST} characters long")
    text = text.lstrip("\ufeff").replace("\r\n", "\n").strip()
    text = re.sub(r"\A```\w*\n|\n```\Z", "", text)
    try:
        commands = shell.commands(text, environment)
    except RecursionError:
        raise InputError("the command's variables are nested too deeply") from None
    if not (found := _first(text, commands, environment)):
        known = (" ".join(("python", *words) if words[0] == "-m" else words) for words in PROGRAMS)
        raise InputError(
            f"no launch command was found. Give one that runs one of: {', '.join(known)}"
        )
    after = [words for words in commands if words[0].start > found.end]
    if after and after[0][0].text.startswith("--"):
        option = after[0][0].text.partition("=")[0]
        raise InputError(
            f"the line before {option} does not end in a backslash, so a shell would stop there"
        )
    return found
