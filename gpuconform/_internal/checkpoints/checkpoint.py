"""Finding and reading a model's config.json and safetensors headers. No code is imported."""

from __future__ import annotations

import json
import math
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..core.errors import InputError

LARGEST_CONFIG = 16_000_000
LARGEST_HEADER = 100_000_000  # the format's own limit
HUB_SECONDS = 10
MODEL_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)


class NotAtHand(Exception):
    """There is no config to read, so only the flags can be checked."""


@dataclass(frozen=True)
class Stored:
    """One tensor in a safetensors file."""

    name: str
    dtype: str
    size: int


@dataclass(frozen=True)
class Checkpoint:
    config: dict[str, Any]
    tensors: tuple[Stored, ...] = ()  # empty unless every shard is there
    folder: Path | None = field(default=None, compare=False)  # of its other files


def parse_config(data: bytes, where: str) -> dict[str, Any]:
    def refuse(why: str) -> InputError:
        return InputError(f"{where} {why}")

    if len(data) > LARGEST_CONFIG:
        raise refuse("is over 16 MB, which no model's config is")
    try:
        text = data.decode(json.detect_encoding(data)).lstrip("\ufeff").strip()
    except UnicodeDecodeError:
        raise refuse("is not text, so it is not a model's config") from None
    if not text:
        raise refuse("is empty: download it again")
    if text.startswith("version https://git-lfs"):
        raise refuse("is a Git LFS pointer, not the config: run `git lfs pull`")
    if text.startswith("<"):
        raise refuse("is an HTML page, not the config: the download failed, or wanted a login")
    try:
        config = json.loads(text)
    except json.JSONDecodeError as error:
        if text.count("{") > text.count("}"):
            raise refuse("is cut short: download it again") from None
        raise refuse(f"is not valid JSON: {error.msg}, at line {error.lineno}") from None
    except (RecursionError, ValueError):
        raise refuse("is not JSON that a model's config could be") from None
    if not isinstance(config, dict) or not {"model_type", "architectures"} & set(config):
        raise refuse("is not a model's config: it has no model_type")
    return config


def _header(path: Path) -> Iterator[Stored]:
    with path.open("rb") as file:
        size = int.from_bytes(file.read(8), "little")
        if size > LARGEST_HEADER:
            raise ValueError("no header")
        header = json.loads(file.read(size))
    for name, entry in header.items():
        if name != "__metadata__":
            start, end = entry["data_offsets"]
            if not 0 <= end - start <= 8 * math.prod(entry["shape"]):
                raise ValueError("a size that its shape cannot have")
            yield Stored(name, entry["dtype"], end - start)


def _tensors(folder: Path) -> tuple[Stored, ...]:
    """With a shard missing or unreadable, the config's count is the better one."""
    index = folder / "model.safetensors.index.json"
    try:
        names = {"model.safetensors"}
        if index.exists():
            names = set(json.loads(index.read_bytes())["weight_map"].values())
        return tuple(t for name in sorted(names) for t in _header(folder / os.path.basename(name)))
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return ()


def at(path: Path) -> Checkpoint:
    """A model's folder, or its config."""
    file = path / "config.json" if path.is_dir() else path
    try:
        with file.open("rb") as opened:
            config = parse_config(opened.read(LARGEST_CONFIG + 1), str(file))
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}") from None
    if file.name != "config.json":
        return Checkpoint(config)
    return Checkpoint(config, _tensors(file.parent), file.parent)


def _home(env: Mapping[str, str]) -> Path:
    base = env.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(os.path.expanduser(env.get("HF_HOME") or f"{base}/huggingface"))


def hub_folder(env: Mapping[str, str]) -> Path:
    named = env.get("HF_HUB_CACHE") or env.get("HUGGINGFACE_HUB_CACHE")
    return Path(os.path.expanduser(named)) if named else _home(env) / "hub"


def _cached(model: str, revision: str, env: Mapping[str, str], downloads: str) -> Iterator[Path]:
    for folder in filter(None, (downloads, str(hub_folder(env)))):
        repository = Path(os.path.expanduser(folder), f"models--{model.replace('/', '--')}")
        reference = repository / "refs" / revision
        commit = reference.read_text().strip() if os.path.isfile(reference) else revision
        yield repository / "snapshots" / commit
    scope = Path(env.get("MODELSCOPE_CACHE") or "~/.cache/modelscope/hub").expanduser()
    for base in (scope / "models", scope, scope / "hub" / "models", scope / "hub"):
        yield from (base / model, base / model.replace(".", "___"))


def _is_on(env: Mapping[str, str], name: str) -> bool:
    return env.get(name, "").upper() in ("1", "ON", "YES", "TRUE")


def _token(env: Mapping[str, str]) -> str | None:
    if _is_on(env, "HF_HUB_DISABLE_IMPLICIT_TOKEN"):
        return None
    saved = Path(os.path.expanduser(env.get("HF_TOKEN_PATH") or _home(env) / "token"))
    try:
        given = env.get("HF_TOKEN") or env.get("HUGGING_FACE_HUB_TOKEN")
        return (given or saved.read_text(errors="replace")).strip()
    except OSError:
        return None


def _fetch(model: str, revision: str, env: Mapping[str, str]) -> Checkpoint:
    """One request. The library's own download would retry a hub that is down for 25 s."""
    missing = f"{model} is in no local cache"
    if _is_on(env, "HF_HUB_OFFLINE"):
        raise NotAtHand(f"{missing}, and HF_HUB_OFFLINE is set")
    try:
        from huggingface_hub import get_session, hf_hub_url
    except ImportError:
        raise NotAtHand(f"{missing}; the extra `hub` would fetch its config") from None
    headers = {"Authorization": f"Bearer {token}"} if (token := _token(env)) else {}
    try:
        url = hf_hub_url(model, "config.json", revision=revision)
        response = get_session().get(url, headers=headers, timeout=HUB_SECONDS)
    except Exception as error:  # its errors have no common base
        why = type(error).__name__
        raise NotAtHand(f"{missing}, and fetching its config failed ({why})") from None
    if response.status_code in (401, 403):
        advice = "It is gated, private or misspelt: set HF_TOKEN to a token with access"
        raise NotAtHand(f"{missing}, and the hub refused its config. {advice}")
    if response.status_code != 200:
        raise NotAtHand(f"{missing}, and fetching its config failed (HTTP {response.status_code})")
    return Checkpoint(parse_config(response.content, f"the config of {model}"))


def find(
    model: str, revision: str = "main", env: Mapping[str, str] = os.environ, downloads: str = ""
) -> Checkpoint:
    """The model that a command names: a path here, or an id. `downloads` is its --download-dir."""
    path = Path(os.path.expanduser(model))
    if path.suffix == ".gguf":
        raise NotAtHand("GGUF files are not read")
    if os.path.isdir(path) and not os.path.lexists(path / "config.json"):
        raise NotAtHand(f"{model} has no config.json")
    if os.path.exists(path):
        return at(path)
    if not MODEL_ID.fullmatch(model):
        raise NotAtHand(f"{model} is not on this machine")
    for folder in _cached(model, revision, env, downloads):
        if os.path.isfile(folder / "config.json"):
            return at(folder)
    return _fetch(model, revision, env)
