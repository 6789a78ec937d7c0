"""Verifying a tree of draft tokens: each sees the context, its ancestors and itself."""

import dataclasses

import torch
import triton
import triton.language as tl

from ..runtime.bench import Bench, Trial, dtype_named, measured
from .inputs import Attention, offsets

PARENTS = (-1, 0, 0, 1, 1, 2, 3)  # of each draft token


@triton.jit
def _tree_kernel(
    q_ptr: tl.tensor,
    k_ptr: tl.tensor,
    v_ptr: tl.tensor,
    out_ptr: tl.tensor,
    slots_ptr: tl.tensor,
    starts_ptr: tl.tensor,
    mask_ptr: tl.tensor,
    scale: tl.tensor,
    DRAFTS: tl.constexpr,
    Q_HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    DIM: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    sequence, head = tl.program_id(0), tl.program_id(1)
    start = tl.load(starts_ptr + sequence)
    length = tl.load(starts_ptr + sequence + 1) - start
    rows, dims = tl.arange(0, BLOCK)[:, None], tl.arange(0, DIM)[None, :]
    q_at = ((sequence * DRAFTS + rows) * Q_HEADS + head) * DIM + dims
    q = tl.load(q_ptr + q_at, rows < DRAFTS, 0.0)
    peak = tl.full((BLOCK,), float("-inf"), tl.float32)
    mass = tl.zeros((BLOCK,), tl.float32)
    total = tl.zeros((BLOCK, DIM), tl.float32)
    for first in range(0, length, BLOCK):
        tokens = first + tl.arange(0, BLOCK)
        valid = tokens < length
        slots = tl.load(slots_ptr + start + tokens, valid, 0)
        kv_at = (slots[:, None] * KV_HEADS + head // (Q_HEADS // KV_HEADS)) * DIM + dims
        draft = (tokens - (length - DRAFTS))[None, :]
        in_tree = (rows < DRAFTS) & (draft >= 0) & valid[None, :]
        seen = tl.load(mask_ptr + rows * DRAFTS + draft, in_tree, 1) != 0
        scores = tl.dot(q, tl.trans(tl.load(k_ptr + kv_at))) * scale
        scores = tl.where(seen & valid[None, :], scores, float("-inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights = tl.exp(scores - new_peak[:, None])
        decay = tl.exp(peak - new_peak)
        mass = mass * decay + tl.sum(weights, 1)
        total = total * decay[:, None] + tl.dot(weights.to(q.dtype), tl.load(v_ptr + kv_at))
        peak = new_peak
    tl.store(out_ptr + q_at, total / mass[:, None], rows < DRAFTS)


def ancestry() -> torch.Tensor:
    seen = torch.eye(len(PARENTS), dtype=torch.bool)
    for token, parent in enumerate(PARENTS):
        if parent >= 0:
            seen[token] |= seen[parent]
    return seen


@measured
def verify(bench: Bench, dtype: str, head_dim: int, heads: list[int], lengths: list[int]) -> Trial:
    """`lengths` are of the contexts."""
    drafts = [len(PARENTS)] * len(lengths)
    whole = [length + len(PARENTS) for length in lengths]
    problem = Attention.gqa(bench, dtype_named(dtype), head_dim, heads, whole, drafts)
    out = bench.output(problem.output_shape, problem.q.dtype)
    _tree_kernel[(len(lengths), heads[0])](
        bench.put(problem.q),
        bench.put(problem.paging.cache(problem.k)),
        bench.put(problem.paging.cache(problem.v)),
        out,
        bench.integers(problem.paging.slots),
        bench.integers(offsets(whole)),
        bench.put(ancestry().int()),
        problem.scale,
        DRAFTS=len(PARENTS),
        Q_HEADS=heads[0],
        KV_HEADS=heads[1],
        DIM=head_dim,
        BLOCK=16,
        num_stages=2,
    )
    return Trial(out, dataclasses.replace(problem, tree=ancestry()).reference)
