"""Facts about GPU architectures, named by compute capability: 90 is sm_90."""

import re
from collections.abc import Iterable

from .errors import InputError

DEFAULT = (80, 90)
BFLOAT16, FP8 = 80, 89  # the first with tensor-core arithmetic in each

# The most shared memory that one block may use, from the CUDA C++ Programming Guide's table of
# technical specifications.
_KIB = {70: 96, 75: 64, 80: 163, 86: 99, 87: 163, 89: 99, 90: 227}
_KIB |= {100: 227, 103: 227, 110: 227, 120: 99, 121: 99}
SHARED_MEMORY = {capability: kib * 1024 for capability, kib in _KIB.items()}


# AMD's, with the bytes of their local data share.
GFX = {"gfx90a": 2**16, "gfx942": 2**16}
DEFAULT_GFX = "gfx942"
GFX_WITH_FP8 = ("gfx94", "gfx95", "gfx12")


def parse_any(text: str) -> int | str:
    name = text.strip().lower()
    if name.startswith("gfx") and name not in GFX:
        raise InputError(f"--arch {text!r}: of AMD's architectures, give {' or '.join(GFX)}")
    return name if name in GFX else parse(text)


def parse(text: str) -> int:
    """Read `sm_90`, `sm90a`, `90` or `9.0`."""
    match = re.fullmatch(r"(?:sm_?)?([0-9]{1,2})\.?([0-9])[af]?", text.strip().lower())
    if not match or int(match[1] + match[2]) not in SHARED_MEMORY:
        known = ", ".join(f"sm_{capability}" for capability in SHARED_MEMORY)
        raise InputError(f"--arch {text!r} is not one of {known}")
    return int(match[1] + match[2])


def runs_on(code: Iterable[str], capability: int) -> bool:
    """Whether any of a binary's `sm_86`, `sm_90a`, `sm_100f` or `compute_80` serves this GPU."""
    for name in code:
        match = re.fullmatch(r"(sm|compute)_(\d+)([af]?)", name)
        if not match or (built := int(match[2])) > capability:
            continue
        if match[3] == "a":
            serves = built == capability
        else:
            portable = match[1] == "compute" and not match[3]
            serves = portable or built // 10 == capability // 10
        if serves:
            return True
    return False
