"""Split-KV decode from a paged cache, in Triton: grouped-query attention and MLA."""

import dataclasses
from collections.abc import Callable

import torch
import triton
import triton.language as tl

from ..runtime.bench import Bench, Trial, dtype_named, measured
from .inputs import PAGE, Attention

SPLITS = 4
K_SCALE, V_SCALE = 0.5, 2.0  # of an FP8 cache. Powers of two, so that the reference is exact.
BLOCK_HEADS = 16  # the fewest rows that tl.dot takes


@triton.jit
def _partial_kernel(
    q_ptr: tl.tensor,
    k_ptr: tl.tensor,
    v_ptr: tl.tensor,
    table_ptr: tl.tensor,
    lengths_ptr: tl.tensor,
    partial_ptr: tl.tensor,
    log_mass_ptr: tl.tensor,
    table_width: tl.tensor,
    scale: tl.tensor,
    v_scale: tl.tensor,
    GROUP: tl.constexpr,
    KV_HEADS: tl.constexpr,
    DIM: tl.constexpr,
    KEY_DIM: tl.constexpr,  # wider than DIM in MLA, where a key's first DIM are its value
    PAGE: tl.constexpr,
    SPLITS: tl.constexpr,
    BLOCK_HEADS: tl.constexpr,
    BLOCK_KV: tl.constexpr,
) -> None:
    sequence, split = tl.program_id(0), tl.program_id(2)
    tiles = (GROUP + BLOCK_HEADS - 1) // BLOCK_HEADS
    kv_head = tl.program_id(1) // tiles
    members = tl.program_id(1) % tiles * BLOCK_HEADS + tl.arange(0, BLOCK_HEADS)
    live = members < GROUP
    heads = (sequence * KV_HEADS + kv_head) * GROUP + members
    dims = tl.arange(0, DIM)

    length = tl.load(lengths_ptr + sequence)
    share = (length + SPLITS - 1) // SPLITS
    end = tl.minimum(length, (split + 1) * share)
    peak = tl.full((BLOCK_HEADS,), float("-inf"), tl.float32)
    mass = tl.zeros((BLOCK_HEADS,), tl.float32)
    total = tl.zeros((BLOCK_HEADS, DIM), tl.float32)
    for first in range(split * share, end, BLOCK_KV):
        tokens = first + tl.arange(0, BLOCK_KV)
        valid = tokens < end
        pages = tl.load(table_ptr + sequence * table_width + tokens // PAGE, mask=valid, other=0)
        rows = ((pages * PAGE + tokens % PAGE) * KV_HEADS + kv_head)[:, None] * KEY_DIM
        scores = tl.zeros((BLOCK_HEADS, BLOCK_KV), tl.float32)
        for part in range(0, KEY_DIM, 64):  # all 576 at once would not fit Turing's shared memory
            span = part + tl.arange(0, 64)[None, :]
            q = tl.load(q_ptr + heads[:, None] * KEY_DIM + span, mask=live[:, None], other=0.0)
            k = tl.load(k_ptr + rows + span, mask=valid[:, None], other=0.0)
            scores += tl.dot(q, tl.trans(k.to(q.dtype)))
        v = tl.load(v_ptr + rows + dims[None, :], mask=valid[:, None], other=0.0)
        v = v.to(q_ptr.dtype.element_ty)
        scores = tl.where(valid[None, :], scores * scale, float("-inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights = tl.exp(scores - new_peak[:, None])
        decay = tl.exp(peak - new_peak)
        mass = mass * decay + tl.sum(weights, 1)
        total = total * decay[:, None] + tl.dot(weights.to(v.dtype), v)
        peak = new_peak

    # A split with no tokens gives zeros, and a log mass of -inf from its peak.
    mass = tl.where(mass > 0, mass, 1.0)
    at = heads * SPLITS + split
    total *= v_scale / mass[:, None]
    tl.store(partial_ptr + at[:, None] * DIM + dims[None, :], total, live[:, None])
    tl.store(log_mass_ptr + at, peak + tl.log(mass), live)


@triton.jit
def _merge_kernel(
    partial_ptr: tl.tensor,
    log_mass_ptr: tl.tensor,
    out_ptr: tl.tensor,
    DIM: tl.constexpr,
    SPLITS: tl.constexpr,
) -> None:
    at = tl.program_id(0) * SPLITS + tl.arange(0, SPLITS)
    dims = tl.arange(0, DIM)
    log_mass = tl.load(log_mass_ptr + at)
    shares = tl.exp(log_mass - tl.max(log_mass, 0))
    partial = tl.load(partial_ptr + at[:, None] * DIM + dims[None, :])
    merged = tl.sum(partial * shares[:, None], 0) / tl.sum(shares, 0)
    tl.store(out_ptr + tl.program_id(0) * DIM + dims, merged)


def prepare(
    bench: Bench, problem: Attention, stored: torch.dtype | None = None
) -> tuple[Callable[[], None], torch.Tensor, torch.Tensor]:
    """A launch that allocates nothing, with its queries and its output."""
    batch, heads, dim = problem.output_shape
    _, kv_heads, key_dim = problem.k.shape
    group, table = heads // kv_heads, problem.paging.table
    k_scale, v_scale = (K_SCALE, V_SCALE) if stored else (1.0, 1.0)

    def cache(tokens: torch.Tensor, scale: float) -> torch.Tensor:
        laid_out = problem.paging.cache(tokens)
        return bench.put((laid_out / scale).to(stored) if stored else laid_out)

    q, keys = bench.put(problem.q), cache(problem.k, k_scale)
    values = keys if key_dim > dim else cache(problem.v, v_scale)
    paging = (bench.integers(table), bench.integers(problem.paging.lengths))
    partial = bench.output((batch, heads, SPLITS, dim), torch.float32)
    log_mass = bench.output((batch, heads, SPLITS), torch.float32)
    out = bench.output(problem.output_shape, problem.q.dtype)

    def launch() -> None:
        _partial_kernel[(batch, kv_heads * triton.cdiv(group, BLOCK_HEADS), SPLITS)](
            q,
            keys,
            values,
            *paging,
            partial,
            log_mass,
            len(table[0]),
            problem.scale * k_scale,
            v_scale,
            GROUP=group,
            KV_HEADS=kv_heads,
            DIM=dim,
            KEY_DIM=key_dim,
            PAGE=PAGE,
            SPLITS=SPLITS,
            BLOCK_HEADS=BLOCK_HEADS,
            BLOCK_KV=16 if dim > 128 else 32,
            num_stages=1 if key_dim > dim else 2,
        )
        _merge_kernel[(batch * heads,)](partial, log_mass, out, DIM=dim, SPLITS=SPLITS)

    return launch, q, out


def _decode(bench: Bench, problem: Attention, stored: torch.dtype | None = None) -> Trial:
    launch, _, out = prepare(bench, problem, stored)
    launch()
    return Trial(out, problem.reference)


@measured
def paged(bench: Bench, dtype: str, head_dim: int, heads: list[int], lengths: list[int]) -> Trial:
    queries = [1] * len(lengths)
    return _decode(
        bench, Attention.gqa(bench, dtype_named(dtype), head_dim, heads, lengths, queries)
    )


@measured
def mla(bench: Bench, dtype: str, heads: int, lengths: list[int]) -> Trial:
    return _decode(bench, Attention.mla(bench, dtype_named(dtype), heads, lengths))


@measured
def from_fp8(
    bench: Bench, form: str, dtype: str, head_dim: int, heads: list[int], lengths: list[int]
) -> Trial:
    """The reference takes the rounded keys and values, so quantisation costs nothing."""
    stored, queries = bench.fp8(form), [1] * len(lengths)
    problem = Attention.gqa(bench, dtype_named(dtype), head_dim, heads, lengths, queries)
    k, v = (tokens.to(stored).to(tokens.dtype) for tokens in (problem.k, problem.v))
    return _decode(bench, dataclasses.replace(problem, k=k * K_SCALE, v=v * V_SCALE), stored)
