"""One kernel for all of a recording's filters, as MNE's but without its slow scipy.signal."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from neurolingua.neurodata.errors import InputError

MAX_TAPS = 2**22


@lru_cache(maxsize=16)
def design(
    sfreq: float,
    new_sfreq: float,
    notch: float | None = None,
    highpass: float | None = None,
    lowpass: float | None = None,
) -> NDArray[np.float64]:
    """Return the symmetric kernel, at ``sfreq``, of all filters that have an effect."""
    nyquist = min(sfreq, new_sfreq) / 2
    lowpass = lowpass if lowpass and lowpass < nyquist else None
    bands: list[list[tuple[float, float]]] = [[]]  # each kernel's (pass, stop) edges, in Hz
    if highpass:
        _check_length("highpass", highpass, 4 * sfreq / min(highpass, 2))
        bands[0].append((highpass, highpass - min(max(highpass / 4, 2), highpass)))
    if lowpass:
        bands[0].append((lowpass, min(lowpass + max(lowpass / 4, 2), sfreq / 2)))
    if notch:
        lines = np.arange(notch, min(nyquist + 1, sfreq / 2 * 0.997 - 1), notch).tolist()
        bands.append([(f + s * (f / 400 + 0.5), f + s * f / 400) for f in lines for s in (-1, 1)])
    if new_sfreq != sfreq:
        # Against aliasing. Beside a low-pass it is steep, so as not to change that one's shape.
        width = nyquist * (0.02 if lowpass and lowpass > 0.7 * nyquist else 0.2)
        _check_length("sfreq", new_sfreq, 4 * sfreq / width)
        bands.append([(0.999 * nyquist - width, 0.999 * nyquist)])
    kernels = [_windowed_sincs(edges, sfreq) for edges in bands if edges] or [np.ones(1)]
    n_taps = sum(map(len, kernels)) - len(kernels) + 1
    spectra = [np.fft.rfft(kernel, 2 ** n_taps.bit_length()) for kernel in kernels]
    excess = (n_taps - max(map(len, kernels))) // 2  # the tails are products of tails
    return np.fft.irfft(np.prod(spectra, axis=0))[excess : n_taps - excess]


def _windowed_sincs(edges: list[tuple[float, float]], sfreq: float) -> NDArray[np.float64]:
    """Return the kernel with these ascending ``edges``: a Hamming low-pass for each, summed."""
    lengths = [3.3 * sfreq / abs(passed - stopped) for passed, stopped in edges]
    kernel = np.zeros(int(np.ceil(round(max(lengths), 6))) | 1)
    kernel[middle := len(kernel) // 2] = edges[-1][0] > edges[-1][1]  # if it passes the top
    for (passed, stopped), length in zip(edges, lengths, strict=True):
        taps = np.arange(-(reach := round(length) // 2), reach + 1)
        low = np.sinc((passed + stopped) / sfreq * taps) * np.hamming(len(taps))
        kernel[middle + taps] += np.sign(stopped - passed) * low / low.sum()
    return kernel


def _check_length(name: str, frequency: float, n_taps: float) -> None:
    if n_taps > MAX_TAPS:
        raise InputError(
            f"With {name} at {frequency:g} Hz, a filter has over {MAX_TAPS:,} taps. Raise it."
        )
