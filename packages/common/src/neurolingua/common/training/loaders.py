"""DataLoaders that share numbered batches among processes."""

import sys
from collections.abc import Iterator
from typing import Any

import torch
from lightning import Trainer
from lightning.fabric.plugins.environments import SLURMEnvironment
from lightning.fabric.utilities import suggested_max_num_workers
from torch.utils.data import DataLoader, Dataset, DistributedSampler

_MIN_STEPS = 40  # per epoch and process, unless one process alone would take fewer
_MAX_WORKERS = 4  # per GPU, unless more are asked for


class BatchNumbers(DistributedSampler[tuple[int, int]]):
    """Deals ``(epoch, batch number)`` to the processes, equally many to each.

    Numbers run past ``n_batches`` rather than repeat, so evaluation counts nothing twice.
    Being a `DistributedSampler` keeps Lightning from wrapping it in one that does repeat.
    """

    def __init__(self, n_batches: int, rank: int, world_size: int, epoch: int) -> None:
        super().__init__(range(n_batches), world_size, rank, shuffle=False)  # type: ignore[arg-type]
        self.set_epoch(epoch)
        self.n_done: dict[int, int] = {}  # by epoch: the batches to pass over, on resuming

    def __iter__(self) -> Iterator[tuple[int, int]]:
        numbers = range(self.rank, self.total_size, self.num_replicas)
        for number in numbers[self.n_done.get(self.epoch, 0) :]:
            yield self.epoch, number


def numbered_loader(
    batches: Dataset[Any], n_batches: int, trainer: Trainer | None, num_workers: int | None = 0
) -> DataLoader[Any]:
    """Serve this process's share of ``batches[epoch, number]``; see `BatchNumbers`."""
    place = (trainer.global_rank, trainer.world_size) if trainer else (0, 1)
    is_on_gpu = trainer is not None and trainer.strategy.root_device.type == "cuda"
    if trainer and trainer.training:  # more processes must not leave an epoch a handful of steps
        n_batches = max(n_batches, trainer.world_size * min(n_batches, _MIN_STEPS))
        if num_workers is None and is_on_gpu and sys.platform == "linux":  # where they fork
            cluster = getattr(trainer.strategy, "cluster_environment", None)
            # A task of srun sees only its own cores.
            n_sharing = 1 if isinstance(cluster, SLURMEnvironment) else trainer.num_devices
            num_workers = min(_MAX_WORKERS, suggested_max_num_workers(n_sharing))
    return DataLoader(
        batches,
        batch_size=None,
        sampler=BatchNumbers(n_batches, *place, trainer.current_epoch if trainer else 0),
        generator=torch.Generator(),  # else each new iterator draws from the global stream
        num_workers=num_workers or 0,
        persistent_workers=bool(num_workers),
        pin_memory=is_on_gpu,
    )
