"""Scaling by session, where a recording is one utterance and too short to scale by itself."""

import logging
from collections.abc import Sequence

import numpy as np

from neurolingua.brain2text.data.sentences import Sentence
from neurolingua.neurodata import ArraySignal, Preprocessing
from neurolingua.neurodata.preprocessing.scaling import Scaled
from neurolingua.neurodata.recordings.signals import Signal
from neurolingua.neurodata.recordings.windows import evenly_spaced, grouped

logger = logging.getLogger(__name__)

Scale = list[list[float]]  # each channel's centre, and each channel's gain

_N_SENTENCES, _N_SAMPLES = 100, 200  # from which a session is measured, and of each sentence
_MAX_SHIFT, _MAX_RATIO = 3.0, 4.0  # of a typical channel's centre, in spreads, and of its spread


def session_scales(
    train: Sequence[Sentence], design: Sequence[Sentence], preprocessing: Preprocessing
) -> dict[str, Scale]:
    """Measure the training sentences of each subject who has one session of single utterances."""
    scales, everyone = {}, grouped(design, lambda sentence: sentence.subject)
    for subject, own in grouped(train, lambda sentence: sentence.subject).items():
        recordings = {sentence.recording for sentence in everyone[subject]}
        if len(recordings) == len(everyone[subject]) and len({r.session for r in recordings}) == 1:
            scales[subject] = measure_scale([sentence.signal for sentence in own], preprocessing)
    return scales


def measure_scale(utterances: Sequence[Signal], preprocessing: Preprocessing) -> Scale:
    """Return the scale of the session that these unscaled utterances are from."""
    signals = (signal.read() for signal in evenly_spaced(utterances, _N_SENTENCES))
    sample = np.hstack([x[:, :: -(-x.shape[1] // _N_SAMPLES)] for x in signals])
    scaled = preprocessing.scale(ArraySignal(sample))
    return [scaled.centre[:, 0].tolist(), scaled.gain[:, 0].tolist()]


def as_session(own: Scaled, scale: Scale | None, name: str) -> Scaled:
    """Scale the recording ``name`` as its session, unless it is clearly of another, or flat."""
    if scale is None:
        return own
    centre, gain = np.array(scale, np.float32)[..., None]
    if (is_live := (own.gain > 0) & (gain > 0)).any():
        shift = np.median((abs(own.centre - centre) * gain)[is_live])
        ratio = np.median(own.gain[is_live] / gain[is_live])
        if shift < _MAX_SHIFT and 1 / _MAX_RATIO < ratio < _MAX_RATIO:
            own.centre, own.gain = centre, np.where(is_live, gain, 0)
        else:
            logger.warning("%s is unlike its subject's session, so it is scaled by itself.", name)
    return own
