"""SHINE's commands and its Python decoder, on real EEG."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import mne
import numpy as np

from experiments import plain_shine
from experiments.benchmarks.timing import DATA, Command, race
from neurolingua.shine import load


def write_noise(file: Path, channels: Sequence[str], seconds: int, seed: int = 0) -> None:
    """Write a FIF file of noise at 512 Hz."""
    noise = 1e-5 * np.random.default_rng(seed).standard_normal((len(channels), seconds * 512))
    info = mne.create_info(list(channels), 512, "eeg")
    mne.io.RawArray(noise, info, verbose="error").save(file, overwrite=True, verbose="error")


def decode(run: Path, minutes: int) -> None:
    """Race on one long file."""
    decoder, file, out = load(run), run.with_name("new_raw.fif"), run.with_name("out.npy")
    write_noise(file, decoder.input_spec.channels, minutes * 60)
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
        Command(
            "shine", "fit", "--config=dtu", "--data.source", DATA / "dtu", "--out", dtu, *cache
        )()
        importing = Command("python", "-c", "import lightning")
        race(
            "`shine test`, DTU", "Importing Lightning", importing, Command("shine", "test", dtu), 0
        )
        race(
            "`shine compare`", "", None, Command("shine", "compare", dtu, "--out", folder / "c"), 0
        )
        for minutes in (3, 30):
            decode(dtu, minutes)
