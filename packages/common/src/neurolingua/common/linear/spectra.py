"""Covariances, cross-correlations and filtering through FFTs of frames, in bounded memory.

``reach`` is a number of samples. Lags run from ``-reach`` to ``reach - 1``; at a positive
lag the signal follows the target.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from neurolingua.neurodata.recordings.signals import Floats, Signal

Complexes = NDArray[np.complex64]


def covariance_by_frequency(
    signal: Signal, reach: int, n_bins: int, basis: Floats | None = None
) -> Complexes:
    """Return ``(n_bins, n_chans, n_chans)``, from half-overlapping frames of ``reach`` samples.

    The bins are the first of an FFT over all lags. White noise of variance 1 gives identities.
    With a ``(n_chans, n_components)`` basis, those components stand for the channels.
    """
    hop, margin = 2 * (reach // 4), reach // 4
    taper = np.sin(np.pi * (np.arange(2 * hop, dtype=np.float32) + 0.5) / (2 * hop))
    n_rows = signal.n_chans if basis is None else basis.shape[1]
    total = np.zeros((n_bins, n_rows, n_rows), np.complex64)
    for frames in _frames(signal, hop, margin, signal.block_length):
        rows = frames if basis is None else np.tensordot(basis.T, frames, 1)
        spectra = _by_frequency(rows * taper, 2 * reach, n_bins)
        total += spectra @ spectra.conj().mT
    return total / np.float32(signal.n_times)


def cross_correlate(signal: Signal, target: Signal, reach: int) -> Floats:
    """Return the mean of the lagged signal times the target, ``(n_targets, n_chans, n_lags)``."""
    total = np.zeros((2 * reach + 1, signal.n_chans, target.n_chans), np.complex64)
    signals = _frames(signal, 2 * reach, reach, signal.block_length)
    for x, y in zip(signals, _frames(target, 2 * reach, 0, signal.block_length), strict=True):
        total += _by_frequency(x, 4 * reach) @ _by_frequency(y, 4 * reach).conj().mT
    products: Floats = fft.irfft(total.T)[..., : 2 * reach] / np.float32(signal.n_times)
    return products


def apply_filters(filters: Floats, signal: Signal) -> Floats:
    """Return ``(n_outputs, n_times)``, given the weights ``(n_outputs, n_chans, n_lags)``."""
    reach = filters.shape[-1] // 2
    gains = np.ascontiguousarray(fft.rfft(filters, 4 * reach).conj().transpose(2, 0, 1))
    output, start = np.empty((len(filters), signal.n_times), np.float32), 0
    for frames in _frames(signal, 2 * reach, reach, signal.block_length):
        filtered = fft.irfft((gains @ _by_frequency(frames, 4 * reach)).transpose(1, 2, 0))
        block = filtered[..., : 2 * reach].reshape(len(filters), -1)[:, : signal.n_times - start]
        output[:, start : start + block.shape[1]] = block
        start += block.shape[1]
    return output


def _by_frequency(frames: Floats, n_points: int, n_bins: int | None = None) -> Complexes:
    """Transform ``(n_chans, n_frames, length)`` into ``(n_bins, n_chans, n_frames)``."""
    return np.ascontiguousarray(fft.rfft(frames, n_points)[..., :n_bins].transpose(2, 0, 1))


def _frames(signal: Signal, hop: int, margin: int, block_length: int) -> Iterator[Floats]:
    """Yield ``(n_chans, n_frames, hop + 2 * margin)`` per block, with zeros beyond the ends."""
    step = hop * max(1, block_length // (4 * hop))  # spectra are larger than their samples
    for start in range(0, signal.n_times, step):
        first, last = start - margin, start + min(step, signal.n_times - start + hop - 1) + margin
        block = signal.read(max(first, 0), min(last, signal.n_times))
        padded = np.pad(block, [(0, 0), (max(-first, 0), max(last - signal.n_times, 0))])
        yield np.lib.stride_tricks.sliding_window_view(padded, hop + 2 * margin, axis=1)[:, ::hop]
