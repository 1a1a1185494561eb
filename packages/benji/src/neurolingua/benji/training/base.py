"""The base of both stages' LightningModules."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from neurolingua.benji.data.batches import Batch, EncoderBatch
from neurolingua.benji.data.subject_transform import SubjectTransform
from neurolingua.benji.decoding.model import Model
from neurolingua.benji.training.calibration import calibrate
from neurolingua.benji.training.datamodule import BenjiDataModule
from neurolingua.common.training.callbacks import RunKeeper
from neurolingua.common.training.module import AveragingModule
from neurolingua.neurodata.recordings.signals import Floats
from neurolingua.neurodata.recordings.windows import grouped


class TrialModule(AveragingModule[BenjiDataModule]):
    """Trains one of the two networks of ``model`` on batches of trials."""

    package = "benji"
    data_class = BenjiDataModule
    model: Model

    def on_fit_end(self) -> None:
        # A RunKeeper keeps the best epoch, not this last one, and the command calibrates that.
        callbacks = self.trainer.callbacks  # type: ignore[attr-defined]
        if not any(isinstance(callback, RunKeeper) for callback in callbacks):
            calibrate(self.model, self.data.trials, self.hparams["linear_path"], self.data.cache)

    def tensor(self, array: np.ndarray) -> Tensor:
        """Return ``array`` on the module's device."""
        return torch.from_numpy(array).to(self.device, non_blocking=True)

    def by_encoder(
        self, batch: Batch, prepare: Callable[[SubjectTransform, Floats], Floats]
    ) -> dict[str, EncoderBatch]:
        """``prepare`` each subject's windows with their transform, and join them by encoder."""
        joined = {}
        for name, group in grouped(batch, lambda own: own.key.layout).items():
            pairs = [(self.model.transforms[self.model.known(own.key)], own) for own in group]
            joined[name] = EncoderBatch(
                pairs[0][0].layout,
                self.tensor(np.vstack([prepare(how, own.windows) for how, own in pairs])),
                self.tensor(np.array([how.index for how, own in pairs for _ in own.words])),
                [word for own in group for word in own.words],
                [(how.index, len(own.words)) for how, own in pairs],
            )
        return joined

    def finish_step(self, loss: Tensor) -> Tensor:
        """Log ``loss``, and return it. Under DDP it is made to depend on every weight."""
        self.log("train/loss", loss, on_step=False, on_epoch=True, sync_dist=True, batch_size=1)
        if not torch.distributed.is_initialized():
            return loss
        # A batch may lack a modality, and DDP would wait for that encoder.
        return loss + 0 * sum(weights.sum() for weights in self.learner.parameters())
