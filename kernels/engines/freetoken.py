"""FreeToken's own kernels, JIT and parser."""

from __future__ import annotations

import argparse
from typing import Any

from ..runtime.bench import Trial
from ..runtime.probe import Place, call, entry_point
from . import shared
from .calling import by_name, caught_parser, describing
from .problems import Work, fp8_trial

TRITON = "freetoken.kernel.triton"
SPLITS = 8
SERVER = ["freetoken.server.api_server:run_api_server"]
IMPORTED = [["freetoken.server.args:parse_args"], ["freetoken.engine.engine:Engine"]]


def triton_attn(work: Work) -> Trial:
    bench, paged = work.bench, work.attention()
    step = "decode" if work.is_decode else "extend"
    function = entry_point(f"{TRITON}.attention", f"{step}_paged_attention")
    with describing(bench.place):
        by_name(
            function,
            q=paged.q,
            k_cache=paged.k.flatten(0, 1),
            v_cache=paged.v.flatten(0, 1),
            out=paged.out,
            sm_scale=paged.scale,
            # Decode
            indptr=paged.kv_starts,
            indices=paged.slots,
            q_positions=bench.integers(paged.prefixes),
            attn_logits=paged.scratch(SPLITS, paged.v.shape[-1]),
            attn_lse=paged.scratch(SPLITS),
            num_kv_splits=bench.integers([SPLITS] * len(paged.prefixes)),
            max_kv_splits=SPLITS,
            # Prefill
            qo_indptr=paged.q_starts,
            kv_indptr=paged.kv_starts,
            kv_indices=paged.slots,
            prefix_lens=bench.integers(paged.prefixes),
            max_q_len=paged.longest_q,
            k_extend=paged.new(paged.problem.k),
            v_extend=paged.new(paged.problem.v),
        )
    return paged.trial()


def flash_attn(work: Work) -> Trial:
    function = entry_point("sgl_kernel.flash_attn", "flash_attn_with_kvcache")
    return shared.flash_attention(work, function)


def fp8_block(work: Work) -> Trial:
    matmul = entry_point(f"{TRITON}.fp8_block_linear", "block_fp8_matmul")
    x, weight = work.block_fp8()
    tensors = map(work.bench.put, (x.values, x.scales, weight.values, weight.scales))
    with describing(work.bench.place):
        return fp8_trial(call(matmul, *tensors, work.dtype), x, weight)


def build_store(place: Place, row_bytes: int) -> Any:
    call(entry_point("freetoken.kernel.store", "_jit_store_module"), row_bytes)
    return entry_point("freetoken.kernel.store", "store_cache")


def parser() -> argparse.ArgumentParser:
    parse = entry_point("freetoken.server.args", "parse_args")
    return caught_parser(lambda: call(parse, []), argparse.ArgumentParser)


def refusal(flag: str, capability: int | None) -> str:
    """It has no word but its parser's."""
    return ""
