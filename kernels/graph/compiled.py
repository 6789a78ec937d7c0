"""torch.compile on a small layer that holds a custom op, as vLLM's layers hold attention."""

import importlib

import torch
import torch._dynamo

from ..runtime.bench import Bench, Trial, measured
from ..runtime.probe import Skip

WIDTH, EPSILON = 256, 1e-6
_library = torch.library.Library("gpuconform_compile", "DEF")
_library.define("rotate(Tensor x, Tensor(a!) out) -> ()")


def _rotate(x: torch.Tensor, out: torch.Tensor) -> None:
    out.copy_(x.roll(1, -1))


_library.impl("rotate", _rotate, "CompositeExplicitAutograd")
torch.library.register_fake("gpuconform_compile::rotate", lambda x, out: None, lib=_library)


def _layer(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    wide = x.float()
    normed = (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + EPSILON)).to(x.dtype)
    rotated = torch.empty_like(normed)
    torch.ops.gpuconform_compile.rotate(normed, rotated)
    return x + torch.nn.functional.silu(rotated @ weight.t())


def _reference(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    normed = x / (x.square().mean(-1, keepdim=True) + EPSILON).sqrt()
    up = normed.roll(1, -1) @ weight.t()
    return x + up * up.sigmoid()


@measured
def layer(bench: Bench, backend: str) -> Trial:
    """Compiled for any number of tokens, and judged on another than it was compiled with."""
    importlib.import_module("torch._inductor.compile_fx")
    torch._dynamo.reset()
    graphs = torch._dynamo.utils.counters["stats"]["unique_graphs"]
    compiled = torch.compile(_layer, backend=backend, fullgraph=True)
    weight = bench.randn(WIDTH, WIDTH, dtype=torch.float16, scale=WIDTH**-0.5)
    for tokens in (7, 83):
        x = bench.randn(tokens, WIDTH, dtype=torch.float16)
        placed = x.to(bench.device)
        torch._dynamo.mark_dynamic(placed, 0)
        with torch.no_grad(), torch._dynamo.config.patch(suppress_errors=False):
            out = compiled(placed, weight.to(bench.device))
    if torch._dynamo.utils.counters["stats"]["unique_graphs"] == graphs:
        raise Skip("torch.compile is switched off in this environment")
    return Trial(out, lambda: _reference(x.double(), weight.double()))
