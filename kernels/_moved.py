"""Released module names, which also begin the names of probes, and where each one is now."""

from __future__ import annotations

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

MODULES = {
    "attention_inputs": "attention.inputs",
    "awq": "gemm.awq",
    "bench": "runtime.bench",
    "binaries": "system.binaries",
    "block_fp8": "gemm.block_fp8",
    "capturing": "graph.capturing",
    "children": "runtime.children",
    "collectives": "system.collectives",
    "collector": "system.collector",
    "compile_only": "runtime.compile_only",
    "compiled": "graph.compiled",
    "decode": "attention.decode",
    "driver": "system.driver",
    "fatbin": "system.fatbin",
    "flashinfer_jit": "jit.flashinfer_jit",
    "four_bit": "gemm.four_bit",
    "gemm_inputs": "gemm.inputs",
    "graphs": "graph.graphs",
    "grouped": "experts.grouped",
    "host": "system.host",
    "lora": "experts.lora",
    "lora_inputs": "experts.lora_inputs",
    "moe": "experts.moe",
    "ops": "graph.ops",
    "prefill": "attention.prefill",
    "probe": "runtime.probe",
    "sampling": "jit.sampling",
    "schemas": "graph.schemas",
    "stack": "system.stack",
    "startup": "system.startup",
    "toolchain": "jit.toolchain",
    "torch_attention": "attention.torch_attention",
    "torch_gemm": "gemm.torch_gemm",
    "transfers": "system.transfers",
    "tree": "attention.tree",
    "triton_basics": "jit.triton_basics",
    "worker": "runtime.worker",
}


class Finder:
    """Gives one module object under its old name and its new one."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        package, _, old = name.rpartition(".")
        loader: Any = self
        return ModuleSpec(name, loader) if package == __package__ and old in MODULES else None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, placeholder: ModuleType) -> None:
        new = MODULES[placeholder.__name__.rpartition(".")[2]]
        sys.modules[placeholder.__name__] = importlib.import_module(f".{new}", __package__)
