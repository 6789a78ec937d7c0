"""What the checks mean for each engine and flag. Pure functions."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from . import architectures, engines, needs
from .engines import Release
from .model import Check, Evidence, Finding, Grade, Launch, Outcome, Setup, Severity, Verdict
from .needs import BROKEN, Ledger, Standing
from .routes import Choice as Choice
from .routes import Router
from .routes import RuledOut as RuledOut
from .wording import explain

DEFAULTS = "defaults"
HEAD_DIM = 128
EVERY_ENGINE_NEEDS = (
    "cuda.driver",
    "cuda.version",
    "torch.import",
    "torch.architecture",
    "cuda.launch",
    "gemm.plain/{dtype}",
    "own.server",
    "own.package",
    "own.parser",
    "own.cache/home",
    "own.warm_cache/home",
    "caches.stuck",
)
# Flags, or a launch's plan, can say which GPUs to use and how much of them.
DEFAULTS_NEED = ("machine.free", "machine.alike")


@dataclass(frozen=True)
class Assessment:
    standings: list[Standing]
    fallbacks: list[str]
    left_out: list[str]  # needs with no suite, of parts that another flag turns off


def _has_answered(check: Check) -> bool:
    return check.outcome in (Outcome.PASSED, Outcome.FAILED) and "refused" in check.metrics


def _worst(standings: Iterable[Standing]) -> Grade:
    return min((s.grade for s in standings), key=lambda grade: grade.rank, default=Grade.WORKS)


def _agreed(release: Release, below: Assessment, above: Assessment) -> Assessment:
    """For a release between two records, only what both of them say holds."""
    grades = {_worst(found.standings) for found in (below, above)}
    if below == above or grades == {Grade.UNSUPPORTED}:
        return below
    both = [*below.standings, *above.standings]
    if grades == {Grade.FAILS}:
        return Assessment(both, [], [])
    checks = tuple(check for standing in both for check in standing.checks)
    note = f"{' and '.join(near.rules_of for near in release.neighbours)} differ here"
    return Assessment([Standing(Grade.UNTESTED, release.title, note, checks)], [], [])


class Judge(Router):
    """Verdicts for one stack on one column."""

    def __init__(
        self, ledger: Ledger, releases: Mapping[str, Release], launch: Launch | None = None
    ) -> None:
        super().__init__(ledger, launch)
        self.releases = releases

    def _answers(self, release: Release) -> list[Check]:
        """The installed engine's, also where it differs from its record and so failed the check."""
        return [c for c in self.ledger.checks(f"{release.engine.name}.word") if _has_answered(c)]

    def _standing_of(self, release: Release, error: RuledOut) -> Standing:
        """The tables condemn only where they are sure, and the installed engine does not differ."""
        flag = release.engine.spell(error.flag, release.version)
        for check in self._answers(release):
            here = check.metrics.get("accepted_on", {}).get(str(self.capability), ())
            if flag in (check.metrics.get("accepted", ()) if error.by_name else here):
                note = "the installed engine accepts it, and its record does not"
                return Standing(Grade.UNTESTED, flag, note, (check,))
        if error.by_name and release.is_outside:
            note = f"{release.rules_of}, the nearest recorded release, does not have it"
            return Standing(Grade.UNTESTED, flag or "this flag", note)
        return Standing(Grade.UNSUPPORTED, "", str(error))

    def _refusals(self, release: Release, flags: Sequence[str]) -> list[Standing]:
        """The engine's own refusals, which outrank every rule and probe."""
        found = []
        for check in self._answers(release):
            here = check.metrics["refused_on"].get(str(self.capability), {})
            for flag in (release.engine.spell(flag, release.version) for flag in flags):
                if why := check.metrics["refused"].get(flag) or here.get(flag):
                    note = f"{release.engine.title} itself refuses this: {why}"
                    found.append(Standing(Grade.UNSUPPORTED, "", note, (check,)))
        return found

    def _lacking(self, release: Release, choices: list[Choice]) -> list[Standing]:
        """Stand-ins would pass without these packages."""
        return [
            Standing(
                Grade.UNSUPPORTED,
                "",
                f"{release.engine.title} needs {path.module} here, which is not installed. "
                f"Use {path.instead}, or install it.",
            )
            for path in (choice.path for choice in choices)
            if release.installed and path.module and path.module not in self.ledger.stack.modules
        ]

    def assess(self, release: Release, flags: Sequence[str]) -> Assessment:
        found, *above = (self._assess_for_cuda(near, flags) for near in release.neighbours)
        found = _agreed(release, found, *above) if above else found
        if not (self.ledger.stack.torch_hip or self.ledger.column.targets[0].gfx):
            return found
        # What failed there is broken for any engine. No other conclusion carries over.
        kept = [s for s in found.standings if s.grade not in (Grade.UNSUPPORTED, Grade.UNTESTED)]
        rules = Standing(Grade.UNTESTED, release.engine.title, "its rules are for CUDA, not HIP")
        return Assessment([*kept, rules], [], [])

    def _assess_for_cuda(self, release: Release, flags: Sequence[str]) -> Assessment:
        refusals = self._refusals(release, flags)
        if release.judged and release.is_older:
            values: dict[str, object] = {"engine": release.engine.name, "dtype": "float16"}
            unknown = Standing(Grade.UNTESTED, release.title, "older than every recorded release")
            common = self._standings(EVERY_ENGINE_NEEDS, values)
            return Assessment([*refusals, *common, unknown], [], [])
        try:
            own, inherited = self.route(release, flags)
        except RuledOut as ruled_out:
            return Assessment([self._standing_of(release, ruled_out), *refusals], [], [])
        if refusals:
            return Assessment(refusals, [], [])
        choices = own + inherited
        if lacking := self._lacking(release, choices):
            return Assessment(lacking, [], [])
        native = "bfloat16" if (self.capability or 99) >= architectures.BFLOAT16 else "float16"
        dtype = next((choice.path.dtype for choice in choices if choice.path.dtype), native)
        head_dim = self.launch.shapes.head_dim if self.launch and self.launch.shapes else HEAD_DIM
        values = {"engine": release.engine.name, "dtype": dtype, "head_dim": head_dim}
        fallbacks = [c.path.name for c in (own if flags else choices) if c.is_fallback]
        if not release.judged:
            shared = [need for need in EVERY_ENGINE_NEEDS if needs.describe(need).machine]
            unknown = Standing(Grade.UNTESTED, release.engine.title, "not judged on this stack")
            return Assessment([*self._standings(shared, values), unknown], [], [])

        result = Assessment(self._standings(EVERY_ENGINE_NEEDS, values), fallbacks, [])
        if not (flags or self.launch):
            result.standings.extend(self._standings(DEFAULTS_NEED, values))
        for choice in choices:
            optional = bool(flags) and not self.launch and choice in inherited
            optional &= choice.path.part in release.engine.optional
            for standing in self._standings(choice.path.needs, values):
                if optional and not standing.has_suite:
                    result.left_out.append(standing.title)
                else:
                    result.standings.append(standing)
        self._follow_inner(release, choices, result)
        if result.left_out or not release.installed:
            result.standings.append(Standing(Grade.LIKELY, ""))
        return result

    def _follow_inner(self, outer: Release, choices: list[Choice], result: Assessment) -> None:
        inner = [choice.path.inner for choice in choices if choice.path.inner]
        if not inner:
            return
        release = self.releases[inner[0][0]]
        for path in outer.refusals_of(release):
            note = f"It cannot start {release.title}. Use {path.instead}"
            result.standings.append(Standing(Grade.UNSUPPORTED, "", note))
        # An installed launcher with no engine beside it will fetch one, with a stack of its own.
        judged = release.judged or release.installed or not outer.installed
        flags = [flag for _, *own_flags in inner for flag in own_flags]
        flags += self.launch.flags if self.launch else ()
        followed = self.assess(dataclasses.replace(release, judged=judged), flags)
        result.standings.extend(followed.standings)
        result.fallbacks.extend(followed.fallbacks)
        result.left_out.extend(followed.left_out)

    def _standings(self, templates: Iterable[str], values: Mapping[str, object]) -> list[Standing]:
        return [s for template in templates for s in self.ledger.standings(template, values)]

    def verdict(self, release: Release, flag: str, complete: bool) -> Verdict:
        found = self.assess(release, [] if flag == DEFAULTS else [flag])
        return self.conclude(release, flag, found, complete)

    def conclude(self, release: Release, flag: str, found: Assessment, complete: bool) -> Verdict:
        standings = found.standings
        checks = list({check.id: check for s in standings for check in s.checks}.values())
        if not any(c.evidence is Evidence.DEVICE and c.outcome is Outcome.PASSED for c in checks):
            standings.append(Standing(Grade.UNTESTED, "", "not run on a GPU"))
        if not complete:
            standings.append(Standing(Grade.UNTESTED, "the run", "interrupted"))
        grade = _worst(standings)
        failing = [s for s in standings if s.grade is grade is Grade.FAILS]
        causes = [c.finding for s in failing for c in s.checks if c.finding and c.outcome in BROKEN]
        return Verdict(
            engine=release.engine.name,
            version=release.version,
            installed=release.installed,
            judged=release.judged,
            stack=self.ledger.stack.id,
            target=self.ledger.column.id,
            flag=release.engine.spell(flag, release.version),
            verdict=grade,
            reason=explain(grade, standings, checks, found.left_out),
            fallback=", ".join(dict.fromkeys(found.fallbacks)) or None,
            note=release.note,
            checks=tuple(check.id for check in checks),
            findings=tuple(dict.fromkeys(causes)),
        )


def judge(setup: Setup, checks: Sequence[Check], complete: bool = True) -> list[Verdict]:
    verdicts = []
    for stack in setup.stacks:
        releases = engines.releases(stack, setup.engines)
        for column in needs.columns(setup.targets):
            bench = Judge(Ledger(stack, column, setup.targets, checks), releases)
            for release in releases.values():
                for flag in (DEFAULTS, *release.engine.flags(release.version)):
                    verdicts.append(bench.verdict(release, flag, complete))
    return verdicts


def _always_a_fault(check: Check) -> bool:
    is_ours = check.need.partition(".")[0] not in engines.NAMES
    interpreted_wrongly = check.evidence is Evidence.INTERPRETED and check.outcome is Outcome.FAILED
    return (is_ours and interpreted_wrongly) or needs.describe(check.need).essential


def weigh(
    findings: Iterable[Finding], checks: Sequence[Check], verdicts: Sequence[Verdict]
) -> list[Finding]:
    """Give each finding its severity, faults first. A fault breaks one of these verdicts."""
    faults = {finding for verdict in verdicts for finding in verdict.findings}
    faults |= {c.finding for c in checks if c.finding and _always_a_fault(c)}
    weighed = [
        dataclasses.replace(f, severity=Severity.FAULT if f.id in faults else Severity.WARNING)
        for f in findings
    ]
    return sorted(weighed, key=lambda finding: finding.severity is not Severity.FAULT)
