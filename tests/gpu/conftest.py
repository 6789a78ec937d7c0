"""These tests need an NVIDIA GPU of sm_89 or later to themselves, and the machine's own toolkit."""

import pytest

from gpuconform import machine

from .. import lab


@pytest.fixture(scope="session", autouse=True)
def gpu():
    return (machine.nvml_facts().get("gpus") or lab.lacks("an NVIDIA GPU"))[0]


@pytest.fixture(scope="session")
def toolkit():
    return {}
