"""The toolkit as the engines' own JITs use it, and what another shell would get instead."""

import os
import shutil
from dataclasses import dataclass
from typing import TYPE_CHECKING

from gpuconform._internal.engines.installed import if_an_engine_needs
from gpuconform._internal.harness.tolerances import expect_numbers
from gpuconform._internal.machine import privacy
from gpuconform.checks import BUILT, COMPILE, HOST, Runner, expect, proves
from gpuconform.model import Depth, Setup, Stack, Target, Toolkit

if TYPE_CHECKING:
    from kernels.runtime import results


@proves("toolchain.cxx20", on=BUILT, after=("torch", "cuda"), or_blame="canary")
def test_cxx20_kernel_builds(target: Runner) -> None:
    """SGLang and FreeToken compile C++20 kernels of their own under every launch."""
    assert target.stack.toolkit
    result: results.TestBuild = target.run("jit.toolchain.cxx20", home=target.stack.toolkit.home)
    if target.on_device:
        expect_numbers(
            result["doubled"] == 3.0, "twice 1.5 gave {result}", result=result["doubled"]
        )


def first_architecture(setup: Setup) -> list[Target]:
    return list(COMPILE(setup)[:1])


@proves(
    "toolchain.major",
    on=COMPILE,
    or_blame="canary",
    each=if_an_engine_needs("toolchain.major"),
    on_host=True,
    quick={},
)
def test_nvcc_is_of_torchs_major_version(target: Runner) -> None:
    """FreeToken's own rule."""
    nvcc, torch = target.stack.toolkit and target.stack.toolkit.version, target.stack.torch_cuda
    if not (nvcc and torch):
        target.skip("there is no nvcc, or no CUDA build of torch, to compare")
    allowed = target.environ.get("FREETOKEN_ALLOW_CUDA_MISMATCH", "")
    if allowed.lower() in ("1", "true", "yes", "on"):
        target.skip("FREETOKEN_ALLOW_CUDA_MISMATCH is set")
    major = nvcc.partition(".")[0]
    text = (
        "nvcc {nvcc} would build kernels linking libcudart.so.{major}, but torch has CUDA {torch}"
    )
    expect(
        major == torch.partition(".")[0], "nvcc-major", text, nvcc=nvcc, major=major, torch=torch
    )


@proves("toolchain.path", on=HOST, quick={})
def test_build_tools_are_on_the_users_path(target: Runner) -> None:
    """Workers have the stack's bin folder on PATH, whether or not the user has."""
    own_bin = os.path.dirname(target.stack.python)
    has_home = target.environ.get("CUDA_HOME") or target.environ.get("CUDA_PATH")
    for tool in ["ninja"] if has_home else ["ninja", "nvcc"]:
        if shutil.which(tool, path=own_bin):
            text = "{tool} is on PATH only when the environment is activated"
            expect(
                shutil.which(tool, path=target.environ.get("PATH", os.defpath)),
                "not-activated",
                text,
                tool=tool,
            )


@dataclass(frozen=True)
class Unused:
    toolkit: Toolkit

    def __str__(self) -> str:
        return privacy.anonymous(self.toolkit.home)


def unused_toolkits(setup: Setup, stack: Stack) -> list[Unused]:
    replaced = [stack.replaced_toolkit] if stack.replaced_toolkit else []
    others = [] if setup.depth is Depth.QUICK else stack.other_toolkits
    return [Unused(toolkit) for toolkit in (*replaced, *others)]


@proves("toolchain.other", on=first_architecture, after=("canary",), each=unused_toolkits, quick={})
def test_unused_toolkit_would_build_too(target: Runner, case: Unused) -> None:
    """No flag needs this, so a failure is a warning."""
    target.metrics["home"] = case.toolkit.home
    target.run_with(case.toolkit, "jit.flashinfer_jit.canary")
    built: results.TestBuild = target.run_with(
        case.toolkit, "jit.flashinfer_jit.header", name="curand.h"
    )
    assert built["library_bytes"] > 0
