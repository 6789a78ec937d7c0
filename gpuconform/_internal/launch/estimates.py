"""What the engines' formulas share: the job, and the ranges of what can only be estimated."""

from __future__ import annotations

from dataclasses import dataclass, field

from ..checkpoints.shape import Shape
from ..checkpoints.weights import Share
from .hardware import Hardware
from .settings import Settings

GIB = 2**30
# Each is a range in GiB for one GPU. docs/launches.md gives their grounds.
CONTEXT = (0.25, 0.7)
NCCL = (0.3, 3.0)  # with more than one GPU
GRAPHS = (0.1, 1.0)
LORA = (0.0, 1.0)
VISION = (0.0, 3.0)
DRAFT = (0.0, 8.0)
LOADING = 0.015  # the most that padding, repacking and rotary tables add to the weights


def gib(size: float) -> str:
    return f"{size / GIB:.2f} GiB"


def between(guess: float, low: float, high: float) -> float:
    """A guess of 0 is the best case, and 1 the worst."""
    return low + guess * (high - low)


def estimate(guess: float, span: tuple[float, float]) -> float:
    return between(guess, *span) * GIB


@dataclass(frozen=True)
class Job:
    settings: Settings
    hardware: Hardware
    shape: Shape
    share: Share
    element: int  # bytes of an activation
    kv_element: int

    @property
    def weights(self) -> int:
        return self.share.total

    @property
    def bytes_per_token(self) -> int:
        return self.shape.bytes_per_token(self.settings.tp, self.kv_element) // self.settings.pp

    @property
    def state_bytes(self) -> int:
        return self.shape.state_bytes(self.settings.tp) // self.settings.pp

    def nccl(self, guess: float) -> float:
        return estimate(guess, NCCL) if self.settings.gpus > 1 else 0

    def beside_weights(self, guess: float, weights: int) -> float:
        lora = estimate(guess, LORA) if self.settings.is_on("lora") else 0
        draft = estimate(guess, DRAFT) if self.settings.is_on("speculation") else 0
        return guess * LOADING * weights + lora + draft

    def activations(self, guess: float, tokens: int, sequences: int) -> float:
        """The widest MLP's three intermediates and the residuals; then float32 copies of logits."""
        shape = self.shape
        width = 3 * shape.active_width / self.settings.tp + 4 * shape.hidden
        layers, logits = tokens * width * self.element, sequences * shape.vocabulary * 4
        vision = estimate(guess, VISION) if shape.has_vision else 0
        return between(guess, max(0.75 * layers, 2 * logits), 1.5 * layers + 10 * logits) + vision


@dataclass(frozen=True)
class Budget:
    pool: float  # for the KV cache; below zero when the rest does not fit
    needed: float  # of that, for the engine to start
    costs: dict[str, float] = field(default_factory=dict)  # beside the weights
    shortage: str = ""  # why it would not start


def lacking(pool: float, needed: float, purpose: str) -> str:
    if pool <= 0:
        return (
            f"the engine's share of the GPU is {gib(-pool)} short before any KV cache, "
            f"and {purpose} takes {gib(needed)}"
        )
    if pool < needed:
        return f"{gib(pool)} is left for the KV cache, and {purpose} takes {gib(needed)}"
    return ""
