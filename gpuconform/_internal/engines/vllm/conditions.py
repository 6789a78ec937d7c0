"""vLLM's own tests before it takes a path."""

from ....model import Stack
from ...core.versions import is_version, within


def finds_flashinfer(stack: Stack, capability: int | None) -> bool:
    return "flashinfer" in stack.modules


def has_flashinfer_before_023(stack: Stack, capability: int | None) -> bool:
    """Up to 0.10.0 the sampler compares versions as text, so 0.2.10 comes before 0.2.3."""
    return stack.packages.get("flashinfer-python", "unknown") < "0.2.3"


def has_flashinfer_from_023(stack: Stack, capability: int | None) -> bool:
    return finds_flashinfer(stack, capability) and not has_flashinfer_before_023(stack, capability)


def has_flashinfer(stack: Stack, capability: int | None) -> bool:
    """As in utils/flashinfer.py: nvcc must be there, but its version is not looked at."""
    can_build = bool(stack.toolkit and stack.toolkit.version and stack.has_ninja)
    return "flashinfer" in stack.modules and (can_build or "flashinfer-cubin" in stack.packages)


def toolkit_knows_gpu(stack: Stack, capability: int | None) -> bool:
    """As in v1/sample/ops/topk_topp_sampler.py from 0.31. Having no nvcc passes this."""
    nvcc = stack.toolkit.version if stack.toolkit else None
    return not (capability and capability >= 120 and nvcc and within(nvcc, "<12.9"))


def has_flashinfer_sampler(stack: Stack, capability: int | None) -> bool:
    return has_flashinfer(stack, capability) and toolkit_knows_gpu(stack, capability)


def takes_deep_gemm(stack: Stack, capability: int | None) -> bool:
    """As in utils/deep_gemm.py. A vLLM that is not installed is taken to have it."""
    version = stack.packages.get("vllm", "")
    if not is_version(version) or within(version, ">=0.20,<0.34"):
        return True
    if within(version, "<0.20"):
        return "deep-gemm" in stack.packages
    nvcc = stack.toolkit.version if stack.toolkit else None
    return bool(nvcc and within(nvcc, ">=12.9"))
