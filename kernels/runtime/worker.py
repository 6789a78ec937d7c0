"""The worker's loop: a JSON request a line in, a JSON reply a line out."""

from __future__ import annotations

import contextlib
import ctypes
import faulthandler
import importlib
import ipaddress
import json
import os
import resource
import signal
import sys
import traceback
from collections.abc import Iterator
from typing import Any

from .probe import Broken, Place, Skip

HERE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))  # all our own code
PR_SET_PDEATHSIG = 1
MISUSE = (TypeError, AttributeError, NameError, LookupError, SyntaxError)
TRITON_MISUSE = {"CompilationError", "InterpreterError", "OutOfResources"}


def die_with_parent() -> None:
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)


def refuse_network(event: str, args: tuple[Any, ...]) -> None:
    """An audit hook that keeps the libraries under test on this machine."""
    if event in ("socket.connect", "socket.sendto") and isinstance(args[1], tuple):
        host = args[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = args[0]
    else:
        return
    if not isinstance(host, str) or host in ("", "localhost"):
        return
    try:
        if ipaddress.ip_address(host).is_loopback:
            return
    except ValueError:
        pass
    print(f"gpuconform refused a network connection to {host}", file=sys.stderr)
    raise OSError(f"gpuconform allows no network connection (to {host})")


def is_our_mistake(error: BaseException) -> bool:
    """Whether the error looks like a bug in a probe, not like a fault of the stack."""
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [frame for frame in frames if not frame.filename.startswith(HERE + os.sep)]
    if any(frame.name == "<module>" for frame in theirs):
        return False  # a library broke while it was being imported
    if any(kind.__name__ in TRITON_MISUSE for kind in type(error).__mro__):
        return True  # the kernel's source and its tile sizes are ours
    raised_here = frames[-1] not in theirs
    return isinstance(error, MISUSE) or (raised_here and isinstance(error, AssertionError))


def answer(place: Place, probe: str, args: dict[str, Any]) -> dict[str, Any]:
    module, _, function = probe.rpartition(".")
    try:
        run = getattr(importlib.import_module(f"..{module}", __package__), function)
        return {"status": "ok", "metrics": run(place, **args)}
    except Skip as skip:
        return {"status": "skipped", "message": str(skip)}
    except Broken as broken:
        traceback.print_exc()
        return {"status": "raised", "message": str(broken), "code": broken.code}
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        message = f"{type(error).__name__}: {error}"
        return {"status": "bug" if is_our_mistake(error) else "raised", "message": message}


@contextlib.contextmanager
def _setting(env: dict[str, str]) -> Iterator[None]:
    """Each of these variables is already set."""
    before = {name: os.environ.get(name, "") for name in env}
    os.environ.update(env)
    yield
    os.environ.update(before)


def main(request_fd: str, reply_fd: str, place_json: str) -> None:
    die_with_parent()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)  # a hung worker is asked where it stands
    sys.addaudithook(refuse_network)
    place = Place(**json.loads(place_json))
    for fd in (request_fd, reply_fd):
        os.set_inheritable(int(fd), False)
    with open(int(request_fd)) as requests, open(int(reply_fd), "w") as replies:
        for line in requests:
            request = json.loads(line)
            with _setting(request.pop("env")):
                reply = answer(place, **request)
            sys.stdout.flush()
            sys.stderr.flush()
            print(json.dumps(reply), file=replies, flush=True)
