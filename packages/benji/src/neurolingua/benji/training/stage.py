"""What the LightningModules of both stages share."""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from neurolingua.benji.data.batches import Batch
from neurolingua.benji.data.layouts import Layout
from neurolingua.benji.data.subject_transform import View
from neurolingua.benji.decoding.model import Model
from neurolingua.benji.training.calibration import complete
from neurolingua.benji.training.datamodule import BenjiDataModule
from neurolingua.common.training.module import AveragingModule
from neurolingua.neurodata.recordings.signals import Floats

_SHARE_AS_ANYONE = 0.2


class Share(NamedTuple):
    """One encoder's share of a batch."""

    layout: Layout
    signals: Tensor
    subjects: Tensor
    words: list[str]
    counts: list[tuple[int, int]]  # each subject's index and number of trials, in order

    def masked_subjects(self) -> Tensor:
        """Pass some trials of EEG and MEG as anyone's, so that the generic layer learns too."""
        if self.layout.is_fmri:
            return self.subjects
        return self.subjects * (torch.rand_like(self.subjects.float()) > _SHARE_AS_ANYONE)


class Stage(AveragingModule[BenjiDataModule]):
    """Trains one network of a `Model`.

    Attributes
    ----------
    completes_model : bool
        Whether a fit ends with `complete`. The commands call that once, after both stages.
    """

    package = "benji"
    data_class = BenjiDataModule
    model: Model
    completes_model = True

    def complete(self, data: BenjiDataModule) -> None:
        """Fit the linear paths, and calibrate the model."""
        complete(self.model, data.trials["train"], data.trials["val"], self.hparams["linear_path"])

    def on_fit_end(self) -> None:
        if self.completes_model:
            self.complete(self.data)

    def tensor(self, array: np.ndarray) -> Tensor:
        """Return ``array`` on the module's device."""
        return torch.from_numpy(array).to(self.device, non_blocking=True)

    def by_layout(
        self, batch: Batch, transform: Callable[[View, Floats], Floats]
    ) -> dict[str, Share]:
        """Transform each subject's windows through their view, and join those of one encoder."""
        groups = defaultdict(list)
        for group in batch:
            groups[group.key.layout].append((self.model.views[self.model.known(group.key)], group))
        return {
            name: Share(
                own[0][0].layout,
                self.tensor(np.vstack([transform(view, group.windows) for view, group in own])),
                self.tensor(np.array([view.index for view, group in own for _ in group.words])),
                [word for _, group in own for word in group.words],
                [(view.index, len(group.words)) for view, group in own],
            )
            for name, own in groups.items()
        }

    def finish_step(self, loss: Tensor) -> Tensor:
        """Log ``loss``, and tie it to every weight if processes must agree on their gradients."""
        self.log("train/loss", loss, on_step=False, on_epoch=True, sync_dist=True, batch_size=1)
        if self.trainer.world_size == 1:
            return loss
        # A batch may lack a modality, and DDP would wait for that encoder.
        return loss + 0 * sum(weights.sum() for weights in self.learner.parameters())
