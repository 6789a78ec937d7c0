"""The folders that engines write to. Nothing is left in them, and no lock is taken."""

from __future__ import annotations

import contextlib
import errno
import glob
import mmap
import multiprocessing
import os
import re
import time

from ..runtime.probe import Place
from ..runtime.results import Folder, Folders, SharedMemory

TRIAL_BYTES = 2**20  # statvfs knows nothing of quotas
FULL = (errno.ENOSPC, errno.EDQUOT)
STUCK_SECONDS = 3600  # the slowest builds take a quarter of this


def _nearest(folder: str) -> str:
    """The folder, or where it would be made."""
    while not os.path.lexists(folder):
        folder = os.path.dirname(folder)
    return folder


def _file_system(path: str) -> str:
    real, kinds = os.path.realpath(path), {}
    with open("/proc/self/mounts", errors="surrogateescape") as mounts:
        for _, point, kind, *_ in (line.split(" ") for line in mounts):  # a source may be empty
            kinds[re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), point)] = kind
    above = [point for point in kinds if os.path.commonpath([point, real]) == point]
    return kinds[max(above, key=len)] if above else ""


def _try_file(folder: str) -> tuple[str, str]:
    """Write and map a file that has no name. Gives the kind of trouble, and the system's words."""
    try:
        descriptor = os.open(folder, os.O_TMPFILE | os.O_RDWR, 0o700)
    except OSError as error:
        if error.errno not in (errno.EOPNOTSUPP, errno.EISDIR):
            return "full" if error.errno in FULL else "unwritable", os.strerror(error.errno or 0)
        return _ask_mount(folder)
    try:
        with open(descriptor, "wb", closefd=False) as file:
            file.write(bytes(TRIAL_BYTES))
        mmap.mmap(descriptor, 0, mmap.MAP_PRIVATE, mmap.PROT_READ | mmap.PROT_EXEC).close()
    except OSError as error:
        return "full" if error.errno in FULL else "noexec", os.strerror(error.errno or 0)
    finally:
        os.close(descriptor)
    return "", ""


def _ask_mount(folder: str) -> tuple[str, str]:
    """Where files must have names, as on NFS."""
    mount = os.statvfs(folder)
    if not os.access(folder, os.W_OK | os.X_OK):
        return "unwritable", "no permission to write"
    if mount.f_blocks and mount.f_bavail * mount.f_frsize < TRIAL_BYTES:
        return "full", "no free blocks"
    return ("noexec", "mounted noexec") if mount.f_flag & os.ST_NOEXEC else ("", "")


def _holders() -> dict[tuple[int, int], int]:
    """The process that holds a lock on each file, by device and inode."""
    with contextlib.suppress(OSError), open("/proc/locks") as locks:
        held = re.findall(r"^\d+: \w+ +\w+ +\w+ +(\d+) (\w+):(\w+):(\d+)", locks.read(), re.M)
        return {(os.makedev(int(a, 16), int(b, 16)), int(i)): int(pid) for pid, a, b, i in held}
    return {}


def _is_stopped(pid: int) -> bool:
    with contextlib.suppress(OSError), open(f"/proc/{pid}/stat", errors="replace") as stat:
        return stat.read().rpartition(")")[2].split()[0] in "Tt"
    return False


def _stuck(folder: str, locks: list[str], batons: list[str]) -> str:
    """A lock blocks only while a process holds it, and a baton for as long as it exists."""
    holders = _holders()
    for pattern in (*locks, *batons):
        for path in glob.glob(os.path.join(glob.escape(folder), pattern)):
            with contextlib.suppress(OSError):
                file = os.stat(path)
                age, pid = time.time() - file.st_mtime, holders.get((file.st_dev, file.st_ino))
                if pid and _is_stopped(pid):
                    return f"{path} is held by process {pid}, which is stopped"
                if pattern in batons and age > STUCK_SECONDS:
                    return f"{path} was left by a build {age / 3600:.0f} h ago"
    return ""


def _folder(folder: str, locks: list[str], batons: list[str], written: list[str]) -> Folder:
    nearest = _nearest(folder)
    trouble, words = _try_file(nearest)
    # A run as root leaves folders in the user's cache that the user cannot write.
    for inner in (os.path.join(folder, name) for name in written):
        if not trouble and os.path.isdir(inner):
            trouble, words = _try_file(inner)
            words = words and f"{words} in {inner}"
    free = None
    with contextlib.suppress(OSError):
        if (mount := os.statvfs(nearest)).f_blocks:
            free = mount.f_bavail * mount.f_frsize
    kind, stuck = _file_system(nearest), _stuck(folder, locks, batons)
    return Folder(trouble=trouble, words=words, free_bytes=free, file_system=kind, stuck=stuck)


def caches(place: Place, folders: dict[str, list[list[str]]]) -> Folders:
    """`folders` gives each one's globs of locks and of batons, and the folders written in it."""
    return {"folders": {folder: _folder(folder, *globs) for folder, globs in folders.items()}}


def shared_memory(place: Place) -> SharedMemory:
    """A lock of multiprocessing is a file in /dev/shm."""
    try:
        multiprocessing.get_context("fork").Lock()
        mount = os.statvfs("/dev/shm")
    except OSError as error:
        return {"error": str(error), "free_bytes": 0}
    return {"error": "", "free_bytes": mount.f_bavail * mount.f_frsize if mount.f_blocks else None}
