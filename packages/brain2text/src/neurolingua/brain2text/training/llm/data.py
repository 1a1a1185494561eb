"""What the LLM's stages learn from: the frozen layers' output for each sentence."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from lightning import LightningDataModule
from torch.utils.data import DataLoader, Dataset

from neurolingua.brain2text.data.batches import shuffled_buckets
from neurolingua.common.training.loaders import numbered_loader


class Lesson(NamedTuple):
    """A sentence as the frozen layers gave it: one `Encoded` row, or its `Clue`."""

    given: Any
    text: str
    subject: int


class Lessons(LightningDataModule):
    """Serves lessons in batches."""

    def __init__(self, train: Sequence[Lesson], val: Sequence[Lesson], batch_size: int) -> None:
        super().__init__()
        self.train, self.val = _Buckets(train, batch_size, True), _Buckets(val, batch_size, False)

    def train_dataloader(self) -> DataLoader[Any]:
        return numbered_loader(self.train, self.train.n_batches, self.trainer)

    def val_dataloader(self) -> DataLoader[Any]:
        return numbered_loader(self.val, self.val.n_batches, self.trainer)


class _Buckets(Dataset[list[Lesson]]):
    """Batches of similar length. Past the last, training starts over and validation has none."""

    def __init__(self, lessons: Sequence[Lesson], size: int, is_training: bool) -> None:
        self.lessons, self.size, self.is_training = lessons, size, is_training
        self.lengths = tuple(len(lesson.text) for lesson in lessons)
        self.n_batches = -(-len(lessons) // size)

    def __getitem__(self, key: tuple[int, int]) -> list[Lesson]:
        epoch, number = key
        if number >= self.n_batches and not self.is_training:
            return []
        buckets = shuffled_buckets(self.lengths, self.size, (epoch * self.is_training,))
        return [self.lessons[at] for at in buckets[number % self.n_batches]]
