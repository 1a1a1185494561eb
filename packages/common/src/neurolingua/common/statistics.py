"""P-values, intervals and other statistics that know nothing of decoders."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

Doubles = NDArray[np.float64]

N_DRAWS = 999  # of a null
N_RESAMPLES = 4000

_ROUNDING = 1e-9  # keeps a tie from counting as a win


@dataclass(frozen=True)
class Interval:
    """An estimate with the bounds of its 95% confidence interval."""

    value: float
    low: float
    high: float


def p_value(score: float, draws: Doubles) -> float:
    """Return the share of ``draws``, and of ``score`` itself, that are not below ``score``."""
    n_beaten = int(np.count_nonzero(draws < score - _ROUNDING))
    return (1 + len(draws) - n_beaten) / (1 + len(draws))


def subject_weights(subjects: ArrayLike) -> Doubles:
    """Return a weight per item, summing to 1, such that each subject counts equally."""
    _, subject, counts = np.unique(subjects, return_inverse=True, return_counts=True)
    weights: Doubles = 1 / (counts[subject] * len(counts))
    return weights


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
    totals, masses = _by_unit(values, units, weights)
    if (n := len(totals)) < 2:
        raise ValueError("An interval needs at least two independent units.")
    draws = np.random.default_rng(0).integers(n, size=(N_RESAMPLES, n))
    means = totals[draws].sum(axis=1) / masses[draws].sum(axis=1)
    # Plain percentiles are too narrow for few units; widen them as Student's t would.
    tail = special.ndtr(np.sqrt(n / (n - 1)) * special.stdtrit(n - 1, 0.025))
    low, high = np.quantile(means, [tail, 1 - tail])
    return Interval(float(totals.sum() / masses.sum()), float(low), float(high))


def t_interval(values: ArrayLike, units: ArrayLike, weights: ArrayLike = 1.0) -> Interval:
    """Return what `bootstrap` does, more quickly, by Student's t. One unit gives NaN bounds."""
    totals, masses = _by_unit(values, units, weights)
    n, mean = len(totals), float(totals.sum() / masses.sum())
    error = np.linalg.norm(totals - mean * masses) / masses.sum() * np.sqrt(n / max(n - 1, 1))
    margin = float(special.stdtrit(n - 1, 0.975) * error)
    return Interval(mean, mean - margin, mean + margin)


def _by_unit(values: ArrayLike, units: ArrayLike, weights: ArrayLike) -> tuple[Doubles, Doubles]:
    """Return each unit's weighted sum of values, and its sum of weights."""
    _, unit = np.unique(units, return_inverse=True)
    weights = np.broadcast_to(weights, unit.shape)
    totals, masses = np.bincount(unit, np.multiply(values, weights)), np.bincount(unit, weights)
    return totals.astype(float), masses.astype(float)


def standardise(series: NDArray[Any]) -> Doubles:
    """Scale the last axis to mean 0 and deviation 1; a constant series becomes 0."""
    scaled: Doubles = series.astype(np.float64, order="C")
    scaled -= series[..., :1]  # so that a constant is exactly 0
    scaled -= scaled.mean(axis=-1, keepdims=True)
    std = np.sqrt(np.vecdot(scaled, scaled) / series.shape[-1])[..., None]
    scaled *= np.divide(1, std, out=np.zeros_like(std), where=std > 0)
    scaled[np.isnan(std[..., 0])] = 0
    return scaled


def calibration_error(confidence: ArrayLike, outcome: ArrayLike, n_bins: int = 10) -> float:
    """Return the mean gap between confidence and outcome, both 0 to 1, in bins of equal width."""
    bins = np.minimum(np.multiply(confidence, n_bins).astype(int), n_bins - 1)
    gaps = np.bincount(bins, np.subtract(confidence, outcome, dtype=float))
    return float(np.abs(gaps).sum() / len(bins))
