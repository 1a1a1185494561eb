"""BENJI's LightningModule for stage 2."""

from copy import deepcopy
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor

from neurolingua.benji.data.batches import ByEncoder, EncoderBatch
from neurolingua.benji.data.layouts import FMRI
from neurolingua.benji.data.subject_transform import SubjectTransform
from neurolingua.benji.decoding.model import Model
from neurolingua.benji.network.generators import Generators
from neurolingua.benji.network.loss import band_loss, roughness_form
from neurolingua.benji.training.base import TrialModule
from neurolingua.benji.training.datamodule import BenjiDataModule
from neurolingua.common.storage.checkpoints import Checkpoint
from neurolingua.common.training.hardware import gathered
from neurolingua.neurodata.recordings.signals import Floats


class ReconstructionModule(TrialModule):
    """Trains generators for ``model``, whose stage 1 stays frozen, and gives them to it at the end.

    Get one from `BenjiModule.reconstruction`, whose hyperparameters are the ``settings``.
    A generator is given a word and a subject. It never sees the trial that it is to predict.

    Examples
    --------
    >>> from lightning import Trainer
    >>> from neurolingua.benji import BenjiDataModule, BenjiModule
    >>> data, module = BenjiDataModule("manifest.csv"), BenjiModule(generator_lr=1e-3)
    >>> Trainer(max_epochs=8).fit(module, data)  # doctest: +SKIP
    >>> Trainer(max_epochs=8).fit(module.reconstruction(), data)  # doctest: +SKIP
    """

    learner: Generators
    network: Generators

    def __init__(self, model: Model, settings: dict[str, Any]) -> None:
        super().__init__()
        self.save_hyperparameters(settings, logger=False)
        self.model = model
        self._roughness = {
            own.index: torch.from_numpy(roughness_form(own.layout.grid, own.images))
            for own in model.transforms.values()
            if own.layout.grid is not None
        }
        self._sums = np.zeros(2)

    @staticmethod
    def prepare(transform: SubjectTransform, windows: Floats) -> Floats:
        """Return departures from the subject's mean; in fMRI, along their principal axes."""
        deviations = transform.deviations(windows)
        return deviations if transform.axes is None else transform.components(deviations[..., 0])

    def create(self, data: BenjiDataModule) -> None:
        self.adopt(deepcopy(self.model.generators) or Generators(self.model.network.settings))

    def describe(self) -> Checkpoint:
        return {"network": self.model.network.settings}

    def setup(self, stage: str) -> None:
        super().setup(stage)
        device = self.trainer.strategy.root_device
        self.model.network.to(device)  # it is no submodule
        self._roughness = {index: form.to(device) for index, form in self._roughness.items()}

    def teardown(self, stage: str) -> None:
        self.model.network.cpu()

    def on_fit_end(self) -> None:
        self.model.generators = self.network
        self.model.to(self.device)  # Lightning has taken the generators back to the CPU
        super().on_fit_end()

    def training_step(self, batch: ByEncoder) -> Tensor:
        losses = []
        for name, trials in batch.items():
            subjects = trials.masked_subjects(name)
            output = self.learner[name](self._projected(trials), subjects).float()
            losses.append(F.mse_loss(output, trials.signals) + self._penalty(name, trials, output))
        return self.finish_step(torch.stack(losses).mean())

    def validation_step(self, batch: ByEncoder) -> None:
        for name, trials in batch.items():
            with torch.autocast(self.device.type, enabled=False):
                output = self.network[name](self._projected(trials), trials.subjects)
            error = output - trials.signals
            self._sums += [float(x.square().mean((1, 2)).sum()) for x in (error, trials.signals)]

    def on_validation_epoch_end(self) -> None:
        error, total = np.sum(gathered(self._sums), axis=0).tolist()
        self._sums = np.zeros(2)
        self.log("val/variance_explained", 1 - error / total, prog_bar=True)
        self.log("val/score", 1 - error / total)

    def configure_optimizers(self) -> OptimizerLRScheduler:
        return self.make_optimizer(self.hparams["generator_lr"], self.hparams["weight_decay"])

    def _projected(self, trials: EncoderBatch) -> Tensor:
        with torch.no_grad(), torch.autocast(self.device.type, enabled=False):
            return self.model.network.project(trials.vectors[0])

    def _penalty(self, name: str, trials: EncoderBatch, output: Tensor) -> Tensor | float:
        settings, sfreq = self.hparams, self.model.network.settings["shapes"][name]["sfreq"]
        if name != FMRI:
            loss = band_loss(output, trials.signals, sfreq, settings["band_loss"])
            return settings["band_weight"] * loss
        roughness: Tensor | float = 0.0
        indices, counts = zip(*trials.counts, strict=True)
        for index, own in zip(indices, output[..., 0].split(counts), strict=True):
            if index in self._roughness:
                roughness += (own @ self._roughness[index].to(own) * own).sum()
        return settings["smoothness_weight"] * roughness / len(output)
