"""The process that judges: it gathers every check, writes the reports and sets the exit code."""

import dataclasses
import functools
from collections.abc import Generator
from typing import Any

import pytest
from xdist.scheduler import LoadScopeScheduling

from .. import collectors, comparison, privacy, serial
from ..model import Check, Collected, Depth, Evidence, Finding, Fix, Outcome, Report, Setup
from ..prober import Prober
from ..render import page, terminal
from ..report import Results, exit_code
from .collection import check_id, scope_of
from .options import Wanted
from .outputs import Outputs
from .progress import Progress


class Scheduler(LoadScopeScheduling):  # type: ignore[misc]
    def _split_scope(self, nodeid: str) -> str:
        return scope_of(nodeid)


class Controller:
    def __init__(
        self, config: pytest.Config, wanted: Wanted, setup: Setup, prober: Prober, started: float
    ) -> None:
        self.config = config
        self.wanted = wanted
        self.prober = prober
        self.results = Results(setup, started)
        self.report: Report | None = None  # as the files have it
        self._whole: Report | None = None  # with its paths, so that commands can be pasted
        self._finished = 0
        self._has_lost_worker = self._has_other_failure = False
        self._outputs = Outputs(config, wanted, setup, prober.scratch)
        self._outputs.mark_unfinished()
        self._progress = Progress()
        config.add_cleanup(self._progress.close)

    def pytest_report_header(self) -> list[str]:
        setup = self.results.setup
        targets = ", ".join(target.id for target in setup.targets)
        return [f"gpuconform: depth {setup.depth}; targets {targets}"] + [
            f"stack {stack.id}: {stack.python}" for stack in setup.stacks
        ]

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        shared = {"setup": serial.dump(self.results.setup), "scratch": str(self.prober.scratch)}
        node.workerinput["gpuconform"] = shared

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_xdist_make_scheduler(self, config: pytest.Config, log: Any) -> Scheduler:
        config.option.loadscopereorder = False  # they are in order of length, not of number
        return Scheduler(config, log)

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._progress.started(nodeid)

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        self._progress.ended(nodeid)
        self._finished += 1

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when not in ("setup", "call", "teardown"):  # xdist's word for a dead worker
            self._progress.ended(report.nodeid)
            self._has_lost_worker = True
            reason = "the pytest worker that ran this check died"
            name = check_id(report.nodeid)
            lost = Check(name, "", "", "", Evidence.HOST, Outcome.ERROR, reason=reason)
            self.results.add(lost, None)
        self._outputs.clean_logs(report)
        if not (plain := getattr(report, "gpuconform", None)):
            self._has_other_failure |= report.failed
            return
        finding = serial.load(Finding, plain["finding"]) if plain["finding"] else None
        fix = serial.load(Fix, plain["fix"]) if plain["fix"] else None
        check = self.results.add(serial.load(Check, plain["check"]), finding, fix)
        if check.outcome is Outcome.FAILED and not self.results.is_fault(check):
            report.outcome = "skipped"
            report.wasxfail = "a warning: it breaks no flag of a judged engine"

    @functools.cached_property
    def _collected(self) -> tuple[Collected, ...]:
        """The collectors take seconds, which a quick or a narrowed run should not."""
        if self.wanted.depth is Depth.QUICK or self.config.option.keyword:
            return ()
        return tuple(collectors.collect(self.results.setup, self.prober))

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any, error: object) -> None:
        """The first worker to finish leaves a core free, and the others have all their checks."""
        if not error and node.workeroutput["exitstatus"] != pytest.ExitCode.INTERRUPTED:
            _ = self._collected

    def _conclude(self, complete: bool) -> Report:
        try:
            collected = self._collected if complete else ()
        except KeyboardInterrupt:
            collected, complete = (), False
        whole = dataclasses.replace(self.results.report(complete), collected=collected)
        report = privacy.cleaned(whole, self._outputs.clean)
        earlier = self.wanted.baseline
        compared = comparison.compare(earlier, report) if earlier else None
        self._whole = dataclasses.replace(whole, baseline=compared)
        # It quotes the earlier report, which may not have been cleaned.
        baseline = compared and privacy.cleaned(compared, self._outputs.clean)
        return dataclasses.replace(report, baseline=baseline)

    @pytest.hookimpl(wrapper=True, trylast=True)  # around pytest-html's, inside the terminal's
    def pytest_sessionfinish(
        self, session: pytest.Session, exitstatus: int
    ) -> Generator[None, None, None]:
        codes = pytest.ExitCode
        ran = exitstatus in (codes.OK, codes.TESTS_FAILED, codes.NO_TESTS_COLLECTED)
        is_whole = ran and self._finished >= session.testscollected and not self._has_lost_worker
        self.report = self._conclude(is_whole)
        self._outputs.forget_metadata()
        if ran and not self._has_other_failure:
            session.exitstatus = exit_code(self.report)
        try:
            return (yield)
        finally:
            self._outputs.publish(self.report)

    def pytest_html_report_title(self, report: Any) -> None:
        report.title = "gpuconform report"

    def pytest_html_results_summary(self, prefix: list[str]) -> None:
        if self.report:
            prefix[:] = [page.render(self.report)]

    @pytest.hookimpl(tryfirst=True)
    def pytest_unconfigure(self) -> None:
        """Have the last word, after pytest's own summary."""
        if self._whole and (reporter := self.config.pluginmanager.get_plugin("terminalreporter")):
            writer, folder = self.config.get_terminal_writer(), self.wanted.report_dir
            text = terminal.render(self._whole, folder, writer.fullwidth, writer.hasmarkup)
            reporter.write(text, flush=True)
