"""Write the attention tutorial's simulated BDF and WAV files into ``lab``."""

import shutil
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import mne
import numpy as np
import pandas as pd
import soundfile

from neurolingua.neurodata import Listening
from neurolingua.neurodata.simulators.voice import RATE, tell_story

SFREQ = 256


def write_bdf(path, names, samples):
    """Write whole seconds of 24-bit samples, of 1/32 µV each."""
    n, seconds = len(names), samples.shape[1] // SFREQ
    fields = [("BIOSEMI", 7), ("simulated", 160), ("01.01.2500.00.00", 16), (256 * (n + 1), 8)]
    fields += [("24BIT", 44), (seconds, 8), (1, 8), (n, 4), *((name, 16) for name in names)]
    ranges = [(limit, 8) for limit in (-(2**18), 2**18 - 1, -(2**23), 2**23 - 1)]
    for field in ("", 80), ("uV", 8), *ranges, ("", 80), (SFREQ, 8), ("", 32):
        fields += [field] * n
    header = "".join(str(value).ljust(width) for value, width in fields)
    records = np.stack(np.hsplit(samples[:, : seconds * SFREQ].round().astype("<i4"), seconds))
    path.write_bytes(b"\xff" + header.encode() + records[..., None].view("u1")[..., :3].tobytes())


def record(simulation, path):
    """Write a session, with each story's number as its trigger."""
    with TemporaryDirectory() as scratch:
        simulation.write(root := Path(scratch, "bids"))
        shutil.copytree(root / "stimuli", "lab/audio", dirs_exist_ok=True)
        raw = mne.io.read_raw(next(root.rglob("*.vhdr")), preload=True, verbose="error")
        events = pd.read_csv(next(root.rglob("*_events.tsv")), sep="\t")
    sounds, status = events.query("trial_type == 'sound'"), np.zeros(raw.n_times)
    for code, onset in enumerate(sounds.sort_values("stim_file").onset, 1):
        status[round(onset * SFREQ) :][:4] = code
    write_bdf(path, [*raw.ch_names, "Status"], np.vstack([raw.get_data() * 32e6, status]))
    return events


session = Listening(n_subjects=1, n_stories=6, duration=45, sfreq=SFREQ, competitor_level=0)
record(session, Path("lab/01.bdf"))
with TemporaryDirectory() as sounds:
    soundfile.write(f"{sounds}/new.wav", tell_story(120, np.random.default_rng(1))[0], RATE)
    events = record(replace(session, audio=sounds, n_switches=2), Path("lab/new.bdf"))
events.query("trial_type == 'switch'").onset.to_csv("lab/switches.csv", index=False)
for talker in "AB":
    shutil.move(f"lab/audio/01_new_{talker}.wav", f"lab/{talker}.wav")
