"""Custom ops in the annotation styles that engines use: inferred, registered, called, checked."""

from typing import TYPE_CHECKING

import pytest

from gpuconform.checks import HOST, Runner, proves
from gpuconform.model import Depth

if TYPE_CHECKING:
    from kernels.runtime import results

STYLES = [
    "list_tensor",
    "typing_list_tensor",
    "list_int",
    "union_none",
    "optional",
    "string",
    "mutated",
    "fake",
]


@proves("schema/{style}", on=HOST, after=("torch",), quick={})
@pytest.mark.parametrize("style", STYLES)
def test_custom_op(target: Runner, style: str) -> None:
    """Each op triples its input. `opcheck` is slow to import, so `quick` leaves it out."""
    result: results.CustomOp = target.run(
        "graph.schemas.custom_op", style=style, opcheck=target.setup.depth is not Depth.QUICK
    )
    assert result["result"] == [3, 6, 9, 12], f"the op gave {result['result']}, not 3, 6, 9, 12"
    assert set(result["opcheck"].values()) <= {"SUCCESS"}, f"opcheck gave {result['opcheck']}"
