"""Finding artefacts in a few seconds of one type of sensor, without labels or units.

Arrays are ``(n_times, n_chans)``. A ``context`` is the stretch that gives the statistics, and
``scaled`` is a context in robust deviations of each channel.
"""

import numpy as np
from numpy.typing import NDArray

from neurolingua.neurodata.recordings.signals import Floats

Mask = NDArray[np.bool_]

_N_SORTED = 256  # samples, about, from which medians are taken
_DEAD, _LOUD, _EXTREME = 0.04, 2.5, 10.0  # times the typical channel's size
_CORRELATION, _N_PARTNERS = 0.4, 3  # a sound channel follows so many others so closely
_N_PROBES = 8
_COMMON = 4.0  # times the size of the rest; brain signal alone may reach 3
_HUM = 5.0  # times the power at the frequencies beside it
_BURST = 4.0  # times the median power over all channels
_QUIET = 0.6  # share of the context that is taken to be free of transients
_SHRINKAGE = 0.1
_N_COMPONENTS = 8
_TRANSIENT, _LIMIT = 14.0, 3.0  # deviations of a component: where it is one; what is left of it
_SMOOTHING = 0.1  # s


def centre_and_spread(context: Floats) -> tuple[Floats, Floats]:
    """Return each channel's median, and its deviation as the interquartile range gives it."""
    ordered = np.sort(context[:: max(1, len(context) // _N_SORTED) | 1].T.copy())
    low, centre, high = ordered[:, np.arange(1, 4) * ordered.shape[1] // 4].T
    return centre, (high - low) / 1.349


def find_common_mode(context: Floats, centre: Floats, spread: Floats) -> Floats | None:
    """Return what all channels share, ``(n_times, 1)``, if it dwarfs the rest of them."""
    sample = context[:: max(1, len(context) // _N_SORTED) * 4 | 1] - centre
    rest = centre_and_spread(sample - centre_and_spread(sample.T)[0][:, None])[1]
    if np.median(spread) <= _COMMON * np.median(rest):
        return None
    return np.median(context - centre, axis=1, keepdims=True)


def find_loud_channels(context: Floats) -> Mask:
    """Return which channels are much larger than the typical one, or change much faster."""
    sizes = [centre_and_spread(samples)[1] for samples in (context, np.diff(context, axis=0))]
    return _relative(np.array(sizes)) > _LOUD


def _relative(sizes: Floats) -> Floats:
    return (sizes / np.median(sizes, axis=1, keepdims=True).clip(1e-30)).max(axis=0)


def find_bad_channels(context: Floats, spread: Floats, common: Floats | None) -> tuple[Mask, Mask]:
    """Return which channels are flat, and which are noisy, also beneath a ``common`` mode."""
    is_flat, is_noisy = _find_outliers(context, spread)
    if common is not None:
        is_outlier = _find_outliers(own := context - common, centre_and_spread(own)[1])[1]
        is_noisy |= is_outlier & (spread > 0.9 * np.median(spread))  # noise adds to the common mode
    return is_flat, is_noisy


def _find_outliers(context: Floats, spread: Floats) -> tuple[Mask, Mask]:
    """As in PREP, a bad channel is of an unusual size and correlates with no others.

    Both must hold, so that channels near the eyes, or in another unit, are kept.
    """
    steps = np.diff(context, axis=0)
    size = _relative(sizes := np.array([spread, centre_and_spread(steps)[1]]))
    is_constant = size == 0
    is_constant[is_constant] = ~steps[:, is_constant].any(axis=0)  # sparse counts do change
    is_bad = (size > _LOUD) | (size < _DEAD) & (size > 0)
    if not 0 < (n_suspects := is_bad.sum()) <= len(size) / 4:
        return is_constant, np.zeros_like(is_bad)
    steps = steps.clip(-3 * sizes[1], 3 * sizes[1])  # or one jolt would correlate all channels
    steps /= np.linalg.norm(steps, axis=0).clip(1e-30)
    probes = np.flatnonzero(~is_bad)[:: max(1, len(size) // _N_PROBES)]
    correlations = steps[:, np.r_[np.flatnonzero(is_bad), probes]].T @ steps
    is_alone = (np.abs(correlations) > _CORRELATION).sum(axis=1) <= _N_PARTNERS
    is_bad[is_bad] = is_alone[:n_suspects]
    if is_alone[n_suspects:].mean() > 0.5:  # where sound channels are independent, size must tell
        is_bad &= (size > _EXTREME) | (size < 1)
    return is_constant | is_bad & (size < 1), is_bad & (size > 1)


def find_hum(context: Floats, frame: int, cycles: float) -> Floats | None:
    """Return a sinusoid of ``cycles`` per sample, fitted frame by frame, if it stands out."""
    if not (n_frames := len(context) // frame):
        return None
    frames = context[: n_frames * frame].reshape(n_frames, frame, -1)
    waves = np.exp(2j * np.pi * np.outer(cycles + np.arange(-1, 2) / frame, np.arange(2 * frame)))
    waves = waves.astype(np.complex64)
    sums = waves[:, :frame].conj() @ (frames - frames.mean(axis=1, keepdims=True))
    below, line, above = np.median(np.abs(sums), axis=(0, 2))
    if line <= _HUM**0.5 * max(below, above):
        return None
    hum = (2 / frame * waves[1, :, None] * sums[:, 1:2]).real  # the last runs on to the end
    return np.vstack([*hum[:-1, :frame], hum[-1]])[: len(context)]


def find_transients(scaled: Floats, window: slice, sfreq: float) -> Floats | None:
    """Return what to take from ``scaled[window]`` to limit its blinks and jolts, if it has any.

    The components whose power most exceeds that of the quiet samples are limited in size.
    Blinks share one, so the more of them the context holds, the less brain signal goes along.
    """
    field = np.einsum("tc,tc->t", scaled, scaled)
    if field[window].max() <= _BURST * np.median(field):
        return None
    from scipy.linalg import eigh  # these are slow to import
    from scipy.ndimage import maximum_filter1d, uniform_filter1d

    n_chans, width = scaled.shape[1], int(_SMOOTHING * sfreq) | 1
    field = uniform_filter1d(field, width)
    is_quiet = field <= np.quantile(field, _QUIET)
    quiet, loud = scaled[is_quiet], scaled[~is_quiet]
    usual = quiet.T @ quiet / len(quiet)
    usual.flat[:: n_chans + 1] += _SHRINKAGE * max(1, usual.trace() / n_chans)
    largest = max(0, n_chans - _N_COMPONENTS), n_chans - 1
    filters = eigh(loud.T @ loud, usual, subset_by_index=largest)[1]
    courses = scaled @ filters
    sizes = uniform_filter1d(maximum_filter1d(np.abs(courses), width, axis=0), width, axis=0)
    # The more channels there are, the larger are the components that chance gives.
    is_transient = sizes[window].max(axis=0) > _TRANSIENT * max(1, n_chans / 64) ** 0.5
    excess = courses[window] * (1 - _LIMIT / sizes[window].clip(_LIMIT)) * is_transient
    return excess @ (usual @ filters).T if is_transient.any() else None
