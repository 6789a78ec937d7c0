"""The machine around the GPUs: RAM for builds, /dev/shm, NVML, and which GPUs are seen and free."""

import os
import platform
from collections.abc import Callable

import psutil
import pytest

from gpuconform import caches, environment, limits
from gpuconform.checks import DEVICE, HOST, Runner, proves
from gpuconform.launch.memory.vllm import default_share
from gpuconform.launch.settings import INJECTED
from gpuconform.model import Kind, Setup, Stack, Target
from gpuconform.wording import listed

GIB = 2**30
DEFAULT_SHARE = 0.9  # of a GPU's whole memory. With less free, someone else is using it.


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
    assert jobs == 1 or needed <= machine.memory_bytes, (
        f"{jobs} compile jobs may need {needed / GIB:.0f} GiB, and this process may use "
        f"{machine.memory_bytes / GIB:.1f} (MAX_JOBS is {'set' if is_set else 'not set'})"
    )


@proves("machine.shm", on=HOST, quick={})
def test_shared_memory_takes_a_lock(target: Runner) -> None:
    error = target.run("host.shared_memory")["error"]
    assert not error, f"/dev/shm cannot be used: {error}"


@proves("machine.shm_room/{mib}", on=host_of_several_gpus, quick={})
@pytest.mark.parametrize("mib", [240, 1024])
def test_shared_memory_has_room_for_several_gpus(target: Runner, mib: int) -> None:
    """vLLM refuses to start with less than one queue of 240 MiB. The rest is a margin for NCCL."""
    found = target.run("host.shared_memory")
    assert not found["error"], f"/dev/shm cannot be used: {found['error']}"
    free = found["free_bytes"]
    assert free is None or free >> 20 >= mib, f"/dev/shm has only {free >> 20} MiB free"


@proves("machine.user", on=HOST, quick={})
def test_torch_can_name_its_cache_folder(target: Runner) -> None:
    """Later releases of torch do without a user's name, so this torch is asked."""
    if not target.run("stack.user_name")["has_name"]:
        target.after("torch")
        is_chosen = "TORCHINDUCTOR_CACHE_DIR" in target.environ
        target.run_fresh("stack.inductor_folder", is_chosen=is_chosen)


@proves("machine.wsl", on=HOST, quick={})
def test_pinned_memory_is_not_capped_by_windows(target: Runner) -> None:
    assert target.setup.machine.sandbox != "WSL", f"this is WSL, on Linux {platform.release()}"


@proves("machine.nvml", **ONCE)
def test_nvml_starts(target: Runner) -> None:
    if any(map(os.path.exists, ("/etc/nv_tegra_release", "/sys/class/tegra-firmware"))):
        target.skip("engines do without NVML on a Jetson")
    error = target.setup.machine.nvml_error
    assert not error, f"NVML does not start: {error}"


def entries(target: Runner) -> list[str]:
    listing = target.environ.get("CUDA_VISIBLE_DEVICES", "")
    return [entry.strip() for entry in listing.split(",") if entry.strip()]


@proves("machine.visible", **ONCE)
def test_cuda_sees_every_gpu_that_is_named(target: Runner) -> None:
    seen, named = len(target.run_fresh("driver.devices").pop("gpus")), len(entries(target))
    target.metrics.update(seen=seen, named=named)
    assert named <= seen, f"CUDA_VISIBLE_DEVICES has {named} entries, and CUDA sees only {seen}"


def if_an_engine_needs(need: str) -> Callable[[Setup, Stack], list[None]]:
    def cases(setup: Setup, stack: Stack) -> list[None]:
        near = (near for release in caches.judged(setup, stack) for near in release.neighbours)
        paths = (path for r in near for path in r.engine.path if path.in_release(r.as_of))
        return [None] if any(need in path.needs for path in paths) else []

    return cases


@proves("machine.numbered", **ONCE, each=if_an_engine_needs("machine.numbered"))
def test_gpus_are_named_by_number(target: Runner) -> None:
    uuids = [entry for entry in entries(target) if entry.startswith(("GPU-", "MIG-"))]
    assert not uuids, (
        f"an engine reads CUDA_VISIBLE_DEVICES as numbers, and it holds {uuids[0][:3]}-..."
    )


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
    assert len(kinds) <= 1, (
        f"GPUs of different generations are visible: {listed(f'sm_{kind}' for kind in kinds)}"
    )


def share_demanded(target: Runner) -> float:
    """The most of a GPU that a judged vLLM insists on with no flag, or 0."""
    judged = {r.engine.name: r for r in caches.judged(target.setup, target.stack)}
    near = judged["vllm"].neighbours if "vllm" in judged else []
    launcher = judged.get("xinference")
    passed_on = [float(INJECTED["vllm"]["fraction"])] if launcher and launcher.installed else []
    return max([0, *passed_on, *(default_share(release.record) or 0 for release in near)])


EACH_GPU = {**ONCE, "on": DEVICE}


@proves("machine.free", **EACH_GPU)
def test_gpu_is_free_for_an_engines_default_share(target: Runner) -> None:
    """vLLM measures as this probe does, after making its context, and allows no margin."""
    found = target.gate("driver")
    free, total = found["free_bytes"], found["total_bytes"]
    if found["unified"]:
        free = max(free, psutil.virtual_memory().available)
    for gpu in target.setup.machine.gpus:
        if gpu.bus and gpu.bus == found["bus"] and gpu.holders:
            target.facts["holders"] = listed(gpu.holders)
    assert free >= max(share_demanded(target) * total, DEFAULT_SHARE * total - GIB), (
        f"{(total - free) >> 20} of {total >> 20} MiB of the GPU are in use"
    )


@proves("machine.page_cache", **EACH_GPU, each=if_an_engine_needs("machine.page_cache"))
def test_page_cache_hides_no_unified_memory(target: Runner) -> None:
    found = target.gate("driver")
    free, total = found["free_bytes"], found["total_bytes"]
    cached = psutil.virtual_memory().available - free if found["unified"] else 0
    assert free >= DEFAULT_SHARE * total or cached < (1 - DEFAULT_SHARE) * total, (
        f"it has {total >> 20} MiB of unified memory, of which page cache holds {cached >> 20}"
    )
