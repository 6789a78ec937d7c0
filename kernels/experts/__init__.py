"""Kernels in which tokens take different weights: routed experts, and LoRA."""
