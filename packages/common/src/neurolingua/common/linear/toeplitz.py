"""Solving ridge's equations, whose matrix is the covariance of a lagged signal.

It is block Toeplitz, less the first samples of each segment and the mean. Products with it
are thus convolutions, and the inverse of the signal's spectrum nearly inverts it, so that
conjugate gradients need a few dozen steps and never build the matrix.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import fft, linalg

from neurolingua.common.linear.threads import one_thread
from neurolingua.common.statistics import Doubles

EXACT, ROUGH = 1e-6, 1e-2  # tolerances for the residual, relative to the right-hand side
_USUAL_STEPS, _MAX_STEPS = 15, 200


@dataclass(frozen=True)
class LaggedCovariance:
    """The covariance of ``n_lags * n_chans`` features, from the arrays of `ridge.Moments`."""

    auto: Doubles
    mean: Doubles
    heads: Doubles
    tolerance: float = EXACT

    def solve(self, cross: Doubles, penalties: Sequence[float]) -> Doubles:
        """Divide ``(n_lags, n_chans, n_targets)`` by the matrix plus each penalty in turn.

        The results are joined along the last axis.
        """
        size, n_chans, n_heads = self.mean.size, self.mean.shape[1], len(self.heads)
        # Operations per penalty. Factorising wins where targets and segments are many.
        iterating = 16 * _USUAL_STEPS * cross.size * (n_chans + n_heads)
        factorising = size**3 / 3 + n_heads * size**2 / len(penalties)
        solver = self.iterate if iterating < factorising else self.factorise
        return np.concatenate([solver(cross, penalty) for penalty in penalties], axis=2)

    def factorise(self, cross: Doubles, penalty: float) -> Doubles:
        """Solve by Cholesky's method."""
        matrix = self._matrix.copy()
        matrix[np.diag_indices_from(matrix)] += penalty
        factor = linalg.cho_factor(matrix.T, lower=True, overwrite_a=True, check_finite=False)
        solution = linalg.cho_solve(factor, cross.reshape(len(matrix), -1), check_finite=False)
        return np.reshape(solution, cross.shape)

    @one_thread()
    def iterate(self, cross: Doubles, penalty: float) -> Doubles:
        """Solve by preconditioned conjugate gradients or, should they stall, by `factorise`."""
        inverse = np.linalg.inv(self._smooth_spectrum + penalty * np.eye(cross.shape[1]))
        weights, residual, direction = np.zeros_like(cross), cross.copy(), np.zeros_like(cross)
        goal, earlier = self.tolerance**2 * _dot(cross, cross), np.ones(cross.shape[2])
        for _ in range(_MAX_STEPS):
            if (_dot(residual, residual) <= goal).all():
                return weights
            guess = self._to_lags(inverse @ self._to_bins(residual))
            size = _dot(residual, guess)
            direction, earlier = guess + _ratio(size, earlier) * direction, size
            product = self._times(direction) + penalty * direction
            step = _ratio(size, _dot(direction, product))
            weights += step * direction
            residual -= step * product
        return self.factorise(cross, penalty)

    def _times(self, weights: Doubles) -> Doubles:
        """Return the matrix times ``(n_lags, n_chans, n_targets)``."""
        spectrum, heads = self._to_bins(weights), self._head_spectra
        # The outputs before each segment's start, which the Toeplitz part counts.
        early = self._to_lags(heads[0] @ spectrum)
        early[0] = 0
        product = self._to_lags(self._spectrum @ spectrum - heads[1] @ self._to_bins(early))
        return product - np.multiply.outer(self.mean, np.tensordot(self.mean, weights))

    @cached_property
    def _spectrum(self) -> NDArray[Any]:
        return self._spectrum_of(self.auto)

    @cached_property
    def _smooth_spectrum(self) -> NDArray[Any]:
        """The spectrum under a triangular window, which makes it positive."""
        taper = np.linspace(1, 0, len(self.auto), endpoint=False)
        return self._spectrum_of(self.auto * taper[:, None, None])

    @cached_property
    def _head_spectra(self) -> tuple[NDArray[Any], NDArray[Any]]:
        spectra = self._to_bins(self.heads.transpose(1, 0, 2))
        return spectra.conj(), np.ascontiguousarray(spectra.mT)

    @cached_property
    def _matrix(self) -> Doubles:
        n_chans = self.auto.shape[1]
        mean, heads = self.mean.ravel(), self.heads.reshape(len(self.heads), -1)
        matrix = np.empty((len(mean), len(mean)))
        row = np.hstack(list(self.auto))
        for first in range(0, len(mean), n_chans):
            block = slice(first, first + n_chans)
            matrix[block, first:] = row - np.outer(mean[block], mean[first:])
            matrix[first:, block] = matrix[block, first:].T
            if first < heads.shape[1]:  # the next block row is this one, less one early sample
                row = row[:, :-n_chans] - heads[:, block].T @ heads[:, first:]
        return matrix

    def _spectrum_of(self, auto: Doubles) -> NDArray[Any]:
        half = self._to_bins(auto)
        return np.ascontiguousarray(half.conj() + half.mT - auto[0])

    def _to_bins(self, lags: Doubles) -> NDArray[Any]:
        return fft.rfft(lags, self._n_points, axis=0)

    def _to_lags(self, bins: NDArray[Any]) -> Doubles:
        return fft.irfft(bins, self._n_points, axis=0)[: len(self.auto)]

    @property
    def _n_points(self) -> int:
        return fft.next_fast_len(2 * len(self.auto) - 1, real=True)


def _dot(a: Doubles, b: Doubles) -> Doubles:
    return np.einsum("lct,lct->t", a, b)


def _ratio(a: Doubles, b: Doubles) -> Doubles:
    """Divide, with 0 for a target that is solved exactly."""
    return np.divide(a, b, out=np.zeros_like(a), where=b > 0)
