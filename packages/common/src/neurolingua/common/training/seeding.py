"""The run's seed, from which all its random draws follow."""

import os

import numpy as np
import torch
from lightning import Callback, LightningModule, Trainer


def run_seed(default: int | None = None) -> int:
    """Return the seed of ``seed_everything`` or, without one, ``default`` or torch's own."""
    return int(
        os.environ.get("PL_GLOBAL_SEED", torch.initial_seed() if default is None else default)
    )


class SeedEachEpoch(Callback):
    """Seed torch by epoch and process, so that a resumed run draws what an unbroken one would."""

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        entropy = [run_seed(), trainer.current_epoch, trainer.global_rank]
        torch.manual_seed(np.random.SeedSequence(entropy).generate_state(1)[0])
