"""One kernel for all of a recording's filters, which MNE designs."""

from functools import lru_cache, reduce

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
    bands: list[tuple[object, object, object]] = []  # lower edge, upper edge, transition width
    if highpass:
        _check_length("highpass", highpass, 4 * sfreq / min(highpass, 2))
    if highpass or lowpass:
        bands.append((highpass, lowpass, "auto"))
    if notch and len(lines := np.arange(notch, min(nyquist + 1, sfreq / 2 * 0.997 - 1), notch)):
        half_width = lines / 400 + 0.5
        bands.append((lines + half_width, lines - half_width, 0.5))
    if new_sfreq != sfreq:
        # Against aliasing. Beside a low-pass it is steep, so as not to change that one's shape.
        width = nyquist * (0.02 if lowpass and lowpass > 0.7 * nyquist else 0.2)
        _check_length("sfreq", new_sfreq, 4 * sfreq / width)
        bands.append((None, 0.999 * nyquist - width, width))
    if not bands:
        return np.ones(1)

    from mne.filter import create_filter  # these are slow to import, and often not needed
    from scipy.signal import fftconvolve

    kernels = [
        create_filter(None, sfreq, low, high, "auto", width, width, verbose="error")
        for low, high, width in bands
    ]
    joined = reduce(fftconvolve, kernels)
    excess = (len(joined) - max(map(len, kernels))) // 2  # the tails are products of tails
    return joined[excess : len(joined) - excess]


def _check_length(name: str, frequency: float, n_taps: float) -> None:
    if n_taps > MAX_TAPS:
        raise InputError(
            f"With {name} at {frequency:g} Hz, a filter has over {MAX_TAPS:,} taps. Raise it."
        )
