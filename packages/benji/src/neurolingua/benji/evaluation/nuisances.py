"""What a design gives away about each trial's word, without any signal.

A decoder can read the time from a drift, and the timing of words from a response that is the same
for all of them. Each nuisance here is a decoder that sees only one such thing. It expects the
words that were presented under like circumstances, or words near their mean vector.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from neurolingua.benji.data.trials import Indices, Trial, word_events
from neurolingua.neurodata.errors import reading
from neurolingua.neurodata.recordings.recording import Recording
from neurolingua.neurodata.recordings.signals import Floats


class Nuisance(NamedTuple):
    """What may tell the word, and the design in which it always does."""

    name: str
    design: str


TIME = Nuisance(
    "the time in the session",
    "Each word, or each group of related words, was presented in a block or a file of its own, so "
    "any slow drift tells the word. Mix the words within each run.",
)
POSITION = Nuisance(
    "the position in a run",
    "The words come in the same order in every run, so anything that changes during a run tells "
    "the word. Present them in a new order each time.",
)
TIMING = Nuisance(
    "the lengths of words and the gaps between them",
    "Each word has a length or a gap of its own, so a response that is the same for all words "
    "tells them apart. Make the timing independent of the word.",
)
CONDITION = Nuisance(
    "the condition",
    "Each word has a condition of its own, so anything that differs between conditions tells the "
    "word. If the conditions only name the words, remove that column.",
)

_WIDTHS = (1, 4, 16)  # blocks over which a neighbour's weight falls to 1 / e
_FINE, _N_COARSE = 0.02, 6  # s within which timings are alike; and wider classes of them

TrialId = tuple[Recording, int]


class Guess(NamedTuple):
    """What one nuisance makes of the tested blocks.

    ``fits`` takes some of them, and returns how well each one's circumstances fit each one's word.
    """

    nuisance: Nuisance
    fits: Callable[[Indices], Floats]


def identify(trial: Trial) -> TrialId:
    """Return what stays the same when a trial is copied."""
    return trial.recording, trial.number


def tabulate_trials(
    design: Sequence[Trial], learnt: Collection[TrialId], tested: Collection[TrialId]
) -> pd.DataFrame:
    """Return a row for each trial of ``design``, with its word and its circumstances."""
    timings = {r: _timings(r) for r in dict.fromkeys(trial.recording for trial in design)}
    table = pd.DataFrame(
        [timings[trial.recording][trial.number] for trial in design],
        columns=["duration", "before", "after", "second_after", "place", "progress", "in_sentence"],
    )
    files = pd.Series([trial.recording.origin or trial.recording for trial in design])
    return table.assign(
        subject=[trial.subject for trial in design],
        layout=[trial.layout.name for trial in design],
        session=[trial.recording.session for trial in design],
        condition=[trial.recording.condition for trial in design],
        recording=pd.factorize(files)[0],
        word=[trial.word for trial in design],
        is_learnt=[identify(trial) in learnt for trial in design],
        is_tested=[identify(trial) in tested for trial in design],
    )


def as_arrays(table: pd.DataFrame) -> dict[str, np.ndarray]:
    """Return the columns as arrays of numbers or text, which ``np.savez`` needs no pickle for."""
    return {str(name): np.array(column.tolist()) for name, column in table.items()}


def save_learnt(path: Path, design: Sequence[Trial], learnt: Sequence[Trial]) -> None:
    """Store the training trials' circumstances, which the null of a test on other data needs."""
    table = tabulate_trials(design, {*map(identify, learnt)}, ()).query("is_learnt")
    np.savez_compressed(path, allow_pickle=False, **as_arrays(table))


def load_learnt(path: Path) -> pd.DataFrame | None:
    """Read what `save_learnt` wrote, if it did, with recordings that are not any new data's."""
    if not path.exists():
        return None
    with reading(path, "a run's trials"), np.load(path) as file:
        return pd.DataFrame(dict(file)).assign(recording=-1 - file["recording"])


def with_blocks(trials: pd.DataFrame) -> pd.DataFrame:
    """Sort ``trials`` by subject, keeping their order of time, and number their blocks.

    A block is a row of trials of one word. They share their drift, so they are one piece of
    evidence.
    """
    trials = trials.assign(key=trials.groupby(["layout", "subject"]).ngroup())
    trials = trials.sort_values("key", kind="stable")
    kinds = trials[["key", "word", "is_learnt", "is_tested"]]
    return trials.assign(
        block=(kinds != kinds.shift()).any(axis=1).cumsum() - 1,
        turn=trials.groupby("key").cumcount().where(trials["place"] >= 0, 0),
    )


def guess_words(blocks: pd.DataFrame, words: Indices, vectors: Floats) -> Iterator[Guess]:
    """Yield each nuisance's guesses of the tested ``blocks``. ``words`` index ``vectors``."""
    (tested,) = np.nonzero(blocks["is_tested"].to_numpy())
    ones, every = np.ones(len(words), np.float32), np.arange(len(words))
    presented = sparse.csr_array((ones, (every, words)), (len(words), len(vectors)))
    own = words[tested]
    for width in _WIDTHS:
        weights = _neighbours(blocks["key"].to_numpy(), tested, width)
        means = (weights @ presented) @ vectors
        yield Guess(TIME, partial(_fit_neighbours, means, weights[:, tested], vectors, own))

    # A decoder knows only what its training trials show. Where those are not at hand, alternate
    # recordings of the same subject stand in for them.
    side, shared = blocks["is_learnt"].to_numpy(int), blocks["layout"]
    if not side.any():
        side = blocks.groupby("key")["recording"].rank("dense").to_numpy(int) % 2
        shared = blocks["key"]
    shares = side @ presented / max(1, side.sum())
    for nuisance, columns in _classes(blocks, shared):
        classes = blocks.groupby(columns, sort=False).ngroup().to_numpy()
        shape = 2 * classes.max() + 2, len(words)
        members = sparse.csr_array((ones, (2 * classes + side, every)), shape)
        asked, which = np.unique((2 * classes + 1 - side)[tested], return_inverse=True)
        counts = members[asked] @ presented
        means = counts @ vectors / (counts.sum(axis=1)[:, None] + 0.5)
        yield Guess(nuisance, partial(_fit_means, means, which, vectors, own))
        yield Guess(nuisance, partial(_fit_counts, counts, which, shares, own))


def _fit_means(
    means: Floats, which: Indices, vectors: Floats, own: Indices, rows: Indices
) -> Floats:
    """Compare each word with the mean vector of each block's class. This serves new words too."""
    return means[which[rows]] @ vectors[own[rows]].T


def _fit_counts(counts: Any, which: Indices, shares: Floats, own: Indices, rows: Indices) -> Floats:
    """Return the log of how much commoner than usual each word is in each block's class."""
    classes = counts[which[rows]]
    expected = np.outer(classes.sum(axis=1), shares[own[rows]])
    return np.log((classes[:, own[rows]].toarray() + 0.5) / (expected + 0.5))


def _fit_neighbours(
    means: Floats, weights: Any, vectors: Floats, own: Indices, rows: Indices
) -> Floats:
    """Compare each word with each block's neighbours, as if it were swapped with the block's."""
    likeness = vectors[own[rows]] @ vectors[own[rows]].T
    given = weights[rows][:, rows].toarray() * (likeness.diagonal() - likeness)
    return means[rows] @ vectors[own[rows]].T - given


def _classes(
    blocks: pd.DataFrame, shared: "pd.Series[Any]"
) -> Iterator[tuple[Nuisance, list[Any]]]:
    """Yield each nuisance with the columns in which two blocks must agree to be alike in it."""
    yield TIME, ["recording"]
    yield TIME, ["key", "session"]
    yield CONDITION, [shared, "condition"]
    for scope in (blocks["key"], shared):
        yield POSITION, [scope, "place"]
        yield POSITION, [scope, (blocks["progress"] * _N_COARSE).astype(int)]
    # Runs that are joined in one file, or cut into a file per trial, show only as a cycle.
    cycles = blocks.groupby(["key", "word"])["turn"].diff().groupby(blocks["key"])
    yield POSITION, ["key", blocks["turn"] % cycles.transform("median").fillna(1).clip(1).round()]
    yield POSITION, [shared, "in_sentence"]
    for name in ("duration", "before", "after", "second_after"):
        yield TIMING, [shared, (blocks[name] / _FINE).round()]
        yield TIMING, [shared, (blocks[name].round(3).rank(pct=True) * _N_COARSE).astype(int)]


def _timings(recording: Recording) -> NDArray[np.float64]:
    """Return a row for each word: its length, gaps, and places in the run and in its sentence."""
    words, events = word_events(recording), recording.events
    onsets = words["onset"].to_numpy()
    padded = np.r_[0, onsets, recording.duration, recording.duration]
    gaps = np.array([onsets - padded[:-3], padded[2:-1] - onsets, padded[3:] - onsets])
    sentences = np.searchsorted(events["onset"][events["kind"] == "sentence"], onsets, "right")
    in_sentence = (np.arange(len(onsets)) - np.searchsorted(sentences, sentences)) * (sentences > 0)
    places = np.array([np.arange(len(onsets)), onsets / recording.duration])
    if recording.epoch_length:  # the gaps between epochs are not in the file
        gaps[:] = 0
    if recording.epoch_length == 1 and words["text"].str.casefold().is_monotonic_increasing:
        places[:] = -1  # a table in alphabetical order says nothing of time
    return np.column_stack([words["duration"], *gaps, *places, in_sentence])


def _neighbours(keys: Indices, tested: Indices, width: int) -> Any:
    """Return the weights ``(n_tested, n_blocks)`` of the same subject's nearby blocks."""
    steps = np.r_[-3 * width : 0, 1 : 3 * width + 1]
    columns = tested[:, None] + steps
    inside = columns.clip(0, len(keys) - 1)
    is_own = (columns == inside) & (keys[inside] == keys[tested, None])
    rows, places = np.nonzero(is_own)
    weights = np.exp(-np.abs(steps[places]) / width, dtype=np.float32) / width
    return sparse.csr_array((weights, (rows, columns[is_own])), (len(tested), len(keys)))
