"""Calls that SGLang took over from vLLM, and that both still make alike."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from ..gemm.inputs import AWQ_GROUP, FP8_BLOCK
from ..runtime.bench import Trial
from ..runtime.probe import call, entry_point
from .calling import by_name, first_of
from .problems import Work, fp8_trial


def block_fp8(work: Work, matmul: Callable[..., Any]) -> Trial:
    x, weight = work.block_fp8()
    tensors = map(work.bench.put, (x.values, weight.values, x.scales, weight.scales))
    return fp8_trial(call(matmul, *tensors, [FP8_BLOCK, FP8_BLOCK], work.dtype), x, weight)


def row_fp8(work: Work, matmul: Callable[..., Any]) -> Trial:
    x, weight = work.row_fp8()
    a, b, a_scales, b_scales = map(
        work.bench.put, (x.values, weight.values, x.scales, weight.scales)
    )
    return fp8_trial(call(matmul, a, b.t(), a_scales, b_scales, work.dtype), x, weight)


def marlin(work: Work, utilities: str, repack: Callable[..., Any], uint4: Any) -> Trial:
    """Convert an AWQ checkpoint's layer with the engine's own helpers, as it does when loading."""
    layer, device = work.awq(), work.bench.device
    permute = entry_point(utilities, "marlin_permute_scales")
    zero_points = entry_point(utilities, "awq_to_marlin_zero_points")
    linear = first_of(
        f"{utilities}:apply_awq_marlin_linear", f"{utilities}:apply_gptq_marlin_linear"
    )
    no_order = torch.empty(0, dtype=torch.int32, device=device)
    output = by_name(
        linear,
        input=layer.x,
        weight=call(repack, layer.weight, size_k=layer.k, size_n=layer.n, num_bits=4),
        weight_scale=call(permute, layer.scales, layer.k, layer.n, AWQ_GROUP),
        weight_zp=call(zero_points, layer.zeros, layer.k // AWQ_GROUP, layer.n, 4),
        g_idx=no_order,
        g_idx_sort_indices=no_order,
        # Locks: old releases want 16 for each 64 columns, and new ones one for each SM.
        workspace=torch.zeros(max(4096, layer.n // 64 * 16), dtype=torch.int32, device=device),
        is_k_full=True,
        quant_type=uint4,
        wtype=uint4,
        output_size_per_partition=layer.n,
        input_size_per_partition=layer.k,
    )
    return Trial(output, layer.reference)


def flash_attention(work: Work, with_kvcache: Callable[..., Any]) -> Trial:
    """FlashAttention 3 as sgl_kernel has it."""
    paged = work.attention()
    output = call(
        with_kvcache,
        q=paged.q,
        k_cache=paged.k,
        v_cache=paged.v,
        page_table=paged.table,
        cache_seqlens=paged.lengths,
        cu_seqlens_q=paged.q_starts,
        cu_seqlens_k_new=paged.kv_starts,
        max_seqlen_q=paged.longest_q,
        softmax_scale=paged.scale,
        causal=True,
    )
    return paged.trial(output)


def quantisation_refusal(module: str, method: str, capability: int | None) -> str:
    if capability is None:
        known = method in entry_point(module, "QUANTIZATION_METHODS")
        return "" if known else f"it has no quantisation method {method}"
    floor = entry_point(module, "get_quantization_config")(method).get_min_capability()
    return f"{method} needs sm_{floor}" if capability < floor else ""
