import sys

from .cli import _program

sys.exit(_program())
