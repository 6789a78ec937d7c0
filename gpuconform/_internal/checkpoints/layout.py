"""A model's weight matrices, by their names in checkpoints, and how engines split each over GPUs.

Norms and biases are left out. They are under a thousandth of the weights.
"""

from __future__ import annotations

import enum
from collections.abc import Iterator
from dataclasses import dataclass

from .shape import HYBRID, LINEAR, Shape


class Split(enum.Enum):
    OUTPUTS = enum.auto()
    INPUTS = enum.auto()
    KV_HEADS = enum.auto()  # as outputs, but no GPU has less than one head
    NONE = enum.auto()


@dataclass(frozen=True)
class Matrix:
    name: str
    outputs: int
    inputs: int
    split: Split = Split.OUTPUTS
    copies: int = 1
    is_linear: bool = True  # so quantisation may apply

    @property
    def is_expert(self) -> bool:
        return ".experts." in self.name

    @property
    def is_vision(self) -> bool:
        return self.name.startswith("visual")


def _mlp(name: str, hidden: int, width: int, copies: int = 1) -> Iterator[Matrix]:
    if width:
        yield Matrix(f"{name}.gate_proj", width, hidden, copies=copies)
        yield Matrix(f"{name}.up_proj", width, hidden, copies=copies)
        yield Matrix(f"{name}.down_proj", hidden, width, Split.INPUTS, copies)


def _grouped_attention(shape: Shape, name: str) -> Iterator[Matrix]:
    width = shape.heads * shape.head_dim
    gated = shape.kind in HYBRID  # the queries come with an output gate
    yield Matrix(f"{name}.q_proj", width * (1 + gated), shape.hidden)
    for part in "kv":
        yield Matrix(
            f"{name}.{part}_proj", shape.kv_heads * shape.head_dim, shape.hidden, Split.KV_HEADS
        )
    yield Matrix(f"{name}.o_proj", shape.hidden, width, Split.INPUTS)


def _latent_attention(shape: Shape, name: str) -> Iterator[Matrix]:
    size = shape.config.size
    plain, rotary, values = map(size, ("qk_nope_head_dim", "qk_rope_head_dim", "v_head_dim"))
    q_rank, kv_rank = size("q_lora_rank", default=0), size("kv_lora_rank")
    if q_rank:
        yield Matrix(f"{name}.q_a_proj", q_rank, shape.hidden, Split.NONE)
    queries = f"{name}.q_b_proj" if q_rank else f"{name}.q_proj"
    yield Matrix(queries, shape.heads * (plain + rotary), q_rank or shape.hidden)
    yield Matrix(f"{name}.kv_a_proj_with_mqa", kv_rank + rotary, shape.hidden, Split.NONE)
    yield Matrix(f"{name}.kv_b_proj", shape.heads * (plain + values), kv_rank)
    yield Matrix(f"{name}.o_proj", shape.hidden, shape.heads * values, Split.INPUTS)


def _linear_attention(shape: Shape, name: str) -> Iterator[Matrix]:
    size = shape.config.size
    heads = size("linear_num_value_heads")
    keys, values = (
        size("linear_num_key_heads") * size("linear_key_head_dim"),
        heads * size("linear_value_head_dim"),
    )
    yield Matrix(f"{name}.in_proj_qkv", 2 * keys + values, shape.hidden)
    yield Matrix(f"{name}.in_proj_z", values, shape.hidden)
    yield Matrix(f"{name}.in_proj_ba", 2 * heads, shape.hidden, is_linear=False)
    yield Matrix(f"{name}.out_proj", shape.hidden, values, Split.INPUTS)


def _has_experts(shape: Shape, layer: int) -> bool:
    size = shape.config.size
    return (
        bool(shape.experts)
        and layer >= size("first_k_dense_replace", default=0)
        and layer not in shape.config.items("mlp_only_layers")
        and (layer + 1) % size("decoder_sparse_step", default=1) == 0
        and layer % size("moe_layer_freq", default=1) == 0
    )


def _feed_forward(shape: Shape, layer: int, name: str) -> Iterator[Matrix]:
    size, hidden = shape.config.size, shape.hidden
    if not _has_experts(shape, layer):
        yield from _mlp(name, hidden, size("intermediate_size"))
        return
    yield Matrix(f"{name}.gate", shape.experts, hidden, Split.NONE, is_linear=False)
    yield from _mlp(f"{name}.experts.0", hidden, shape.expert_width, shape.experts)
    yield from _mlp(
        f"{name}.shared_expert", hidden, size("shared_expert_intermediate_size", default=0)
    )
    shared = size("n_shared_experts", default=0) * shape.expert_width
    yield from _mlp(f"{name}.shared_experts", hidden, shared)


def _vision(shape: Shape) -> Iterator[Matrix]:
    config = shape.config.part("vision_config")
    hidden, depth = config.size("hidden_size"), config.size("depth", "num_hidden_layers")
    width = 4 * hidden + 2 * config.size("intermediate_size")
    yield Matrix("visual.blocks", width, hidden, copies=depth, is_linear=False)
    merged = hidden * config.size("spatial_merge_size", default=0) ** 2
    mergers = 1 + len(config.items("deepstack_visual_indexes"))
    yield Matrix(
        "visual.merger", merged + shape.hidden, merged or hidden, copies=mergers, is_linear=False
    )


def matrices(shape: Shape) -> Iterator[Matrix]:
    yield Matrix("model.embed_tokens", shape.vocabulary, shape.hidden, is_linear=False)
    if not shape.config.values.get("tie_word_embeddings"):
        yield Matrix("lm_head", shape.vocabulary, shape.hidden, is_linear=False)
    for layer, attention in enumerate(shape.layers):
        name = f"model.layers.{layer}"
        if attention == LINEAR:
            yield from _linear_attention(shape, f"{name}.linear_attn")
        else:
            block = _latent_attention if shape.is_mla else _grouped_attention
            yield from block(shape, f"{name}.self_attn")
        yield from _feed_forward(shape, layer, f"{name}.mlp")
    if shape.has_vision:
        yield from _vision(shape)
