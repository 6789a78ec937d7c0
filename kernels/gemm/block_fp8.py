"""DeepSeek's FP8 GEMM in Triton: 1 x 128 scales for activations, 128 x 128 for weights."""

import triton
import triton.language as tl

from ..runtime.bench import Bench, Trial, dtype_named, measured
from .inputs import FP8_BLOCK, Fp8

TILE = 64


@triton.jit
def _block_fp8_kernel(
    x_ptr: tl.tensor,
    w_ptr: tl.tensor,
    x_scale_ptr: tl.tensor,
    w_scale_ptr: tl.tensor,
    out_ptr: tl.tensor,
    M: tl.tensor,
    N: tl.tensor,
    K: tl.tensor,
    BLOCK: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)
    blocks = K // BLOCK
    total = tl.zeros((TILE, TILE), tl.float32)
    for block in range(blocks):
        inner = block * BLOCK + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + rows[:, None] * K + inner[None, :], rows[:, None] < M, 0.0)
        w = tl.load(w_ptr + columns[None, :] * K + inner[:, None], columns[None, :] < N, 0.0)
        x_scale = tl.load(x_scale_ptr + rows * blocks + block, rows < M, 0.0)
        w_scale = tl.load(w_scale_ptr + columns // BLOCK * blocks + block, columns < N, 0.0)
        total += tl.dot(x, w) * x_scale[:, None] * w_scale[None, :]
    inside = (rows[:, None] < M) & (columns[None, :] < N)
    tl.store(out_ptr + rows[:, None] * N + columns[None, :], total, inside)


def operands(bench: Bench, tokens: int, k: int, n: int) -> tuple[Fp8, Fp8]:
    x = Fp8.random(bench, tokens, k, (1, FP8_BLOCK))
    return x, Fp8.random(bench, n, k, (FP8_BLOCK, FP8_BLOCK))


@measured
def gemm(bench: Bench, dtype: str, tokens: int, k: int, n: int) -> Trial:
    x, weight = operands(bench, tokens, k, n)
    out = bench.output((tokens, n), dtype_named(dtype))
    _block_fp8_kernel[(triton.cdiv(tokens, TILE), triton.cdiv(n, TILE))](
        bench.put(x.values),
        bench.put(weight.values),
        bench.put(x.scales),
        bench.put(weight.scales),
        out,
        tokens,
        n,
        k,
        BLOCK=FP8_BLOCK,
        TILE=TILE,
        num_stages=3,
    )
    return Trial(out, lambda: x.exact() @ weight.exact().t())
