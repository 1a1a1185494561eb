"""Scores against torchmetrics' own."""

from collections.abc import Callable

import pandas as pd
import torch
from torchmetrics import Metric, PearsonCorrCoef, text

from experiments.benchmarks.timing import DATA, race
from neurolingua.common import metrics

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
    """Race r on 11 targets. It does not depend on the number of channels."""
    x, y = torch.randn(2, 11, minutes * 60 * SFREQ)
    peer = scorer(lambda: PearsonCorrCoef(11), x.T, y.T)
    ours = scorer(lambda: metrics.PearsonR(n_targets=11), x[None], y[None])
    race(f"Pearson r, {minutes} min x 11 targets", "torchmetrics", peer, ours, rounds=9)


def run() -> None:
    """Race on a usual size, and on ten times as much."""
    for scale in (1, 10):
        error_rates(scale)
    for minutes in (6, 60):
        correlation(minutes)
