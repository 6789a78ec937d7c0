"""What the GPU code in a binary means for one GPU and driver."""

from collections.abc import Mapping, Sequence

from ..core.architectures import runs_on

# The first CUDA release that reads each version of PTX, where the two are not simply in step.
_CUDA_OF_PTX = {(8, 6): (12, 7), (8, 7): (12, 8), (8, 8): (12, 9)}
_MAJORS_APART = 4  # PTX 9.2 is CUDA 13.2's


def serving(units: Mapping[str, int], capability: int) -> list[str]:
    """The kinds of code that a GPU can use, if together they are the binary and not a stray.

    vLLM 0.7.2 holds one unit of sm_52 PTX among some thirty for each real architecture.
    """
    usable = [name for name in units if runs_on([name], capability)]
    return usable if sum(units[name] for name in usable) * 10 > max(units.values()) else []


def cuda_needed(ptx: Mapping[str, Sequence[int]], usable: Sequence[str]) -> tuple[int, int] | None:
    """The CUDA that the driver must serve, where a GPU has only PTX to run."""
    if any(name.startswith("sm_") for name in usable):
        return None
    major, minor = min(tuple(ptx[name]) for name in usable)
    return _CUDA_OF_PTX.get((major, minor), (major + _MAJORS_APART, minor))
