"""Simulating and inspecting a BIDS root of EEG, against scripts on MNE and mne-bids."""

import shutil
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from experiments.benchmarks.timing import Command, race
from neurolingua.neurodata import Listening, find_recordings
from neurolingua.neurodata.diagnostics.inspection import inspect

# As many channels, samples and dipoles as ours, but only noise: no audio, response or events.
SIMULATE = """
import mne, mne_bids, numpy
rng = numpy.random.default_rng(0)
with mne.use_log_level("error"):
    cap = mne.channels.make_standard_montage("biosemi32")
    info = mne.create_info(cap.ch_names, 128, "eeg").set_montage(cap)
    sphere = mne.make_sphere_model("auto", "auto", info)
    sites = rng.normal(size=(400, 3))
    sites /= numpy.linalg.norm(sites, axis=1, keepdims=True)
    space = mne.setup_volume_source_space(pos=dict(rr=sphere["r0"] + 0.06 * sites, nn=sites))
    gains = mne.make_forward_solution(info, None, space, sphere)["sol"]["data"][:, ::3]
    for subject in range({n_subjects}):
        spectrum = numpy.fft.rfft(gains @ rng.standard_normal((400, 200 * 128)))
        pink = numpy.fft.irfft(spectrum / numpy.arange(1, spectrum.shape[1] + 1) ** 0.5)
        path = mne_bids.BIDSPath(subject=str(subject), task="listening", root={root!r})
        raw = mne.io.RawArray(1e-8 * pink, info)
        mne_bids.write_raw_bids(raw, path, format="BrainVision", allow_preload=True)
"""
# Looks for NaN, flat channels, and a copy of the rectified audio in a channel, at one lag.
INSPECT = """
import functools, mne_bids, numpy, pandas, soundfile
from scipy.signal import resample_poly

@functools.cache
def envelope(name):
    audio, rate = soundfile.read({root!r} + "/stimuli/" + name)
    return resample_poly(abs(audio), 128, rate)

for path in mne_bids.find_matching_paths({root!r}, extensions=".vhdr"):
    raw = mne_bids.read_raw_bids(path, verbose="error").load_data(verbose="error")
    numpy.isfinite(raw.get_data()).all(), numpy.ptp(raw.get_data(), axis=1).all()
    data = raw.filter(0.5, None, verbose="error").get_data()
    events = pandas.read_csv(path.find_matching_sidecar("events", ".tsv"), sep="\\t")
    for sound in events.dropna(subset="stim_file").itertuples():
        heard = envelope(sound.stim_file)
        numpy.corrcoef(heard, data[:, round(128 * sound.onset) :][:, : len(heard)])
"""


def compare(root: Path, n_subjects: int) -> None:
    """Race on ``n_subjects`` recordings of 200 s."""
    empty = partial(shutil.rmtree, root, ignore_errors=True)
    size, code = f"{n_subjects} listeners", SIMULATE.format(root=str(root), n_subjects=n_subjects)
    peer = Command("python", "-c", code, before=empty)
    options = "--out", root, "--n_subjects", n_subjects
    ours = Command("neurodata", "simulate", "listening", *options, before=empty)
    race(f"`neurodata simulate`, {size}", "MNE, mne-bids", peer, ours, 0)
    race(
        f"Simulating {size}",
        "MNE, mne-bids",
        lambda: (empty(), exec(code, {})),
        lambda: (empty(), Listening(n_subjects).write(root)),
        int(n_subjects < 10),
    )
    code = INSPECT.format(root=str(root))
    peer, ours = Command("python", "-c", code), Command("neurodata", "inspect", root)
    race(f"`neurodata inspect`, {size}", "mne-bids", peer, ours, 0)
    race(
        f"Inspecting {size}",
        "mne-bids",
        partial(exec, code, {}),
        lambda: inspect(find_recordings(root)),
        int(n_subjects < 10),
    )


def run() -> None:
    """Race on 2 and 20 listeners."""
    with TemporaryDirectory() as folder:
        for n_subjects in 2, 20:
            compare(Path(folder, "root"), n_subjects)
