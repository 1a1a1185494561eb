"""CER and WER against torchmetrics' own, on Brain2Qwerty's published predictions."""

import os
from collections.abc import Callable
from pathlib import Path

import pandas as pd
from torchmetrics import text

from experiments.benchmarks.timing import race
from neurolingua.common import metrics


def run() -> None:
    """Race both rates, each with a new metric object."""
    data = Path(os.environ.get("NEUROLINGUA_TEST_DATA", "../shared/data"))
    table = pd.read_csv(data / "brain2qwerty-predictions/best_complete_predictions.csv")
    predictions, references = table["llm_pred"].tolist(), table["true_text"].tolist()

    def scorer(metric_class: type) -> Callable[[], float]:
        def score() -> float:
            metric = metric_class()
            metric.update(predictions, references)
            return float(metric.compute())

        return score

    for name in ("CharErrorRate", "WordErrorRate"):
        peer, ours = (scorer(getattr(module, name)) for module in (text, metrics))
        race(f"{name}, {len(table)} sentences", peer, ours, rounds=21)
