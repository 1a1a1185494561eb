"""Simulated EEG, MEG and fMRI of people who read single words."""

import itertools
import math
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np

from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.io.tables import read_text
from neurolingua.neurodata.simulators.language import NOUNS
from neurolingua.neurodata.simulators.settings import Event, Sensors, check_settings, seeded_rng

if TYPE_CHECKING:
    from neurolingua.neurodata.simulators.dataset import BidsRoot

MAX_WORDS = 5000

_MODALITIES = ("eeg", "meg", "fmri")
_N_CODES = 16  # directions of the vector space that the brain tells apart
_DISPLAY = 0.5  # s for which a word is shown
_WORDS_PER_RUN = 250
_VISUAL_CORTEX = (-0.4, -1.0, 0.0), (0.4, -1.0, 0.0)
_SEMANTIC_CORTEX = (-1.0, -0.2, 0.1), (-0.7, 0.7, 0.2), (-0.7, -0.6, 0.5), (1.0, -0.2, 0.1)
_TR, _VOLUME = 2.0, (10, 12, 8)  # s; voxels
_FMRI_STEP = 0.1  # s


@dataclass(frozen=True)
class Words:
    """Simulated people who read words one at a time, and whose response follows the meaning.

    Attributes
    ----------
    n_subjects : int
        Number of readers; each is recorded in every modality.
    modalities : str
        Any of eeg, meg and fmri, between commas.
    n_words : int
        Size of the vocabulary, unless words names one.
    n_runs : int
        Runs per subject and modality, each with all words; one of over 250 trials is divided.
    n_repeats : int
        How often each word occurs in a run.
    story_words : int or None
        Make each run a story of this many words, at the pace of speech and the same for all.
    words : str or None
        A text file with the vocabulary, one word per line.
    vectors : str or None
        A GloVe or word2vec text file to use instead of generated vectors.
    n_dims : int
        Length of the generated vectors.
    sensors : {"meg", "grad"}
        For MEG: the 306 Neuromag sensors, or their 204 gradiometers.
    montage : str
        The EEG cap, as one of MNE's montages.
    sfreq : float
        Samples per second of EEG and MEG.
    snr : float
        Signal power over noise power; at 0 there is nothing to decode.
    seed : int
        The same seed gives the same data.

    Examples
    --------
    >>> Words(n_subjects=1, modalities="eeg", n_words=4, n_runs=1).write("words")
    """

    n_subjects: int = 3
    modalities: str = "eeg,meg,fmri"
    n_words: int = 40
    n_runs: int = 5
    n_repeats: int = 2
    words: str | None = None
    vectors: str | None = None
    n_dims: int = 50
    sensors: Literal["meg", "grad"] = "meg"
    montage: str = "biosemi32"
    sfreq: float = 128.0
    snr: float = 0.05
    seed: int = 0
    story_words: int | None = None

    def __post_init__(self) -> None:
        check_settings(
            self, n_words=(2, MAX_WORDS), n_runs=(1, 100), n_repeats=(1, 100), n_dims=(2, 4096)
        )
        if self.story_words is not None and not 100 <= self.story_words <= 20_000:
            raise InputError(f"story_words must be from 100 to 20000, got {self.story_words}.")
        if not self._modalities <= {*_MODALITIES}:
            raise InputError(
                f"modalities must be any of eeg, meg and fmri, between commas; "
                f"got '{self.modalities}'."
            )
        if self.sensors not in ("meg", "grad"):
            raise InputError("sensors must be meg or grad here. Choose EEG with modalities.")

    @property
    def _modalities(self) -> set[str]:
        return {name.strip().lower() for name in self.modalities.split(",")}

    def write(self, root: str | Path) -> None:
        """Create the folder ``root`` as a BIDS root, with ``stimuli/vectors.txt``."""
        from neurolingua.neurodata.simulators.dataset import new_dataset

        words, vectors = self._vocabulary()
        projection = seeded_rng(self.seed, "codes").normal(size=(vectors.shape[1], _N_CODES))
        codes = (vectors - vectors.mean(axis=0)) @ projection
        if not codes.std() > 1e-6 * np.abs(vectors).max():
            raise InputError(f"{self.vectors} gives all words the same vector. Use other vectors.")
        by_word = dict(zip(words, codes / codes.std(), strict=True))
        with new_dataset(root, "words", self) as dataset:
            with dataset.stimulus("vectors.txt").open("w", encoding="utf-8") as file:
                for word, vector in zip(words, vectors, strict=True):
                    print(word, *(f"{value:.6g}" for value in vector), file=file)
            for subject, modality in itertools.product(range(self.n_subjects), _MODALITIES):
                if modality not in self._modalities:
                    continue
                if modality == "fmri":
                    self._write_bold(dataset, subject, by_word)
                else:
                    sensors: Sensors = "eeg" if modality == "eeg" else self.sensors
                    self._write_raw(dataset, subject, by_word, sensors)

    def _vocabulary(self) -> tuple[list[str], np.ndarray]:
        """Return the words and their vectors, ``(n_words, n_dims)``."""
        from neurolingua.neurodata.vectors import read_vectors

        rng = seeded_rng(self.seed, "vocabulary")
        given = read_vectors(self.vectors) if self.vectors else None
        if self.words:
            words = list(dict.fromkeys(read_text(Path(self.words).expanduser()).split()))
        elif given is not None:
            words = list(itertools.islice(filter(str.isalpha, given.words), self.n_words))
        else:
            # The categories take turns, and invented words follow the real ones.
            nouns = itertools.chain(*zip(*map(str.split, NOUNS.values()), strict=True))
            invented = map("".join, itertools.product(*["bdgklmnprt", "aeiou"] * 3))
            words = list(itertools.islice(itertools.chain(nouns, invented), self.n_words))
        if not 2 <= len(words) <= MAX_WORDS:
            raise InputError(
                f"{self.words or self.vectors} has {len(words)} words. Give 2 to {MAX_WORDS}."
            )
        if given is not None:
            return words, given.lookup(words).astype(float)
        categories = rng.normal(size=(len(NOUNS), self.n_dims))
        own = rng.normal(size=(len(words), self.n_dims))
        return words, 0.3 * (categories[np.arange(len(words)) % len(NOUNS)] + own)

    def _runs(self, words: list[str], pace: float, rng: np.random.Generator) -> list[list[Event]]:
        """Return each run's words, in random order and about ``pace`` seconds apart."""
        if self.story_words:
            return [self._story(words, self.story_words, run) for run in range(self.n_runs)]
        runs = []
        for _ in range(self.n_runs):
            order = rng.permutation(words * self.n_repeats)
            for part in np.array_split(order, math.ceil(len(order) / _WORDS_PER_RUN)):
                onsets = pace + np.cumsum(pace * rng.uniform(0.85, 1.15, len(part)))
                shown = zip(np.rint(onsets * self.sfreq) / self.sfreq, part, strict=True)
                runs.append([Event(onset, _DISPLAY, str(word), "word") for onset, word in shown])
        return runs

    def _story(self, words: list[str], n_words: int, run: int) -> list[Event]:
        """Draw words by Zipf's law, with a pause after one in eight."""
        rng, counts = seeded_rng(self.seed, "story", run), 1 / np.arange(3, 3 + len(words))
        order = rng.choice(words, n_words, p=counts / counts.sum())
        durations = rng.uniform(0.15, 0.4, n_words)
        gaps = durations + rng.exponential(0.8, n_words) * (rng.random(n_words) < 1 / 8)
        onsets = np.rint((2 + gaps.cumsum() - gaps) * self.sfreq) / self.sfreq
        return [Event(*row, "word") for row in zip(onsets, durations, order.tolist(), strict=True)]

    def _write_raw(
        self, dataset: "BidsRoot", subject: int, codes: dict[str, np.ndarray], sensors: Sensors
    ) -> None:
        from neurolingua.neurodata.simulators.head import Dipoles, Head, evoke, waves

        shared = seeded_rng(self.seed, "sources")
        centres = [*_VISUAL_CORTEX, *np.resize(_SEMANTIC_CORTEX, (_N_CODES, 3))]
        sources = Dipoles.around(centres, 0.25, shared)
        latencies = np.r_[0.1, 0.17, shared.uniform(0.3, 0.5, _N_CODES)]
        # The same person has the same sources and speed in EEG and in MEG.
        person = seeded_rng(self.seed, "subject", subject)
        latencies *= person.uniform(0.95, 1.05)
        head = Head(sensors, self.montage, self.sfreq, sources, person)
        kernels = waves(self.sfreq, latencies, np.r_[0.02, 0.03, [0.07] * _N_CODES], 0.9)
        rng = seeded_rng(self.seed, "runs", subject, sensors)
        for run, events in enumerate(self._runs(list(codes), 1.2, rng)):
            # Every word evokes the visual waves and an N400; its meaning shapes the latter.
            heights = np.array([np.r_[2, -2, codes[event.text] - 1] for event in events])
            onsets = np.array([event.onset for event in events])
            activity = evoke(onsets, heights, kernels, self.sfreq, onsets[-1] + 3)
            dataset.add_raw(subject, run, head.record(activity, self.snr, rng), events)

    def _write_bold(self, dataset: "BidsRoot", subject: int, codes: dict[str, np.ndarray]) -> None:
        from scipy.ndimage import gaussian_filter

        from neurolingua.neurodata.simulators.head import evoke, mix, pink_noise

        def smooth(values: np.ndarray) -> np.ndarray:
            return gaussian_filter(values.reshape(*_VOLUME, -1), (0.7, 0.7, 0.7, 0))[inside]

        rng = seeded_rng(self.seed, "runs", subject, "fmri")
        inside = np.less(sum(np.ix_(*(np.linspace(-1, 1, n) ** 2 for n in _VOLUME))), 1.1)
        tuning = smooth(rng.normal(size=(inside.size, _N_CODES)))  # each person's own
        baseline = rng.uniform(800, 1200, (len(tuning), 1))
        # The usual difference of two gamma densities: a peak near 5 s, and an undershoot.
        times = np.arange(0, 30, _FMRI_STEP) * rng.uniform(0.9, 1.1)
        response = np.exp(-times) * (times**5 / math.gamma(6) - times**15 / math.gamma(16) / 6)
        for run, events in enumerate(self._runs(list(codes), 6.0, rng)):
            onsets = np.array([event.onset for event in events])
            heights = np.array([codes[event.text] + 0.5 for event in events])
            activity = evoke(onsets, heights, response[None], 1 / _FMRI_STEP, onsets[-1] + 20)
            signal = tuning @ activity[:, :: round(_TR / _FMRI_STEP)]
            noise = smooth(pink_noise(inside.size, signal.shape[1], 0.02, rng))
            volumes = np.zeros((*_VOLUME, signal.shape[1]))
            volumes[inside] = baseline * (1 + 0.01 * mix(signal, noise, self.snr))
            dataset.add_bold(subject, run, volumes, _TR, events)
