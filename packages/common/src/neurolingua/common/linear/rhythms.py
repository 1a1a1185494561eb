"""Decoding a target from the power of the alpha and beta rhythms, which falls during speech.

A linear filter cannot see this, as the rhythms are not locked to the sound. Each stretch of signal
is whitened by its own covariance, which needs no labels and aligns all listeners, so that one
model serves everyone.
"""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view

from neurolingua.common.linear.baseline import Pairs
from neurolingua.common.statistics import standardise
from neurolingua.neurodata.recordings.signals import Floats, Signal

_FREQUENCIES = np.array([12, 16, 20])  # Hz
_FRAME_RATE = 8  # Hz; frames overlap by half
_REACH = 8  # frames on either side of the target
_FLOOR = 0.01  # of the mean power; added before whitening
_FLAT = 0.02  # of a frame's usual power; below it is padding, which must say nothing
_N_COMPONENTS = 12
_STRETCH = 60.0  # s, at most
_NOISE = 1.7  # variance of the frames' covariances, as the slow weights see it
_DRIFT = 8  # s per degree of the polynomial that is removed
_MAX_HOURS = 4.0  # of more data, evenly spaced stretches are measured


@dataclass(frozen=True)
class Rhythms:
    """A regression from the covariance of short frames to a target.

    Attributes
    ----------
    sums : array, shape (2, n_lags, n_components, n_components)
        Of the lagged covariance times the target, over the first and second halves of stretches.
    n_frames : int
    sfreq : float
    """

    sums: Floats
    n_frames: int
    sfreq: float

    @classmethod
    def measure(cls, by_subject: Mapping[str, Pairs], basis: Floats, sfreq: float) -> "Rhythms":
        """Measure scaled signals, along ``(n_chans, n_components)``, with their first targets."""
        pairs = [pair for subject in sorted(by_subject) for pair in by_subject[subject]]
        spans = [(*pair, span) for pair in pairs for span in _stretches(pair[0].n_times, sfreq)]
        hours = sum(signal.n_times for signal, _ in pairs) / sfreq / 3600
        sums, n_frames = np.zeros((2, 2 * _REACH + 1, *[basis.shape[1]] * 2), np.float32), 0
        for signal, target, span in spans[:: math.ceil(hours / _MAX_HOURS) or 1]:
            frames = _aligned_frames(basis.T @ signal.read(*span), sfreq)
            values = target.read(*span)[:1]
            level = _frames(np.sqrt(values - values.min()), sfreq).mean(axis=(0, 2))
            lagged = sliding_window_view(np.pad(standardise(level), _REACH), len(level))[::-1]
            covariances, middle = _detrended_covariances(frames), len(frames) // 2
            for total, half in zip(sums, [slice(middle), slice(middle, None)], strict=True):
                total += np.tensordot(lagged[:, half].astype(np.float32), covariances[half], 1)
            n_frames += len(level)
        return cls(sums, n_frames, float(sfreq))

    def __add__(self, other: "Rhythms") -> "Rhythms":
        return Rhythms(self.sums + other.sums, self.n_frames + other.n_frames, self.sfreq)

    def predict(self, signal: Signal, basis: Floats) -> Floats:
        """Return ``(n_times,)``, in the standardised target's unit: near 0 if little is known."""
        (axes, weights), hop, outputs = self._model, _hop(self.sfreq), []
        for start, stop in _stretches(signal.n_times, self.sfreq):
            frames = axes.T @ _aligned_frames(basis.T @ signal.read(start, stop), self.sfreq)
            by_lag = np.tensordot(weights, _detrended_covariances(frames), ((1, 2), (1, 2)))
            windows = sliding_window_view(np.pad(by_lag, [(0, 0), (_REACH,) * 2]), len(frames), 1)
            centres = hop * (np.arange(len(frames)) + 0.5) - 0.5
            outputs.append(np.interp(np.arange(stop - start), centres, np.trace(windows)))
        return np.concatenate(outputs, dtype=np.float32)

    def to_dict(self) -> dict[str, Any]:
        """Return a tensor and plain values."""
        return {"sums": torch.tensor(self.sums), "n_frames": self.n_frames, "sfreq": self.sfreq}

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> "Rhythms":
        """Undo `to_dict`."""
        return cls(values["sums"].numpy(), values["n_frames"], values["sfreq"])

    @cached_property
    def _model(self) -> tuple[Floats, Floats]:
        """The strongest axes, and weights that are shrunk as far as the two halves disagree."""
        halves = 2 * self.sums / max(1, self.n_frames)
        agreement = size = 0.0
        for one, other in (halves, halves[::-1]):
            axes, weights = _denoise(one)
            agreement += float((weights * (axes.T @ other @ axes)).sum())
            size += float((weights**2).sum())
        axes, weights = _denoise(halves.mean(axis=0))
        return axes, weights * np.float32(max(0, agreement) / (size or 1) / _NOISE)


def _denoise(cross: Floats) -> tuple[Floats, Floats]:
    """Return the strongest axes of ``(n_lags, n, n)``, and it along them with weak ones reduced."""
    powers, axes = np.linalg.eigh((cross @ cross).sum(axis=0))
    gains = np.sqrt((powers / (powers[-1] or 1))[-_N_COMPONENTS:].clip(0))
    axes = axes[:, -_N_COMPONENTS:]
    return axes, axes.T @ cross @ axes * np.outer(gains, gains)


def _aligned_frames(values: Floats, sfreq: float) -> Floats:
    """Return whitened Fourier coefficients, ``(n_frames, n_rows, 2 * n_frequencies)``."""
    times = (np.arange(length := 2 * _hop(sfreq)) + 0.5) / length
    phases = 2 * np.pi * np.outer(times * length / sfreq, _FREQUENCIES[sfreq > 2 * _FREQUENCIES])
    waves = np.sin(np.pi * times)[:, None] * np.c_[np.cos(phases), np.sin(phases)]
    frames = np.tensordot(_frames(values, sfreq), waves.astype(np.float32), 1)
    frames /= np.sqrt(np.einsum("ctk,ctk->k", frames, frames)).clip(1e-12)
    sizes = np.einsum("ctk,ctk->t", frames, frames)
    frames[:, sizes < _FLAT * np.quantile(sizes, 0.75)] = 0
    rows = frames.reshape(len(frames), -1)
    powers, axes = np.linalg.eigh(rows @ rows.T)
    whitener = axes / np.sqrt(powers + (_FLOOR * powers.mean() or 1)) @ axes.T
    frames = (whitener @ rows).reshape(frames.shape).swapaxes(0, 1)
    # Frames count about equally, so that bursts of noise do not dominate.
    sizes = np.einsum("tck,tck->t", frames, frames) / len(values)
    return np.ascontiguousarray(
        frames / np.sqrt(0.7 * sizes + (0.3 * sizes.mean() or 1))[:, None, None]
    )


def _detrended_covariances(frames: Floats) -> Floats:
    """Return each frame's covariance. Slow changes are removed: they follow fatigue, not speech."""
    covariances: Floats = frames @ frames.mT.copy()  # NumPy is slower without the copy
    degree = 1 + len(frames) // (_DRIFT * _FRAME_RATE)
    trends = np.polynomial.legendre.legvander(np.linspace(-1, 1, len(frames)), degree)
    trends = np.linalg.qr(trends * np.reshape(frames.any(axis=(1, 2)), (-1, 1)))[0].astype(
        np.float32
    )
    covariances -= np.tensordot(trends, np.tensordot(trends.T, covariances, 1), 1)
    return covariances


def _frames(values: Floats, sfreq: float) -> Floats:
    """Cut ``(n_rows, n_times)`` into ``(n_rows, n_frames, length)``."""
    hop = _hop(sfreq)
    padded = np.pad(values, [(0, 0), (hop // 2, 2 * hop - hop // 2 - 1)], "reflect")
    return sliding_window_view(padded, 2 * hop, axis=1)[:, ::hop]


def _hop(sfreq: float) -> int:
    return max(1, round(sfreq / _FRAME_RATE))


def _stretches(n_times: int, sfreq: float) -> list[tuple[int, int]]:
    edges = np.linspace(0, n_times, 1 + math.ceil(n_times / sfreq / _STRETCH), dtype=int).tolist()
    return list(itertools.pairwise(edges))
