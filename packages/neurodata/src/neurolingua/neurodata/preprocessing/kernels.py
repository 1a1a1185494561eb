"""The kernels of MNE's default zero-phase FIR filters.

They equal those of `mne.filter.create_filter`, which takes a second to import what it needs:
longer than filtering a usual recording.
"""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from neurolingua.neurodata.errors import InputError

Doubles = NDArray[np.float64]

MAX_TAPS = 2**22
_HAMMING = 3.3  # the window's length in seconds, times the width of its transition in Hz
_NOTCH_TRANSITION = 0.5  # Hz


@lru_cache(maxsize=16)
def design(
    sfreq: float,
    new_sfreq: float,
    notch: float | None = None,
    highpass: float | None = None,
    lowpass: float | None = None,
) -> Doubles:
    """Return the symmetric kernel, at ``sfreq``, of all filters that have an effect."""
    nyquist = min(sfreq, new_sfreq) / 2
    lowpass = lowpass if lowpass and lowpass < nyquist else None
    kernels = [_band_pass(sfreq, highpass, lowpass)]
    if notch:
        lines = np.arange(notch, min(nyquist + 1, sfreq / 2 * 0.997 - 1), notch)
        kernels.append(_band_stop(sfreq, lines))
    if new_sfreq != sfreq:
        # Against aliasing. Beside a low-pass it is steep, so as not to change that one's shape.
        width = nyquist * (0.02 if lowpass and lowpass > 0.7 * nyquist else 0.2)
        kernels.append(_low_pass(sfreq, 0.999 * nyquist - width / 2, width))
    length, n_joined = max(map(len, kernels)), sum(len(kernel) - 1 for kernel in kernels) + 1
    n_fft = 1 << n_joined.bit_length()
    joined = np.fft.irfft(np.prod([np.fft.rfft(kernel, n_fft) for kernel in kernels], axis=0))
    return joined[(n_joined - length) // 2 :][:length]  # the tails are products of tails


def _band_pass(sfreq: float, highpass: float | None, lowpass: float | None) -> Doubles:
    kernel = np.ones(1)
    if lowpass:
        width = min(max(lowpass / 4, 2), sfreq / 2 - lowpass)
        kernel = _low_pass(sfreq, lowpass + width / 2, width)
    if highpass:
        width = min(max(highpass / 4, 2), highpass)
        kernel = _add(kernel, -_low_pass(sfreq, highpass - width / 2, width))
    return kernel


def _band_stop(sfreq: float, lines: Doubles) -> Doubles:
    kernel = np.ones(1)
    for line in lines:
        half = line / 400 + _NOTCH_TRANSITION / 2
        below, above = (_low_pass(sfreq, line + at, _NOTCH_TRANSITION) for at in (-half, half))
        kernel = _add(kernel, below - above)
    return kernel


def _low_pass(sfreq: float, cutoff: float, width: float) -> Doubles:
    """Return a windowed sinc that halves ``cutoff``, and falls over ``width`` Hz around it."""
    if (n_taps := _HAMMING * sfreq / width) > MAX_TAPS:
        raise InputError(
            f"A filter at {cutoff:.3g} Hz would have over {MAX_TAPS:,} taps at {sfreq:g} Hz. "
            "Change preprocessing's highpass, lowpass or sfreq."
        )
    half = round(n_taps) // 2
    kernel = np.sinc(2 * cutoff / sfreq * np.arange(-half, half + 1)) * np.hamming(2 * half + 1)
    return kernel / kernel.sum()


def _add(first: Doubles, second: Doubles) -> Doubles:
    """Add two kernels, centre on centre."""
    length = max(len(first), len(second))
    return np.pad(first, (length - len(first)) // 2) + np.pad(second, (length - len(second)) // 2)
