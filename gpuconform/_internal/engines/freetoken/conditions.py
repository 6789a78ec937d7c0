"""FreeToken's own tests before it takes a path, as in kernel/backend.py."""

from ....model import Stack


def finds_flashinfer(stack: Stack, capability: int | None) -> bool:
    return "flashinfer" in stack.modules


def finds_both_kernel_packages(stack: Stack, capability: int | None) -> bool:
    return {"flashinfer", "sgl_kernel"} <= set(stack.modules)


def lacks_kernel_cache(stack: Stack, capability: int | None) -> bool:
    return "freetoken-kernel-cache" not in stack.packages
