"""The machine around the GPUs: RAM for builds, /dev/shm, NVML, and which GPUs are seen and free."""

import os
import platform
from typing import TYPE_CHECKING

import psutil
import pytest

from gpuconform._internal.core.wording import listed
from gpuconform._internal.engines import adapter_of
from gpuconform._internal.engines.installed import if_an_engine_needs
from gpuconform._internal.machine import environment, limits
from gpuconform._internal.rules import releases
from gpuconform._internal.rules.profiles import PROFILES
from gpuconform.checks import DEVICE, HOST, Runner, expect, proves
from gpuconform.model import Kind, Setup, Target

if TYPE_CHECKING:
    from kernels.runtime import results

GIB = 2**30
DEFAULT_SHARE = 0.9  # of a GPU's total memory. With less free, someone else is using it.


def first_gpu(setup: Setup) -> list[Target]:
    return setup.of_kind(Kind.DEVICE)[:1]


def host_of_several_gpus(setup: Setup) -> list[Target]:
    return list(HOST(setup)) if len(setup.of_kind(Kind.DEVICE)) > 1 else []


# These show nothing of a GPU's arithmetic, and follow the driver so that its faults are told once.
ONCE = {"on": first_gpu, "after": ("driver",), "on_host": True, "quick": {}}


@proves("machine.jobs", on=HOST, quick={})
def test_compile_jobs_fit_in_ram(target: Runner) -> None:
    machine, asked = target.setup.machine, target.environ.get("MAX_JOBS", "")
    is_set = asked.isdecimal() and int(asked) > 0
    jobs = int(asked) if is_set else limits.ninja_jobs(machine.cores)
    target.metrics.update(jobs=jobs, memory_bytes=machine.memory_bytes)
    target.facts["safe_jobs"] = str(max(1, machine.memory_bytes // (8 * GIB)))
    needed = jobs * limits.COMPILE_JOB_BYTES
    text = "{jobs} compile jobs may need {needed_gib:.0f} GiB, "
    text += "and this process may use {usable_gib:.1f} (MAX_JOBS is {max_jobs})"
    expect(
        jobs == 1 or needed <= machine.memory_bytes,
        "compile-jobs",
        text,
        jobs=jobs,
        needed_gib=needed / GIB,
        usable_gib=machine.memory_bytes / GIB,
        max_jobs="set" if is_set else "not set",
    )


def shared_memory(target: Runner) -> int | None:
    """Its free bytes, once it has taken a lock."""
    found: results.SharedMemory = target.run("system.host.shared_memory")
    text = "/dev/shm cannot be used: {error}"
    expect(not found["error"], "shm-unusable", text, error=found["error"])
    return found["free_bytes"]


@proves("machine.shm", on=HOST, quick={})
def test_shared_memory_takes_a_lock(target: Runner) -> None:
    shared_memory(target)


@proves("machine.shm_room/{mib}", on=host_of_several_gpus, quick={})
@pytest.mark.parametrize("mib", [240, 1024])
def test_shared_memory_has_room_for_several_gpus(target: Runner, mib: int) -> None:
    """vLLM refuses to start with less than one queue of 240 MiB. The rest is a margin for NCCL."""
    free = shared_memory(target)
    if free is not None:
        text = "/dev/shm has only {free_mib} MiB free"
        expect(free >> 20 >= mib, "shm-small", text, free_mib=free >> 20)


@proves("machine.user", on=HOST, quick={})
def test_torch_can_name_its_cache_folder(target: Runner) -> None:
    """Later releases of torch do without a user's name, so this torch is asked."""
    if not target.run("system.stack.user_name")["has_name"]:
        target.after("torch")
        is_chosen = "TORCHINDUCTOR_CACHE_DIR" in target.environ
        target.run_fresh("system.stack.inductor_folder", is_chosen=is_chosen)


@proves("machine.wsl", on=HOST, quick={})
def test_pinned_memory_is_not_capped_by_windows(target: Runner) -> None:
    text = "this is WSL, on Linux {kernel}"
    expect(target.setup.machine.sandbox != "WSL", "wsl", text, kernel=platform.release())


@proves("machine.nvml", **ONCE)
def test_nvml_starts(target: Runner) -> None:
    if any(map(os.path.exists, ("/etc/nv_tegra_release", "/sys/class/tegra-firmware"))):
        target.skip("engines do without NVML on a Jetson")
    error = target.setup.machine.nvml_error
    expect(not error, "nvml-unavailable", "NVML does not start: {error}", error=error)


def entries(target: Runner) -> list[str]:
    listing = target.environ.get("CUDA_VISIBLE_DEVICES", "")
    return [entry.strip() for entry in listing.split(",") if entry.strip()]


@proves("machine.visible", **ONCE)
def test_cuda_sees_every_gpu_that_is_named(target: Runner) -> None:
    seen, named = len(target.run_fresh("system.driver.devices").pop("gpus")), len(entries(target))
    target.metrics.update(seen=seen, named=named)
    text = "CUDA_VISIBLE_DEVICES has {named} entries, and CUDA sees only {seen}"
    expect(named <= seen, "gpus-left-out", text, named=named, seen=seen)


@proves("machine.numbered", **ONCE, each=if_an_engine_needs("machine.numbered"))
def test_gpus_are_named_by_number(target: Runner) -> None:
    uuids = [entry for entry in entries(target) if entry.startswith(("GPU-", "MIG-"))]
    text = "an engine reads CUDA_VISIBLE_DEVICES as numbers, and it holds {kind}-..."
    expect(not uuids, "gpus-by-uuid", text, kind="".join(uuids)[:3])


@proves("machine.alike", **ONCE)
def test_gpus_are_of_one_generation(target: Runner) -> None:
    gpus = target.setup.of_kind(Kind.DEVICE)
    kinds = sorted({gpu.capability for gpu in gpus if gpu.capability})
    newest = [
        environment.visible_as(g.index, target.environ)
        for g in gpus
        if [g.capability] == kinds[-1:]
    ]
    if all(entry.isdecimal() for entry in newest):
        target.facts["one_generation"] = ",".join(newest)
    text = "GPUs of different generations are visible: {architectures}"
    expect(
        len(kinds) <= 1, "gpus-mixed", text, architectures=listed(f"sm_{kind}" for kind in kinds)
    )


def share_demanded(target: Runner) -> float:
    """The most of a GPU that an engine in use insists on with no flag, or 0."""
    used = releases.in_use(target.setup, target.stack)
    own = (
        adapter_of(r.engine.name).demanded_share(near.record) for r in used for near in r.neighbours
    )
    passed_on = (PROFILES[r.engine.name].launches.values() for r in used if r.installed)
    return max(
        [0, *own, *(float(given.get("fraction", 0)) for each in passed_on for given in each)]
    )


EACH_GPU = {**ONCE, "on": DEVICE}


@proves("machine.free", **EACH_GPU)
def test_gpu_is_free_for_an_engines_default_share(target: Runner) -> None:
    """vLLM measures as this probe does, after making its context, and allows no margin."""
    found: results.GpuContext = target.shared("driver")
    free, total = found["free_bytes"], found["total_bytes"]
    if found["unified"]:
        free = max(free, psutil.virtual_memory().available)
    for gpu in target.setup.machine.gpus:
        if gpu.bus and gpu.bus == found["bus"] and gpu.holders:
            target.facts["holders"] = listed(gpu.holders)
    text = "{used_mib} of {total_mib} MiB of the GPU are in use"
    expect(
        free >= max(share_demanded(target) * total, DEFAULT_SHARE * total - GIB),
        "gpu-in-use",
        text,
        used_mib=total - free >> 20,
        total_mib=total >> 20,
    )


@proves("machine.page_cache", **EACH_GPU, each=if_an_engine_needs("machine.page_cache"))
def test_page_cache_hides_no_unified_memory(target: Runner) -> None:
    found: results.GpuContext = target.shared("driver")
    free, total = found["free_bytes"], found["total_bytes"]
    cached = psutil.virtual_memory().available - free if found["unified"] else 0
    text = "it has {total_mib} MiB of unified memory, of which page cache holds {cached_mib}"
    expect(
        free >= DEFAULT_SHARE * total or cached < (1 - DEFAULT_SHARE) * total,
        "unified-memory",
        text,
        total_mib=total >> 20,
        cached_mib=cached >> 20,
    )
