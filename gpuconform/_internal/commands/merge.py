"""`gpuconform merge`: one page for the reports of many machines."""

import argparse
import os
import re
from collections.abc import Iterable
from pathlib import Path

from ...model import Report
from ..core import stored
from ..core.redact import redact
from ..core.wording import counted
from ..output import changes, page, publishing
from ..remote import grouping
from ..remote.grouping import Fleet, Missing

Machines = Iterable[tuple[str, Report] | Missing]
MOST_PAGE_BYTES = 20 * 10**6  # GitHub takes 25 MB


def _headline(fleet: Fleet) -> str:
    total = len(fleet.missing) + sum(len(group.machines) for group in fleet.groups)
    troubled = sum(len(group.machines) for group in fleet.groups if group.problem)
    parts = [f"{counted(total, 'machine')} in {counted(len(fleet.groups), 'group')}"]
    parts += [f"{troubled} with a fault or an unfinished run" if troubled else "no fault reported"]
    return ", ".join(parts + [f"{len(fleet.missing)} with no report"] * bool(fleet.missing)) + "."


def _page(fleet: Fleet) -> str:
    """Later groups lose their details, where the page would otherwise be too large to attach."""
    template, detailed = page.template("fleet.html"), len(fleet.groups)
    while True:
        about = {"fleet": fleet, "headline": _headline(fleet), "changes": changes}
        html = page.standalone("gpuconform fleet", template.render(**about, detailed=detailed))
        if len(html.encode(errors="replace")) <= MOST_PAGE_BYTES or not detailed:
            return html
        detailed //= 2


def publish(machines: Machines, folder: Path, keep_details: bool) -> int:
    fleet = grouping.merge(machines, keep_details)
    publishing.write(folder, {"fleet.html": _page(fleet), "fleet.json": publishing.as_json(fleet)})
    print(f"{_headline(fleet)}\nReport: {folder / 'fleet.html'}")
    return int(bool(fleet.missing) or any(group.problem for group in fleet.groups))


def main(given: argparse.Namespace) -> int:
    """A machine is named by the part of its report's path that tells it from the others."""
    folder = publishing.folder(given.report_dir)
    paths = {os.path.abspath(stored.file_of(path)): path for path in given.reports}
    stems = [re.sub(r"(/report)?\.json$", "", path) or "/" for path in paths]
    shared = os.path.commonpath([os.path.dirname(stem) for stem in stems])
    names = (redact(os.path.relpath(stem, shared)) for stem in stems)
    return publish(map(_stored, names, paths.values()), folder, given.no_redact)


def _stored(name: str, path: str) -> tuple[str, Report] | Missing:
    if os.path.isdir(path) and not os.path.exists(stored.file_of(path)):
        return Missing(name, "failed", "Its folder has no report.json.")
    return name, stored.read(path)
