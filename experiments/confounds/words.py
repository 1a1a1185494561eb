"""Confounded designs for BENJI."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from experiments.confounds.design import Design, Row, bumps, drift

SFREQ, N_CHANS, N_VOXELS, TR, N_DIMS = 40, 8, 60, 2.0, 16

_EEG = (
    f"--data.preprocessing.sfreq={SFREQ}",
    *(f"--data.preprocessing.{name}=null" for name in ("notch", "highpass", "lowpass")),
)


def make_vectors(rng: np.random.Generator, n_words: int, group: int = 1) -> dict[str, np.ndarray]:
    """Return words' vectors, of which each ``group`` in a row are related."""
    shared = rng.standard_normal((n_words, N_DIMS))[np.arange(n_words) // group]
    own = rng.standard_normal((n_words, N_DIMS))
    return {f"w{at:03}": vector for at, vector in enumerate((shared + 0.7 * own).round(4))}


class Participant:
    """Responds to a word linearly in its vector."""

    def __init__(
        self, rng: np.random.Generator, response: float, vectors: dict, name: str = "01"
    ) -> None:
        self.rng, self.vectors, self.name = rng, vectors, name
        self.tuning = response * rng.standard_normal((N_VOXELS, N_DIMS)) / np.sqrt(N_DIMS)

    def scanned(self, words: Sequence[str], onsets: np.ndarray, confound: np.ndarray) -> Row:
        """Return an fMRI run of white noise, the responses and ``confound``."""
        kernels = bumps(onsets + 6, 2, 1 / TR, confound.shape[1])
        return self._row(words, onsets, kernels, confound) | {"sfreq": 1 / TR, "modality": "fmri"}

    def recorded(self, words: Sequence[str], onsets: np.ndarray, confound: np.ndarray) -> Row:
        """Return an EEG run likewise."""
        kernels = bumps(onsets + 0.35, 0.07, SFREQ, confound.shape[1])
        return self._row(words, onsets, kernels, confound) | {"sfreq": SFREQ, "modality": "eeg"}

    def _row(
        self, words: Sequence[str], onsets: np.ndarray, kernels: np.ndarray, confound: np.ndarray
    ) -> Row:
        patterns = self.tuning[: len(confound)] @ np.array([self.vectors[w] for w in words]).T
        signal = patterns @ kernels + confound + self.rng.standard_normal(confound.shape)
        events = pd.DataFrame({"onset": onsets, "duration": 0.3, "text": words})
        return {
            "recording": signal,
            "subject": self.name,
            "events": events,
            "vectors": self.vectors,
        }


def _scan_once(person: Participant, words: Sequence[str]) -> Row:
    onsets = 10.0 * np.arange(1, 1 + len(words))
    n_volumes = round((onsets[-1] + 20) / TR)
    return person.scanned(words, onsets, 3 * drift(person.rng, N_VOXELS, n_volumes, 25 / TR))


def related_together(rng: np.random.Generator, response: float) -> Iterator[Row]:
    """Drifting fMRI of 180 words, once each, with related words together."""
    vectors = make_vectors(rng, 180, group=10)
    yield _scan_once(Participant(rng, 3 * response, vectors), [*vectors])


def wandering_topic(rng: np.random.Generator, response: float) -> Iterator[Row]:
    """The same, with a topic that changes gradually, and three subjects."""
    own = drift(rng, N_DIMS, 180, 6).T + 0.7 * rng.standard_normal((180, N_DIMS))
    vectors = dict(zip(make_vectors(rng, 180), own.round(4), strict=True))
    for name in "abc":
        yield _scan_once(Participant(rng, 3 * response, vectors, name), [*vectors])


def one_list(rng: np.random.Generator, response: float) -> Iterator[Row]:
    """Eight subjects get the same shuffled list, in drifting fMRI; three folds."""
    vectors = make_vectors(rng, 90)
    words = rng.permutation([*vectors]).tolist()
    for name in "abcdefgh":
        yield _scan_once(Participant(rng, response, vectors, name), words)


def story(rng: np.random.Generator, response: float) -> Iterator[Row]:
    """Four listeners' fMRI follows a story's word rate. Common words are short."""
    vectors, frequencies = make_vectors(rng, 40), 1 / np.arange(1, 41)
    ranks = rng.choice(40, 1200, p=frequencies / frequencies.sum())
    onsets = 5 + np.cumsum(0.2 + 0.012 * ranks + rng.exponential(0.1, len(ranks)))
    rate = bumps(onsets + 6, 2, 1 / TR, round((onsets[-1] + 20) / TR)).sum(axis=0)
    for name in "abcd":
        confound = np.outer(rng.standard_normal(N_VOXELS), (rate - rate.mean()) / rate.std())
        person = Participant(rng, response, vectors, name)
        yield person.scanned(np.array([*vectors])[ranks], onsets, confound)


def copied_signal(rng: np.random.Generator, response: float) -> Iterator[Row]:
    """Four runs of noise, each listed in volts and in microvolts."""
    person = Participant(rng, response, vectors := make_vectors(rng, 8))
    for _ in range(4):
        words = rng.permutation([*vectors] * 4)
        row = person.recorded(words, 1.0 + np.arange(32), np.zeros((N_CHANS, 35 * SFREQ)))
        yield from (row, row | {"recording": 1e-6 * row["recording"]})


def _files(rng: np.random.Generator, response: float, n_words: int, group: int) -> Iterator[Row]:
    vectors = make_vectors(rng, n_words, group)
    for subject in range(12):
        person = Participant(rng, response, vectors, f"{subject:02}")
        for word, level in zip(vectors, np.exp(drift(rng, N_CHANS, n_words, 2)).T, strict=True):
            noise = 3 * level[:, None] * drift(rng, N_CHANS, 14 * SFREQ, 3)
            evoked = np.outer(level, bumps(1.3 + np.arange(13), 0.1, SFREQ, 14 * SFREQ).sum(axis=0))
            yield person.recorded([word] * 13, 1.0 + np.arange(13), noise + 3 * evoked)


def file_per_word(rng: np.random.Generator, response: float) -> Iterator[Row]:
    """One EEG file for each word, related ones in a row, with a gain that wanders; 12 subjects."""
    return _files(rng, response, 12, group=3)


def block_per_word(rng: np.random.Generator, response: float) -> Iterator[Row]:
    """The same with six words, where the end of each file is held out."""
    return _files(rng, response, 6, group=1)


def _runs(person: Participant, orders: Sequence[Sequence[str]]) -> Iterator[Row]:
    """Yield runs in which the response to every trigger changes with its place in the run."""
    maps = 2 * drift(person.rng, N_CHANS, len(orders[0]), 1)
    for words in orders:
        onsets = 1.0 + np.arange(len(words))
        evoked = maps @ bumps(onsets + 0.3, 0.1, SFREQ, (len(words) + 3) * SFREQ)
        yield person.recorded(words, onsets, evoked)


def same_order(rng: np.random.Generator, response: float) -> Iterator[Row]:
    """Every run has the same order, and the response to any word changes during a run."""
    words = rng.permutation([*(vectors := make_vectors(rng, 8))] * 3)
    for name in "ab":
        yield from _runs(Participant(rng, response, vectors, name), [words] * 6)


def similar_order(rng: np.random.Generator, response: float) -> Iterator[Row]:
    """The same, but each word strays a few places from run to run."""
    words = np.array([*(vectors := make_vectors(rng, 24, group=3))])
    for name in "abc":
        orders = [words[np.argsort(np.arange(24) + rng.normal(0, 3, 24))] for _ in range(10)]
        yield from _runs(Participant(rng, 2 * response, vectors, name), orders)


def blocks(rng: np.random.Generator, response: float) -> Iterator[Row]:
    """Blocks of one word, of unequal lengths and in random order, under a drifting response."""
    person = Participant(rng, response, vectors := make_vectors(rng, 4))
    sizes = dict(zip(vectors, (12, 4, 4, 4), strict=True))
    for _ in range(8):
        words = [word for word in rng.permutation([*vectors] * 3) for _ in range(sizes[word])]
        onsets = 1.0 + np.arange(len(words))
        kernels = bumps(onsets + 0.3, 0.1, SFREQ, (len(words) + 3) * SFREQ)
        yield person.recorded(words, onsets, 2 * drift(rng, N_CHANS, len(words), 4) @ kernels)


def conditions(rng: np.random.Generator, response: float) -> Iterator[Row]:
    """A file per trial. Two conditions each have their own words, and their own evoked response."""
    person = Participant(rng, 2 * response, vectors := make_vectors(rng, 8, group=4))
    evoked = rng.standard_normal((2, N_CHANS, 1)) * bumps([0.6], 0.1, SFREQ, 60)
    for at in rng.integers(8, size=150):
        row = person.recorded([[*vectors][at]], np.array([0.3]), 2 * evoked[at // 4])
        yield row | {"condition": ("quiet", "loud")[at // 4]}


def word_lengths(rng: np.random.Generator, response: float) -> Iterator[Row]:
    """Every word evokes the same response, and the gap to the next follows its length."""
    names = np.array([*(vectors := make_vectors(rng, 8))])
    for name in "ab":
        person, scalp = Participant(rng, response, vectors, name), rng.standard_normal(N_CHANS)
        for _ in range(6):
            words = rng.integers(8, size=100)
            gaps = 0.25 + 0.04 * words + rng.uniform(0, 0.15, len(words))
            onsets = 1 + np.r_[0, gaps[:-1].cumsum()]
            evoked = bumps(onsets + 0.1, 0.04, SFREQ, round((onsets[-1] + 2) * SFREQ)).sum(axis=0)
            yield person.recorded(names[words], onsets, 3 * np.outer(scalp, evoked))


DESIGNS = [
    *(Design("benji", rows) for rows in (related_together, wandering_topic, story)),
    Design("benji", one_list, ("--data.folds=3",)),
    *(Design("benji", rows, _EEG) for rows in (similar_order, blocks, conditions, word_lengths)),
    Design(
        "benji",
        block_per_word,
        (*_EEG, "--data.split=span", "--data.test_fraction=0.3"),
        is_decidable=False,
    ),
    *(
        Design("benji", rows, _EEG, is_decidable=False)
        for rows in (file_per_word, same_order, copied_signal)
    ),
]
