"""Macro F1 of speech detection per sample, and the threshold that maximises it.

Speech is wherever a word, or else a sentence, has a duration; without events, it is where the
envelope is high. Validation data chooses the threshold, which is noisy if that data has little
silence. The output has that threshold at 0.5, and is not a calibrated probability.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from neurolingua.common.statistics import Doubles
from neurolingua.neurodata.recordings.signals import Floats

Flags = NDArray[np.bool_]


def macro_f1(detected: Flags, is_speech: Flags) -> float:
    """Return the mean of the F1 scores of speech and of silence."""
    return float(f1_from_shares((detected & is_speech).mean(), detected.mean(), is_speech.mean()))


def choose_threshold(values: Floats | Doubles, is_speech: Flags) -> float:
    """Return the value above which speech is detected, for the highest macro F1."""
    order = np.argsort(-values)
    ranked, hits = values[order].astype(float), is_speech[order].cumsum() / len(values)
    (cuts,) = np.nonzero(ranked[:-1] > ranked[1:])
    if not len(cuts):
        return float(ranked[0])
    best = cuts[f1_from_shares(hits[cuts], (cuts + 1) / len(values), is_speech.mean()).argmax()]
    return float(ranked[best : best + 2].mean())


def f1_from_shares(both: ArrayLike, detected: ArrayLike, speech: ArrayLike) -> Doubles:
    """Return macro F1 from the shares of samples that are detected, are speech, and are both.

    A class that is neither predicted nor present is left out.
    """
    either = np.add(detected, speech)
    hits = np.stack(np.broadcast_arrays(both, 1 - either + both))
    totals = np.stack(np.broadcast_arrays(either, 2 - either, both)[:2])
    scores: Doubles = (2 * hits / totals.clip(1e-12)).sum(axis=0) / (totals > 0).sum(axis=0)
    return scores
