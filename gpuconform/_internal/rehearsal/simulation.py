"""One start of an engine on the simulated card."""

from __future__ import annotations

import json
import os
import re
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ...model import Kind, Machine, Stack, Target
from ..checkpoints.checkpoint import hub_folder
from ..core.resources import KERNELS
from ..harness import server
from ..launch.cards import Card
from ..launch.estimates import gib
from ..launch.settings import Settings
from ..machine import environment, host
from ..rules.starts import Overrides, Start
from . import CannotRehearse, invocation
from .allowances import Allowances
from .libraries import Libraries

HOOKS = KERNELS / "rehearsal"
# The user's own would lead to a real GPU, a real network, or a proxy on loopback.
UNSET: tuple[str, ...] = (
    "CUDA_VISIBLE_DEVICES",
    "CUDA_MPS_",
    "NCCL_SOCKET",
    "LD_PRELOAD",
    "GPUCONFORM_",
    "HF_HOME",
)
UNSET += (*environment.ARCHITECTURE_LISTS, "HF_MODULES_CACHE", "XDG_CONFIG_HOME", "VLLM_API_KEY")
SCRATCH = "SCRATCH"  # what logs call the scratch folder
PROCESS_BYTES = 2**30  # of RAM, for each rank and for the server
DOWNLOAD_SWITCHES = ("HF_HUB_OFFLINE", "FLASHINFER_NO_DOWNLOAD")


@dataclass(frozen=True)
class Wishes:
    builds: bool = False
    allows_downloads: bool = False
    timeout: float = 1800.0  # for each start
    on_stage: Callable[[str], None] = lambda stage: None


def stage_printer() -> Callable[[str], None]:
    began = time.monotonic()
    return lambda stage: print(f"{time.monotonic() - began:4.0f} s  {stage}", file=sys.stderr)


@dataclass(frozen=True)
class Attempt:
    ended: server.Ended
    stage: str  # the last that it reached
    events: Mapping[str, list[str]]  # by kind: host, download, skipped, building and built
    is_merged: bool = False  # one process stood for all ranks
    builds: bool = False  # the toolchain was the real one


@dataclass(frozen=True)
class Simulation:
    machine: Machine
    stack: Stack
    libraries: Libraries
    card: Card
    model: Path
    scratch: Path
    wishes: Wishes

    def _of_card(self, count: int, allowances: Allowances) -> dict[str, str]:
        described = {
            "NAME": self.card.name,
            "CAPABILITY": self.card.capability,
            "COUNT": count,
            "BYTES": self.card.total_bytes,
            "MULTIPROCESSORS": self.card.sms,
            "SHARED_BYTES": self.card.shared_bytes,
            "NVLINK": int(self.card.nvlink),
            "TAKEN_AT_START": allowances.at_start,
            "TAKEN_AT_WORK": allowances.at_work,
            "TAKEN_BY_GRAPH": allowances.by_graph,
            "MARGIN": allowances.margin,
        }
        return {f"GPUCONFORM_CARD_{name}": str(value) for name, value in described.items()}

    def _environment(self, settings: Settings, overrides: Sequence[Overrides]) -> dict[str, str]:
        users = invocation.variables(settings)[0]
        users = {name: value for name, value in users.items() if not name.startswith(UNSET)}
        env = environment.for_worker(
            self.machine, self.stack, Target(Kind.DEVICE), self.scratch, users
        )
        if self.wishes.allows_downloads:
            env = {n: v for n, v in env.items() if n not in DOWNLOAD_SWITCHES or n in users}
            env["HF_HUB_CACHE"] = str(self.scratch / "hub")
        else:
            env = {
                name: value for name, value in env.items() if not name.upper().endswith("_PROXY")
            }
            # A draft model or a tokenizer may already be in the user's cache.
            hub = hub_folder(settings.command.inherited)
            env |= {"GPUCONFORM_OFFLINE": "1", "HF_HUB_CACHE": str(hub)}
        ours = str(self.libraries.folder)
        first = {"PATH": HOOKS / "bin", "PYTHONPATH": HOOKS / "site"}
        for name, folder in (first | {"LD_LIBRARY_PATH": ours, "LIBRARY_PATH": ours}).items():
            env[name] = os.pathsep.join(filter(None, [str(folder), env.get(name)]))
        env |= {"HOME": str(self.scratch / "home"), "LD_PRELOAD": self.libraries.preloaded}
        env |= {"TRITON_LIBCUDA_PATH": ours, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
        env["PYTHONSAFEPATH"] = "1"  # the current folder could shadow a package
        if self.wishes.builds:
            env["GPUCONFORM_BUILD"] = "1"
        elif self.stack.toolkit:
            env["DG_JIT_NVCC_COMPILER"] = str(HOOKS / "bin" / "empty-nvcc")
            env["GPUCONFORM_NVCC"] = self.stack.toolkit.nvcc
        seams = {place: kind for each in overrides for place, kind in each.seams.items()}
        env |= {"GPUCONFORM_SEAMS": json.dumps(seams), "GPUCONFORM_EVENTS": str(self._events)}
        return env | {name: value for each in overrides for name, value in each.env.items()}

    @property
    def _events(self) -> Path:
        return self.scratch / "events"

    def _in_the_users_terms(self, log: str, settings: Settings) -> str:
        model = settings.model.text if settings.model else "MODEL"
        return log.replace(str(self.model), model).replace(str(self.scratch), SCRATCH)

    def attempt(
        self, settings: Settings, start: Start, count: int, allowances: Allowances
    ) -> Attempt:
        """`count` is of the GPUs that the command would see."""
        overrides = [start.always, start.simulated]
        # A pipeline's stages differ. With too few GPUs, the engine is left to count them itself.
        is_merged = start.one_process and settings.pp == 1 and 1 < settings.tp <= count
        overrides += [start.one_process] if start.one_process and is_merged else []
        processes = min(count, settings.gpus // (settings.tp if is_merged else 1))
        if (wanted := (processes + 1) * PROCESS_BYTES) > host.available_bytes():
            raise CannotRehearse(f"it takes about {gib(wanted)} of RAM, and less is free")
        (self.scratch / "home").mkdir(exist_ok=True)
        self._events.write_text("")
        env = self._environment(settings, overrides) | self._of_card(count, allowances)
        bytecode = [Path(env["PYTHONPYCACHEPREFIX"])] if not self.stack.has_bytecode else []
        for folder in bytecode:
            folder.mkdir(parents=True, exist_ok=True)
        order = server.Order(
            python=self.stack.python,
            words=invocation.words(settings, start, overrides, self.model),
            env=env,
            writable=[self.scratch, *bytecode],
            is_offline=not self.wishes.allows_downloads,
            hides_gpus=True,
        )
        stages = ["importing the engine"]
        self.wishes.on_stage(stages[0])

        def follow(log: str) -> None:
            reached = [stage for stage, line in start.stages.items() if re.search(line, log)]
            if reached and reached[-1] not in stages:
                stages.append(reached[-1])
                self.wishes.on_stage(stages[-1])

        ended = server.run(order, start, self.wishes.timeout, follow)
        follow(ended.log)
        ended = replace(ended, log=self._in_the_users_terms(ended.log, settings))
        events: dict[str, list[str]] = defaultdict(list)
        for line in dict.fromkeys(self._events.read_text(errors="replace").splitlines()):
            kind, _, name = line.partition("\t")
            events[kind].append(name)
        return Attempt(ended, stages[-1], events, bool(is_merged), self.wishes.builds)
