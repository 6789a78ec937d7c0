"""The model of a launch, as far as it is known."""

from __future__ import annotations

from dataclasses import dataclass, field

from ..checkpoints import quantisation
from ..checkpoints.checkpoint import Checkpoint
from ..checkpoints.quantisation import Quantisation
from ..checkpoints.shape import Shape, UnknownLayout, text_config
from ..checkpoints.weights import Weights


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
