"""The installed engine's pins, binaries and op signatures, read without importing it."""

import dataclasses
import shlex
from typing import TYPE_CHECKING

from gpuconform._internal.core.wording import listed
from gpuconform._internal.engines.installed import OTHER, Installed, each_engine
from gpuconform._internal.machine import gpu_code, pins
from gpuconform.checks import COMPILE, HOST, Runner, expect, proves
from gpuconform.model import Setup, Stack, Target

if TYPE_CHECKING:
    from kernels.runtime import results


@proves("{case.engine}.pins", on=HOST, each=each_engine, quick={})
def test_pins_are_met(target: Runner, case: Installed) -> None:
    """A warning only: vendors' builds break pins and still run, and other checks try the code."""
    packages = target.stack.packages
    declared = case.pins(target.stack)
    unmet = pins.unmet(declared, packages)
    target.metrics["pins"] = [str(pin) for pin in declared.values()]
    target.facts["unmet_words"] = shlex.join(map(str, unmet))
    expect(not unmet, "pins-unmet", "unmet pins: {pins}", pins=pins.described(unmet, packages))


@proves("torch.libraries", on=HOST, after=("torch",), quick={})
def test_torch_gets_its_own_cuda_libraries(target: Runner) -> None:
    shadowing = target.run("system.binaries.libraries")["shadowing"]
    text = "loaded in place of torch's own: {libraries}"
    expect(not shadowing, "library-shadowed", text, libraries=", ".join(shadowing))


def each_binary(setup: Setup, stack: Stack) -> list[Installed]:
    return [
        dataclasses.replace(case, part=name)
        for case in each_engine(setup, stack)
        for name in dict.fromkeys(files.name for files in case.in_release(case.contents.binary))
    ]


def is_used_there(case: Installed, where: Target) -> bool:
    return case.binary(where.capability) is not None


BINARIES = {"on": COMPILE, "after": ("torch",), "each": each_binary, "only": is_used_there}


def assert_links(target: Runner, patterns: list[str], but: list[str]) -> None:
    for name, found in target.run("system.binaries.links", patterns=patterns, but=but)[
        "files"
    ].items():
        assert not found["problems"], f"{name}: {found['problems'][0]}"


@proves("{case.engine}.binary/{case.part}", **BINARIES, on_host=True, quick={})
def test_extension_links_and_loads(target: Runner, case: Installed) -> None:
    """Loading needs a driver. Each gets a new process, since two may register the same op."""
    binary = case.binary(target.where.capability)
    assert binary
    assert_links(target, list(binary.files), [])
    if target.setup.machine.has_libcuda:
        target.run_fresh("system.binaries.load", patterns=binary.files)


def each_with_extensions(setup: Setup, stack: Stack) -> list[Installed]:
    return [case for case in each_engine(setup, stack) if case.contents.extensions]


@proves("{case.engine}.binary/other", on=HOST, after=("torch",), each=each_with_extensions)
def test_other_extensions_link(target: Runner, case: Installed) -> None:
    """No rule ties these to a flag, so a failure is a warning."""
    tied = [pattern for binary in case.contents.binary for pattern in binary.files]
    assert_links(target, list(case.contents.extensions), tied)


@proves("{case.engine}.runtime", on=HOST, after=("torch",), each=each_with_extensions)
def test_extensions_are_of_torchs_cuda_major(target: Runner, case: Installed) -> None:
    """Two runtimes can share a process, so this is a warning while both are found."""
    if not (major := (target.stack.torch_cuda or "").partition(".")[0]):
        target.skip("there is no CUDA build of torch to compare with")
    tied = [pattern for binary in case.contents.binary for pattern in binary.files]
    for name, found in target.run("system.binaries.links", patterns=tied, but=[])["files"].items():
        for runtime in found["runtimes"]:
            text = "{file} is built for CUDA {built}, and torch for {torch}"
            expect(
                runtime == major,
                "extension-cuda-major",
                text,
                file=name,
                built=runtime,
                torch=major,
            )


@proves("{case.engine}.code/{case.part}", **BINARIES, on_host=True, quick={})
def test_extension_has_code_for_the_architecture(target: Runner, case: Installed) -> None:
    capability, driver = target.where.capability, target.setup.machine.driver_cuda
    binary = case.binary(capability)
    assert binary and capability
    for name, found in target.run("system.binaries.code", patterns=binary.files)["files"].items():
        if not (usable := gpu_code.serving(found["units"], capability)):
            has = listed(code for code in found["units"] if code.startswith("sm_"))
            lacks = f"{name} has no code for sm_{capability}, only for {has}"
            if binary.decides:
                target.rule_out(f"{lacks}. Use a build of the engine for this GPU")
            target.skip(lacks)
        if driver and (needed := gpu_code.cuda_needed(found["ptx"], usable)):
            is_served = tuple(map(int, driver.split("."))) >= needed
            text = "{file} has only PTX for sm_{capability}, from CUDA {cuda}"
            expect(
                is_served,
                "ptx-too-new",
                text,
                file=name,
                capability=capability,
                cuda=".".join(map(str, needed[:2])),
            )


def each_ops_group(setup: Setup, stack: Stack) -> list[Installed]:
    return [
        dataclasses.replace(case, part=name)
        for case in each_with_extensions(setup, stack)
        for name in (*(group.name for group in case.in_release(case.contents.ops)), OTHER)
    ]


@proves("{case.engine}.ops/{case.part}", on=HOST, after=("torch",), each=each_ops_group)
def test_torch_accepts_the_op_signatures(target: Runner, case: Installed) -> None:
    """A rejected op condemns only the flags that import it."""
    found: results.Signatures = target.run("graph.ops.signatures", package=case.engine)
    rejected = [op for op in found["rejected"] if case.ops_group(op["file"]) == case.part]
    accepted = sum(n for file, n in found["accepted"].items() if case.ops_group(file) == case.part)
    target.metrics = {"accepted": accepted, "rejected": [op["op"] for op in rejected]}
    if not (accepted or rejected):
        target.skip("no custom op was found in these files")
    target.facts["ops"] = listed(f"`{op['op']}`" for op in found["rejected"])
    assert not rejected, "rejected op {op} in {file}: {error}".format_map(rejected[0])
