"""Whole jobs on the two-talker EEG, leaving one trial out, against mTRFpy with tuning."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import mtrf.model
import numpy as np
import pandas as pd
from scipy.io import loadmat
from scipy.signal import resample_poly
from scipy.stats import zscore
from sklearn.model_selection import LeaveOneOut, cross_val_score

from experiments.benchmarks.timing import DATA, Command, duration, measure, print_row, race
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

    trials = (list(np.ascontiguousarray(side.mT)) for side in (envelopes, eeg))
    settings = SFREQ, -0.1, 0.4
    peer = partial(mtrf.model.TRF().train, *trials, *settings, TRF_PENALTIES, verbose=False)
    work = "`TRF` of the envelope, 300 s x 128 channels, 17 penalties"
    race(work, "mTRFpy", peer, partial(TRF(*settings).fit, envelopes, eeg), rounds=3)
