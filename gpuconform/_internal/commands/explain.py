"""`gpuconform explain`."""

import json
import os
import shutil
import sys

from ...model import SCHEMA, Explanation
from ..core import console, serial
from ..core.errors import InputError
from ..core.redact import printable
from ..explain import judging
from ..output.explanation import as_text

explain = judging.of_stream


def read(path: str) -> Explanation:
    name = "standard input" if path == "-" else printable(path)
    try:
        if path == "-":
            return explain(sys.stdin.buffer)
        with open(os.path.expanduser(path), "rb") as stream:
            return explain(stream)
    except OSError as error:
        raise InputError(f"{name}: {error.strerror}") from None
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def main(path: str, as_json: bool) -> int:
    console.escape_what_it_cannot_encode()  # programs call this without the command line
    result = read(path)
    if as_json:
        print(json.dumps({"schema": SCHEMA, **serial.dump(result)}, indent=1))
    else:
        print(as_text(result, min(shutil.get_terminal_size().columns, 120)))
    return 0
