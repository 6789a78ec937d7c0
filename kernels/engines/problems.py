"""Our suites' inputs and references, laid out on the target as engines' kernels take them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch

from ..attention.inputs import Attention, offsets
from ..experts.lora_inputs import Lora
from ..gemm.block_fp8 import operands
from ..gemm.inputs import Awq, Fp8, pack_awq
from ..runtime.bench import Bench, Trial


@dataclass(frozen=True)
class Work:
    """One batch: a decode step, or a prefill that continues sequences from a prefix cache."""

    bench: Bench
    dtype: torch.dtype
    is_decode: bool
    head_dim: int = 128
    heads: tuple[int, int] = (32, 8)
    layer: tuple[int, int] = (5120, 1024)  # K and N

    def at_sizes_of(self, model: dict[str, Any]) -> Work:
        """In whole tiles, since engines pad or switch kernels for other sizes of a layer."""
        k = max(256, model["layer"]["k"] // 256 * 256)
        n = max(256, min(model["layer"]["n"], 2**27 // k) // 256 * 256)
        queries, keys = model["heads"]
        heads = (queries // keys * keys, keys)
        return replace(self, head_dim=model["head_dim"], heads=heads, layer=(k, n))

    @property
    def _small(self) -> bool:
        return self.bench.place.kind == "interpreter"

    @property
    def _lengths(self) -> list[int]:
        return [1, 37, 83 if self._small else 515]

    @property
    def queries(self) -> list[int]:
        return [1 if self.is_decode else length - length // 2 for length in self._lengths]

    @property
    def _layer(self) -> tuple[int, int]:
        return (256, 256) if self._small else self.layer

    def attention(self) -> Paged:
        heads = (8, 2) if self._small else self.heads
        problem = Attention.gqa(
            self.bench, self.dtype, self.head_dim, heads, self._lengths, self.queries
        )
        return Paged(self.bench, problem)

    def mla(self) -> Paged:
        return Paged(self.bench, Attention.mla(self.bench, self.dtype, 16, self._lengths))

    def awq(self) -> PackedAwq:
        k, n = self._layer
        x = self.bench.randn(sum(self.queries), k, dtype=self.dtype)
        return PackedAwq(self.bench, x, Awq.random(self.bench, k, n, self.dtype))

    def block_fp8(self) -> tuple[Fp8, Fp8]:
        return operands(self.bench, sum(self.queries), *self._layer)

    def row_fp8(self) -> tuple[Fp8, Fp8]:
        k, n = self._layer
        x = Fp8.random(self.bench, sum(self.queries), k, (1, k))
        return x, Fp8.random(self.bench, n, k, (1, k))

    def lora(self) -> Lora:
        return Lora.random(self.bench, self.dtype, self.queries, *self._layer)


def fp8_trial(output: torch.Tensor, x: Fp8, weight: Fp8) -> Trial:
    return Trial(output, lambda: x.exact() @ weight.exact().t())


class PackedAwq:
    def __init__(self, bench: Bench, x: torch.Tensor, layer: Awq) -> None:
        self.k, self.n = layer.levels.shape
        self.x, self.scales = bench.put(x), bench.put(layer.scales)
        self.weight, self.zeros = (bench.put(pack_awq(t)) for t in (layer.levels, layer.zeros))
        self.reference = lambda: layer.times(x)


class Paged:
    def __init__(self, bench: Bench, problem: Attention) -> None:
        self.bench, self.problem, self.scale = bench, problem, problem.scale
        paging = problem.paging
        self.q = bench.put(problem.q)
        self.k = bench.put(paging.cache(problem.k))
        self.is_mla = problem.v.shape[-1] < problem.k.shape[-1]
        width = problem.v.shape[-1]
        self.v = self.k.narrow(-1, 0, width) if self.is_mla else bench.put(paging.cache(problem.v))
        self.out = bench.output(problem.output_shape, problem.q.dtype)
        self.table = bench.integers(paging.table)
        self.lengths = bench.integers(paging.lengths)
        self.q_starts = bench.integers(offsets(problem.q_lengths))
        self.kv_starts = bench.integers(offsets(paging.lengths))
        self.slots = bench.integers(paging.slots)
        self.longest_q, self.longest_kv = max(problem.q_lengths), max(paging.lengths)

    @cached_property
    def prefixes(self) -> list[int]:
        """How many tokens of each sequence were cached before this batch."""
        pairs = zip(self.problem.paging.lengths, self.problem.q_lengths, strict=True)
        return [length - queries for length, queries in pairs]

    def tokens(self, cached: bool) -> list[int]:
        """The positions, among all the batch's tokens, of the cached ones or of the new ones."""
        starts = offsets(self.problem.paging.lengths)
        spans = zip(starts, self.prefixes, starts[1:], strict=False)
        return [t for a, n, z in spans for t in (range(a, a + n) if cached else range(a + n, z))]

    def new(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.bench.put(tokens[torch.tensor(self.tokens(cached=False))])

    def scratch(self, *trailing: int) -> torch.Tensor:
        """Room for the partial results of a split-KV decode."""
        return torch.zeros(*self.q.shape[:2], *trailing, device=self.bench.device)

    def trial(self, output: torch.Tensor | None = None) -> Trial:
        return Trial(self.out if output is None else output, self.problem.reference)
