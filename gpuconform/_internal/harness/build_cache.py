"""Builds that outlive a run: flashinfer's, Triton's and Inductor's own caches, in our folder."""

import contextlib
import hashlib
import json
import os
import shutil
from pathlib import Path

from ...model import Depth, Machine, Stack
from ..machine import folders

DECIDES_A_BUILD = (
    *("FLASHINFER_", "TRITON_", "TORCHINDUCTOR_", "NVCC_"),
    *("CC", "CXX", "CPATH", "CPLUS_", "LIBRARY_PATH"),
)
# flashinfer reads its variable when it is imported, and the others at each build.
AT_IMPORT = {"FLASHINFER_WORKSPACE_BASE": "flashinfer"}
AT_BUILD = {"TRITON_CACHE_DIR": "triton", "TORCHINDUCTOR_CACHE_DIR": "inductor"}


def _identity(path: str) -> tuple[int, int] | None:
    with contextlib.suppress(OSError):
        file = os.stat(path)
        return file.st_size, file.st_mtime_ns
    return None


def folder(machine: Machine, stack: Stack, depth: Depth) -> Path | None:
    """Named by all that decides a build. Each library adds the architecture and the source."""
    home = folders.cache()
    if home is None or depth is Depth.FULL:
        return None
    settings = sorted(item for item in os.environ.items() if item[0].startswith(DECIDES_A_BUILD))
    kit = stack.toolkit
    toolkit = kit and (kit.home, kit.nvcc, kit.version, _identity(kit.nvcc))
    facts = [stack.python, stack.packages, toolkit, machine.compiler, machine.driver, settings]
    key = hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:16]
    return home / "builds" / key


def variables(cache: Path, at_import: bool) -> dict[str, str]:
    return {
        name: str(cache / part) for name, part in (AT_IMPORT if at_import else AT_BUILD).items()
    }


def stamp(cache: Path) -> list[tuple[int, int]]:
    """Empty for a cold cache. It changes with each kernel that Triton adds."""
    return [*filter(None, (_identity(f"{cache}/{part}") for part in ("triton", "flashinfer")))]


def discard(cache: Path, at_import: bool) -> None:
    for path in variables(cache, at_import).values():
        shutil.rmtree(path, ignore_errors=True)
