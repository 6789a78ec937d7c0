"""The engines that a stack really holds, and which of their parts there are to check."""

from __future__ import annotations

import fnmatch
import shlex
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TypeVar

from packaging.requirements import Requirement

from ...model import Setup, Stack
from ..machine import pins
from ..rules.profiles import Contents, Files, Kernel, Ranged, contents
from ..rules.releases import Release, in_use
from . import adapter_of
from .caches import Cache, Places

OTHER = "other"  # the extensions and ops that no rule ties to a flag


def declared(engine: str, stack: Stack) -> dict[str, Requirement]:
    needed = contents(engine).server_extra if stack.torch_cuda else ""
    return pins.declared(stack, engine, needed, contents(engine).extras)


R = TypeVar("R", bound=Ranged)


@dataclass(frozen=True)
class Installed:
    """A check's case: an engine, and perhaps one part of it."""

    release: Release
    part: str = ""
    dtype: str = ""
    phase: str = ""

    def __str__(self) -> str:
        return ".".join(filter(None, [self.engine, self.part, self.dtype, self.phase]))

    @property
    def engine(self) -> str:
        return self.release.engine.name

    @property
    def contents(self) -> Contents:
        return contents(self.engine)

    def in_release(self, entries: Iterable[R]) -> list[R]:
        return [entry for entry in entries if entry.in_release(self.release.version)]

    def binary(self, capability: int | None) -> Files | None:
        named = (
            files for files in self.in_release(self.contents.binary) if files.name == self.part
        )
        return next((files for files in named if files.on_gpu(capability)), None)

    @property
    def kernel(self) -> Kernel:
        return next(k for k in self.in_release(self.contents.kernel) if k.name == self.part)

    def pins(self, stack: Stack) -> dict[str, Requirement]:
        return declared(self.engine, stack)

    def facts(self, stack: Stack) -> dict[str, str]:
        """For findings: the engine, and the torch and the kernel package that belong together."""
        wanted = {name: str(pin) for name, pin in self.pins(stack).items()}
        wanted[self.engine] = f"{self.engine}=={self.release.version}"
        pair = [wanted[n] for n in ("torch", *self.contents.kernel_package) if n in wanted][:2]
        facts = {"engine": f"{self.release.engine.title} {self.release.version}"}
        if len(pair) == 2:
            facts |= {"pair": " with ".join(pair), "pair_words": shlex.join(pair)}
        return facts

    def ops_group(self, file: str) -> str:
        groups = self.in_release(self.contents.ops)
        hit = (g.name for g in groups if any(fnmatch.fnmatch(file, name) for name in g.files))
        return next(hit, OTHER)


def each_engine(setup: Setup, stack: Stack) -> list[Installed]:
    return [Installed(release) for release in in_use(setup, stack) if release.installed]


def caches_of(release: Release, stack: Stack, env: Mapping[str, str]) -> list[Cache]:
    return adapter_of(release.engine.name).caches(Places(stack, env), release.version)


def if_an_engine_needs(need: str) -> Callable[[Setup, Stack], list[None]]:
    """For a check's `each`: one case where an engine in use has a path with this need."""

    def cases(setup: Setup, stack: Stack) -> list[None]:
        near = (near for release in in_use(setup, stack) for near in release.neighbours)
        paths = (path for r in near for path in r.engine.path if path.in_release(r.as_of))
        return [None] if any(need in path.needs for path in paths) else []

    return cases
