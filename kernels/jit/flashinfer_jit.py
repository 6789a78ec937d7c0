"""flashinfer's JIT with the nvcc that it picks, and its attention modules on a paged cache."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import flashinfer
import torch

from ..attention.inputs import PAGE, Attention, offsets
from ..runtime.bench import Bench, Trial, dtype_named, measure
from ..runtime.probe import Place, Skip, call, entry_point
from ..runtime.results import Built, Measured, Prebuilt, TestBuild
from .toolchain import cold_source, run_canary, stand_in_for_missing_driver

WORKSPACE_BYTES = 128 * 2**20  # what flashinfer's documentation recommends


def _build(place: Place, source: Path) -> Path:
    """Build under a new name, because a warm or prebuilt module would hide a broken nvcc."""
    gen_jit_spec = entry_point("flashinfer.jit.core", "gen_jit_spec")
    if os.environ.get("FLASHINFER_DISABLE_JIT"):
        raise Skip("FLASHINFER_DISABLE_JIT is set")
    stand_in_for_missing_driver(place)
    spec = gen_jit_spec(source.parent.name, [source])
    spec.build(verbose=False)
    return Path(spec.jit_library_path)


def canary(place: Place) -> TestBuild:
    library = _build(place, cold_source())
    return {"stand_in_libcuda": stand_in_for_missing_driver(place), **run_canary(place, library)}


def header(place: Place, name: str) -> TestBuild:
    source = cold_source()
    source.write_text(f"#include <{name}>\n")
    return {"library_bytes": _build(place, source).stat().st_size}


def _get_module(phase: str, dtype: torch.dtype, head_dim: int) -> None:
    """Ask for the module by the same call, and arguments, as the wrapper's `plan`."""
    # q, kv, output and index types; head sizes; no position encoding, window or soft cap.
    args = (dtype, dtype, dtype, torch.int32, head_dim, head_dim, 0, False, False)
    get = entry_point(f"flashinfer.{phase}", f"get_batch_{phase}_module")
    generate = entry_point("flashinfer.jit", f"gen_batch_{phase}_module")
    full = args if phase == "decode" else ("fa2", *args, False)
    call(generate, *full)  # `get` takes *args, so this is the signature that can be checked
    get(*full)


class _NeedsBuilding(BaseException):
    """Not an Exception, so that flashinfer's own handlers let it through."""


def is_prebuilt(place: Place, get_module: Callable[[], object]) -> Prebuilt:
    """Whether flashinfer gets the module without running a compiler."""
    core: Any = flashinfer.jit.core
    run_ninja = entry_point("flashinfer.jit.core", "run_ninja")

    def refuse(*args: Any, **kwargs: Any) -> None:
        raise _NeedsBuilding

    stand_in_for_missing_driver(place)
    core.run_ninja = refuse
    try:
        get_module()
    except (_NeedsBuilding, RuntimeError, OSError):
        return {"prebuilt": False}
    finally:
        core.run_ninja = run_ninja
    return {"prebuilt": True}


def prebuilt(place: Place, phase: str, dtype: str, head_dim: int) -> Prebuilt:
    return is_prebuilt(place, lambda: _get_module(phase, dtype_named(dtype), head_dim))


def _page_arguments(bench: Bench, problem: Attention) -> tuple[Any, ...]:
    """The arguments that both wrappers' `plan` takes in the same order."""
    paging = problem.paging
    return (
        bench.integers(offsets([len(pages) for pages in paging.pages])),
        bench.integers([page for pages in paging.pages for page in pages]),
        bench.integers([(length - 1) % PAGE + 1 for length in paging.lengths]),
        problem.q.shape[1],
        problem.k.shape[1],
        problem.q.shape[2],
        PAGE,
    )


def launch(bench: Bench, phase: str, problem: Attention) -> Trial:
    workspace = torch.zeros(WORKSPACE_BYTES, dtype=torch.uint8, device=bench.device)
    pages, dtype = _page_arguments(bench, problem), problem.q.dtype
    types: dict[str, Any] = {"q_data_type": dtype, "kv_data_type": dtype}
    if phase == "decode":
        wrapper = call(flashinfer.BatchDecodeWithPagedKVCacheWrapper, workspace, "NHD")
        call(wrapper.plan, *pages, **types)
    else:
        # "auto" would pick another module on Hopper than the one built with no GPU.
        wrapper = call(
            flashinfer.BatchPrefillWithPagedKVCacheWrapper, workspace, "NHD", backend="fa2"
        )
        call(wrapper.plan, bench.integers(offsets(problem.q_lengths)), *pages, causal=True, **types)
    cache = tuple(bench.put(problem.paging.cache(tokens)) for tokens in (problem.k, problem.v))
    out = bench.output(problem.output_shape, dtype)
    call(wrapper.run, bench.put(problem.q), cache, out=out)
    return Trial(out, problem.reference)


def from_cache(action: Callable[[], object]) -> bool:
    """Run a build, and tell whether it found everything already built."""
    started = time.time()
    action()
    libraries = Path(flashinfer.jit.env.FLASHINFER_JIT_DIR).glob("*/*.so")
    return all(library.stat().st_mtime < started for library in libraries)


def attention(
    place: Place, phase: str, dtype: str, head_dim: int, heads: list[int], lengths: list[int]
) -> Built | Measured:
    """Build and load the module; on a GPU, also run it against the reference."""
    stand_in = stand_in_for_missing_driver(place)
    reused = from_cache(lambda: _get_module(phase, dtype_named(dtype), head_dim))
    built: Built = {"reused": reused, "stand_in_libcuda": stand_in}
    if not place.on_device:
        return built
    # Prefill continues sequences whose first half is cached, as a prefix cache has it.
    queries = [1 if phase == "decode" else length - length // 2 for length in lengths]

    def run(bench: Bench) -> Trial:
        problem = Attention.gqa(bench, dtype_named(dtype), head_dim, heads, lengths, queries)
        return launch(bench, phase, problem)

    return cast(Measured, {**built, **measure(place, run)})
