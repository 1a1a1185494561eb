"""The baselines: plain ridge regression from trials to vectors, and from vectors to trials."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import linalg

from neurolingua.benji.layouts import FMRI
from neurolingua.benji.linear import RANK
from neurolingua.benji.model import Model
from neurolingua.benji.pca import combine, decompose
from neurolingua.benji.ranking import accuracy_among, shapes, unit
from neurolingua.benji.trials import Key, Trial, by_key, thin, transformed
from neurolingua.benji.views import MAX_TRIALS, trial_matrix, with_generic
from neurolingua.neurodata.errors import reading
from neurolingua.neurodata.signals import Floats

PENALTIES = (0.01, 0.1, 1.0, 10.0, 100.0, 1000.0)  # in units of a trial's, or a vector's, power

_MAX_VALIDATION_TRIALS = 500  # per subject


class Ridge(NamedTuple):
    """One view's weights, both ``(n_features, n_dims)``."""

    decoding: Floats
    encoding: Floats


def fit_ridges(model: Model, train: Sequence[Trial], val: Sequence[Trial]) -> dict[Key, Ridge]:
    """Fit a ridge per view to both parts, with the penalties that validate best in its modality.

    EEG and MEG subjects get the ridge pooled over subjects if that validates better.
    """
    ridges = {}
    for name in model.words:
        own_train, own_val = ([t for t in part if t.layout.name == name] for part in (train, val))
        fitted = {k: _solve(model, k, own, PENALTIES) for k, own in with_generic(own_train).items()}
        scores = {False: _validate(model, fitted, own_val, pooled=False)}
        if name != FMRI:
            scores[True] = _validate(model, fitted, own_val, pooled=True)
        only_pooled = max(scores, key=lambda pooled: scores[pooled][:, 0].max())
        for key, own in with_generic(own_train + own_val).items():
            if key in model.views and ((is_pooled := key == key.generic) or not only_pooled):
                penalties = [PENALTIES[best] for best in scores[is_pooled].argmax(axis=0)]
                first, second = _solve(model, key, own, penalties)
                ridges[key] = Ridge(first.decoding, second.encoding)
    return ridges


def save_ridges(path: Path, ridges: Mapping[Key, Ridge]) -> None:
    """Write a ``.npz`` file."""
    np.savez(path, *map(np.array, ridges.values()), keys=np.array(list(ridges)))


def load_ridges(path: Path) -> dict[Key, Ridge]:
    """Read what `save_ridges` wrote."""
    with reading(path, "ridge weights"), np.load(path) as file:
        return {Key(*key): Ridge(*file[f"arr_{n}"]) for n, key in enumerate(file["keys"].tolist())}


def _solve(
    model: Model, key: Key, trials: Sequence[Trial], penalties: Sequence[float]
) -> list[Ridge]:
    trials = thin(trials, MAX_TRIALS)
    matrix = trial_matrix(model.views[key].plain_features, trials)
    vectors = model.vectors([trial.word for trial in trials])
    vectors -= vectors.mean(axis=0)
    spectrum, products = decompose(matrix, RANK), combine(matrix, vectors)
    gram, identity = vectors.T @ vectors, np.eye(vectors.shape[1], dtype=np.float32)
    return [
        Ridge(
            spectrum.solve(matrix, vectors, penalty),
            products @ linalg.inv(gram + penalty * identity),
        )
        for penalty in penalties
    ]


def _validate(
    model: Model, fitted: Mapping[Key, Sequence[Ridge]], trials: Sequence[Trial], pooled: bool
) -> Floats:
    """Sum the subjects' rank accuracies in both directions, ``(n_penalties, 2)``."""
    scores = []
    for key, own in by_key(trials).items():
        used = key if key in fitted and not pooled else key.generic
        if used not in fitted:  # an earlier subject of a fine-tuned model
            continue
        sample = thin(own, _MAX_VALIDATION_TRIALS)
        words, right = np.unique([trial.word for trial in sample], return_inverse=True)
        if len(words) < 2:
            continue
        features = transformed(model.views[used].plain_features, sample)
        vectors = model.vectors(words.tolist())
        scores += [
            (
                accuracy_among(unit(features @ decoding), vectors, right).mean(),
                accuracy_among(shapes(features), shapes(vectors @ encoding.T), right).mean(),
            )
            for decoding, encoding in fitted[used]
        ]
    return np.reshape(scores, (-1, len(PENALTIES), 2)).sum(axis=0)
