"""Running the stages of a fit with the user's Trainer settings, on any number of processes."""

import logging
import signal
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from lightning import LightningDataModule, LightningModule, Trainer
from lightning.pytorch.loggers import WandbLogger
from lightning.pytorch.utilities.exceptions import MisconfigurationException
from torch.utils.data import DataLoader

from neurolingua.common.storage.checkpoints import Checkpoint, read_checkpoint
from neurolingua.common.storage.run_folder import RunFolder
from neurolingua.common.training.bookmark import Bookmark
from neurolingua.common.training.callbacks import RunKeeper
from neurolingua.common.training.hardware import gathered
from neurolingua.common.training.seeding import SeedEachEpoch
from neurolingua.common.training.tracking import for_stage
from neurolingua.common.training.trainers import Trainers
from neurolingua.neurodata.errors import InputError

logger = logging.getLogger(__name__)

_EVERY_EPOCH = {"max_steps": -1, "check_val_every_n_epoch": 1, "val_check_interval": None}


@dataclass(frozen=True)
class Stages:
    """Trains and applies the modules of one run.

    Attributes
    ----------
    package : str
        The model package that the run belongs to.
    run : RunFolder
    trainers : Trainers
    patience : int or None
        Each stage stops after this many validations without a better score.
    loggers : sequence of WandbLogger
    """

    package: str
    run: RunFolder
    trainers: Trainers
    patience: int | None = None
    loggers: Sequence[WandbLogger] = ()

    @property
    def device(self) -> torch.device:
        """Where this process computes."""
        return self.trainers.for_prediction().strategy.root_device

    def fit(
        self,
        module: LightningModule,
        data: LightningDataModule,
        name: str | None = None,
        max_epochs: int | None = None,
    ) -> Checkpoint:
        """Train one stage, or what is left of it, and return its best checkpoint.

        Parameters
        ----------
        module : LightningModule
            It logs ``val/score``, and its ``export`` method returns a checkpoint.
        data : LightningDataModule
        name : str or None
            A later stage's name. Its files go to ``stages/NAME`` in the run folder.
        max_epochs : int or None
            The stage's own length, in place of the Trainer's limits and validation schedule.
        """
        run = self.run if name is None else self.run.stage(name)
        run.path.mkdir(parents=True, exist_ok=True)
        keeper = RunKeeper(run, self.patience)
        own = {} if max_epochs is None else {"max_epochs": max_epochs, **_EVERY_EPOCH}
        loggers = self.loggers if name is None else for_stage(self.loggers, name)
        callbacks = SeedEachEpoch(), Bookmark(), keeper
        trainer = self.trainers.for_training(run.path, callbacks, loggers, **own)
        self._train(trainer, module, data, run)
        trainer.strategy.barrier()  # the stage's files are written
        assert keeper.best is not None
        return keeper.best

    def gather(
        self, module: LightningModule, data: LightningDataModule | DataLoader[Any]
    ) -> list[Any]:
        """Return the outputs of ``predict_step`` from all processes, in no set order."""
        outputs = self.trainers.for_prediction().predict(module, data, return_predictions=True)
        return [output for of_one_process in gathered(outputs or []) for output in of_one_process]

    def _train(
        self, trainer: Trainer, module: LightningModule, data: LightningDataModule, run: RunFolder
    ) -> None:
        last = run.last if run.last.exists() else None
        if last:
            read_checkpoint(last, self.package)  # for its clear errors
        try:
            trainer.fit(module, datamodule=data, ckpt_path=last, weights_only=True)
        except MisconfigurationException as error:
            raise InputError(f"--trainer: {str(error).splitlines()[0]}") from error
        except SystemExit:  # Lightning's answer to a signal; for SIGTERM, with status 0
            logger.warning("Stopped. Continue with --resume.")
            sys.exit(128 + (signal.SIGTERM if trainer.received_sigterm else signal.SIGINT))
