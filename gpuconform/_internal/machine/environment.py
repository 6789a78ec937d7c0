"""The environment of a worker: the user's own, kept offline and out of the engines' caches."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...model import Kind, Machine, Stack, Target
from ..core import architectures
from ..rules.profiles import PROFILES
from . import folders, toolkits
from .limits import COMPILE_JOB_BYTES

OF_ENGINES = [profile.variables for profile in PROFILES.values()]
OFFLINE = {
    "DO_NOT_TRACK": "1",
    "FLASHINFER_NO_DOWNLOAD": "1",
    "HF_HUB_OFFLINE": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    **{name: value for own in OF_ENGINES for name, value in own.offline.items()},
}
THRIFTY = {"TORCHINDUCTOR_COMPILE_THREADS": "1"}  # each further one imports torch
WRITTEN_TO = (
    "CUDA_CACHE_PATH",
    "FLASHINFER_WORKSPACE_BASE",
    "TORCHINDUCTOR_CACHE_DIR",
    "TORCH_EXTENSIONS_DIR",
    "TRITON_CACHE_DIR",
    "TRITON_HOME",
    "TVM_FFI_CACHE_DIR",
    "XDG_CACHE_HOME",
    *(name for own in OF_ENGINES for name in (*own.caches, *own.other_folders)),
)
ARCHITECTURE_LISTS = ("FLASHINFER_CUDA_ARCH_LIST", "TORCH_CUDA_ARCH_LIST", "TVM_FFI_CUDA_ARCH_LIST")
SEARCH_PATHS = ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH", "LIBRARY_PATH")


def activated(python: str, users: Mapping[str, str]) -> dict[str, str]:
    """The user's environment, with the stack's `bin` first on PATH."""
    env = dict(users)
    env["PATH"] = os.pathsep.join([os.path.dirname(python), *os.get_exec_path(users)])
    # Workers run in a folder of their own, where a relative path would mean something else.
    for name in SEARCH_PATHS:
        if env.get(name):
            env[name] = os.pathsep.join(map(os.path.abspath, env[name].split(os.pathsep)))
    return env


def for_worker(
    machine: Machine, stack: Stack, target: Target, scratch: Path, users: Mapping[str, str]
) -> dict[str, str]:
    env = activated(stack.python, users) | OFFLINE
    env |= {name: str(scratch / stack.id / name.lower()) for name in WRITTEN_TO}
    env |= {"TMPDIR": str(scratch), "PYTHONUNBUFFERED": "1"} | THRIFTY
    # ninja starts a job for each core, whatever the memory or the container's share.
    jobs = max(1, min(machine.cores, machine.memory_bytes // COMPILE_JOB_BYTES))
    asked = env.get("MAX_JOBS", "")
    env["MAX_JOBS"] = str(min(jobs, int(asked) or jobs) if asked.isdecimal() else jobs)
    if stack.has_bytecode:
        env["PYTHONDONTWRITEBYTECODE"] = "1"
    else:  # as uv leaves it: compiling torch anew would cost each worker 10 s
        env["PYTHONPYCACHEPREFIX"] = str((folders.cache() or scratch) / "bytecode")
        env.pop("PYTHONDONTWRITEBYTECODE", None)
    if stack.replaced_toolkit and stack.toolkit:
        env |= toolkits.selecting(stack.toolkit)
    env.pop("TRITON_INTERPRET", None)
    if target.kind is Kind.INTERPRETER:
        env["TRITON_INTERPRET"] = "1"
    if target.kind is not Kind.DEVICE:
        env["CUDA_VISIBLE_DEVICES"] = ""
        env.pop("HIP_VISIBLE_DEVICES", None)  # it would outrank that
    if target.kind is Kind.COMPILE and target.capability:
        release = f"{target.capability // 10}.{target.capability % 10}"
        env |= dict.fromkeys(ARCHITECTURE_LISTS, release)
    return env


def visible_as(index: int, env: Mapping[str, str]) -> str:
    """The entry of CUDA_VISIBLE_DEVICES that names this GPU: a number, or the user's UUID."""
    listed = env.get("CUDA_VISIBLE_DEVICES", "").split(",")
    return (listed[index].strip() if index < len(listed) else "") or str(index)


def place(machine: Machine, target: Target) -> dict[str, Any]:
    """The fields of a worker's `Place`."""
    return {
        "kind": target.kind.value,
        "capability": target.capability,
        "index": target.index,
        "shared_memory": architectures.GFX.get(target.gfx)
        or architectures.SHARED_MEMORY.get(target.capability or 0, 0),
        "gfx": target.gfx,
        "has_driver": machine.has_libcuda,
    }
