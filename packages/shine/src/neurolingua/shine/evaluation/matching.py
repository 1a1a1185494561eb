"""Match-mismatch: whether a decoder picks the sound that was heard, or another."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from neurolingua.common.statistics import subject_weights
from neurolingua.neurodata.io.threads import in_threads
from neurolingua.neurodata.recordings.signals import Floats
from neurolingua.shine.decoding.cues import match, sound_cues
from neurolingua.shine.evaluation.predictions import PredictedTrial

SECONDS = (0.5, 1, 2, 4, 8, 16, 32)
GAP = 1.0  # s between the matched and the mismatched window


def accuracy(decoded: Floats, heard: Floats, window: int, gap: int) -> float:
    """Return the share of right choices between two windows of cues, ``gap`` apart.

    Each window of a pair is in turn the match and the mismatch, so a constant preference
    for one scores chance. Ties count half.
    """
    first = np.arange(0, heard.shape[1] - 2 * window - gap + 1, max(1, window // 4))
    places = np.add.outer(np.add.outer([0, window + gap], first), np.arange(window))
    x, y = (np.moveaxis(cues[:, places], 0, -2) for cues in (decoded, heard))
    r = match(x[:, None], y)
    margins = np.concatenate([r[0, 0] - r[0, 1], r[1, 1] - r[1, 0]])
    return float((1 + np.sign(margins)).mean() / 2)


def match_mismatch(trials: Sequence[PredictedTrial], sfreq: float) -> pd.DataFrame:
    """Return the accuracies ``score`` and ``ridge`` by window length, where trials fit two.

    Ridge chooses in the usual way, by the r of its reconstruction with the envelope.
    """
    gap, table = round(GAP * sfreq), pd.DataFrame(columns=["score", "ridge"], dtype=float)

    def score(trial: PredictedTrial) -> dict[float, list[float]]:
        cues = sound_cues(trial.target[0], sfreq)
        pairs = (trial.cues, cues), (trial.ridge["best"][:1], cues[:1])
        return {
            seconds: [accuracy(*pair, window, gap) for pair in pairs]
            for seconds in SECONDS
            if cues.shape[1] >= 2 * (window := max(2, round(seconds * sfreq))) + gap
        }

    scored = [*zip(trials, in_threads(score, trials), strict=True)]
    for seconds in SECONDS:
        if fitting := [(trial.subject, own[seconds]) for trial, own in scored if seconds in own]:
            subjects, each = zip(*fitting, strict=True)
            table.loc[seconds] = subject_weights(subjects) @ each
    return table
