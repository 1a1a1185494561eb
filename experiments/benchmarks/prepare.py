"""Preprocessing simulated MEG and EEG with cleaning, against MNE's usual steps and pyprep."""

import shutil
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import mne
import numpy as np

from experiments.benchmarks.timing import Command, print_row, race
from experiments.planting import PLANTINGS
from neurolingua.neurodata import PRESETS, Cache, load_recordings

SFREQ, N_CHANS = 1000, 306
EDGE = 1000  # samples at 100 Hz that the comparison leaves out

# MNE's default padding is no multiple of the ratio, which would shift its output by up to 6 ms.
MNE_STEPS = """
import mne, numpy
with mne.use_log_level("error"):
    raw = mne.io.read_raw_fif({file!r}, preload=True)
    raw.notch_filter(numpy.arange(50, 301, 50)).filter(0.5, 45).resample(100, npad=1000)
numpy.save({out!r}, raw.get_data().astype("float32"))
"""

# pyprep comes after resampling, where it is quickest. By default it runs RANSAC, its slowest test.
PYPREP_STEPS = """
import mne, numpy, pyprep
with mne.use_log_level("error"):
    raw = mne.io.read_raw_fif({file!r}, preload=True).set_montage("biosemi128")
    raw.notch_filter(numpy.arange(50, 251, 50)).filter(0.5, 45).resample(100, npad=1000)
    noisy = pyprep.NoisyChannels(raw, do_detrend=False, random_state=0)
    noisy.find_all_bads(ransac={ransac})
    raw.info["bads"] = noisy.get_bads()
    raw.interpolate_bads()
numpy.save({out!r}, raw.get_data().astype("float32"))
"""


class Noise(mne.io.BaseRaw):
    """A minute of 1/f noise with mains hum, repeated, so that any length can be saved."""

    def __init__(self, minutes: int) -> None:
        n_times, rng = 60 * SFREQ, np.random.default_rng(0)
        slope = np.maximum(np.fft.rfftfreq(n_times, 1 / SFREQ), 0.1) ** -0.5
        minute = np.fft.irfft(np.fft.rfft(rng.standard_normal((N_CHANS, n_times))) * slope)
        minute += np.sin(2 * np.pi * 50 * np.arange(n_times) / SFREQ)
        info = mne.create_info(N_CHANS, SFREQ, "mag")
        extras = [{"minute": 1e-13 * minute}]
        super().__init__(info, last_samps=[minutes * n_times - 1], raw_extras=extras, verbose=0)

    def _read_segment_file(self, data, idx, fi, start, stop, cals, mult) -> None:
        data[:] = self._raw_extras[fi]["minute"][idx].take(range(start, stop), axis=1, mode="wrap")


def simulate_eeg(minutes: int) -> mne.io.BaseRaw:
    """Return a minute of 128-channel EEG with planted artefacts, repeated."""
    montage, rng = mne.channels.make_standard_montage("biosemi128"), np.random.default_rng(0)
    places = np.array([*montage.get_positions()["ch_pos"].values()])
    slope = np.maximum(np.fft.rfftfreq(60 * SFREQ, 1 / SFREQ), 1) ** -0.5
    sources = np.fft.irfft(np.fft.rfft(rng.standard_normal((128, 60 * SFREQ))) * slope)
    minute = np.exp(-np.linalg.norm(places[:, None] - places, axis=2) / 0.03) @ sources
    minute = PLANTINGS["second"].plant(1e-5 * minute / minute.std(), SFREQ, "biosemi128", 0, 0)
    info = mne.create_info(montage.ch_names, SFREQ, "eeg")
    return mne.io.RawArray(np.tile(minute, minutes), info, verbose="error")


def lowest_r(ours: np.ndarray, theirs: np.ndarray) -> float:
    """Return the lowest correlation of any channel, away from the edges."""
    pairs = zip(ours[:, EDGE:-EDGE] * 1e13, theirs[:, EDGE:-EDGE] * 1e13, strict=True)
    return min(np.corrcoef(a, b)[0, 1] for a, b in pairs)


def run(long: bool = False) -> None:
    """Race on 1 and 10 minutes; if ``long``, also prepare 200, which needs 17 GB of disk."""
    with TemporaryDirectory() as name:
        file, theirs, cache = (Path(name, part) for part in ("meg_raw.fif", "mne.npy", "cache"))
        steps = MNE_STEPS.format(file=str(file), out=str(theirs))
        empty = partial(shutil.rmtree, cache, ignore_errors=True)
        options = "--preset", "brain2qwerty", "--cache", cache
        command = Command("neurodata", "prepare", file, *options, before=empty)

        def in_python() -> None:
            empty()
            load_recordings(file, "file", PRESETS["brain2qwerty"], Cache(cache))

        for minutes, rounds in (1, 1), (10, 0):
            Noise(minutes).save(file, overwrite=True, verbose="error")
            size = f"{minutes} min x {N_CHANS} channels"
            race(f"`neurodata prepare`, {size}", "MNE", Command("python", "-c", steps), command, 0)
            race(f"Preprocessing, {size}", "MNE", partial(exec, steps, {}), in_python, rounds)
        r = lowest_r(np.load(next(cache.rglob("signal-0.npy"))), np.load(theirs))
        print_row(f"Lowest r of a channel with MNE's: {r:.5f}")
        simulate_eeg(10).save(file, overwrite=True, verbose="error")
        for label, ransac in ("MNE and pyprep", True), ("The same, without RANSAC", False):
            steps = PYPREP_STEPS.format(file=str(file), out=str(theirs), ransac=ransac)
            peer = Command("python", "-c", steps)
            race("`neurodata prepare`, 10 min x 128 EEG channels", label, peer, command, 0)
        if long:
            Noise(200).save(file, overwrite=True, verbose="error")
            race(f"`neurodata prepare`, 200 min x {N_CHANS} channels", "", None, command, 0)
