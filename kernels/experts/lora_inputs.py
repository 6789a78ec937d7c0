"""A batch in which sequences use different LoRA adapters, and its plain reference."""

from __future__ import annotations

from dataclasses import dataclass

import torch

from ..runtime.bench import Bench

RANK = 16
ADAPTERS = (2, 0, 1)  # of each sequence


@dataclass(frozen=True)
class Lora:
    """base + scale * x A^T B^T, with each token's own A and B."""

    x: torch.Tensor  # [tokens, k]
    a: torch.Tensor  # [adapters, rank, k]
    b: torch.Tensor  # [adapters, n, rank]
    base: torch.Tensor  # [tokens, n]
    lengths: list[int]
    scale: float = 0.5

    @classmethod
    def random(cls, bench: Bench, dtype: torch.dtype, lengths: list[int], k: int, n: int) -> Lora:
        return cls(
            x=bench.randn(sum(lengths), k, dtype=dtype),
            a=bench.randn(len(ADAPTERS), RANK, k, dtype=dtype, scale=k**-0.5),
            b=bench.randn(len(ADAPTERS), n, RANK, dtype=dtype, scale=0.5),
            base=bench.randn(sum(lengths), n, dtype=dtype),
            lengths=lengths,
        )

    @property
    def token_adapters(self) -> list[int]:
        return [a for a, length in zip(ADAPTERS, self.lengths, strict=True) for _ in range(length)]

    def reference(self) -> torch.Tensor:
        parts = zip(self.x.double().split(self.lengths), ADAPTERS, strict=True)
        deltas = [x @ self.a[at].double().t() @ self.b[at].double().t() for x, at in parts]
        return self.base.double() + self.scale * torch.cat(deltas)
