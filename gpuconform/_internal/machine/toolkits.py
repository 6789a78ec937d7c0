"""Finding CUDA toolkits: the one that flashinfer will use, and the others on the machine."""

import glob
import os
import re
import shutil
from collections.abc import Mapping

from ...model import SET_BY, Toolkit
from .host import output_of

DEFAULT_HOME = "/usr/local/cuda"
USUAL_HOMES = ("/usr/local/cuda*", "/opt/cuda*")


def at(home: str, chosen_by: str, nvcc: str | None = None) -> Toolkit:
    nvcc = nvcc or os.path.join(home, "bin", "nvcc")
    version = re.search(r", V(\d+(?:\.\d+)+)", output_of(nvcc, "--version") or "")
    return Toolkit(home, nvcc, chosen_by, version[1] if version else None)


def _home_of(nvcc: str) -> str:
    """Two folders up, with no link followed. A wrapper in /usr/local/bin gives /usr/local."""
    return os.path.dirname(os.path.dirname(nvcc))


def behind(nvcc: str) -> str:
    """The folder of the nvcc that a link or a wrapper leads to, as that one tells it."""
    plan = output_of(os.path.realpath(nvcc), "--dryrun", "-E", "-x", "cu", "-", with_errors=True)
    here = re.search(r"^#\$ _HERE_=(.+)", plan or "", re.MULTILINE)
    return os.path.dirname(here[1]) if here else ""


def in_use(env: Mapping[str, str]) -> Toolkit:
    """The search that flashinfer, tvm-ffi and torch all make."""
    variable = next((name for name in ("CUDA_HOME", "CUDA_PATH") if env.get(name)), None)
    if variable:
        home, chosen_by = env[variable], f"{SET_BY}{variable}"
    elif nvcc := shutil.which("nvcc", path=env.get("PATH")):
        home, chosen_by = _home_of(nvcc), "first on PATH"
    else:
        home, chosen_by = DEFAULT_HOME, "the default: CUDA_HOME is unset and PATH has no nvcc"
    if override := env.get("FLASHINFER_NVCC"):
        return at(home, f"{SET_BY}FLASHINFER_NVCC", override)
    return at(home, chosen_by)


def others(env: Mapping[str, str], used: Toolkit) -> tuple[Toolkit, ...]:
    """Toolkits that another shell or service could pick up instead."""
    on_path = [os.path.join(folder, "nvcc") for folder in os.get_exec_path(env)]
    homes = [_home_of(nvcc) for nvcc in on_path if os.path.isabs(nvcc) and os.path.exists(nvcc)]
    homes += [home for pattern in USUAL_HOMES for home in sorted(glob.glob(pattern))]
    seen, found = {os.path.realpath(used.home)}, []
    for home in homes:
        if os.path.realpath(home) not in seen and os.path.exists(f"{home}/bin/nvcc"):
            seen.add(os.path.realpath(home))
            found.append(at(home, "also on this machine, and not in use"))
    return tuple(found)


def selecting(toolkit: Toolkit) -> dict[str, str]:
    """The variables that make every JIT use this toolkit."""
    return {"CUDA_HOME": toolkit.home, "FLASHINFER_NVCC": toolkit.nvcc}
