"""What the engine would refuse once it has read the model's config, or counted the GPUs."""

from __future__ import annotations

from collections.abc import Iterator

from ..model import Grade
from . import edits
from .edits import Edit
from .hardware import Hardware
from .layout import Split
from .memory import vllm
from .model import Model, refuses_float16
from .problem import Problem
from .settings import Settings
from .shape import LINEAR, text_config

NEED_A_CHECKPOINT = ("awq", "gptq")  # no engine makes these as it loads
FAMILIES = ("awq", "gptq", "fp8")
FLOAT16_UNTIL = {("vllm", "awq"): "0.24", ("vllm", "gptq"): "0.22"}
FLOAT16_UNTIL |= {("sglang", "awq"): "999", ("sglang", "gptq"): "0.5.20"}


def uneven(settings: Settings, model: Model, tp: int) -> str:
    """What cannot be split over this many GPUs, or nothing."""
    shape, method = model.shape, model.quantisation
    if not shape:
        return ""
    heads = {"attention heads": shape.heads}
    if not shape.is_mla and (shape.kv_heads >= tp or tp % shape.kv_heads):
        heads["KV heads"] = shape.kv_heads
    if LINEAR in shape.layers:
        heads["linear-attention key heads"] = shape.config.size("linear_num_key_heads")
    shares_heads = settings.is_on("dp_attention") or settings.named("--attn-dp-size")
    for name, number in heads.items():
        if number % tp and not shares_heads:
            return f"its {number} {name} cannot be shared evenly among {tp} GPUs"
    for matrix in model.weights(2, "").matrices:
        if (
            matrix.split is Split.INPUTS
            and not matrix.is_expert
            and matrix.inputs % tp
            and not shares_heads
        ):
            name = matrix.name.split(".", 3)[-1]
            return f"the {matrix.inputs} inputs of {name} cannot be shared evenly among {tp} GPUs"
    # Other methods, and later vLLM, pad an expert's slice or shrink its groups to fit.
    pads = not method.block or (settings.engine == "vllm" and settings.since("0.29"))
    for matrix in model.weights(2, "").quantised if method.group and tp > 1 else ():
        is_whole = matrix.is_expert and (pads or settings.splits_experts)
        if matrix.split is Split.INPUTS and not is_whole and matrix.inputs % (tp * method.group):
            unit = "blocks" if method.block else "groups"
            name = matrix.name.split(".", 3)[-1]
            return (
                f"the {matrix.inputs} inputs of {name} do not make whole "
                f"{method.method.upper()} {unit} of {method.group} on each of {tp} GPUs"
            )
    return ""


def parallelism(settings: Settings, tp: int, why: str) -> Edit:
    wrapped = settings.is_wrapped and not settings.option("tp")
    return edits.setting(settings, "gpus" if wrapped else "tp", str(tp), why)


def _smaller_tp(settings: Settings, model: Model | None, most: int) -> tuple[Edit, ...]:
    sizes = (
        tp for tp in range(min(most, 64), 0, -1) if not (model and uneven(settings, model, tp))
    )
    tp = next(sizes, 0)
    return (
        (parallelism(settings, tp, "the most GPUs that are there and that the model splits over"),)
        if tp
        else ()
    )


def _splitting(settings: Settings, model: Model | None, hardware: Hardware) -> Iterator[Problem]:
    tp, present = settings.tp, hardware.count
    if present is not None and settings.gpus_here > present:
        is_simple = settings.gpus_here == settings.gpus
        fix = _smaller_tp(settings, model, present // (settings.gpus // tp)) if is_simple else ()
        yield Problem(
            "gpu-count",
            "There are too few GPUs",
            f"{settings.gpus_here} wanted, {present} visible",
            "Each rank needs a GPU of its own.",
            fix,
            "Make more GPUs visible, or ask for fewer.",
        )
    elif model and (why := uneven(settings, model, tp)):
        fix = _smaller_tp(settings, model, tp)
        if (
            "experts.0" in why
            and settings.names("ep")
            and not uneven(settings.having({"ep": "on"}), model, tp)
        ):
            value = "" if settings.engine == "vllm" else str(tp)
            if settings.since("0.9" if settings.engine == "vllm" else "0.5"):
                fix = (edits.setting(settings, "ep", value, "each GPU then gets whole experts"),)
        yield Problem(
            "uneven-split",
            f"The model cannot be split over {tp} GPUs",
            f"tensor-parallel size {tp}",
            f"{why[0].upper()}{why[1:]}.",
            fix,
        )


def _dtypes(settings: Settings, model: Model, dtype: str) -> Iterator[Problem]:
    option = settings.option("dtype")
    quote = f"{option.typed} {option.value}" if option else f"the checkpoint's dtype, {dtype}"
    auto = (edits.setting(settings, "dtype", "auto", "the checkpoint's own type is then used"),)
    method = model.quantisation.method
    if dtype == "float16" and refuses_float16(settings, model):
        yield Problem(
            "dtype-model",
            f"vLLM refuses float16 for {model.kind} models",
            quote,
            "They are numerically unstable in float16.",
            auto if option else (),
            "Add --dtype bfloat16.",
        )
    # SGLang's FP8 MLA path fixes its output to bfloat16.
    mixes = settings.engine == "sglang" and method == "fp8" and model.shape and model.shape.is_mla
    if mixes and settings.dtype == "float16" and not settings.since("0.5"):
        cause = (
            "This checkpoint mixes bfloat16 and FP8, and SGLang's FP8 attention path gives "
            "bfloat16 whatever was asked. It stops at "
            "`expected mat1 and mat2 to have the same dtype`."
        )
        yield Problem("dtype-model", "This checkpoint cannot run in float16", quote, cause, auto)


def wants_float16(settings: Settings, flags: list[str], dtype: str) -> Iterator[Problem]:
    """The kernels that are not Marlin."""
    plain = next(
        (flag for flag in flags if flag in ("--quantization awq", "--quantization gptq")), ""
    )
    # vLLM then gave these names to Marlin. SGLang dropped its plain GPTQ.
    until = FLOAT16_UNTIL.get((settings.engine, plain.removeprefix("--quantization ")))
    if until and not settings.since(until) and dtype in ("bfloat16", "float32"):
        fix = edits.setting(settings, "dtype", "float16", "this kernel takes no other type")
        yield Problem(
            "dtype-method",
            f"The {plain.split()[1]} kernel does not take {dtype}",
            plain,
            "It is written for float16 alone.",
            (fix,),
        )


def _methods(settings: Settings, model: Model) -> Iterator[Problem]:
    option, asked, has = (
        settings.option("quantisation"),
        settings.text("quantisation"),
        model.quantisation.method,
    )
    family = next((name for name in FAMILIES if name in asked.split("_")), "")
    # Engines let some names stand for a checkpoint's, so only these plain cases are judged.
    is_other = has in FAMILIES and family != has and (family in NEED_A_CHECKPOINT or asked == "fp8")
    if option and (is_other or (not has and family in NEED_A_CHECKPOINT)):
        cause = f"The checkpoint is {'quantised with ' + has if has else 'not quantised'}."
        fix = Edit(option, "", "the engine reads the method from the checkpoint")
        yield Problem(
            "method-mismatch",
            f"The checkpoint is not an {asked} one",
            f"{option.typed} {asked}",
            cause,
            (fix,),
        )


def _length(settings: Settings, model: Model) -> Iterator[Problem]:
    permits = {
        "vllm": "VLLM_ALLOW_LONG_MAX_MODEL_LEN",
        "sglang": "SGLANG_ALLOW_OVERWRITE_LONGER_CONTEXT_LEN",
    }
    variable, option = permits.get(settings.engine), settings.option("length")
    if not (variable and option and model.shape) or settings.is_permitted(variable):
        return
    if settings.engine == "sglang" and not settings.since("0.5.1"):  # it only warns
        return
    stated = model.shape.config.values.get("model_max_length")
    longest = max(model.shape.longest(False), model.shape.longest(True))
    longest = (
        int(min(stated, 2**40)) if isinstance(stated, int | float) and stated > longest else longest
    )
    if settings.number("length", 0) > longest and not settings.unmodelled:
        fix = edits.setting(settings, "length", str(longest), "that is the model's limit")
        yield Problem(
            "too-long",
            "The length is beyond the model's",
            f"{option.typed} {option.value}",
            f"Its config allows {longest:,} tokens.",
            (fix,),
        )


def _gptq(settings: Settings, model: Model) -> Iterator[Problem]:
    config = text_config(model.checkpoint.config).part("quantization_config").values
    is_reordered = bool(config.get("desc_act") and model.quantisation.group)
    refused = {"sym: false": config.get("sym") is False and settings.since("0.22")}
    refused[f"bits: {config.get('bits')}"] = config.get("bits") in (2, 3) and settings.since("0.22")
    refused["desc_act: true"] = is_reordered and settings.since("0.30")
    is_default_kernel = "gptq" in (settings.text("quantisation") or "gptq")
    if model.quantisation.method == "gptq" and is_default_kernel:
        for quote in filter(refused.__getitem__, refused):
            yield Problem(
                "gptq-variant",
                "vLLM no longer takes this kind of GPTQ checkpoint",
                quote,
                "It takes only symmetric weights of 4 or 8 bits. "
                "From 0.30, it also refuses activation ordering within groups.",
                advice="Use another checkpoint, or vLLM 0.21.",
                grade=Grade.UNSUPPORTED,
            )


def _batch(settings: Settings, model: Model, hardware: Hardware) -> Iterator[Problem]:
    option, shape = settings.option("batch"), model.shape
    if not (option and shape) or settings.is_unknown("length") or settings.unmodelled:
        return
    least = {"number of sequences": settings.number("sequences", 0)}
    if not vllm.is_chunked(settings, hardware, shape):
        least["length, as prefill is not chunked"] = vllm.length(settings, shape)
    for name, size in least.items():
        if settings.number("batch", size) < size:
            fix = Edit(option, "", "vLLM then chooses a batch that is large enough")
            yield Problem(
                "small-batch",
                "The batch is too small",
                f"{option.typed} {option.value}",
                f"It must be at least {size}, the {name}.",
                (fix,),
            )


def problems(
    settings: Settings, model: Model | None, hardware: Hardware, dtype: str
) -> Iterator[Problem]:
    yield from _splitting(settings, model, hardware)
    if model and settings.engine:
        yield from _dtypes(settings, model, dtype)
        yield from _methods(settings, model)
        yield from _length(settings, model)
    if model and settings.engine == "vllm":
        yield from _gptq(settings, model)
        yield from _batch(settings, model, hardware)
