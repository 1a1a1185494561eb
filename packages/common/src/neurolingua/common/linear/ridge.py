"""Ridge regression over lags: the backward model that speech decoding is measured against.

The target at time ``t`` is predicted from the signal at ``t`` to ``t + n_lags - 1``, with
zeros past the end. The lagged matrix is never built: its Gram matrix follows from the
signal's autocorrelation and the first samples of each segment.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from neurolingua.common.linear.threads import one_thread
from neurolingua.common.linear.toeplitz import EXACT, LaggedCovariance
from neurolingua.common.statistics import Doubles
from neurolingua.neurodata.recordings.signals import Signal

PENALTIES = (1e-3, 1e-2, 1e-1, 1.0, 1e1, 1e2, 1e3)
MAX_CHANNELS = 128  # the cost grows steeply with them; MEG after Maxwell filtering has about 70


@dataclass(frozen=True)
class Ridge:
    """Weights ``(n_lags, n_chans, n_targets)`` and a bias ``(n_targets,)``."""

    weights: Doubles
    bias: Doubles

    @one_thread()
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
    @one_thread()
    def measure(cls, pairs: Sequence[tuple[Signal, Signal]], n_lags: int) -> "Moments":
        """Measure (signal, target) pairs, in bounded memory."""
        n_chans, n_targets = pairs[0][0].n_chans, pairs[0][1].n_chans
        length = fft.next_fast_len(4 * n_lags, real=True)
        hop = length - n_lags + 1
        spectra = np.zeros((length // 2 + 1, n_chans, n_chans + n_targets + 1), complex)
        target_sum = np.zeros(n_targets)
        for frames in _frames(pairs, hop, length):
            lagged = fft.rfft(frames[..., :n_chans], axis=0)
            partners = fft.rfft(frames[:hop], length, axis=0)
            target_sum += partners[0, :, n_chans:-1].real.sum(axis=0)
            for total, x, y in zip(spectra, lagged, partners, strict=True):
                total += x.T @ y.conj()
        products = fft.irfft(spectra, length, axis=0)[:n_lags]
        heads = [_read_padded(signal, 0, n_lags - 1).T for signal, _ in pairs]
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
        heads = np.concatenate([weight**0.5 * part.heads for weight, part in pairs if weight])
        return cls(**means, heads=heads, n_times=sum(part.n_times for part in parts))

    def solve(self, penalties: Sequence[float] = PENALTIES, tolerance: float = EXACT) -> Ridge:
        """Minimise mean squared error plus each penalty times the squared weights.

        The result's targets run through all targets for each penalty in turn. Of more than
        `MAX_CHANNELS` channels, that many principal components are used.
        """
        if self.auto.shape[1] > MAX_CHANNELS:
            basis = np.linalg.eigh(self.auto[0]).eigenvectors[:, -MAX_CHANNELS:]
            reduced = self._project(basis).solve(penalties, tolerance)
            return Ridge(basis @ reduced.weights, reduced.bias)
        cross = self.cross - np.multiply.outer(self.signal_mean, self.target_mean)
        covariance = LaggedCovariance(self.auto, self.signal_mean, self.heads, tolerance)
        weights = covariance.solve(cross, penalties)
        bias = np.tile(self.target_mean, len(penalties)) - np.tensordot(self.signal_mean, weights)
        return Ridge(weights, bias)

    def _project(self, basis: Doubles) -> "Moments":
        """Return the moments of the signal's components along ``(n_chans, n_components)``."""
        return replace(
            self,
            auto=basis.T @ self.auto @ basis,
            cross=basis.T @ self.cross,
            signal_mean=self.signal_mean @ basis,
            heads=self.heads @ basis,
        )


def _frames(pairs: Sequence[tuple[Signal, Signal]], hop: int, length: int) -> Iterator[Doubles]:
    """Yield many ``(length, n_frames, n_chans + n_targets + 1)``: signal, target and ones.

    Frames start ``hop`` samples apart, and are padded with zeros at a segment's end.
    """
    frames: list[Doubles] = []
    for signal, target in pairs:
        n_frames = max(1, signal.block_length // length // 2)
        for start in range(0, signal.n_times, n_frames * hop):
            count = min(n_frames, -((start - signal.n_times) // hop))
            stop = start + (count - 1) * hop + length
            rows = [_read_padded(source, start, stop).T for source in (signal, target)]
            block = np.hstack([*rows, np.arange(start, stop)[:, None] < signal.n_times])
            frames.append(sliding_window_view(block, length, axis=0)[::hop].transpose(2, 0, 1))
            if sum(part.shape[1] for part in frames) >= n_frames:
                yield np.concatenate(frames, axis=1)
                frames = []
    if frames:
        yield np.concatenate(frames, axis=1)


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
