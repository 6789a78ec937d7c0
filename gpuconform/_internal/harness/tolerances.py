"""How far a kernel may be from its float64 reference, and why.

Errors are relative: `norm` over the whole output, and `worst` for one element against its own
size plus its row's root mean square. Rounding to a type with unit roundoff u costs about 0.4 u by
norm. Attention and AWQ round twice more (the softmax weights, the dequantised weights), and
cuBLAS may round split-K partial sums. The limits are three to four times u by norm, and five
times that for the worst of a million elements. A wrong mask, scale or nibble costs 0.1 or more.
"""

from dataclasses import dataclass
from typing import Any

from ...model import Metrics
from .expectation import expect


@dataclass(frozen=True)
class Tolerance:
    norm: float
    worst: float


TOLERANCES = {
    "float16": Tolerance(norm=2e-3, worst=1e-2),  # u = 4.9e-4
    "bfloat16": Tolerance(norm=1.2e-2, worst=6e-2),  # u = 3.9e-3
    # The reference takes the same FP8 inputs, so quantisation costs nothing. But Ada's and
    # Hopper's FP8 tensor cores keep only about 14 bits of a sum, and outputs may be bfloat16.
    "float8": Tolerance(norm=1.5e-2, worst=8e-2),
    # NF4 on normal values costs 0.092 by norm in blocks of 64, and 0.096 in AMD's 128.
    "nf4": Tolerance(norm=0.11, worst=0.4),
}
# Half the summed gaps between drawn and true shares. Chance gives 0.014 for 4,096 draws of six
# tokens, and over this limit less than once in a billion runs.
MOST_DISTANCE = 0.06
SPOILED = {"not_finite": "{count} outputs are NaN or unwritten"}
SPOILED["guard_bytes"] = "{count} bytes written out of bounds"
# The fault, by what the data was moved over.
MOVED_WRONGLY = {"Gloo": "gloo-failed", "IPC": "ipc-failed", "NCCL": "collective-wrong"}
MOVED_WRONGLY |= {"PCIe or NVLink": "peer-copy-wrong", "pinned memory": "transfer-wrong"}


def assert_within_tolerance(result: Metrics, arithmetic: str | None = None) -> None:
    """Check a kernel's measurements, and add the limits to them for the report.

    A compile-only target has no numbers. There, Triton has held the kernel to its shared memory.
    """
    __tracebackhide__ = True
    if "kernels" in result:
        expect_numbers(result["kernels"] > 0, "no kernel was compiled")
        return
    limit = TOLERANCES[arithmetic or result["dtype"]]
    result.update(norm_limit=limit.norm, worst_limit=limit.worst)
    for name, text in SPOILED.items():
        expect_numbers(not result[name], text, count=result[name])
    for name, most in (("norm", limit.norm), ("worst", limit.worst)):
        error, text = (
            result[f"{name}_error"],
            "the {kind} error is {error:.2g}, but should be at most {limit}",
        )
        expect_numbers(error <= most, text, kind=name, error=error, limit=most)


def assert_fair_draws(result: Metrics) -> None:
    __tracebackhide__ = True
    outside, gap = result["outside"], result["distance"]
    expect_numbers(not outside, "{count} draws lie outside top-k and top-p", count=outside)
    expect_numbers(gap <= MOST_DISTANCE, "the draws are {gap:.2g} from their distribution", gap=gap)


def assert_exact(result: Metrics) -> None:
    """For data that is only moved, or added up in whole numbers."""
    __tracebackhide__ = True
    over, text = result["over"], "wrong contents over {over}: {count} elements after {step}"
    for step, count in result["wrong"].items():
        expect(not count, MOVED_WRONGLY.get(over, ""), text, over=over, count=count, step=step)


def expect_numbers(holds: bool, text: str, **fields: Any) -> None:
    __tracebackhide__ = True
    expect(holds, "wrong-numbers", f"wrong numbers: {text}", **fields)
