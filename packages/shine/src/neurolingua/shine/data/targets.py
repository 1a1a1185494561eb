"""What a network predicts, row by row: the envelope, any number of bands, and speech or silence."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from neurolingua.neurodata.preprocessing.scaling import Scaled
from neurolingua.neurodata.recordings.recording import Recording, Segment
from neurolingua.neurodata.recordings.signals import ArraySignal, Floats, Signal
from neurolingua.neurodata.splitting.stimuli import read_envelope

Kind = Literal["envelope", "mel", "speech"]

SPEECH, SILENCE = 0.5, -1.5  # near mean 0 and deviation 1, like the other rows

_MIN_PAUSE = 0.2  # s; an envelope's shorter dips are stops within words
_AUDIBLE = 0.1  # of the way from an envelope's quiet level to its loud one


def rows_of(kinds: Sequence[Kind]) -> dict[Kind, slice]:
    """Return the rows of an output that each of ``kinds`` takes."""
    bands = slice(1, -1 if "speech" in kinds else None)
    rows = {"envelope": slice(0, 1), "mel": bands, "speech": slice(-1, None)}
    return {kind: rows[kind] for kind in kinds}


def make_target(segment: Segment, kinds: Sequence[Kind]) -> Signal:
    """Return the ``(n_outputs, n_times)`` target, each feature scaled by its own statistics."""
    parts: list[Signal] = []
    if "envelope" in kinds and (stimulus := segment.stimulus):
        parts.append(Scaled(stimulus if "mel" in kinds else stimulus.pick([0])))
    if "speech" not in kinds:
        return parts[0]
    labels = np.where(speech_mask(segment), SPEECH, SILENCE)
    return ArraySignal(np.vstack([*(part.read() for part in parts), labels], dtype=np.float32))


def read_target(segment: Segment, kinds: Sequence[Kind]) -> Floats:
    """Return the target as it is scored, with 1 for speech and 0 for silence."""
    target = make_target(segment, kinds).read()
    if "speech" in kinds:
        target[-1] = target[-1] > 0
    return target


def read_competitor(segment: Segment) -> Floats | None:
    """Return the ignored talker's envelope, ``(1, n_times)`` and scaled, unless it is silent."""
    if not segment.competitor:
        return None
    values = (envelope := segment.competitor.pick([0])).read()
    return Scaled(envelope).read() if np.ptp(values) > 1e-4 * np.abs(values).max() else None


def timed_speech(recording: Recording) -> NDArray[np.float64]:
    """Return the onset and duration of each word or, failing those, sentence: ``(n, 2)``, in s."""
    timed = recording.events[recording.events["duration"] > 0]
    kind = "word" if (timed["kind"] == "word").any() else "sentence"
    return timed.loc[timed["kind"] == kind, ["onset", "duration"]].to_numpy(dtype=float)


def speech_mask(segment: Segment) -> NDArray[np.bool_]:
    """Mark the samples with speech: by the words' times if known, and else by the envelope."""
    sfreq, spans = segment.recording.sfreq, timed_speech(segment.recording)
    if len(spans) or (envelope := read_envelope(segment)) is None:
        edges = np.rint(spans.cumsum(axis=1) * sfreq).astype(int) - segment.start
    else:
        quiet, loud = np.quantile(envelope, [0.02, 0.95])
        (audible,) = np.nonzero(envelope > quiet + _AUDIBLE * (loud - quiet))
        gaps = np.diff(audible, append=np.inf)
        edges = np.c_[audible, audible + np.where(gaps <= _MIN_PAUSE * sfreq, gaps, 1).astype(int)]
    starts, stops = (
        np.bincount(edge, minlength=segment.n_times + 1)
        for edge in edges.T.clip(0, segment.n_times)
    )
    is_speech: NDArray[np.bool_] = (starts - stops).cumsum()[:-1] > 0
    return is_speech
