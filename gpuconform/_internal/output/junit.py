"""junit.xml. It has a failure exactly when the run has."""

import re
from xml.etree import ElementTree

from ...model import Check, Outcome, Report, Severity
from ..core.outcome import has_failed
from . import changes, view

NOT_XML = re.compile("[^\t\n\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")
Case = tuple[str, str, float, str, str, str]  # class, name, seconds, tag, message, text


def _case(report: Report, check: Check) -> Case:
    path, _, name = check.id.partition("::")
    finding = next((f for f in report.findings if f.id == check.finding), None)
    tag, message, text = "skipped", f"{check.outcome}: {check.reason}", ""
    if check.outcome is Outcome.PASSED:
        tag = ""
    elif check.outcome is Outcome.ERROR and not report.baseline:
        tag = "error"
    elif check.outcome is Outcome.FAILED and finding:
        is_failure = finding.severity is Severity.FAULT and not report.baseline
        tag, message = "failure" if is_failure else tag, f"{finding.severity}: {finding.title}"
        parts = (check.reason, finding.cause, finding.fix, finding.command, check.repeat)
        text = "\n".join(filter(None, parts))
    return path.removesuffix(".py").replace("/", "."), name, check.seconds, tag, message, text


def render(report: Report) -> str:
    cases = [_case(report, check) for check in report.checks]
    if comparison := report.baseline:
        tag = "failure" if comparison.regressions else ""
        words = changes.headline(comparison), changes.as_text(comparison)
        cases.append(("gpuconform", "no_regression", 0, tag, *words))
    if not report.complete:
        cases.append(("gpuconform", "complete", 0, "error", "The run was cut short.", ""))
    if has_failed(report) and not {case[3] for case in cases} & {"failure", "error"}:
        cases.append(("gpuconform", "no_fault", 0, "failure", view.headline(report), ""))
    root, tags = ElementTree.Element("testsuites"), [case[3] for case in cases]
    counts = {"failures": tags.count("failure"), "errors": tags.count("error")}
    counts |= {"tests": len(tags), "skipped": tags.count("skipped")}
    about = {"name": "gpuconform", "time": str(report.seconds), "timestamp": report.created}
    suite = ElementTree.SubElement(
        root, "testsuite", about | {k: str(n) for k, n in counts.items()}
    )
    for group, name, seconds, tag, message, text in cases:
        case = ElementTree.SubElement(suite, "testcase", classname=group, name=name)
        case.set("time", str(seconds))
        if tag:
            ElementTree.SubElement(case, tag, message=message).text = text
    body = NOT_XML.sub("", ElementTree.tostring(root, encoding="unicode"))
    return f'<?xml version="1.0" encoding="utf-8"?>\n{body}\n'
