"""Planted response functions in simulated signal: ``python -m experiments.planted_trf``.

Two correlated predictors have a response, and a third is noise. The last rows have no response.
"""

import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter1d
from scipy.stats import zscore

from neurolingua.neurodata import ArraySignal, Recording
from neurolingua.neurodata.preprocessing import Preprocessing
from neurolingua.neurodata.recordings.recording import Segment
from neurolingua.shine.data.predictors import Predictors, choose_predictors
from neurolingua.shine.evaluation.forward import ForwardModel
from neurolingua.shine.evaluation.responses import Responses, ResponseScores

SFREQ, LAGS, N_CHANS, N_TRIALS, N_SEEDS = 64, range(-7, 33), 16, 15, 40
NAMES = ("first", "second", "noise")


def simulate(seed: int, snr: float) -> tuple[list[Segment], np.ndarray]:
    """Return a listener's trials of a minute, and the ``(2, n_chans, n_lags)`` responses."""
    rng, times = np.random.default_rng(seed), np.array(LAGS) / SFREQ
    waves = [np.exp(-(((times - t) / 0.04) ** 2)) for t in (0.1, 0.19, 0.25, 0.36)]
    courses = np.array([waves[1] - waves[0], waves[2] - waves[3]])
    kernels, trials = rng.normal(size=(2, N_CHANS, 1)) * courses[:, None], []
    for number in range(N_TRIALS):
        rows = np.exp(gaussian_filter1d(rng.normal(size=(3, 60 * SFREQ)), 2))
        rows[1] += 0.5 * rows[0]
        rows = zscore(rows, axis=1)
        each = [[np.convolve(x, k) for k in own] for x, own in zip(rows, kernels, strict=False)]
        response = np.sum(each, axis=0)[:, -LAGS[0] :][:, : rows.shape[1]]
        signal = ArraySignal(snr**0.5 * response / response.std() + rng.normal(size=response.shape))
        stimulus = {"stimulus": ArraySignal(rows), "feature_names": NAMES}
        recording = Recording(str(number), signal, SFREQ, "01", **stimulus)
        trials.append(recording.whole())
    return trials, kernels


def measure(seed: int, snr: float) -> dict[str, float]:
    """Fit ten trials as a run does, and test on five."""
    trials, planted = simulate(seed, snr)
    train, test, scaling = trials[:10], trials[10:], Preprocessing()
    groups = choose_predictors([trial.recording for trial in trials], None)
    model = ForwardModel.fit(train, scaling, Predictors.measure(groups, train), LAGS)
    scores = ResponseScores([Responses.measure(model, test, scaling, [True] * len(test))])
    found, gains = model.kernels(model.weights[:, 0] * model.deviations[:, None])[0], scores.gains
    return {
        **{NAMES[at]: np.corrcoef(found[at].ravel(), planted[at].ravel())[0, 1] for at in (0, 1)},
        "test r": scores.overall()[""],
        "r has p < 0.025": scores.overall()["_p"] < 0.025,
        "noise adds": gains["noise"][""],
        **{f"{name} has p < 0.025": gains[name]["_p"] < 0.025 for name in NAMES},
    }


if __name__ == "__main__":
    for snr in (0.1, 0.01, 0):
        table = pd.DataFrame([measure(seed, snr) for seed in range(N_SEEDS)]).astype(float)
        print(f"Signal to noise {snr:g}:\n{table.agg(['min', 'mean', 'max']).T.round(5)}")
