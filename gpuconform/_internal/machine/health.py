"""What NVML says of one card's clocks, memory errors and link."""

import contextlib

import pynvml

from ...model import Metrics
from .host import ask, read_in_time

# nvmlClocksThrottleReason*, but for idling and the limits that someone has set.
THROTTLES = {
    0x04: "its power cap",
    0x08: "a hardware slowdown",
    0x20: "heat, in the driver",
    0x40: "heat, in hardware",
    0x80: "the power supply's brake",
}
# Any busy card meets its cap, and a change of clocks shows as a hardware slowdown.
TROUBLES = [THROTTLES[bit] for bit in (0x20, 0x40, 0x80)]


def _read(bus: str, found: Metrics) -> None:
    with contextlib.suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        card = pynvml.nvmlDeviceGetHandleByPciBusId(f"{bus}.0".encode())
        reasons = ask(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons, card)
        since_boot = (pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, pynvml.NVML_VOLATILE_ECC)
        facts = {
            "uncorrected_ecc_errors": ask(pynvml.nvmlDeviceGetTotalEccErrors, card, *since_boot),
            "pcie_generation": ask(pynvml.nvmlDeviceGetCurrPcieLinkGeneration, card),
            "pcie_best_generation": ask(pynvml.nvmlDeviceGetMaxPcieLinkGeneration, card),
            "pcie_lanes": ask(pynvml.nvmlDeviceGetCurrPcieLinkWidth, card),
            "pcie_most_lanes": ask(pynvml.nvmlDeviceGetMaxPcieLinkWidth, card),
        }
        if reasons is not None:
            facts["throttled_by"] = [words for bit, words in THROTTLES.items() if reasons & bit]
        found.update({name: value for name, value in facts.items() if value is not None})
        pynvml.nvmlShutdown()


def of(bus: str) -> Metrics:
    """Only the facts that NVML gives."""
    return read_in_time(lambda found: _read(bus, found))
