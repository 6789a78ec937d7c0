"""vLLM's own kernels and parser. Where there are several places, the newest is first."""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import importlib
from collections.abc import Callable, Iterator
from typing import Any, cast
from unittest import mock

import torch

from ..attention.inputs import PAGE, offsets
from ..experts.lora_inputs import ADAPTERS, RANK, Lora
from ..runtime.bench import Trial
from ..runtime.probe import Skip, call, entry_point
from . import shared
from .calling import by_name, caught_parser, first_of, offered
from .problems import Paged, Work

OPS = "vllm._custom_ops"
LORA = "vllm.lora.ops.triton_ops"
QUANTISATION = "vllm.model_executor.layers.quantization"
SPLITS = 4
SEGMENTS, LEAST_2D_GRID = 16, 128  # of its split-KV decode, as in its Triton backend
ASKS_THE_GPU = ("--quantization", "--attention-backend", "VLLM_ATTENTION_BACKEND")
SERVER = ["vllm.entrypoints.cli.serve:ServeSubcommand", "vllm.scripts:main"]
IMPORTED = [
    ["vllm.engine.arg_utils:EngineArgs"],
    ["vllm.model_executor.models.llama:LlamaForCausalLM"],
]


def _attention_op(name: str) -> Any:
    module, _, function = name.partition(":")
    return first_of(*(f"vllm.{v1}attention.ops.{module}:{function}" for v1 in ("v1.", "")))


@contextlib.contextmanager
def _named_device(work: Work) -> Iterator[None]:
    """Launchers look for tuned tile sizes under the GPU's name."""
    platform = entry_point("vllm.platforms", "current_platform")
    with contextlib.ExitStack() as stack:
        if not work.bench.place.on_device:
            for owner in (platform, torch.cuda):
                stack.enter_context(mock.patch.object(owner, "get_device_name", lambda *_: "none"))
        yield


def _varlen(function: Callable[..., Any], paged: Paged, **more: Any) -> Trial:
    by_name(
        function,
        q=paged.q,
        k=paged.k,
        v=paged.v,
        out=paged.out,
        cu_seqlens_q=paged.q_starts,
        max_seqlen_q=paged.longest_q,
        seqused_k=paged.lengths,
        max_seqlen_k=paged.longest_kv,
        softmax_scale=paged.scale,
        causal=True,
        window_size=(-1, -1),
        block_table=paged.table,
        softcap=0.0,
        **dict.fromkeys(("q_descale", "k_descale", "v_descale")),
        **more,
    )
    return paged.trial()


def triton_attn(work: Work) -> Trial:
    """A small decode takes the split-KV kernel, which from 0.13 needs scratch from its caller."""
    function, paged = _attention_op("triton_unified_attention:unified_attention"), work.attention()
    if not work.is_decode:
        return _varlen(function, paged)
    return _varlen(
        function,
        paged,
        seq_threshold_3D=LEAST_2D_GRID // paged.k.shape[-2],
        num_par_softmax_segments=SEGMENTS,
        softmax_segm_output=paged.scratch(SEGMENTS, 1 << (paged.q.shape[-1] - 1).bit_length()),
        softmax_segm_max=paged.scratch(SEGMENTS),
        softmax_segm_expsum=paged.scratch(SEGMENTS),
    )


def flash_attn(work: Work) -> Trial:
    function = entry_point("vllm.vllm_flash_attn", "flash_attn_varlen_func")
    modules = ("vllm.v1.attention.backends.fa_utils", "vllm.attention.utils.fa_utils")
    try:
        version = first_of(*(f"{module}:get_flash_attn_version" for module in modules))()
    except Skip:
        version = 3 if work.bench.place.capability == 90 else 2
    return _varlen(function, work.attention(), fa_version=version)


def triton_mla(work: Work) -> Trial:
    paged = work.mla()
    by_name(
        _attention_op("triton_decode_attention:decode_attention_fwd"),
        q=paged.q,
        k_buffer=paged.k,
        v_buffer=paged.v,
        o=paged.out,
        lse=paged.scratch(),
        req_to_token=paged.table,
        b_seq_len=paged.lengths,
        attn_logits=paged.scratch(SPLITS, paged.v.shape[-1] + 1),
        num_kv_splits=SPLITS,
        sm_scale=paged.scale,
        page_size=PAGE,
        is_mla=True,
    )
    return paged.trial()


def triton_awq(work: Work) -> Trial:
    """It sums in float16, so only a short K stays within our tolerance."""
    gemm = entry_point(f"{QUANTISATION}.awq_triton", "awq_gemm_triton")
    layer = dataclasses.replace(work, layer=(256, 1024)).awq()
    return Trial(call(gemm, layer.x, layer.weight, layer.scales, layer.zeros, 8), layer.reference)


def awq(work: Work) -> Trial:
    """By position: old releases name the scales and the zero points the wrong way round."""
    layer = work.awq()
    packed = (layer.weight, layer.scales, layer.zeros)
    if work.is_decode:
        return Trial(call(entry_point(OPS, "awq_gemm"), layer.x, *packed, 8), layer.reference)
    weight = call(entry_point(OPS, "awq_dequantize"), *packed, 0, 0, 0)
    return Trial(layer.x @ weight, layer.reference)


def marlin(work: Work) -> Trial:
    uint4 = entry_point("vllm.scalar_type", "scalar_types").uint4
    repack = entry_point(OPS, "awq_marlin_repack")
    return shared.marlin(work, f"{QUANTISATION}.utils.marlin_utils", repack, uint4)


def fp8(work: Work) -> Trial:
    return shared.row_fp8(work, entry_point(OPS, "cutlass_scaled_mm"))


def fp8_block(work: Work) -> Trial:
    names = ("w8a8_triton_block_scaled_mm", "w8a8_block_fp8_matmul")
    matmul = first_of(*(f"{QUANTISATION}.utils.fp8_utils:{name}" for name in names))
    with _named_device(work):
        return shared.block_fp8(work, matmul)


def lora_ops() -> list[Any]:
    """Importing these registers them with torch."""
    return [first_of(f"{LORA}:lora_{step}", f"{LORA}:sgmv_{step}") for step in ("shrink", "expand")]


def _lora_batch(work: Work, problem: Lora) -> dict[str, Any]:
    """Which tokens use which adapter, under the names that each release has for that."""
    bench, tokens = work.bench, problem.token_adapters
    if not hasattr(importlib.import_module(LORA), "LoRAKernelMeta"):
        return {
            "b_seq_start_loc": bench.integers(offsets(problem.lengths)[:-1]),
            "seq_len_tensor": bench.integers(problem.lengths),
            "lora_indices_tensor": bench.integers(tokens if work.is_decode else ADAPTERS),
            "batches": len(ADAPTERS),
            "max_seq_length": max(problem.lengths),
            "token_nums": len(tokens),
        }
    meta = call(entry_point(LORA, "LoRAKernelMeta").make, len(ADAPTERS), len(tokens), "cpu")
    call(meta.prepare_tensors, torch.tensor(tokens, dtype=torch.int32))
    values = by_name(meta.meta_args, token_nums=len(tokens), specialize_active_lora=False)
    names = ("token_lora_mapping", "token_indices_sorted_by_lora_ids", "num_tokens_per_lora")
    on_target = zip((*names, "lora_token_start_loc", "lora_ids"), values, strict=False)
    on_cpu = zip(("no_lora_flag_cpu", "num_active_loras"), values[5:], strict=False)
    return {name: bench.put(value) for name, value in on_target} | dict(on_cpu)


def _lora_step(work: Work, step: str, **offer: Any) -> None:
    old = f"{'b' if work.is_decode else 's'}gmv_{step}"
    function = first_of(f"{LORA}.lora_{step}_op:_lora_{step}", f"{LORA}.{old}:_{old}")
    if function.__name__.startswith("_bgmv"):  # these take one slice, not a list
        offer = {
            k: v[0] if "weights" in k or getattr(v, "ndim", 0) == 3 else v for k, v in offer.items()
        }
    if work.bench.place.on_device:  # the registered op takes CUDA tensors only
        entry_point(LORA, function.__name__.lstrip("_"))(**offered(function, offer))
    else:
        by_name(function, **offer)


def lora(work: Work) -> Trial:
    bench, problem = work.bench, work.lora()
    # It remembers weights by their address, and every meta tensor has the same.
    for name in ("_LORA_A_PTR_DICT", "_LORA_B_PTR_DICT"):
        getattr(importlib.import_module(f"{LORA}.utils"), name, {}).clear()
    batch = _lora_batch(work, problem)
    low_rank = torch.zeros(1, len(problem.x), RANK, device=bench.device)
    x, a, b, out = map(bench.put, (problem.x, problem.a, problem.b, problem.base))
    with _named_device(work):
        shrink = {"lora_a_weights": [a], "scaling": problem.scale}
        _lora_step(work, "shrink", inputs=x, output_tensor=low_rank, **shrink, **batch)
        expand = {"lora_b_weights": [b], "add_inputs": True}
        _lora_step(work, "expand", inputs=low_rank, output_tensor=out, **expand, **batch)
    return Trial(out, problem.reference)


def parser() -> argparse.ArgumentParser:
    """That of `vllm serve`, which has a few options more than the server module's."""
    platform = entry_point("vllm.platforms", "current_platform")
    if not platform.device_type:  # with no GPU it could not fill in its defaults
        platform.device_type = "cuda"
    flexible = first_of(*(f"vllm.utils{m}:FlexibleArgumentParser" for m in (".argparse_utils", "")))
    try:
        serve = entry_point("vllm.entrypoints.cli.serve", "ServeSubcommand")
    except Skip:  # before 0.7.3, its `main` builds the parser
        whole = caught_parser(entry_point("vllm.scripts", "main"), flexible)
        commands = next(a for a in whole._actions if isinstance(a, argparse._SubParsersAction))
        made: argparse.ArgumentParser = commands.choices["serve"]
        return made
    return cast(argparse.ArgumentParser, call(serve().subparser_init, flexible().add_subparsers()))


def _backends() -> Any:
    modules = ("v1.attention.backends.registry", "attention.backends.registry")
    places = [f"vllm.{module}:AttentionBackendEnum" for module in modules]
    return first_of(*places, "vllm.platforms.interface:_Backend")


def _methods() -> dict[str, int]:
    """Each with its lowest architecture, or 0 where it states none."""
    floors = dict.fromkeys(entry_point(QUANTISATION, "QUANTIZATION_METHODS"), 0)
    for method in floors:
        with contextlib.suppress(Exception):
            config = entry_point(QUANTISATION, "get_quantization_config")(method)
            floors[method] = max(0, int(config.get_min_capability()))
    return floors


def _architectures() -> dict[str, bool]:
    registry = entry_point("vllm.model_executor.models.registry", "ModelRegistry")
    return dict.fromkeys(registry.get_supported_archs(), True)


REGISTRIES = {
    "quantisation": _methods,
    "attention": lambda: dict.fromkeys(_backends().__members__, True),
    "architecture": _architectures,
    "variable": lambda: dict.fromkeys(entry_point("vllm.envs", "environment_variables"), True),
}


def refusal(flag: str, capability: int | None) -> str:
    """What its parser lets through, and the engine then refuses."""
    option, _, value = flag.replace("=", " ").partition(" ")
    if option == "--quantization":
        return shared.quantisation_refusal(QUANTISATION, value, capability)
    if option.startswith("VLLM_") and option not in entry_point(
        "vllm.envs", "environment_variables"
    ):
        return f"it does not read {option}"
    if option not in ("--attention-backend", "VLLM_ATTENTION_BACKEND"):
        return ""
    backends = _backends()
    if capability is None:
        return "" if value in backends.__members__ else f"it has no attention backend {value}"
    gpu = entry_point("vllm.platforms.interface", "DeviceCapability")(*divmod(capability, 10))
    supported = backends[value].get_class().supports_compute_capability(gpu)
    return "" if supported else f"{value} does not support sm_{capability}"
