"""A GEMM in which each row has a weight matrix of its own group: an expert's, or an adapter's."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import triton
import triton.language as tl

from ..gemm.inputs import FP8_BLOCK
from ..runtime.bench import Bench

ROWS, COLUMNS = 16, 64


@triton.jit
def _grouped_kernel(
    x_ptr: tl.tensor,
    w_ptr: tl.tensor,
    out_ptr: tl.tensor,
    rows_ptr: tl.tensor,
    groups_ptr: tl.tensor,
    factor_ptr: tl.tensor,
    x_scale_ptr: tl.tensor,
    w_scale_ptr: tl.tensor,
    N: tl.tensor,
    K: tl.tensor,
    COPIES: tl.constexpr,  # rows of the output for each row of the input
    SCALED: tl.constexpr,
    ADD: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    rows = tl.load(rows_ptr + tl.program_id(0) * ROWS + tl.arange(0, ROWS))
    group = tl.load(groups_ptr + tl.program_id(0))
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    live, wanted, steps = rows >= 0, columns < N, K // STEP
    sources = rows // COPIES
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for step in range(steps):
        inner = step * STEP + tl.arange(0, STEP)
        x = tl.load(x_ptr + sources[:, None] * K + inner[None, :], live[:, None], 0.0)
        w_at = (group * N + columns[None, :]) * K + inner[:, None]
        product = tl.dot(x, tl.load(w_ptr + w_at, wanted[None, :], 0.0))
        if SCALED:
            x_scale = tl.load(x_scale_ptr + sources * steps + step, live, 0.0)
            scale_at = (group * N + columns) // STEP * steps + step
            product *= x_scale[:, None] * tl.load(w_scale_ptr + scale_at, wanted, 0.0)[None, :]
        total += product
    total *= tl.load(factor_ptr + rows, live, 0.0)[:, None]
    at, inside = out_ptr + rows[:, None] * N + columns[None, :], live[:, None] & wanted[None, :]
    if ADD:
        total += tl.load(at, inside, 0.0).to(tl.float32)
    tl.store(at, total, inside)


@dataclass(frozen=True)
class Tiles:
    """The output's rows, sorted by group and padded with -1, so that each tile has one group."""

    rows: torch.Tensor
    groups: torch.Tensor

    @classmethod
    def of(cls, bench: Bench, row_groups: Sequence[int]) -> "Tiles":
        rows: list[int] = []
        groups: list[int] = []
        for group in sorted(set(row_groups)):
            own = [row for row, its in enumerate(row_groups) if its == group]
            rows += own + [-1] * (-len(own) % ROWS)
            groups += [group] * -(-len(own) // ROWS)
        return cls(bench.integers(rows), bench.integers(groups))


def multiply(
    x: torch.Tensor,
    weights: torch.Tensor,
    out: torch.Tensor,
    tiles: Tiles,
    factors: torch.Tensor,
    scales: tuple[torch.Tensor, torch.Tensor] | None = None,
    add: bool = False,
) -> None:
    """`weights` is [groups, n, k]. With FP8 `scales`, n is of whole blocks."""
    _, n, k = weights.shape
    _grouped_kernel[(len(tiles.groups), triton.cdiv(n, COLUMNS))](
        x,
        weights,
        out,
        tiles.rows,
        tiles.groups,
        factors,
        *(scales or (factors, factors)),
        n,
        k,
        COPIES=len(out) // len(x),
        SCALED=scales is not None,
        ADD=add,
        ROWS=ROWS,
        COLUMNS=COLUMNS,
        STEP=FP8_BLOCK if scales else min(k, 64),
        num_stages=2,
    )
