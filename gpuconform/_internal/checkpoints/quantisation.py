"""A checkpoint's quantisation: which matrices it covers, and the bytes that one weight takes."""

from __future__ import annotations

import fnmatch
import functools
import re
from dataclasses import dataclass
from typing import Any

from .layout import Matrix
from .shape import Config, UnknownLayout, text_config

SCALE_BYTES = 2
SKIP_KEYS = ("modules_to_not_convert", "ignore", "ignored_layers")


@dataclass(frozen=True)
class Quantisation:
    method: str = ""
    bytes_per_weight: float | None = None  # None when the method is not known
    group: int = 0  # inputs that share a scale, which no GPU's share may cut
    block: int = 0  # the same for outputs
    skipped: tuple[str, ...] = ()
    experts_only: bool = False

    @functools.cached_property
    def _skips(self) -> re.Pattern[str]:
        """Names, parts of names, globs and `re:` patterns, as the methods' own tools take them."""
        patterns = ["(?!)"]
        for entry in self.skipped:
            entry = entry.replace("language_model.", "").replace("block_sparse_moe", "mlp")
            if entry.startswith("re:"):
                patterns.append(entry[3:])
            elif "*" in entry:
                patterns.append(fnmatch.translate(f"{entry}*"))
        try:
            return re.compile("|".join(f"(?:{pattern})" for pattern in patterns))
        except re.error:
            raise UnknownLayout("the config's list of unquantised modules cannot be read") from None

    @functools.cached_property
    def _names(self) -> frozenset[str]:
        return frozenset(entry.replace("language_model.", "").strip(".") for entry in self.skipped)

    def covers(self, matrix: Matrix) -> bool:
        if not (self.method and matrix.is_linear) or (self.experts_only and not matrix.is_expert):
            return False
        parts = matrix.name.split(".")
        runs = (".".join(parts[a:z]) for z in range(len(parts) + 1) for a in range(z))
        return self._names.isdisjoint(runs) and not self._skips.match(matrix.name)


def _grouped(bits: int, group: Any, zero_points: bool) -> tuple[float, int]:
    if not isinstance(group, int) or group <= 0:  # a scale for each row
        return bits / 8, 0
    return bits / 8 + (SCALE_BYTES + zero_points * bits / 8) / group, group


def _block(sizes: list[Any]) -> dict[str, Any]:
    if not sizes:
        return {"bytes_per_weight": 1.0}
    named = Config(dict(zip(("rows", "columns"), sizes, strict=False)))
    rows, columns = named.size("rows"), named.size("columns")
    return {"bytes_per_weight": 1 + 4 / (rows * columns), "block": rows, "group": columns}


def _compressed(config: Config) -> dict[str, Any]:
    groups = config.part("config_groups")
    schemes = [groups.part(name) for name in groups.values]
    if len(schemes) != 1 or schemes[0].items("targets") != ["Linear"]:
        return {}
    weights = schemes[0].part("weights")
    if blocks := weights.items("block_structure"):
        return _block(blocks)
    bits = weights.size("num_bits")
    if bits == 4 and weights.text("type") == "float":  # an 8-bit scale for each group
        return {"bytes_per_weight": 0.5 + 1 / weights.size("group_size")}
    zero_points = not weights.values.get("symmetric", True)
    size, group = _grouped(bits, weights.values.get("group_size"), zero_points)
    return {"bytes_per_weight": size, "group": group}


def of(whole: dict[str, Any]) -> Quantisation:
    config = text_config(whole).part("quantization_config")
    if not config.values:
        return Quantisation()
    method = config.text("quant_method").lower().replace("compressed_", "compressed-") or "unnamed"
    fields: dict[str, Any] = {}
    try:
        if method in ("awq", "gptq") and not config.values.get("dynamic"):
            group = config.values.get("group_size", config.values.get("q_group_size"))
            size, group = _grouped(config.size("bits", "w_bit"), group, zero_points=True)
            fields = {"bytes_per_weight": size, "group": group}
        elif method == "fp8":
            fields = _block(config.items("weight_block_size"))
        elif method == "mxfp4":
            fields = {"bytes_per_weight": 0.5 + 1 / 32, "experts_only": True}
        elif method == "compressed-tensors":
            fields = _compressed(config)
    except UnknownLayout:
        fields = {}
    skipped = tuple(e for key in SKIP_KEYS for e in config.items(key) if isinstance(e, str))
    return Quantisation(method, skipped=skipped, **fields)
