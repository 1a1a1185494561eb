"""The modules and data of the LLM's stages, each of which trains one part of an `LlmDecoder`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from lightning import LightningDataModule, LightningModule
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset
from torchmetrics import MeanMetric

from neurolingua.brain2text.data.batches import shuffled_buckets
from neurolingua.brain2text.network.encoder import Encoded
from neurolingua.brain2text.network.llm.decoder import LlmDecoder
from neurolingua.brain2text.training.optimizer import warm_cosine
from neurolingua.common.storage.checkpoints import Checkpoint, stamp
from neurolingua.common.training.loaders import numbered_loader


class StageSample(NamedTuple):
    """A sentence with the frozen layers' output for it: one `Encoded` row, or a `Prompt`."""

    features: Any
    text: str
    subject: int


class StageData(LightningDataModule):
    """Serves the samples of one stage in batches."""

    def __init__(
        self, train: Sequence[StageSample], val: Sequence[StageSample], batch_size: int
    ) -> None:
        super().__init__()
        self.train, self.val = _Buckets(train, batch_size, True), _Buckets(val, batch_size, False)

    def train_dataloader(self) -> DataLoader[Any]:
        return numbered_loader(self.train, self.train.n_batches, self.trainer)

    def val_dataloader(self) -> DataLoader[Any]:
        return numbered_loader(self.val, self.val.n_batches, self.trainer)

    def transfer_batch_to_device(self, batch: Any, *args: Any, **kwargs: Any) -> Any:
        if batch and isinstance(batch[0].features, Encoded):
            return batch  # words are cut on the CPU, so `Alignment` moves only the frames
        return super().transfer_batch_to_device(batch, *args, **kwargs)


class _Buckets(Dataset[list[StageSample]]):
    """Batches of similar length. Past the last, training starts over and validation has none."""

    def __init__(self, samples: Sequence[StageSample], size: int, is_training: bool) -> None:
        self.samples, self.size, self.is_training = samples, size, is_training
        self.lengths = tuple(len(sample.text) for sample in samples)
        self.n_batches = -(-len(samples) // size)

    def __getitem__(self, key: tuple[int, int]) -> list[StageSample]:
        epoch, number = key
        if number >= self.n_batches and not self.is_training:
            return []
        buckets = shuffled_buckets(self.lengths, self.size, (epoch * self.is_training,))
        return [self.samples[at] for at in buckets[number % self.n_batches]]


class _Stage(LightningModule):
    """Trains ``learner``, one part of the LLM decoder, which is all that its checkpoints hold."""

    def __init__(self, llm_decoder: LlmDecoder, learner: nn.Module, lr: float) -> None:
        super().__init__()
        self.learner, self.lr, self.val_loss = learner, lr, MeanMetric()
        self.llm_decoder: LlmDecoder
        self.__dict__["llm_decoder"] = llm_decoder  # not as a submodule

    def loss(self, samples: Sequence[StageSample]) -> Tensor:
        raise NotImplementedError

    def learned(self) -> dict[str, Tensor]:
        raise NotImplementedError

    def on_fit_start(self) -> None:
        self.llm_decoder.place(self.device)

    def training_step(self, batch: list[StageSample]) -> Tensor:
        self.llm_decoder.train()
        loss = self.loss(batch)
        self.log("train/loss", loss, on_step=False, on_epoch=True, sync_dist=True, batch_size=1)
        return loss

    def validation_step(self, batch: list[StageSample]) -> None:
        self.llm_decoder.eval()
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
    """Aligns the word vectors, on samples of `Encoded` rows."""

    def __init__(self, llm_decoder: LlmDecoder) -> None:
        lr = 5 * llm_decoder.settings.lr  # the word tokenizer starts untrained
        super().__init__(llm_decoder, llm_decoder.words, lr)

    def loss(self, samples: Sequence[StageSample]) -> Tensor:
        rows, texts, _ = zip(*samples, strict=True)
        encoded = Encoded.join(rows, torch.device("cpu"))
        frames = encoded.frames.to(self.device, non_blocking=True)
        prompts = self.llm_decoder.prompts(encoded._replace(frames=frames))
        return self.llm_decoder.alignment_loss(prompts, texts)

    def learned(self) -> dict[str, Tensor]:
        return self.llm_decoder.export()["words"]


class Adaptation(_Stage):
    """Trains the adapter, on samples of prompts."""

    def __init__(self, llm_decoder: LlmDecoder) -> None:
        super().__init__(llm_decoder, llm_decoder.adapter.requires_grad_(), llm_decoder.settings.lr)

    def loss(self, samples: Sequence[StageSample]) -> Tensor:
        prompts, texts, _ = zip(*samples, strict=True)
        return self.llm_decoder.reading_loss(prompts, texts)

    def learned(self) -> dict[str, Tensor]:
        return self.llm_decoder.copy_adapter()
