"""A Wiener filter from one listener's signal to speech features.

It is ridge regression solved one frequency at a time. That is cheap enough to solve anew
for every recording, with some of that recording's own covariance, which needs no labels.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import fft, linalg

from neurolingua.common.linear import spectra
from neurolingua.common.linear.spectra import Complexes
from neurolingua.common.statistics import standardise
from neurolingua.neurodata.recordings.signals import ArraySignal, Floats, Signal

_MAX_FREQUENCY = 20.0  # Hz
_ADAPTATION_SECONDS = 8.0  # a shorter recording adapts the filter less
_RESPONSE, _RESPONSE_PENALTY = (-0.05, 0.5), 0.03  # a forward model's lags in s, and its ridge
_FLOOR = 0.3  # added to powers before whitening by them

# Trapezoids over lags in seconds, at a span of 0 and of 1.
_CROSS_TAPERS = np.array([(-0.3, -0.1, 0.3, 0.7), (-0.75, -0.25, 0.25, 0.75)])
_CUE_TAPER = np.array([-0.1, 0.0, 0.25, 0.4])
_FILTER_TAPERS = np.array([(-0.2, -0.05, 0.3, 0.6), (-1.0, -0.5, 0.5, 1.0)])


class Settings(NamedTuple):
    """How a filter is regularised. Shares and powers run from 0 to 1.

    Attributes
    ----------
    span : float
        From the lags at which the brain responds, to a second on either side. Since speech
        changes slowly, even the signal before a sound says something of it.
    own_share : float
        The listener's share of the statistics; the rest is everyone's.
    log_penalty : float
        Base-10 logarithm of what is added to the covariance's diagonal.
    compression : float
        From fitting the target, to fitting its square root, which is nearer to loudness.
    shrinkage : float
        The power by which the response's weaker components, mostly noise, are reduced.
    adaptation : float
        The share of the covariance that comes from the recording being decoded.
    phase_seconds : float
        In a shorter recording the phases between channels are mostly noise, and count less.
    causality : float
        From the measured cross-correlation, to the one that a forward model of 0.5 s implies.
    rhythms : float
        The weight of `Rhythms` in the first output. It may exceed 1.
    """

    span: float = 0.5
    own_share: float = 0.7
    log_penalty: float = 0.0
    compression: float = 0.5
    shrinkage: float = 0.5
    adaptation: float = 0.3
    phase_seconds: float = 0.0
    causality: float = 0.0
    rhythms: float = 0.0


@dataclass(frozen=True)
class Statistics:
    """All that a filter needs to know of its training data. Lags reach a second each way.

    Attributes
    ----------
    covariance : array, shape (n_bins, n_chans, n_chans)
        Of the signal, by frequency.
    cross : array, shape (2, n_outputs, n_chans, n_lags)
        Mean of the lagged signal times the target, and times the target's square root.
    cues : array, shape (n_cues, n_chans, n_lags)
        The same for quick features of the sound. They are decoded after the outputs.
    auto : array, shape (n_outputs, n_lags)
        The autocorrelation of the target's square root, from lag 0.
    n_times : int
        Number of samples.
    """

    covariance: Complexes
    cross: Floats
    cues: Floats
    auto: Floats
    n_times: int

    @classmethod
    def measure(cls, signal: Signal, target: Floats, cues: Floats, sfreq: float) -> "Statistics":
        """Measure one scaled segment."""
        reach = max(4, round(sfreq))
        rows = standardise(
            np.vstack([target, np.sqrt(target - target.min(1, keepdims=True)), cues])
        )
        cross = spectra.cross_correlate(signal, ArraySignal(rows), reach)
        plain, compressed, cues = np.split(cross, [len(target), 2 * len(target)])
        n_bins = 1 + min(reach, round(2 * _MAX_FREQUENCY))
        covariance = spectra.covariance_by_frequency(signal, reach, n_bins)
        n_points = fft.next_fast_len(signal.n_times + 2 * reach, real=True)
        power = abs(fft.rfft(rows[len(target) : 2 * len(target)].astype(np.float32), n_points)) ** 2
        auto = fft.irfft(power, n_points)[:, : 2 * reach] / signal.n_times
        return cls(covariance, np.stack([plain, compressed]), cues, auto, signal.n_times)

    @classmethod
    def pool(cls, parts: Iterable["Statistics"]) -> "Statistics":
        """Return the statistics of all the samples of ``parts``."""

        def join(a: Statistics, b: Statistics) -> Statistics:
            share = b.n_times / (n_times := a.n_times + b.n_times)
            covariance = _lerp(a.covariance, b.covariance, share)
            cross, cues = _lerp(a.cross, b.cross, share), _lerp(a.cues, b.cues, share)
            return cls(covariance, cross, cues, _lerp(a.auto, b.auto, share), n_times)

        return reduce(join, parts)

    def project(self, basis: Floats) -> "Statistics":
        """Keep the components along ``(n_chans, n_components)``."""
        if np.array_equal(basis, np.eye(len(basis))):
            return self
        covariance = basis.T @ self.covariance @ basis
        cross, cues = basis.T @ self.cross, basis.T @ self.cues
        return replace(self, covariance=covariance, cross=cross, cues=cues)

    def covariance_of(self, signal: Signal, basis: Floats) -> Complexes:
        """Return the covariance of another signal's components, at the same frequencies."""
        reach, n_bins = self.cross.shape[-1] // 2, len(self.covariance)
        return spectra.covariance_by_frequency(signal, reach, n_bins, basis)

    def to_dict(self) -> dict[str, Any]:
        """Return tensors and plain values. A Hermitian matrix fits in one real one."""
        packed = torch.tensor(self.covariance.real + self.covariance.imag)
        arrays = {name: torch.tensor(getattr(self, name)) for name in ("cross", "cues", "auto")}
        return {"covariance": packed, **arrays, "n_times": self.n_times}

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> "Statistics":
        """Undo `to_dict`."""
        packed = values["covariance"]
        covariance = torch.complex(packed + packed.mT, packed - packed.mT) / 2
        cross, cues, auto = (values[name].numpy() for name in ("cross", "cues", "auto"))
        return cls(covariance.numpy(), cross, cues, auto, values["n_times"])


@dataclass(frozen=True)
class Wiener:
    """The equations of a filter, which `apply` solves.

    Attributes
    ----------
    covariance : array, shape (n_bins, n_components, n_components)
    cross : array, shape (n_bins, n_components, n_outputs)
    settings : Settings
    taper : array, shape (n_outputs, 1, n_lags)
        Weights on the solution.
    """

    covariance: Complexes
    cross: Complexes
    settings: Settings
    taper: Floats

    @classmethod
    def estimate(cls, own: Statistics, everyone: Statistics, settings: Settings) -> "Wiener":
        """Regularise a listener's statistics."""
        # A covariance is estimated better than a cross-correlation, so it is pooled less.
        covariance = _lerp(everyone.covariance, own.covariance, min(1, settings.own_share / 0.7))
        plain, compressed = _lerp(everyone.cross, own.cross, settings.own_share)
        cross_taper, filter_taper = (
            _trapezoid(plain.shape[-1] // 2, _lerp(tapers[0], tapers[1], settings.span))
            for tapers in (_CROSS_TAPERS, _FILTER_TAPERS)
        )
        cross = _lerp(plain, compressed, settings.compression)
        if settings.causality:
            auto = _lerp(everyone.auto, own.auto, settings.own_share)
            cross = _lerp(cross, _implied(cross, auto), settings.causality)
        cues = _lerp(everyone.cues, own.cues, settings.own_share)
        cross = np.vstack([cross * cross_taper, cues * _trapezoid(cues.shape[-1] // 2, _CUE_TAPER)])
        shrunk = _shrink(cross, covariance, settings.shrinkage)
        return cls(covariance, shrunk, settings, np.tile(filter_taper, (len(cross), 1, 1)))

    @classmethod
    def join(cls, filters: Sequence["Wiener"]) -> "Wiener":
        """Join the outputs of filters that have the same matrices, so that one solve serves all."""
        cross = np.concatenate([own.cross for own in filters], axis=2)
        return replace(filters[0], cross=cross, taper=np.vstack([own.taper for own in filters]))

    def apply(self, signal: Signal, covariance: Complexes, basis: Floats) -> Floats:
        """Filter a signal whose components have ``covariance``, into ``(n_outputs, n_times)``."""
        seconds = 2 * signal.n_times / self.taper.shape[-1]
        share = self.settings.adaptation * min(1, seconds / _ADAPTATION_SECONDS)
        if seconds < self.settings.phase_seconds:
            covariance = _lerp(covariance.real, covariance, seconds / self.settings.phase_seconds)
        matrices = torch.from_numpy(self.covariance).lerp(torch.from_numpy(covariance), share)
        matrices.diagonal(dim1=1, dim2=2).add_(10**self.settings.log_penalty)
        # NumPy would solve in double precision, at twice the cost.
        gains = torch.linalg.solve(matrices, torch.from_numpy(self.cross)).numpy()
        filters = fft.irfft(gains.T, self.taper.shape[-1]) * self.taper
        return spectra.apply_filters(basis @ filters, signal)


def _implied(cross: Floats, auto: Floats) -> Floats:
    """Fit a response function to each output's cross-correlation, and return what it predicts."""
    lags = slice(*(round((1 + seconds) * auto.shape[1] / 2) for seconds in _RESPONSE))
    stimulus = np.stack([linalg.toeplitz(row)[lags] for row in auto])
    ridge = _RESPONSE_PENALTY * np.eye(stimulus.shape[1], dtype=np.float32)
    implied: Floats = cross[..., lags] @ np.linalg.solve(stimulus[..., lags] + ridge, stimulus)
    return implied


def _shrink(cross: Floats, covariance: Complexes, power: float) -> Complexes:
    """Reduce the weak components of ``(n_outputs, n_components, n_lags)``, and return its FFT.

    They are ranked after whitening over channels and over time, so that noise is level.
    """
    n_bins, n_lags = len(covariance), cross.shape[-1]
    powers, axes = np.linalg.eigh(covariance[: 1 + n_bins // 3].real.mean(axis=0))
    by_axis = np.sqrt(powers + _FLOOR)[:, None]
    by_bin = np.sqrt(np.einsum("fcc->f", covariance).real / len(axes) + _FLOOR)
    white = fft.irfft(fft.rfft(axes.T @ cross / by_axis)[..., :n_bins] / by_bin, n_lags)
    patterns, strengths, courses = np.linalg.svd(white, full_matrices=False)
    strengths *= (strengths / strengths[:, :1].clip(1e-30)) ** power
    kept = axes @ (by_axis * ((patterns * strengths[:, None]) @ courses))
    return np.ascontiguousarray((fft.rfft(kept)[..., :n_bins] * by_bin).T)


def _lerp(start: Any, end: Any, share: float) -> Any:
    return start if start is end else start + share * (end - start)


def _trapezoid(reach: int, corners: Floats) -> Floats:
    return np.interp(np.arange(-reach, reach) / reach, corners, [0, 1, 1, 0]).astype(np.float32)
