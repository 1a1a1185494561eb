"""LibriBrain's cleaned files: one listener, 91 sessions, 52 hours of 306 channels.

A smaller share has fewer sessions, and below three, shorter ones. The official validation and
test sessions are always among them. Every session has audio that fits, unlike 17 real ones.
"""

import math
from pathlib import Path

import h5py
import mne
import numpy as np
import pandas as pd
import soundfile

from experiments.rehearsal.dataset import DataSet
from experiments.rehearsal.listening import FIT, RATE, STAGES, respond, sound, tell
from neurolingua.neurodata.readers.libribrain import HOLDOUT, MISMATCHED, SPLITS

SESSIONS, SECONDS = 91, 2070
AUDIO_RATE, SFREQ, LEAD = 22050, 250, 3.0  # Hz, Hz, and s before a chapter starts


def write(root: Path, share: float) -> float:
    """Write about ``share`` of the data set, and return its true share."""
    rng = np.random.default_rng(0)
    n_sessions, seconds = (
        max(3, math.ceil(share * SESSIONS)),
        SECONDS * min(1, share * SESSIONS / 3),
    )
    books = [f"Sherlock{n}" for n in range(1, 12) if f"Sherlock{n}" not in MISMATCHED]
    every = [(book, number) for book in books for number in range(1, 15)]
    chapters = [*SPLITS, *(chapter for chapter in every if chapter not in {*SPLITS, *HOLDOUT})]
    names = sorted(
        name.replace(" ", "") for name in mne.channels.read_layout("Vectorview-all").names
    )
    pattern = rng.standard_normal(len(names))
    for book, number in chapters[:n_sessions]:
        for name in ("derivatives/serialised", "derivatives/events", "stimuli/audio"):
            (root / book / name).mkdir(parents=True, exist_ok=True)
        folder, stem = root / book / "derivatives", f"sub-0_ses-{number}_task-{book}_run-1"
        loudness, words = tell(seconds, rng)
        audio = root / book / f"stimuli/audio/book_{number:02}_doyle_64kb.wav"
        soundfile.write(audio, sound(loudness, AUDIO_RATE, rng), AUDIO_RATE)
        events = {"kind": "word", "segment": [f"w{n}" for n in rng.zipf(1.3, len(words))]}
        times = {"timemeg": LEAD + words[:, 0], "timechapter": words[:, 0]}
        table = pd.DataFrame(events | times | {"duration": np.diff(words)[:, 0]})
        table.to_csv(folder / f"events/{stem}_events.tsv", sep="\t", index=False)
        meg = 1e-12 * respond(np.pad(loudness, round(LEAD * RATE)), SFREQ, pattern, rng)
        path = folder / f"serialised/{stem}_proc-bads+headpos+sss+notch+bp+ds_meg.h5"
        with h5py.File(path, "w") as file:
            file["data"], file["times"] = meg, np.arange(meg.shape[1]) / SFREQ
            file.attrs["sample_frequency"] = float(SFREQ)
            file.attrs["channel_names"] = ", ".join(names)
            file.attrs["channel_types"] = ", ".join(
                "mag" if n[-1] == "1" else "grad" for n in names
            )
    return n_sessions * seconds / (SESSIONS * SECONDS)


_PREPARE = "--preset=shine", "--preprocessing.channels=grad"
DATA_SET = DataSet("shine", "libribrain", "libribrain", write, _PREPARE, FIT, STAGES)
