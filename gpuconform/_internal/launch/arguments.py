"""The options that `gpuconform plan` and `--launch` share."""

from collections.abc import Callable


def add(option: Callable[..., object]) -> None:
    option(
        "--model",
        metavar="DIR",
        help="the model's folder or config.json, in place of the command's",
    )
    option("--gpu-memory", metavar="24GiB", help="plan for GPUs of this size, all of it free")
    option("--gpu-count", type=int, metavar="N", help="plan for this many GPUs")
    option("--host-memory", metavar="64GiB", help="plan for this much RAM, for offloaded experts")
