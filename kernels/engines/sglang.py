"""SGLang's own kernels, JIT and parser. Where there are several places, the newest is first."""

from __future__ import annotations

import argparse
import contextlib
import importlib
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch

from ..attention.inputs import offsets
from ..experts.lora_inputs import ADAPTERS, RANK
from ..runtime.bench import Trial
from ..runtime.probe import Place, Skip, call, entry_point
from . import shared
from .calling import by_name, describing, first_of
from .problems import Paged, Work

OPS = "sglang.kernels.ops"
QUANTISATION = "sglang.srt.layers.quantization"
SPLITS = 8
LORA_CHUNK = 16
ASKS_THE_GPU = ("--quantization",)
SERVER = ["sglang.srt.entrypoints.http_server:launch_server"]
IMPORTED = [["sglang.srt.server_args:ServerArgs"], ["sglang.srt.models.llama:LlamaForCausalLM"]]


@contextlib.contextmanager
def _describing(place: Place) -> Iterator[None]:
    """SGLang asks whether there is a GPU before it asks which."""
    with contextlib.ExitStack() as stack:
        if not place.on_device:
            stack.enter_context(describing(place))
            stack.enter_context(mock.patch.object(torch.cuda, "is_available", lambda: True))
            with contextlib.suppress(Skip):  # 1.0 remembers that it found none when imported
                cuda = entry_point("sglang.kernels.arch._cuda", "CudaArch")()
                arch = importlib.import_module("sglang.kernels.arch")
                stack.enter_context(mock.patch.object(arch, "_DEVICE_ARCH", cuda, create=True))
        yield


def _attention_op(step: str) -> Any:
    packages = (f"{OPS}.attention", "sglang.srt.layers.attention.triton_ops")
    return first_of(*(f"{package}.{step}_attention:{step}_attention_fwd" for package in packages))


def _caches(paged: Paged) -> dict[str, Any]:
    flat = {"k_buffer": paged.k.flatten(0, 1), "v_buffer": paged.v.flatten(0, 1)}
    return {**flat, "sm_scale": paged.scale, "k_scale": 1.0, "v_scale": 1.0}


def _decode(paged: Paged) -> Trial:
    function, width = _attention_op("decode"), paged.v.shape[-1]
    is_old = function.__module__.startswith("sglang.srt")  # one count for all, and no attn_lse
    with _describing(paged.bench.place):
        by_name(
            function,
            q=paged.q,
            o=paged.out,
            kv_indptr=paged.kv_starts,
            kv_indices=paged.slots,
            attn_logits=paged.scratch(SPLITS, width + is_old),
            attn_lse=paged.scratch(SPLITS),
            num_kv_splits=SPLITS if is_old else paged.bench.integers([SPLITS] * len(paged.q)),
            max_kv_splits=SPLITS,
            has_mla=paged.is_mla,
            **_caches(paged),
        )
    return paged.trial()


def triton_attn(work: Work) -> Trial:
    paged, function = work.attention(), _attention_op("extend")
    if work.is_decode:
        return _decode(paged)
    slots = paged.problem.paging.slots
    with _describing(work.bench.place):
        by_name(
            function,
            q_extend=paged.q,
            k_extend=paged.new(paged.problem.k),
            v_extend=paged.new(paged.problem.v),
            o_extend=paged.out,
            qo_indptr=paged.q_starts,
            kv_indptr=work.bench.integers(offsets(paged.prefixes)),
            kv_indices=work.bench.integers([slots[token] for token in paged.tokens(cached=True)]),
            custom_mask=None,
            mask_indptr=None,
            is_causal=True,
            max_len_extend=paged.longest_q,
            **_caches(paged),
        )
    return paged.trial()


def triton_mla(work: Work) -> Trial:
    return _decode(work.mla())


def flash_attn(work: Work) -> Trial:
    function = entry_point(f"{OPS}.attention.flash_attention", "flash_attn_with_kvcache")
    return shared.flash_attention(work, function)


def awq(work: Work) -> Trial:
    dequantize = entry_point(f"{OPS}.quantization.awq_dequantize", "awq_dequantize")
    layer = work.awq()
    weight = call(dequantize, layer.weight, layer.scales, layer.zeros)
    return Trial(layer.x @ weight, layer.reference)


def marlin(work: Work) -> Trial:
    utilities = f"{QUANTISATION}.marlin_utils"
    repack = entry_point(f"{OPS}.quantization.awq_marlin_repack", "awq_marlin_repack")
    return shared.marlin(work, utilities, repack, entry_point(utilities, "scalar_types").uint4)


def build_marlin(place: Place, dtype: torch.dtype) -> None:
    repack = entry_point(f"{OPS}.quantization.awq_marlin_repack", "_jit_awq_marlin_repack_module")
    gemm = entry_point(f"{OPS}.gemm.gptq_marlin", "_jit_gptq_marlin_module")
    with _describing(place):
        call(repack)
        call(gemm, dtype)


def fp8(work: Work) -> Trial:
    return shared.row_fp8(work, first_of(f"{OPS}.gemm:fp8_scaled_mm", "sgl_kernel:fp8_scaled_mm"))


def fp8_block(work: Work) -> Trial:
    matmul = first_of(
        f"{OPS}.gemm.fp8_kernel:w8a8_block_fp8_matmul_triton",
        f"{QUANTISATION}.fp8_kernel:w8a8_block_fp8_matmul",
    )
    with _describing(work.bench.place):
        return shared.block_fp8(work, matmul)


def lora_ops() -> list[Any]:
    """Those of the default backend: csgmv, and triton before there was one."""
    return [
        first_of(
            f"{OPS}.lora.dense.chunked_sgmv_{step}:chunked_sgmv_lora_{step}_forward",
            f"sglang.srt.lora.triton_ops:sgemm_lora_{old}_fwd",
        )
        for step, old in (("shrink", "a"), ("expand", "b"))
    ]


def lora(work: Work) -> Trial:
    bench, problem, (shrink, expand) = work.bench, work.lora(), lora_ops()
    chunks = [
        (adapter, min(LORA_CHUNK, length - start))
        for adapter, length in zip(ADAPTERS, problem.lengths, strict=True)
        for start in range(0, length, LORA_CHUNK)
    ]
    sizes, n = [size for _, size in chunks], problem.b.shape[1]
    batch = by_name(
        entry_point("sglang.srt.lora.utils", "LoRABatchInfo"),
        use_cuda_graph=False,
        bs=len(chunks),
        num_segments=len(chunks),
        seg_indptr=bench.integers(offsets(sizes)),
        seg_lens=bench.integers(sizes),
        weight_indices=bench.integers([adapter for adapter, _ in chunks]),
        lora_ranks=bench.integers([RANK] * len(ADAPTERS)),
        scalings=bench.put(torch.full([len(ADAPTERS)], problem.scale)),
        max_len=LORA_CHUNK,
        permutation=bench.integers(range(len(problem.x))),
    )
    x, a, b, base = map(bench.put, (problem.x, problem.a, problem.b, problem.base))
    with _describing(bench.place):
        output = by_name(
            expand,
            x=by_name(shrink, x=x, weights=a, batch_info=batch, num_slices=1),
            weights=b,
            batch_info=batch,
            slice_offsets=bench.integers([0, n]),
            max_slice_size=n,
            base_output=base,
            scaling=problem.scale,
        )
    return Trial(output, problem.reference)


def build_store(place: Place, row_bytes: int) -> Any:
    build = entry_point(f"{OPS}.kvcache.kvcache", "_jit_kvcache_module")
    with _describing(place):
        call(build, row_bytes, row_bytes, 0)
    return entry_point(f"{OPS}.kvcache.kvcache", "store_cache")


def parser() -> argparse.ArgumentParser:
    made = argparse.ArgumentParser()
    call(entry_point("sglang.srt.server_args", "ServerArgs").add_cli_args, made)
    return made


def refusal(flag: str, capability: int | None) -> str:
    """Floors only: which methods it lists depends on the GPU that it finds."""
    option, _, value = flag.partition(" ")
    if option != "--quantization" or capability is None:
        return ""
    return shared.quantisation_refusal(QUANTISATION, value, capability)
