"""Runs on the simulated card: vLLM's own start for each row of $ROWS, until its model is built.

It imports the engine once and forks for each row. Each log goes beside that file.
"""

import contextlib
import json
import os
import signal
import sys
import time
from pathlib import Path

import torch
import vllm.v1.worker.gpu.model_runner
import vllm.v1.worker.gpu_worker  # noqa: F401
from vllm.entrypoints.cli import main, serve  # noqa: F401

BUILT = "KV cache layout"  # logged once it has its model and its sampler


def start_each():
    torch.cuda._is_in_bad_fork = lambda: False
    rows = Path(os.environ["ROWS"])
    for number, (variables, words) in enumerate(json.loads(rows.read_text())):
        log = rows.with_name(f"{number}.log")
        log.touch()
        if not (child := os.fork()):
            os.setsid()
            for stream in (1, 2):
                os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), stream)
            os.environ.update(variables)
            sys.argv = ["vllm", "serve", *words]
            sys.exit(main.main())
        deadline = time.monotonic() + 240
        while not (os.waitpid(child, os.WNOHANG)[0] or BUILT in log.read_text(errors="replace")):
            if time.monotonic() > deadline:
                break
            time.sleep(0.1)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child, signal.SIGKILL)


if __name__ == "__main__":  # a spawned worker imports this too
    start_each()
