"""Changing a command's text in place, and keeping its secrets out of reports."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass

from ..core.redact import SECRET_NAME, redact
from .options import Option
from .settings import Settings

# A quote that opens inside a word closes there too. Any other may be that of an outer `sh -c`.
BARE = r"""(?:\$\{[^}]*\}|'[^'\s]*'|"[^"\s]*"|\\.|[^\s'"\\;&|<>()])"""
WORD = rf"""(?:'[^']*'|"(?:\\.|[^"\\])*"|{BARE}){BARE}*"""
GAP = r"(?:[ \t\xa0]|\\[ \t]*\n)+"
SECRET_OPTION = re.compile(
    r"""(?<!\S)(["']?)(--(?:[\w-]*[-_])?(?:key|token|secret|password)s?|--api(?:[-_]ke?)?|-ak)"""
    # Further words are further keys, unless they look like a model.
    rf"(?<!tokens)\1(={WORD}|{GAP}(?!--){WORD}(?:{GAP}(?!-|\d?>|\S*/){WORD})*)"
)
SECRET_VARIABLE = re.compile(rf"(?:(?<![\w-])|(?<= -e))([A-Za-z_]\w*)=({WORD}|[^\s'\"]+)")
SECRET_HEADER = re.compile(
    r"""(?i)(\bBearer +|\bBasic +|api-key: *|\s(?:-u|--user) +[^\s:\d]+:)[^\s'"$]+"""
)
SECRET_FIELD = re.compile(r'(\w*(?:key|token|secret|password)\\?" *: *\\?")[^"\\]+', re.I)
SETTING = re.compile(r"(?i).*=(true|false|[01])|\w*TOKENS\w*=\d+")  # no secret, whatever its name
REFERENCE = re.compile(r'=?"?\$(\w+|\{\w+\})"?')


@dataclass(frozen=True)
class Edit:
    """Put `text` in an option's place, or at the end when there is no option."""

    option: Option | None
    text: str
    why: str

    def __str__(self) -> str:
        if self.option is None:
            return f"Add {self.text}: {self.why}."
        old = self.option.typed
        if self.text.partition(" ")[0].partition("=")[0] == old:
            return f"Set {self.text}: {self.why}."
        return (
            f"Replace {old} with {self.text}: {self.why}."
            if self.text
            else f"Drop {old}: {self.why}."
        )


def setting(settings: Settings, name: str, value: str, why: str) -> Edit:
    """An empty value is for a switch."""
    option = settings.option(name)
    spelled = option.typed if option else settings.names(name)[0]
    if settings.is_wrapped and not option:  # a keyword argument of the engine inside
        is_own = name == "gpus"
        spelled, value = (
            spelled if is_own else f"--{spelled[2:].replace('-', '_')}",
            value or "True",
        )
    joint = "=" if option and len(option.words) == 1 and option.values else " "
    return Edit(option, f"{spelled}{joint}{shlex.quote(value)}" if value else spelled, why)


def own_dtype(settings: Settings) -> Edit:
    return setting(settings, "dtype", "auto", "the checkpoint's own type is then used")


def apply(settings: Settings, edits: Iterable[Edit]) -> str | None:
    """None when an option to be dropped comes out of a variable, with others."""
    command, text = settings.command, settings.command.text
    spans = {}
    added = ""
    for edit in edits:
        start, end = (
            (edit.option.words[0].start, edit.option.words[-1].end) if edit.option else (0, 0)
        )
        there = [word for word in command.arguments if start <= word.start < end]
        if edit.option and len(there) == len(edit.option.words):
            if not edit.text:  # with the space or the continuation before it
                start = len(re.sub(rf"{GAP}\Z", "", text[:start]))
            spans[start, end] = edit.text
        elif edit.text:
            added += f" {edit.text}"
        else:
            return None
    for (start, end), new in sorted(
        {**spans, (command.end, command.end): added}.items(), reverse=True
    ):
        text = text[:start] + new + text[end:]
    return text


def without_secrets(text: str) -> str:
    """Each secret becomes a variable, so that the command can still be pasted."""

    def option(match: re.Match[str]) -> str:
        name = "API_KEY" if match[2] == "-ak" else match[2].strip("-").replace("-", "_").upper()
        return match[0] if REFERENCE.fullmatch(match[3].strip()) else f"{match[2]} ${name}"

    def variable(match: re.Match[str]) -> str:
        is_secret = SECRET_NAME.search(match[1]) and not SETTING.fullmatch(match[0])
        if not is_secret or REFERENCE.fullmatch(match[2]):
            return f"{match[1]}={SECRET_VARIABLE.sub(variable, match[2])}"
        return f"{match[1]}=${match[1]}"

    text = SECRET_VARIABLE.sub(variable, SECRET_OPTION.sub(option, text))
    text = re.sub(r"""(["']--[\w-]*(?:key|token|secret|password)=)[^"'$]+""", r"\1[hidden]", text)
    return redact(SECRET_HEADER.sub(r"\1[hidden]", SECRET_FIELD.sub(r"\1[hidden]", text)))
