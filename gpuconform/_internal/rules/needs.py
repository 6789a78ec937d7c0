"""Needs: what a flag depends on, and what evidence proves each."""

from __future__ import annotations

import functools
from dataclasses import dataclass

from ...model import Evidence
from ..core import serial
from ..core.resources import table

CUDA_ONLY = (
    *("cuda.driver", "cuda.version", "torch.libraries", "torch.architecture"),
    *("toolchain.", "flashinfer.", "card.health", "machine.jobs", "machine.nvml"),
    *("machine.visible", "machine.numbered", "machine.alike", "machine.free"),
    "machine.page_cache",
)


@dataclass(frozen=True)
class Need:
    title: str
    proof: Evidence = Evidence.DEVICE  # the evidence that proves it
    machine: bool = False  # it holds for any stack, so it also speaks for engines not tested
    essential: bool = False  # its failure is a fault, whatever the engines' rules say
    only_if_checked: bool = False  # an early sign of a failure; other needs give the proof
    caution: bool = False  # its failure may not stop a launch, so it leaves a flag untested
    cache: str = ""  # the engine's cache that it is built in: a name in caches.py
    requires: tuple[str, ...] = ()  # needs that can fail it with no GPU at hand
    no_suite: str = ""  # why no check proves it
    spans: bool = False  # one check covers every GPU of a kind
    checked_as: str = ""  # another need, whose checks are this one's too
    # These two apply when no check of its own was made.
    built_by: tuple[str, ...] = ()  # it fails with them, unless flashinfer's modules are prebuilt
    stand_ins: tuple[str, ...] | None = None
    binary: bool = False  # it is not compiled as its substitutes are, so their failure says nothing


@functools.cache
def _table() -> dict[str, Need]:
    return {name: serial.build(Need, entry) for name, entry in table("rules/needs.toml").items()}


def describe(need: str) -> Need:
    name = need.partition("/")[0]
    return _table().get(name) or _table()[f"own.{name.partition('.')[2]}"]


def exists(need: str) -> bool:
    name = need.partition("/")[0]
    return name in _table() or f"own.{name.partition('.')[2]}" in _table()


def is_for_cuda_only(need: str) -> bool:
    """So is all of an engine's own code but its op signatures: vendors ship other builds of it."""
    name = need.partition("/")[0]
    if name in _table():
        return name.startswith(CUDA_ONLY)
    return name.partition(".")[2] not in ("ops", "cache", "warm_cache")
