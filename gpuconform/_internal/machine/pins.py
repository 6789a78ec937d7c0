"""The versions that an engine asks of other packages, against what is installed."""

import contextlib
import re
from collections.abc import Iterable, Mapping

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion

from ...model import Stack

GPU_PACKAGES = re.compile(
    r"torch|torchvision|triton|flashinfer-.*|apache-tvm-ffi|xformers|vllm|sgl-(?!eval|deepseek).*"
    r"|.*-kernels?|flash-attn.*|flashlib"
)
IN_STEP = ("flashinfer-cubin", "flashinfer-jit-cache")  # with flashinfer-python


def readable(requirements: Iterable[str]) -> tuple[str, ...]:
    """Those that name a range, and not a file."""
    kept = []
    for text in requirements:
        with contextlib.suppress(InvalidRequirement):
            kept += [] if Requirement(text).url else [text]
    return tuple(kept)


def holds_gpu_code(name: str) -> bool:
    return bool(GPU_PACKAGES.fullmatch(canonicalize_name(name)))


def declared(
    stack: Stack, engine: str, needed: str, extras: Iterable[str]
) -> dict[str, Requirement]:
    """Those of the optional `extras` count only for packages that are there."""
    python = {"python_version": ".".join(stack.python_version.split(".")[:2])}
    found = {}
    for pin in map(Requirement, stack.requires.get(engine, ())):
        name = str(canonicalize_name(pin.name))
        asked = [needed, *(extras if name in stack.packages else ())]
        applies = not pin.marker or any(pin.marker.evaluate({**python, "extra": e}) for e in asked)
        if applies and name != engine:
            found[name] = Requirement(f"{name}{pin.specifier}")
    flashinfer = found.get("flashinfer-python")
    if release := stack.packages.get("flashinfer-python"):
        right = flashinfer.specifier if flashinfer and not _meets(release, flashinfer) else None
        for name in filter(stack.packages.__contains__, IN_STEP):
            with contextlib.suppress(InvalidRequirement):
                pin = Requirement(f"{name}{right or '==' + release.partition('+')[0]}")
                found.setdefault(name, pin)
    return found


def _meets(version: str, pin: Requirement) -> bool:
    try:
        return pin.specifier.contains(version, prereleases=True)
    except InvalidVersion:
        return False


def unmet(pins: Mapping[str, Requirement], packages: Mapping[str, str]) -> list[Requirement]:
    return [
        pin for name, pin in pins.items() if not (name in packages and _meets(packages[name], pin))
    ]


def described(unmet: Iterable[Requirement], packages: Mapping[str, str]) -> str:
    return ", ".join(f"{pin} (found {packages.get(pin.name, 'none')})" for pin in unmet)
