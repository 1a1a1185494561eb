"""The callback that keeps the best model, stops early, and saves the state for resuming."""

import logging
import math
import time
from typing import Any, cast

import pandas as pd
from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint

from neurolingua.common.storage.checkpoints import write_checkpoint
from neurolingua.common.storage.run_folder import MONITOR, RunFolder, write_text
from neurolingua.common.training.module import AveragingModule
from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.io.files import atomic

logger = logging.getLogger(__name__)

SAVE_SECONDS = 600  # between checkpoints within an epoch
LOOK_STEPS = 10  # between looks at the clock, on which all processes must agree
_SLOW_SECONDS = 3  # a checkpoint that takes longer gets at most a tenth of the time


class RunKeeper(Checkpoint):
    """Write a run's ``model.ckpt``, ``last.ckpt`` and ``history.csv``, and stop it early.

    The best model and the history travel inside ``last.ckpt``, so the three files agree
    again after resuming, whenever the run was killed. They are written after each epoch, and
    every ten minutes within one.

    Parameters
    ----------
    run : RunFolder
        Where to write.
    patience : int or None
        Stop after this many validations without a higher ``val/score``.
    """

    def __init__(self, run: RunFolder, patience: int | None) -> None:
        self.run, self.patience = run, patience
        self.history: list[dict[str, float]] = []
        self.best: dict[str, Any] | None = None
        self._clock = self._saved_at = time.monotonic()
        self._seconds = self._pause = 0.0

    def state_dict(self) -> dict[str, Any]:
        return {"history": self.history, "best": self.best, "seconds": self._seconds}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.history, self.best = state_dict["history"], state_dict["best"]
        self._seconds = state_dict.get(
            "seconds", self.history[-1]["seconds"] if self.history else 0
        )

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._clock = time.monotonic() - self._seconds
        trainer.should_stop |= self._is_out_of_patience()

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.history and trainer.ckpt_path:
            self._catch_up_plateaus(trainer)

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int
    ) -> None:
        is_between_steps = batch_idx and batch_idx % trainer.accumulate_grad_batches == 0
        if is_between_steps and trainer.global_step % LOOK_STEPS == 0 and not trainer.is_last_batch:
            self._save_after(SAVE_SECONDS, trainer)

    def on_train_batch_end(self, trainer: Trainer, *args: Any) -> None:
        # Asking to stop makes Lightning validate the steps of a last, partial epoch.
        trainer.should_stop |= trainer.global_step == trainer.max_steps
        is_last_epoch = trainer.should_stop or trainer.current_epoch + 1 == trainer.max_epochs
        if trainer.check_val_every_n_epoch and is_last_epoch:
            trainer.check_val_every_n_epoch = 1  # else the last epochs could never be kept

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn != "fit" or trainer.sanity_checking:
            return
        logged = _logged(trainer, "val/")
        if not math.isfinite(logged[MONITOR]):
            raise InputError("Training diverged. Lower --model.lr, and start a new run.")
        if all(logged[MONITOR] > row[MONITOR] for row in self.history):
            self.best = cast(AveragingModule[Any], pl_module).export()
        seconds = round(time.monotonic() - self._clock, 1)
        place = {"epoch": trainer.current_epoch, "step": trainer.global_step, "seconds": seconds}
        self.history.append(place | logged)
        trainer.should_stop |= self._is_out_of_patience()

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        losses = _logged(trainer, "train/")  # known only now, after validation
        if self.history and (row := self.history[-1])["epoch"] == trainer.current_epoch:
            row |= losses
            if trainer.progress_bar_callback is None:
                shown = sorted(key for key in row if "/" in key and key != MONITOR)
                scores = "  ".join(f"{key} {row[key]:.3f}" for key in shown)
                logger.info("Epoch %d  %s  (%.0f s)", row["epoch"], scores, row["seconds"])
        is_last = trainer.should_stop or trainer.current_epoch + 1 == trainer.max_epochs
        self._save_after(0 if is_last else self._pause, trainer)

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.best = self.best or cast(AveragingModule[Any], pl_module).export()
        if trainer.is_global_zero:
            self._write()

    def _save_after(self, seconds: float, trainer: Trainer) -> None:
        """Write the run's files, if the last time was at least ``seconds`` ago."""
        start = time.monotonic()
        if not trainer.strategy.broadcast(start - self._saved_at >= seconds):
            return
        self._seconds = start - self._clock
        if not trainer.is_global_zero:
            trainer.save_checkpoint(self.run.last)  # writes nothing, but all must take part
            return
        with atomic(self.run.last) as scratch:
            trainer.save_checkpoint(scratch)
        self._write()
        self._saved_at = time.monotonic()
        taken = self._saved_at - start
        self._pause = min(10 * taken, SAVE_SECONDS) if taken > _SLOW_SECONDS else 0

    def _catch_up_plateaus(self, trainer: Trainer) -> None:
        """Give schedules the last epoch's score, which Lightning loses around a checkpoint."""
        for config in trainer.lr_scheduler_configs:
            schedule: Any = config.scheduler
            is_behind = schedule.last_epoch < trainer.current_epoch // config.frequency
            if config.reduce_on_plateau and config.interval == "epoch" and is_behind:
                schedule.step(self.history[-1][str(config.monitor)])

    def _is_out_of_patience(self) -> bool:
        scores = [row[MONITOR] for row in self.history]
        if self.patience is None or not scores:
            return False
        return len(scores) - 1 - scores.index(max(scores)) >= self.patience

    def _write(self) -> None:
        if self.best is not None:
            write_checkpoint(self.run.model, self.best)
        history = pd.DataFrame(self.history, columns=None if self.history else ["epoch", MONITOR])
        write_text(self.run.history, history.to_csv(index=False, lineterminator="\n"))


def _logged(trainer: Trainer, prefix: str) -> dict[str, float]:
    metrics = trainer.callback_metrics
    return {key: float(value) for key, value in metrics.items() if key.startswith(prefix)}
