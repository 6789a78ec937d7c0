"""`gpuconform toolkit`: a working CUDA_HOME with no root, from NVIDIA's wheels or conda-forge."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from ...model import Stack
from ..core.errors import InputError
from ..core.redact import redact
from . import toolkits
from .host import output_of

# Asked for together and pinned: alone, the nvcc wheel pulls in parts of other releases.
PARTS = "nvcc,cudart,cccl,curand,cublas"
# The wheels have nvcc only from CUDA 13. These bring no gcc of their own.
CONDA_PARTS = ("cuda-nvcc-impl", "cuda-driver-dev", "libcurand-dev", "libcublas-dev")
OLDEST_CUDA = (12, 6)  # the first nvcc that takes flashinfer's options
MARKER = ".gpuconform-toolkit"


def requirement(stack: Stack) -> str:
    if not stack.torch_cuda:
        raise InputError(f"{stack.python} has no CUDA build of torch for a toolkit to match")
    release = tuple(map(int, stack.torch_cuda.split(".")[:2]))
    if release[0] < OLDEST_CUDA[0]:
        raise InputError(f"this torch is built for CUDA {stack.torch_cuda}: flashinfer needs 12")
    if release[0] < 13:
        return "cuda-version={}.{}".format(*max(release, OLDEST_CUDA))
    pinned = stack.packages.get("cuda-toolkit", "")
    version = pinned if pinned.startswith(f"{stack.torch_cuda}.") else f"{stack.torch_cuda}.*"
    return f"cuda-toolkit[{PARTS}]=={version}"


def _fetch(wanted: str, *command: str) -> None:
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", input="")
    if done.returncode:
        last = (done.stderr.strip() or done.stdout.strip()).rpartition("\n")[2]
        raise InputError(f"{wanted} could not be installed: {redact(last)}")


def _from_wheels(wanted: str, staging: Path) -> Path:
    if importlib.util.find_spec("pip"):
        command = [sys.executable, "-m", "pip", "install"]
    elif uv := shutil.which("uv"):
        command = [uv, "pip", "install", "--python", sys.executable]
    else:
        raise InputError("a toolkit is fetched with pip or uv, and neither is installed")
    _fetch(wanted, *command, "--quiet", "--target", str(staging), wanted)
    made = next(staging.glob("nvidia/cu[0-9]*/bin/nvcc")).parent.parent
    _link_libraries(made)
    _add_driver_stub(made)
    return made


def _from_conda_forge(wanted: str, staging: Path) -> Path:
    """Builds look in `include` and `lib64`, and conda-forge keeps both under `targets`."""
    conda = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
    if conda is None:
        raise InputError(
            "nvcc for CUDA 12 comes from conda-forge, and PATH has no micromamba, mamba or conda. "
            "micromamba needs no root: get it with "
            '`"${SHELL}" <(curl -L micro.mamba.pm/install.sh)`, then run this again'
        )
    made = staging / "toolkit"
    channel = ("--override-channels", "-c", "conda-forge")
    _fetch(wanted, conda, "create", "-q", "-y", "-p", str(made), *channel, *CONDA_PARTS, wanted)
    target = next(made.glob("targets/*-linux")).relative_to(made)
    (made / "lib64").symlink_to(target / "lib")
    (made / "include").mkdir(exist_ok=True)
    for header in (made / target / "include").iterdir():
        if not os.path.lexists(link := made / "include" / header.name):
            link.symlink_to(".." / target / "include" / header.name)
    return made


def _link_libraries(home: Path) -> None:
    """The wheels have only versioned names, in `lib`. Builds link plain names, from `lib64`."""
    (home / "lib64").symlink_to("lib")
    for library in sorted((home / "lib").glob("lib*.so.*")):
        plain = library.with_name(library.name.partition(".so.")[0] + ".so")
        if not plain.exists():
            plain.symlink_to(library.name)


def _add_driver_stub(home: Path) -> None:
    """Give `-lcuda` something to link, as full toolkits do. The real driver is loaded later."""
    header = home / "include" / "cuda.h"
    compiler = os.environ.get("CC", "cc")
    # Macros give functions their versioned names, so read the header as the compiler sees it.
    declared = (output_of(compiler, "-E", "-P", str(header)) or "") + header.read_text()
    names = sorted(set(re.findall(r"CUresult\s+(?:CUDAAPI\s+)?(cu\w+)\s*\(", declared)))
    stubs = home / "lib" / "stubs"
    stubs.mkdir(exist_ok=True)
    source = stubs / "libcuda.c"
    source.write_text("".join(f"int {name}(void) {{ return 34; }}\n" for name in names))
    flags = ("-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", str(stubs / "libcuda.so"))
    if output_of(compiler, str(source), *flags) is None:
        raise InputError(f"a toolkit needs a C compiler, and `{compiler}` does not work")
    source.unlink()


def make(home: Path, stack: Stack) -> None:
    """Make the toolkit, or keep the one that is there if it is the same."""
    wanted, marker = requirement(stack), home / MARKER
    if re.search(r"[\s:$]", str(home)):
        raise InputError(f"{home}: flashinfer cannot use a path with a space, colon or dollar")
    try:
        if marker.is_file() and marker.read_text() == wanted and toolkits.at(str(home), "").version:
            return
        if home.exists() and any(home.iterdir()):
            raise InputError(f"{home} is not empty: name a new folder, or remove this one")
        home.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".gpuconform-", dir=home.parent) as staging:
            fetch = _from_conda_forge if wanted.startswith("cuda-version") else _from_wheels
            made = fetch(wanted, Path(staging))
            (made / MARKER).write_text(wanted)
            made.replace(home)
    except OSError as error:
        raise InputError(f"{home}: {error.strerror}") from None
