"""Where the engines' libraries keep what they compile. Workers never use these folders."""

import getpass
import os
import re
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass

from ...model import Setup, Stack
from ..rules.profiles import PROFILES

FIXED_FLASHINFER = re.compile(r"0\.(1|2\.[0-4])\b")  # these have no variable for it
VARIABLES = (
    *(name for profile in PROFILES.values() for name in profile.variables.caches),
    *("FLASHINFER_WORKSPACE_BASE", "TRITON_CACHE_DIR", "TRITON_HOME", "TORCHINDUCTOR_CACHE_DIR"),
    *("TVM_FFI_CACHE_DIR", "XDG_CACHE_HOME", "HOME"),
)
BATONS = ("*/cached_ops/*/lock",)
LOCKS = ("*/*/cached_ops/tmp/*.lock", "*/cached_ops/tmp/*.lock", "*/cached_ops/*.lock")


@dataclass(frozen=True)
class Cache:
    name: str  # as in the `cache` of a need
    owner: str
    folder: str
    variable: str  # which moves it
    is_certain: bool = False  # a launch writes here even when all is built, and fails if it cannot
    holds_code: bool = True
    locks: tuple[str, ...] = ()  # globs of files that are locked
    batons: tuple[str, ...] = ()  # globs of files that are locks by existing
    written: tuple[str, ...] = ()  # folders in it, which may already be there

    def __str__(self) -> str:
        return f"{self.owner}'s {self.folder}"


def is_cold(folder: str) -> bool:
    try:
        with os.scandir(folder) as entries:
            return next(entries, None) is None
    except OSError:
        return True


class Places:
    def __init__(self, stack: Stack, env: Mapping[str, str]) -> None:
        self.stack = stack
        self.env = env
        self.home = env.get("HOME") or os.path.expanduser("~")

    def at(self, variable: str, otherwise: str, *below: str, expands: bool = False) -> str:
        """`expands` is for a variable whose reader takes `~` for the home folder."""
        base = self.env.get(variable) or os.path.join(self.home, otherwise)
        if expands and re.match("~(/|$)", base):
            base = self.home + base[1:]
        return os.path.abspath(os.path.join(base, *below))

    def flashinfer(self, base: str = "") -> list[Cache]:
        """It opens a log there when it is imported. Old releases build through torch."""
        if "flashinfer" not in self.stack.modules:
            return []
        version = self.stack.packages.get("flashinfer-python", "")
        variable = "" if FIXED_FLASHINFER.match(version) else "FLASHINFER_WORKSPACE_BASE"
        folder = self.at(variable, base, ".cache/flashinfer")
        how = (True, True, LOCKS, BATONS, (version,))
        return [Cache("flashinfer", "flashinfer", folder, variable, *how)]

    def triton(self, folder: str = "", is_sure: bool = True) -> Cache:
        folder = self.at("TRITON_CACHE_DIR", folder or self.at("TRITON_HOME", "", ".triton/cache"))
        return Cache("triton", "Triton", folder, "TRITON_CACHE_DIR", is_sure and is_cold(folder))

    def inductor(self, folder: str = "") -> Cache:
        default = os.path.join(tempfile.gettempdir(), f"torchinductor_{user()}")
        folder = self.at("TORCHINDUCTOR_CACHE_DIR", folder or default)
        return Cache("compile", "Inductor", folder, "TORCHINDUCTOR_CACHE_DIR", is_cold(folder))

    def tvm_ffi(self) -> Cache:
        folder = self.at("TVM_FFI_CACHE_DIR", ".cache/tvm-ffi", expands=True)
        return Cache("jit", "tvm-ffi", folder, "TVM_FFI_CACHE_DIR", True, locks=("*/lock",))


def user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return f"uid_{os.getuid()}"


def environ(setup: Setup, users: Mapping[str, str]) -> dict[str, str]:
    """A launch's own variables place its caches."""
    return {**users, **(setup.launch.cache_variables if setup.launch else {})}
