"""Our own folders: one for the run, and a cache of builds that outlives it."""

import contextlib
import os
import re
import tempfile
from pathlib import Path

from ..core.errors import InputError

SCRATCH = "gpuconform-"  # how the name of a run's folder begins
ROOM_BYTES = 2**29  # with less, our own builds would fail and be taken for the machine's


def is_plain(folder: str | Path) -> bool:
    """flashinfer does not quote paths for ninja."""
    return not re.search(r"[^\w./+-]", str(folder), re.ASCII)


def _fit_for_builds(folder: Path) -> bool:
    """Built libraries are loaded from here."""
    if not is_plain(folder):
        return False
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        mount = os.statvfs(folder)
        has_room = not mount.f_blocks or mount.f_bavail * mount.f_frsize >= ROOM_BYTES
        return has_room and os.access(folder, os.W_OK) and not mount.f_flag & os.ST_NOEXEC
    return False


def _cache_home() -> Path:
    if chosen := os.environ.get("GPUCONFORM_CACHE"):
        return Path(chosen).absolute()
    base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(base, "gpuconform")


def cache() -> Path | None:
    """The lasting cache, unless it cannot be used, which only costs time."""
    home = _cache_home()
    return home if home.is_absolute() and _fit_for_builds(home) else None


def new_scratch() -> Path:
    """A folder with a short path, since forkserver puts a socket in it."""
    candidates = [Path(tempfile.gettempdir()), Path("/tmp"), Path("/var/tmp"), _cache_home()]
    for folder in candidates:
        if len(str(folder)) <= 48 and _fit_for_builds(folder):
            return Path(tempfile.mkdtemp(prefix=SCRATCH, dir=folder))
    raise InputError(
        f"none of {', '.join(map(str, candidates))} is writable, has room and allows execution: "
        "set TMPDIR to a short path that does"
    )
