"""SHINE's commands and its Python decoder, on simulated listeners and on real EEG."""

import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import mne
import numpy as np

from experiments import plain_shine
from experiments.benchmarks.timing import DATA, Command, duration, print_row, race
from neurolingua.shine import load

_CONTROLS_START = "Fitting the ridge baseline"


def fit(work: str, *arguments: object) -> None:
    """Print a fit's time, and what the controls and the report add to it."""
    line = [Path(sys.executable).with_name("shine"), "fit", *map(str, arguments)]
    start = time.perf_counter()
    with subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as p:
        (trained,) = [time.perf_counter() for note in p.stderr if note.startswith(_CONTROLS_START)]
    before, after = trained - start, time.perf_counter() - trained
    cells = "The rest of the fit", duration(before), duration(after), f"+{after / before:.0%}"
    print_row(f"`shine fit`, {work}: controls and report", *cells)


def decode(run: Path, minutes: int) -> None:
    """Race on a FIF file of noise at 512 Hz."""
    decoder, file, out = load(run), run.with_name("new_raw.fif"), run.with_name("out.npy")
    noise = 1e-5 * np.random.default_rng(0).standard_normal((64, minutes * 60 * 512))
    info = mne.create_info(list(decoder.schema.channels), 512, "eeg")
    mne.io.RawArray(noise, info, verbose="error").save(file, overwrite=True, verbose="error")
    del noise
    size, peer = f"{minutes} min x 64 channels at 512 Hz", "MNE and plain SHINE"
    theirs = Command("python", plain_shine.__file__, file, out)
    ours = Command("shine", "decode", run, file, "--out", out, "--overwrite")
    race(f"`shine decode`, {size}", peer, theirs, ours, rounds=1)
    race("… from Python", peer, partial(plain_shine.decode, file), partial(decoder, file), 1)


def run() -> None:
    """Fit the default recipe, and time all that follows."""
    with TemporaryDirectory() as name:
        folder = Path(name)
        dtu, cache = folder / "dtu", ("--data.cache", folder / "cache")
        fit("DTU", "--config", "dtu", "--data.source", DATA / "dtu", "--out", dtu, *cache)
        meg = "--data.reader=simulated", "--data.simulation.sensors=meg"
        fit("simulated 306-channel MEG", *meg, "--out", folder / "meg", *cache)
        importing = Command("python", "-c", "import lightning")
        race(
            "`shine test`, DTU", "Importing Lightning", importing, Command("shine", "test", dtu), 0
        )
        race(
            "`shine compare`", "", None, Command("shine", "compare", dtu, "--out", folder / "c"), 0
        )
        for minutes in (3, 30):
            decode(dtu, minutes)
