"""The advisor that asks the installed engine, and so outranks the tables."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass

from ...model import HOST, Stack
from ..launch import settings
from ..launch.command import Command
from ..launch.request import Request, why_unchecked
from ..planning.advice import Advisor
from ..planning.tables import Tables
from ..rules.profiles import contents
from ..rules.records import Record
from ..rules.releases import releases_in
from .prober import Prober


@dataclass(frozen=True)
class InstalledEngine(Tables):
    """Its own parser and registries take the place of its release's record."""

    own: Record
    source = "engine"

    def read(self, command: Command) -> settings.Settings:
        return settings.read(command, {n: r.version for n, r in self.releases.items()}, self.own)


def installed_engine(
    prober: Prober, stack: Stack, request: Request, chosen: Mapping[str, str | None]
) -> list[Advisor]:
    """Empty if it is not installed, or gives no answer. The checks then tell why."""
    name, releases = request.command.engine, releases_in(stack, request.engines(chosen))
    if not (releases[name].installed and contents(name).has_parser):
        return []
    with contextlib.closing(prober):
        reply = prober.shared(stack, HOST, f"record/{name}", HOST)
    if reply.status != "ok":
        return []
    own = Record.of_answer(reply.metrics["facts"])
    return [InstalledEngine(releases, not why_unchecked(request.command, stack), own)]
