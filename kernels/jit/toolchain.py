"""Building the canary with nvcc directly, and what every CUDA build here shares."""

from __future__ import annotations

import ctypes
import functools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from ..runtime.probe import Place
from ..runtime.results import TestBuild


def cold_source() -> Path:
    """A copy of the canary in a new folder, whose path ninja can take whatever ours is."""
    folder = Path(tempfile.mkdtemp(prefix="canary_", dir=os.getcwd()))
    return Path(shutil.copy(Path(__file__).with_name("canary.cu"), folder))


def _run(*command: str | Path) -> None:
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", input="")
    if done.returncode:
        raise RuntimeError(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")


@functools.cache
def stand_in_for_missing_driver(place: Place) -> bool:
    """Let builds link and load on a machine with no driver. Returns whether that was needed.

    Where there is a driver, a `-lcuda` that fails is a fault, and must be seen.
    """
    if place.has_driver or not shutil.which("c++"):
        return False
    library = Path(tempfile.mkdtemp(dir=os.getcwd()), "libcuda.so")
    _run("c++", "-shared", "-x", "c++", "-", "-Wl,-soname,libcuda.so.1", "-o", library)
    search = [str(library.parent), os.environ.get("LIBRARY_PATH", "")]
    os.environ["LIBRARY_PATH"] = os.pathsep.join(filter(None, search))
    ctypes.CDLL(str(library))
    return True


def run_canary(place: Place, library: str | Path) -> TestBuild:
    """Load the built canary and, on a GPU, launch it."""
    loaded = ctypes.CDLL(str(library))
    canary = loaded.canary
    built: TestBuild = {
        "library_bytes": os.path.getsize(library),
        "finds_curand": bool(loaded.finds_curand()),
    }
    if not place.on_device:
        return built
    canary.restype = ctypes.c_char_p
    value = ctypes.c_float(1.5)
    if error := canary(place.index, ctypes.byref(value)):
        raise RuntimeError(f"CUDA error: {error.decode()}")
    return {**built, "doubled": value.value}


def cxx20(place: Place, home: str) -> TestBuild:
    """Compile, link and load C++20 device code, as SGLang and FreeToken do under every launch."""
    import torch  # noqa: F401  (as in an engine, its libcudart is already loaded)

    source = cold_source()
    unit, library = source.with_suffix(".o"), source.with_suffix(".so")
    gencode = f"-gencode=arch=compute_{place.capability},code=sm_{place.capability}"
    nvcc = os.path.join(home, "bin", "nvcc")
    _run(nvcc, "-std=c++20", "-Xcompiler=-fPIC", gencode, "-c", source, "-o", unit)
    search = (f"-L{home}/lib64", f"-L{home}/lib")
    _run(os.environ.get("CXX", "c++"), "-shared", unit, *search, "-lcudart", "-o", library)
    return {"nvcc": nvcc, **run_canary(place, library)}
