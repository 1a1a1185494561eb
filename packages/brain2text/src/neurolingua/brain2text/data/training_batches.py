"""Training batches, whose sentences are shifted, given their rest, or spliced from others."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from torch.utils.data import Dataset

from neurolingua.brain2text.data.alphabet import Alphabet
from neurolingua.brain2text.data.batches import Batch, Example, collate, shuffled_buckets
from neurolingua.neurodata.recordings.signals import ArraySignal

_MAX_RUN = 3  # words that splicing takes from one sentence


class TrainingBatches(Dataset[Batch]):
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
        self.examples, self.alphabet, self.with_presses = examples, alphabet, with_presses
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
        return collate(varied, positions, self.alphabet, self.with_presses)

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
