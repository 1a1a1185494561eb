"""Principal components of more trials and features than fit in memory.

A matrix of trials is a `Signal` whose channels are features and whose samples are trials.
It is only ever read in blocks, so memory grows with the number of components, not of stories.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from neurolingua.neurodata.signals import Floats, Signal

_N_REFINEMENTS = 2
_OVERSAMPLING = 16


class Spectrum(NamedTuple):
    """The leading eigenvectors and eigenvalues of ``X @ X.T / n_features``, largest first.

    Attributes
    ----------
    scores : array, shape (n_trials, n_components)
        Orthonormal columns.
    powers : array, shape (n_components,)
    """

    scores: Floats
    powers: Floats

    def solve(self, matrix: Signal, targets: Floats, penalty: float) -> Floats:
        """Return ridge's ``(n_features, n_targets)`` weights for ``(n_trials, n_targets)``."""
        dual = self.scores @ (self.scores.T @ targets / (self.powers[:, None] + penalty))
        return combine(matrix, dual / matrix.n_chans)

    def fitted(self, targets: Floats, penalty: float) -> Floats:
        """Return what that ridge predicts for its own trials."""
        shares = np.divide(self.powers, self.powers + penalty)
        return (self.scores * shares) @ (self.scores.T @ targets)

    def axes(self, matrix: Signal) -> Floats:
        """Return the principal axes, ``(n_features, n_components)``."""
        return combine(matrix, self.scores / np.sqrt(self.powers * matrix.n_chans))


def combine(matrix: Signal, weights: NDArray[np.floating]) -> Floats:
    """Return ``X.T @ weights``: weighted sums of trials, ``(n_features, n_sums)``."""
    sums = np.zeros((matrix.n_chans, weights.shape[1]), np.float32)
    for first, block in matrix.blocks():
        sums += block @ weights[first : first + block.shape[1]].astype(np.float32)
    return sums


def decompose(matrix: Signal, n_components: int) -> Spectrum:
    """Find the spectrum by subspace iteration; exactly, if there are no more components."""
    n_trials, rank = matrix.n_times, min(matrix.n_times, matrix.n_chans)
    width = min(rank, n_components + _OVERSAMPLING)
    if width == n_trials:
        basis = np.eye(n_trials, dtype=np.float32)
    else:
        probes = np.random.default_rng(0).standard_normal((matrix.n_chans, width), np.float32)
        basis = _span(matrix, probes)
        for _ in range(_N_REFINEMENTS if width < rank else 0):
            basis = _span(matrix, _orthonormal(combine(matrix, basis)))
    sums = combine(matrix, basis)
    powers, rotation = linalg.eigh(sums.T @ sums / matrix.n_chans, driver="evd")
    kept = np.flatnonzero(powers > 1e-6 * powers[-1])[::-1][:n_components]  # the rest is rounding
    return Spectrum(basis @ rotation[:, kept], powers[kept])


def _span(matrix: Signal, axes: Floats) -> Floats:
    return _orthonormal(np.vstack([block.T @ axes for _, block in matrix.blocks()]))


def _orthonormal(columns: Floats) -> Floats:
    return linalg.qr(columns, mode="economic", overwrite_a=True, check_finite=False)[0]
