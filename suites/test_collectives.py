"""Several GPUs of one kind: what their collectives, copies and shared memory really hold."""

from gpuconform._internal.core import columns
from gpuconform._internal.harness.tolerances import assert_exact
from gpuconform.checks import HOST, Runner, proves
from gpuconform.model import Kind, Setup, Stack, Target


def first_of_each_kind(setup: Setup) -> list[Target]:
    return columns.first_of_each_kind(setup.targets)


def host_with_no_gpu(setup: Setup) -> list[Target]:
    return [] if setup.of_kind(Kind.DEVICE) else list(HOST(setup))


def two_and_all(setup: Setup, stack: Stack) -> list[str]:
    most = max(len(column.targets) for column in columns.columns(setup.targets))
    return ["two", "all"] if most > 2 else ["two"]


def group(target: Runner) -> list[int]:
    """This GPU and those like it, once CUDA has started on each."""
    if len(siblings := target.siblings()) < 2:
        target.skip("there is no second GPU of this kind")
    if "MIG" in target.where.name.split():  # later drivers show a process several slices
        target.skip("these are MIG slices, which engines do not join into one launch")
    for sibling in siblings:
        sibling.after("cuda")
    return [sibling.where.index for sibling in siblings]


def exchange(target: Runner, gpus: list[int], *works: str) -> None:
    how = {"world": len(gpus) or 2, "works": works, "seconds": target.seconds_for_children}
    assert_exact(target.run_on(gpus, "system.collectives.ranks", **how))


@proves("collectives.nccl", on=first_of_each_kind, after=("cuda",), each=two_and_all)
def test_collectives_give_the_right_values(target: Runner, case: str) -> None:
    """All-reduce and all-to-all, of small and large messages, and all-reduce under a graph."""
    exchange(target, group(target)[: 2 if case == "two" else None], "values", "graph")


@proves("collectives.peers", on=first_of_each_kind, after=("cuda",))
def test_copies_between_gpus_arrive_whole(target: Runner) -> None:
    assert_exact(target.run_on(group(target), "system.collectives.peers"))


@proves("collectives.ipc", on=first_of_each_kind, after=("cuda",))
def test_ranks_share_memory(target: Runner) -> None:
    exchange(target, group(target), "ipc")


@proves("collectives.gloo", on=host_with_no_gpu, after=("torch",))
def test_gloo_on_the_cpu_which_proves_nothing_of_nccl(target: Runner) -> None:
    exchange(target, [], "values", "graph", "ipc")
