"""``neurodata prepare`` against MNE's usual steps, as whole commands, on simulated MEG."""

import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import mne
import numpy as np

from experiments.benchmarks.timing import race

SFREQ, N_CHANS = 1000, 306
EDGE = 1000  # samples at 100 Hz that the comparison leaves out

MNE_STEPS = """
import sys, time, mne, numpy
raw = mne.io.read_raw_fif(sys.argv[1], preload=True, verbose="error")
start = time.perf_counter()
raw.notch_filter(numpy.arange(50, 301, 50), verbose="error")
raw.filter(0.5, 45, verbose="error")
raw.resample(100, verbose="error")
print(time.perf_counter() - start)
numpy.save(sys.argv[2], raw.get_data().astype("float32"))
"""
# Started by a small parent, since a child's peak memory starts from that of its parent.
PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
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


def python(*arguments: object) -> str:
    """Run Python in a new process, and return what it prints."""
    return subprocess.check_output([sys.executable, *map(str, arguments)], text=True)


def prepare(file: Path, cache: Path) -> float:
    """Fill an empty cache, and return the command's peak memory in GB (on Linux)."""
    shutil.rmtree(cache, ignore_errors=True)
    command = Path(sys.executable).with_name("neurodata"), "prepare", file
    return int(python("-c", PEAK, *command, "--preset", "brain2qwerty", "--cache", cache)) / 1e6


def compare(minutes: int, folder: Path) -> None:
    """Race on one recording, and compare the outputs."""
    file, theirs, cache = folder / "meg_raw.fif", folder / "mne.npy", folder / "cache"
    Noise(minutes).save(file, overwrite=True, verbose="error")
    steps, peaks = [], []
    race(
        f"`neurodata prepare`, {minutes} min x {N_CHANS} channels",
        lambda: steps.append(float(python("-c", MNE_STEPS, file, theirs))),
        lambda: peaks.append(prepare(file, cache)),
        rounds=1,
    )
    print(
        f"| MNE's three steps alone; our peak memory | {steps[-1]:.3g} s | {peaks[-1]:.2f} GB | |"
    )
    ours = np.load(next(cache.rglob("signal-0.npy")))
    print(f"| Lowest r with MNE's output | | {lowest_r(ours, np.load(theirs)):.5f} | |")
    # MNE's default padding is no multiple of the ratio, which shifts its output by up to 6 ms.
    raw = mne.io.read_raw_fif(file, verbose="error").pick(range(0, N_CHANS, 20))
    with mne.use_log_level("error"):
        raw.load_data().notch_filter(np.arange(50, 301, 50)).filter(0.5, 45).resample(
            100, npad=1000
        )
    print(f"| The same with npad=1000 | | {lowest_r(ours[::20], raw.get_data()):.5f} | |")


def lowest_r(ours: np.ndarray, theirs: np.ndarray) -> float:
    """Return the lowest correlation of any channel, away from the edges."""
    pairs = zip(ours[:, EDGE:-EDGE] * 1e13, theirs[:, EDGE:-EDGE] * 1e13, strict=True)
    return min(np.corrcoef(a, b)[0, 1] for a, b in pairs)


def run(long: bool = False) -> None:
    """Race on 2 and 20 minutes; if ``long``, measure memory on 200, which needs 17 GB of disk."""
    with TemporaryDirectory() as name:
        folder = Path(name)
        for minutes in (2, 20):
            compare(minutes, folder)
        if long:
            Noise(200).save(folder / "meg_raw.fif", overwrite=True, verbose="error")
            peak = prepare(folder / "meg_raw.fif", folder / "cache")
            print(f"| Peak memory, 200 min | | {peak:.2f} GB | |")
