"""What a stack holds, and whether its libraries import."""

from __future__ import annotations

import getpass
import importlib
import importlib.metadata
import importlib.util
import os
import platform
import re

from ..runtime.probe import Broken, Place, Skip, entry_point
from ..runtime.results import Survey, TorchBuild, UserName, Version


def _origin(module: str) -> str | None:
    try:
        spec = importlib.util.find_spec(module)
    except (ImportError, ValueError):
        return None
    return spec.origin if spec else None


def _torch_build() -> dict[str, str]:
    """torch's CUDA and HIP versions, read as text because importing torch may crash."""
    origin = _origin("torch")
    try:
        with open(os.path.join(os.path.dirname(origin or ""), "version.py")) as file:
            return dict(re.findall(r"^(cuda|hip)\b.*= *['\"]([^'\"]+)", file.read(), re.M))
    except OSError:
        return {}


def survey(place: Place, modules: list[str], engines: list[str]) -> Survey:
    """Describe the stack without importing any of it, and without pip."""
    packages: dict[str, str] = {}
    for distribution in importlib.metadata.distributions():
        metadata = distribution.metadata
        if metadata and "Name" in metadata and "Version" in metadata:
            # The first on the path is the one that gets imported.
            packages.setdefault(
                re.sub(r"[-_.]+", "-", metadata["Name"]).lower(), metadata["Version"]
            )
    origins = {module: origin for module in modules if (origin := _origin(module))}
    return {
        "python": platform.python_version(),
        "packages": packages,
        "requires": {e: importlib.metadata.requires(e) or [] for e in engines if e in packages},
        "modules": list(origins),
        "torch": _torch_build(),
        "has_bytecode": all(
            os.path.exists(importlib.util.cache_from_source(origin)) for origin in origins.values()
        ),
    }


def imports(place: Place, module: str) -> Version:
    loaded = importlib.import_module(module)
    if module == "torch" and not hasattr(loaded, "Tensor"):
        raise Broken(f"this `torch` is not PyTorch: {loaded!r}", "torch-impostor")
    return {"version": str(getattr(loaded, "__version__", "unknown"))}


def torch_build(place: Place) -> TorchBuild:
    import torch

    if torch.version.hip:
        raise Skip("this torch is built for HIP")
    if torch.version.cuda is None:
        raise RuntimeError("Torch not compiled with CUDA enabled")
    # get_arch_list() is empty without a GPU in most releases.
    flags = torch._C._cuda_getArchFlags() or ""
    return {"cuda": torch.version.cuda, "architectures": flags.split()}


def user_name(place: Place) -> UserName:
    try:
        return {"has_name": bool(getpass.getuser())}
    except (KeyError, OSError):
        return {"has_name": False}


def inductor_folder(place: Place, is_chosen: bool) -> UserName:
    """As an engine's imports do. Some releases of torch name a folder even if one is chosen."""
    if not is_chosen:
        del os.environ["TORCHINDUCTOR_CACHE_DIR"]
    entry_point("torch._inductor.codecache", "cache_dir")()
    return {}
