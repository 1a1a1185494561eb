"""Resuming at the very batch before which a checkpoint was written."""

from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer

from neurolingua.common.storage.checkpoints import Checkpoint
from neurolingua.common.training.hardware import gathered


class Bookmark(Callback):
    """Add the place in the epoch, and every process's random state, to such a checkpoint.

    If the batches are dealt otherwise on resuming, as to more processes, the epoch starts over.
    """

    def __init__(self) -> None:
        self._n_done = 0
        self._random: list[torch.Tensor] = []

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: Checkpoint
    ) -> None:
        counts = _batch_counts(checkpoint)
        if counts["current"]["ready"] > counts["current"]["started"]:
            for span in ("current", "total"):
                counts[span]["ready"] -= 1  # the batch that is in hand is fetched again
            random = gathered([generator.get_state() for generator in _generators(trainer)])
            checkpoint["bookmark"] = {"dealing": _dealing(trainer), "random": random}

    def on_load_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: Checkpoint
    ) -> None:
        if mark := checkpoint.get("bookmark"):
            counts = _batch_counts(checkpoint)["current"]
            if mark["dealing"] == _dealing(trainer):
                self._n_done, self._random = counts["ready"], mark["random"][trainer.global_rank]
            else:
                counts.update(dict.fromkeys(counts, 0))

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.ckpt_path:
            loop: Any = trainer.fit_loop
            sampler = loop._combined_loader.iterables.sampler
            sampler.set_epoch(trainer.current_epoch)
            sampler.n_done = {trainer.current_epoch: self._n_done}
            iter(loop._data_fetcher)  # workers may have fetched ahead, from the wrong place

    def on_train_batch_start(self, trainer: Trainer, *args: Any) -> None:
        if self._random:
            for generator, state in zip(_generators(trainer), self._random, strict=True):
                generator.set_state(state)
            self._random = []


def _batch_counts(checkpoint: Checkpoint) -> Any:
    return checkpoint["loops"]["fit_loop"]["epoch_loop.batch_progress"]


def _dealing(trainer: Trainer) -> list[Any]:
    batches = trainer.limit_train_batches, trainer.accumulate_grad_batches
    return [trainer.world_size, trainer.strategy.root_device.type, *batches]


def _generators(trainer: Trainer) -> list[torch.Generator]:
    if (device := trainer.strategy.root_device).type == "cuda":
        return [torch.default_generator, torch.cuda.default_generators[device.index]]
    return [torch.default_generator]
