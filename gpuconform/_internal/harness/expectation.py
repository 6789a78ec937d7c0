"""How a check says what is wrong: a known fault's code, with the values that show it."""

from typing import Any

from ...model import Fields


class Mismatch(AssertionError):
    def __init__(self, code: str, text: str, fields: Fields) -> None:
        super().__init__(text.format_map(fields))
        self.code, self.fields = code, fields


def expect(holds: object, code: str, text: str, /, **fields: Any) -> None:
    """Otherwise fail with that entry of the known faults, quoting `text` with the fields in it."""
    __tracebackhide__ = True
    if not holds:
        raise Mismatch(code, text, fields)
