"""Splitting pasted shell text into commands and words, as a shell would, and running nothing.

Words keep their place in the text, so that a correction changes only what it must.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from ..core.errors import InputError
from ..rules.profiles import PROFILES

BLANK = re.compile(r"(?:[ \t\r\xa0]|\\[ \t\r]*\n|\\[ \t\r]*\Z)+|#[^\n]*|`#[^`]*`")
SEPARATOR = re.compile(r"&&|\|\||[;\n|()]|&(?!>)")
REDIRECTION = re.compile(r"(?:\d*|&)(?:>>?|<)&?")
PLACEHOLDER = re.compile(r"<[A-Za-z][\w./-]*>")  # left in from a manual
STARTS = "|".join(re.escape(program) for p in PROFILES.values() for program in p.programs)
PROMPT = re.compile(
    r"\s*(?:\([\w.-]+\) *)*(?:\[[^\]\n]*@[^\]\n]*\]|[\w.-]+@[\w.-]+[: ][^\s$#%]*|bash-[\d.]+)?"
    r" ?(?:[$%>\u276f]|(?<=\S)#"
    rf"|#(?= *(?:python\S* -m|docker\S* run|{STARTS}))) +"
)
VARIABLE = re.compile(r"\$(?:([A-Za-z_]\w*|[\d@*])|\{([A-Za-z_]\w*|[\d@*])(:?[-=?+])?)")
ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.S)
CONTINUATION = re.compile(r"\\[ \t\r]*\n")


@dataclass(frozen=True)
class Word:
    text: str
    start: int
    end: int
    unknown: str = ""  # the unset variable, or the `$(...)`, that its value depends on


@dataclass
class _Draft:
    """The words that one run of characters expands to."""

    texts: list[str] = field(default_factory=lambda: [""])
    unknown: str = ""
    is_quoted: bool = False


class Reader:
    def __init__(self, text: str, variables: Mapping[str, str], start: int, end: int) -> None:
        self.text, self.at, self.end = text, start, end
        self.variables = dict(variables)

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if match := pattern.match(self.text, self.at, self.end):
            self.at = match.end()
        return match

    def _until(self, closer: str, opener: str = "") -> str:
        depth = 1
        for at in range(self.at, self.end):
            depth += (self.text[at] == opener) - (self.text[at] == closer)
            if not depth:
                inside, self.at = self.text[self.at : at], at + 1
                return inside
        raise InputError(f"the command has no closing {closer}: it may have been cut short")

    def _variable(self, match: re.Match[str], draft: _Draft) -> str:
        name, operator = match[1] or match[2], match[3] or ""
        start, value = self.at, self.variables.get(name)
        argument = self._until("}", "{") if match[2] else ""
        is_unset = value is None or (operator.startswith(":") and not value)
        if operator.endswith("+") and is_unset:
            return ""
        if operator.endswith("+") or (is_unset and operator[-1:] in ("-", "=")):
            inner = _Draft()
            reader = Reader(self.text, self.variables, start, self.at - 1)
            while reader.at < reader.end:
                reader._piece(inner, splits=False)
            draft.unknown = draft.unknown or inner.unknown
            return inner.texts[0]
        if value is None or (argument and not operator):  # also ${NAME%suffix} and its kin
            draft.unknown = draft.unknown or f"${name}"
            return ""
        return value

    def _expansion(self, draft: _Draft, splits: bool) -> bool:
        if self.text.startswith(("$(", "`"), self.at, self.end):
            backtick = self.text[self.at] == "`"
            self.at += 1 if backtick else 2
            self._until("`") if backtick else self._until(")", "(")
            draft.unknown = draft.unknown or "$(...)"
        elif match := self._take(VARIABLE):
            value = self._variable(match, draft)
            first, *rest = re.split(r"[ \t\n]+", value) if splits else [value]
            draft.texts[-1] += first
            draft.texts += rest
        else:
            return False
        return True

    def _quoted(self, draft: _Draft) -> None:
        while self.at < self.end:
            if self._take(CONTINUATION) or self._expansion(draft, splits=False):
                continue
            character, self.at = self.text[self.at], self.at + 1
            if character == '"':
                return
            if character == "\\" and self.text.startswith(("$", "`", '"', "\\"), self.at, self.end):
                character, self.at = self.text[self.at], self.at + 1
            draft.texts[-1] += character
        raise InputError('the command has no closing ": it may have been cut short')

    def _piece(self, draft: _Draft, splits: bool) -> None:
        if self._expansion(draft, splits):
            return
        character, self.at = self.text[self.at], self.at + 1
        if character in "'\"":
            draft.is_quoted = True
            if character == '"':
                return self._quoted(draft)
            character = self._until("'")
        elif character == "\\" and self.at < self.end:
            character, self.at = self.text[self.at], self.at + 1
        draft.texts[-1] += character

    def _words(self) -> list[Word]:
        start, draft = self.at, _Draft()
        splits = not ASSIGNMENT.match(self.text, start, self.end)
        while self.at < self.end:
            if placeholder := self._take(PLACEHOLDER):
                draft.unknown = placeholder[0]
                continue
            if self.text[self.at] in " \t\r\n\xa0;|&<>()":
                break
            if self.text[self.at] == "\\" and (blank := BLANK.match(self.text, self.at, self.end)):
                if blank.end() == self.end or not blank[0].endswith("\n"):
                    break
                self._take(CONTINUATION)  # with nothing around it, it joins two halves of a word
            else:
                self._piece(draft, splits)
        texts = [text for text in draft.texts if text] or [""] * bool(
            draft.is_quoted or draft.unknown
        )
        return [Word(text, start, self.at, draft.unknown) for text in texts]

    def _remember(self, words: list[Word]) -> None:
        """Apply `NAME=value`, `export NAME=value` and `unset NAME` to the commands that follow."""
        if words and words[0].text == "unset":
            for word in words[1:]:
                self.variables.pop(word.text, None)
        words = words[1:] if words and words[0].text == "export" else words
        matches = [(ASSIGNMENT.fullmatch(word.text), word) for word in words]
        if all(match for match, _ in matches):
            for match, word in matches:
                assert match
                self.variables[match[1]] = match[2]
                if word.unknown:
                    del self.variables[match[1]]

    def commands(self) -> list[list[Word]]:
        found: list[list[Word]] = [[]]
        while self.at < self.end:
            if self._take(BLANK):
                continue
            if not PLACEHOLDER.match(self.text, self.at, self.end) and self._take(REDIRECTION):
                self._take(BLANK)
                self._words()
            elif self._take(SEPARATOR):
                self._remember(found[-1])
                found.append([])
                self._take(PROMPT)
            else:
                found[-1] += self._words()
        return [words for words in found if words]


def commands(
    text: str, variables: Mapping[str, str], within: Word | None = None
) -> list[list[Word]]:
    """The commands in the text, or those inside one of its quoted words, as `sh -c` takes them."""
    if within:
        return Reader(text, variables, within.start + 1, within.end - 1).commands()
    prompt = PROMPT.match(text)
    return Reader(text, variables, prompt.end() if prompt else 0, len(text)).commands()
