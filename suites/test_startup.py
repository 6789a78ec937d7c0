"""CUDA start-up: in a fresh process, and in the children that engines start."""

import pytest

from gpuconform._internal.core import architectures
from gpuconform._internal.harness.tolerances import expect_numbers
from gpuconform._internal.machine.host import cuda_release
from gpuconform.checks import COMPILE, DEVICE, DEVICE_OR_HOST, HOST, Runner, expect, proves

UNTOUCHED = ["clean", "import_torch"]
TOUCHED = ["is_available", "import_flashinfer", "cuda_started"]


@proves("cuda.version", on=HOST, quick={})
def test_driver_is_new_enough_for_torch(target: Runner) -> None:
    """Within a major version, a newer runtime works on an older driver."""
    if not (needed := target.stack.torch_cuda):
        target.skip("there is no CUDA build of torch to compare with")
    served = target.run_fresh("system.driver.version")["driver_cuda"]
    text = "the driver serves CUDA {served}, but torch needs {needed}"
    expect(
        served // 1000 >= int(needed.partition(".")[0]),
        "driver-too-old",
        text,
        served=cuda_release(served),
        needed=needed,
    )


@proves("torch.import", on=HOST, quick={})
def test_torch_imports(target: Runner) -> None:
    assert target.shared("torch")["version"] != "unknown", "torch has no version"


@proves("torch.architecture", on=COMPILE, after=("torch",), on_host=True, quick={})
def test_torch_has_code_for_the_architecture(target: Runner) -> None:
    built = target.run("system.stack.torch_build")["architectures"]
    text = "torch has no code for {target}, only for {built}"
    expect(
        architectures.runs_on(built, target.where.capability or 0),
        "no-kernel-image",
        text,
        target=target.where.id,
        built=" ".join(built),
    )


@proves("cuda.driver", on=DEVICE, quick={})
def test_driver_starts_and_makes_a_context(target: Runner) -> None:
    """With no torch involved, so that a failure here is one of every process."""
    assert target.shared("driver")["total_bytes"] > 0


@proves("cuda.launch", on=DEVICE, quick={})
def test_kernel_launches_in_a_fresh_process(target: Runner) -> None:
    total = target.shared("cuda")["sum"]
    expect_numbers(
        total == 1000**2, "a sum gave {result}, but should be {right}", result=total, right=1000**2
    )


def is_exclusive(target: Runner) -> bool:
    return target.on_device and not target.stack.torch_hip and target.shared("driver")["exclusive"]


def start_child(target: Runner, parent: str, method: str) -> str:
    """`started` or `refused`; with no GPU, `allowed` means that it got as far as the driver."""
    if parent == "cuda_started" and method != "fork" and is_exclusive(target):
        parent = "is_available"  # it starts the driver too, and leaves the one context to the child
    if parent == "import_flashinfer":
        target.after("flashinfer")
    return str(target.run_as_parent("system.startup.child_process", parent, method=method)["child"])


@proves(
    "start.fork/{parent}",
    on=DEVICE_OR_HOST,
    after=("torch", "cuda"),
    quick={"parent": "import_torch"},
)
@pytest.mark.parametrize("parent", UNTOUCHED)
def test_fork_is_safe_before_cuda_is_touched(target: Runner, parent: str) -> None:
    child = start_child(target, parent, target.tried("VLLM_WORKER_MULTIPROC_METHOD") or "fork")
    text = "a fork from a {parent} parent was refused"
    expect(child != "refused", "fork-spoiled", text, parent=parent)


@proves("start.fork/{parent}", on=DEVICE_OR_HOST, after=("torch", "cuda"))
@pytest.mark.parametrize("parent", TOUCHED)
def test_fork_after_cuda_is_touched_ends_cleanly(target: Runner, parent: str) -> None:
    """A healthy stack refuses. The child must not hang, crash or fail in another way."""
    child = start_child(target, parent, "fork")
    if parent == "cuda_started" and target.on_device:
        assert child == "refused", "a forked child used the CUDA state of its parent"


@proves(
    "start.{method}/cuda_started",
    on=DEVICE_OR_HOST,
    after=("torch", "cuda"),
    quick={"method": "spawn"},
)
@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_new_process_is_safe_after_cuda_started(target: Runner, method: str) -> None:
    child = start_child(target, "cuda_started", method)
    assert child != "refused", f"a {method} child was refused CUDA"


@proves("start.{method}/{parent}", on=DEVICE_OR_HOST, after=("torch", "cuda"), full={})
@pytest.mark.parametrize("parent", [*UNTOUCHED, "is_available", "import_flashinfer"])
@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_new_process_is_safe_after_anything(target: Runner, method: str, parent: str) -> None:
    child = start_child(target, parent, method)
    assert child != "refused", f"a {method} child was refused CUDA"
