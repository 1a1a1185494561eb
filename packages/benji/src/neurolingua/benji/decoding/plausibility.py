"""Telling real trials from noise, mixed-up channels and a wrong clock.

Probabilities among words assume that a trial is a response to one of them. So a few features of
validation trials are compared with those of spoilt copies, and a new trial is implausible if it
lies far toward some kind of copy, by more than chance explains.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from neurolingua.benji.data.subject_transform import View
from neurolingua.benji.decoding.ranking import unit
from neurolingua.neurodata.recordings.signals import Floats

MIN_TRIALS, MAX_TRIALS = 6, 128  # of validation

_OWN_LEEWAY, _GENERIC_LEEWAY = 0.5, 0.75  # of the way to spoilt trials; new people differ more
_STANDARD_ERRORS = 3.0
_MIN_SPREAD = 0.05  # of any feature
_SESSION_SPREAD = 0.4  # in standard deviations of trials; no number of trials averages it out


@dataclass(frozen=True)
class Plausibility:
    """What one view's real trials look like, and how spoilt ones differ.

    Attributes
    ----------
    axes : array, shape (n_chans, n_axes)
        The leading principal axes of the channels.
    mean : array, shape (n_features,)
    directions : array, shape (n_features, n_kinds)
        Toward each kind of spoilt trial, in standard deviations of real ones.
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
    def fit(cls, view: View, windows: Floats, response: Callable[[Floats], Floats]) -> Self:
        """Measure validation ``windows``; ``response`` gives features of their decoding."""
        scaled = view.deviations(windows) + view.mean
        axes = view.axes
        if axes is None:
            axes = np.linalg.eigh((scaled @ scaled.mT).sum(axis=0))[1][:, ::-1]
        axes = axes[:, : 1 + view.layout.n_chans // 4].copy()
        real, *spoilt = (
            np.c_[_describe(view, own, axes), response(own)]
            for own in (view.restore(copy - view.mean) for copy in _with_spoilt(scaled))
        )
        spread = np.hypot(real.std(axis=0, ddof=1), _MIN_SPREAD)[:, None]
        shifts = np.transpose([own.mean(axis=0) - real.mean(axis=0) for own in spoilt])
        directions = unit((shifts / spread).T).T / spread
        directions /= (real @ directions).std(axis=0, ddof=1).clip(1)  # features are correlated
        limits = (_OWN_LEEWAY if view.index else _GENERIC_LEEWAY) * (shifts * directions).sum(0)
        return cls(axes, real.mean(axis=0), directions, limits, len(real))

    def measure(self, view: View, windows: Floats, response: Floats) -> Floats:
        """Return how far trials lie toward each kind, ``(n_trials, n_kinds)``."""
        features = np.c_[_describe(view, windows, self.axes), response]
        return (features - self.mean) @ self.directions

    def judge(self, measured: Floats) -> NDArray[np.bool_]:
        """Return which trials are plausible. None is, if together they are not."""

        def is_near(values: Floats, n_trials: int) -> NDArray[np.bool_]:
            chance = (1 / n_trials + 1 / self.n_trials + _SESSION_SPREAD**2) ** 0.5
            limits = np.maximum(self.limits, _STANDARD_ERRORS * chance)
            return np.all(values < limits, axis=-1)

        return is_near(measured, 1) & is_near(np.median(measured, axis=0), len(measured))


def _describe(view: View, windows: Floats, axes: Floats) -> Floats:
    """Return the share of power along ``axes``, the roughness, and the likeness to the mean."""
    rows = unit(view.normalised(windows).reshape(len(windows), -1))
    trials = rows.reshape(windows.shape)
    share, change = (np.square(x).sum(axis=(1, 2)) for x in (axes.T @ trials, np.diff(trials)))
    return np.c_[share, np.log(change + 1e-3) / 4, rows @ unit(view.mean.reshape(1, -1)).T]


def _with_spoilt(trials: Floats) -> Iterator[Floats]:
    """Yield ``(n_trials, n_chans, n_times)`` as they are, and then spoilt in each way."""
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
