"""Match-mismatch: whether a reconstruction picks the envelope that was heard, or another."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from neurolingua.common.statistics import standardise, subject_weights
from neurolingua.neurodata.recordings.signals import Floats
from neurolingua.shine.evaluation.predictions import PredictedTrial

SECONDS = (0.5, 1, 2, 4, 8, 16, 32)
GAP = 1.0  # s between the matched and the mismatched window


def accuracy(prediction: Floats, envelope: Floats, window: int, gap: int) -> float:
    """Return the share of right choices between two windows of ``(n_times,)``, ``gap`` apart.

    Each window of a pair is in turn the match and the mismatch, so a constant preference
    for one scores chance. Ties count half.
    """
    first = np.arange(0, len(envelope) - 2 * window - gap + 1, max(1, window // 4))
    places = np.add.outer(np.add.outer([0, window + gap], first), np.arange(window))
    r = np.einsum("ant,bnt->abn", standardise(prediction[places]), standardise(envelope[places]))
    margins = np.concatenate([r[0, 0] - r[0, 1], r[1, 1] - r[1, 0]])
    return float((1 + np.sign(margins)).mean() / 2)


def match_mismatch(trials: Sequence[PredictedTrial], sfreq: float) -> pd.DataFrame:
    """Return the accuracies ``score`` and ``ridge`` by window length, where trials fit two."""
    gap, table = round(GAP * sfreq), pd.DataFrame(columns=["score", "ridge"], dtype=float)
    for seconds in SECONDS:
        window = max(2, round(seconds * sfreq))
        if long := [trial for trial in trials if trial.target.shape[1] >= 2 * window + gap]:
            each = [[accuracy(y[0], t.target[0], window, gap) for y in t.outputs] for t in long]
            table.loc[seconds] = subject_weights([trial.subject for trial in long]) @ each
    return table
