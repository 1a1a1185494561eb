"""Calibrating the confidence of attention decisions, on validation data."""

from collections.abc import Sequence

import numpy as np

from neurolingua.neurodata.recordings.recording import Segment
from neurolingua.neurodata.recordings.windows import evenly_spaced
from neurolingua.shine.decoding.attention import fit_slope
from neurolingua.shine.decoding.cues import sound_cues
from neurolingua.shine.decoding.decoder import Decoder

_MAX_SEGMENTS, _MAX_SECONDS = 24, 120  # of validation data, and of each segment


def calibrate_attention(decoder: Decoder, val: Sequence[Segment]) -> tuple[float, float]:
    """Return `Decoder.attention_slopes`, for a decoder that was not fitted to ``val``.

    Without any competitor, the stimulus at another time stands in for one.
    """
    val, sfreq, own, generic = [s for s in val if s.competitor] or val, decoder.sfreq, [], []
    for segment in evenly_spaced(val, _MAX_SEGMENTS):
        assert segment.stimulus
        n_times = min(segment.n_times, round(_MAX_SECONDS * sfreq))
        envelope, other = segment.stimulus.read(0, n_times)[0], segment.competitor
        ignored = other.read(0, n_times)[0] if other else np.roll(envelope, n_times // 2)
        heard = np.stack([sound_cues(talker, sfreq) for talker in (envelope, ignored)])
        signal = decoder.input_spec.preprocessing.scale(segment.signal.crop(0, n_times))
        own.append((decoder.read_out(signal, segment.subject).cues, heard))
        if len(decoder.input_spec.subjects) > 1:
            generic.append((decoder.read_out(signal).cues, heard))
    return fit_slope(own, sfreq), fit_slope(generic or own, sfreq)
