"""LoRA's shrink and expand, called as custom ops, as engines call theirs."""

import torch

from ..runtime.bench import Bench, Trial, dtype_named, measured
from . import grouped
from .lora_inputs import RANK, Lora

ARGUMENTS = "Tensor x, Tensor weights, Tensor(a!) out, Tensor rows, Tensor groups, Tensor factors"
_library = torch.library.Library("gpuconform_lora", "DEF")


def _register(name: str, add: bool) -> None:
    def run(*tensors: torch.Tensor) -> None:
        x, weights, out, rows, groups, factors = tensors
        grouped.multiply(x, weights, out, grouped.Tiles(rows, groups), factors, add=add)

    _library.define(f"{name}({ARGUMENTS}) -> ()")
    # For every device, so that a compile-only target's meta tensors reach the kernel too.
    _library.impl(name, run, "CompositeExplicitAutograd")


_register("shrink", add=False)
_register("expand", add=True)


@measured
def apply(bench: Bench, dtype: str, lengths: list[int], k: int, n: int) -> Trial:
    problem = Lora.random(bench, dtype_named(dtype), lengths, k, n)
    tokens, tiles = sum(lengths), grouped.Tiles.of(bench, problem.token_adapters)
    narrow, out = bench.output((tokens, RANK), problem.x.dtype), bench.put(problem.base)
    scale, one = (bench.put(torch.full((tokens,), value)) for value in (problem.scale, 1.0))
    ops = torch.ops.gpuconform_lora
    ops.shrink(bench.put(problem.x), bench.put(problem.a), narrow, tiles.rows, tiles.groups, scale)
    ops.expand(narrow, bench.put(problem.b), out, tiles.rows, tiles.groups, one)
    return Trial(out, problem.reference)
