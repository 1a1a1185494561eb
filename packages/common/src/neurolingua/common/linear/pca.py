"""Principal components of more trials and features than fit in memory.

A matrix of trials is a `Signal` whose channels are features and whose samples are trials.
It is only ever read in blocks, so memory grows with the number of components, not of stories.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from neurolingua.neurodata.recordings.signals import Floats, Signal

_N_REFINEMENTS = 2
_OVERSAMPLING = 16
_TRIALS_PER_COMPONENT = 8  # with no more, the trials' products cost less than iterating on them
_BLOCKS_HELD = 8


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

    def solve(self, matrix: Signal, targets: Floats, penalties: Sequence[float]) -> list[Floats]:
        """Return ridge's ``(n_features, n_targets)`` weights per penalty, reading only once."""
        along = self.scores.T @ targets / matrix.n_chans
        duals = [self.scores @ (along / (self.powers[:, None] + penalty)) for penalty in penalties]
        return np.hsplit(combine(matrix, np.hstack(duals)), len(penalties))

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
    n_trials, n_features = matrix.n_times, matrix.n_chans
    width, rng = min(n_trials, n_features, n_components + _OVERSAMPLING), np.random.default_rng(0)
    if width == n_trials:
        basis, small = np.eye(n_trials, dtype=np.float32), _products(matrix)
    elif n_trials < min(n_features, _TRIALS_PER_COMPONENT * width):
        products, basis = _products(matrix), rng.standard_normal((n_trials, width), np.float32)
        for _ in range(1 + _N_REFINEMENTS):
            basis = _orthonormal(products @ basis)
        small = basis.T @ products @ basis
    else:
        basis = _span(matrix, rng.standard_normal((n_features, width), np.float32))
        for _ in range(_N_REFINEMENTS if width < n_features else 0):
            basis = _span(matrix, _orthonormal(combine(matrix, basis)))
        sums = combine(matrix, basis)
        small = sums.T @ sums
    powers, rotation = linalg.eigh(small / n_features, driver="evd")
    kept = np.flatnonzero(powers > 1e-6 * powers[-1])[::-1][:n_components]  # the rest is rounding
    return Spectrum(basis @ rotation[:, kept], powers[kept])


def _products(matrix: Signal) -> Floats:
    """Return ``X @ X.T``. A few blocks are held while the earlier ones pass."""
    n_trials, step = matrix.n_times, _BLOCKS_HELD * matrix.block_length
    products = np.empty((n_trials, n_trials), np.float32)
    for start in range(0, n_trials, step):
        rows = slice(start, min(start + step, n_trials))
        held = matrix.read(rows.start, rows.stop)
        products[rows, rows] = held.T @ held
        for first, block in matrix.crop(0, start).blocks():
            products[rows, first : first + block.shape[1]] = held.T @ block
        products[:start, rows] = products[rows, :start].T
        del held
    return products


def _span(matrix: Signal, axes: Floats) -> Floats:
    return _orthonormal(np.vstack([block.T @ axes for _, block in matrix.blocks()]))


def _orthonormal(columns: Floats) -> Floats:
    return linalg.qr(columns, mode="economic", overwrite_a=True, check_finite=False)[0]
