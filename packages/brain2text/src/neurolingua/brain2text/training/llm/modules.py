"""The LightningModules of the LLM's stages, each of which trains one part of a reader."""

from collections.abc import Sequence

import torch
from lightning import LightningModule
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn
from torchmetrics import MeanMetric

from neurolingua.brain2text.network.encoder import Encoded
from neurolingua.brain2text.network.llm.decoder import Reader
from neurolingua.brain2text.training.llm.data import Lesson
from neurolingua.brain2text.training.optimizer import warm_cosine
from neurolingua.common.storage.checkpoints import Checkpoint, stamp


class _Stage(LightningModule):
    """Trains ``learner``, one part of a reader, which is all that its checkpoints hold."""

    def __init__(self, reader: Reader, learner: nn.Module, lr: float) -> None:
        super().__init__()
        self.learner, self.lr, self.val_loss = learner, lr, MeanMetric()
        self.reader: Reader
        self.__dict__["reader"] = reader  # not as a submodule

    def loss(self, lessons: Sequence[Lesson]) -> Tensor:
        raise NotImplementedError

    def learned(self) -> dict[str, Tensor]:
        raise NotImplementedError

    def on_fit_start(self) -> None:
        self.reader.place(self.device)

    def training_step(self, batch: list[Lesson]) -> Tensor:
        self.reader.train()
        loss = self.loss(batch)
        self.log("train/loss", loss, on_step=False, on_epoch=True, sync_dist=True, batch_size=1)
        return loss

    def validation_step(self, batch: list[Lesson]) -> None:
        self.reader.eval()
        if batch:
            with torch.autocast(self.device.type, enabled=False):
                self.val_loss.update(self.loss(batch), len(batch))

    def on_validation_epoch_end(self) -> None:
        loss = float(self.val_loss.compute())
        self.log_dict({"val/loss": loss, "val/score": -loss})
        self.val_loss.reset()

    def configure_optimizers(self) -> OptimizerLRScheduler:
        optimizer = torch.optim.AdamW(self.learner.parameters(), self.lr, weight_decay=1e-3)
        n_steps = int(self.trainer.estimated_stepping_batches)
        return warm_cosine(optimizer, n_steps // 10, n_steps)

    def on_save_checkpoint(self, checkpoint: Checkpoint) -> None:
        checkpoint |= stamp("brain2text")

    def export(self) -> Checkpoint:
        return stamp("brain2text") | {"learned": self.learned()}


class Alignment(_Stage):
    """Aligns the word vectors, on lessons of `Encoded` rows."""

    def __init__(self, reader: Reader) -> None:
        super().__init__(reader, reader.words, 5 * reader.settings.lr)  # it starts from nothing

    def loss(self, lessons: Sequence[Lesson]) -> Tensor:
        rows, texts, _ = zip(*lessons, strict=True)
        return self.reader.alignment_loss(self.reader.clues(Encoded.join(rows, self.device)), texts)

    def learned(self) -> dict[str, Tensor]:
        return self.reader.export()["words"]


class Adaptation(_Stage):
    """Trains the adapter, on lessons of clues."""

    def __init__(self, reader: Reader) -> None:
        super().__init__(reader, reader.adapter, reader.settings.lr)

    def loss(self, lessons: Sequence[Lesson]) -> Tensor:
        clues, texts, _ = zip(*lessons, strict=True)
        return self.reader.reading_loss(clues, texts)

    def learned(self) -> dict[str, Tensor]:
        return self.reader.copy_adapter()
