"""Ridge regression over lags: the backward model that speech decoding is measured against.

The target at time ``t`` is predicted from the signal at ``t`` to ``t + n_lags - 1``, with
zeros past the end. The lagged matrix is never built: its Gram matrix is block Toeplitz
but for the first samples of each segment, so ``n_lags`` small products give all of it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from neurolingua.common.statistics import Doubles
from neurolingua.neurodata.signals import Signal

PENALTIES = (1e-3, 1e-2, 1e-1, 1.0, 1e1, 1e2, 1e3)
MAX_CHANNELS = 128  # the cost is cubic in them; MEG after Maxwell filtering has about 70

_SINGLE_PRECISION_CONDITION = 3e5


@dataclass(frozen=True)
class Ridge:
    """Weights ``(n_lags, n_chans, n_targets)`` and a bias ``(n_targets,)``."""

    weights: Doubles
    bias: Doubles

    def predict(self, signal: Signal) -> Doubles:
        """Return ``(n_targets, n_times)`` for a ``(n_chans, n_times)`` signal."""
        prediction = np.repeat(self.bias[:, None], signal.n_times, axis=1)
        for start, lagged in _lagged_blocks(signal, len(self.weights)):
            block = prediction[:, start : start + lagged[0].shape[1]]
            for weights, samples in zip(self.weights, lagged, strict=True):
                block += weights.T @ samples
        return prediction

    def select(self, columns: Sequence[int] | np.ndarray) -> "Ridge":
        """Keep the models of the given targets."""
        return Ridge(self.weights[..., columns], self.bias[columns])


@dataclass(frozen=True)
class Moments:
    """All that ridge needs to know of its training data.

    Attributes
    ----------
    auto : array, shape (n_lags, n_chans, n_chans)
        Mean of the signal times the signal at each lag.
    cross : array, shape (n_lags, n_chans, n_targets)
        Mean of the signal at each lag times the target.
    signal_mean : array, shape (n_lags, n_chans)
    target_mean : array, shape (n_targets,)
    heads : array, shape (n_segments, n_lags - 1, n_chans)
        Each segment's first samples over the root of ``n_times``. Later lags skip them.
    n_times : int
        Number of samples.
    """

    auto: Doubles
    cross: Doubles
    signal_mean: Doubles
    target_mean: Doubles
    heads: Doubles
    n_times: int

    @classmethod
    def measure(cls, pairs: Sequence[tuple[Signal, Signal]], n_lags: int) -> "Moments":
        """Measure (signal, target) pairs, in bounded memory."""
        n_chans, n_targets = pairs[0][0].n_chans, pairs[0][1].n_chans
        products = np.zeros((n_lags, n_chans, n_chans + n_targets + 1))
        target_sum, heads = np.zeros(n_targets), []
        for signal, target in pairs:
            heads.append(_read_padded(signal, 0, n_lags - 1).T)
            for start, lagged in _lagged_blocks(signal, n_lags):
                values = target.read(start, start + lagged[0].shape[1])
                partners = np.vstack([lagged[0], values, np.ones(values.shape[1])])
                products += np.stack([samples @ partners.T for samples in lagged])
                target_sum += values.sum(axis=1, dtype=np.float64)
        n = sum(signal.n_times for signal, _ in pairs)
        auto, cross, mean = np.split(products / n, [n_chans, -1], axis=2)
        return cls(auto.mT, cross, mean[..., 0], target_sum / n, np.stack(heads) / n**0.5, n)

    @classmethod
    def mix(cls, parts: Sequence["Moments"], shares: Sequence[float] | None = None) -> "Moments":
        """Average ``parts``; by default by their lengths, which pools their samples."""
        weights = np.array(shares or [part.n_times for part in parts], dtype=float)
        pairs = list(zip(weights / weights.sum(), parts, strict=True))
        means: dict[str, Any] = {
            name: sum(weight * getattr(part, name) for weight, part in pairs)
            for name in ("auto", "cross", "signal_mean", "target_mean")
        }
        heads = np.concatenate([weight**0.5 * part.heads for weight, part in pairs])
        return cls(**means, heads=heads, n_times=sum(part.n_times for part in parts))

    def solve(self, penalties: Sequence[float] = PENALTIES) -> Ridge:
        """Minimise mean squared error plus each penalty times the squared weights.

        The result's targets run through all targets for each penalty in turn. Of more than
        `MAX_CHANNELS` channels, that many principal components are used.
        """
        n_lags, n_chans, n_targets = self.cross.shape
        if n_chans > MAX_CHANNELS:
            basis = np.linalg.eigh(self.auto[0]).eigenvectors[:, -MAX_CHANNELS:]
            reduced = self._project(basis).solve(penalties)
            return Ridge(basis @ reduced.weights, reduced.bias)
        mean = self.signal_mean.ravel()
        covariance = self._covariance()
        cross = self.cross.reshape(-1, n_targets) - np.outer(mean, self.target_mean)
        weights = np.hstack([_solve(covariance, cross, penalty) for penalty in penalties])
        bias = np.tile(self.target_mean, len(penalties)) - mean @ weights
        return Ridge(weights.reshape(n_lags, n_chans, -1), bias)

    def _project(self, basis: Doubles) -> "Moments":
        """Return the moments of the signal's components along ``(n_chans, n_components)``."""
        return replace(
            self,
            auto=basis.T @ self.auto @ basis,
            cross=basis.T @ self.cross,
            signal_mean=self.signal_mean @ basis,
            heads=self.heads @ basis,
        )

    def _covariance(self) -> Doubles:
        """Return the covariance of the lagged signal, ``(n_lags * n_chans,) * 2``."""
        n_chans = self.auto.shape[1]
        mean, heads = self.signal_mean.ravel(), self.heads.reshape(len(self.heads), -1)
        covariance = np.empty((len(mean), len(mean)))
        row = np.hstack(list(self.auto))
        for first in range(0, len(mean), n_chans):
            block = slice(first, first + n_chans)
            covariance[block, first:] = row - np.outer(mean[block], mean[first:])
            covariance[first:, block] = covariance[block, first:].T
            if first < heads.shape[1]:  # the next block row is this one, less one early sample
                row = row[:, :-n_chans] - heads[:, block].T @ heads[:, first:]
        return covariance


def _solve(covariance: Doubles, cross: Doubles, penalty: float) -> Doubles:
    """Solve the penalised equations, factorising in single precision where that is safe."""
    is_safe = np.trace(covariance) < _SINGLE_PRECISION_CONDITION * penalty
    matrix: NDArray[Any] = covariance.astype(
        np.float32 if is_safe else np.float64
    ).T  # LAPACK's order
    matrix[np.diag_indices_from(matrix)] += penalty
    factor = linalg.cho_factor(matrix, lower=True, overwrite_a=True, check_finite=False)

    def divide(values: Doubles) -> Doubles:
        solution = linalg.cho_solve(factor, values.astype(matrix.dtype), check_finite=False)
        return np.asarray(solution, dtype=np.float64)

    weights = divide(cross)
    for _ in range(2 * is_safe):  # refinement wins back the digits that single precision lost
        # In SciPy's BLAS, as NumPy's has threads of its own that would compete for the cores.
        product = linalg.blas.dgemm(1.0, covariance.T, weights)
        weights += divide(cross - product - penalty * weights)
    return weights


def _read_padded(signal: Signal, start: int, stop: int) -> Doubles:
    block = np.zeros((signal.n_chans, stop - start), order="F")
    block[:, : signal.n_times - start] = signal.read(start, min(stop, signal.n_times))
    return block


def _lagged_blocks(signal: Signal, n_lags: int) -> Iterator[tuple[int, list[Doubles]]]:
    """Yield each block's first sample, and a ``(n_chans, length)`` view per lag."""
    for start in range(0, signal.n_times, signal.block_length):
        length = min(signal.block_length, signal.n_times - start)
        block = _read_padded(signal, start, start + length + n_lags - 1)
        yield start, [block[:, lag : lag + length] for lag in range(n_lags)]
