"""Custom ops annotated in each style that engines use, registered the way that they do it.

The annotations are what is tested, so this file must not postpone them or modernise them.
Every op computes 3 * x.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, List, Optional  # noqa: UP035

import torch

from ..runtime.probe import Place, entry_point
from ..runtime.results import CustomOp


def builtin_tensors(x: torch.Tensor, lora_b_weights: list[torch.Tensor]) -> torch.Tensor:
    return x + lora_b_weights[0] + lora_b_weights[1]


def typing_tensors(x: torch.Tensor, lora_b_weights: List[torch.Tensor]) -> torch.Tensor:  # noqa: UP006
    return x + lora_b_weights[0] + lora_b_weights[1]


def builtin_ints(x: torch.Tensor, block_shape: list[int]) -> torch.Tensor:
    return x * sum(block_shape)


def union_none(x: torch.Tensor, bias: torch.Tensor | None, scale: float | None) -> torch.Tensor:
    return x * (scale or 2.0) + (0 if bias is None else bias)


def typing_optional(x: torch.Tensor, bias: Optional[torch.Tensor] = None) -> torch.Tensor:  # noqa: UP045
    return x * 2 + (0 if bias is None else bias)


def strings(x: "torch.Tensor", scale: "float") -> "torch.Tensor":
    return x * scale


def mutating(x: torch.Tensor, out: torch.Tensor) -> None:
    out.copy_(x * 3)


def reshaping(x: torch.Tensor, copies: int) -> torch.Tensor:
    return (x * 3).repeat(copies)


@dataclass(frozen=True)
class Op:
    function: Callable[..., Any]
    arguments: Callable[[torch.Tensor], tuple[Any, ...]]
    fake: Callable[..., Any] = lambda x, *rest: torch.empty_like(x)
    mutates: tuple[str, ...] = ()


OPS = {
    "list_tensor": Op(builtin_tensors, lambda x: ([x.clone(), x.clone()],)),
    "typing_list_tensor": Op(typing_tensors, lambda x: ([x.clone(), x.clone()],)),
    "list_int": Op(builtin_ints, lambda x: ([1, 2],)),
    "union_none": Op(union_none, lambda x: (x.clone(), None)),
    "optional": Op(typing_optional, lambda x: (x.clone(),)),
    "string": Op(strings, lambda x: (3.0,)),
    "mutated": Op(mutating, lambda x: (torch.zeros_like(x),), lambda x, out: None, ("out",)),
    "fake": Op(reshaping, lambda x: (2,), lambda x, copies: x.new_empty(x.shape[0] * copies)),
}


def infer_schema(function: Callable[..., Any], mutates: tuple[str, ...] = ()) -> str:
    # torch 2.4 has it under a private name only.
    public = hasattr(torch.library, "infer_schema")
    infer = entry_point(
        "torch.library" if public else "torch._library.infer_schema", "infer_schema"
    )
    return str(infer(function, mutates_args=mutates))


def custom_op(place: Place, style: str, opcheck: bool) -> CustomOp:
    op = OPS[style]
    schema = infer_schema(op.function, op.mutates)
    library = torch.library.Library("gpuconform", "FRAGMENT")
    library.define(style + schema)
    library.impl(style, op.function, "CPU")
    torch.library.register_fake(f"gpuconform::{style}", op.fake, lib=library)
    registered = getattr(torch.ops.gpuconform, style).default

    x = torch.arange(1.0, 5.0)
    arguments = op.arguments(x)
    returned = registered(x, *arguments)
    result = arguments[0] if op.mutates else returned
    checked = torch.library.opcheck(registered, (x, *op.arguments(x))) if opcheck else {}
    return {"schema": schema, "result": result[:4].tolist(), "opcheck": checked}
