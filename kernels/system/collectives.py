"""Several ranks: the values that collectives give, and memory shared between GPUs.

The same code runs on the CPU over Gloo. That tests this code, and proves nothing of NCCL.
"""

from __future__ import annotations

import functools
import inspect
import itertools
import os
import pickle
import tempfile
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler

import torch
import torch.distributed as dist
from torch.multiprocessing.reductions import reduce_tensor

from ..graph import capturing
from ..runtime import children
from ..runtime.bench import open_device
from ..runtime.children import Announce
from ..runtime.probe import Place, Skip
from ..runtime.results import Moved

SIZES = (2**10, 2**22)  # NCCL has other protocols for small messages than for large
Wrong = dict[str, int]  # by step, the elements that differ


def _values(rank: int, size: int, turn: int = 0) -> torch.Tensor:
    """Small whole numbers, so that any order of adding them is exact in float16."""
    generator = torch.Generator().manual_seed(1000 * turn + rank)
    return torch.randint(1, 16, (size,), generator=generator, dtype=torch.float16)


def _total(world: int, size: int, turn: int = 0) -> torch.Tensor:
    return functools.reduce(torch.add, (_values(rank, size, turn) for rank in range(world)))


def _differ(found: torch.Tensor, right: torch.Tensor) -> int:
    return int((found.cpu() != right).sum())


def _exchange(rank: int, world: int, device: torch.device, announce: Announce) -> Wrong:
    wrong = {"all-reduce": 0, "all-to-all": 0}
    for size in SIZES:
        announce("all-reduce")
        summed = _values(rank, size).to(device)
        dist.all_reduce(summed)
        wrong["all-reduce"] += _differ(summed, _total(world, size))

        announce("all-to-all")
        share = size // world
        received = torch.full((share * world,), torch.nan, dtype=torch.float16, device=device)
        dist.all_to_all_single(received, _values(rank, share * world).to(device))
        parts = [_values(other, share * world).split(share)[rank] for other in range(world)]
        wrong["all-to-all"] += _differ(received, torch.cat(parts))
    return wrong


def _under_graph(rank: int, world: int, device: torch.device, announce: Announce) -> Wrong:
    announce("all-reduce under a graph")
    summed = _values(rank, SIZES[0]).to(device)
    step = functools.partial(dist.all_reduce, summed)
    replay = capturing.capture(step) if device.type == "cuda" else step
    wrong = 0
    for turn in (1, 2):
        summed.copy_(_values(rank, SIZES[0], turn))
        replay()
        wrong += _differ(summed, _total(world, SIZES[0], turn))
    _kept.append(replay)
    return {"all-reduce under a graph": wrong}


def _opened(handle: bytes, device: torch.device) -> torch.Tensor:
    """Mapped into this rank's own GPU, as the engines' all-reduce does, where there is a link."""
    rebuild, values = pickle.loads(handle)
    arguments = inspect.signature(rebuild).bind(*values).arguments
    owner = arguments.get("storage_device")
    if device.type == "cuda" and torch.cuda.can_device_access_peer(device, owner):
        arguments.update(storage_device=device.index, event_sync_required=False)
    tensor: torch.Tensor = rebuild(**arguments)
    return tensor


def _share(rank: int, world: int, device: torch.device, announce: Announce) -> Wrong:
    """Each rank reads its neighbour's tensor through a handle, and writes to it, with kernels."""
    announce("IPC")
    own, neighbour = _values(rank, SIZES[1]).to(device), (rank + 1) % world
    own.cpu()  # waits for the GPU
    handles = [b""] * world
    dist.all_gather_object(handles, bytes(ForkingPickler.dumps(reduce_tensor(own))))
    theirs = _opened(handles[neighbour], device)
    wrong = _differ(theirs + 0, _values(neighbour, SIZES[1]))
    torch.add(_values(neighbour, SIZES[1], turn=1).to(theirs.device), 0, out=theirs)
    theirs.cpu()
    dist.barrier()
    _kept.extend([own, theirs])
    return {"IPC": wrong + _differ(own, _values(rank, SIZES[1], turn=1))}


_kept: list[object] = []  # until the process ends, since other ranks may be using them
WORK: dict[str, Callable[..., Wrong]] = {"values": _exchange, "graph": _under_graph, "ipc": _share}


def _rank(
    rank: int, announce: Announce, gpus: list[int], world: int, store: str, works: list[str]
) -> Wrong:
    device = open_device(Place("device", index=gpus[rank]) if gpus else Place("host"))
    torch.set_num_threads(1)
    announce("joining")
    backend = "nccl" if gpus and works != ["ipc"] else "gloo"
    dist.init_process_group(backend, f"file://{store}", world_size=world, rank=rank)
    return {k: n for work in works for k, n in WORK[work](rank, world, device, announce).items()}


def ranks(place: Place, gpus: list[int], world: int, works: list[str], seconds: float) -> Moved:
    if not dist.is_available() or (gpus and not dist.is_nccl_available()):
        raise Skip("this torch was built without that backend of torch.distributed")
    for name in ("NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME"):
        os.environ.setdefault(name, "lo")
    os.environ.setdefault("NCCL_DEBUG", "WARN")
    name = "Gloo" if not gpus else "IPC" if works == ["ipc"] else "NCCL"
    with tempfile.TemporaryDirectory() as folder:
        every = children.run(name, world, seconds, _rank, gpus, world, f"{folder}/store", works)
    wrong = {step: sum(found[step] for found in every) for step in every[0]}
    return {"ranks": world, "over": name, "wrong": wrong}


def copies_between(devices: list[torch.device]) -> Wrong:
    wrong = {}
    for turn, (a, b) in enumerate(itertools.permutations(range(len(devices)), 2)):
        sent = _values(a, SIZES[1], turn)
        arrived = torch.zeros_like(sent, device=devices[b])
        arrived.copy_(sent.to(devices[a]))
        wrong[f"a copy from {devices[a]} to {devices[b]}"] = _differ(arrived, sent)
    return wrong


def peers(place: Place, gpus: list[int]) -> Moved:
    """torch copies directly where the driver allows it, and through the host elsewhere."""
    devices = [open_device(Place("device", index=index)) for index in gpus]
    direct = sum(torch.cuda.can_device_access_peer(*p) for p in itertools.permutations(gpus, 2))
    return {"over": "PCIe or NVLink", "direct_pairs": direct, "wrong": copies_between(devices)}
