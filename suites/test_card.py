"""Each card: its pinned transfers, its health as NVML tells it, and its speed beside its kind."""

import contextlib

from gpuconform._internal.harness.runner import Stop
from gpuconform._internal.harness.tolerances import assert_exact
from gpuconform._internal.machine import health
from gpuconform.checks import DEVICE, Runner, expect, proves

COMPARED = ("gemm_tflops", "memory_gb_s")  # transfers depend on the slot, and on who shares it
LEAST_SHARE = 0.7  # of the best card of its kind. Sound ones differ by a tenth or so.


@proves("transfers", on=DEVICE, after=("cuda",))
def test_pinned_copies_arrive_whole(target: Runner) -> None:
    assert_exact(target.run("system.transfers.pinned"))


@proves("card.speed", on=DEVICE, after=("cuda",))
def test_card_keeps_up_with_its_siblings(target: Runner) -> None:
    own = dict(target.shared("speed"))
    if len(target.siblings()) < 2:
        target.skip("its speed is recorded, and there is no card of its kind to compare it with")
    for sibling in target.siblings():
        rates = {}
        with contextlib.suppress(Stop):  # its own check tells why
            rates = sibling.shared("speed")
        for name, rate in ((name, rates[name]) for name in COMPARED if name in rates):
            text = (
                "{gpu} is far below its siblings: {measure} is {own:g}, and {other:g} on {sibling}"
            )
            expect(
                own[name] >= LEAST_SHARE * rate,
                "card-slow",
                text,
                gpu=target.where.id,
                measure=name,
                own=own[name],
                other=rate,
                sibling=sibling.where.id,
            )


@proves("card.health", on=DEVICE, after=("driver",), on_host=True)
def test_card_reports_no_trouble(target: Runner) -> None:
    """Follows the timing, so that the card is warm and its link awake."""
    found = health.of(target.shared("driver")["bus"])
    target.metrics = dict(found)
    if not found:
        target.skip("NVML tells nothing of this card")
    name = target.where.id
    text = "{gpu} has had {count} uncorrected ECC errors"
    expect(
        not found.get("uncorrected_ecc_errors"),
        "card-ecc",
        text,
        gpu=name,
        count=found.get("uncorrected_ecc_errors"),
    )
    slowed = [reason for reason in found.get("throttled_by", ()) if reason in health.TROUBLES]
    text = "{gpu} is being slowed by {reasons}"
    expect(not slowed, "card-throttled", text, gpu=name, reasons=", ".join(slowed))
