"""Running a release's own parser and registries, among the dependencies of its day."""

from __future__ import annotations

import datetime
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

from gpuconform._internal.machine import environment

from .package import Package

# A parser imports without these, and they are most of an engine's 9 GB beside torch.
KERNEL_PACKAGES = re.compile(
    r"flash(infer|-attn).*|sgl-.*|(.*-)?kernels?|xformers|nvidia-(?!ml).*|nvshmem.*|tilelang|tokenspeed.*|ray"
    r"|torch-memory-saver|pynvvideocodec|instanttensor|fastsafetensors|cuda-t.*|tml-renderers|torchcodec"
)
UNPINNED = ("xgrammar",)  # some of its pinned releases have been withdrawn
UNDECLARED = ("setuptools", "sentencepiece")  # some releases import these, and do not say so
LOOPBACK_ONLY = ("unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "-")
FIRST_REAL_DATE = datetime.date(2023, 1, 1)  # reproducible wheels give a fixed, earlier one
GRACE = datetime.timedelta(days=7)  # some pins are published just after the wheel is built
MOST_SECONDS = 600


class NoAnswer(Exception):
    """The dependencies do not install, or the parser does not import."""


def _run(*command: str | Path, env: dict[str, str]) -> None:
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=MOST_SECONDS)
    if done.returncode:
        raise NoAnswer(done.stderr.strip()[-1500:])


def _install(package: Package, stack: Path) -> None:
    """One environment serves release after release, so only what changed is downloaded."""
    uv, env = (sys.executable, "-m", "uv"), {**os.environ, "UV_PYTHON_DOWNLOADS": "never"}
    if not stack.exists():
        _run(*uv, "venv", "--python", sys.executable, stack, env=env)
    wanted = [
        pin.name if pin.name in UNPINNED else str(pin)
        for pin in package.requirements()
        if not KERNEL_PACKAGES.fullmatch(pin.name.lower().replace("_", "-"))
    ]
    how = ["--exact", "--upgrade", "--no-cache", f"--python={stack}"]
    if package.built > FIRST_REAL_DATE:
        how.append(f"--exclude-newer={package.built + GRACE}")
    _run(*uv, "pip", "install", *how, *wanted, *UNDECLARED, env=env)


def ask_installed(engine: str, python: Path, home: Path, path: str = "") -> dict[str, Any]:
    """Engines reach for outside hosts, so this runs in a network namespace."""
    answer = home / "facts.json"
    env = {"PATH": os.environ["PATH"], "HOME": str(home), "PYTHONPATH": path, **environment.OFFLINE}
    script = Path(__file__).with_name("ask.py")
    _run(*LOOPBACK_ONLY, python, script, engine, answer, env=env | {"CUDA_VISIBLE_DEVICES": ""})
    return dict(json.loads(answer.read_text()))


def ask(package: Package, stack: Path, home: Path) -> dict[str, Any]:
    _install(package, stack)
    return ask_installed(package.engine, stack / "bin" / "python", home, str(package.folder))
