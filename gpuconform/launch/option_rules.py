"""What the engine's parser would stop at."""

from __future__ import annotations

import shlex
from collections.abc import Collection, Iterator
from dataclasses import replace

from .. import engines, records
from . import edits
from .edits import Edit
from .options import Option, Parser, Replacement, spellings
from .problem import Problem
from .settings import COUNTS, Settings, count, share

MOST_NAMED = 12


def _missing(settings: Settings, option: Option, title: str) -> Problem:
    known = spellings(settings.engine).replaced.get(option.name, Replacement())
    came = records.history(settings.engine, "option").get(option.name, {})
    later = next((r for r in came if came[r] and not settings.since(r)), "")
    value = shlex.join(word.text for word in option.values)
    by = "" if later else known.by.format(value=value, tp=settings.tp, dp=settings.number("dp", 1))
    if settings.record.has(by) is False:
        by = ""
    changes = [Edit(option, by, f"{title} spells it so" if by else f"{title} has no such option")]
    if by and (dropped := known.drops and settings.option(known.drops)):
        changes.append(Edit(dropped, "", f"{by} takes its place"))
    advice = f"Use {later} or later, or leave it out." if later else known.advice
    gone = next((r for r in reversed([*came]) if not came[r] and settings.since(r)), "")
    cause = f"It has been removed or renamed{gone and ', in ' + gone}."
    cause = f"It came with {later}." if later else cause
    fix = () if advice else tuple(changes)
    return Problem(
        "option-missing",
        f"{title} has no {option.name}",
        option.typed,
        f"{cause} The parser stops at it.",
        fix,
        advice,
    )


def _ever(engine: str) -> set[str]:
    return {*records.history(engine, "option"), *spellings(engine).replaced}


def _abbreviates(engine: str, name: str, here: Collection[str]) -> bool:
    """Some spellings that later releases refuse were never more than the start of one option."""
    was_an_option = name in records.history(engine, "option")
    return not was_an_option and sum(other.startswith(name) for other in here) == 1


def _names(settings: Settings, title: str) -> Iterator[Problem]:
    engine, here = engines.engine(settings.engine), settings.record.of("option")
    ever = _ever(engine.name) if settings.record.lists_every_option else set()
    for option in settings.options:
        is_lacking = option.name in ever and option.name not in here
        if is_lacking and not _abbreviates(engine.name, option.name, here):
            yield _missing(settings, option, title)
        elif sum(name in here for name in option.could_be) > 1:
            meanings = ", ".join(option.could_be[:MOST_NAMED])
            yield Problem(
                "option-ambiguous",
                f"{option.typed} is ambiguous in {title}",
                option.typed,
                f"It could be {meanings}.",
                advice="Write the option in full.",
            )
        elif (
            "_" in option.typed
            and option.name in here
            and not spellings(engine.name).takes_underscores
        ):
            values = (settings.command.text[word.start : word.end] for word in option.words[1:])
            first = option.words[0]
            dashed = settings.command.text[first.start : first.end].replace(
                option.typed, option.name, 1
            )
            fix = Edit(option, " ".join([dashed, *values]), "it takes only dashes")
            yield Problem(
                "option-underscores",
                f"{title} has no {option.typed}",
                option.typed,
                "Unlike vLLM's, its parser does not take underscores for dashes.",
                (fix,),
            )


def _choices(settings: Settings, title: str) -> Iterator[Problem]:
    parser = Parser.of(settings.record)
    for name in ("dtype", "quantisation", "kv_dtype", "attention", "moe_backend"):
        option, value = settings.option(name), settings.text(name)
        allowed = parser.choices.get(option.name if option and option.name in parser.names else "")
        value = value.lower().replace("-", "_") if name == "moe_backend" else value
        if settings.engine == "vllm" and name == "attention":
            value = "" if value.lower() == "auto" else value.upper()
        if not (option and value and allowed) or value in (*allowed, "None"):
            continue
        synonym = {"half": "float16", "fp8": "fp8_e4m3", "bf16": "bfloat16", "fp16": "float16"}.get(
            value
        )
        fix = Edit(option, "", "the engine then chooses")
        if synonym in allowed:
            fix = edits.setting(settings, name, synonym or "", f"{title} spells it so")
        some = ", ".join(allowed[:MOST_NAMED]) + (" and more" if len(allowed) > MOST_NAMED else "")
        quote = f"{option.typed} {option.value}"
        yield Problem(
            "value-unknown", f"{title} has no {quote}", quote, f"It takes {some}.", (fix,)
        )


def _numbers(settings: Settings) -> Iterator[Problem]:
    for name in (*COUNTS, "length", "fraction"):
        option, value = settings.option(name), settings.text(name)
        if not option or option.unknown:
            continue
        takes_suffix = settings.engine == "vllm" and settings.since("0.8.4")
        number = count(value) if takes_suffix or value[-1:].isdigit() else None
        is_auto = (
            name == "length"
            and value.lower() in ("auto", "-1")
            and settings.engine == "vllm"
            and settings.since("0.14")
        )
        if not (share(value) if name == "fraction" else is_auto or (number or 0) > 0):
            wanted = (
                "a number above 0 and at most 1" if name == "fraction" else "a whole number above 0"
            )
            quote = f"{option.typed} {value}".strip()
            yield Problem(
                "value-invalid",
                f"{option.typed} has no usable value",
                quote,
                f"It takes {wanted}.",
                advice=f"Give it {wanted}.",
            )


def _combinations(settings: Settings, title: str) -> Iterator[Problem]:
    model, ways = settings.option("model"), settings.number("ep", 1)
    if (
        settings.engine == "vllm"
        and settings.command.is_serve
        and not settings.since("0.11.1")
        and model
    ):
        word = model.words[-1]
        value = settings.command.text[word.start : word.end].removeprefix(f"{model.typed}=")
        fix = Edit(model, value, "the model is a positional argument")
        yield Problem(
            "model-option",
            f"`vllm serve` has no --model in {title}",
            model.typed,
            "It takes the model as a positional argument.",
            (fix,),
        )
    if settings.engine == "sglang" and settings.tp % ways and not settings.is_unknown("tp"):
        fix = edits.setting(
            settings, "ep", str(settings.tp), "experts are shared among the same GPUs"
        )
        yield Problem(
            "uneven-experts",
            "The expert-parallel size does not divide the tensor-parallel size",
            f"{ways} into {settings.tp}",
            "SGLang forms its groups of experts within the tensor-parallel group.",
            (fix,),
        )


def strangers(settings: Settings) -> list[str]:
    """Options that no recorded release has. A plugin or a later release may."""
    if not settings.engine or settings.is_wrapped:
        return []
    ever = {*_ever(settings.engine), *settings.record.of("option")}
    return [o.typed for o in settings.options if o.name not in ever and not o.could_be]


def problems(settings: Settings) -> Iterator[Problem]:
    if settings.engine and not settings.is_wrapped:
        title = f"{engines.engine(settings.engine).title} {settings.version}"
        for problem in (*_names(settings, title), *_choices(settings, title)):
            yield replace(problem, by_name=not settings.own)
        yield from _combinations(settings, title)
    yield from _numbers(settings)
