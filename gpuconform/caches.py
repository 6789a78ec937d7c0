"""Where each engine really keeps what it compiles. Workers never use these folders."""

import getpass
import os
import re
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass

from . import engines
from .engines import Release, within
from .model import Setup, Stack

FIXED_FLASHINFER = re.compile(r"0\.(1|2\.[0-4])\b")  # these have no variable for it
EXPANDED = ("VLLM_CACHE_ROOT", "SGLANG_CACHE_DIR", "SGLANG_JIT_CACHE_DIR", "TVM_FFI_CACHE_DIR")
VARIABLES = (
    *EXPANDED,
    *("FLASHINFER_WORKSPACE_BASE", "TRITON_CACHE_DIR", "TRITON_HOME", "TORCHINDUCTOR_CACHE_DIR"),
    *("XDG_CACHE_HOME", "XINFERENCE_HOME", "HOME"),
)
BATONS = ("*/cached_ops/*/lock",)
LOCKS = ("*/*/cached_ops/tmp/*.lock", "*/cached_ops/tmp/*.lock", "*/cached_ops/*.lock")
SGLANG_LOCKS = ("*/.lock", "*/*/.lock", "*/*/*/.lock")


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


def _is_cold(folder: str) -> bool:
    try:
        with os.scandir(folder) as entries:
            return next(entries, None) is None
    except OSError:
        return True


class _Places:
    def __init__(self, stack: Stack, env: Mapping[str, str]) -> None:
        self.stack = stack
        self.env = env
        self.home = env.get("HOME") or os.path.expanduser("~")

    def at(self, variable: str, otherwise: str, *below: str) -> str:
        base = self.env.get(variable) or os.path.join(self.home, otherwise)
        if variable in EXPANDED and re.match("~(/|$)", base):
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
        return Cache("triton", "Triton", folder, "TRITON_CACHE_DIR", is_sure and _is_cold(folder))

    def inductor(self, folder: str = "") -> Cache:
        default = os.path.join(tempfile.gettempdir(), f"torchinductor_{user()}")
        folder = self.at("TORCHINDUCTOR_CACHE_DIR", folder or default)
        return Cache("compile", "Inductor", folder, "TORCHINDUCTOR_CACHE_DIR", _is_cold(folder))

    def vllm(self, version: str) -> list[Cache]:
        """When it compiles, it moves Triton's and Inductor's caches under its own."""
        root = self.at("VLLM_CACHE_ROOT", self.at("XDG_CACHE_HOME", ".cache", "vllm"))
        own = Cache("compile", "vLLM", root, "VLLM_CACHE_ROOT", _is_cold(root))
        compiles = within(version, ">=0.8")
        return [*self.flashinfer(), self.triton(is_sure=False), *([own] if compiles else [])]

    def sglang(self, version: str) -> list[Cache]:
        if within(version, "<0.5.18"):
            built = [self._tvm_ffi()] if within(version, ">=0.5.9") else []
            return [*self.flashinfer(), self.triton(), self.inductor(), *built]
        # Its import moves the libraries' caches under its own, but for that of its JIT.
        base = self.at("SGLANG_CACHE_DIR", ".cache/sglang")
        jit = self.at("SGLANG_JIT_CACHE_DIR", ".cache/sglang/jit")
        own = Cache("jit", "SGLang", jit, "SGLANG_JIT_CACHE_DIR", _is_cold(jit), locks=SGLANG_LOCKS)
        libraries = (self.triton(f"{base}/triton"), self.inductor(f"{base}/inductor"))
        home = Cache("home", "SGLang", base, "SGLANG_CACHE_DIR", False, False)
        return [*self.flashinfer(base), *libraries, own, home]

    def _tvm_ffi(self) -> Cache:
        folder = self.at("TVM_FFI_CACHE_DIR", ".cache/tvm-ffi")
        return Cache("jit", "tvm-ffi", folder, "TVM_FFI_CACHE_DIR", True, locks=("*/lock",))

    def freetoken(self, version: str) -> list[Cache]:
        return [*self.flashinfer(), self.triton(), self._tvm_ffi()]

    def xinference(self, version: str) -> list[Cache]:
        folder = self.at("XINFERENCE_HOME", ".xinference")
        return [Cache("home", "Xinference", folder, "XINFERENCE_HOME", _is_cold(folder), False)]


def user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return f"uid_{os.getuid()}"


def of(release: Release, stack: Stack, env: Mapping[str, str]) -> list[Cache]:
    found: list[Cache] = getattr(_Places(stack, env), release.engine.name)(release.version)
    return found


def judged(setup: Setup, stack: Stack) -> list[Release]:
    """The judged engines, and those installed beside a judged Xinference."""
    releases = engines.releases(stack, setup.engines)
    has_launcher = releases["xinference"].judged
    return [r for r in releases.values() if r.judged or (has_launcher and r.installed)]


def environ(setup: Setup, users: Mapping[str, str]) -> dict[str, str]:
    """A launch's own variables place its caches."""
    return {**users, **(setup.launch.cache_variables if setup.launch else {})}
