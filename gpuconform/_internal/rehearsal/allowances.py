"""What a real card uses and the simulation does not see. docs/rehearsing.md has the grounds."""

from __future__ import annotations

from dataclasses import dataclass

MIB = 2**20


@dataclass(frozen=True)
class Allowances:
    """Bytes for each GPU."""

    at_start: int  # the context, and NCCL's buffers
    at_work: int  # from the first GEMM: loaded kernels, workspaces, and NCCL's lazy buffers
    by_graph: int
    margin: int  # by which these may be too low

    @classmethod
    def typical(cls, gpus: int) -> Allowances:
        if gpus == 1:
            return cls(500 * MIB, 150 * MIB, MIB // 8, 256 * MIB)
        return cls(1000 * MIB, 1500 * MIB, MIB // 8, 1024 * MIB)


LEAST = Allowances(250 * MIB, 0, 0, 0)  # a shortage with these is a shortage on any real card
