"""A hardware conformance suite for LLM inference."""

import functools
import sys

from . import _moved

__version__ = "0.2.0"

sys.meta_path.append(_moved.Finder())
__getattr__ = functools.partial(_moved.submodule, __name__)
