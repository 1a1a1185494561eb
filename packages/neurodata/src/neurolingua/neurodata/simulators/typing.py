"""Simulated EEG or MEG of people who type sentences."""

import itertools
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.io.tables import read_sentences
from neurolingua.neurodata.simulators.language import sentences
from neurolingua.neurodata.simulators.settings import Event, Sensors, check_settings, seeded_rng

if TYPE_CHECKING:
    import mne

    Run = tuple[mne.io.BaseRaw, list[Event]]

_SENTENCES_PER_RUN = 25
_N_WORDS, _MAX_KEYS = range(3, 13), 100  # in a sentence from a file
_REST = 2.0, 4.0  # s
_PRESS = 0.08  # s for which a key is held
_ROWS = ("qwertyuiop", "asdfghjkl", "zxcvbnm")
_PLACES = {key: (row, col) for row, keys in enumerate(_ROWS) for col, key in enumerate(keys)}
_PLACES[" "] = 3, 5
_FINGERS = (4, 3, 2, 1, 1, 1, 1, 2, 3, 4)  # by column; 0 is the thumb
_MOTOR_CORTEX = (0.65, 0.0, 0.75), (-0.65, 0.0, 0.75)  # of the left hand, and of the right
# A hand's sources: one for any key, five fingers, three rows, and the index finger's reach.
_N_SOURCES = 10
_LEAD = 0.25  # s by which the response begins before the press


@dataclass(frozen=True)
class Typing:
    """Simulated people who all type the same sentences, each in another order.

    Attributes
    ----------
    n_subjects : int
        Number of typists.
    n_sentences : int
        Number of distinct sentences, each of which every typist types once.
    text : str or None
        A text file from which to draw sentences of 3 to 12 words, instead of generating them.
    key_interval : float
        Typical time from one key to the next, in seconds.
    slip_rate : float
        Share of keys that are missed, doubled, swapped or replaced with a neighbour.
    sensors : {"eeg", "meg", "grad"}
        An EEG cap, the 306 Neuromag sensors, or their 204 gradiometers.
    montage : str
        The EEG cap, as one of MNE's montages.
    sfreq : float
        Samples per second.
    snr : float
        Signal power over noise power; at 0 there is nothing to decode.
    seed : int
        The same seed gives the same data.

    Examples
    --------
    >>> Typing(n_subjects=1, n_sentences=2, sensors="eeg").write("typing")
    """

    n_subjects: int = 3
    n_sentences: int = 100
    text: str | None = None
    key_interval: float = 0.2
    slip_rate: float = 0.02
    sensors: Sensors = "meg"
    montage: str = "biosemi64"
    sfreq: float = 100.0
    snr: float = 0.2
    seed: int = 0

    def __post_init__(self) -> None:
        check_settings(self, n_sentences=(1, 100_000), key_interval=(0.08, 2), slip_rate=(0, 0.5))

    def write(self, root: str | Path) -> None:
        """Create the folder ``root`` as a BIDS root, with 25 sentences to a run."""
        from neurolingua.neurodata.simulators.dataset import new_dataset

        prompts = self.prompts()
        with new_dataset(root, "typing", self) as dataset:
            for subject in range(self.n_subjects):
                rng = seeded_rng(self.seed, "subject", subject)
                record = self._typist(rng)
                order = [prompts[index] for index in rng.permutation(len(prompts))]
                for run, first in enumerate(range(0, len(order), _SENTENCES_PER_RUN)):
                    raw, events = record(order[first : first + _SENTENCES_PER_RUN], rng)
                    dataset.add_raw(subject, run, raw, events)

    def record(self, subject: int, prompts: Sequence[str], take: int = 0) -> "Run":
        """Return a new run in which a typist, counted from 0, types ``prompts``, and its events.

        Each ``take`` has its own timing and noise.
        """
        record = self._typist(seeded_rng(self.seed, "subject", subject))
        return record(prompts, seeded_rng(self.seed, "take", subject, take))

    def _typist(
        self, own: np.random.Generator
    ) -> Callable[[Sequence[str], np.random.Generator], "Run"]:
        """Draw a typist's head and pace, and return a function that records a run."""
        from neurolingua.neurodata.simulators.head import Dipoles, Head, evoke, waves

        shared = seeded_rng(self.seed, "sources")
        sources = Dipoles.around(np.repeat(_MOTOR_CORTEX, _N_SOURCES, axis=0), 0.2, shared)
        peaks = _LEAD + shared.uniform(0.01, 0.07, 2 * _N_SOURCES)
        # A slow field prepares the movement, and a sharp one of opposite sign follows the press.
        kernels = waves(self.sfreq, peaks, [0.025], 0.5)
        kernels -= 0.4 * waves(self.sfreq, peaks - 0.1, [0.045], 0.5)
        head = Head(self.sensors, self.montage, self.sfreq, sources, own)
        interval = self.key_interval * own.uniform(0.85, 1.15)

        def record(prompts: Sequence[str], rng: np.random.Generator) -> "Run":
            events = self.type_out(prompts, interval, rng)
            keys = [event for event in events if event.trial_type == "key"]
            onsets = np.array([key.onset for key in keys]) - _LEAD
            heights = np.array([_movement(key.text) for key in keys])
            heights *= rng.lognormal(0, 0.2, heights.shape)
            activity = evoke(onsets, heights, kernels, self.sfreq, onsets[-1] + _REST[1])
            return head.record(activity, self.snr, rng), events

        return record

    def prompts(self) -> list[str]:
        """Return the sentences to type."""
        rng = seeded_rng(self.seed, "sentences")
        if self.text is None:
            return list(itertools.islice(sentences(rng), self.n_sentences))
        found = list(dict.fromkeys(_read_sentences(Path(self.text).expanduser())))
        if len(found) < self.n_sentences:
            raise InputError(
                f"{self.text} has {len(found)} distinct sentences of 3 to 12 words in the letters "
                f"a to z, but n_sentences is {self.n_sentences}. Lower it, or add text."
            )
        return [found[index] for index in rng.permutation(len(found))[: self.n_sentences]]

    def type_out(
        self, prompts: Sequence[str], interval: float, rng: np.random.Generator
    ) -> list[Event]:
        """Return the sentences and keys of one run."""
        events, end = [], 0.0
        for prompt in prompts:
            start, keys = end + rng.uniform(*_REST), _with_typos(prompt, self.slip_rate, rng)
            effort = np.array([2.0, *itertools.starmap(_key_delay, itertools.pairwise(keys))])
            gaps = interval * effort * rng.lognormal(0, 0.25, len(keys))
            onsets = start + np.cumsum(gaps.clip(_PRESS / 2))
            end = onsets[-1] + 0.4
            events.append(Event(start, end - start, prompt, "sentence"))
            events += [Event(at, _PRESS, key, "key") for at, key in zip(onsets, keys, strict=True)]
        return events


def _read_sentences(path: Path) -> Iterator[str]:
    """Yield a text's short sentences, in lower case and without accents or punctuation."""
    for sentence in read_sentences(path):
        letters = unicodedata.normalize("NFKD", sentence.casefold())
        words = re.findall(r"[^\W_]+", re.sub(r"[\u0300-\u036f'\u2019]", "", letters))
        if len(words) in _N_WORDS and re.fullmatch(f"[a-z ]{{,{_MAX_KEYS}}}", " ".join(words)):
            yield " ".join(words)


def _with_typos(prompt: str, rate: float, rng: np.random.Generator) -> str:
    """Return what is typed for ``prompt``. The last key is always pressed."""
    keys = list(prompt)
    for at in np.flatnonzero(rng.random(len(keys) - 1) < rate)[::-1]:
        key, following = keys[at : at + 2]
        near = [k for k in _PLACES if np.abs(np.subtract(_PLACES[k], _PLACES[key])).sum() == 1]
        slips = following, 2 * key + following, following + key, rng.choice(near) + following
        keys[at : at + 2] = slips[rng.choice(4, p=(0.2, 0.15, 0.15, 0.5))]
    return "".join(keys)


def _finger(key: str) -> tuple[int, int]:
    """Return the hand, 0 for the left, and the finger of a touch typist."""
    column = _PLACES[key][1]
    return int(column >= 5), 0 if key == " " else _FINGERS[column]


def _key_delay(previous: str, key: str) -> float:
    """Return the relative time to a key: longest for a new word, shortest for the other hand."""
    if previous == " ":
        return 1.35
    if _finger(previous) == _finger(key):
        return 1.15
    return 1.0 if _finger(previous)[0] == _finger(key)[0] else 0.8


def _movement(key: str) -> np.ndarray:
    """Return how strongly ``key`` drives each source. The hand is clearer than the key."""
    (hand, finger), (row, column) = _finger(key), _PLACES[key]
    drive = np.zeros((2, _N_SOURCES))
    drive[hand, 0], drive[1 - hand, 0] = 1.5, 0.3
    drive[hand, 1:6] = 0.3 ** np.abs(np.arange(5) - finger)  # neighbours move along
    if key != " ":
        drive[hand, 6 + row], drive[hand, 9] = 0.7, 0.7 * (column in (4, 5))
    return drive.ravel()
