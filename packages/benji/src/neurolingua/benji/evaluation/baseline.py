"""The baselines: plain ridge regression from trials to vectors, and from vectors to trials."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from neurolingua.benji.data.matrices import TrialMatrix
from neurolingua.benji.data.subject_transform import MAX_TRIALS, with_generic
from neurolingua.benji.data.trials import Key, Trial, by_key, transformed
from neurolingua.benji.decoding.linear import RANK
from neurolingua.benji.decoding.model import Model
from neurolingua.benji.decoding.ranking import ranks_of, standardised, unit
from neurolingua.common.linear.pca import combine, decompose
from neurolingua.common.metrics import rank_accuracy
from neurolingua.common.statistics import Doubles
from neurolingua.neurodata.errors import reading
from neurolingua.neurodata.io.files import atomic
from neurolingua.neurodata.recordings.signals import Floats
from neurolingua.neurodata.recordings.windows import evenly_spaced

PENALTIES = (0.01, 0.1, 1.0, 10.0, 100.0, 1000.0)  # in units of a trial's, or a vector's, power

_MAX_VALIDATION_TRIALS = 500  # per subject


class RidgeWeights(NamedTuple):
    """One subject's weights, both ``(n_features, n_dims)``."""

    decoding: Floats
    encoding: Floats


def fit_ridges(
    model: Model, train: Sequence[Trial], val: Sequence[Trial]
) -> dict[Key, RidgeWeights]:
    """Fit a ridge per subject to both parts, with the penalties that validate best in its modality.

    EEG and MEG subjects get the ridge pooled over subjects if that validates better.
    """
    ridges = {}
    for name in model.words:
        own_train, own_val = ([t for t in part if t.layout.name == name] for part in (train, val))
        scores = _validate(model, own_train, own_val)
        only_pooled = max(scores, key=lambda pooled: scores[pooled][:, 0].max())
        for key, own in with_generic(own_train + own_val).items():
            if key in model.transforms and ((is_pooled := key == key.generic) or not only_pooled):
                first, second = ([PENALTIES[best]] for best in scores[is_pooled].argmax(axis=0))
                (ridges[key],) = _solve(model, key, own, first, second)
    return ridges


def save_ridges(path: Path, ridges: Mapping[Key, RidgeWeights]) -> None:
    """Write a ``.npz`` file."""
    with atomic(path) as scratch:
        np.savez(scratch, *map(np.array, ridges.values()), keys=np.array(list(ridges)))


def load_ridges(path: Path) -> dict[Key, RidgeWeights]:
    """Read what `save_ridges` wrote."""
    with reading(path, "ridge weights"), np.load(path) as file:
        keys = [Key(*key) for key in file["keys"].tolist()]
        return {key: RidgeWeights(*file[f"arr_{n}"]) for n, key in enumerate(keys)}


def _solve(
    model: Model,
    key: Key,
    trials: Sequence[Trial],
    decoding_penalties: Sequence[float],
    encoding_penalties: Sequence[float],
) -> list[RidgeWeights]:
    trials = evenly_spaced(trials, MAX_TRIALS, endpoint=True)
    matrix = TrialMatrix.of(model.transforms[key].plain_features, trials)
    vectors = model.vectors([trial.word for trial in trials])
    vectors -= vectors.mean(axis=0)
    features, targets = matrix.features, matrix.pool(vectors)
    decodings = decompose(features, RANK).solve(features, targets, decoding_penalties)
    if len(vectors) < vectors.shape[1]:
        _, lengths, rows = np.linalg.svd(vectors, full_matrices=False)
        powers, axes = lengths**2, rows.T
    else:
        powers, axes = np.linalg.eigh(vectors.T @ vectors)
    products = combine(features, targets @ axes)
    encodings = [products / (powers + penalty) @ axes.T for penalty in encoding_penalties]
    return list(map(RidgeWeights, decodings, encodings))


def _validate(model: Model, train: Sequence[Trial], val: Sequence[Trial]) -> dict[bool, Doubles]:
    """Sum the subjects' `_accuracies`: under False by their own ridges, under True the pooled."""
    totals = {False: np.zeros((len(PENALTIES), 2))}
    groups, judged = with_generic(train), by_key(val)
    for key, own in groups.items():  # one at a time, as a subject's ridges can take a gigabyte
        ridges, is_pooled = _solve(model, key, own, PENALTIES, PENALTIES), key == key.generic
        totals.setdefault(is_pooled, 0 * totals[False])
        for who in [who for who in judged if key in (who, who.generic)]:
            trials = evenly_spaced(judged[who], _MAX_VALIDATION_TRIALS, endpoint=True)
            scores = _accuracies(model, key, ridges, trials)
            totals[is_pooled] += scores
            if who not in groups:  # a subject without a ridge takes the pooled one either way
                totals[False] += scores
    return totals


def _accuracies(
    model: Model, key: Key, ridges: Sequence[RidgeWeights], trials: Sequence[Trial]
) -> Doubles:
    """Return the rank accuracies in both directions, ``(n_ridges, 2)``."""
    words, right = np.unique([trial.word for trial in trials], return_inverse=True)
    if len(words) < 2:
        return np.zeros((len(ridges), 2))
    features = transformed(model.transforms[key].plain_features, trials)
    vectors, measured = model.vectors(words.tolist()), standardised(features)
    ranks = []
    for decoding, encoding in ridges:
        ranks.append(ranks_of(unit(features @ decoding), vectors, right[:, None]))
        ranks.append(ranks_of(measured, standardised(vectors @ encoding.T), right[:, None]))
    return rank_accuracy(ranks, len(words)).reshape(len(ridges), 2, -1).mean(axis=2)
