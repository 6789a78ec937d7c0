"""Random quantised layers in the layouts of real checkpoints, and their plain references."""

from __future__ import annotations

from dataclasses import dataclass

import torch

from ..runtime.bench import Bench

FP8_BLOCK = 128
AWQ_GROUP = 128
AWQ_ORDER = (0, 2, 4, 6, 1, 3, 5, 7)  # the column in each nibble of an int32, lowest first


@dataclass(frozen=True)
class Fp8:
    """An e4m3 matrix with a scale for each block of `block` rows and columns."""

    values: torch.Tensor
    scales: torch.Tensor
    block: tuple[int, int]

    @classmethod
    def random(cls, bench: Bench, rows: int, columns: int, block: tuple[int, int]) -> Fp8:
        most = torch.finfo(bench.fp8()).max
        values = bench.randn(rows, columns, dtype=torch.float32, scale=100).clamp(-most, most)
        grid = (-(-rows // block[0]), -(-columns // block[1]))
        # Scales differ up to eightfold, so that taking the wrong one shows.
        scales = 1e-3 * 8 ** torch.rand(grid, device=bench.source)
        return cls(values.to(bench.fp8()), scales, block)

    def exact(self) -> torch.Tensor:
        rows, columns = self.values.shape
        scales = self.scales.double().repeat_interleave(self.block[0], 0)[:rows]
        return self.values.double() * scales.repeat_interleave(self.block[1], 1)[:, :columns]


def pack_awq(nibbles: torch.Tensor) -> torch.Tensor:
    """Pack [rows, columns] of 0 to 15 into int32 [rows, columns / 8]."""
    ordered = nibbles.unflatten(1, (-1, 8))[..., list(AWQ_ORDER)]
    little_endian: torch.Tensor = ordered[..., 0::2] | (ordered[..., 1::2] << 4)
    return little_endian.flatten(1).contiguous().view(torch.int32)


@dataclass(frozen=True)
class Awq:
    """A [K, N] layer before packing: weight = (level - zero) * scale, by groups of rows."""

    levels: torch.Tensor
    zeros: torch.Tensor
    scales: torch.Tensor

    @classmethod
    def random(cls, bench: Bench, k: int, n: int, dtype: torch.dtype) -> Awq:
        levels, zeros = (
            torch.randint(16, (rows, n), dtype=torch.uint8, device=bench.source)
            for rows in (k, k // AWQ_GROUP)
        )
        scales = 2e-3 * 4 ** torch.rand(zeros.shape, device=bench.source)
        return cls(levels, zeros, scales.to(dtype))

    def times(self, x: torch.Tensor) -> torch.Tensor:
        """x @ weight, a group at a time: the whole of a real layer is 1 GiB in float64."""
        total = torch.zeros(len(x), self.levels.shape[1], dtype=torch.float64)
        groups = zip(x.double().split(AWQ_GROUP, 1), self.levels.split(AWQ_GROUP), strict=True)
        for (part, levels), zeros, scales in zip(groups, self.zeros, self.scales, strict=True):
            total.addmm_(part, levels.double().sub_(zeros).mul_(scales))
        return total
