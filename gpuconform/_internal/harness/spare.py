"""`--spare-toolkit`: carrying on with a toolkit of our own where the local one cannot build."""

import dataclasses
import sys
from collections.abc import Sequence
from pathlib import Path

from ...model import Kind, Stack, Target
from ..core.errors import InputError
from ..machine import toolkit_install, toolkits
from .prober import Prober

# Sampling needs a header that the test build does not.
TRIALS: tuple[tuple[str, dict[str, str]], ...] = (
    ("jit.flashinfer_jit.canary", {}),
    ("jit.flashinfer_jit.header", {"name": "curand.h"}),
)


def _builds(prober: Prober, stack: Stack, target: Target) -> bool:
    try:
        return all(
            prober.run(stack, target, *trial).status in ("ok", "skipped") for trial in TRIALS
        )
    finally:
        prober.close()


def if_needed(prober: Prober, stack: Stack, targets: Sequence[Target], folder: Path) -> Stack:
    compilers = [target for target in targets if target.kind is Kind.COMPILE and not target.gfx]
    if "flashinfer" not in stack.modules or not stack.toolkit or stack.torch_hip:
        return stack
    failing = next((target for target in compilers if not _builds(prober, stack, target)), None)
    if failing is None:
        return stack
    home = folder / f"cuda-{stack.torch_cuda}"
    print(f"The local CUDA toolkit cannot build kernels. Using one in {home}", file=sys.stderr)
    try:
        toolkit_install.make(home, stack)
    except InputError as error:
        print(f"It could not be made, so the local one stays: {error}", file=sys.stderr)
        return stack
    spare = toolkits.at(str(home), "made by --spare-toolkit, because the local one cannot build")
    swapped = dataclasses.replace(stack, toolkit=spare, replaced_toolkit=stack.toolkit)
    # With no compiler or no ninja, the toolkit was never the trouble.
    return swapped if _builds(prober, swapped, failing) else stack
