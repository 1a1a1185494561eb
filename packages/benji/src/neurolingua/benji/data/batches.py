"""Batches of trials, from any mix of subjects and modalities.

A batch depends only on its epoch and number, so workers and resumed runs see the same ones.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from torch.utils.data import Dataset

from neurolingua.benji.data.trials import Key, Trial, read_windows
from neurolingua.neurodata.recordings.signals import Floats

_MIN_BATCHES = 20  # per epoch, so that little data still trains between checks


@dataclass
class Group:
    """One subject's share of a batch: places in the part, words, and unscaled windows."""

    key: Key
    positions: list[int]
    words: list[str]
    windows: Floats


Batch = list[Group]


class OrderedTrials(Dataset[Batch]):
    """Each trial once, in order. Batches past the last are empty."""

    def __init__(self, trials: Sequence[Trial], batch_size: int) -> None:
        self.trials, self.batch_size = trials, batch_size
        self.n_batches = math.ceil(len(trials) / batch_size)

    def __getitem__(self, key: tuple[int, int]) -> Batch:
        return self._read(range(len(self.trials))[key[1] * self.batch_size :][: self.batch_size])

    def _read(self, positions: Iterable[int]) -> Batch:
        shares = defaultdict(list)
        for position in positions:
            shares[self.trials[position].key].append(position)
        trials = self.trials
        return [
            Group(key, own, [trials[i].word for i in own], read_windows([trials[i] for i in own]))
            for key, own in shares.items()
        ]


class RandomTrials(OrderedTrials):
    """Trials drawn at random. An epoch has as many as the data."""

    def __init__(self, trials: Sequence[Trial], batch_size: int, seed: int) -> None:
        super().__init__(trials, min(batch_size, len(trials)))
        self.seed, self.n_batches = seed, max(_MIN_BATCHES, self.n_batches)

    def __getitem__(self, key: tuple[int, int]) -> Batch:
        rng = np.random.default_rng([self.seed, *key])
        return self._read(np.sort(rng.choice(len(self.trials), self.batch_size, False)).tolist())
