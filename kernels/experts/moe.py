"""Routed experts as one grouped GEMM, in 16 bits and in block FP8."""

from __future__ import annotations

import random
from collections.abc import Callable

import torch

from ..gemm.inputs import FP8_BLOCK, Fp8
from ..runtime.bench import Bench, Trial, dtype_named, measured
from . import grouped

EXPERTS, TOP_K = 8, 2
CHOSEN = (1, 2, 4, 5, 6)  # so that the first, the last and one between get no token


def _route(
    bench: Bench,
    dtype: torch.dtype,
    operands: tuple[torch.Tensor, torch.Tensor],
    scales: tuple[torch.Tensor, torch.Tensor] | None,
    exact: Callable[[], tuple[torch.Tensor, torch.Tensor]],
) -> Trial:
    """The weights are [EXPERTS * n, k]. The output has a row for each token and choice."""
    x, weights = operands
    chooser = random.Random(0)
    experts = [expert for _ in range(len(x)) for expert in chooser.sample(CHOSEN, TOP_K)]
    gates = 0.25 + torch.rand(len(experts), device=bench.source)
    out = bench.output((len(experts), len(weights) // EXPERTS), dtype)
    grouped.multiply(
        bench.put(x),
        bench.put(weights).view(EXPERTS, -1, x.shape[1]),
        out,
        grouped.Tiles.of(bench, experts),
        bench.put(gates),
        (bench.put(scales[0]), bench.put(scales[1])) if scales else None,
    )

    def reference() -> torch.Tensor:
        tokens, every = exact()
        by_expert = (tokens @ every.t()).unflatten(1, (EXPERTS, -1))
        rows = [by_expert[row // TOP_K, expert] for row, expert in enumerate(experts)]
        return torch.stack(rows) * gates.double()[:, None]

    return Trial(out, reference)


@measured
def plain(bench: Bench, dtype: str, tokens: int, k: int, n: int) -> Trial:
    x = bench.randn(tokens, k, dtype=dtype_named(dtype))
    weights = bench.randn(EXPERTS * n, k, dtype=x.dtype, scale=k**-0.5)
    return _route(bench, x.dtype, (x, weights), None, lambda: (x.double(), weights.double()))


@measured
def block_fp8(bench: Bench, dtype: str, tokens: int, k: int, n: int) -> Trial:
    x = Fp8.random(bench, tokens, k, (1, FP8_BLOCK))
    weights = Fp8.random(bench, EXPERTS * n, k, (FP8_BLOCK, FP8_BLOCK))
    values, scales = (x.values, weights.values), (x.scales, weights.scales)
    return _route(bench, dtype_named(dtype), values, scales, lambda: (x.exact(), weights.exact()))
