"""Work that one process does for all, while the others sleep."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, cast

import torch
import torch.distributed as dist
from lightning import Trainer
from lightning.fabric.utilities.data import _num_cpus_available
from threadpoolctl import threadpool_limits

Value = TypeVar("Value")

children: list[subprocess.Popen[bytes]] = []  # the processes that this one has started


def join(trainer: Trainer, may_start: bool = True) -> None:
    """Connect the processes ahead of the Trainer's ``fit``, starting them if no launcher has."""
    strategy: Any = trainer.strategy
    if strategy.launcher is None or dist.is_initialized():
        return
    if may_start or strategy.cluster_environment.creates_processes_externally:
        strategy.launcher.launch(strategy.setup_environment)
        children[:] = strategy.launcher.procs


def once(work: Callable[[], Value]) -> Value:
    """Do ``work`` in the first process, and return its result in all, which must all call this.

    The result is pickled, so its tensors belong on the CPU.
    """
    if not dist.is_initialized():
        return work()
    result: list[Value | None] = [None]
    if dist.get_rank() == 0:
        with idle_cores():
            result = [work()]
    _take_turn(goes_on=True)
    dist.broadcast_object_list(result)
    dist.barrier()
    return cast(Value, result[0])


@contextmanager
def together() -> Iterator[None]:
    """End all processes with the first: not before, which a launcher may punish, nor long after."""
    try:
        yield
    except BaseException:
        if dist.is_initialized() and dist.get_rank() == 0:
            _take_turn(goes_on=False)
        raise
    once(lambda: None)


def _take_turn(goes_on: bool) -> None:
    """Sleep until the first process is here too.

    Waiting in NCCL would spin a core, and could outlast the first process; a socket does neither.
    """
    store, rank = cast(Any, dist.group.WORLD).get_group_store(), dist.get_rank()
    try:
        turn = f"turn/{store.add(f'turns/{rank}', 1)}"
        if rank == 0:
            store.set(turn, "go" if goes_on else "stop")
        elif store.get(turn) != b"go":
            sys.exit()  # the first process reports the error, and has the exit status
    except dist.DistNetworkError:
        sys.exit(f"Process {rank} stops, since the first process has ended or cannot be reached.")


@contextmanager
def idle_cores() -> Iterator[None]:
    """Let the first process use the cores of the others, which wait for it."""
    if not dist.is_initialized():
        yield
        return
    own = torch.get_num_threads()
    asked = os.environ.get("OMP_NUM_THREADS", str(own))  # a launcher's; it limits `in_threads`
    torch.set_num_threads(n_threads := min(own * dist.get_world_size(), _num_cpus_available()))
    os.environ["OMP_NUM_THREADS"] = str(n_threads)
    try:
        with threadpool_limits(n_threads, "blas"):
            yield
    finally:
        torch.set_num_threads(own)
        os.environ["OMP_NUM_THREADS"] = asked
