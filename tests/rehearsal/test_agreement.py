"""Our rules for vLLM beside the engine itself, on each generation of GPU."""

import collections
import dataclasses
import json
import os
import shlex
from pathlib import Path

import pytest

from gpuconform._internal.checkpoints.checkpoint import Checkpoint
from gpuconform._internal.core.columns import Column
from gpuconform._internal.harness import survey
from gpuconform._internal.harness.server import Ended
from gpuconform._internal.launch import cards, command, settings
from gpuconform._internal.machine import folders, host
from gpuconform._internal.rehearsal import libraries, model_files, reading
from gpuconform._internal.rehearsal.allowances import LEAST
from gpuconform._internal.rehearsal.simulation import Attempt, Simulation, Wishes
from gpuconform._internal.rules.releases import releases_in
from gpuconform._internal.rules.starts import start_of
from gpuconform._internal.verdicts.grading import Grader
from gpuconform._internal.verdicts.status import CheckIndex

from .. import constructed, lab, models
from ..engines.test_real_engines import installed
from ..models import quantised

pytestmark = pytest.mark.agreement
RELEASE = "0.35.0"
CARDS = ["T4", "A100", "L40S", "H100", "B200", "RTX 5090"]
TWO_LAYERS = {"num_hidden_layers": 2, "max_position_embeddings": 4096, "torch_dtype": "bfloat16"}
DENSE = models.QWEN_7B | TWO_LAYERS | {"architectures": ["Qwen2ForCausalLM"]}
MOE = models.QWEN3_MOE | TWO_LAYERS | {"architectures": ["Qwen3MoeForCausalLM"]}
MOE["norm_topk_prob"] = True
MLA = models.R1_PLAIN | TWO_LAYERS | {"architectures": ["DeepseekV3ForCausalLM"]}
OSS = models.GPT_OSS | TWO_LAYERS | {"architectures": ["GptOssForCausalLM"]}
FOUR_BITS = {"bits": 4, "group_size": 128}
AWQ = quantised(DENSE, "awq", **FOUR_BITS, zero_point=True)
GPTQ = quantised(DENSE, "gptq", **FOUR_BITS, sym=True, desc_act=False)
BLOCK_FP8 = quantised(MOE, "fp8", weight_block_size=[128, 128], activation_scheme="dynamic")
NVFP4 = {"quant_algo": "NVFP4", "group_size": 16, "ignore": ["lm_head"]}
INT4 = {"num_bits": 4, "type": "int", "symmetric": True, "strategy": "group", "group_size": 128}
PACKED = {"format": "pack-quantized", "ignore": ["lm_head"]}
PACKED["config_groups"] = {"0": {"targets": ["Linear"], "weights": INT4}}
FP8 = {"num_bits": 8, "type": "float", "symmetric": True}
W8A8 = {"format": "float-quantized", "ignore": ["lm_head", "re:.*gate$"]}
W8A8["config_groups"] = {
    "0": {
        "targets": ["Linear"],
        "weights": FP8 | {"strategy": "channel"},
        "input_activations": FP8 | {"strategy": "token", "dynamic": True},
    }
}
ON_HOPPER = {"cutlass": quantised(MOE, "compressed-tensors", **W8A8)}  # which has no FP4
# The kind of model that a row is for, by the row's last word.
MODELS = {
    **dict.fromkeys(["awq", "awq_marlin"], AWQ),
    **dict.fromkeys(["gptq", "gptq_marlin"], GPTQ),
    **dict.fromkeys(["deep_gemm", "FP8"], BLOCK_FP8),
    **dict.fromkeys(["experts_int8", "triton", "--enable-expert-parallel"], MOE),
    **dict.fromkeys(["flashinfer_cutlass", "flashinfer_trtllm"], MOE),
    **dict.fromkeys(
        ["TRITON_MLA", "FLASH_ATTN_MLA", "FLASHMLA", "CUTLASS_MLA", "FLASHINFER_MLA"], MLA
    ),
    **dict.fromkeys(["marlin", "b12x", "cutlass"], quantised(MOE, "modelopt", **NVFP4)),
    "modelopt": quantised(DENSE, "modelopt", quant_algo="FP8", ignore=["lm_head"]),
    "modelopt_fp4": quantised(DENSE, "modelopt", **NVFP4),
    "compressed-tensors": quantised(DENSE, "compressed-tensors", **PACKED),
    "moe_wna16": quantised(MOE, "gptq", **FOUR_BITS, sym=True, desc_act=False),
    "mxfp4": quantised(OSS, "mxfp4"),
}
COMPLETED = {
    "defaults": "",
    "an MoE checkpoint in block FP8": "",
    "--speculative-config": """-sc '{"method": "ngram", "num_speculative_tokens": 2}'""",
}
# These take a package that vLLM does not install, or a checkpoint of their own.
LEFT_OUT = ("--quantization torchao", "--quantization humming")


@pytest.fixture
def simulation(tmp_path, toolkit, monkeypatch, card):
    monkeypatch.setenv("CUDA_HOME", str(toolkit["CUDA_HOME"]))
    monkeypatch.setenv("GPUCONFORM_CACHE", str(lab.HOME / "cache"))
    stack = survey.one_stack(str(installed(f"vllm-{RELEASE}")))
    built = libraries.built_for(stack, folders.cache())
    model = model_files.prepare(Checkpoint(DENSE), "dense", tmp_path)[0]
    return Simulation(
        host.read(), stack, built, cards.named(card), model, tmp_path, Wishes(timeout=3000)
    )


def attempt(simulation, program=("vllm", "serve"), **env):
    given = dataclasses.replace(command.parse("vllm serve m", os.environ | env), program=program)
    return simulation.attempt(settings.read(given, {"vllm": RELEASE}), start_of("vllm"), 2, LEAST)


def rows(simulation):
    gpu = constructed.gpu(simulation.card.capability)
    made = constructed.report([gpu], packages={"vllm": RELEASE})
    return [v for v in made.verdicts if v.engine == "vllm" and v.flag not in LEFT_OUT]


@pytest.mark.parametrize("card", CARDS)
def test_the_rules_rule_out_what_the_engine_refuses(simulation, tmp_path):
    start, every, starts = start_of("vllm"), rows(simulation), []
    kinds = MODELS | (ON_HOPPER if simulation.card.capability == 90 else {})
    for number, row in enumerate(every):
        config = kinds.get(row.flag.split()[-1], DENSE)
        model = model_files.prepare(
            Checkpoint(config | {"vocab_size": 1024}), f"m{number}", tmp_path
        )[0]
        words = shlex.split(COMPLETED.get(row.flag, row.flag))
        variables = dict(word.split("=") for word in words if word.startswith("VLLM_"))
        starts.append(
            [variables, [str(model), "--load-format=dummy", *([] if variables else words)]]
        )
    (tmp_path / "rows").write_text(json.dumps(starts))
    runner = ("-m", "each_row")
    attempt(simulation, runner, ROWS=str(tmp_path / "rows"), PYTHONPATH=str(Path(__file__).parent))
    differing = {}
    for number, row in enumerate(every):
        log = (tmp_path / f"{number}.log").read_text(errors="replace")
        ended = Ended("KV cache layout" in log, 1, log)
        said = reading.read(
            Attempt(ended, "", collections.defaultdict(list)), start, "vllm", [], 80
        )
        if ended.is_ready == (row.verdict == "unsupported"):
            differing[row.flag] = f"{number}: {row.verdict}, but {said.outcome}: {said.quote[:400]}"
    assert differing == {}, json.dumps(differing, indent=1)


@pytest.mark.parametrize("card", CARDS)
def test_defaults_start_with_the_attention_that_the_rules_expect(simulation):
    start = start_of("vllm")
    said = reading.read(attempt(simulation), start, "vllm", [], 80)
    column = Column((constructed.gpu(simulation.card.capability),))
    releases = releases_in(simulation.stack, {})
    grader = Grader(CheckIndex(simulation.stack, column, (), ()), releases)
    expected = {
        choice.path.part: choice.path.name for choice in grader.route(releases["vllm"], [])[1]
    }
    assert (said.outcome, said.backends.get("attention")) == ("started", expected["attention"]), (
        said
    )
    assert ("sampler" in said.backends) == ("flashinfer" in expected["sampler"].lower())
