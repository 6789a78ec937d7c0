"""The GEMMs that engines leave to torch, and so to cuBLAS and CUTLASS."""

from __future__ import annotations

import torch

from ..runtime.bench import Bench, Trial, dtype_named, measured
from ..runtime.probe import Skip
from .inputs import Fp8


@measured
def plain(bench: Bench, dtype: str, tokens: int, k: int, n: int) -> Trial:
    x = bench.randn(tokens, k, dtype=dtype_named(dtype))
    weight = bench.randn(n, k, dtype=x.dtype, scale=k**-0.5)
    out = bench.output((tokens, n), x.dtype)
    torch.mm(bench.put(x), bench.put(weight).t(), out=out)
    return Trial(out, lambda: x.double() @ weight.double().t())


@measured
def scaled(bench: Bench, scaling: str, tokens: int, k: int, n: int) -> Trial:
    per_row = scaling == "row"
    x = Fp8.random(bench, tokens, k, (1 if per_row else tokens, k))
    weight = Fp8.random(bench, n, k, (1 if per_row else n, k))
    out = bench.output((tokens, n), torch.bfloat16)  # the one output type that per-row always takes
    x_scale = x.scales if per_row else x.scales.reshape(1)
    weight_scale = weight.scales.reshape(1, n) if per_row else weight.scales.reshape(1)
    try:
        torch._scaled_mm(
            bench.put(x.values),
            bench.put(weight.values).t(),  # the second operand must be column-major
            scale_a=bench.put(x_scale),
            scale_b=bench.put(weight_scale),
            out_dtype=out.dtype,
            out=out,
        )
    except (RuntimeError, TypeError) as error:
        if bench.place.on_device and isinstance(error, RuntimeError):
            raise
        first_line = str(error).splitlines()[0][:120]
        raise Skip(f"this torch has no such _scaled_mm here: {first_line}") from None
    return Trial(out, lambda: x.exact() @ weight.exact().t())
