"""Banded ridge regression from a few lagged features to many channels: the forward model.

A stretch of data is reduced to `Sums`, which add up, so memory does not grow with its length.
Each group of features has its own penalty; an infinite one leaves the group out.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from neurolingua.common.linear.threads import one_thread
from neurolingua.common.statistics import Doubles
from neurolingua.neurodata.io.threads import in_threads
from neurolingua.neurodata.recordings.signals import BLOCK_VALUES

_N_FOLDS = 5
_PENALTIES = np.logspace(-5, 3, 17)  # relative to the group's mean sum of squares
_N_SWEEPS = 2
# Prediction hardly suffers from noise in the weights at frequencies that the features lack. So
# the penalty is the largest that loses at most this share of what the group explains.
_TOLERANCE = 0.01

Array = NDArray[np.floating[Any]]


@dataclass(frozen=True)
class Sums:
    """Sums over time of the lagged features, followed by a row of 1, and of the signal.

    Attributes
    ----------
    gram : array, shape (n_features * n_lags + 1, n_features * n_lags + 1)
    cross : array, shape (n_features * n_lags + 1, n_chans)
    squares : array, shape (n_chans,)
    """

    gram: Doubles
    cross: Doubles
    squares: Doubles

    @classmethod
    def measure(cls, context: Array, signal: Array) -> "Sums":
        """Sum over a stretch of ``signal``, given the features from `in_context`."""
        n_rows, n_lags = len(context), context.shape[1] - signal.shape[1] + 1
        rows = lagged(context, n_lags)
        gram, first = np.empty((len(rows),) * 2), rows[:-1:n_lags] @ rows[:-1].T
        gram[-1] = gram[:, -1] = rows.sum(axis=1)
        # Delaying both features by a sample adds one product at the start and drops one at the
        # end, so only the first lag's products need a pass over time.
        blocks = np.empty((n_rows, n_lags, n_rows, n_lags))
        blocks[:, 0] = first.reshape(n_rows, n_rows, n_lags)
        blocks[..., 0] = blocks[:, 0].transpose(1, 2, 0)
        starts, ends = context[:, : n_lags - 1][:, ::-1], context[:, :-n_lags:-1]
        steps = np.multiply.outer(starts, starts) - np.multiply.outer(ends, ends)
        for lag in range(1, n_lags):
            blocks[:, lag, :, 1:] = blocks[:, lag - 1, :, :-1] + steps[:, lag - 1]
        gram[:-1, :-1] = blocks.reshape(len(rows) - 1, -1)
        return cls(gram, (rows @ signal.T).astype(float), np.vecdot(signal, signal).astype(float))

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(self.gram + other.gram, self.cross + other.cross, self.squares + other.squares)

    def __sub__(self, other: "Sums") -> "Sums":
        return Sums(self.gram - other.gram, self.cross - other.cross, self.squares - other.squares)

    def centred(self) -> "Sums":
        """Take the sums about the means, which the row of 1 gives, and drop that row."""
        n_times, means = self.gram[-1, -1], self.gram[-1, :-1] / self.gram[-1, -1]
        gram, cross = (s[:-1] - np.outer(means, s[-1]) for s in (self.gram[:, :-1], self.cross))
        return Sums(gram, cross, self.squares - self.cross[-1] ** 2 / n_times)

    @one_thread()
    def solve(self, penalties: Doubles) -> Doubles:
        """Return weights like ``cross``, ending in the bias, given a penalty for each other row."""
        diagonal, weights = np.r_[penalties, 0], np.zeros_like(self.cross)
        used = np.isfinite(diagonal)
        gram = self.gram[used][:, used] + np.diag(diagonal[used])
        weights[used] = np.linalg.solve(gram, self.cross[used])
        return weights


class PenaltySearch:
    """Chooses the penalties that explain most of the held-out variance, over channels and folds.

    Parameters
    ----------
    folds : sequence of (Sums, Sums)
        The data to fit, and the data held out from it.
    groups : array of int, shape (n_features * n_lags,)
        The group of each weight, from 0.
    by_r : bool
        Go by correlation instead, as mTRFpy does. It ignores the prediction's size, so it suits
        only a single group.
    """

    def __init__(
        self, folds: Sequence[tuple[Sums, Sums]], groups: NDArray[np.intp], by_r: bool = False
    ) -> None:
        self.by_r = by_r
        self.groups, self.folds = groups, [(fit.centred(), held.centred()) for fit, held in folds]
        sizes = np.mean([fit.gram.diagonal() + held.gram.diagonal() for fit, held in self.folds], 0)
        self.units = np.bincount(groups, sizes) / np.bincount(groups)
        self._known: dict[tuple[float, ...], float] = {}

    @one_thread()
    def best(self, without: int | None = None) -> Doubles:
        """Return each group's penalty, in the model of all groups or of all but one."""
        penalties = np.full(len(self.units), np.inf)
        for group in [*np.flatnonzero(self.units > 0)] * _N_SWEEPS:
            if group != without:
                penalties[group] = np.inf
                if (key := (group, *penalties)) not in self._known:
                    tried = _PENALTIES * self.units[group]
                    scores = sum(self._scores(*f, penalties, group, tried) for f in self.folds)
                    slack = 0 if self.by_r else _TOLERANCE * max(np.max(scores), 0)
                    self._known[key] = tried[scores >= np.max(scores) - slack][-1]
                penalties[group] = self._known[key]
        return penalties

    def _scores(
        self, fit: Sums, held: Sums, penalties: Doubles, group: int, tried: Doubles
    ) -> Doubles:
        """Score each of the penalties ``tried`` for one group, given those of the others."""
        diagonal, own = penalties[self.groups], np.flatnonzero(self.groups == group)
        rest = np.flatnonzero(np.isfinite(diagonal))
        squares = fit.squares + held.squares
        gains = np.where(squares > 0, squares, np.inf) ** -0.5  # channels count equally
        cross, shared = fit.cross * gains, fit.gram[np.ix_(rest, own)]
        # With the other groups regressed out, one eigendecomposition serves every penalty.
        others = fit.gram[np.ix_(rest, rest)] + np.diag(diagonal[rest])
        overlap, base = np.hsplit(np.linalg.solve(others, np.c_[shared, cross[rest]]), [len(own)])
        powers, axes = np.linalg.eigh(fit.gram[np.ix_(own, own)] - shared.T @ overlap)
        loadings = axes.T @ (cross[own] - shared.T @ base)
        rows, directions = np.r_[rest, own], np.vstack([-overlap @ axes, axes])
        gram = held.gram[np.ix_(rows, rows)]
        residual = held.cross[rows] * gains - gram[:, : len(rest)] @ base
        linear = np.vecdot(directions.T @ residual, loadings)
        quadratic = (directions.T @ gram @ directions) * (loadings @ loadings.T)
        shrinkage = 1 / (powers.clip(0) + tried[:, None])
        match, power = shrinkage @ linear, np.vecdot(shrinkage @ quadratic, shrinkage)
        scores: Doubles = match / power.clip(1e-300) ** 0.5 if self.by_r else 2 * match - power
        return scores


def lag_range(tmin: float, tmax: float, sfreq: float) -> range:
    """Return the lags, in samples, that cover ``tmin`` to ``tmax`` seconds."""
    return range(int(np.floor(tmin * sfreq)), int(np.ceil(tmax * sfreq)) + 1)


def in_context(features: Array, span: slice, lags: range) -> Array:
    """Return the features that the samples ``span`` depend on, with 0 outside the trial."""
    samples = np.arange(span.start - lags[-1], span.stop - lags[0])
    return features.take(samples, 1, mode="clip") * ((samples >= 0) & (samples < features.shape[1]))


def lagged(context: Array, n_lags: int) -> Array:
    """Return each feature at each lag, and a row of 1: ``(n_features * n_lags + 1, n_times)``."""
    delayed = sliding_window_view(context, context.shape[1] - n_lags + 1, axis=1)[:, ::-1]
    rows = np.ones((len(context) * n_lags + 1, delayed.shape[-1]), context.dtype)
    rows[:-1].reshape(delayed.shape)[:] = delayed
    return rows


def spans(n_times: int, n_rows: int, at_least: int = 1) -> list[slice]:
    """Cut a trial into equal spans, in which ``n_rows`` rows take bounded memory."""
    n_spans = min(n_times, max(at_least, -(-n_times * n_rows // BLOCK_VALUES)))
    return [slice(n_times * at // n_spans, n_times * (at + 1) // n_spans) for at in range(n_spans)]


@one_thread()
def sum_folds(
    lengths: Sequence[int], n_rows: int, read: Callable[[int, slice], tuple[Array, Array]]
) -> tuple[Sums, list[Sums]]:
    """Return the sums of all trials, and of up to five folds: of trials, or of a single one's time.

    ``read`` takes a trial's index and a span, and gives the arguments of `Sums.measure`.
    """
    folds: dict[int, Sums] = {}
    at_least = 1 if lengths[1:] else _N_FOLDS
    jobs = [(at, span) for at, n in enumerate(lengths) for span in spans(n, n_rows, at_least)]
    measured = in_threads(lambda job: Sums.measure(*read(*job)), jobs)
    for (trial, span), sums in zip(jobs, measured, strict=True):
        place = trial / len(lengths) if lengths[1:] else (span.stop - 1) / lengths[0]
        fold = int(_N_FOLDS * place)
        folds[fold] = folds[fold] + sums if fold in folds else sums
    return reduce(add, folds.values()), [*folds.values()]
