"""Speech features: the envelope, Mel bands, and labels of speech or silence.

``audio`` is ``(n_samples,)`` at ``rate`` Hz, and the result is sampled at ``sfreq`` Hz.
Sample ``k`` of every feature is at ``k / sfreq`` seconds, and a sound of ``n`` samples at
``rate`` gives ``ceil(n * sfreq / rate)`` of them. Silence is assumed around the sound.

The gammatone centres divide 50 to 5,000 Hz into 28 equal ERB steps, without the top end. The
envelope follows each band's amplitude, so it lacks the ripple that rectifying leaves above 100 Hz.
Its low-pass filter is that of SciPy's ``resample_poly``, and can ring below 0 at an abrupt sound.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy import fft

from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.io.threads import in_threads
from neurolingua.neurodata.recordings.signals import Floats

N_GAMMATONES = 28
N_MELS = 10
FMIN, FMAX = 50.0, 5000.0  # Hz; the Mel bands start at 0
EXPONENT = 0.6
WINDOW = 0.025  # seconds

_EAR_Q, _MIN_ERB = 9.26449, 24.7  # Glasberg and Moore (1990): ERB = f / Q + 24.7 Hz
_BAND_RATE = 2000  # Hz, roughly: the rate at which the bands are computed
_BLOCK = 4096  # samples at that rate
_BEFORE, _AFTER = 192, 64  # those dropped at the ends of a block, where the filters ring
_FADE = 100  # Hz
_FRAME_RATE = 100.0  # Hz, for telling speech from silence
_MEAN_OF_CARRIER = math.gamma((EXPONENT + 1) / 2) / math.gamma(EXPONENT / 2 + 1) / math.pi**0.5


def speech_features(audio: NDArray[Any], rate: float, sfreq: float) -> Floats:
    """Return the `envelope` and below it the `mel_bands`, ``(11, n_times)``."""
    return np.vstack([envelope(audio, rate, sfreq), mel_bands(audio, rate, sfreq)])


def envelope(audio: NDArray[Any], rate: float, sfreq: float) -> Floats:
    """Return ``(n_times,)`` sums of ``abs(band) ** 0.6`` over 28 gammatone bands, up to 5 kHz."""
    # One FFT of a block serves all bands. Each takes the 2 kHz around its centre, whose inverse
    # FFT is the band at that low rate, as an amplitude times a carrier. Only the mean of
    # abs(carrier) ** 0.6 would survive resampling, so a constant stands for it.
    n_times = _count_times(audio, rate, sfreq)
    step = fft.next_fast_len(math.ceil(rate / _BAND_RATE))
    bins, gains = _gammatones(rate, step)
    hop = _BLOCK - _BEFORE - _AFTER

    def compute(start: int) -> Floats:
        block = _excerpt(audio, (start - _BEFORE) * step, (start + hop + _AFTER) * step)
        bands = fft.fft(block).take(bins)
        bands *= gains
        bands = fft.ifft(bands, overwrite_x=True)
        levels = bands.real**2 + bands.imag**2
        with np.errstate(divide="ignore"):  # log and exp are vectorised on more CPUs than power
            np.log(levels, out=levels)
        levels *= EXPONENT / 2
        return np.exp(levels, out=levels).sum(axis=0)[_BEFORE:-_AFTER]

    n_levels = math.ceil(len(audio) / step)
    levels = _in_parallel(compute, range(0, n_levels, hop))[:n_levels]
    return _resample(levels * _MEAN_OF_CARRIER, rate / step, sfreq, n_times)


def mel_bands(audio: NDArray[Any], rate: float, sfreq: float) -> Floats:
    """Return the power in Slaney Mel bands from 0 to 5,000 Hz, ``(10, n_times)``, with no log.

    Each 25 ms Hann window is placed on its own, at the audio sample nearest its time, so
    nothing drifts. At every rate, the scale is that of 2,048-point FFTs of 48 kHz audio.
    """
    n_times = _count_times(audio, rate, sfreq)
    half = int(WINDOW * rate / 2)
    window = (np.cos(np.pi * np.arange(-half, half + 1) / (WINDOW * rate)) ** 2).astype(np.float32)
    n_fft = fft.next_fast_len(math.ceil(rate * 2048 / 48000), real=True)
    weights = _mel_weights(fft.rfftfreq(n_fft, 1 / rate)) * (48000 / rate) * (2048 / n_fft)
    offset = float(audio.mean(dtype=np.float64))
    n_frames = min(math.ceil(4 * sfreq), 256)

    def compute(start: int) -> Floats:
        times = np.arange(start, min(start + n_frames, n_times)) / sfreq
        centres = np.rint(times * rate).astype(int)
        excerpt = _excerpt(audio, centres[0] - half, centres[-1] + half + 1, offset) - offset
        frames = sliding_window_view(excerpt, len(window))[centres - centres[0]] * window
        power = np.abs(fft.rfft(frames, n_fft)[:, : weights.shape[1]]) ** 2
        return np.einsum("mf,tf->mt", weights, power)  # with @, BLAS's threads would fight ours

    return _in_parallel(compute, range(0, n_times, n_frames))


def speech_labels(events: pd.DataFrame, sfreq: float, n_times: int) -> Floats:
    """Return 1 during the words of an events table and 0 elsewhere, ``(n_times,)``.

    A word covers the samples from its onset up to, but not including, its end.
    """
    words = events[(events["kind"] == "word") & (events["duration"] > 0)]
    if words.empty:
        raise InputError("Speech labels need word events with a duration. Add them, or give audio.")
    onsets = words["onset"].to_numpy()
    return _label_spans(onsets, onsets + words["duration"].to_numpy(), sfreq, n_times)


def speech_labels_from_audio(
    audio: NDArray[Any], rate: float, sfreq: float, min_pause: float = 0.15
) -> Floats:
    """Return 1 where clean speech is loud enough and 0 in its pauses, ``(n_times,)``.

    A 10 ms frame is speech if its power is within 40 dB of the sound's 99th percentile and
    6 dB above its 5th, the background. This tells sound from silence, not speech from music.
    Gaps under ``min_pause`` seconds, such as the closure of a "t", count as speech.
    """
    n_times = _count_times(audio, rate, sfreq)
    power = mel_bands(audio, rate, _FRAME_RATE).sum(axis=0)
    background, peak = np.percentile(power, [5, 99])
    is_loud = power > max(1e-4 * peak, 4 * background)
    edges = (np.flatnonzero(np.diff(is_loud, prepend=False, append=False)) - 0.5) / _FRAME_RATE
    starts, stops = edges[::2], edges[1::2]
    stops[:-1] = np.where(starts[1:] - stops[:-1] < min_pause, starts[1:], stops[:-1])
    return _label_spans(starts, stops, sfreq, n_times)


def _label_spans(starts: NDArray[Any], stops: NDArray[Any], sfreq: float, n_times: int) -> Floats:
    """Return 1 from each start to its stop, in seconds, and 0 elsewhere."""
    labels = np.zeros(n_times, dtype=np.float32)
    spans = np.round(np.column_stack([starts, stops]) * sfreq, 6)  # 0.1 + 0.2 ends at 0.3
    for start, stop in np.ceil(spans).clip(0, n_times).astype(int):
        labels[start:stop] = 1
    return labels


def _count_times(audio: NDArray[Any], rate: float, sfreq: float) -> int:
    if audio.ndim != 1 or not audio.size:
        raise InputError(f"audio must be one channel, of shape (samples,); got {audio.shape}.")
    if not (0 < rate < math.inf and 0 < sfreq < math.inf):
        raise InputError(f"rate and sfreq must be positive, in Hz; got {rate:g} and {sfreq:g}.")
    return math.ceil(len(audio) * sfreq / rate)


@lru_cache(maxsize=8)
def _gammatones(rate: float, step: int) -> tuple[NDArray[np.int_], NDArray[np.complex64]]:
    """Return each fourth-order filter's FFT bins and its gains there, ``(28, _BLOCK)``."""
    corner = _EAR_Q * _MIN_ERB
    # As in Slaney's toolbox, the centres stop one step short of FMAX.
    centres = np.geomspace(FMIN + corner, FMAX + corner, N_GAMMATONES + 1)[:-1, None] - corner
    widths = 1.019 * (centres / _EAR_Q + _MIN_ERB)
    spacing = rate / step / _BLOCK
    bins = (centres / spacing).astype(int) + np.arange(-_BLOCK // 2, _BLOCK // 2)
    freqs = bins * spacing
    # A sharp edge to a band's bins would ring for longer than a block's margins.
    inside = np.minimum(freqs - freqs[:, :1], np.minimum(freqs[:, -1:], rate / 2) - freqs)
    fade = np.sin(np.pi / 2 * np.clip(inside / _FADE, 0, 1)) ** 2
    gains = 2 / step * fade / (1 + 1j * (freqs - centres) / widths) ** 4
    return bins % (step * _BLOCK), gains.astype(np.complex64)


def _mel_weights(freqs: NDArray[Any]) -> Floats:
    """Return triangles of unit area, ``(N_MELS, n_freqs)``, over the ``freqs`` up to FMAX."""
    # Slaney's scale is linear up to 1 kHz, which is 15 mels, then 27 mels per factor of 6.4.
    mels = np.linspace(0, 15 + 27 * math.log(FMAX / 1000, 6.4), N_MELS + 2)
    edges = np.where(mels < 15, 1000 * mels / 15, 1000 * 6.4 ** ((mels - 15) / 27))
    triangles = [
        np.interp(freqs[freqs < FMAX], corners, [0, 2 / (corners[2] - corners[0]), 0])
        for corners in sliding_window_view(edges, 3)
    ]
    return np.array(triangles, dtype=np.float32)


def _resample(values: Floats, rate: float, sfreq: float, n_times: int) -> Floats:
    """Resample at any ratio, through the low-pass filter of `scipy.signal.resample_poly`."""
    if sfreq < rate:
        half = min(int(10 * rate / sfreq), len(values))
        lags = np.arange(-half, half + 1) * sfreq / rate
        kaiser = np.i0(5 * np.sqrt(np.maximum(1 - (lags / 10) ** 2, 0))) / np.i0(5)
        kernel = (sfreq / rate * np.sinc(lags) * kaiser).astype(np.float32)
        n_fft = fft.next_fast_len(len(values) + 2 * half, real=True)
        filtered = fft.irfft(fft.rfft(values, n_fft) * fft.rfft(kernel, n_fft), n_fft)
        values = filtered[half : half + len(values) + 1]
    positions = np.arange(n_times) * (rate / sfreq)
    return np.interp(positions, np.arange(len(values)), values).astype(np.float32)


def _excerpt(audio: NDArray[Any], start: int, stop: int, fill: float = 0.0) -> Floats:
    """Return samples ``start`` to ``stop``, with ``fill`` for those outside the audio."""
    excerpt = np.full(stop - start, fill, dtype=np.float32)
    inside = audio[max(start, 0) : stop]
    excerpt[max(-start, 0) :][: len(inside)] = inside
    return excerpt


def _in_parallel(compute: Callable[[int], Floats], starts: range) -> Floats:
    """Compute blocks on all cores, and join them along time."""
    return np.concatenate([*in_threads(compute, starts)], axis=-1)
