"""Decoding related from unrelated words against time, at each sample of real EEG, in five folds.

The peer is MNE with scikit-learn's ridge classifier. Ours also scores 200 shuffles of the labels.
"""

import time
from functools import partial

import mne
import numpy as np
from mne.decoding import GeneralizingEstimator, SlidingEstimator, cross_val_multiscore
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import KFold

from experiments.benchmarks.timing import DATA, print_row, race
from neurolingua.benji.evaluation.timecourse import decode_in_time


def run() -> None:
    """Race, and compare the curves and the CPU times."""
    if not (file := DATA / "n400-priming" / "subject04-epo.fif").exists():
        print_row("Decoding against time", f"skipped: {file} is missing")
        return
    mne.set_log_level("error")
    epochs = mne.read_epochs(file)
    x, labels = epochs.get_data(), np.unique(epochs.events[:, 2], return_inverse=True)[1]
    x, classes, folds = np.float32(x / x.std(axis=(0, 2), keepdims=True)), np.eye(2), KFold(5)

    def peer(kind: type) -> np.ndarray:
        estimator = kind(RidgeClassifier(x.shape[1]), "accuracy")
        return cross_val_multiscore(estimator, x, labels, cv=folds).mean(axis=0)

    def ours() -> np.ndarray:
        scores = [
            decode_in_time(x[train], classes[labels[train]], x[test], classes, labels[test])[0]
            for train, test in folds.split(x)
        ]
        return np.vstack(scores).mean(axis=0, dtype=float)

    work = f"Decoding against time, {len(x)} epochs x {x.shape[2]} samples"
    for kind in (SlidingEstimator, GeneralizingEstimator):
        race(work, f"MNE's `{kind.__name__}`", partial(peer, kind), ours, rounds=1)
        results = []
        for side in (partial(peer, kind), ours):
            start, scores = time.process_time(), side()
            best = (scores.diagonal() if scores.ndim == 2 else scores).max()
            results.append(f"{time.process_time() - start:.3g} s, {best:.3f}")
        print_row("CPU time, and the best accuracy", "", *results)
