"""The model of a launch, as far as it is known, and the type that the engine will run it in."""

from __future__ import annotations

from dataclasses import dataclass, field

from . import quantisation
from .checkpoint import Checkpoint
from .quantisation import Quantisation
from .settings import Settings
from .shape import Shape, UnknownLayout, text_config
from .weights import Weights

NO_FLOAT16 = ("gemma2", "gemma3", "gemma3_text", "glm4")


@dataclass
class Model:
    checkpoint: Checkpoint
    kind: str
    dtype: str  # the checkpoint's, or empty
    quantisation: Quantisation
    shape: Shape | None = None
    unknown: str = ""  # why it has no shape
    _weights: dict[tuple[int, str], Weights] = field(default_factory=dict)

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> Model:
        config = checkpoint.config
        dtype = text_config(config).text("torch_dtype", "dtype").removeprefix("torch.")
        kind = str(config.get("model_type", ""))
        model = cls(checkpoint, kind, dtype, quantisation.of(config))
        try:
            model.shape = shape = Shape.of(config)
            # Every key that is used later is asked for now.
            _ = shape.active_width, shape.state_bytes(1), shape.bytes_per_token(1, 2)
            _ = shape.kv_heads, shape.heads, shape.longest(True), model.weights(2, "")
        except UnknownLayout as error:
            model.shape, model.unknown = None, str(error)
        return model

    def weights(self, element: int, asked: str) -> Weights:
        """`asked` is a method by which the engine quantises a 16-bit checkpoint as it loads."""
        assert self.shape
        on_load = "" if self.quantisation.method else asked
        if (element, on_load) not in self._weights:
            if on_load not in ("", "fp8"):
                raise UnknownLayout(
                    f"the size of weights quantised to {on_load} on loading is not known"
                )
            method = Quantisation("fp8", 1.0) if on_load else self.quantisation
            stored = () if on_load else self.checkpoint.tensors
            self._weights[element, on_load] = Weights(self.shape, method, element, stored)
        return self._weights[element, on_load]


def refuses_float16(settings: Settings, model: Model) -> bool:
    since = "0.10.2" if model.kind == "gemma3_text" else "0.9.1"
    return settings.engine == "vllm" and model.kind in NO_FLOAT16 and settings.since(since)


def run_dtype(settings: Settings, model: Model | None, capability: int | None) -> str:
    """Empty when it is left to a checkpoint that is not at hand."""
    has_bfloat16 = capability is None or capability >= 80
    if settings.engine == "sglang" and not has_bfloat16:
        return "float16"
    if settings.dtype or not model:
        return settings.dtype
    falls_back = settings.engine == "vllm" and settings.since("0.9")
    if refuses_float16(settings, model):
        return "bfloat16" if has_bfloat16 else "float32"
    if model.dtype == "float32" and settings.engine != "freetoken":
        gemma = model.kind.startswith("gemma")
        return "bfloat16" if has_bfloat16 and (falls_back or gemma) else "float16"
    if falls_back and not has_bfloat16:
        return "float16"
    return model.dtype if model.dtype in ("float16", "bfloat16", "float32") else ""
