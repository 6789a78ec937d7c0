"""Run by an engine's Python, as `ask.py ENGINE FILE`: saves what the engine says that it has."""

import importlib
import json
import runpy
import sys
from pathlib import Path

if __name__ == "__main__":
    engine, answer = sys.argv[1:]
    sys.path.pop(0)  # or this folder's modules would shadow the engine's
    runpy.run_path(str(Path(__file__).parent.parent / "kernels" / "__main__.py"))
    facts, adapter = (
        importlib.import_module(f"_gpuconform_kernels.engines.{name}") for name in ("facts", engine)
    )
    Path(answer).write_text(json.dumps(facts.of_engine(adapter)))
