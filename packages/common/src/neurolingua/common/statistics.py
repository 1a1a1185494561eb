"""Nulls and intervals: how far a score is from chance, and how far it might be off."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import fft, special

Doubles = NDArray[np.float64]

N_SHIFTS = 999
N_RESAMPLES = 4000


@dataclass(frozen=True)
class Interval:
    """An estimate with the bounds of its 95% confidence interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Null:
    """Scores of real predictions against wrong targets, and the real score's one-sided p-value."""

    scores: Doubles
    p_value: float

    @classmethod
    def against(cls, score: float, scores: Doubles, higher_is_better: bool = True) -> "Null":
        """Compare the real ``score`` with ``scores``. Ties and NaNs count against it."""
        n_beaten = np.count_nonzero(scores < score if higher_is_better else scores > score)
        return cls(scores, (1 + len(scores) - int(n_beaten)) / (1 + len(scores)))

    @property
    def mean(self) -> float:
        """The score that chance gives."""
        return float(self.scores.mean())


def bootstrap(values: ArrayLike, units: ArrayLike, weights: ArrayLike = 1.0) -> Interval:
    """Return a weighted mean, with an interval from resampling whole units.

    Parameters
    ----------
    values : array, shape (n_items,)
        One score per item.
    units : array, shape (n_items,)
        The independent unit, such as the subject, that each item belongs to.
    weights : array, shape (n_items,)
        The items' weights in the mean.
    """
    _, unit = np.unique(units, return_inverse=True)
    weights = np.broadcast_to(weights, unit.shape)
    totals, masses = np.bincount(unit, np.multiply(values, weights)), np.bincount(unit, weights)
    if (n := len(totals)) < 2:
        raise ValueError("An interval needs at least two independent units.")
    draws = np.random.default_rng(0).integers(n, size=(N_RESAMPLES, n))
    means = totals[draws].sum(axis=1) / masses[draws].sum(axis=1)
    # Plain percentiles are too narrow for few units; widen them as Student's t would.
    tail = special.ndtr(np.sqrt(n / (n - 1)) * special.stdtrit(n - 1, 0.025))
    low, high = np.quantile(means, [tail, 1 - tail])
    return Interval(float(totals.sum() / masses.sum()), float(low), float(high))


def standardise(series: NDArray[Any]) -> Doubles:
    """Scale the last axis to mean 0 and deviation 1; a constant series becomes 0."""
    centred = series.astype(np.float64)
    centred -= centred.mean(axis=-1, keepdims=True)
    std = centred.std(axis=-1, keepdims=True)
    scaled: Doubles = np.divide(centred, std, out=np.zeros_like(centred), where=std > 0)
    return scaled


def shifted_correlations(prediction: NDArray[Any], target: NDArray[Any]) -> Doubles:
    """Correlate a prediction with its target, turned circularly by evenly spaced shifts.

    Parameters
    ----------
    prediction, target : array, shape (..., n_times)

    Returns
    -------
    array, shape (..., 1 + N_SHIFTS)
        Pearson r, unshifted first.
    """
    n_times = target.shape[-1]
    spectrum = fft.rfft(standardise(prediction)) * fft.rfft(standardise(target)).conj()
    shifts = np.rint(np.arange(1 + N_SHIFTS) * n_times / (1 + N_SHIFTS)).astype(int) % n_times
    correlations: Doubles = fft.irfft(spectrum, n_times)[..., shifts] / n_times
    return correlations


def shift_null(scores: Doubles, stimuli: ArrayLike, weights: ArrayLike) -> Null:
    """Build the null of a weighted mean of recordings' scores.

    Recordings of one stimulus turn together, since they are not independent evidence, and
    different stimuli turn apart. Short shifts are still partly right, but the p-value is
    valid only with all of them.

    Parameters
    ----------
    scores : array, shape (n_recordings, 1 + N_SHIFTS)
        As from `shifted_correlations`.
    stimuli, weights : array, shape (n_recordings,)
        Each recording's stimulus, and its weight in the mean.
    """
    _, stimulus = np.unique(stimuli, return_inverse=True)
    totals = np.zeros((stimulus.max() + 1, scores.shape[1]))
    np.add.at(totals, stimulus, scores * np.reshape(weights, (-1, 1)) / np.sum(weights))
    null = np.random.default_rng(0).permuted(totals[:, 1:], axis=1).sum(axis=0)
    return Null.against(totals[:, 0].sum(), null)


def calibration_error(confidence: ArrayLike, outcome: ArrayLike, n_bins: int = 10) -> float:
    """Return the mean gap between confidence and outcome, both 0 to 1, in bins of equal width."""
    bins = np.minimum(np.multiply(confidence, n_bins).astype(int), n_bins - 1)
    gaps = np.bincount(bins, np.subtract(confidence, outcome, dtype=float))
    return float(np.abs(gaps).sum() / len(bins))
