"""What every probe is given, and how it declines to run."""

from __future__ import annotations

import importlib
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Metrics = dict[str, Any]


@dataclass(frozen=True)
class Place:
    """Where this worker's probes run."""

    kind: str  # device, compile, interpreter or host
    capability: int | None = None  # 90 for sm_90
    index: int = 0  # of the GPU, in CUDA's order
    shared_memory: int = 0  # bytes that one block may use, when compiling
    has_driver: bool = False
    gfx: str = ""  # the architecture of a GPU that HIP drives, which has no capability

    @property
    def on_device(self) -> bool:
        return self.kind == "device"


class Skip(Exception):
    """The probe cannot be tried here. That says nothing against the machine."""


class Broken(Exception):
    """An error that is already put into words, with the known fault's id if the probe knows it."""

    def __init__(self, message: str = "", code: str = "") -> None:
        super().__init__(message)
        self.code = code


def entry_point(module: str, name: str) -> Any:
    """Look up a library's function, which other releases may have moved."""
    try:
        loaded = importlib.import_module(module)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise
        raise Skip(f"this release has no module {module}") from None
    if not hasattr(loaded, name):
        raise Skip(f"this release has no {module}.{name}")
    return getattr(loaded, name)


def call(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Call a library's function, whose signature other releases may have changed."""
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except TypeError as error:
        name = getattr(function, "__qualname__", function)
        raise Skip(f"{name} takes other arguments in this release: {error}") from None
    return function(*args, **kwargs)
