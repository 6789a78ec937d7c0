"""`gpuconform toolkit`."""

import argparse
import os
import shlex
import sys
from pathlib import Path

from ..harness import survey
from ..machine import toolkit_install


def main(given: argparse.Namespace) -> int:
    home = Path(os.path.abspath(os.path.expanduser(given.folder)))
    stack = survey.one_stack(given.python or sys.executable)
    print(f"Installing {toolkit_install.requirement(stack)} into {home}", file=sys.stderr)
    toolkit_install.make(home, stack)
    print(f"export CUDA_HOME={shlex.quote(str(home))}")
    return 0
