"""A process under a stack's interpreter that runs probes, and may crash or hang doing so."""

import contextlib
import json
import os
import select
import signal
import subprocess
import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil

from ...model import Metrics
from ..core.redact import redact
from ..core.resources import KERNELS

LOG_END_BYTES = 32_000  # of a longer log, this much is kept from each end


@dataclass(frozen=True)
class Reply:
    status: str  # ok, skipped, raised, bug, crashed or hung
    metrics: Metrics = field(default_factory=dict)
    message: str = ""
    log: str = ""
    seconds: float = 0.0
    code: str = ""  # a known fault, where the probe can name one


class Worker:
    def __init__(
        self, python: str, env: Mapping[str, str], place: Mapping[str, Any], folder: Path
    ) -> None:
        self._log = tempfile.TemporaryFile("a+b", dir=folder)  # noqa: SIM115
        self._logged = 0
        their_requests, self._requests = os.pipe()
        self._replies, their_replies = os.pipe()
        theirs = (their_requests, their_replies)
        self._process = subprocess.Popen(
            [python, str(KERNELS / "__main__.py"), *map(str, theirs), json.dumps(place)],
            env=env,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
            pass_fds=theirs,
            start_new_session=True,
        )
        for descriptor in theirs:
            os.close(descriptor)

    def ask(
        self, probe: str, args: Mapping[str, Any], timeout: float, env: Mapping[str, str] | None
    ) -> Reply:
        started, request = time.monotonic(), {"probe": probe, "args": args, "env": env or {}}
        with contextlib.suppress(BrokenPipeError):  # a dead worker is noticed below
            os.write(self._requests, json.dumps(request).encode() + b"\n")
        answer = self._wait(started + timeout) or self._give_up(timeout)
        answer["message"] = redact(answer.get("message", "")[-2 * LOG_END_BYTES :])
        return Reply(**answer, log=self._new_log(), seconds=time.monotonic() - started)

    def _wait(self, deadline: float) -> dict[str, Any] | None:
        line = b""
        while time.monotonic() < deadline:
            # A forked child can hold the pipe open after the worker has died, so look at both.
            code = self._process.poll()
            ready = select.select([self._replies], [], [], 0.2)[0]
            if ready and (chunk := os.read(self._replies, 2**16)):
                line += chunk
                if line.endswith(b"\n"):
                    return dict(json.loads(line))
            elif code is not None:
                how = f"was killed by {_signal(-code)}" if code < 0 else f"exited with code {code}"
                message = f"the worker process {how}"
                return {"status": "crashed", "message": message, "code": "unexplained-crash"}
            elif ready:
                time.sleep(0.02)
        return None

    def _give_up(self, timeout: float) -> dict[str, Any]:
        self._process.send_signal(signal.SIGUSR1)  # it prints where it stands
        time.sleep(0.3)
        message = f"the worker process gave no answer in {timeout:g} s"
        return {"status": "hung", "message": message, "code": "unexplained-hang"}

    def _new_log(self) -> str:
        descriptor = self._log.fileno()
        start, self._logged = self._logged, os.fstat(descriptor).st_size
        size = self._logged - start
        if size <= 2 * LOG_END_BYTES:
            data = os.pread(descriptor, size, start)
        else:
            head = os.pread(descriptor, LOG_END_BYTES, start).rpartition(b"\n")[0]
            tail = os.pread(descriptor, LOG_END_BYTES, self._logged - LOG_END_BYTES)
            data = head + b"\n[...]\n" + tail.partition(b"\n")[2]
        return redact(data.decode(errors="replace"))

    def _family(self) -> set[psutil.Process]:
        """The worker's descendants. ninja gives each compiler a process group of its own."""
        found: set[psutil.Process] = set()
        for process in psutil.process_iter():
            with contextlib.suppress(OSError, psutil.Error):
                if os.getsid(process.pid) == self._process.pid:
                    found |= {process, *process.children(recursive=True)}
        return found

    def close(self) -> None:
        killed: set[psutil.Process] = set()
        while newcomers := self._family() - killed:
            for process in newcomers:
                with contextlib.suppress(psutil.Error):
                    process.kill()
            killed |= newcomers
        with contextlib.suppress(subprocess.TimeoutExpired):  # stuck inside a driver call
            self._process.wait(10)
        os.close(self._requests)
        os.close(self._replies)
        self._log.close()


def _signal(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"
