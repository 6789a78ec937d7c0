"""The GPU code inside a shared library, read from the headers in its `.nv_fatbin` section.

cuobjdump gives the same list, but takes seconds, and a release of it that does not know a
binary's format cuts the list short and still exits with 0.
"""

from __future__ import annotations

import struct
from collections import Counter
from collections.abc import Iterator
from typing import Any, BinaryIO

MAGIC = 0xBA55ED50
CONTAINER = "<I2xHQ"  # magic, header size, size of its entries
ENTRY = "<H2xIQ8xHHI8xQ"  # kind, header size, payload size, minor, major, architecture, flags
PTX, CUBIN = 1, 2
SUFFIXES = {0x100000: "a", 0x200000: "f"}  # for this architecture only; for its family


class Unreadable(Exception):
    """The list could not be read whole, so it proves nothing."""


def _read(file: BinaryIO, at: int, layout: str) -> tuple[Any, ...]:
    file.seek(at)
    data = file.read(struct.calcsize(layout))
    if len(data) < struct.calcsize(layout):
        raise Unreadable("the file is cut short")
    return struct.unpack(layout, data)


def _section(file: BinaryIO) -> tuple[int, int]:
    kind, table, stride, count, names = _read(file, 0, "<6s34xQ10xHHH")
    if kind != b"\x7fELF\x02\x01" or names >= count:
        raise Unreadable("it is not a 64-bit ELF file with a table of sections")
    sections = [_read(file, table + index * stride, "<I20xQQ") for index in range(count)]
    for name, start, size in sections:
        file.seek(sections[names][1] + name)
        if file.read(11) == b".nv_fatbin\0":
            return start, start + size
    return 0, 0


def _entries(file: BinaryIO) -> Iterator[tuple[Any, ...]]:
    at, end = _section(file)
    while at < end:
        if _read(file, at, "<Q") == (0,):  # padding
            at += 8
            continue
        magic, header, size = _read(file, at, CONTAINER)
        at, last = at + header, at + header + size
        if magic != MAGIC or not header or last > end:
            raise Unreadable("its GPU code is in an unknown format")
        while at < last:
            kind, header, size, *rest = _read(file, at, ENTRY)
            at += header + size
            if not header or at > last:
                raise Unreadable("its GPU code is in an unknown format")
            yield kind, *rest


def listing(path: str) -> dict[str, Any]:
    """How many units hold each `sm_90a` or `compute_80`, and the newest PTX version of each."""
    units: Counter[str] = Counter()
    ptx: dict[str, list[int]] = {}
    with open(path, "rb") as file:
        for kind, minor, major, capability, flags in _entries(file):
            suffix = "".join(letter for bit, letter in SUFFIXES.items() if flags & bit)
            if kind == CUBIN:
                units[f"sm_{capability}{suffix}"] += 1
            elif kind == PTX:
                name = f"compute_{capability}{suffix}"
                units[name] += 1
                ptx[name] = max(ptx.get(name, []), [major, minor])
    return {"units": dict(units), "ptx": ptx}
