"""The data of the LLM's stages: the frozen layers' output for each sentence."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from lightning import LightningDataModule
from torch.utils.data import DataLoader, Dataset

from neurolingua.brain2text.data.batches import shuffled_buckets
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
