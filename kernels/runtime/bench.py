"""Tensors for a numerical probe on any target, and the comparison with its reference."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from .probe import Place, Skip
from .results import Errors, Measured

GUARD_BYTES = 4096
SMALL_WEIGHTS = 2**23
POISON = 0xFF  # NaN in every float format but AMD's FP8, where it is the lowest; -1 as an integer
GPU_MEMORY_LIMIT = 2**30  # for tensors; the context and the libraries take up to as much again


@dataclass(frozen=True)
class Trial:
    """A launched kernel's output, and how to compute the right one in float64 on the CPU."""

    output: torch.Tensor
    reference: Callable[[], torch.Tensor]


class Bench:
    """Makes inputs on the CPU and puts them on the target between NaN guard bands.

    For a compile-only target large ones are meta tensors, so real shapes cost nothing.
    """

    def __init__(self, place: Place, device: torch.device) -> None:
        self.place = place
        self.device = device
        self.source = device if device.type == "meta" else torch.device("cpu")
        self._buffers: list[torch.Tensor] = []
        torch.default_generator.manual_seed(0)

    def randn(self, *shape: int, dtype: torch.dtype, scale: float = 1.0) -> torch.Tensor:
        return (torch.randn(shape, device=self.source) * scale).to(dtype)

    def fp8(self, form: str = "e4m3") -> torch.dtype:
        """AMD's CDNA 3 has formats of its own, with no negative zero."""
        if self.place.gfx.startswith("gfx94"):
            return dtype_named(f"float8_{form}fnuz")
        return torch.float8_e4m3fn if form == "e4m3" else torch.float8_e5m2

    def output(self, shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
        """A poisoned tensor: an element that the kernel leaves unwritten stays NaN."""
        size = math.prod(shape) * dtype.itemsize
        buffer = torch.full(
            (size + 2 * GUARD_BYTES,), POISON, dtype=torch.uint8, device=self.device
        )
        self._buffers.append(buffer)
        return buffer.narrow(0, GUARD_BYTES, size).view(dtype).view(*shape)

    def put(self, tensor: torch.Tensor) -> torch.Tensor:
        guarded = self.output(tensor.shape, tensor.dtype)
        torch.ops.aten.copy_(guarded, tensor)
        return guarded

    def integers(self, values: Sequence[Any]) -> torch.Tensor:
        return self.put(torch.tensor(values, dtype=torch.int32))

    def damaged_guard_bytes(self) -> int:
        bands = [band for b in self._buffers for band in (b[:GUARD_BYTES], b[-GUARD_BYTES:])]
        return sum(int((band.cpu() != POISON).sum()) for band in bands)


def dtype_named(name: str) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, name)
    return dtype


def compare(output: torch.Tensor, reference: torch.Tensor) -> Errors:
    """Errors by norm and by worst element, both relative."""
    assert output.shape == reference.shape, f"{output.shape} against {reference.shape}"
    dtype = str(output.dtype).removeprefix("torch.")
    values = output.cpu().double()
    finite = values.isfinite()
    error = torch.where(finite, values - reference, 0.0).abs()
    # An element near zero is a difference of large terms, so its row sets the scale.
    scale = reference.abs() + reference.square().mean(-1, keepdim=True).sqrt()
    return {
        "dtype": dtype,
        "not_finite": int((~finite).sum()),
        "norm_error": float(error.norm() / reference.norm()),
        "worst_error": float((error / scale.clamp_min(1e-30)).max()),
    }


def open_device(place: Place) -> torch.device:
    if not place.on_device:
        return torch.device("meta" if place.kind == "compile" else "cpu")
    torch.cuda.set_device(place.index)
    total = torch.cuda.get_device_properties(place.index).total_memory
    torch.cuda.set_per_process_memory_fraction(min(1.0, GPU_MEMORY_LIMIT / total), place.index)
    return torch.device("cuda", place.index)


def measure(place: Place, launch: Callable[[Bench], Trial], is_small: bool = False) -> Measured:
    # The first operation on a meta tensor imports Dynamo, which takes longer than small inputs do.
    on_cpu = is_small and place.kind == "compile"
    bench = Bench(place, torch.device("cpu") if on_cpu else open_device(place))
    if place.kind == "compile":
        from .compile_only import compiling_for

        with compiling_for(place) as shared_memory:
            launch(bench)
        if not shared_memory:
            raise Skip("no Triton kernel was reached, so nothing was compiled")
        return {"kernels": len(shared_memory), "shared_memory": max(shared_memory)}
    trial = launch(bench)
    if place.on_device:
        torch.cuda.synchronize(bench.device)
    return {**compare(trial.output, trial.reference()), "guard_bytes": bench.damaged_guard_bytes()}


def measured(launch: Callable[..., Trial]) -> Callable[..., Measured]:
    """Make a probe of a function that launches a kernel.

    Launching stays apart from comparing (as `__wrapped__`) so that it can run on fake tensors.
    """

    @functools.wraps(launch)
    def probe(place: Place, **args: Any) -> Measured:
        is_small = args.get("k", 0) * args.get("n", 0) <= SMALL_WEIGHTS
        return measure(place, functools.partial(launch, **args), is_small)

    return probe
