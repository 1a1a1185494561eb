"""Scaling sentences by the statistics of their recording, as the paper does."""

from collections.abc import Sequence

import numpy as np

from neurolingua.neurodata.preprocessing import Preprocessing
from neurolingua.neurodata.preprocessing.running import RunningScaled
from neurolingua.neurodata.preprocessing.scaling import Scaled
from neurolingua.neurodata.recordings.recording import Recording, Segment
from neurolingua.neurodata.recordings.signals import ArraySignal

_N_SAMPLES = 4096  # enough to know a spread to 2%


def scale_recording(
    recording: Recording, preprocessing: Preprocessing, hidden: Sequence[Segment] = ()
) -> Scaled | RunningScaled:
    """Scale by evenly spaced samples or, if causal, by the past.

    The statistics leave out bad spans and the ``hidden`` segments.
    """
    signal = recording.signal
    is_usable = np.zeros(signal.n_times, bool)
    for piece in recording.whole().without_bad_spans() or [recording.whole()]:
        is_usable[piece.start : piece.stop] = True
    for segment in hidden:
        is_usable[segment.start : segment.stop] = False
    if preprocessing.causal:
        scale = preprocessing.running_scale(signal.n_chans, recording.sfreq)
        return RunningScaled(signal, scale, is_usable)
    (usable,) = is_usable.nonzero()
    picked = usable[:: -(-len(usable) // _N_SAMPLES)]
    columns = [
        block[:, picked[(picked >= at) & (picked < at + block.shape[1])] - at]
        for at, block in signal.blocks()
    ]
    return preprocessing.scale(signal, ArraySignal(np.hstack(columns)))
