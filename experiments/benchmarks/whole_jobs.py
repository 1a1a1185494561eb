"""Whole jobs on the two-talker EEG, leaving one trial out, against mTRFpy with tuning."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time
from timeit import repeat

import mtrf.model
import numpy as np
import pandas as pd
from scipy.io import loadmat
from scipy.signal import resample_poly
from scipy.stats import zscore
from sklearn.model_selection import LeaveOneOut, cross_val_score

from experiments.benchmarks.timing import DATA, Command, duration, measure, print_row
from neurolingua.shine import TRF, LinearDecoder

FOLDER, SFREQ, N_TRIALS = DATA.absolute() / "cocktail", 64, 5
PEER_PENALTIES = [1.0, 1e2, 1e4]
TRF_PENALTIES = np.logspace(-5, 3, 17) * 60  # those that ours tries on trials of 60 s


def read_trials() -> tuple[np.ndarray, np.ndarray]:
    """Return the EEG and the attended envelope at 64 Hz, standardised, as trials x rows x times."""
    eeg = [loadmat(FOLDER / f"1_{trial + 1}.mat")["eeg"] for trial in range(N_TRIALS)]
    envelopes = loadmat(FOLDER / "F_env.mat")["stim1"].ravel()[:N_TRIALS]
    return tuple(
        np.ascontiguousarray([zscore(resample_poly(a.astype(float), 1, 2)).T for a in trials])
        for trials in (eeg, envelopes)
    )


def peer_r(eeg: np.ndarray, envelopes: np.ndarray) -> float:
    """Decode with lags of 0 to 250 ms, choosing among three penalties by inner cross-validation."""
    scores = []
    for train, test in LeaveOneOut().split(eeg):
        model, data = mtrf.model.TRF(direction=-1), (envelopes[train].mT, eeg[train].mT)
        model.train(*map(list, data), SFREQ, 0, 0.25, PEER_PENALTIES, verbose=False)
        scores.append(model.predict(list(envelopes[test].mT), list(eeg[test].mT))[1])
    return float(np.mean(scores))


def estimator_r(eeg: np.ndarray, envelopes: np.ndarray) -> float:
    """Decode with `LinearDecoder`."""
    return float(cross_val_score(LinearDecoder(SFREQ), eeg, envelopes, cv=LeaveOneOut()).mean())


def command(*options: str) -> tuple[float, float]:
    """Return the seconds and r of ``shine fit``, from the lab's files and an empty cache."""
    with TemporaryDirectory() as name:
        manifest, out, cache = (Path(name, part) for part in ("manifest.csv", "run", "cache"))
        rows = {
            "recording": [f"{FOLDER}/1_{trial + 1}.mat#eeg" for trial in range(N_TRIALS)],
            "stimulus": [f"{FOLDER}/F_env.mat#stim1/{trial}" for trial in range(N_TRIALS)],
        }
        common = {"subject": 1, "sfreq": 128, "montage": "biosemi128", "modality": "eeg"}
        pd.DataFrame(rows | common).to_csv(manifest, index=False)
        data = "--data.source", manifest, "--data.folds", N_TRIALS, "--data.cache", cache
        seconds, _ = Command("shine", "fit", *options, *data, "--out", out)()
        return seconds, json.loads((out / "metrics.json").read_text())["test/envelope_r"]


def run() -> None:
    """Time the peer once, and each of our ways beside it; then race the forward models."""
    eeg, envelopes = read_trials()

    def timed(decode: Callable[[np.ndarray, np.ndarray], float]) -> tuple[float, float]:
        scores = []
        return measure(lambda: scores.append(decode(eeg, envelopes)))[0], scores[0]

    ours = {
        "`LinearDecoder`": timed(estimator_r),
        "`shine fit --config linear`": command("--config", "linear"),
        "`shine fit`": command(),
    }
    peer_seconds, r = timed(peer_r)
    for name, (seconds, own_r) in ours.items():
        times = duration(peer_seconds), duration(seconds), f"{peer_seconds / seconds:.1f}x"
        print_row(f"Five folds of two talkers, {name}, r {own_r:.3f}", f"mTRFpy, r {r:.3f}", *times)
    noise = np.random.default_rng(0).standard_normal(eeg.shape)
    print_row(f"… `LinearDecoder` on noise has r {estimator_r(noise, envelopes):.3f}")
    race_forward(eeg, envelopes)


def race_forward(eeg: np.ndarray, envelopes: np.ndarray) -> None:
    """Tune a TRF of the envelope, and one of it and its rises with a penalty each. In CPU time."""
    rises = zscore(np.diff(envelopes, prepend=0).clip(0), axis=-1)
    jobs = {
        "the envelope, 17 penalties": (envelopes, []),
        "two groups, 17 penalties each": (np.hstack([envelopes, rises]), [1, 1]),
    }
    for name, (features, bands) in jobs.items():
        trials = (list(np.ascontiguousarray(side.mT)) for side in (features, eeg))
        model, settings = mtrf.model.TRF(method="banded" if bands else "ridge"), (SFREQ, -0.1, 0.4)
        peer = partial(model.train, *trials, *settings, TRF_PENALTIES, bands or None, verbose=False)
        ours = partial(TRF(*settings, groups=range(features.shape[1])).fit, features, eeg)
        times = [min(repeat(side, timer=process_time, number=1, repeat=3)) for side in (peer, ours)]
        work = f"`TRF` of {name}, 300 s x 128 channels, CPU time"
        print_row(work, "mTRFpy", *map(duration, times), f"{times[0] / times[1]:.1f}x")
