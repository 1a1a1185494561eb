"""Ridge with a cross-validated penalty against mTRFpy, on mixed autoregressive noise."""

import numpy as np
from mtrf.model import TRF
from scipy.signal import lfilter

from experiments.benchmarks.timing import print_row, race
from neurolingua.common.linear.baseline import score
from neurolingua.common.linear.ridge import Moments
from neurolingua.neurodata import ArraySignal

SFREQ, N_LAGS, N_FOLDS = 64, 33, 5
PENALTIES = np.logspace(-2, 2, 5)


def compare(n_chans: int, duration: float) -> None:
    """Tune over five penalties by five folds, refit on all data, and compare the weights."""
    rng, n_times = np.random.default_rng(0), round(duration * SFREQ / N_FOLDS)
    mixing = rng.standard_normal((n_chans, n_chans + 1)) / n_chans**0.5
    sources = lfilter([0.45], [1, -0.9], rng.standard_normal((N_FOLDS, n_chans + 1, n_times)))
    arrays = [((mixing @ np.roll(s, 6, axis=1)).astype("f4"), s[:1].astype("f4")) for s in sources]
    pairs = [(ArraySignal(signal), ArraySignal(target)) for signal, target in arrays]
    responses, stimuli = ([a.T.astype(float) for a in side] for side in zip(*arrays, strict=True))
    weights = {}

    def peer() -> None:
        model = TRF(direction=-1)
        # mTRFpy sums over a trial's samples, and multiplies the penalty by the rate.
        penalties = PENALTIES * len(stimuli[0]) / SFREQ
        model.train(stimuli, responses, SFREQ, 0, 0.5, list(penalties), k=N_FOLDS, verbose=False)
        weights["peer"] = model.weights.transpose(1, 0, 2)[::-1] / SFREQ

    def ours() -> None:
        folds = [Moments.measure([pair], N_LAGS) for pair in pairs]
        rests = {str(k): Moments.mix(folds[:k] + folds[k + 1 :]) for k in range(N_FOLDS)}
        paths = {k: rest.solve(PENALTIES) for k, rest in rests.items()}
        scores = score(paths, {k: [pairs[int(k)]] for k in paths})
        best = PENALTIES[np.mean([*scores.values()], axis=0).argmax()]
        weights["ours"] = Moments.mix(folds).solve([best]).weights

    race(f"Ridge with tuning, {duration:g} s x {n_chans} channels", "mTRFpy", peer, ours, 0)
    error = np.abs(weights["ours"] - weights["peer"]).max() / np.abs(weights["peer"]).max()
    print_row(f"… the weights differ by {error:.0e} of the largest")


def run() -> None:
    """Race on a usual problem, a long one, and MEG, for which mTRFpy is given one penalty."""
    compare(n_chans=64, duration=500)
    compare(n_chans=16, duration=5000)
    signal, target = (np.random.default_rng(0).standard_normal((n, 120 * SFREQ)) for n in (306, 1))
    race(
        "Ridge, one penalty, 120 s x 306 channels",
        "mTRFpy",
        lambda: TRF(direction=-1).train([target.T], [signal.T], SFREQ, 0, 0.5, 120.0),
        lambda: Moments.measure([(ArraySignal(signal), ArraySignal(target))], N_LAGS).solve([1]),
        rounds=0,
    )
