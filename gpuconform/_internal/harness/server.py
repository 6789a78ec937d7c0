"""The driver of an engine's server: start it, wait for it, and end all of its processes."""

from __future__ import annotations

import contextlib
import json
import select
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..core.resources import KERNELS
from ..rules.starts import Start

SERVING = KERNELS / "serving"


@dataclass(frozen=True)
class Order:
    python: str
    words: Sequence[str]  # the program and its arguments, with no host or port
    env: Mapping[str, str]
    writable: Sequence[Path]  # the first is the scratch folder, which goes if we are killed
    is_offline: bool
    hides_gpus: bool


@dataclass(frozen=True)
class Ended:
    is_ready: bool = False
    code: int | None = None  # None if it was still running
    log: str = ""
    seconds: float = 0.0
    is_confined: bool = True  # by namespaces


def run(order: Order, start: Start, timeout: float, on_log: Callable[[str], None]) -> Ended:
    """`on_log` gets the log as it grows."""
    began, path = time.monotonic(), order.writable[0] / "engine.log"
    sent = vars(order) | {"ready_path": start.ready_path, "ready_says": start.ready_says}
    sent["words"] = [order.python, SERVING / "entry.py", *order.words]
    with path.open("wb") as written, path.open(errors="replace", encoding="utf-8") as log:
        supervisor = subprocess.Popen(
            [sys.executable, SERVING / "supervisor.py"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=written,
            start_new_session=True,
            text=True,
        )
        assert supervisor.stdin and supervisor.stdout
        answer, text = None, ""
        try:
            print(json.dumps(sent, default=str), file=supervisor.stdin, flush=True)
            while answer is None and time.monotonic() - began < timeout:
                if select.select([supervisor.stdout], [], [], 0.5)[0]:
                    answer = supervisor.stdout.readline()
                if more := log.read():
                    on_log(text := text + more)
        finally:
            with contextlib.suppress(BrokenPipeError):
                supervisor.communicate("dismissed")
        ending = json.loads(answer) if answer else {} if answer is None else {"code": 1}
        return Ended(**ending, log=text + log.read(), seconds=time.monotonic() - began)
