"""Scores against torchmetrics' own, and the null against shifting and correlating."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import torch
from torchmetrics import Metric, PearsonCorrCoef, text

from experiments.benchmarks.timing import DATA, race
from neurolingua.common import metrics, statistics

SFREQ = 64


def scorer(make: Callable[[], Metric], *arguments: object) -> Callable[[], object]:
    """Return a function that scores ``arguments`` with a new metric."""

    def score() -> object:
        (metric := make()).update(*arguments)
        return metric.compute()

    return score


def error_rates(copies: int) -> None:
    """Race on Brain2Qwerty's published predictions."""
    table = pd.read_csv(DATA / "brain2qwerty-predictions/best_complete_predictions.csv")
    texts = [table[column].tolist() * copies for column in ("llm_pred", "true_text")]
    for name, label in (("CharErrorRate", "CER"), ("WordErrorRate", "WER")):
        peer, ours = (scorer(getattr(module, name), *texts) for module in (text, metrics))
        race(f"{label}, {len(texts[0]):,} sentences", "torchmetrics", peer, ours, rounds=1)


def correlation(minutes: int) -> None:
    """Race r, and its null, on 11 targets. Neither depends on the number of channels."""
    x, y = torch.randn(2, 11, minutes * 60 * SFREQ)
    peer = scorer(lambda: PearsonCorrCoef(11), x.T, y.T)
    ours = scorer(lambda: metrics.PearsonR(n_targets=11), x[None], y[None])
    race(f"Pearson r, {minutes} min x 11 targets", "torchmetrics", peer, ours, rounds=9)

    def shifting() -> None:
        a, b = statistics.standardise(x.numpy()), statistics.standardise(y.numpy())
        for shift in np.linspace(0, a.shape[1], 1 + statistics.N_SHIFTS, False, dtype=int):
            np.einsum("rt,rt->r", a, np.roll(b, shift, axis=1))

    work = f"Null of {statistics.N_SHIFTS} shifts, {minutes} min x 11 targets"
    race(
        work,
        "A NumPy loop",
        shifting,
        lambda: statistics.shifted_correlations(x.numpy(), y.numpy()),
        0,
    )


def run() -> None:
    """Race on a usual size, and on ten times as much."""
    for scale in (1, 10):
        error_rates(scale)
    for minutes in (6, 60):
        correlation(minutes)
