"""A Triton driver with no GPU behind it: `kernel[grid](...)` compiles and launches nothing.

Going through the ordinary call keeps the launch's divisibility hints, which decide how much
shared memory the kernel takes. Triton itself raises OutOfResources when that is too much.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

import triton
from triton.backends.compiler import GPUTarget

from .probe import Place


class CompileOnlyDriver:
    def __init__(self, place: Place) -> None:
        on_hip, on_cuda = ("hip", place.gfx, 64), ("cuda", place.capability, 32)
        self.target = GPUTarget(*(on_hip if place.gfx else on_cuda))
        self.device = place.capability or int(place.gfx.removeprefix("gfx"), 16)
        self.limit = place.shared_memory
        self.utils = self

    def get_current_target(self) -> GPUTarget:
        return self.target

    def get_current_device(self) -> int:
        return self.device  # Triton keys its caches by device, so each target needs its own

    def get_current_stream(self, device: int | None = None) -> int:
        return 0

    def get_device_properties(self, device: int) -> dict[str, int]:
        return {"max_shared_mem": self.limit}

    def load_binary(self, *args: Any) -> tuple[Any, ...]:
        """Module, function, registers, spills and, from Triton 3.4, most threads in a block."""
        release = tuple(int(part) for part in triton.__version__.split(".")[:2])
        return (None, None, 0, 0, 1024) if release >= (3, 4) else (None, None, 0, 0)

    def launcher_cls(self, source: Any, metadata: Any) -> Callable[..., None]:
        return lambda *args, **kwargs: _launched.append(metadata.shared)


# Compiled kernels keep their launcher, so the record outlives any one driver.
_launched: list[int] = []


def _spare_the_hashing() -> None:
    """Triton hashes its own 500 MB to name a cache entry. Our cache is named by its release."""
    for name in ("triton.runtime.cache", "triton.compiler.compiler"):
        if hasattr(module := sys.modules.get(name), "triton_key"):
            vars(module)["triton_key"] = lambda: f"{triton.__version__} {triton.__file__}"


@contextlib.contextmanager
def compiling_for(place: Place) -> Iterator[list[int]]:
    """Yield a list that gets the shared memory of each kernel launched inside the block."""
    driver: Any = CompileOnlyDriver(place)
    triton.runtime.driver.set_active(driver)
    _spare_the_hashing()
    _launched.clear()
    yield _launched
