"""Verdicts against the truth: FreeToken is really launched, at Qwen2.5-7B's size, and asked."""

import importlib.util
import os
import re
import subprocess
import sys

import pytest

from gpuconform._internal.machine.environment import OFFLINE

from .. import lab, models

pytestmark = pytest.mark.gpu

SERVING = ["", "--attention-backend triton --cuda-graph-max-bs 0", "--dtype float16"]
FAILING = {  # the verdict, and the engine's words
    "--memory-ratio 0.1": ("fails", "Not enough memory"),
    "--attention-backend trtllm": ("unsupported", "trtllm"),
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """With no weights, and a tokenizer of bytes."""
    if not importlib.util.find_spec("freetoken"):
        lab.lacks("FreeToken")
    from tokenizers import Tokenizer, decoders, pre_tokenizers
    from tokenizers.models import BPE
    from transformers import PreTrainedTokenizerFast

    rest = {"architectures": ["Qwen2ForCausalLM"], "hidden_act": "silu", "eos_token_id": 256}
    folder = models.write(tmp_path_factory.mktemp("qwen"), models.QWEN_7B | rest)
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    bytewise = Tokenizer(BPE({letter: n for n, letter in enumerate(alphabet)}, []))
    bytewise.pre_tokenizer, bytewise.decoder = pre_tokenizers.ByteLevel(), decoders.ByteLevel()
    PreTrainedTokenizerFast(tokenizer_object=bytewise, eos_token="<end>").save_pretrained(folder)
    return folder


@pytest.fixture
def judged_and_launched(run, model, flags):
    options = f"--model {model} --dummy-weight {flags}"
    result = run("--gpu", f"--launch=ft serve {options}")
    result.assert_whole()
    command = ["unshare", "-rn", sys.executable, "-m", "tests.gpu.serving", *options.split()]
    both = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    real = subprocess.run(command, env=os.environ | OFFLINE, cwd=lab.ROOT, timeout=1800, **both)
    print(result.output, real.stdout)
    return result.report["launch"], real


@pytest.mark.parametrize("flags", SERVING, ids=lambda flags: flags or "defaults")
def test_what_serves_is_likely_and_has_the_planned_cache(judged_and_launched):
    """`likely` is the best that a launch gets, since a run loads no model."""
    launch, real = judged_and_launched
    assert (launch["verdict"], real.returncode) == ("likely", 0)
    low, high = launch["memory"]["kv_tokens_range"]
    assert low <= int(re.search(r"Allocating (\d+) tokens", real.stdout)[1]) <= high


@pytest.mark.parametrize("flags", FAILING)
def test_what_does_not_start_is_ruled_out(judged_and_launched, flags):
    (launch, real), (verdict, words) = judged_and_launched, FAILING[flags]
    assert (launch["verdict"], real.returncode) == (verdict, 1)
    assert re.search(f"Error: .*{words}", real.stdout)
