"""The bytes of weights that each GPU holds."""

from __future__ import annotations

import functools
import re
from collections import Counter
from dataclasses import dataclass

from . import layout
from .checkpoint import Stored
from .layout import Matrix, Split
from .quantisation import Quantisation
from .shape import Shape, UnknownLayout

Kind = tuple[Split, str]  # and the part of the model: experts, vision, ends or layers


@dataclass(frozen=True)
class Share:
    total: int
    experts: int  # of that
    vision: int


class Weights:
    def __init__(
        self, shape: Shape, quantisation: Quantisation, element: int, stored: tuple[Stored, ...]
    ) -> None:
        self.shape, self.quantisation, self.element = shape, quantisation, element
        self.matrices = list(layout.matrices(shape))
        if quantisation.method and quantisation.bytes_per_weight is None and not stored:
            raise UnknownLayout(f"the size of this {quantisation.method} quantisation is not known")
        self._bytes: Counter[Kind] = Counter()
        for matrix in self.matrices:
            self._bytes[matrix.split, _part(matrix)] += self._size(matrix)
        # The headers give the total, and the config how that is split.
        self._scale = self._loaded(stored) / self._bytes.total() if stored else 1.0

    def _size(self, matrix: Matrix) -> int:
        covered = self.quantisation.covers(matrix)
        each = (self.quantisation.bytes_per_weight or 1) if covered else self.element
        return int(matrix.outputs * matrix.inputs * matrix.copies * each)

    def _loaded(self, stored: tuple[Stored, ...]) -> int:
        """Without multi-token prediction's layers, and in the type that the engine casts to."""
        tied, total = self.shape.config.values.get("tie_word_embeddings"), 0
        for tensor in stored:
            layer = re.match(r"model\.layers\.(\d+)\.", tensor.name)
            unused = tensor.name.startswith("mtp.") or (tied and tensor.name == "lm_head.weight")
            if not (unused or (layer and int(layer[1]) >= len(self.shape.layers))):
                width = {"F32": 4, "F16": 2, "BF16": 2}.get(tensor.dtype)
                is_cast = width and "scale" not in tensor.name
                total += tensor.size * self.element // width if width and is_cast else tensor.size
        return total

    @functools.cached_property
    def quantised(self) -> list[Matrix]:
        return [matrix for matrix in self.matrices if self.quantisation.covers(matrix)]

    def per_gpu(self, tp: int = 1, pp: int = 1, expert_ways: int | None = None) -> Share:
        parts: dict[str, float] = dict.fromkeys(("experts", "vision", "ends", "layers"), 0.0)
        has_two_ends = not self.shape.config.values.get("tie_word_embeddings")
        for (split, part), size in self._bytes.items():
            ways = {Split.NONE: 1, Split.KV_HEADS: min(tp, self.shape.kv_heads)}.get(split, tp)
            ways = expert_ways or tp if part == "experts" else ways
            # The first stage of a pipeline has the embedding, and the last has the head.
            stages = {"vision": 1, "ends": min(pp, 1 + has_two_ends)}.get(part, pp)
            parts[part] += size * self._scale / ways / stages
        return Share(int(sum(parts.values())), int(parts["experts"]), int(parts["vision"]))


def _part(matrix: Matrix) -> str:
    if matrix.is_expert or matrix.is_vision:
        return "experts" if matrix.is_expert else "vision"
    return "layers" if ".layers." in matrix.name else "ends"
