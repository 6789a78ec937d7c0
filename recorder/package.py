"""A release's wheel, with its Python files unpacked."""

from __future__ import annotations

import datetime
import importlib.metadata
import subprocess
import sys
import zipfile
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import parse_wheel_filename

from gpuconform._internal.rules import profiles


@dataclass(frozen=True)
class Package:
    engine: str
    version: str
    folder: Path  # as site-packages would be, without the compiled extensions
    built: datetime.date

    @property
    def source(self) -> Path:
        return self.folder / self.engine

    def requirements(self, extra: str | None = None) -> list[Requirement]:
        """What its server needs on CUDA, with those of its own extras that they name."""
        extra = profiles.contents(self.engine).server_extra if extra is None else extra
        (metadata,) = importlib.metadata.distributions(path=[str(self.folder)])
        found = []
        for pin in map(Requirement, metadata.requires or ()):
            if not pin.marker or pin.marker.evaluate({"extra": extra}):
                pin.marker = None
                is_own = pin.name == self.engine
                found += [p for e in pin.extras for p in self.requirements(e)] if is_own else [pin]
        return found


def download(requirement: str, folder: Path) -> Path:
    only_its_wheel = ("--quiet", "--no-deps", "--only-binary=:all:", f"--dest={folder}")
    command = [sys.executable, "-m", "pip", "download", *only_its_wheel, requirement]
    subprocess.run(command, check=True)
    return next(folder.glob("*.whl"))


def unpack(wheel: Path, folder: Path) -> Package:
    name, version, _, _ = parse_wheel_filename(wheel.name)
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder, [n for n in archive.namelist() if not n.endswith(".so")])
        built = max(member.date_time for member in archive.infolist())
    return Package(name, version.public, folder, datetime.date(*built[:3]))
