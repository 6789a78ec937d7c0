"""Random attention problems on a paged cache, and their plain reference."""

from __future__ import annotations

import itertools
import random
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from ..runtime.bench import Bench

PAGE = 16
# What slots outside every sequence hold. Finite, because sound kernels load such slots and
# multiply them by zero; large, so that giving one any weight shows.
STALE = 64.0
# Queries are scaled so that a few keys dominate each softmax, as in a trained model.
QUERY_SCALE = 2.0


def offsets(lengths: Sequence[int]) -> list[int]:
    return [0, *itertools.accumulate(lengths)]


@dataclass(frozen=True)
class Paging:
    """Sequences scattered over the pages of a cache."""

    lengths: Sequence[int]
    pages: list[list[int]]

    @classmethod
    def scatter(cls, lengths: Sequence[int]) -> Paging:
        counts = [-(-length // PAGE) for length in lengths]
        order = list(range(1, sum(counts) + 1))  # page 0 stays stale, as padding
        random.Random(0).shuffle(order)
        return cls(lengths, [order[a:b] for a, b in itertools.pairwise(offsets(counts))])

    @property
    def table(self) -> list[list[int]]:
        width = max(map(len, self.pages))
        return [row + [0] * (width - len(row)) for row in self.pages]

    @property
    def slots(self) -> list[int]:
        """The cache slot of each token, one sequence after another."""
        return [
            pages[token // PAGE] * PAGE + token % PAGE
            for pages, length in zip(self.pages, self.lengths, strict=True)
            for token in range(length)
        ]

    def cache(self, tokens: torch.Tensor) -> torch.Tensor:
        """Lay [tokens, heads, dim] out as [pages, PAGE, heads, dim]."""
        count = sum(map(len, self.pages)) + 1
        cache = tokens.new_full((count * PAGE, *tokens.shape[1:]), STALE)
        cache[torch.tensor(self.slots)] = tokens
        return cache.view(count, PAGE, *tokens.shape[1:])


@dataclass(frozen=True)
class Attention:
    """Causal attention in which each sequence's queries are its last tokens."""

    q: torch.Tensor  # [queries, heads, dim]
    k: torch.Tensor  # [tokens, kv_heads, dim]
    v: torch.Tensor
    q_lengths: Sequence[int]
    paging: Paging
    scale: float
    tree: torch.Tensor | None = None  # which queries each query sees, in place of all before it

    @classmethod
    def gqa(
        cls,
        bench: Bench,
        dtype: torch.dtype,
        head_dim: int,
        heads: Sequence[int],
        lengths: Sequence[int],
        q_lengths: Sequence[int],
    ) -> Attention:
        q_heads, kv_heads = heads
        q = bench.randn(sum(q_lengths), q_heads, head_dim, dtype=dtype, scale=QUERY_SCALE)
        k, v = (bench.randn(sum(lengths), kv_heads, head_dim, dtype=dtype) for _ in "kv")
        return cls(q, k, v, q_lengths, Paging.scatter(lengths), head_dim**-0.5)

    @classmethod
    def mla(cls, bench: Bench, dtype: torch.dtype, heads: int, lengths: Sequence[int]) -> Attention:
        """DeepSeek's absorbed form: one 576-wide key, whose first 512 are also the value."""
        q = bench.randn(len(lengths), heads, 576, dtype=dtype)
        k = bench.randn(sum(lengths), 1, 576, dtype=dtype)
        return cls(q, k, k[..., :512], [1] * len(lengths), Paging.scatter(lengths), 192**-0.5)

    @property
    def output_shape(self) -> tuple[int, ...]:
        return (*self.q.shape[:2], self.v.shape[-1])

    def reference(self) -> torch.Tensor:
        group = self.q.shape[1] // self.k.shape[1]
        queries = self.q.double().split(list(self.q_lengths))
        keys, values = (t.double().split(list(self.paging.lengths)) for t in (self.k, self.v))
        outputs = []
        for q, k, v in zip(queries, keys, values, strict=True):
            scores = torch.einsum("qhgd,khd->hgqk", q.unflatten(1, (-1, group)), k) * self.scale
            visible = torch.ones(len(q), len(k), dtype=torch.bool).tril(len(k) - len(q))
            if self.tree is not None:
                visible[:, -len(q) :] = self.tree
            weights = scores.masked_fill(~visible, -torch.inf).softmax(-1)
            outputs.append(torch.einsum("hgqk,khd->qhgd", weights, v).flatten(1, 2))
        return torch.cat(outputs)
