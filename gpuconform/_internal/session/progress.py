"""A line now and then about checks that take long, so that a build is not taken for a hang."""

import contextlib
import os
import threading
import time
from pathlib import Path

import psutil

INTERVAL_SECONDS = 20


def _build_steps() -> list[str]:
    """How far each ninja that descends from this process has come."""
    steps = []
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error, OSError):
            if process.name() == "ninja":
                folder = Path(process.cwd())
                total = (folder / "build.ninja").read_text().count("\nbuild ")
                done = len((folder / ".ninja_log").read_text().splitlines()[1:])
                steps.append(f"{min(done, total)} of {total} files built")
    return steps


class Progress:
    def __init__(self) -> None:
        self._output = os.dup(1)  # taken while pytest's capture is suspended
        self._running: dict[str, float] = {}
        self._finished = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self._thread.start()

    def started(self, nodeid: str) -> None:
        self._running[nodeid] = time.monotonic()

    def ended(self, nodeid: str) -> None:
        self._running.pop(nodeid, None)

    def close(self) -> None:
        self._finished.set()
        self._thread.join()
        os.close(self._output)

    def _watch(self) -> None:
        while not self._finished.wait(INTERVAL_SECONDS):
            ages = {name: time.monotonic() - since for name, since in self._running.copy().items()}
            slow = [
                f"{name.partition('::')[2]} for {age:.0f} s"
                for name, age in ages.items()
                if age > INTERVAL_SECONDS / 2
            ]
            if slow:
                line = f"\n  running {'; '.join(slow + _build_steps())} "
                with contextlib.suppress(OSError):
                    os.write(self._output, line.encode())
