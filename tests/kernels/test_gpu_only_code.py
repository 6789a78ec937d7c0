"""What only a GPU can really run, taken as far as fake CUDA tensors and real signatures go."""

import inspect

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from kernels.attention import decode, prefill, tree
from kernels.attention.inputs import PAGE, Attention
from kernels.experts import moe
from kernels.gemm import awq, block_fp8, torch_gemm
from kernels.runtime.bench import Bench
from kernels.runtime.compile_only import compiling_for
from kernels.runtime.probe import Place, Skip, call, entry_point

GPU = Place("device", 90, shared_memory=227 * 1024)
BATCH = {"heads": [8, 2], "lengths": [1, 37, 70]}
SHAPE = {"tokens": 83, "k": 256, "n": 576}


@pytest.fixture
def bench(monkeypatch):
    scaled_mm = torch._scaled_mm

    def without_out(*args, out, **kwargs):  # torch has fake rules for this form only
        made = scaled_mm(*args, **kwargs)
        assert (made.shape, made.dtype, made.device) == (out.shape, out.dtype, out.device)

    monkeypatch.setattr(torch, "_scaled_mm", without_out)
    with FakeTensorMode(allow_non_fake_inputs=True):
        yield Bench(GPU, torch.device("cuda", 0))


@pytest.mark.parametrize(
    ("probe", "arguments"),
    [
        (torch_gemm.plain, {"dtype": "bfloat16"}),
        (torch_gemm.scaled, {"scaling": "tensor"}),
        (torch_gemm.scaled, {"scaling": "row"}),
    ],
)
def test_torch_gemms_meet_cudas_layout_rules(bench, probe, arguments):
    output = probe.__wrapped__(bench, **arguments, **SHAPE).output
    assert (output.device.type, output.shape) == ("cuda", (83, 576))


def test_fake_tensors_do_enforce_those_rules(bench):
    with pytest.raises(RuntimeError, match="divisible by 16"):
        torch_gemm.scaled.__wrapped__(bench, scaling="tensor", tokens=1, k=250, n=576)


@pytest.mark.filterwarnings("ignore:Accessing the data pointer")
@pytest.mark.parametrize(
    ("probe", "arguments"),
    [
        (prefill.causal, {"head_dim": 64, **BATCH}),
        (decode.paged, {"head_dim": 64, **BATCH}),
        (decode.mla, {"heads": 16, "lengths": [1, 37]}),
        (block_fp8.gemm, SHAPE),
        (awq.gemm, SHAPE),
        (decode.from_fp8, {"form": "e4m3", "head_dim": 64, **BATCH}),
        (tree.verify, {"head_dim": 64, **BATCH}),
        (moe.plain, SHAPE),
        (moe.block_fp8, SHAPE | {"n": 256}),
    ],
)
def test_triton_kernels_are_given_cuda_tensors_only(bench, monkeypatch, probe, arguments):
    from triton.runtime.jit import JITFunction

    devices, run = set(), JITFunction.run

    def watched(kernel, *args, **kwargs):
        devices.update(arg.device.type for arg in args if isinstance(arg, torch.Tensor))
        return run(kernel, *args, **kwargs)

    monkeypatch.setattr(JITFunction, "run", watched)
    with compiling_for(GPU) as launched:
        probe.__wrapped__(bench, dtype="bfloat16", **arguments)
    assert launched
    assert devices == {"cuda"}


@pytest.mark.usefixtures("recwarn")  # importing flashinfer warns a great deal
@pytest.mark.parametrize("phase", ["decode", "prefill"])
def test_flashinfer_calls_bind_and_mean_what_we_think(monkeypatch, tmp_path, phase):
    """The wrappers need a GPU, so each method only records what its real signature binds."""
    monkeypatch.setenv("FLASHINFER_WORKSPACE_BASE", str(tmp_path))
    import flashinfer

    from kernels.jit import flashinfer_jit

    wrapper = getattr(flashinfer, f"Batch{phase.title()}WithPagedKVCacheWrapper")
    bound = {}

    def record(name):
        signature = inspect.signature(getattr(wrapper, name))

        def method(*args, **kwargs):
            given = signature.bind(*args, **kwargs).arguments
            assert not {"args", "kwargs", "deprecated_positional_args"} & set(given)
            bound.update({key.removeprefix("paged_kv_"): given[key] for key in given})

        method.__signature__ = signature
        monkeypatch.setattr(wrapper, name, method)

    for name in ("__init__", "_plan_impl" if hasattr(wrapper, "_plan_impl") else "plan", "run"):
        record(name)
    bench = Bench(GPU, torch.device("cpu"))
    queries = [1, 1, 1] if phase == "decode" else [1, 19, 35]
    problem = Attention.gqa(bench, torch.float16, 128, **BATCH, q_lengths=queries)
    trial = flashinfer_jit.launch(bench, phase, problem)

    assert bound["out"] is trial.output
    assert bound.get("head_dim", bound.get("head_dim_qk")) == 128
    assert (bound["num_qo_heads"], bound["num_kv_heads"], bound["page_size"]) == (8, 2, PAGE)
    assert (bound["kv_layout"], bound["q_data_type"]) == ("NHD", torch.float16)
    if phase == "prefill":
        assert (bound["causal"], bound["qo_indptr"].tolist()) == (True, [0, 1, 20, 55])
    # Read the cache as flashinfer's documentation lays it out.
    for cache, tokens in zip(bound["cache"], (problem.k, problem.v), strict=True):
        pages = bound["indices"].split(bound["indptr"].diff().tolist())
        rows = [
            cache[own].flatten(0, 1)[: (len(own) - 1) * PAGE + last]
            for own, last in zip(pages, bound["last_page_len"], strict=True)
        ]
        assert torch.equal(torch.cat(rows), tokens)


def test_a_moved_or_changed_function_is_a_skip():
    for module, name in (("json.gone", "f"), ("json", "gone")):
        with pytest.raises(Skip, match="this release has no"):
            entry_point(module, name)
    with pytest.raises(Skip, match="takes other arguments"):
        call(lambda only: only, 1, 2)
