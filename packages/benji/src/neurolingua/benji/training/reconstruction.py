"""BENJI's LightningModule for stage 2."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor

from neurolingua.benji.data.batches import Batch
from neurolingua.benji.data.subject_transform import View
from neurolingua.benji.decoding.model import Model
from neurolingua.benji.network.generators import Generators
from neurolingua.benji.network.loss import band_loss, roughness_form
from neurolingua.benji.training.stage import Share, Stage
from neurolingua.common.storage.checkpoints import Checkpoint
from neurolingua.common.training.hardware import gathered
from neurolingua.neurodata.recordings.signals import Floats


class ReconstructionModule(Stage):
    """Trains the generators of ``model``, whose stage 1 stays frozen.

    Get one from `BenjiModule.reconstruction`, whose hyperparameters are the ``settings``.
    A generator is given a word and a subject. It never sees the trial that it is to predict.
    """

    learner: Generators
    network: Generators

    def __init__(self, model: Model, settings: dict[str, Any]) -> None:
        super().__init__()
        self.save_hyperparameters(settings, logger=False)
        self.model = model
        model.generators = self.adopt(model.generators or Generators(model.network.settings))
        self._roughness = {
            view.index: torch.from_numpy(roughness_form(view.layout.grid, view.images))
            for view in model.views.values()
            if view.layout.grid is not None
        }
        self._sums = np.zeros(2)

    def describe(self) -> Checkpoint:
        return {"network": self.model.network.settings}

    def setup(self, stage: str) -> None:
        device = self.trainer.strategy.root_device
        self.model.network.to(device)  # it is no submodule
        self._roughness = {index: form.to(device) for index, form in self._roughness.items()}

    def teardown(self, stage: str) -> None:
        self.model.network.cpu()

    def training_step(self, batch: Batch) -> Tensor:
        losses = []
        for name, share in self.by_layout(batch, _targets).items():
            output = self.learner[name](self._projected(share), share.masked_subjects()).float()
            losses.append(F.mse_loss(output, share.signals) + self._penalty(share, output))
        return self.finish_step(torch.stack(losses).mean())

    def validation_step(self, batch: Batch) -> None:
        for name, share in self.by_layout(batch, _targets).items():
            with torch.autocast(self.device.type, enabled=False):
                error = self.network[name](self._projected(share), share.subjects) - share.signals
            self._sums += [float(x.square().mean((1, 2)).sum()) for x in (error, share.signals)]

    def on_validation_epoch_end(self) -> None:
        error, total = np.sum(gathered(self._sums), axis=0).tolist()
        self._sums = np.zeros(2)
        self.log("val/variance_explained", 1 - error / total, prog_bar=True)
        self.log("val/score", 1 - error / total)

    def configure_optimizers(self) -> OptimizerLRScheduler:
        return self.make_optimizer(self.hparams["generator_lr"], self.hparams["weight_decay"])

    def _projected(self, share: Share) -> Tensor:
        with torch.no_grad(), torch.autocast(self.device.type, enabled=False):
            return self.model.network.project(self.tensor(self.model.vectors(share.words)))

    def _penalty(self, share: Share, output: Tensor) -> Tensor | float:
        layout, settings = share.layout, self.hparams
        if not layout.is_fmri:
            loss = band_loss(output, share.signals, layout.sfreq, settings["band_loss"])
            return settings["band_weight"] * loss
        roughness: Tensor | float = 0.0
        indices, counts = zip(*share.counts, strict=True)
        for index, own in zip(indices, output[..., 0].split(counts), strict=True):
            if index in self._roughness:
                roughness += (own @ self._roughness[index].to(own) * own).sum()
        return settings["smoothness_weight"] * roughness / len(output)


def _targets(view: View, windows: Floats) -> Floats:
    """Return departures from the subject's mean; in fMRI, along their principal axes."""
    deviations = view.deviations(windows)
    return deviations if view.axes is None else view.components(deviations[..., 0])
