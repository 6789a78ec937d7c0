"""Where the project's own files are, in a checkout and in an install."""

from pathlib import Path
from typing import Any

import tomli

INTERNAL = Path(__file__).resolve().parent.parent
ENGINES = INTERNAL / "engines"
PACKAGE = INTERNAL.parent
_ROOT = PACKAGE if (PACKAGE / "kernels").is_dir() else PACKAGE.parent
KERNELS = _ROOT / "kernels"
SUITES = _ROOT / "suites"


def table(name: str) -> dict[str, Any]:
    return tomli.loads((INTERNAL / name).read_text(encoding="utf-8"))
