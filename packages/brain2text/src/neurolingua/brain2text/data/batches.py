"""Padded batches of sentences of similar length."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import Dataset

from neurolingua.brain2text.data.alphabet import Alphabet
from neurolingua.brain2text.data.examples import Chain, Example, can_be_spliced, splice
from neurolingua.neurodata.recordings.windows import grouped

Item = TypeVar("Item")

_JITTER = 0.05  # of the lengths that sentences are sorted by, so that batch-mates change
_SAMPLES_PER_PASS = 2**14


class Inputs(NamedTuple):
    """The encoder's input for a batch.

    Attributes
    ----------
    signal : Tensor, shape (batch, n_times, n_chans)
        Zero past each length.
    lengths, subjects : Tensor, shape (batch,)
        Samples of each sentence, and the index of its subject.
    times : Tensor, shape (batch, n_characters)
        The sample of each character, NaN where unknown. Only the synchronous encoder reads them.
    """

    signal: Tensor
    lengths: Tensor
    subjects: Tensor
    times: Tensor = torch.empty(0)


class Batch(NamedTuple):
    """The encoder's input with its targets."""

    inputs: Inputs
    targets: Tensor  # (batch, n_characters) labels, blank past the last
    texts: list[str]
    positions: list[int]  # of the sentences in their part of the data


def pad_inputs(examples: Sequence[Example]) -> Inputs:
    """Read and stack the signals."""
    lengths = [example.signal.n_times for example in examples]
    signals = torch.empty(len(examples), max(lengths), examples[0].signal.n_chans)
    for row, example in zip(signals.numpy(), examples, strict=True):
        for start, block in example.signal.blocks():
            row[start : start + block.shape[1]] = block.T
        row[example.signal.n_times :] = 0
    times = [np.full(len(e.typed), np.nan) if e.times is None else e.times for e in examples]
    return Inputs(
        signals,
        torch.tensor(lengths),
        torch.tensor([example.subject for example in examples]),
        pad_sequence([torch.tensor(t, dtype=torch.float32) for t in times], True, torch.nan),
    )


def group_by_length(examples: Sequence[Example]) -> list[list[int]]:
    """Divide the examples' positions into groups that fill one pass each, with little padding."""
    groups: list[list[int]] = []
    longest = _SAMPLES_PER_PASS
    for position in sorted(range(len(examples)), key=lambda at: -examples[at].signal.n_times):
        if not groups or (len(groups[-1]) + 1) * longest > _SAMPLES_PER_PASS:
            groups.append([])
            longest = examples[position].signal.n_times
        groups[-1].append(position)
    return groups


def map_groups(
    examples: Sequence[Example], function: Callable[[list[int]], Sequence[Item]]
) -> list[Item]:
    """Apply ``function`` to each group of positions, and return its outputs in their order."""
    outputs: dict[int, Item] = {}
    for positions in group_by_length(examples):
        outputs.update(zip(positions, function(positions), strict=True))
    return [outputs[position] for position in range(len(examples))]


@lru_cache(maxsize=2)
def shuffled_buckets(lengths: tuple[int, ...], size: int, seed: tuple[int, ...]) -> list[list[int]]:
    """Deal positions into batches of at most ``size`` and of similar length, in random order."""
    rng = np.random.default_rng(seed)
    order = np.argsort(np.multiply(lengths, rng.lognormal(0, _JITTER, len(lengths))))
    buckets = np.array_split(order, -(-len(order) // size))
    return [buckets[index].tolist() for index in rng.permutation(len(buckets))]


def collate(examples: Sequence[Example], positions: list[int], alphabet: Alphabet) -> Batch:
    """Make a batch of the ``examples`` that stand at ``positions``."""
    targets = pad_sequence([torch.from_numpy(alphabet.targets(e.typed)) for e in examples], True)
    return Batch(pad_inputs(examples), targets, [example.text for example in examples], positions)


class EvaluationBatches(Dataset[Batch | None]):
    """Every sentence once. Numbers past the last batch give None."""

    def __init__(self, examples: Sequence[Example], alphabet: Alphabet) -> None:
        self.examples, self.alphabet, self.groups = examples, alphabet, group_by_length(examples)
        self.n_batches = len(self.groups)

    def __getitem__(self, key: tuple[int, int]) -> Batch | None:
        if (number := key[1]) >= self.n_batches:
            return None
        positions = self.groups[number]
        return collate([self.examples[at] for at in positions], positions, self.alphabet)


@dataclass
class TrainingBatches(Dataset[Batch]):
    """Shuffled and varied batches, which depend on the seed, epoch and number alone.

    A share ``rest`` of the batches include the rest around their sentences, and the others lose
    a random part of their lead. A share ``splicing`` of the timed sentences go through `splice`.
    """

    examples: Sequence[Example]
    alphabet: Alphabet
    batch_size: int
    seed: int
    rest: float
    splicing: float

    def __post_init__(self) -> None:
        self.lengths = tuple(example.signal.n_times for example in self.examples)
        self.n_batches = -(-len(self.examples) // self.batch_size)
        self.donors = grouped(filter(can_be_spliced, self.examples), lambda donor: donor.subject)

    def __getitem__(self, key: tuple[int, int]) -> Batch:
        epoch, number = key
        buckets = shuffled_buckets(self.lengths, self.batch_size, (self.seed, epoch))
        positions = buckets[number % self.n_batches]
        rng = np.random.default_rng([self.seed, epoch, number + 1])
        with_rest = rng.random() < self.rest
        varied = [self._vary(self.examples[at], with_rest, rng) for at in positions]
        return collate(varied, positions, self.alphabet)

    def _vary(self, example: Example, with_rest: bool, rng: np.random.Generator) -> Example:
        if can_be_spliced(example) and rng.random() < self.splicing:
            example = splice(example, self.donors[example.subject], rng)
        signal, times = example.signal, example.times
        if with_rest and example.rest:
            before, after = example.rest
            start, signal = -before.n_times, Chain([before, signal, after])
        else:
            start = min(int(rng.integers(example.lead + 1)), signal.n_times - 1)
            signal = signal.crop(start, signal.n_times)
        return replace(example, signal=signal, times=None if times is None else times - start)
