"""The GPUs and the RAM that a launch would get: this machine's now, or those described."""

from __future__ import annotations

import re
from dataclasses import dataclass

from .. import architectures
from ..errors import InputError
from ..model import Gpu
from .settings import Settings

UNITS = {"gib": 2**30, "mib": 2**20, "tib": 2**40, "gb": 10**9, "mb": 10**6, "tb": 10**12}


def size(option: str, text: str) -> int:
    match = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([a-z]+)", text.strip().lower(), re.ASCII)
    if not match or match[2] not in UNITS or float(match[1]) * UNITS[match[2]] < 2**20:
        raise InputError(f"{option} {text!r}: give a size with its unit, such as 24GiB or 24564MiB")
    return int(float(match[1]) * UNITS[match[2]])


@dataclass(frozen=True)
class Described:
    """What --arch, --gpu-memory, --gpu-count and --host-memory say."""

    capability: int | None = None
    gpu_bytes: int | None = None
    count: int | None = None
    host_bytes: int | None = None

    @classmethod
    def read(
        cls, archs: list[str], gpu: str | None, count: int | None, host: str | None
    ) -> Described:
        if len(archs) > 1:
            raise InputError("a launch is judged for one architecture: give --arch once")
        if count is not None and count < 1:
            raise InputError(f"--gpu-count {count}: give a number above zero")
        return cls(
            architectures.parse(archs[0]) if archs else None,
            size("--gpu-memory", gpu) if gpu is not None else None,
            count,
            size("--host-memory", host) if host is not None else None,
        )


@dataclass(frozen=True)
class Hardware:
    """The least of the GPUs that the launch uses. None is not known."""

    capability: int | None = None
    total: int | None = None
    free: int | None = None
    count: int | None = None
    host_total: int | None = None
    host_free: int | None = None


def _selected(gpus: list[Gpu | None], listed: str | None) -> list[Gpu | None]:
    """As CUDA reads a list: up to the first entry that names no GPU. A UUID's is not known."""
    if listed is None:
        return gpus
    chosen: list[Gpu | None] = []
    entries = [entry.strip() for entry in listed.split(",")]
    for entry in entries:
        if entry in entries[: len(chosen)]:  # naming one twice hides them all
            return []
        if entry.startswith(("GPU-", "MIG-")):
            chosen.append(None)
        elif re.fullmatch("[0-9]{1,4}", entry) and int(entry) < len(gpus):
            chosen.append(gpus[int(entry)])
        else:
            break
    return chosen


def _visible(gpus: list[Gpu | None], settings: Settings, is_here: bool) -> list[Gpu | None]:
    command, name = settings.command, "CUDA_VISIBLE_DEVICES"
    given = command.container.gpus if command.container else ""
    if given.startswith("device="):
        gpus = _selected(gpus, given.removeprefix("device="))
    elif re.fullmatch("[0-9]{1,4}", given):
        gpus = gpus[: int(given)]
    gpus = _selected(gpus, command.sees(name) if is_here else command.variable(name))
    return _selected(gpus, settings.text("devices") or None)


def _least(values: list[int | None]) -> int | None:
    known = [value for value in values if value is not None]
    return min(known, default=None) if len(known) == len(values) else None


def for_launch(
    described: Described, present: tuple[Gpu, ...], ram: tuple[int, int], settings: Settings
) -> Hardware:
    """`ram` is this machine's total and available memory."""
    is_here = not described.gpu_bytes and all(
        described.capability in (None, gpu.capability) for gpu in present[:1]
    )
    is_here &= bool(present) or described == Described(host_bytes=described.host_bytes)
    gpus: list[Gpu | None] = [*present]
    if not is_here or not present:
        gpus = [Gpu(0, "", described.capability, described.gpu_bytes, described.gpu_bytes)]
    # With no count given, a described machine has as many as the launch wants.
    is_counted = bool(described.count or (is_here and present))
    if described.count or not is_counted:
        gpus = (gpus * 1024)[: described.count or 1024]
    visible = _visible(gpus, settings, is_here and bool(present))
    used = visible[: settings.gpus] or gpus[:1]
    host = (described.host_bytes,) * 2 if described.host_bytes or not is_here else ram
    return Hardware(
        capability=_least([(gpu or gpus[0] or Gpu(0, "", None)).capability for gpu in used]),
        total=_least([gpu.memory_bytes if gpu else None for gpu in used]),
        free=_least([gpu.free_bytes if gpu else None for gpu in used]),
        count=len(visible) if is_counted or len(visible) < len(gpus) else None,
        host_total=host[0],
        host_free=host[1],
    )
