"""Telling real trials from noise, mixed-up channels and a wrong sampling rate.

Probabilities among words assume that a trial is a response to one of them. So a few features of
validation trials are compared with those of corrupted copies, and a new trial is implausible if it
lies far toward some kind of copy, by more than chance explains.

It needs six validation trials of a subject. A rate that is only a fifth off, or a few channels in
another order, can pass. A new person whose signal is unusual can be abstained on throughout.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import NDArray

from neurolingua.benji.data.trials import Trial, transformed
from neurolingua.benji.decoding.experts import OWN, POOLED, Ensemble, LinearExpert
from neurolingua.benji.decoding.ranking import unit
from neurolingua.neurodata.recordings.signals import Floats
from neurolingua.neurodata.recordings.windows import evenly_spaced

_OWN_LEEWAY, _GENERIC_LEEWAY = 0.5, 0.75  # of the way to corrupted trials; new people differ more
_STANDARD_ERRORS = 3.0
_MIN_SPREAD = 0.05  # of any feature
_SESSION_SPREAD = 0.4  # in standard deviations of trials; no number of trials averages it out


@dataclass(frozen=True)
class Plausibility:
    """What one subject's real trials look like, and how corrupted ones differ.

    Attributes
    ----------
    axes : array, shape (n_chans, n_axes)
        The leading principal axes of the channels.
    mean : array, shape (n_features,)
    directions : array, shape (n_features, n_kinds)
        Toward each kind of corrupted trial, in standard deviations of real ones.
    limits : array, shape (n_kinds,)
        How far along them a real trial may lie.
    n_trials : int
        How many real trials were measured.
    """

    axes: Floats
    mean: Floats
    directions: Floats
    limits: Floats
    n_trials: int

    @classmethod
    def fit(cls, ensemble: Ensemble, windows: Floats, known: Floats) -> Self:
        """Measure validation ``windows``; ``known`` are the vectors of the training words."""
        transform, words = ensemble.transform, ensemble.embed_words(known)
        scaled = transform.deviations(windows) + transform.mean
        axes = transform.axes
        if axes is None:
            axes = np.linalg.eigh((scaled @ scaled.mT).sum(axis=0))[1][:, ::-1]
        axes = axes[:, : 1 + transform.layout.n_chans // 4].copy()
        real, *corrupted = (
            _features(ensemble, axes, known, words, transform.restore(copy - transform.mean))
            for copy in _with_corrupted(scaled)
        )
        spread = np.hypot(real.std(axis=0, ddof=1), _MIN_SPREAD)[:, None]
        shifts = np.transpose([own.mean(axis=0) - real.mean(axis=0) for own in corrupted])
        directions = unit((shifts / spread).T).T / spread
        directions /= (real @ directions).std(axis=0, ddof=1).clip(1)  # features are correlated
        leeway = _OWN_LEEWAY if transform.index else _GENERIC_LEEWAY
        limits = leeway * (shifts * directions).sum(axis=0)
        return cls(axes, real.mean(axis=0), directions, limits, len(real))

    def judge(
        self, ensemble: Ensemble, trials: Sequence[Trial], known: Floats, guesses: Floats
    ) -> NDArray[np.bool_]:
        """Return which of a recording's trials are plausible. None is, if their median is not.

        ``known`` and ``guesses`` are the vectors of the training words and the trials' best words.
        """
        words = ensemble.embed_words(np.vstack([known, guesses]))
        features = partial(_features, ensemble, self.axes, known, words)
        measured = transformed(features, trials)[:, : len(self.mean)]  # format 3 knew five
        measured = (measured - self.mean) @ self.directions

        def is_near(values: Floats, n_trials: int) -> NDArray[np.bool_]:
            chance = (1 / n_trials + 1 / self.n_trials + _SESSION_SPREAD**2) ** 0.5
            limits = np.maximum(self.limits, _STANDARD_ERRORS * chance)
            return np.all(values < limits, axis=-1)

        return is_near(measured, 1) & is_near(np.median(measured, axis=0), len(measured))


def _features(
    ensemble: Ensemble, axes: Floats, known: Floats, words: Floats, windows: Floats
) -> Floats:
    """Return ``(n_trials, 6)``.

    The columns are the share of power along ``axes``, the roughness, the cosine with the mean
    response, the best cosine with any of the embedded ``words``, and the size of the linear code
    relative to those of the ``known`` words. The last is the share's logarithm, which tells more
    where there are so many voxels that the share is small.
    """
    transform, experts = ensemble.transform, ensemble.experts
    rows = unit(transform.normalised(windows).reshape(len(windows), -1))
    trials = rows.reshape(windows.shape)
    share, change = (np.square(x).sum(axis=(1, 2)) for x in (axes.T @ trials, np.diff(trials)))
    likeness = rows @ unit(transform.mean.reshape(1, -1)).T
    best = (ensemble.embed_trials(windows) @ words.T).max(axis=1)
    best /= sum(ensemble.decoding_weights.values())
    size = np.zeros(len(windows))
    if isinstance(linear := experts.get(OWN, experts.get(POOLED)), LinearExpert):
        some = known[evenly_spaced(range(len(known)), 256, endpoint=True)]
        usual = np.linalg.norm(some @ linear.path.coding, axis=1).mean() or 1
        size = np.log(np.linalg.norm(linear.codes(windows), axis=1) / usual + 1e-9) / 2
    return np.c_[share, np.log(change + 1e-3) / 4, likeness, best, size, np.log(share + 1e-3)]


def _with_corrupted(trials: Floats) -> Iterator[Floats]:
    """Yield ``(n_trials, n_chans, n_times)`` as they are, and then corrupted in each way."""
    rng, times = np.random.default_rng(0), np.arange(trials.shape[2])
    yield trials
    yield rng.standard_normal(trials.shape, np.float32)
    yield np.stack([rng.permutation(trial) for trial in trials])
    mixing = unit(rng.standard_normal((len(trials),) * 2, np.float32))
    yield np.tensordot(mixing, trials, 1)  # the same covariance, but no word's response
    if len(times) > 1:
        moved = np.stack([np.roll(trial, rng.integers(1, len(times)), 1) for trial in trials])
        yield moved
        yield (moved[..., times // 2] + moved[..., (times + 1) // 2]) / 2  # too low a rate
        yield np.dstack([moved, np.roll(moved, 1, 0)])[..., ::2]  # too high a rate
