"""Peak memory of the PCA of 81,126 voxels, as the number of stories on disk grows.

Usage: python -m experiments.benji.memory N_STORIES
"""

import resource
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from neurolingua.benji.data.layouts import FMRI, Layout
from neurolingua.benji.data.subject_transform import SubjectTransform
from neurolingua.benji.data.trials import cut_trials
from neurolingua.neurodata import ArraySignal, Preprocessing, Recording, make_events
from neurolingua.neurodata.recordings.storage import write_signal

N_VOXELS, N_VOLUMES, N_COMPONENTS = 81_126, 300, 128


def main(n_stories: int, folder: Path) -> None:
    """Write stories of noise with a word in each volume, and fit one subject's view to them."""
    rng, trials = np.random.default_rng(0), []
    events = make_events((2.0 * volume, 0.3, "word", "word") for volume in range(N_VOLUMES))
    for story in range(n_stories):
        noise = ArraySignal(rng.standard_normal((N_VOLUMES, N_VOXELS), np.float32).T)
        signal = write_signal(folder / f"{story}.npy", noise)
        recording = Recording(str(story), signal, 0.5, "01", modality=FMRI, events=events)
        trials += cut_trials(recording, Layout.of(FMRI, [recording], 0, 2))
    start = time.perf_counter()
    SubjectTransform.fit(trials, 1, Preprocessing(), N_COMPONENTS)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )
    print(
        f"{n_stories} stories, {4e-9 * N_VOXELS * len(trials):.2f} GB: "
        f"peak {peak / 1e9:.2f} GB, {time.perf_counter() - start:.0f} s"
    )


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        main(int(sys.argv[1]), Path(scratch))
