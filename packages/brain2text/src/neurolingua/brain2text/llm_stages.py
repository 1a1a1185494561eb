"""The LLM's stages, behind a frozen encoder whose output is computed once."""

import logging
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from lightning import LightningDataModule, LightningModule
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from rapidfuzz.distance import Levenshtein
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, Dataset
from torchmetrics import MeanMetric

from neurolingua.brain2text.batches import Example, shuffled_buckets, spread_out
from neurolingua.brain2text.data import Brain2TextDataModule
from neurolingua.brain2text.decoder import Decoder
from neurolingua.brain2text.encoder import Encoded
from neurolingua.brain2text.llm import Adapter, average_factors, average_products
from neurolingua.brain2text.noise import with_noise
from neurolingua.brain2text.optimizer import warm_cosine
from neurolingua.brain2text.reader import Clue, Reader
from neurolingua.common.checkpoints import Checkpoint, stamp
from neurolingua.common.data import numbered_loader
from neurolingua.common.stages import Stages

logger = logging.getLogger(__name__)

_MAX_VALIDATED = 32  # sentences; they only choose among a few epochs
_ALIGNMENT_BATCH = 16
_N_PROBED = 64


class Lesson(NamedTuple):
    """A sentence as the frozen layers gave it: one `Encoded` row, or its `Clue`."""

    given: Any
    text: str
    subject: int


def train_reader(
    reader: Reader, decoder: Decoder, data: Brain2TextDataModule, stages: Stages
) -> Checkpoint:
    """Align the word vectors and train the adapter as far as the settings ask; export them."""
    settings = reader.settings
    aligns = settings.neuro_tokens and settings.align_epochs > 0
    if not (aligns or settings.epochs):
        return reader.export()
    train, val = data.examples("train"), spread_out(data.examples("val"), 256)
    if settings.match_errors:
        level = _matching_noise(decoder, spread_out(train, _N_PROBED), val)
        train = [with_noise(example, level, seed) for seed, example in enumerate(train)]

    def lessons(examples: Sequence[Example], keep: Callable[[Encoded], Any]) -> list[Lesson]:
        given = decoder.apply(examples, keep)
        return [Lesson(g, e.text, e.subject) for g, e in zip(given, examples, strict=True)]

    device = decoder.encoder.device
    if aligns:
        logger.info("Aligning word vectors with %s.", settings.name)
        parts = [lessons(examples, _unpad) for examples in (train, val)]
        rows = _Lessons(parts[0], parts[1], _ALIGNMENT_BATCH)
        best = stages.fit(_Alignment(reader), rows, "alignment", settings.align_epochs)
        reader.words.load_state_dict(best["learned"])
        reader.place(device)
        parts[0] = spread_out(parts[0], settings.max_sentences)
        with torch.no_grad():
            parts = [_with_clues(reader, part) for part in parts]
    else:
        train = spread_out(train, settings.max_sentences)
        clues = reader.place(device).clues
        parts = [lessons(part, lambda batch: _on_cpu(clues(batch))) for part in (train, val)]
    if not settings.epochs:
        return reader.export()

    start = reader.copy_adapter()

    def adapt(name: str, train: list[Lesson], val: list[Lesson]) -> Adapter:
        logger.info("Training %s on %d sentences.", name, len(train))
        reader.llm.load_adapter(start)
        rows = _Lessons(train, spread_out(val, _MAX_VALIDATED), settings.batch_size)
        return stages.fit(_Adaptation(reader), rows, name, settings.epochs)["learned"]

    if settings.adapters == "joint":
        return reader.export() | {"adapter": adapt("adapter", *parts)}
    adapters = []
    for subject in sorted({lesson.subject for lesson in parts[0]}):
        own = [[lesson for lesson in part if lesson.subject == subject] for part in parts]
        adapters.append(adapt(f"adapter-{subject}", own[0], own[1] or spread_out(parts[1], 8)))
    return with_soup(reader.export(), adapters, settings.average)


def with_soup(saved: Checkpoint, adapters: Sequence[Adapter], average: str) -> Checkpoint:
    """Return an exported reader whose adapter is the average of ``adapters``."""
    adapter = (average_factors if average == "factors" else average_products)(adapters)
    rank = next(len(tensor) for key, tensor in adapter.items() if "lora_A" in key)
    return saved | {"adapter": adapter, "settings": saved["settings"] | {"rank": rank}}


def _matching_noise(decoder: Decoder, train: Sequence[Example], val: Sequence[Example]) -> float:
    """Find the noise at which the encoder reads its training data no better than new data.

    Without it the LLM meets guesses that are too good, and learns only to copy them.
    """

    def error(examples: Sequence[Example]) -> float:
        pairs = zip(decoder.apply(examples, decoder.guess), examples, strict=True)
        return float(np.mean([Levenshtein.distance(g, e.text) / len(e.text) for g, e in pairs]))

    levels, wanted, errors = (0, 0.125, 0.25, 0.5, 1), error(val), []
    for level in levels:
        errors.append(error([with_noise(e, level, seed) for seed, e in enumerate(train)]))
        if errors[-1] >= wanted:
            break
    return float(np.interp(wanted, np.maximum.accumulate(errors), levels[: len(errors)]))


def _unpad(encoded: Encoded) -> list[Encoded]:
    rows = zip(encoded.logits.cpu(), encoded.lengths.cpu(), encoded.frames.cpu(), strict=True)
    return [Encoded(logits[:n].clone(), n, frames[:n].bfloat16()) for logits, n, frames in rows]


def _clues(reader: Reader, lessons: Sequence[Lesson]) -> list[Clue]:
    logits, lengths, frames, _ = zip(*(lesson.given for lesson in lessons), strict=True)
    padded = pad_sequence(logits, True), torch.stack(lengths), pad_sequence(frames, True).float()  # type: ignore[arg-type]
    return reader.clues(Encoded(*(tensor.to(reader.words.bias.device) for tensor in padded)))


def _on_cpu(clues: Sequence[Clue]) -> list[Clue]:
    return [Clue(guess, vectors.cpu()) for guess, vectors in clues]


def _with_clues(reader: Reader, lessons: Sequence[Lesson]) -> list[Lesson]:
    return [lesson._replace(given=_on_cpu(_clues(reader, [lesson]))[0]) for lesson in lessons]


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


class _Lessons(LightningDataModule):
    def __init__(self, train: Sequence[Lesson], val: Sequence[Lesson], batch_size: int) -> None:
        super().__init__()
        self.train, self.val = _Buckets(train, batch_size, True), _Buckets(val, batch_size, False)

    def train_dataloader(self) -> DataLoader[Any]:
        return numbered_loader(self.train, self.train.n_batches, self.trainer)

    def val_dataloader(self) -> DataLoader[Any]:
        return numbered_loader(self.val, self.val.n_batches, self.trainer)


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


class _Alignment(_Stage):
    def __init__(self, reader: Reader) -> None:
        super().__init__(reader, reader.words, 5 * reader.settings.lr)  # it starts from nothing

    def loss(self, lessons: Sequence[Lesson]) -> Tensor:
        texts = [lesson.text for lesson in lessons]
        return self.reader.alignment_loss(_clues(self.reader, lessons), texts)

    def learned(self) -> dict[str, Tensor]:
        return self.reader.export()["words"]


class _Adaptation(_Stage):
    def __init__(self, reader: Reader) -> None:
        super().__init__(reader, reader.adapter, reader.settings.lr)

    def loss(self, lessons: Sequence[Lesson]) -> Tensor:
        clues, texts, _ = zip(*lessons, strict=True)
        return self.reader.reading_loss(clues, texts)

    def learned(self) -> dict[str, Tensor]:
        return self.reader.copy_adapter()
