"""The probes that other checks depend on. Each runs once in a run, and its result is shared."""

from dataclasses import dataclass, field
from typing import Any

from ...model import HOST, Kind, Target
from ..rules.profiles import NAMES

EVERYWHERE = tuple(Kind)
ON_GPU = (Kind.DEVICE,)


@dataclass(frozen=True)
class Prerequisite:
    probe: str
    args: dict[str, Any] = field(default_factory=dict)
    after: tuple[str, ...] = ()
    runs_on: Kind | None = None  # by default, the target of the check that waits for it
    guards: tuple[Kind, ...] = EVERYWHERE
    module: str | None = None  # without it in the stack, there is nothing to try
    fresh: bool = False

    def target_for(self, waiting: Target) -> Target:
        if self.runs_on is Kind.HOST:
            return HOST
        if self.runs_on is Kind.COMPILE:
            return Target(Kind.COMPILE, waiting.capability, gfx=waiting.gfx)
        return waiting


def _import(module: str, runs_on: Kind | None) -> Prerequisite:
    return Prerequisite(
        "system.stack.imports", {"module": module}, ("torch",), runs_on, module=module
    )


def _triton(dtype: str) -> Prerequisite:
    return Prerequisite("jit.triton_basics.ready", {"dtype": dtype}, ("cuda", "triton", "triton_c"))


def _of_engine(name: str) -> dict[str, Prerequisite]:
    args, server = {"module": name}, f"server/{name}"
    return {
        server: Prerequisite("engines.probes.server", args, ("torch", "cuda")),
        f"import/{name}": Prerequisite("engines.probes.imports", args, ("torch", "cuda", server)),
        f"record/{name}": Prerequisite(
            "engines.probes.own_record", args, (server,), runs_on=Kind.HOST
        ),
    }


PREREQUISITES = {
    "torch": Prerequisite("system.stack.imports", {"module": "torch"}, runs_on=Kind.HOST),
    "driver": Prerequisite("system.driver.context", guards=ON_GPU, fresh=True),
    "cuda": Prerequisite(
        "system.startup.launch", after=("driver", "torch"), guards=ON_GPU, fresh=True
    ),
    "speed": Prerequisite("system.transfers.speed", after=("cuda",), guards=ON_GPU, fresh=True),
    "triton": _import("triton", Kind.HOST),
    "triton_c": Prerequisite(
        "jit.triton_basics.c_build", after=("triton",), runs_on=Kind.HOST, guards=ON_GPU
    ),
    "triton/float16": _triton("float16"),
    "triton/bfloat16": _triton("bfloat16"),
    # Its import looks at the architecture, and refuses one that is too new for the toolkit.
    "flashinfer": _import("flashinfer", None),
    # The test build: one small kernel through flashinfer's JIT. Check ids keep this name.
    "canary": Prerequisite(
        "jit.flashinfer_jit.canary", after=("flashinfer",), runs_on=Kind.COMPILE
    ),
    **{name: one for engine in NAMES for name, one in _of_engine(engine).items()},
}
