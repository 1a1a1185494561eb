"""SparrKULee's derivatives: 85 listeners with 8 of 72 stories each, 160 hours of 64 channels.

A smaller share has fewer listeners and stories. Only below one listener are the stories shorter.
"""

import gzip
import io
import math
from pathlib import Path

import numpy as np

from experiments.rehearsal.dataset import DataSet
from experiments.rehearsal.listening import FIT, STAGES, respond, sound, tell

LISTENERS, STORIES, RUNS, SECONDS = 85, 72, 8, 850
AUDIO_RATE, SFREQ, N_CHANS = 48000, 64, 64


def write(root: Path, share: float) -> float:
    """Write about ``share`` of the data set, and return its true share."""
    rng = np.random.default_rng(0)
    n_listeners, seconds = (math.ceil(share * LISTENERS)), SECONDS * min(1, share * LISTENERS)
    (root / "stimuli/eeg").mkdir(parents=True)
    stories = []
    for story in range(RUNS + (STORIES - RUNS) * n_listeners // LISTENERS):
        stories.append(tell(seconds, rng)[0])
        np.savez(archive := io.BytesIO(), audio=sound(stories[-1], AUDIO_RATE, rng), fs=AUDIO_RATE)
        path = root / f"stimuli/eeg/audiobook_{story}.npz.gz"
        path.write_bytes(gzip.compress(archive.getvalue(), compresslevel=0))
    shared = rng.standard_normal(N_CHANS)
    for listener in range(n_listeners):
        subject, session = f"sub-{listener + 1:03}", "ses-varyingStories01"
        (folder := root / "derivatives/preprocessed_eeg" / subject / session).mkdir(parents=True)
        pattern = shared + rng.standard_normal(N_CHANS)
        for run in range(RUNS):
            story = (listener * RUNS + run) % len(stories)
            stem = f"{subject}_{session}_task-listeningActive_run-{run + 1:02}"
            eeg = 10 * respond(stories[story], SFREQ, pattern, rng).astype(float)
            np.save(folder / f"{stem}_desc-preproc-audio-audiobook_{story}_eeg.npy", eeg)
    return n_listeners * seconds / (LISTENERS * SECONDS)


_PREPARE = "--preset=shine", "--preprocessing.highpass=null"
DATA_SET = DataSet("shine", "sparrkulee", "sparrkulee", write, _PREPARE, FIT, STAGES)
