"""Padded batches of sentences of similar length."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import Dataset

from neurolingua.brain2text.data.alphabet import Alphabet
from neurolingua.brain2text.network.encoder import Inputs
from neurolingua.neurodata.recordings.signals import Signal

Item = TypeVar("Item")

_JITTER = 0.05  # of the lengths that sentences are sorted by, so that batch-mates change
_SAMPLES_PER_PASS = 2**14


@dataclass(frozen=True)
class Example:
    """A scaled signal with its subject's index; see `Sentence` for its text."""

    signal: Signal
    subject: int
    text: str = ""
    typed: str = ""
    times: NDArray[np.float64] | None = None
    lead: int = 0  # samples before the sentence begins
    rest: tuple[Signal, Signal] | None = None  # before the signal, and after it


class Batch(NamedTuple):
    """Inputs, and what training may know besides.

    Attributes
    ----------
    inputs : Inputs
    targets, times : Tensor, shape (batch, n_characters)
        Labels, blank past the last; and the sample of each, NaN where unknown.
    texts : list of str
    positions : list of int
        Where the sentences stand in their part of the data.
    """

    inputs: Inputs
    targets: Tensor
    times: Tensor
    texts: list[str]
    positions: list[int]


def pad_inputs(examples: Sequence[Example], with_presses: bool) -> Inputs:
    """Read and stack the signals."""
    signals = [torch.from_numpy(example.signal.read()).T for example in examples]
    return Inputs(
        pad_sequence(signals, batch_first=True),
        torch.tensor([len(signal) for signal in signals]),
        torch.tensor([example.subject for example in examples]),
        _pad_times(examples) if with_presses else None,
    )


def _pad_times(examples: Sequence[Example]) -> Tensor:
    times = [np.full(len(e.typed), np.nan) if e.times is None else e.times for e in examples]
    return pad_sequence([torch.tensor(t, dtype=torch.float32) for t in times], True, torch.nan)


def spread_out(items: Sequence[Item], limit: int | None) -> list[Item]:
    """Return at most ``limit`` of ``items``, evenly spaced."""
    n = min(len(items), limit or len(items))
    return [items[at * len(items) // n] for at in range(n)]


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


def collate(
    examples: Sequence[Example], positions: list[int], alphabet: Alphabet, with_presses: bool
) -> Batch:
    """Make a batch of the ``examples`` that stand at ``positions``."""
    targets = [torch.from_numpy(alphabet.encode(example.typed)) for example in examples]
    return Batch(
        pad_inputs(examples, with_presses),
        pad_sequence(targets, batch_first=True),
        _pad_times(examples),
        [example.text for example in examples],
        positions,
    )


class EvaluationBatches(Dataset[Batch | None]):
    """Every sentence once. Numbers past the last batch give None."""

    def __init__(self, examples: Sequence[Example], alphabet: Alphabet, with_presses: bool) -> None:
        self.examples, self.alphabet, self.with_presses = examples, alphabet, with_presses
        self.groups = group_by_length(examples)
        self.n_batches = len(self.groups)

    def __getitem__(self, key: tuple[int, int]) -> Batch | None:
        if (number := key[1]) >= self.n_batches:
            return None
        examples = [self.examples[at] for at in self.groups[number]]
        return collate(examples, self.groups[number], self.alphabet, self.with_presses)
