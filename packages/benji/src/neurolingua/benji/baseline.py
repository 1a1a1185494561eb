"""The baselines: plain ridge regression from trials to vectors, and from vectors to trials."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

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
        judged = {key: thin(own, _MAX_VALIDATION_TRIALS) for key, own in by_key(own_val).items()}
        words = sorted({trial.word for own in judged.values() for trial in own})
        ways = [lambda key, known=fitted: key if key in known else key.generic]
        ways += [lambda key: key.generic] * (name != FMRI)
        # Axes: own or pooled ridge, penalty, and decoding or encoding.
        scores = np.array(
            [
                np.mean(
                    [
                        _validate(model, way(k), fitted[way(k)], own, words)
                        for k, own in judged.items()
                    ],
                    axis=0,
                )
                for way in ways
            ]
        )
        kept = scores.max(axis=1)[:, 0].argmax()
        for key, own in with_generic(own_train + own_val).items():
            if key in model.views and (not kept or key == key.generic):
                best = scores[-1 if key == key.generic else 0].argmax(axis=0)
                first, second = _solve(model, key, own, [PENALTIES[index] for index in best])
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
            products @ np.linalg.inv(gram + penalty * identity),
        )
        for penalty in penalties
    ]


def _validate(
    model: Model, key: Key, ridges: Sequence[Ridge], trials: Sequence[Trial], words: list[str]
) -> Floats:
    """Return each ridge's rank accuracy in both directions."""
    features, vectors = transformed(model.views[key].plain_features, trials), model.vectors(words)
    right = np.searchsorted(words, [trial.word for trial in trials])
    return np.array(
        [
            [
                accuracy_among(unit(features @ ridge.decoding), vectors, right).mean(),
                accuracy_among(shapes(features), shapes(vectors @ ridge.encoding.T), right).mean(),
            ]
            for ridge in ridges
        ]
    )
