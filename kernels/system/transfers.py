"""Pinned copies both ways, and how fast a GPU multiplies and copies."""

from __future__ import annotations

from collections.abc import Callable

import torch

from ..runtime.bench import open_device
from ..runtime.probe import Place
from ..runtime.results import Moved, Speed

COPY_BYTES = 2**26
GEMM_SIZE = 4096
ROUNDS, REPEATS = 5, 10


def _pinned() -> torch.Tensor:
    return torch.zeros(COPY_BYTES // 4, dtype=torch.int32, pin_memory=True)


def pinned(place: Place) -> Moved:
    """Each way is checked against the other way from pageable memory."""
    device, host = open_device(place), _pinned()
    up, down = (torch.randint_like(host, 1, 2**31 - 1, pin_memory=False) for _ in range(2))
    wrong = {"a copy to the GPU": host.copy_(up).to(device, non_blocking=True).cpu() != up}
    host.copy_(down.to(device), non_blocking=True)
    torch.cuda.synchronize()
    wrong["a copy from the GPU"] = host != down
    return {"over": "pinned memory", "wrong": {way: int(bad.sum()) for way, bad in wrong.items()}}


def _seconds(work: Callable[[], object]) -> float:
    """The best round, since the first ones wake the GPU and its link."""
    rounds = []
    for _ in range(ROUNDS):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        for _ in range(REPEATS):
            work()
        end.record()
        end.synchronize()
        rounds.append(start.elapsed_time(end) / 1000 / REPEATS)
    return float(min(rounds))


def speed(place: Place) -> Speed:
    device, host = open_device(place), _pinned()
    a, b, c = torch.randn(3, GEMM_SIZE, GEMM_SIZE, dtype=torch.float16, device=device)
    # Larger than any GPU's L2 cache.
    source, copy = torch.zeros(2, COPY_BYTES, dtype=torch.int32, device=device)
    staged = copy[: len(host)]

    def rate(amount: float, work: Callable[[], object]) -> float:
        return round(amount / _seconds(work), 1)

    return {
        "gemm_tflops": rate(2 * GEMM_SIZE**3 / 1e12, lambda: torch.mm(a, b, out=c)),
        "memory_gb_s": rate(2 * source.nbytes / 1e9, lambda: copy.copy_(source)),
        "to_gpu_gb_s": rate(COPY_BYTES / 1e9, lambda: staged.copy_(host, non_blocking=True)),
        "from_gpu_gb_s": rate(COPY_BYTES / 1e9, lambda: host.copy_(staged, non_blocking=True)),
    }
