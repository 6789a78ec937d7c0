"""Compiled extensions: whether they link and load, and which libraries a process really gets."""

from __future__ import annotations

import contextlib
import ctypes
import glob
import importlib.util
import os
import re
import shutil
import subprocess
from collections.abc import Iterable
from importlib.machinery import EXTENSION_SUFFIXES

import torch

from ..runtime.probe import Place, Skip
from ..runtime.results import GpuCode, Libraries, Linked, Links, Loaded
from . import fatbin

DRIVER_LIBRARIES = ("libcuda.so.1", "libnvidia-ml.so.1")
DRIVER_SYMBOL = re.compile(r"(cu|nvml)[A-Z]")
WATCHED = ("libcuda", "libcudart", "libcublas", "libcublasLt", "libnccl")


def _find(patterns: Iterable[str]) -> dict[str, str]:
    """Files such as `vllm/_C.*so`, by their name in the package. Nothing is imported."""
    found = {}
    for pattern in patterns:
        package, _, rest = pattern.partition("/")
        spec = importlib.util.find_spec(package)
        for folder in (spec and spec.submodule_search_locations) or []:
            for path in glob.glob(os.path.join(glob.escape(folder), rest), recursive=True):
                is_tagged = ".cpython-" in os.path.basename(
                    path
                )  # a wheel may hold several Pythons'
                if not is_tagged or path.endswith(EXTENSION_SUFFIXES[0]):
                    found[f"{package}/{os.path.relpath(path, folder)}"] = path
    return dict(sorted(found.items()))


def _files(patterns: list[str], but: Iterable[str] = ()) -> dict[str, str]:
    others = _find(but)
    if found := {name: path for name, path in _find(patterns).items() if name not in others}:
        return found
    raise Skip(
        f"this install has no {'further ' if others else ''}{' or '.join(dict.fromkeys(patterns))}"
    )


def _mapped() -> list[str]:
    with open("/proc/self/maps") as maps:
        return list(dict.fromkeys(re.findall(r" (/.*\.so[.\d]*)$", maps.read(), re.M)))


def _search_path() -> str:
    """Where the libraries are that an engine has loaded by the time it imports an extension."""
    loaded = [os.path.dirname(path) for path in _mapped() if "/site-packages/" in path]
    shipped = _find(["torch/lib", "nvidia/*/lib", "tvm_ffi/lib"]).values()
    folders = [*loaded, *shipped, os.environ.get("LD_LIBRARY_PATH", "")]
    return os.pathsep.join(filter(None, dict.fromkeys(folders)))


def _unresolved(path: str) -> Linked:
    env = {**os.environ, "LD_LIBRARY_PATH": _search_path(), "LC_ALL": "C"}
    done = subprocess.run(["ldd", "-r", path], capture_output=True, text=True, env=env)
    text = done.stdout + done.stderr
    problems = [] if "=>" in text or not done.returncode else ["invalid ELF header"]
    missing = set(re.findall(r"(\S+) => not found", text)).difference(DRIVER_LIBRARIES)
    problems += [f"{name}: cannot open shared object file" for name in sorted(missing)]
    problems += re.findall(r"version `[^']+' not found", text)
    # Python's own symbols, and any that torch made global, are in this process.
    process = ctypes.CDLL(None)
    for symbol in re.findall(r"undefined symbol: ([\w.$]+)", text):
        if not DRIVER_SYMBOL.match(symbol) and not hasattr(process, symbol):
            problems.append(f"undefined symbol: {symbol}")
    return {"problems": problems[:5], "runtimes": re.findall(r"libcudart\.so\.(\d+) =>", text)}


def links(place: Place, patterns: list[str], but: list[str]) -> Links:
    """What the loader could not resolve. This needs no driver, and runs none of the code."""
    if not shutil.which("ldd"):
        raise Skip("there is no ldd")
    return {"files": {name: _unresolved(path) for name, path in _files(patterns, but).items()}}


def load(place: Place, patterns: list[str]) -> Loaded:
    files = _files(patterns)
    for path in files.values():
        ctypes.CDLL(path, os.RTLD_NOW)
    return {"loaded": len(files)}


def code(place: Place, patterns: list[str]) -> GpuCode:
    listings = {}
    for name, path in _files(patterns).items():
        try:
            listing = fatbin.listing(path)
        except fatbin.Unreadable as error:
            raise Skip(f"the GPU code in {name} could not be listed: {error}") from None
        if listing["units"]:
            listings[name] = listing
    if not listings:
        raise Skip(f"no CUDA code was found in {' or '.join(patterns)}")
    return {"files": listings}


def libraries(place: Place) -> Libraries:
    """The CUDA libraries of a process that has imported torch, and any that displace its own."""
    if not torch.version.cuda:
        raise Skip("this is no CUDA build of torch")
    with contextlib.suppress(OSError):
        ctypes.CDLL("libcuda.so.1")
    shipped = _find(["torch/lib/lib*.so*", "nvidia/*/lib/lib*.so*"]).values()
    loaded: dict[str, str] = {}
    shadowing = []
    for path in _mapped():
        name = os.path.basename(path).partition(".so")[0]
        own = {os.path.realpath(p) for p in shipped if os.path.basename(p).startswith(f"{name}.so")}
        if name in WATCHED:
            loaded[name] = ", ".join(filter(None, [loaded.get(name), path]))
            if own and path not in own:
                shadowing.append(path)
    return {"loaded": loaded, "shadowing": shadowing}
