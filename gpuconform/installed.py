"""The engines that a stack really holds, and which of their parts there are to check."""

from __future__ import annotations

import fnmatch
import functools
import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeVar

from packaging.requirements import Requirement

from . import engines, pins, serial
from .engines import Ranged, Release
from .model import Setup, Stack
from .resources import table

OTHER = "other"  # the extensions and ops that no rule ties to a flag


@dataclass(frozen=True)
class Files(Ranged):
    """Extensions, or source files with custom ops, that the same flags depend on."""

    name: str = ""
    files: tuple[str, ...] = ()
    decides: bool = False  # with no code in it for a GPU, those flags are `unsupported` there


@dataclass(frozen=True)
class Kernel(Ranged):
    name: str = ""  # a function in kernels/engines, and the need `own.<name>`
    triton: bool = False  # so it also runs with no GPU
    fp8: bool = False
    builds: bool = False  # for minutes: with nvcc, or in the driver from PTX
    dtypes: tuple[str, ...] = ("bfloat16", "float16")
    phases: tuple[str, ...] = ("decode", "prefill")
    jit: bool = False  # the engine compiles it, in `build_<name>`, which takes no GPU


@dataclass(frozen=True)
class Contents:
    kernel_package: tuple[str, ...] = ()  # what holds its extensions: the first that it pins
    server_extra: str = ""  # without which it cannot serve on CUDA
    extras: tuple[str, ...] = ()  # optional ones, whose pins count where the package is installed
    extensions: tuple[str, ...] = ()
    jit: str | None = None  # the releases that compile kernels of their own
    has_parser: bool = True
    binary: tuple[Files, ...] = ()
    ops: tuple[Files, ...] = ()
    kernel: tuple[Kernel, ...] = ()


@functools.cache
def contents(engine: str) -> Contents:
    return serial.load(Contents, table("data/packages.toml")[engine])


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
    """The judged engines that are installed, and those that a judged Xinference would launch."""
    releases = engines.releases(stack, setup.engines)
    launched = ("vllm", "sglang") if releases["xinference"].judged else ()
    return [
        Installed(release)
        for name, release in releases.items()
        if release.installed and (release.judged or name in launched)
    ]
