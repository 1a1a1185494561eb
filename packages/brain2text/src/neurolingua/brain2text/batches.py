"""Padded batches of sentences of similar length."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import Dataset

from neurolingua.brain2text.alphabet import Alphabet
from neurolingua.brain2text.encoder import Inputs
from neurolingua.neurodata.signals import ArraySignal, Signal

Item = TypeVar("Item")

_JITTER = 0.05  # of the lengths that sentences are sorted by, so that batch-mates change
_MAX_RUN = 3  # words that splicing takes from one sentence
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


@lru_cache(maxsize=2)
def shuffled_buckets(lengths: tuple[int, ...], size: int, seed: tuple[int, ...]) -> list[list[int]]:
    """Deal positions into batches of at most ``size`` and of similar length, in random order."""
    rng = np.random.default_rng(seed)
    order = np.argsort(np.multiply(lengths, rng.lognormal(0, _JITTER, len(lengths))))
    buckets = np.array_split(order, -(-len(order) // size))
    return [buckets[index].tolist() for index in rng.permutation(len(buckets))]


class _Batches(Dataset[Batch | None]):
    def __init__(self, examples: Sequence[Example], alphabet: Alphabet, with_presses: bool) -> None:
        self.examples, self.alphabet, self.with_presses = examples, alphabet, with_presses

    def collate(self, examples: Sequence[Example], positions: list[int]) -> Batch:
        targets = [torch.from_numpy(self.alphabet.encode(example.typed)) for example in examples]
        return Batch(
            pad_inputs(examples, self.with_presses),
            pad_sequence(targets, batch_first=True),
            _pad_times(examples),
            [example.text for example in examples],
            positions,
        )


class EvaluationBatches(_Batches):
    """Every sentence once. Numbers past the last batch give None."""

    def __init__(self, examples: Sequence[Example], alphabet: Alphabet, with_presses: bool) -> None:
        super().__init__(examples, alphabet, with_presses)
        self.groups = group_by_length(examples)
        self.n_batches = len(self.groups)

    def __getitem__(self, key: tuple[int, int]) -> Batch | None:
        if (number := key[1]) >= self.n_batches:
            return None
        return self.collate([self.examples[at] for at in self.groups[number]], self.groups[number])


class TrainingBatches(_Batches):
    """Shuffled batches that depend on the seed, epoch and number alone.

    Parameters
    ----------
    examples, alphabet, with_presses
    batch_size, seed : int
    rest : float
        Share of the batches that include the rest around their sentences. The others lose
        a random part of their lead.
    splicing : float
        Share of the timed sentences whose inner words are replaced with others; see `splice`.
    """

    def __init__(
        self,
        examples: Sequence[Example],
        alphabet: Alphabet,
        with_presses: bool,
        batch_size: int,
        seed: int,
        rest: float,
        splicing: float,
    ) -> None:
        super().__init__(examples, alphabet, with_presses)
        self.batch_size, self.seed = batch_size, seed
        self.rest, self.splicing = rest, splicing
        self.lengths = tuple(example.signal.n_times for example in examples)
        self.n_batches = -(-len(examples) // batch_size)
        self.donors: dict[int, list[Example]] = defaultdict(list)
        for example in filter(_can_be_spliced, examples):
            self.donors[example.subject].append(example)

    def __getitem__(self, key: tuple[int, int]) -> Batch:
        epoch, number = key
        buckets = shuffled_buckets(self.lengths, self.batch_size, (self.seed, epoch))
        positions = buckets[number % self.n_batches]
        rng = np.random.default_rng([self.seed, epoch, number + 1])
        with_rest = rng.random() < self.rest
        varied = [self._vary(self.examples[at], with_rest, rng) for at in positions]
        return self.collate(varied, positions)

    def _vary(self, example: Example, with_rest: bool, rng: np.random.Generator) -> Example:
        if _can_be_spliced(example) and rng.random() < self.splicing:
            example = splice(example, self.donors[example.subject], rng)
        signal, times = example.signal, example.times
        if with_rest and example.rest:
            before, after = example.rest
            start = -before.n_times
            signal = ArraySignal(np.concatenate([s.read().T for s in (before, signal, after)]).T)
        else:
            start = min(int(rng.integers(example.lead + 1)), signal.n_times - 1)
            signal = signal.crop(start, signal.n_times)
        return replace(example, signal=signal, times=None if times is None else times - start)


def _can_be_spliced(example: Example) -> bool:
    return example.times is not None and example.typed.count(" ") >= 2


def splice(example: Example, donors: Sequence[Example], rng: np.random.Generator) -> Example:
    """Keep the first and last word, and fill the time between with runs of donors' words.

    Cuts fall on spaces. The result is a sentence that nobody produced, so the encoder cannot
    recall it, and must read the signal.
    """
    cuts = _cuts(example)
    first, last = cuts[1], cuts[-2]
    pieces, room = [(example, cuts[0], first)], last.sample - first.sample
    for _ in range(len(cuts) + 4):
        cuts_of_donor = _cuts(donor := donors[int(rng.integers(len(donors)))])[1:-1]
        at = rng.integers(len(cuts_of_donor) - 1)
        begin, *ends = cuts_of_donor[at : at + 2 + rng.integers(_MAX_RUN)]
        if fitting := [end for end in ends if end.sample - begin.sample <= room]:
            pieces.append((donor, begin, fitting[-1]))
            room -= fitting[-1].sample - begin.sample
    pieces.append((example, last, cuts[-1]))

    typed, signals, times, offset = "", [], [], 0
    for source, (first_key, start), (last_key, stop) in pieces:
        assert source.times is not None
        typed += source.typed[first_key:last_key]
        signals.append(source.signal.read(start, stop).T)
        times.append(source.times[first_key:last_key] - start + offset)
        offset += stop - start
    signal = ArraySignal(np.concatenate(signals).T)
    text = " ".join(typed.split())
    return replace(example, signal=signal, text=text, typed=typed, times=np.concatenate(times))


class _Cut(NamedTuple):
    character: int
    sample: int


def _cuts(example: Example) -> list[_Cut]:
    """Return a cut at the start, at each space, and at the end."""
    assert example.times is not None
    spaces = [at for at, character in enumerate(example.typed) if character == " "]
    samples = np.maximum.accumulate(example.times[spaces].clip(0, example.signal.n_times))
    inner = map(_Cut, spaces, samples.astype(int).tolist())
    return [_Cut(0, 0), *inner, _Cut(len(example.typed), example.signal.n_times)]
