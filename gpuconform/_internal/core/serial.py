"""Dataclasses to plain JSON values and back."""

import json
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")


def dump(value: Any) -> Any:
    """Tuples become lists, and NaN, which JSON lacks, becomes None."""
    return json.loads(json.dumps(msgspec.to_builtins(value)), parse_constant=lambda name: None)


def build(kind: type[T], data: Any) -> T:
    """Raises ValueError. A key that the dataclass lacks is passed over."""
    return msgspec.convert(data, kind)
