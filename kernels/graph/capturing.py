"""Recording work as a CUDA graph, in the way that torch's documentation and the engines do."""

from __future__ import annotations

import time
from collections.abc import Callable

import torch

WATCHDOG_SECONDS = 0.5  # five of its polls


def capture(step: Callable[[], object]) -> Callable[[], None]:
    """Returns the replay. The step is first run on a side stream, where libraries set up."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step()
    torch.cuda.synchronize()
    # NCCL's watchdog polls the warm-up's events, which on HIP would abort a capture. Other calls
    # of that thread need the mode.
    time.sleep(WATCHDOG_SECONDS)
    with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
        step()
    return graph.replay
