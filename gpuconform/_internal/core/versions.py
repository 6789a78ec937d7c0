"""Comparing versions."""

from __future__ import annotations

import functools

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version


@functools.cache
def within(value: str, bounds: str) -> bool:
    """Whether a version or a capability is in a range. A pre-release counts as its release.

    So does a post-release, unless a bound is one.
    """
    version = Version(value)
    post = f".post{version.post}" if version.post and ".post" in bounds else ""
    return SpecifierSet(bounds).contains(version.base_version + post)


def is_version(version: str) -> bool:
    try:
        Version(version)
    except InvalidVersion:
        return False
    return True
