"""Spawned processes that work together. If one dies or hangs, all are ended."""

from __future__ import annotations

import multiprocessing
import signal
import time
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from typing import Any, TypeVar

from .probe import Broken, Skip
from .worker import die_with_parent, is_our_mistake

Announce = Callable[[str], None]
STEP_SECONDS = 90  # of silence, once every child has started. Imports can take much longer.
STARTING = "starting"
# By the children's name: the known fault when one hangs, dies or raises.
FAULTS = {
    "Gloo": ("gloo-failed", "gloo-failed", "gloo-failed"),
    "IPC": ("ipc-failed", "ipc-failed", "ipc-failed"),
    "NCCL": ("collective-hung", "rank-died", ""),
}
UNEXPLAINED = ("unexplained-hang", "unexplained-crash", "")
R = TypeVar("R")


def _main(pipe: Connection, work: Callable[..., object], rank: int, args: tuple[Any, ...]) -> None:
    die_with_parent()
    try:
        pipe.send(("done", work(rank, lambda step: pipe.send(("step", step)), *args)))
    except Skip as skip:
        pipe.send(("skipped", str(skip)))
    except Broken as broken:
        pipe.send(("broken", (str(broken), broken.code)))
    except Exception as error:
        traceback.print_exc()
        kind = "bug" if is_our_mistake(error) else "raised"
        pipe.send((kind, f"{type(error).__name__}: {error}"))
    signal.pause()  # the others may still be using what this one holds


def _ending(child: Any) -> str:
    child.join(10)
    code = child.exitcode or 0
    return f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with {code}"


def _gather(name: str, children: dict[Any, Any], seconds: float) -> list[Any]:
    hung, died, raised = FAULTS.get(name, UNEXPLAINED)
    ranks = {pipe: rank for rank, pipe in enumerate(children)}
    steps, results = dict.fromkeys(children, STARTING), {}
    deadline = time.monotonic() + seconds
    while steps:
        left = max(0.0, deadline - time.monotonic())
        ready: list[Any] = wait(
            steps, left if STARTING in steps.values() else min(left, STEP_SECONDS)
        )
        if not ready:
            stuck = ", ".join(f"{ranks[pipe]} in {step}" for pipe, step in steps.items())
            is_slow_start = name == "NCCL" and STARTING in steps.values()  # NCCL has not begun
            raise Broken(f"{name} ranks hung: {stuck}", UNEXPLAINED[0] if is_slow_start else hung)
        errors = []
        for pipe in ready:
            who = f"{name} rank {ranks[pipe]}"
            try:
                kind, value = pipe.recv()
            except EOFError:  # told before the errors that its death gave the others
                raise Broken(f"{who} {_ending(children[pipe])} in {steps[pipe]}", died) from None
            if kind == "step":
                steps[pipe] = value
            elif kind == "done":
                results[pipe] = value
                del steps[pipe]
            elif kind == "broken":
                raise Broken(*value)
            else:
                errors.append(
                    (kind, value if kind == "skipped" else f"{who} in {steps[pipe]}: {value}")
                )
        for kind, text in errors:
            if kind == "raised":
                raise Broken(text, "" if "out of memory" in text else raised)
            raise (Skip if kind == "skipped" else AssertionError)(text)
    return [results[pipe] for pipe in children]


def run(name: str, count: int, seconds: float, work: Callable[..., R], *args: Any) -> list[R]:
    """Each child calls `work(rank, announce, *args)`, and announces each step before it."""
    context, children = multiprocessing.get_context("spawn"), {}
    try:
        for rank in range(count):
            ours, theirs = context.Pipe(duplex=False)
            child = context.Process(target=_main, args=(theirs, work, rank, args))
            child.start()
            theirs.close()
            children[ours] = child
        return _gather(name, children, seconds)
    finally:
        for child in children.values():
            child.kill()
        for child in children.values():
            child.join(10)
