"""Whether a launch fits. An engine's formula is taken at the best, middle and worst guess."""

from __future__ import annotations

from dataclasses import replace

from ...model import Fit, Memory, Note, Portion
from ..checkpoints.shape import UnknownLayout
from ..engines import adapter_of
from ..launch.estimates import Job
from ..launch.hardware import Hardware
from ..launch.model import Model
from ..launch.problem import note
from ..launch.settings import Settings

KV_ELEMENTS = {"fp8": 1, "fp8_e4m3": 1, "fp8_e5m2": 1, "bf16": 2, "bfloat16": 2, "float16": 2}


def job_of(settings: Settings, model: Model, gpu: Hardware) -> Job:
    """Raises UnknownLayout, with the reason, when there is no sound number to give."""
    if not model.shape:
        raise UnknownLayout(model.unknown)
    if settings.unmodelled:
        raise UnknownLayout(f"the effect of {settings.unmodelled[0].typed} is not modelled")
    adapter, kv_dtype = adapter_of(settings.engine), settings.text("kv_dtype") or "auto"
    element = 4 if adapter.dtype(settings, model, gpu.has_bfloat16) == "float32" else 2
    if kv_dtype not in ("auto", *KV_ELEMENTS):
        raise UnknownLayout(f"the size of a {kv_dtype} KV cache is not known")
    weights = model.weights(element, settings.text("quantisation").lower().replace("none", ""))
    share = weights.per_gpu(settings.tp, settings.pp, adapter.expert_ways(settings))
    return Job(settings, gpu, model.shape, share, element, KV_ELEMENTS.get(kv_dtype, element))


def fit(job: Job) -> Fit | None:
    total, free = job.hardware.total, job.hardware.free
    if total is None or free is None:
        return None
    budget = adapter_of(job.settings.engine).budget
    if budget(job, 0, total, free).shortage:
        return Fit.NO
    return Fit.MARGINAL if budget(job, 1, total, free).shortage else Fit.FITS


def assess(job: Job) -> Memory:
    adapter = adapter_of(job.settings.engine)
    weights, per_token = adapter.resident_bytes(job), job.bytes_per_token
    total, free = job.hardware.total, job.hardware.free
    if total is None or free is None:
        return Memory(weights_bytes=weights, kv_bytes_per_token=per_token)
    best, middle, worst = (adapter.budget(job, guess, total, free) for guess in (0, 0.5, 1))
    most = job.settings.number("most_tokens", 2**62)
    fewest, tokens, utmost = (
        min(most, int(max(0, b.pool) // max(1, per_token))) for b in (worst, middle, best)
    )
    portions = [
        Portion("In use by others", total - free, total - free),
        Portion("Weights", weights, weights),
    ]
    portions += [
        Portion(name, *sorted((int(size), int(worst.costs[name]))))
        for name, size in best.costs.items()
    ]
    portions.append(Portion("KV cache", *sorted(int(max(0, b.pool)) for b in (worst, best))))
    return Memory(
        fit=fit(job),
        weights_bytes=weights,
        kv_bytes_per_token=per_token,
        kv_tokens=tokens,
        kv_tokens_range=(fewest, utmost),
        kv_needed_bytes=int(middle.needed),
        gpu_bytes=total,
        portions=tuple(portion for portion in portions if portion.high),
        shortage=best.shortage or worst.shortage,
    )


def estimate(settings: Settings, model: Model, gpu: Hardware, notes: list[Note]) -> Memory:
    """`notes` gets what is left open."""
    try:
        job = job_of(settings, model, gpu)
        found = assess(job)
    except UnknownLayout as error:
        notes.append(note("no-memory-estimate", why=str(error)))
        return Memory()
    if found.fit is None:
        notes.append(note("no-gpu-memory"))
    elif in_ram := adapter_of(settings.engine).host_bytes(job):
        found = replace(found, host_bytes=in_ram)
        if gpu.host_total is None:
            notes.append(note("no-host-memory"))
            found = replace(found, fit=Fit.NO if found.fit is Fit.NO else None)
    return found
