"""A real card that is hidden, named in other ways, or held by another process."""

import contextlib
import subprocess
import sys

import pynvml
import pytest

pytestmark = pytest.mark.gpu

FEW = ("--gpu", "--depth=quick", "-k", "gpu0 and (test_machine or driver_starts or fresh_process)")
HOLD = """
import sys, torch
held = torch.empty(torch.cuda.mem_get_info()[0] - int(sys.argv[1]), dtype=torch.uint8, device=0)
print(flush=True)
sys.stdin.read()
"""


@contextlib.contextmanager
def leaving(free_bytes):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLD, str(free_bytes)], **pipes) as holder:
        assert holder.stdout.readline()
        yield


@pytest.mark.parametrize("listed", ["", "99"])
def test_hidden(run, listed):
    result = run(*FEW, env={"CUDA_VISIBLE_DEVICES": listed})
    assert result.code == 1, result
    assert [finding["id"] for finding in result.findings()] == ["gpus-hidden"], result
    assert result.grades(flag="defaults") == {"fails"}


def test_named_by_its_uuid(run):
    pynvml.nvmlInit()
    uuid = pynvml.nvmlDeviceGetUUID(pynvml.nvmlDeviceGetHandleByIndex(0))
    result = run(*FEW, env={"CUDA_VISIBLE_DEVICES": uuid})
    assert result.outcomes(need="cuda.launch") == {"passed"}, result


@pytest.mark.parametrize("mib", [64, 1200])
def test_held_so_that_nothing_fits_is_no_fault(run, mib):
    """With the less, not even a context can be made."""
    with leaving(mib << 20):
        result = run(*FEW)
    assert result.code == 5, result
    assert not result.findings(severity="fault")
    assert not result.grades() & {"works", "likely", "fails"}


def test_held_but_for_what_a_worker_may_take(run):
    """The largest checks, beside an engine."""
    with leaving(2200 << 20):
        result = run("--gpu", "-k", "gpu0 and (free_for or keeps_up or qwq32b_up or inductor)")
    result.assert_whole()
    assert [finding["id"] for finding in result.findings()] == ["gpu-in-use"], result
    assert result.outcomes(need="gemm.awq/float16") == {"passed"}, result
    assert result.checks(need="card.speed")[0]["metrics"]["gemm_tflops"] > 1
