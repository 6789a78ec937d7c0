"""Prints docs/untested.md."""

from collections import defaultdict

from ..rules import engines, needs
from ..rules.profiles import NAMES

HEAD = """\
# Flags that no check proves

These stay `untested` on any machine, wherever the engine's release and the GPU lead to the kernels
below. They can still be shown to fail. An e4m3 KV cache is `untested` too below sm_89, where
Triton cannot read one.

This page is generated from the rules.
"""


def render() -> str:
    flags: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for engine in map(engines.engine, NAMES):
        chosen = {(entry.part, name) for entry in engine.automatic for name in entry.order}
        for path in engine.path:
            names = [f"`{flag}`" for flag in path.flags]
            names += [f"`defaults`, where it takes {path.name}"] * (
                (path.part, path.name) in chosen
            )
            for name in (need for need in path.needs if needs.describe(need).no_suite):
                flags[name][engine.title] += names
    parts = [HEAD]
    for name, by_engine in sorted(flags.items()):
        need = needs.describe(name)
        rows = [f"- {title}: {'; '.join(dict.fromkeys(own))}\n" for title, own in by_engine.items()]
        parts.append(f"## Those that need {need.title}\n\n{need.no_suite}\n\n{''.join(rows)}")
    return "\n".join(parts)


if __name__ == "__main__":
    print(render(), end="")
