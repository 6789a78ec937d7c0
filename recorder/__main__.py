"""`python -m recorder vllm==0.36.0`: record a release, and show that the record is its parser's."""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from gpuconform._internal.core.resources import ENGINES
from gpuconform._internal.rules import profiles
from gpuconform._internal.rules.records import Facts, Record

from . import asking, package, source, store
from .package import Package


def combined(release: Package, answer: Facts) -> Facts:
    """The engine's own answer, and its source for the rest."""
    facts = source.read(release)
    # Where a method's module did not import, its source still states the floor.
    stated, asked = facts.get("quantisation", {}), answer.get("quantisation", {})
    floors = {"quantisation": {m: asked[m] or stated.get(m, 0) for m in asked}} if asked else {}
    return {**facts, **Record.of_answer(answer).facts, **floors}


def disagreements(record: Facts, answer: Facts) -> Iterator[str]:
    for kind, said in answer.items():
        kept = record.get(kind, {})
        for name in sorted({*kept, *said}):
            no_floor_given = kind == "quantisation" and said.get(name) == 0 and name in kept
            if kept.get(name) != said.get(name) and not no_floor_given:
                yield f"{kind} {name}: recorded as {kept.get(name)}, and it says {said.get(name)}"


def _answer(release: Package, stack: Path, home: Path) -> Facts:
    if not profiles.contents(release.engine).has_parser:
        return {}
    try:
        return asking.ask(release, stack, home)
    except asking.NoAnswer as error:
        print(f"Its parser did not run, so its source is read:\n{error}", file=sys.stderr)
        return {}


def save(release: Package, answer: Facts, folder: Path, check_only: bool) -> bool:
    """Whether the file, read back as `plan` reads it, agrees with the engine's answer."""
    file, name = folder / release.engine / "releases.json", f"{release.engine} {release.version}"
    if not check_only:
        store.write(file, store.read(file) | {release.version: combined(release, answer)})
    record = store.read(file).get(release.version, {})
    wrong = list(disagreements(record, answer or source.read(release)))
    witness = f"its own parser ({len(answer['option'])} options)" if answer else "its source"
    print(
        f"{name}: the record {'differs from' if wrong else 'agrees with'} {witness}",
        *wrong,
        sep="\n  ",
    )
    return not wrong


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m recorder", description=__doc__)
    parser.add_argument("releases", nargs="+", metavar="NAME==VERSION", help="or a wheel's path")
    parser.add_argument("--check", action="store_true", help="compare only, and write nothing")
    parser.add_argument("--into", type=Path, default=ENGINES, metavar="DIR")
    given, agreed = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as shared:
        for wanted in given.releases:
            with tempfile.TemporaryDirectory(dir=shared) as name:
                own = Path(name)
                try:
                    wheel = (
                        Path(wanted) if wanted.endswith(".whl") else package.download(wanted, own)
                    )
                    release = package.unpack(wheel, own / "unpacked")
                    answer = _answer(release, Path(shared, "stack"), own)
                    agreed.append(save(release, answer, given.into, given.check))
                except (OSError, LookupError, subprocess.SubprocessError) as error:
                    parser.exit(1, f"{wanted}: {type(error).__name__}: {error}\n")
    return int(not all(agreed))


if __name__ == "__main__":
    sys.exit(main())
