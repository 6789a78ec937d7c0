"""Calling into an engine, whose functions move and change from release to release."""

from __future__ import annotations

import argparse
import contextlib
import inspect
import os
import re
import traceback
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any, NoReturn
from unittest import mock

import torch

from ..runtime.probe import Broken, Place, Skip, call, entry_point

WANTS_A_GPU = re.compile(
    r"libcuda\.so|NVIDIA driver|CUDA_VISIBLE_DEVICES|No CUDA GPUs|NVML|active drivers"
    r"|infer device type|No accelerator|no CUDA-capable|CUDA error|undefined symbol: cu[A-Z]"
)
# The errors of a launch that our own call cannot have caused.
BROKEN_INSTALL = re.compile(
    r"^(\S*(Import|ModuleNotFound|Compilation)Error)\b|infer_schema\(", re.M
)
BROKEN_ON_GPU = re.compile(
    r"CUDA error|\[CUDA\]|OutOfResources|no kernel image|CUBLAS_STATUS|out of memory|nvcc|ninja"
)


def first_of(*places: str) -> Any:
    """The first `module:name` that this release has."""
    for place in places[:-1]:
        with contextlib.suppress(Skip):
            return entry_point(*place.split(":"))
    return entry_point(*places[-1].split(":"))


def offered(function: Callable[..., Any], offer: dict[str, Any]) -> dict[str, Any]:
    taken = inspect.signature(function).parameters
    return {name: value for name, value in offer.items() if name in taken}


def by_name(function: Callable[..., Any], /, **offer: Any) -> Any:
    """Call with those of the offered arguments that this release takes."""
    return call(function, **offered(function, offer))


class _Built(BaseException):
    """Carries a parser out, before the engine goes on to read a model."""


def caught_parser(main: Callable[[], object], kind: type) -> argparse.ArgumentParser:
    """The parser of a function that builds one and uses it at once."""

    def stop(made: argparse.ArgumentParser, *args: Any, **kwargs: Any) -> NoReturn:
        raise _Built(made)

    try:
        with mock.patch.object(kind, "parse_args", stop):
            main()
    except _Built as built:
        made: argparse.ArgumentParser = built.args[0]
        return made
    raise Skip("this release does not use argparse")


def _causes(error: BaseException | None) -> str:
    lines = []
    while error:
        lines += traceback.format_exception_only(error)
        error = error.__cause__
    return "".join(lines)


@contextlib.contextmanager
def blaming(place: Place, anything: bool) -> Iterator[None]:
    """Let through only errors that show a fault. Any other leaves the check untried.

    An import or a build takes no arguments of ours, so there `anything` is a fault.
    """
    try:
        yield
    except Skip:
        raise
    except Exception as error:
        text = _causes(error)
        raised_in = traceback.extract_tb(error.__traceback__)[-1].filename
        is_ours = os.path.dirname(raised_in) == os.path.dirname(__file__)
        summary = text.strip().partition("\n")[0][:200]
        if not place.on_device and (wanted := WANTS_A_GPU.search(text)) and "nvcc" not in text:
            traceback.print_exc()
            raise Skip(f"this needs a GPU ({wanted[0]}): {summary}") from None
        if (
            (anything and not is_ours)
            or BROKEN_INSTALL.search(text)
            or (place.on_device and BROKEN_ON_GPU.search(text))
        ):
            raise Broken(text.strip()) from error
        traceback.print_exc()
        raise Skip(f"the engine did not take our call: {summary}") from None


@contextlib.contextmanager
def describing(place: Place) -> Iterator[None]:
    """With no GPU, answer a launcher's questions with the architecture being compiled for."""
    if place.on_device:
        yield
        return
    major, minor = divmod(place.capability or 80, 10)
    properties = SimpleNamespace(
        name=f"sm_{major}{minor}",
        major=major,
        minor=minor,
        multi_processor_count=100,
        shared_memory_per_block_optin=place.shared_memory or 99 * 1024,
    )
    with (
        mock.patch.multiple(
            torch.cuda,
            current_device=lambda: 0,
            get_device_capability=lambda device=None: (major, minor),
            get_device_name=lambda device=None: properties.name,
            get_device_properties=lambda device=None: properties,
        ),
        mock.patch.object(torch.Tensor, "is_cuda", True),
    ):
        yield
