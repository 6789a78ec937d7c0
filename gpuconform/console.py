"""Standard output, for commands that print users' text."""

import io
import sys


def escape_what_it_cannot_encode() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
