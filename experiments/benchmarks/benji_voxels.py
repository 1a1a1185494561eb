"""BENJI's linear path on whole-brain fMRI of running speech, here noise with three words a volume.

The path is two regressions and a weighting of the voxels, read from disk in blocks. The peer is
one plain regression on trials that are in memory.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from sklearn.linear_model import Ridge

from experiments.benchmarks.timing import race
from neurolingua.benji.data.layouts import FMRI, Layout
from neurolingua.benji.data.matrices import TrialMatrix
from neurolingua.benji.data.subject_transform import SubjectTransform
from neurolingua.benji.data.trials import cut_trials, transformed
from neurolingua.benji.decoding.linear import SETTINGS, Sample, fit_paths
from neurolingua.benji.decoding.ranking import unit
from neurolingua.neurodata import ArraySignal, Preprocessing, Recording, make_events
from neurolingua.neurodata.recordings.storage import write_signal

N_VOXELS, N_WORDS, N_DIMS, TR = 80_000, 250, 300, 2.0


def compare(n_volumes: int, folder: Path) -> None:
    """Fit one subject."""
    rng = np.random.default_rng(0)
    noise = ArraySignal(rng.standard_normal((n_volumes, N_VOXELS), np.float32).T)
    signal = write_signal(folder / f"{n_volumes}.npy", noise)
    del noise
    onsets = np.linspace(0, TR * n_volumes, 3 * n_volumes, endpoint=False)
    events = make_events((onset, 0.3, str(rng.integers(N_WORDS)), "word") for onset in onsets)
    recording = Recording("story", signal, 1 / TR, "01", modality=FMRI, events=events)
    trials = cut_trials(recording, Layout.of(FMRI, [recording], 0, 2 * TR))
    view, words = (
        SubjectTransform.fit(trials[:100], 1, Preprocessing(), 2),
        [trial.word for trial in trials],
    )
    vectors = {str(n): v for n, v in enumerate(unit(rng.standard_normal((N_WORDS, N_DIMS), "f4")))}

    def peer() -> None:
        targets = np.array([vectors[word] for word in words])
        Ridge(N_VOXELS, copy_X=False).fit(transformed(view.features, trials), targets)

    def ours() -> None:
        sample = Sample(TrialMatrix.of(view.features, trials), words, vectors)
        fit_paths({trials[0].key: sample}, {}, SETTINGS[:1])

    work = f"BENJI's linear path, {len(trials):,} words x {N_VOXELS:,} voxels"
    race(work, "One plain ridge in scikit-learn", peer, ours, rounds=0)


def run() -> None:
    """Race on 5 minutes of listening, and on 50."""
    with TemporaryDirectory() as scratch:
        compare(150, Path(scratch))
        compare(1500, Path(scratch))
