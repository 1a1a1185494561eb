"""Batches of trials, from any mix of subjects and modalities.

A batch depends only on its epoch and number, so workers and resumed runs see the same ones.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from neurolingua.benji.data.layouts import FMRI
from neurolingua.benji.data.subject_transform import SubjectTransform
from neurolingua.benji.data.trials import Key, Trial, read_windows
from neurolingua.neurodata.recordings.signals import Floats
from neurolingua.neurodata.recordings.windows import grouped

_GENERIC_SHARE = 0.2
_MIN_BATCHES = 20  # per epoch, so that little data still trains between checks


@dataclass
class SubjectBatch:
    """One subject's trials in a batch: their positions in the part, words and unscaled windows."""

    key: Key
    positions: list[int]
    words: list[str]
    windows: Floats


Batch = list[SubjectBatch]


class EncoderBatch(NamedTuple):
    """One encoder's trials in a batch, as its network takes them."""

    modality: str
    signals: Tensor
    subjects: Tensor
    words: Tensor  # a number for each distinct word
    vectors: Tensor  # (1, n_trials, n_dims) of the words alone; 2, with those in context
    positions: list[int]
    counts: list[tuple[int, int]]  # each subject's index and number of trials, in order

    def masked_subjects(self, name: str) -> Tensor:
        """Give some EEG and MEG trials to the generic subject, so that its layer learns too."""
        if name == FMRI:
            return self.subjects
        return self.subjects * (torch.rand_like(self.subjects.float()) > _GENERIC_SHARE)


ByEncoder = dict[str, EncoderBatch]


class OrderedTrials(Dataset[Batch]):
    """Each trial once, in order. Batches past the last are empty."""

    def __init__(self, trials: Sequence[Trial], batch_size: int) -> None:
        self.trials, self.batch_size = trials, batch_size
        self.n_batches = math.ceil(len(trials) / batch_size)

    def __getitem__(self, key: tuple[int, int]) -> Batch:
        return self._read(range(len(self.trials))[key[1] * self.batch_size :][: self.batch_size])

    def _read(self, positions: Iterable[int]) -> Batch:
        batch = []
        for key, own in grouped(positions, lambda at: self.trials[at].key).items():
            trials = [self.trials[at] for at in own]
            batch.append(SubjectBatch(key, own, [t.word for t in trials], read_windows(trials)))
        return batch


class RandomTrials(OrderedTrials):
    """Trials drawn at random. An epoch has as many as the data."""

    def __init__(self, trials: Sequence[Trial], batch_size: int, seed: int) -> None:
        super().__init__(trials, min(batch_size, len(trials)))
        self.seed, self.n_batches = seed, max(_MIN_BATCHES, self.n_batches)

    def __getitem__(self, key: tuple[int, int]) -> Batch:
        rng = np.random.default_rng([self.seed, *key])
        return self._read(np.sort(rng.choice(len(self.trials), self.batch_size, False)).tolist())


@dataclass
class PreparedTrials(Dataset[ByEncoder]):
    """The ``batches`` as tensors. Workers prepare them, so that a step need only compute.

    ``prepare`` applies a subject's transform to their windows. ``vectors`` are by word, and
    ``in_context`` by `Trial.occurrence`.
    """

    batches: OrderedTrials
    transforms: Mapping[Key, SubjectTransform]
    prepare: Callable[[SubjectTransform, Floats], Floats]
    vectors: Mapping[str, Floats]
    in_context: Mapping[str, Floats]

    def __post_init__(self) -> None:
        self.n_batches = self.batches.n_batches
        self._numbers = {word: number for number, word in enumerate(self.vectors)}

    def __getitem__(self, key: tuple[int, int]) -> ByEncoder:
        groups = grouped(self.batches[key], lambda own: own.key.layout)
        return {name: self._join(group) for name, group in groups.items()}

    def _join(self, group: Batch) -> EncoderBatch:
        pairs = [(self.transforms[own.key], own) for own in group]
        positions = [at for own in group for at in own.positions]
        words = [word for own in group for word in own.words]
        vectors = [[self.vectors[word] for word in words]]
        if self.in_context:
            occurrences = (self.batches.trials[at].occurrence for at in positions)
            vectors.append([*map(self.in_context.get, occurrences, vectors[0])])
        return EncoderBatch(
            pairs[0][0].layout.modality,
            torch.from_numpy(np.vstack([self.prepare(how, own.windows) for how, own in pairs])),
            torch.tensor([how.index for how, own in pairs for _ in own.positions]),
            torch.tensor([self._numbers[word] for word in words]),
            torch.from_numpy(np.array(vectors)),
            positions,
            [(how.index, len(own.positions)) for how, own in pairs],
        )
