"""The rows of the engine's rules that a launch selects, by its options and by its model."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from .. import engines, records
from ..engines import Release
from ..model import Grade, Kind, Stack, Target
from ..needs import Column, Ledger
from ..routes import Router, RuledOut
from . import edits
from .edits import Edit
from .model import Model
from .options import Option
from .problem import Problem
from .settings import OFF, Settings
from .shape import LINEAR, SLIDING

# Rows whose option has other spellings, or is one of several that do the same.
BY_SETTING = {
    "--tensor-parallel-size": "tp",
    "--tp-size": "tp",
    "--data-parallel-size": "dp",
    "--dp-size": "dp",
    "--ep-size": "ep",
    "--enable-expert-parallel": "ep",
    "--enable-lora": "lora",
    "--attention-backend": "attention",
    "--moe-strategy": "experts",
    "--cuda-graph-max-bs": "graph_batch",
    "--disable-decode-cuda-graph": "eager",
}
SYNONYMS = {"fp8_e4m3": "fp8", "auto_awq": "awq", "auto_gptq": "gptq"}
FREETOKEN = {
    "fp8": "an FP8 checkpoint",
    "awq": "an AWQ or GPTQ checkpoint",
    "gptq": "an AWQ or GPTQ checkpoint",
    "mxfp4": "an NVFP4, MXFP4 or GGUF checkpoint",
}
CHOSEN_BY_VALUE = ("attention", "kv_dtype", "speculation")
ALWAYS_FA3 = ("llama", "qwen2", "gemma2")  # on Hopper, in every SGLang that lists models for it
# By engine and major architecture: each backend, from the release that made it the default.
MLA_DEFAULTS = {
    ("vllm", 9): {"FLASH_ATTN_MLA": "0.11.1", "FLASHMLA": "0.8"},
    ("vllm", 10): {"FLASHINFER_MLA": "0.15", "CUTLASS_MLA": "0.10.1"},
    ("sglang", 9): {"fa3": "0.4.5.post3"},
    ("sglang", 10): {"flashinfer": "0.4.7"},
}


@dataclass
class Selection:
    flags: dict[str, Option | None] = field(default_factory=dict)  # and the option that asked
    needs: list[str] = field(default_factory=list)  # of the model, beyond those of the flags
    unjudged: list[str] = field(default_factory=list)


def _spellings(row: str, settings: Settings) -> set[str]:
    """This release's, and an older one that it still reads."""
    engine = engines.engine(settings.engine)
    older = (row.replace(entry.now, entry.then) for entry in engine.spelling)
    still_read = (flag for flag in older if "=" in flag and settings.record.has(flag))
    return {engine.spell(row, settings.rules_of), *still_read}


def _is_selected(row: str, settings: Settings) -> Option | bool:
    spelled = engines.engine(settings.engine).spell(row, settings.rules_of)
    is_overridden = spelled.startswith("--") and settings.named(spelled.partition(" ")[0])
    for name, _, value in (flag.partition("=") for flag in _spellings(row, settings)):
        is_set = bool(value) and (settings.command.sees(name) or "").upper() == value.upper()
        if is_set and not is_overridden:
            return True
    if not spelled.startswith("--"):
        return False
    name, _, value = row.partition(" ")
    option = settings.option(BY_SETTING[name]) if name in BY_SETTING else None
    option = option or settings.named(name, spelled.partition(" ")[0])
    if name in ("--tensor-parallel-size", "--tp-size"):
        return settings.tp * settings.pp > 1 and (option or True)
    if not option:
        return False
    if value.startswith("--"):  # several switches: later releases need them all
        is_given = len(spelled.split()) == 1 or bool(settings.named(value))
    elif value in ("", "2"):
        is_given = option.value.lower() not in (*OFF, *(["1"] if value else []))
    else:
        given = option.value.lower()
        is_given = value.lower() in (given, SYNONYMS.get(given))
    return is_given and option


def _quantisation(settings: Settings, model: Model | None, capability: int | None) -> str:
    asked = settings.text("quantisation")
    method = model.quantisation.method if model else settings.text("format").lower()
    if settings.engine == "freetoken":
        return FREETOKEN.get(method, method and f"{method} quantisation")
    if asked.lower() not in ("", "none"):
        return f"--quantization {SYNONYMS.get(asked, asked) if 'auto' in asked else asked}"
    if method in ("awq", "gptq"):  # they choose Marlin themselves, where the release has it
        floor = settings.record.of("quantisation").get(f"{method}_marlin") or 80
        method += "_marlin" * ((capability or 80) >= max(floor, 75))
    return "" if method in ("", "pytorch") else f"--quantization {method}"


def _mla_backend(settings: Settings, capability: int) -> str:
    """What the engine takes for an MLA model, in place of its usual attention."""
    defaults = MLA_DEFAULTS.get((settings.engine, capability // 10), {})
    general = "TRITON_MLA" if settings.engine == "vllm" else "triton"
    return next((name for name, since in defaults.items() if settings.since(since)), general)


def _architecture(settings: Settings, model: Model) -> list[str]:
    """A note only: engines fall back on transformers, and plugins add models."""
    listed, has = model.checkpoint.config.get("architectures"), settings.record.of("architecture")
    names = [name for name in listed if isinstance(name, str)] if isinstance(listed, list) else []
    history = records.history(settings.engine, "architecture")
    if any(name in has for name in names):
        return []
    later = ((n, r) for n in names for r in history.get(n, {}) if not settings.since(r))
    return [f"This release does not have {n} models; {r} does." for n, r in [*later][:1]]


def _experts(model: Model, capability: int, dtype: str) -> str:
    if not model.quantisation.method:
        return f"moe.plain/{'float16' if dtype == 'float16' or capability < 80 else 'bfloat16'}"
    is_native = model.quantisation.method == "fp8" and capability >= 89
    return "moe.fp8_block" if is_native else "moe.special"


def _of_model(
    found: Selection, settings: Settings, model: Model, capability: int | None, dtype: str
) -> None:
    found.unjudged += _architecture(settings, model)
    if not (shape := model.shape):
        return
    if (
        shape.is_mla
        and settings.engine != "freetoken"
        and (settings.engine != "vllm" or settings.since("0.7.1"))  # it had no MLA kernels before
        and not any("--attention" in f for f in found.flags)
    ):
        found.flags[f"--attention-backend {_mla_backend(settings, capability or 80)}"] = None
    is_triton = any(flag.lower().endswith(("triton", "triton_mla")) for flag in found.flags)
    if shape.is_mla and settings.engine == "sglang" and is_triton:
        found.flags["an MLA model with the triton backend"] = None
    has_backend = shape.is_mla or any("--attention" in flag for flag in found.flags)
    by_model = settings.engine == "sglang" and settings.since("0.4.5.post3") and capability == 90
    if by_model and not (has_backend or settings.since("0.5.8") or model.kind in ALWAYS_FA3):
        found.unjudged.append("This release takes fa3 only for some models, and else flashinfer.")
    if LINEAR in shape.layers or (shape.is_mla and not is_triton):
        found.needs.append("attention.special")
    if shape.experts:
        found.needs.append(_experts(model, capability or 80, dtype))
    if SLIDING in shape.layers or shape.has_vision:
        found.unjudged.append("No check covers sliding-window attention or vision encoders.")


def _variables_with_no_row(settings: Settings, rows: list[str], found: Selection) -> list[str]:
    command = settings.command

    def names(flags: Iterable[str]) -> set[str]:
        spelled = (spelling for flag in flags for spelling in _spellings(flag, settings))
        return {flag.partition("=")[0] for flag in spelled if "=" in flag}

    unknown = {name for name, word in command.variables.items() if word.unknown}
    unmatched = sorted(names(rows) - names(found.flags))
    return [name for name in unmatched if command.sees(name) or name in unknown]


def select(
    settings: Settings, model: Model | None, capability: int | None, dtype: str
) -> Selection:
    found = Selection()
    if not settings.engine:
        found.unjudged.append(
            "Only Xinference's vLLM and SGLang engines are judged: see --model-engine."
        )
        return found
    rows = [flag for path in engines.engine(settings.engine).path for flag in path.flags]
    for row in rows:
        if not row.startswith(("--dtype", "--quantization")) and (
            chosen := _is_selected(row, settings)
        ):
            found.flags[row] = chosen if isinstance(chosen, Option) else None
    implied = {
        "dtype": dtype and f"--dtype {dtype}",
        "quantisation": _quantisation(settings, model, capability),
    }
    for setting, row in implied.items():
        if row in rows:
            found.flags[row] = settings.option(setting)
        elif row:
            found.unjudged.append(f"There is no rule for {row}.")
    for option in map(settings.option, CHOSEN_BY_VALUE):
        if (
            option
            and option not in found.flags.values()
            and option.value.lower() not in ("auto", "")
        ):
            found.unjudged.append(f"There is no rule for this value of {option.typed}.")
    for name in _variables_with_no_row(settings, rows, found):
        found.unjudged.append(f"There is no rule for this value of {name}.")
    if settings.named("--attention-config", "-ac"):
        found.unjudged.append("There is no rule for --attention-config.")
    if model:
        _of_model(found, settings, model, capability, dtype)
    return found


def _edit(settings: Settings, option: Option | None, flag: str, instead: str) -> tuple[Edit, ...]:
    why = f"{flag} is ruled out here"
    name, _, value = instead.partition(" ")
    if name == "--dtype":
        return (edits.setting(settings, "dtype", value, why),)
    # Another method is another checkpoint, unless it is the same one through another kernel.
    if (
        flag.startswith("--quantization")
        and value.partition("_")[0] != flag.split()[1].partition("_")[0]
    ):
        return ()
    return (Edit(option, "", f"{why}, and the engine then chooses"),) if option else ()


def _is_outranked(
    settings: Settings, release: Release, error: RuledOut, capability: int | None
) -> bool:
    """Whether the installed engine says that it has what the tables say it lacks."""
    flag, own = release.engine.spell(error.flag, release.version), settings.own
    if not (own and own.has(flag)):
        return False
    by_floor = flag.startswith("--quantization") and not release.record.runs_on(flag, capability)
    return error.by_name or (by_floor and own.runs_on(flag, capability))


def ruled_out(
    settings: Settings,
    selection: Selection,
    releases: Mapping[str, Release],
    capability: int | None,
    will_list_binaries: bool,
) -> Iterator[Problem]:
    """What the tables alone say against the launch."""
    if not settings.engine:
        return
    column = Column((Target(Kind.COMPILE, capability),))
    router = Router(Ledger(Stack("", ""), column, (), ()))
    release = replace(releases[settings.engine], as_of=settings.rules_of)
    every_launch = [
        [path]
        for path in release.engine.path
        if path.part == engines.BASE and not path.with_part and path.in_release(release.as_of)
        if not (path.by_binary and will_list_binaries and release.installed)
    ]
    rows = {f: release.engine.paths_for(f, selection.flags, release.as_of) for f in selection.flags}
    for flag, paths in [*(("", paths) for paths in every_launch), *rows.items()]:
        try:
            router.choose(release, paths, flag)
        except RuledOut as error:
            if _is_outranked(settings, release, error, capability):
                continue
            cause, _, advice = str(error).partition(" Use ")
            spelled = release.engine.spell(flag, release.version)
            option = selection.flags.get(flag)
            fix = _edit(settings, option, flag, advice.rstrip(".")) if flag else ()
            title = (
                f"{spelled} is unsupported here" if flag else "The engine does not support this GPU"
            )
            yield Problem(
                "unsupported",
                title,
                spelled or f"sm_{capability}",
                cause,
                fix,
                f"Use {advice}",
                Grade.UNSUPPORTED,
                error.by_name,
            )
    outer = releases[settings.command.engine]
    for path in outer.refusals_of(release):
        yield Problem(
            "unsupported",
            f"{outer.title} cannot start {release.title}",
            settings.text("inner"),
            "It passes an option that this release no longer has.",
            (),
            f"Use {path.instead}.",
            Grade.UNSUPPORTED,
        )
