"""The forward model: dipoles and background noise in a spherical head, under real sensors."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import mne
import numpy as np
from numpy.typing import NDArray
from scipy import fft

from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.recordings.signals import Doubles, Floats

MAX_VALUES = 2**28  # channels times samples, in one run

_N_SITES = 400
_DEPTH = 0.7  # the cortex's radius, as a share of the head's
_CENTRE = (0.0, 0.0, 0.04)  # m, in head coordinates
_MEG_HEAD_RADIUS = 0.09  # m
_MOMENT = 150e-9  # A m; that of all background dipoles together
_SENSOR_NOISE = 0.1  # the share of noise power that sensors do not have in common
_KNEE = 0.5  # Hz; the spectrum of noise is flat below it
_SHIFT, _TILT = 0.08, 0.25  # rad; how a source's place and orientation vary between subjects


@dataclass(frozen=True)
class Dipoles:
    """Dipoles that all subjects have, at about the same place.

    Attributes
    ----------
    places, orientations : array, shape (n_sources, 3)
        Unit vectors (right, front, up); a place is a direction from the centre of the head.
    """

    places: Doubles
    orientations: Doubles

    @classmethod
    def around(cls, centres: Any, spread: float, rng: np.random.Generator) -> "Dipoles":
        """Put one dipole within about ``spread`` radians of each of ``centres``."""
        places = _jitter(_unit(np.asarray(centres, dtype=float)), spread, rng)
        # Mostly tangential, as in the wall of a sulcus; MEG cannot see a radial dipole.
        tangents = _unit(np.cross(places, rng.normal(size=places.shape)))
        return cls(places, _unit(tangents + 0.4 * places))


class Head:
    """One subject's ``sources`` and background activity, as the sensors see them."""

    def __init__(
        self, sensors: str, montage: str, sfreq: float, sources: Dipoles, rng: np.random.Generator
    ) -> None:
        self.layout = sensors, montage, sfreq
        self.info, sites, gains, units = _forward(*self.layout)
        nearest = (_jitter(sources.places, _SHIFT, rng) @ sites.T).argmax(axis=1)
        moments = _jitter(sources.orientations, _TILT, rng)
        moments *= rng.lognormal(0, 0.2, (len(nearest), 1))
        self.fields = np.einsum("csk,sk->cs", gains[:, nearest], moments)
        background = np.einsum("csk,sk->cs", gains, rng.normal(size=sites.shape))
        covariance = background @ background.T
        covariance *= (1 - _SENSOR_NOISE) / covariance.diagonal().mean()
        self.mixing = np.linalg.cholesky(covariance + _SENSOR_NOISE * np.eye(len(covariance)))
        self.units = units * rng.lognormal(0, 0.2)

    def record(
        self, activity: NDArray[Any], snr: float, rng: np.random.Generator
    ) -> mne.io.BaseRaw:
        """Return a run, given the sources' ``(n_sources, n_times)`` activity in any unit."""
        (n_chans, _), n_times, sfreq = self.fields.shape, activity.shape[1], self.info["sfreq"]
        check_length(*self.layout, n_times / sfreq)
        noise = self.mixing.astype(np.float32) @ pink_noise(n_chans, n_times, _KNEE / sfreq, rng)
        signal = self.fields.astype(np.float32) @ activity.astype(np.float32)
        data = mix(signal, noise, snr) * self.units[:, None]
        return mne.io.RawArray(data, self.info.copy(), verbose="error")


def check_length(sensors: str, montage: str, sfreq: float, duration: float) -> None:
    """Refuse a run of ``duration`` seconds that would not fit in memory."""
    n_chans = len(_forward(sensors, montage, sfreq)[0].ch_names)
    if n_chans * sfreq * duration > MAX_VALUES:
        raise InputError(
            f"A run of {duration:.0f} s is too long for {n_chans} channels at {sfreq:g} Hz. "
            "Lower sfreq, or use shorter stimuli."
        )


def pink_noise(n_rows: int, n_times: int, knee: float, rng: np.random.Generator) -> Floats:
    """Return independent rows whose power falls as 1 / f above ``knee`` cycles per sample."""
    n_fft = fft.next_fast_len(n_times, real=True)
    freqs = fft.rfftfreq(n_fft)
    spectrum = rng.standard_normal((n_rows, 2 * len(freqs)), np.float32).view(np.complex64)
    spectrum /= np.sqrt(np.maximum(freqs, knee), dtype=np.float32)
    return fft.irfft(spectrum, n_fft, overwrite_x=True)[:, :n_times]


def mix(signal: Floats, noise: Floats, snr: float) -> Floats:
    """Add ``signal`` to ``noise``, scaled to mean variances of ``snr`` and 1."""
    signal_power, noise_power = (float(x.var(axis=1).mean()) for x in (signal, noise))
    gain = (snr / signal_power) ** 0.5 if signal_power else 0.0
    return gain * signal + noise / noise_power**0.5


def waves(sfreq: float, latencies: Any, widths: Any, length: float) -> Doubles:
    """Return Gaussian bumps of height 1, ``(n_waves, n_times)``; all times are in seconds."""
    times = np.arange(round(length * sfreq)) / sfreq
    return np.exp(-0.5 * ((times - np.vstack(latencies)) / np.vstack(widths)) ** 2)


def evoke(onsets: Doubles, heights: Doubles, kernels: Doubles, sfreq: float, end: float) -> Doubles:
    """Sum each source's kernel at every onset, scaled by ``(n_onsets, n_sources)`` heights."""
    length, n_times = kernels.shape[1], round(end * sfreq)
    activity = np.zeros((heights.shape[1], n_times + length))
    for start, height in zip(np.rint(onsets * sfreq).astype(int), heights, strict=True):
        activity[:, start : start + length] += height[:, None] * kernels
    return activity[:, :n_times]


@lru_cache(maxsize=4)
def _forward(
    sensors: str, montage: str, sfreq: float
) -> tuple[mne.Info, Doubles, Doubles, Doubles]:
    """Return the sensors, sites on the cortex, ``(n_chans, n_sites, 3)`` gains, and units.

    Gains are 1 on average in each type of channel; the units are the size of the noise there.
    """
    with mne.use_log_level("error"):
        if sensors == "eeg":
            info = _cap(montage, sfreq)
            sphere = mne.make_sphere_model("auto", "auto", info)
            radius = sphere.radius
        else:
            info, radius = _helmet(sensors, sfreq), _MEG_HEAD_RADIUS
            sphere = mne.make_sphere_model(_CENTRE, None)
        # A Fibonacci spiral covers the sphere evenly, down to the level of the temporal poles.
        up, turn = np.linspace(-0.3, 1, _N_SITES), np.arange(_N_SITES) * np.pi * (3 - 5**0.5)
        sites = np.c_[np.sqrt(1 - up**2)[:, None] * np.c_[np.cos(turn), np.sin(turn)], up]
        points = {"rr": sphere["r0"] + _DEPTH * radius * sites, "nn": sites}
        space = mne.setup_volume_source_space(pos=points)
        solution = mne.make_forward_solution(info, None, space, sphere)
    gains = solution["sol"]["data"].reshape(len(info.ch_names), _N_SITES, 3)
    if sensors == "eeg":
        gains = gains - gains.mean(axis=0)  # the average reference
    types = np.array(info.get_channel_types())
    size = {kind: np.sqrt(np.mean(gains[types == kind] ** 2)) for kind in set(types)}
    sizes = np.array([size[kind] for kind in types])
    return info, sites, gains / sizes[:, None, None], sizes * _MOMENT


def _cap(montage: str, sfreq: float) -> mne.Info:
    try:
        cap = mne.channels.make_standard_montage(montage)
    except ValueError as error:
        known = ", ".join(mne.channels.get_builtin_montages())
        raise InputError(f"montage must be one of {known}; got '{montage}'.") from error
    return mne.create_info(cap.ch_names, sfreq, "eeg").set_montage(cap)


def _helmet(sensors: str, sfreq: float) -> mne.Info:
    array = mne.channels.read_meg_canonical_info("neuromag")
    array = mne.pick_info(array, mne.pick_types(array, meg=sensors == "meg" or "grad"))
    info = mne.create_info(array.ch_names, sfreq, array.get_channel_types())
    for channel, original in zip(info["chs"], array["chs"], strict=True):
        channel.update(loc=original["loc"], coil_type=original["coil_type"])
    info["dev_head_t"] = mne.Transform("meg", "head", mne.transforms.translation(*_CENTRE))
    return info


def _jitter(directions: Doubles, spread: float, rng: np.random.Generator) -> Doubles:
    return _unit(directions + rng.normal(0, spread, directions.shape))


def _unit(vectors: Doubles) -> Doubles:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
