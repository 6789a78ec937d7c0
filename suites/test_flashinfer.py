"""flashinfer's JIT with the nvcc that it picks, and its attention, sampling and norm modules."""

import pytest

from gpuconform._internal.harness.tolerances import (
    assert_fair_draws,
    assert_within_tolerance,
    expect_numbers,
)
from gpuconform.checks import BUILT, COMPILE, DEVICE, DTYPES, Runner, built_ahead, proves


@proves("flashinfer.jit", on=COMPILE, quick={})
def test_canary_compiles_links_and_loads(target: Runner) -> None:
    """Always from cold: a cached module would hide a broken nvcc."""
    assert target.shared("canary")["library_bytes"] > 0


@proves("flashinfer.jit", on=DEVICE, after=("cuda", "canary", "flashinfer"), quick={})
def test_canary_runs(target: Runner) -> None:
    doubled = target.run("jit.flashinfer_jit.canary")["doubled"]
    expect_numbers(doubled == 3.0, "twice 1.5 gave {result}", result=doubled)


@proves("flashinfer.header/curand.h", on=COMPILE, after=("canary",), quick={})
def test_toolkit_has_the_header_that_sampling_needs(target: Runner) -> None:
    """The test build has looked for it. Only if that missed does a build of its own say why."""
    if not target.shared("canary")["finds_curand"]:
        for name in ("curand.h", "curand_kernel.h"):
            assert target.run("jit.flashinfer_jit.header", name=name)["library_bytes"] > 0


def prepare(target: Runner, is_prebuilt: str, **module: object) -> None:
    target.after_any_gpu("cuda")  # a broken driver's report must not wait for builds
    if not target.build(is_prebuilt, **module)["prebuilt"]:
        target.after("canary")


@proves(
    "flashinfer.{phase}/{dtype}/{head_dim}",
    on=built_ahead,
    after=("cuda", "flashinfer"),
    arithmetic="{dtype}",
    sizes={"head_dim": [128, 256]},
    full={"head_dim": 256},
)
@DTYPES
@pytest.mark.parametrize("phase", ["decode", "prefill"])
def test_attention_module(target: Runner, phase: str, dtype: str, head_dim: int) -> None:
    """Built and loaded; on a GPU, also run on a paged cache against the reference."""
    if head_dim not in (64, 128, 256):
        target.skip(f"engines do not ask flashinfer for heads of {head_dim}")
    module = {"phase": phase, "dtype": dtype, "head_dim": head_dim}
    prepare(target, "jit.flashinfer_jit.prebuilt", **module)
    result = target.build(
        "jit.flashinfer_jit.attention", **module, heads=[32, 8], lengths=[1, 37, 515]
    )
    if target.on_device:
        assert_within_tolerance(result)


def sample(target: Runner, form: str) -> None:
    prepare(target, "jit.sampling.prebuilt", module="sampling")
    result = target.build("jit.sampling.sampling", form=form)
    if target.on_device:
        assert_fair_draws(result)


@proves("flashinfer.sampling", on=built_ahead, after=("cuda", "flashinfer"))
def test_sampling_module(target: Runner) -> None:
    """Built and loaded; on a GPU, also its draws from logits, as vLLM asks for them."""
    sample(target, "logits")


@proves("flashinfer.sampling_{form}", on=DEVICE, after=("cuda", "flashinfer"))
@pytest.mark.parametrize("form", ["joint", "probs"])
def test_sampling_as_other_engines_ask(target: Runner, form: str) -> None:
    """SGLang's call and FreeToken's take other kernels, and a small GPU refuses only some."""
    sample(target, form)


@proves("flashinfer.norm/{dtype}", on=BUILT, after=("cuda", "flashinfer"), arithmetic="{dtype}")
@DTYPES
def test_norm_module(target: Runner, dtype: str) -> None:
    prepare(target, "jit.sampling.prebuilt", module="norm")
    result = target.build("jit.sampling.norm", dtype=dtype)
    if target.on_device:
        assert_within_tolerance(result)
