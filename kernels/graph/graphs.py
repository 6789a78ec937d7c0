"""A decode step, captured once and replayed on inputs that it has not seen."""

from __future__ import annotations

import dataclasses

import torch

from ..attention import decode
from ..attention.inputs import QUERY_SCALE, Attention
from ..runtime.bench import Bench, Trial, measured
from . import capturing

HEAD_DIM, HEADS, LENGTHS = 128, (8, 2), (1, 37, 83)
WIDTH = HEADS[0] * HEAD_DIM


@measured
def replay(bench: Bench, against: str) -> Trial:
    """Triton's attention, then cuBLAS and an elementwise kernel, with a temporary between them."""
    problem = Attention.gqa(bench, torch.float16, HEAD_DIM, HEADS, LENGTHS, [1] * len(LENGTHS))
    weight = bench.randn(WIDTH, WIDTH, dtype=torch.float16, scale=WIDTH**-0.5)
    attend, q, attended = decode.prepare(bench, problem)
    projection, out = bench.put(weight), bench.output((len(LENGTHS), WIDTH), torch.float16)

    def step() -> None:
        attend()
        torch.mul(attended.flatten(1) @ projection.t(), 0.5, out=out)

    again = capturing.capture(step)
    for _ in range(2):
        fresh = bench.randn(*q.shape, dtype=q.dtype, scale=QUERY_SCALE)
        q.copy_(fresh)
        out.fill_(torch.nan)
        again()
    replayed = out.clone()
    if against == "eager":
        step()
        return Trial(replayed, lambda: out.cpu().double())
    latest = dataclasses.replace(problem, q=fresh)
    return Trial(replayed, lambda: latest.reference().flatten(1) @ weight.double().t() * 0.5)
