"""Starts an engine, prints a line of JSON when it is ready or has ended, and leaves nothing behind.

The first line of standard input is the order: see harness/server.py. When that pipe closes, also
because gpuconform was killed, every process that the engine started is ended.
"""

from __future__ import annotations

import contextlib
import ctypes
import http.client
import json
import os
import re
import runpy
import shutil
import signal
import socket
import subprocess
import sys
import time
from typing import Any

import psutil

ADOPT_ORPHANS = 36  # prctl's PR_SET_CHILD_SUBREAPER


def _free_port() -> int:
    """Whose next is free too, as one engine takes both."""
    while True:
        with socket.socket() as first, socket.socket() as second:
            first.bind(("127.0.0.1", 0))
            port: int = first.getsockname()[1]
            with contextlib.suppress(OSError, OverflowError):
                second.bind(("127.0.0.1", port + 1))
                return port


def _is_ready(port: int, path: str, pattern: str) -> bool:
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=5)
    with contextlib.closing(connection), contextlib.suppress(OSError, http.client.HTTPException):
        connection.request("GET", path)
        answer = connection.getresponse()
        return answer.status == 200 and bool(re.search(pattern.encode(), answer.read()))
    return False


def _serve(order: dict[str, Any]) -> dict[str, Any]:
    isolation = runpy.run_path(os.path.join(os.path.dirname(__file__), "isolation.py"))
    is_confined = False
    if isolation["enter"](order["is_offline"]):
        with contextlib.suppress(OSError):  # its home and caches are in the scratch folder anyway
            isolation["protect_files"](order["writable"], order["hides_gpus"])
            is_confined = True
    port = _free_port()
    words = [*order["words"], "--host", "127.0.0.1", "--port", str(port)]
    engine = subprocess.Popen(
        words, env=order["env"], stdin=subprocess.DEVNULL, stdout=sys.stderr, start_new_session=True
    )
    while engine.poll() is None:
        if _is_ready(port, order["ready_path"], order["ready_says"]):
            return {"is_ready": True, "is_confined": is_confined}
        time.sleep(0.25)
    return {"code": engine.returncode, "is_confined": is_confined}


def _end_descendants() -> None:
    deadline = time.monotonic() + 30  # one may be stuck inside a driver call
    while (family := psutil.Process().children(recursive=True)) and time.monotonic() < deadline:
        for process in family:
            with contextlib.suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(family, timeout=1)


def main() -> None:
    order = json.loads(sys.stdin.readline())
    ctypes.CDLL(None).prctl(ADOPT_ORPHANS, 1, 0, 0, 0)
    # The child enters the namespaces, so that this process can still remove the scratch folder.
    if not os.fork():
        try:
            print(json.dumps(_serve(order)), flush=True)
        except OSError as error:
            print(f"gpuconform could not start it: {error}", file=sys.stderr, flush=True)
        finally:
            os._exit(0)
    os.close(sys.stdout.fileno())
    for number in (signal.SIGTERM, signal.SIGHUP):  # as when a whole job is ended
        signal.signal(number, lambda number, frame: sys.exit())
    is_dismissed = False
    try:
        is_dismissed = bool(sys.stdin.read())
    finally:
        _end_descendants()
        if not is_dismissed:
            shutil.rmtree(order["writable"][0], ignore_errors=True)
        os._exit(0)


if __name__ == "__main__":
    main()
