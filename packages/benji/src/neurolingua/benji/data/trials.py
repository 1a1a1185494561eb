"""Trials: one window of signal per word.

Every window of a layout has the same length and is encoded alone, so neither a word's
duration nor the gaps to its neighbours can give it away.
"""

import hashlib
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from neurolingua.benji.data.layouts import Layout
from neurolingua.neurodata.recordings.recording import Part, Recording, Segment
from neurolingua.neurodata.recordings.signals import Floats
from neurolingua.neurodata.recordings.windows import grouped

Indices = NDArray[np.int64]

ANYONE = ""  # the generic subject, who stands for anyone who was not in training

_SLACK = 0.012  # s
_BLOCK_VALUES = 2**20  # few enough to stay in a CPU's cache while they are transformed


class Key(NamedTuple):
    """An encoder's name and a subject, by which all that is fitted per subject is stored."""

    layout: str
    subject: str

    @property
    def generic(self) -> "Key":
        """The key of the same encoder's generic subject."""
        return Key(self.layout, ANYONE)


class Context(NamedTuple):
    """The words of a sentence, and the place of a trial's word among them."""

    sentence: tuple[str, ...]
    at: int


@dataclass(frozen=True, eq=False)
class Trial(Segment):
    """The window around one word, which is row ``number`` of the recording's word events."""

    layout: Layout
    number: int
    onset: float
    word: str
    context: Context | None = None

    @property
    def occurrence(self) -> str:
        """The word or, in a sentence, a hash of it and the words before it."""
        if self.context is None:
            return self.word
        said = " ".join((*self.context.sentence[: self.context.at], self.word))
        return hashlib.blake2b(said.encode(), digest_size=8).hexdigest()

    @property
    def key(self) -> Key:
        """Whose trial it is, and for which encoder."""
        return Key(self.layout.name, self.subject)

    @property
    def events(self) -> pd.DataFrame:
        """The events that begin with the trial's word. Its window may reach into others."""
        return self.recording.events[self.recording.events["onset"] == self.onset]

    def read(self) -> Floats:
        """Return ``(n_chans, n_times)``: less the baseline or, in fMRI, averaged over volumes."""
        window = self.recording.signal.read(self.start, self.stop)
        if self.layout.is_fmri:
            return window.mean(axis=1, keepdims=True)
        n_before = round(-self.layout.tmin * self.layout.sfreq)
        window -= window[:, : n_before if n_before > 0 else None].mean(axis=1, keepdims=True)
        return window

    def fingerprint(self) -> int | None:
        """Identify the trial by its middle sample, whatever its file is called; None if flat."""
        middle = (self.start + self.stop) // 2
        sample = self.recording.signal.read(middle, middle + 1)
        digest = hashlib.blake2b(sample.tobytes(), digest_size=7).digest()
        return int.from_bytes(digest) if np.ptp(sample) else None


Trials = dict[Part, list[Trial]]


def word_events(recording: Recording) -> pd.DataFrame:
    """Return the events that are words."""
    return recording.events[recording.events["kind"] == "word"]


def cut_trials(recording: Recording, layout: Layout) -> list[Trial]:
    """Return the trials whose window lies in the recording, in one epoch, and in no bad span."""
    sfreq, words = recording.sfreq, word_events(recording)
    period = recording.epoch_length or recording.signal.n_times
    is_table = layout.is_fmri and recording.epoch_length
    length = period if is_table else max(1, round(layout.duration * sfreq))
    trials = []
    for number, (onset, word) in enumerate(zip(words["onset"], words["text"], strict=True)):
        # The volume that holds the time, or the sample that is nearest to it.
        start = math.floor((onset + layout.tmin) * sfreq + (1e-6 if layout.is_fmri else 0.5))
        first = math.floor(onset * sfreq + 1e-6) // period * period if recording.epoch_length else 0
        # Epochs that were cut at another rate can fall short of the window by part of a sample.
        fitted = min(max(start, first), first + period - length)
        if recording.epoch_length and abs(fitted - start) <= _SLACK * sfreq:
            start = fitted
        stop = start + length
        is_bad = any(a * sfreq < stop and start < b * sfreq for a, b in recording.bad_spans)
        if first <= start and stop <= min(first + period, recording.signal.n_times) and not is_bad:
            trials.append(Trial(recording, start, stop, layout, number, onset, word))
    return trials


def read_windows(trials: Sequence[Trial]) -> Floats:
    """Return ``(n_trials, n_chans, n_times)`` for trials of one layout."""
    layout = trials[0].layout
    # Channels lie innermost, as in the cache, which spares a transposition.
    windows = np.empty((len(trials), layout.n_times, layout.n_chans), np.float32).mT
    for window, trial in zip(windows, trials, strict=True):
        window[:] = trial.read()
    return windows


def in_blocks(trials: Sequence[Trial]) -> list[Sequence[Trial]]:
    """Divide trials of one layout into blocks that are small enough to read at once."""
    step = 1 + _BLOCK_VALUES // (trials[0].layout.n_chans * trials[0].layout.n_times)
    return [trials[first : first + step] for first in range(0, len(trials), step)]


def transformed(transform: Callable[[Floats], Floats], trials: Sequence[Trial]) -> Floats:
    """Return ``transform(read_windows(trials))``, computed block by block."""
    result, first = np.empty(0, np.float32), 0
    for block in in_blocks(trials):
        rows = transform(read_windows(block))
        if not first:
            result = np.empty((len(trials), *rows.shape[1:]), np.float32)
        result[first : first + len(block)] = rows
        first += len(block)
    return result


def by_key(trials: Iterable[Trial]) -> dict[Key, list[Trial]]:
    """Group trials by subject and encoder."""
    return grouped(trials, lambda trial: trial.key)


def words_by_layout(trials: Iterable[Trial]) -> defaultdict[str, set[str]]:
    """Return the words that occur for each encoder."""
    words = defaultdict[str, set[str]](set)
    for trial in trials:
        words[trial.layout.name].add(trial.word)
    return words
