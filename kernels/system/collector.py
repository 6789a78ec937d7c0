"""An engine's or a library's own collect_env, whose output their bug templates ask for."""

import contextlib
import io
import runpy
import sys

from ..runtime.probe import Place
from ..runtime.results import Printed


def run(place: Place, module: str) -> Printed:
    printed = io.StringIO()
    sys.argv[1:] = []
    with contextlib.redirect_stdout(printed), contextlib.suppress(SystemExit):
        runpy.run_module(module, run_name="__main__")
    return {"text": printed.getvalue()}
