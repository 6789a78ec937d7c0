"""Putting a release into its engine's file."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from packaging.version import Version

from gpuconform._internal.rules.records import Facts, expand


def read(file: Path) -> dict[str, Facts]:
    stored = json.loads(file.read_bytes()) if file.exists() else {"releases": []}
    return {release: expand(stored, release) for release in stored["releases"]}


def _changes(by_release: Mapping[str, Facts], kind: str, name: str) -> dict[str, Any]:
    changes, last = {}, None
    for release, facts in by_release.items():
        if (value := facts.get(kind, {}).get(name)) != last:
            changes[release] = last = value
    return changes


def write(file: Path, by_release: Mapping[str, Facts]) -> None:
    """A line for each fact, so that a new release's diff shows just what it changed."""
    ordered = {release: by_release[release] for release in sorted(by_release, key=Version)}
    blocks = []
    for kind in sorted({kind for facts in ordered.values() for kind in facts}):
        names = sorted({name for facts in ordered.values() for name in facts.get(kind, {})})
        lines = (f"{json.dumps(n)}: {json.dumps(_changes(ordered, kind, n))}" for n in names)
        blocks.append(f'"{kind}": {{\n' + ",\n".join(lines) + "\n}")
    head = f'{{"releases": {json.dumps([*ordered])},\n"facts": {{\n'
    file.parent.mkdir(exist_ok=True)
    file.write_text(head + ",\n".join(blocks) + "\n}}\n")
