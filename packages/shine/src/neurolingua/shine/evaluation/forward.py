"""A run's forward model: a response function for each subject, with penalties that they share.

Each group's penalty is the largest that keeps 99% of the held-out variance that it can explain, in
up to 24 subjects. The ignored talker's is often so large that its response would vanish, so the
saved and drawn responses give both talkers the smaller penalty. The scores do not. A subject who is
not in training is predicted by the mean of the others.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from neurolingua.common.linear.forward import Array, PenaltySearch, Sums, lagged, sum_folds
from neurolingua.common.statistics import Doubles
from neurolingua.neurodata.errors import reading
from neurolingua.neurodata.io.threads import in_threads
from neurolingua.neurodata.preprocessing import Preprocessing
from neurolingua.neurodata.preprocessing.scaling import Scaled
from neurolingua.neurodata.recordings.recording import Recording, Segment
from neurolingua.neurodata.recordings.signals import Floats
from neurolingua.neurodata.recordings.windows import evenly_spaced, grouped
from neurolingua.shine.data.predictors import COMPETITOR, Predictors

# Penalties are tuned on a sample of the subjects' folds, which is smaller for a wider model.
_MIN_TUNED, _MAX_TUNED, _TUNED_WEIGHTS = 3, 24, 1600


def mean_of_known(values: ArrayLike) -> Doubles:
    """Average over the first axis, leaving out NaN. Unlike ``np.nanmean``, it does not warn."""
    counts = np.isfinite(values).sum(axis=0)
    return np.asarray(np.nansum(np.asarray(values), axis=0) / np.where(counts, counts, np.nan))


def good_channels(recording: Recording, signal: Scaled) -> NDArray[np.bool_]:
    """Return whether each channel is neither marked bad nor flat."""
    return ~np.isin(recording.row_names, recording.bad_channels) & (signal.gain[:, 0] > 0)


@dataclass(frozen=True)
class ForwardModel:
    """Predicts each subject's scaled signal from the predictors.

    Attributes
    ----------
    predictors : Predictors
    lags : range
        In samples.
    subjects : list of str
    weights : array, shape (n_subjects, n_models, n_components * n_lags, n_chans)
        The full model and, of several groups, one without each. NaN where a channel is bad.
    responses : array, shape (n_subjects, n_components * n_lags, n_chans)
        The weights to report: the full model's, but with one penalty for both talkers.
    deviations : array, shape (n_subjects, n_chans)
        What scaling divided the signal by.
    replicates : array, shape (n_folds, n_components * n_lags, n_chans)
        Of a lone subject, jackknife pseudo-values of ``responses``; else empty.
    """

    predictors: Predictors
    lags: range
    subjects: list[str]
    weights: Floats
    responses: Floats
    deviations: Floats
    replicates: Floats

    @classmethod
    def fit(
        cls, data: Sequence[Segment], scaling: Preprocessing, predictors: Predictors, lags: range
    ) -> "ForwardModel":
        """Choose the penalties by cross-validation within ``data``, and fit each subject to it."""
        by_subject = dict(sorted(grouped(data, lambda segment: segment.subject).items()))
        scaled = dict(zip(data, in_threads(scaling.scale, [s.signal for s in data]), strict=True))
        good = {segment: good_channels(segment.recording, scaled[segment]) for segment in data}
        codes, names = pd.factorize(np.array(predictors.groups))
        groups = codes[np.abs(predictors.basis).argmax(axis=1)].repeat(len(lags))

        def measure(own: Sequence[Segment]) -> tuple[Sums, list[Sums]]:
            def read(at: int, span: slice) -> tuple[Array, Array]:
                signal = scaled[own[at]].read(span.start, span.stop) * good[own[at]][:, None]
                return predictors.read(own[at], span, lags), signal

            return sum_folds([s.n_times for s in own], len(groups) + own[0].signal.n_chans, read)

        n_tuned = int(np.clip(_TUNED_WEIGHTS // len(groups), _MIN_TUNED, _MAX_TUNED))
        sums = {name: measure(by_subject[name]) for name in evenly_spaced([*by_subject], n_tuned)}
        n_each = math.ceil(n_tuned / len(sums))
        tuned = [
            (all_ - f, f) for all_, folds in sums.values() for f in evenly_spaced(folds, n_each)
        ]
        search = PenaltySearch(tuned, groups)
        models = [None, *range(codes.max() + 1)] if codes.any() else [None]
        *penalties, alike = (search.best(without) for without in [*models, None])
        # Under a penalty of its own, the ignored talker's response would shrink far below its size.
        if COMPETITOR in names:
            talkers = [0, [*names].index(COMPETITOR)]
            alike[talkers] = alike[talkers].min()

        weights, deviations, replicates = [], [], []
        for subject, own in by_subject.items():
            total, folds = sums.pop(subject) if subject in sums else measure(own)
            # A channel reads as 0 while it is bad, which would shrink its weights.
            lengths, is_good = [s.n_times for s in own], np.array([good[s] for s in own])
            share = np.where(is_good.any(axis=0), np.average(is_good, 0, lengths), np.nan)
            gains = np.array([scaled[segment].gain[:, 0] for segment in own]) * is_good
            deviations.append(share / np.average(gains, 0, lengths))
            solved = [total.solve(each[groups])[:-1] / share for each in [*penalties, alike]]
            weights.append(np.array(solved, np.float32))
            for fold in folds if len(by_subject) == 1 else ():
                rest = (total - fold).solve(alike[groups] * (1 - 1 / len(folds)))[:-1] / share
                replicates.append(len(folds) * solved[-1] - (len(folds) - 1) * rest)
        fitted, *others = (np.array(each, np.float32) for each in (weights, deviations, replicates))
        return cls(predictors, lags, [*by_subject], fitted[:, :-1], fitted[:, -1], *others)

    def weights_of(self, subject: str) -> Floats:
        """Return a subject's entry of `weights` or, for a newcomer, the mean of all."""
        own = [self.subjects.index(subject)] if subject in self.subjects else slice(None)
        return mean_of_known(self.weights[own]).astype(np.float32)

    def predict(self, weights: Floats, segment: Segment, span: slice) -> Array:
        """Return the output of each model of `weights_of`, ``(n_models, n_chans, n_times)``."""
        rows = lagged(self.predictors.read(segment, span, self.lags), len(self.lags))
        return np.nan_to_num(weights).mT @ rows[:-1]

    def kernels(self, weights: Floats) -> Doubles:
        """Turn ``(n, n_weights, n_chans)`` into ``(n, n_predictors, n_chans, n_lags)``."""
        by_lag = weights.reshape(len(weights), -1, len(self.lags), weights.shape[-1])
        return np.tensordot(by_lag, self.predictors.basis, (1, 0)).transpose(0, 3, 2, 1)

    def save(self, path: Path) -> None:
        """Write a ``.npz`` file."""
        own = {name: value for name, value in vars(self).items() if name != "predictors"}
        np.savez(path, allow_pickle=False, **own, **vars(self.predictors))

    @classmethod
    def load(cls, path: Path) -> "ForwardModel":
        """Read what `save` wrote."""
        with reading(path, "a run's forward model"), np.load(path) as file:
            arrays = {k: v.tolist() if v.dtype.kind == "U" else v for k, v in file.items()}
            predictors = Predictors(*(arrays.pop(field.name) for field in fields(Predictors)))
            lags = arrays.pop("lags")
            return cls(predictors, range(lags[0], lags[-1] + 1), **arrays)
