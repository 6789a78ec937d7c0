"""The parser of every command, with pytest's exit code for a usage error."""

import argparse
from typing import NoReturn

USAGE_ERROR = 4  # pytest's


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(USAGE_ERROR, f"{self.format_usage()}{self.prog}: error: {message}\n")
