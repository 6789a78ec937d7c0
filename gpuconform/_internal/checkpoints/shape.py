"""What a config says of a model's attention and caches, for the layouts that we know."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

DENSE = ("llama", "mistral", "qwen2", "qwen3", "phi3", "glm4", "gemma2", "gemma3_text")
MOE = ("mixtral", "qwen2_moe", "qwen3_moe", "glm4_moe", "gpt_oss")
MLA = ("deepseek_v2", "deepseek_v3", "kimi_k2")
HYBRID = ("qwen3_next", "qwen3_5_text", "qwen3_5_moe_text")
WITH_VISION = {
    "gemma3": "gemma3_text",
    "qwen3_5": "qwen3_5_text",
    "qwen3_5_moe": "qwen3_5_moe_text",
    "qwen3_vl": "qwen3",
    "qwen3_vl_moe": "qwen3_moe",
}
TEXT_TYPES = {"qwen3_vl_text": "qwen3", "qwen3_vl_moe_text": "qwen3_moe"}
# Gemma's published configs leave out what equals its class's default.
GEMMA = {
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "head_dim": 256,
    "sliding_window": 4096,
}
GEMMA |= {"tie_word_embeddings": True}
DEFAULTS: dict[str, dict[str, Any]] = {
    "gemma2": GEMMA | {"sliding_window_pattern": 2},
    "gemma3_text": GEMMA
    | {"vocab_size": 262208, "max_position_embeddings": 131072, "sliding_window_pattern": 6},
    "qwen3": {"head_dim": 128},
    "gpt_oss": {"sliding_window_pattern": 2},
}
FULL, SLIDING, LINEAR = "full_attention", "sliding_attention", "linear_attention"
MOST_LAYERS = 2000


class UnknownLayout(Exception):
    """No number is better than a wrong one."""


@dataclass(frozen=True)
class Config:
    """The keys of a config, with a clear word for one that is missing or is no size."""

    values: dict[str, Any]

    def size(self, *keys: str, default: int | None = None) -> int:
        key = next((key for key in keys if self.values.get(key) is not None), None)
        if key is None and default is not None:
            return default
        value = self.values.get(key or "")
        least = 0 if default == 0 else 1
        if isinstance(value, bool) or not isinstance(value, int) or not least <= value < 2**40:
            raise UnknownLayout(f"the config has no usable {key or keys[0]}")
        return value

    def part(self, key: str) -> Config:
        value = self.values.get(key)
        return Config(value if isinstance(value, dict) else {})

    def text(self, *keys: str) -> str:
        return next((v for key in keys if isinstance(v := self.values.get(key), str)), "")

    def items(self, key: str) -> list[Any]:
        value = self.values.get(key)
        return value if isinstance(value, list) else []


def text_config(config: dict[str, Any]) -> Config:
    """The language model's keys, over those of the whole."""
    nested = Config(config).part("text_config").values
    return Config({**config, **{key: value for key, value in nested.items() if value is not None}})


@dataclass(frozen=True)
class Shape:
    kind: str  # the language model's type
    outer_kind: str
    config: Config
    layers: tuple[str, ...]  # the attention of each

    @classmethod
    def of(cls, config: dict[str, Any]) -> Shape:
        outer, text = Config(config).text("model_type"), text_config(config)
        kind = WITH_VISION.get(outer) or TEXT_TYPES.get(outer, outer)
        if kind not in (*DENSE, *MOE, *MLA, *HYBRID):
            raise UnknownLayout(f"the layout of {outer or 'this model'!r} is not known")
        text = Config(DEFAULTS.get(kind, {}) | text.values)
        return cls(kind, outer, text, _layers(kind, text))

    @property
    def hidden(self) -> int:
        return self.config.size("hidden_size")

    @property
    def heads(self) -> int:
        return self.config.size("num_attention_heads")

    @property
    def kv_heads(self) -> int:
        return self.config.size("num_key_value_heads", default=self.heads)

    @property
    def head_dim(self) -> int:
        return self.config.size("head_dim", default=self.hidden // self.heads)

    @property
    def vocabulary(self) -> int:
        return self.config.size("vocab_size")

    @property
    def experts(self) -> int:
        if self.kind in DENSE or self.kind == "qwen3_5_text":
            return 0
        return self.config.size("n_routed_experts", "num_experts", "num_local_experts")

    @property
    def expert_width(self) -> int:
        return self.config.size("moe_intermediate_size", "intermediate_size")

    @property
    def active_width(self) -> int:
        """Of the widest MLP that one token goes through."""
        routed = self.experts and self.expert_width * self.config.size("num_experts_per_tok")
        return max(routed, self.config.size("intermediate_size", default=0))

    @property
    def is_mla(self) -> bool:
        return self.kind in MLA

    @property
    def has_vision(self) -> bool:
        return self.outer_kind in WITH_VISION and "vision_config" in self.config.values

    def layer_bytes_per_token(self, tp: int, element: float) -> int:
        if self.is_mla:  # one latent vector, which every GPU keeps whole
            return int(element * sum(map(self.config.size, ("kv_lora_rank", "qk_rope_head_dim"))))
        return int(2 * max(1, self.kv_heads // tp) * self.head_dim * element)

    def bytes_per_token(self, tp: int, element: float) -> int:
        cached = sum(layer != LINEAR for layer in self.layers)
        return cached * self.layer_bytes_per_token(tp, element)

    def state_bytes(self, tp: int) -> int:
        """What linear-attention layers keep for one sequence, however long."""
        if LINEAR not in self.layers:
            return 0
        size = self.config.size
        keys = size("linear_num_key_heads") * size("linear_key_head_dim")
        values = size("linear_num_value_heads") * size("linear_value_head_dim")
        recurrent = values * size("linear_key_head_dim") * 4
        convolution = (2 * keys + values) * (size("linear_conv_kernel_dim") - 1) * 2
        return self.layers.count(LINEAR) * (recurrent + convolution) // tp

    def longest(self, yarn_from_original: bool) -> int:
        """The length that the model is served at, unless the command says otherwise."""
        length = self.config.size("max_position_embeddings")
        rope = Config(
            self.config.part("rope_parameters").values or self.config.part("rope_scaling").values
        )
        kind, factor = rope.text("rope_type", "type"), rope.values.get("factor")
        if "gemma3" in self.kind or not isinstance(factor, int | float) or not 0 < factor < 1e6:
            return length
        if kind == "yarn" and yarn_from_original:
            return int(rope.size("original_max_position_embeddings", default=length) * factor)
        return int(length * factor) if kind in ("linear", "dynamic") else length


def _layers(kind: str, config: Config) -> tuple[str, ...]:
    count = config.size("num_hidden_layers")
    if count > MOST_LAYERS:
        raise UnknownLayout("the config has no usable num_hidden_layers")
    if listed := config.items("layer_types"):
        if len(listed) != count or any(layer not in (FULL, SLIDING, LINEAR) for layer in listed):
            raise UnknownLayout("the config's layer_types are not known")
        return tuple(listed)
    if kind in HYBRID:
        every = config.size("full_attention_interval", default=4)
        return tuple(LINEAR if (at + 1) % every else FULL for at in range(count))
    if not config.size("sliding_window", default=0):
        return (FULL,) * count
    if kind.startswith("qwen"):
        first = (
            config.size("max_window_layers", default=0)
            if config.values.get("use_sliding_window")
            else count
        )
        return tuple(FULL if at < first else SLIDING for at in range(count))
    every = config.size("sliding_window_pattern", default=count + 1)
    return tuple(SLIDING if (at + 1) % every else FULL for at in range(count))
