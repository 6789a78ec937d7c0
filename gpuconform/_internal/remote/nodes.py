"""Running the suite once on every GPU node of a Ray cluster."""

import contextlib
import ctypes
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from ..core import stored
from ..core.errors import InputError
from ..core.redact import redact
from ..machine import privacy
from .grouping import Missing

GRACE_SECONDS = 30  # for a run that is told to stop to write its report
PR_SET_PDEATHSIG = 1


@dataclass(frozen=True)
class Result:
    name: str
    files: dict[str, bytes]
    timed_out: bool = False


def _on_node(arguments: Sequence[str], seconds: float) -> Iterator[Any]:
    """First says that it has its GPUs. Then gives its files, its last words and if time ran out."""
    yield None
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as log:
        command = [sys.executable, "-m", "gpuconform", "run", "--gpu", *arguments]
        run = subprocess.Popen(
            [*command, f"--report-dir={folder}"],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            preexec_fn=lambda: ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGTERM),
        )
        timed_out = False
        try:
            run.wait(seconds)
        except subprocess.TimeoutExpired:
            timed_out = True
            run.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                run.wait(GRACE_SECONDS)
        finally:
            run.kill()
        log.seek(max(0, log.seek(0, os.SEEK_END) - 2**16))
        clean = privacy.cleaner("--no-redact" in arguments)  # here, where its names are known
        words = clean(log.read().decode(errors="replace"))[-1000:]
        paths = (p for p in Path(folder).iterdir() if p.stat().st_size <= stored.MOST_BYTES)
        yield {path.name: path.read_bytes() for path in paths}, words, timed_out


def _connect(address: str) -> Any:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    try:
        import ray
    except ImportError:
        raise InputError("fleet needs Ray: install gpuconform[fleet]") from None
    try:
        if address != "auto":  # Ray would try for minutes, or start a cluster for `local`
            place = urlsplit(f"//{address}")
            if "/" in address or not (place.hostname and place.port):
                raise ValueError("give the head node's HOST:PORT, or auto")
            socket.create_connection((place.hostname, place.port), timeout=10).close()
        ray.init(address=address, log_to_driver=False, logging_level="error")
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(redact(f"--ray {address}: {error}")) from None
    return ray


@dataclass
class _Job:
    name: str
    steps: Any
    deadline: float
    has_started: bool = False


def _start(ray: Any, node: dict[str, Any], arguments: Sequence[str], seconds: float) -> Any:
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    task = ray.remote(_on_node).options(
        num_cpus=0,
        num_gpus=node["Resources"]["GPU"],
        max_retries=0,
        scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False),
    )
    return task.remote(arguments, seconds)


def _step(ray: Any, job: _Job, seconds: float) -> Result | Missing | None:
    errors = ray.exceptions
    try:
        value = ray.get(next(job.steps), timeout=GRACE_SECONDS)
    except (errors.RayError, StopIteration) as error:
        last = (str(error).strip().splitlines() or ["its task ended early"])[-1]
        is_ours = isinstance(error, errors.RayTaskError)
        return Missing(job.name, "failed" if is_ours else "died", last[:400])
    if value is None:
        job.has_started, job.deadline = True, time.monotonic() + seconds + 2 * GRACE_SECONDS
        return None
    files, words, timed_out = value
    if "report.json" in files or timed_out:
        return Result(job.name, files, timed_out)
    return Missing(job.name, "failed", words.strip())


def run(
    address: str, arguments: Sequence[str], wait: float, seconds: float, by_host: bool
) -> Iterator[Result | Missing]:
    ray = _connect(address)
    try:
        nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("GPU")]
        if not nodes:
            raise InputError(f"--ray {address}: the cluster has no node with a GPU")
        jobs = []
        for node in nodes:
            name = f"{node['NodeManagerHostname']}-" * by_host + node["NodeID"][:12]
            jobs.append(_Job(name, _start(ray, node, arguments, seconds), time.monotonic() + wait))
        while jobs:
            ready, _ = ray.wait([job.steps for job in jobs], num_returns=len(jobs), timeout=0.5)
            for job in [*jobs]:
                ended = _step(ray, job, seconds) if job.steps in ready else None
                if not ended and time.monotonic() > job.deadline:
                    ray.cancel(job.steps, force=job.has_started)
                    late = ("timed out", f"It gave no answer within {seconds:g} s.")
                    busy = ("busy", f"Its GPUs were not all free within {wait:g} s.")
                    ended = Missing(job.name, *(late if job.has_started else busy))
                if ended:
                    jobs.remove(job)
                    yield ended
    finally:
        ray.shutdown()
