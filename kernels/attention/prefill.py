"""Causal prefill over sequences of different lengths, in Triton."""

import triton
import triton.language as tl

from ..runtime.bench import Bench, Trial, dtype_named, measured
from .inputs import Attention, offsets


@triton.jit
def _prefill_kernel(
    q_ptr: tl.tensor,
    k_ptr: tl.tensor,
    v_ptr: tl.tensor,
    out_ptr: tl.tensor,
    starts_ptr: tl.tensor,
    scale: tl.tensor,
    Q_HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    DIM: tl.constexpr,
    BLOCK_Q: tl.constexpr,
    BLOCK_KV: tl.constexpr,
) -> None:
    tile, head, sequence = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    start = tl.load(starts_ptr + sequence)
    length = tl.load(starts_ptr + sequence + 1) - start
    if tile * BLOCK_Q >= length:
        return
    kv_head = head // (Q_HEADS // KV_HEADS)
    rows = tile * BLOCK_Q + tl.arange(0, BLOCK_Q)
    dims = tl.arange(0, DIM)
    q_at = ((start + rows[:, None]) * Q_HEADS + head) * DIM + dims[None, :]
    q = tl.load(q_ptr + q_at, mask=rows[:, None] < length, other=0.0)

    # Online softmax over the keys up to this tile's last row.
    peak = tl.full((BLOCK_Q,), float("-inf"), tl.float32)
    mass = tl.zeros((BLOCK_Q,), tl.float32)
    total = tl.zeros((BLOCK_Q, DIM), tl.float32)
    for first in range(0, tl.minimum(length, (tile + 1) * BLOCK_Q), BLOCK_KV):
        columns = first + tl.arange(0, BLOCK_KV)
        kv_at = ((start + columns[:, None]) * KV_HEADS + kv_head) * DIM + dims[None, :]
        k = tl.load(k_ptr + kv_at, mask=columns[:, None] < length, other=0.0)
        v = tl.load(v_ptr + kv_at, mask=columns[:, None] < length, other=0.0)
        scores = tl.dot(q, tl.trans(k)) * scale
        scores = tl.where(columns[None, :] <= rows[:, None], scores, float("-inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights = tl.exp(scores - new_peak[:, None])
        decay = tl.exp(peak - new_peak)
        mass = mass * decay + tl.sum(weights, 1)
        total = total * decay[:, None] + tl.dot(weights.to(v.dtype), v)
        peak = new_peak
    tl.store(out_ptr + q_at, (total / mass[:, None]).to(q.dtype), mask=rows[:, None] < length)


@measured
def causal(bench: Bench, dtype: str, head_dim: int, heads: list[int], lengths: list[int]) -> Trial:
    problem = Attention.gqa(bench, dtype_named(dtype), head_dim, heads, lengths, lengths)
    out = bench.output(problem.output_shape, problem.q.dtype)
    # 64 rows reach Hopper's and Blackwell's wide tensor-core instructions. Others have less room.
    small = (bench.place.capability or 80) < 80 or bool(bench.place.gfx)
    block_q, block_kv = (16, 16) if small else (64, 32)
    _prefill_kernel[(triton.cdiv(max(lengths), block_q), heads[0], len(lengths))](
        bench.put(problem.q),
        bench.put(problem.k),
        bench.put(problem.v),
        out,
        bench.integers(offsets(lengths)),
        problem.scale,
        Q_HEADS=heads[0],
        KV_HEADS=heads[1],
        DIM=head_dim,
        BLOCK_Q=block_q,
        BLOCK_KV=block_kv,
        num_stages=2,
    )
    return Trial(out, problem.reference)
