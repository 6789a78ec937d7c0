"""The pytest plugin: its options and markers, and the parts that it registers for a run.

It acts only when the suites are being run, so it leaves other tests in the same run alone.
"""

import contextlib
import functools
import shutil
import signal
import time
from pathlib import Path
from typing import Any

import pytest

from .. import folders, serial
from ..errors import OUTPUT_ERROR, InputError, OutputError
from ..journal import Earlier
from ..model import Machine, Setup
from ..prober import Prober
from ..resources import SUITES
from . import options
from .collection import Collector
from .controller import Controller
from .execution import Executor
from .outputs import Outputs

ENDING_SIGNALS = (signal.SIGTERM, signal.SIGHUP)


def pytest_addoption(parser: pytest.Parser) -> None:
    options.add(parser.getgroup("gpuconform", "hardware conformance").addoption)


def _runs_suites(config: pytest.Config) -> bool:
    if config.option.help or config.option.version or config.option.markers:
        return False
    paths = [(config.invocation_params.dir / a.partition("::")[0]).resolve() for a in config.args]
    return any(path.is_relative_to(SUITES) or SUITES.is_relative_to(path) for path in paths)


@pytest.hookimpl(tryfirst=True)  # before pytest-html and junitxml read their options
def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "proves: the need that a check proves, and where it runs")
    try:
        if shared := getattr(config, "workerinput", {}).get("gpuconform"):
            setup = serial.load(Setup, shared["setup"])
            _end_on_signals(config)
            _register(
                config, setup, Path(shared["scratch"]), serial.load(Earlier, shared["earlier"])
            )
        elif not hasattr(config, "workerinput") and _runs_suites(config):
            _start(config)
    except OutputError as error:
        pytest.exit(f"gpuconform: {error}", OUTPUT_ERROR)
    except InputError as error:
        raise pytest.UsageError(str(error)) from None


def _start(config: pytest.Config) -> None:
    started = time.monotonic()
    wanted = options.read(config)
    scratch = folders.new_scratch()
    config.add_cleanup(functools.partial(shutil.rmtree, scratch, ignore_errors=True))
    config.option.basetemp = config.option.basetemp or scratch / "pytest"  # xdist would leave one
    _end_on_signals(config)
    try:
        setup = options.settle(wanted, scratch)
    except KeyboardInterrupt:
        if not wanted.earlier:
            Outputs(
                config, wanted, Setup(Machine(), (), (), wanted.depth), scratch
            ).mark_unfinished()
        raise
    prober = _register(config, setup, scratch, wanted.earlier or Earlier())
    if not config.option.collectonly:
        controller = Controller(config, wanted, setup, prober, started)
        config.pluginmanager.register(controller, "gpuconform-controller")


def _interrupt(number: int, frame: object) -> None:
    """Once only: a closing terminal sends SIGHUP twice, and the report is still to be written."""
    for each in ENDING_SIGNALS:
        signal.signal(each, lambda number, frame: None)
    raise KeyboardInterrupt


def _end_on_signals(config: pytest.Config) -> None:
    with contextlib.suppress(ValueError):  # not the main thread
        for number in ENDING_SIGNALS:
            if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
                previous = signal.signal(number, _interrupt)
                config.add_cleanup(functools.partial(_restore, number, previous))


def _restore(number: int, handler: Any) -> None:
    signal.signal(number, handler)


def _register(config: pytest.Config, setup: Setup, scratch: Path, earlier: Earlier) -> Prober:
    prober = Prober(setup.machine, setup.depth, scratch, config.option.probe_timeout)
    config.add_cleanup(prober.close)
    config.pluginmanager.register(Collector(setup), "gpuconform-collector")
    config.pluginmanager.register(Executor(setup, prober, earlier.entries), "gpuconform-executor")
    return prober
