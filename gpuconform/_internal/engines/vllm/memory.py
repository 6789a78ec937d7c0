"""vLLM: a share of the GPU's total, less what a profiling run measures, must hold one request."""

from __future__ import annotations

from ...checkpoints.shape import FULL, LINEAR, SLIDING, Shape
from ...launch.estimates import CONTEXT, GIB, GRAPHS, Budget, Job, between, estimate, gib, lacking
from ...launch.hardware import Hardware
from ...launch.settings import Settings, share
from ...rules.records import Record

AUTO = ("auto", "-1")
FIXED_SHARE = 0.92  # with the extensible cache turned off


def length(settings: Settings, shape: Shape) -> int:
    if settings.text("length").lower() in AUTO:  # it takes whatever fits
        return 16
    return settings.number("length", shape.longest(not settings.since("0.30")))


def is_extensible(job: Job) -> bool:
    """Whether the cache is sized after warm-up, from what is then really free."""
    return job.settings.since("0.34") and not job.settings.is_on("fixed_cache")


def default_share(record: Record) -> float | None:
    """Of a GPU's total memory. None where the release sizes its cache by what is free."""
    return record.of("default").get("--gpu-memory-utilization")


def fraction(job: Job) -> float:
    default = 1.0 if is_extensible(job) else default_share(job.settings.record) or FIXED_SHARE
    return share(job.settings.text("fraction")) or default


def _is_v1(settings: Settings, hardware: Hardware) -> bool:
    takes_gpu = (hardware.capability or 80) >= 80 or settings.since("0.10.2")
    wanted = settings.command.sees("VLLM_USE_V1") != "0" and takes_gpu
    return settings.since("0.11") or (settings.since("0.8") and wanted)


def is_chunked(settings: Settings, hardware: Hardware, shape: Shape) -> bool:
    if _is_v1(settings, hardware):  # it came to honour the switch only late
        return not (settings.is_on("unchunked") and settings.since("0.11.1"))
    if settings.option("chunked") or settings.option("unchunked"):
        return settings.is_on("chunked")
    is_plain = not (settings.is_on("lora") or settings.is_on("speculation") or shape.has_vision)
    return length(settings, shape) > 32768 and is_plain and SLIDING not in shape.layers


def _batch(job: Job, total: int) -> tuple[int, int]:
    """The tokens and the sequences of the profiling run."""
    settings, tokens, sequences = job.settings, 2048, 256
    is_large = total >= 70 * GIB and job.hardware.capability not in (80, 121)
    if is_large and _is_v1(settings, job.hardware):
        tokens, sequences = 16384 if total >= 160 * GIB else 8192, 1024
    if not is_chunked(settings, job.hardware, job.shape):
        tokens = max(tokens, length(settings, job.shape))
    return settings.number("batch", tokens), settings.number("sequences", sequences)


def _needed(job: Job, tokens: int, sequences: int) -> tuple[float, str]:
    shape, longest = job.shape, length(job.settings, job.shape)
    held = window = longest
    if _is_v1(job.settings, job.hardware) and SLIDING in shape.layers:
        window = min(longest, shape.config.size("sliding_window", default=longest) + tokens)
    layers = {kind: shape.layers.count(kind) for kind in (FULL, SLIDING, LINEAR)}
    each = shape.layer_bytes_per_token(job.settings.tp, job.kv_element) / job.settings.pp
    request = each * (layers[FULL] * held + layers[SLIDING] * window) + job.state_bytes
    if layers[LINEAR] and not job.settings.is_on("eager"):
        # Graphs want a block for each sequence: one state in as many layers as a group has.
        blocks = sequences * job.state_bytes / layers[LINEAR] * min(layers[FULL], layers[LINEAR])
        if blocks > request:
            return blocks, f"a linear-attention state for each of {sequences} sequences"
    return request, f"one request of {longest:,} tokens"


def budget(job: Job, guess: float, total: int, free: int) -> Budget:
    settings, allowed = job.settings, fraction(job) * total
    tokens, sequences = _batch(job, total)
    peak = job.activations(guess, tokens, sequences)
    graphs = 0 if settings.is_on("eager") else estimate(guess, GRAPHS)
    # Whether the context and NCCL count against its share differs by release, so they may not.
    outside_torch = estimate(guess, CONTEXT) + job.nccl(guess)
    counted = outside_torch if is_extensible(job) else guess * outside_torch
    loading = job.beside_weights(guess, job.weights)
    resident = job.weights + loading + counted + (graphs if settings.since("0.20") else 0)
    pool = allowed - resident - peak
    if is_extensible(job):
        pool = min(pool, free - resident - max(GIB, 0.75 * peak) - peak)
    needed, purpose = _needed(job, tokens, sequences)
    shortage = lacking(pool, needed, purpose)
    if not (shortage or is_extensible(job)):
        # Later releases check this at the start. Earlier ones run out as they fill their share.
        checks = _is_v1(job.settings, job.hardware) and settings.since("0.9.1")
        wanted = allowed + outside_torch if checks else resident - counted + pool + outside_torch
        # Before 0.20, graphs are captured outside its share, and the sampler then warms up.
        later = (0 if settings.since("0.20") else graphs) if checks else max(graphs, peak)
        wanted += between(guess, 0, later)
        if wanted > free:
            taken = f"a share of {fraction(job):g} takes {gib(wanted)} with the context"
            shortage = f"{taken}, and {gib(free)} is free"
    costs = {"Context, graphs and buffers": resident - job.weights, "Activations": peak}
    return Budget(pool, needed, costs, shortage)
