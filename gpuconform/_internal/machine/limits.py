"""The cores and RAM that this process may use, under a container's or a scheduler's cgroup."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

CGROUPS = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")
COMPILE_JOB_BYTES = 3 * 2**30


def _groups(controller: str) -> Iterator[Path]:
    """This process's cgroups of both versions, and their parents, whose limits bind it too."""
    with contextlib.suppress(OSError):
        for line in MEMBERSHIP.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                root = CGROUPS / controller if controllers else CGROUPS
                own = Path(path.lstrip("/"))
                yield from (root / folder for folder in (own, *own.parents))


def _numbers(folder: Path, *names: str) -> list[int]:
    try:
        return [int(word) for name in names for word in (folder / name).read_text().split()]
    except (OSError, ValueError):  # "max" is no limit
        return []


def cores() -> int:
    found = [len(os.sched_getaffinity(0))]
    for group in _groups("cpu"):
        share = _numbers(group, "cpu.max") or _numbers(
            group, "cpu.cfs_quota_us", "cpu.cfs_period_us"
        )
        if len(share) == 2 and share[0] > 0:
            found.append(max(1, share[0] // share[1]))
    return min(found)


def memory_bytes() -> int:
    names = ("memory.max", "memory.limit_in_bytes")
    limits = [n for group in _groups("memory") for name in names for n in _numbers(group, name)]
    return min([psutil.virtual_memory().total, *limits])


def ninja_jobs(cores: int) -> int:
    """Its default."""
    return cores + (2 if cores > 2 else 1)
