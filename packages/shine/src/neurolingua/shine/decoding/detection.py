"""Speech against silence, sample by sample: macro F1, and the threshold that is best for it."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from neurolingua.common.statistics import Doubles
from neurolingua.neurodata.recordings.signals import Floats

Flags = NDArray[np.bool_]


def macro_f1(called: Flags, is_speech: Flags) -> float:
    """Return the mean of the F1 scores of speech and of silence."""
    return float(f1_from_shares((called & is_speech).mean(), called.mean(), is_speech.mean()))


def choose_threshold(values: Floats | Doubles, is_speech: Flags) -> float:
    """Return the value above which to call speech, for the highest macro F1."""
    order = np.argsort(-values)
    ranked, hits = values[order].astype(float), is_speech[order].cumsum() / len(values)
    (cuts,) = np.nonzero(ranked[:-1] > ranked[1:])
    if not len(cuts):
        return float(ranked[0])
    best = cuts[f1_from_shares(hits[cuts], (cuts + 1) / len(values), is_speech.mean()).argmax()]
    return float(ranked[best : best + 2].mean())


def f1_from_shares(both: ArrayLike, called: ArrayLike, speech: ArrayLike) -> Doubles:
    """Return macro F1 from shares of samples. A class that neither side has is left out."""
    either = np.add(called, speech)
    hits = np.stack(np.broadcast_arrays(both, 1 - either + both))
    totals = np.stack(np.broadcast_arrays(either, 2 - either, both)[:2])
    scores: Doubles = (2 * hits / totals.clip(1e-12)).sum(axis=0) / (totals > 0).sum(axis=0)
    return scores
