"""A GEMM in Triton on AWQ's packed 4-bit weights with zero points."""

import triton
import triton.language as tl

from ..runtime.bench import Bench, Trial, dtype_named, measured
from .inputs import AWQ_GROUP, Awq, pack_awq

TILE_M, TILE_N, TILE_K = 32, 64, 64


@triton.jit
def _awq_kernel(
    x_ptr: tl.tensor,
    weight_ptr: tl.tensor,
    zeros_ptr: tl.tensor,
    scales_ptr: tl.tensor,
    out_ptr: tl.tensor,
    M: tl.tensor,
    N: tl.tensor,
    K: tl.tensor,
    GROUP: tl.constexpr,
    TILE_M: tl.constexpr,
    TILE_N: tl.constexpr,
    TILE_K: tl.constexpr,
) -> None:
    rows = tl.program_id(0) * TILE_M + tl.arange(0, TILE_M)
    columns = tl.program_id(1) * TILE_N + tl.arange(0, TILE_N)
    live = columns < N
    words = columns // 8
    # Even columns fill the low half of a word, and odd ones the high half.
    shifts = (columns % 8 // 2 + columns % 2 * 4) * 4
    total = tl.zeros((TILE_M, TILE_N), tl.float32)
    for first in range(0, K, TILE_K):
        inner = first + tl.arange(0, TILE_K)
        group = first // GROUP
        x = tl.load(x_ptr + rows[:, None] * K + inner[None, :], rows[:, None] < M, 0.0)
        packed = tl.load(weight_ptr + inner[:, None] * (N // 8) + words[None, :], live[None, :], 0)
        zeros = (tl.load(zeros_ptr + group * (N // 8) + words, live, 0) >> shifts) & 15
        scales = tl.load(scales_ptr + group * N + columns, live, 0.0).to(tl.float32)
        levels = ((packed >> shifts[None, :]) & 15) - zeros[None, :]
        total += tl.dot(x, (levels.to(tl.float32) * scales[None, :]).to(x.dtype))
    inside = (rows[:, None] < M) & live[None, :]
    tl.store(out_ptr + rows[:, None] * N + columns[None, :], total, inside)


@measured
def gemm(bench: Bench, dtype: str, tokens: int, k: int, n: int) -> Trial:
    x = bench.randn(tokens, k, dtype=dtype_named(dtype))
    layer = Awq.random(bench, k, n, x.dtype)
    out = bench.output((tokens, n), x.dtype)
    _awq_kernel[(triton.cdiv(tokens, TILE_M), triton.cdiv(n, TILE_N))](
        bench.put(x),
        bench.put(pack_awq(layer.levels)),
        bench.put(pack_awq(layer.zeros)),
        bench.put(layer.scales),
        out,
        tokens,
        n,
        k,
        GROUP=AWQ_GROUP,
        TILE_M=TILE_M,
        TILE_N=TILE_N,
        TILE_K=TILE_K,
        num_stages=2,
    )
    return Trial(out, lambda: layer.times(x))
