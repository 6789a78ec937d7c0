"""SGLang's own tests before it takes a path."""

from ....model import Stack


def finds_flashinfer(stack: Stack, capability: int | None) -> bool:
    """As in srt/utils: the package is looked for, and nvcc is not."""
    return "flashinfer" in stack.modules


def finds_toolkit(stack: Stack, capability: int | None) -> bool:
    """As in kernels/jit/utils/compile/toolchain.py: any system toolkit wins over its pip nvcc."""
    toolkit = stack.toolkit
    return bool(toolkit and (toolkit.version or toolkit.is_named))
