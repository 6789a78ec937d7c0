"""torch's own attention, with whichever backend it picks."""

import torch

from ..runtime.bench import Bench, Trial, dtype_named, measured
from .inputs import Attention


@measured
def causal(bench: Bench, dtype: str, heads: list[int], length: int) -> Trial:
    problem = Attention.gqa(bench, dtype_named(dtype), 128, heads, [length], [length])
    k, v = (t.repeat_interleave(heads[0] // heads[1], 1) for t in (problem.k, problem.v))
    q, k, v = (bench.put(t).unsqueeze(0).transpose(1, 2) for t in (problem.q, k, v))
    out = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
    return Trial(out.squeeze(0).transpose(0, 1), problem.reference)
