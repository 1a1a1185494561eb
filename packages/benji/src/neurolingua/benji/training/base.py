"""The base of both stages' LightningModules."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from neurolingua.benji.data.batches import OrderedTrials, PreparedTrials, RandomTrials
from neurolingua.benji.data.subject_transform import SubjectTransform
from neurolingua.benji.data.trials import by_key
from neurolingua.benji.decoding.model import Model
from neurolingua.benji.training.calibration import calibrate
from neurolingua.benji.training.datamodule import BenjiDataModule
from neurolingua.common.training.callbacks import RunKeeper
from neurolingua.common.training.module import AveragingModule
from neurolingua.neurodata.recordings.signals import Floats


class TrialModule(AveragingModule[BenjiDataModule]):
    """Trains one of the two networks of ``model`` on batches of trials."""

    package = "benji"
    data_class = BenjiDataModule
    model: Model
    prepare: Callable[[SubjectTransform, Floats], Floats]

    def on_fit_end(self) -> None:
        # A RunKeeper keeps the best epoch, not this last one, and the command calibrates that.
        callbacks = self.trainer.callbacks  # type: ignore[attr-defined]
        if not any(isinstance(callback, RunKeeper) for callback in callbacks):
            calibrate(self.model, self.data.trials, self.hparams["linear_path"], self.data.cache)

    def prepared(self, batches: OrderedTrials) -> PreparedTrials:
        """Return ``batches`` as the steps of training and validation take them."""
        model, words = self.model, sorted({trial.word for trial in batches.trials})
        transforms = {key: model.transforms[model.known(key)] for key in by_key(batches.trials)}
        vectors = model.centred(self.data.lexicon.vectors.lookup(words))
        by_word = dict(zip(words, vectors, strict=True))
        in_context = self.in_context() if isinstance(batches, RandomTrials) else {}
        return PreparedTrials(batches, transforms, self.prepare, by_word, in_context)

    def in_context(self) -> Mapping[str, Floats]:
        """Return any vectors that training trials are also to match, by `Trial.occurrence`."""
        return {}

    def finish_step(self, loss: Tensor) -> Tensor:
        """Log ``loss``, and return it. Under DDP it is made to depend on every weight."""
        self.log("train/loss", loss, on_step=False, on_epoch=True, sync_dist=True, batch_size=1)
        if not torch.distributed.is_initialized():
            return loss
        # A batch may lack a modality, and DDP would wait for that encoder.
        return loss + 0 * sum(weights.sum() for weights in self.learner.parameters())
