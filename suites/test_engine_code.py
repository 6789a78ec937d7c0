"""The installed engine's own code, with no model and no server: imports, JIT, kernels, parser."""

import dataclasses

from gpuconform import engines, serial
from gpuconform.checks import ANY_TARGET, BUILT, DEVICE_OR_HOST, HOST, Runner, proves
from gpuconform.installed import Installed, each_engine
from gpuconform.model import Kind, Setup, Stack, Target
from gpuconform.tolerances import assert_within_tolerance

IMPORTED = "import/{case.engine}"


@proves("{case.engine}.package", on=DEVICE_OR_HOST, each=each_engine)
def test_engine_imports(target: Runner, case: Installed) -> None:
    assert target.gate(IMPORTED.format(case=case))["imported"]


def each_with_lora(setup: Setup, stack: Stack) -> list[Installed]:
    found = each_engine(setup, stack)
    return [case for case in found if any(k.name == "lora" for k in case.contents.kernel)]


@proves("{case.engine}.lora_import", on=DEVICE_OR_HOST, after=(IMPORTED,), each=each_with_lora)
def test_lora_ops_import(target: Runner, case: Installed) -> None:
    assert target.run("engines.probes.lora_ops", engine=case.engine)["imported"]


def each_with_parser(setup: Setup, stack: Stack) -> list[Installed]:
    return [case for case in each_engine(setup, stack) if case.contents.has_parser]


@proves("{case.engine}.word", on=HOST, after=(IMPORTED,), each=each_with_parser)
def test_engine_says_what_it_refuses(target: Runner, case: Installed) -> None:
    """The verdicts read its refusals from the metrics. Its consent proves nothing."""
    engine, version = case.release.engine, case.release.version
    flags = [engine.spell(flag, version) for flag in engine.flags(version)]
    capabilities = sorted({t.capability for t in target.setup.targets if t.capability})
    found = target.run(
        "engines.probes.word", engine=case.engine, flags=flags, capabilities=capabilities
    )
    options = [flag for flag in flags if flag.startswith("--")]
    if set(options) <= set(found["refused"]):
        target.skip("it refused every flag, so this was not its server's parser")


def each_with_jit(setup: Setup, stack: Stack) -> list[Installed]:
    found = each_engine(setup, stack)
    return [
        c for c in found if c.contents.jit and engines.within(c.release.version, c.contents.jit)
    ]


@proves("{case.engine}.jit", on=BUILT, after=(IMPORTED,), or_blame="canary", each=each_with_jit)
def test_own_jit_builds_a_kernel(target: Runner, case: Installed) -> None:
    """The KV store, which every launch builds, with the nvcc that the engine finds itself."""
    result = target.build("engines.probes.jit", engine=case.engine)
    if target.on_device:
        assert_within_tolerance(result)


def each_kernel(setup: Setup, stack: Stack) -> list[Installed]:
    """By type, since each takes a worker of its own."""
    cases = [
        dataclasses.replace(case, part=kernel.name, dtype=dtype, phase=phase)
        for case in each_engine(setup, stack)
        for kernel in case.in_release(case.contents.kernel)
        for dtype in kernel.dtypes
        for phase in kernel.phases
    ]
    return sorted(cases, key=lambda case: case.dtype)


def runs_there(case: Installed, where: Target) -> bool:
    return (case.kernel.triton or where.kind is Kind.DEVICE) and case.kernel.on_gpu(
        where.capability
    )


@proves("{case.engine}.{case.part}/{case.dtype}", on=ANY_TARGET, each=each_kernel, only=runs_there)
def test_own_kernel(target: Runner, case: Installed) -> None:
    """On the inputs and references of our own kernels."""
    kernel = case.kernel
    target.require("float8" if kernel.fp8 else case.dtype)
    target.after(f"triton/{case.dtype}" if kernel.triton else "cuda", IMPORTED.format(case=case))
    run = target.build if kernel.builds else target.run
    how = {"engine": case.engine, "name": case.part, "dtype": case.dtype, "phase": case.phase}
    shapes = target.setup.shapes
    result = run("engines.probes.kernel", **how, model=shapes and serial.dump(shapes))
    assert_within_tolerance(result, "float8" if kernel.fp8 else None)
