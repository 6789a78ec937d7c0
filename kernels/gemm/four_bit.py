"""bitsandbytes in a spawned child, where engines load it."""

from __future__ import annotations

import importlib

import torch

from ..runtime import children
from ..runtime.bench import Bench, Trial, measure
from ..runtime.children import Announce
from ..runtime.probe import Broken, Place, Skip, call, entry_point
from ..runtime.results import Measured


def _round_trip(bench: Bench) -> Trial:
    weight = bench.randn(512, 1024, dtype=torch.float16)
    quantise = entry_point("bitsandbytes.functional", "quantize_4bit")
    restore = entry_point("bitsandbytes.functional", "dequantize_4bit")
    packed, state = call(quantise, bench.put(weight), quant_type="nf4")
    return Trial(call(restore, packed, state), weight.double)


def _child(rank: int, announce: Announce, place: Place) -> Measured:
    try:
        # It logs a native library that does not load, and fails only at the first call.
        library = importlib.import_module("bitsandbytes.cextension").lib
        if place.on_device and not getattr(library, "compiled_with_cuda", library is not None):
            raise Broken("bitsandbytes has no native library for the GPU", "bitsandbytes-native")
        return measure(place, _round_trip)
    except Exception as error:
        if place.on_device:
            raise
        raise Skip(f"this bitsandbytes does not run without a GPU: {error}"[:200]) from None


def round_trip(place: Place, seconds: float) -> Measured:
    return children.run("bitsandbytes", 1, seconds, _child, place)[0]
