"""Checks of the stories: their competitors, and their words where there is no audio."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from neurolingua.common.statistics import standardise
from neurolingua.neurodata.errors import InputError, name_some
from neurolingua.neurodata.recordings.recording import Recording, Segment
from neurolingua.neurodata.splitting.leaks import check_no_stimulus_channel
from neurolingua.neurodata.splitting.text_fingerprints import with_short_passages
from neurolingua.shine.data.targets import read_competitor


def checked_competitor(recording: Recording) -> Recording:
    """Drop a silent competitor, which stands for none, and refuse one that is the stimulus."""
    if not recording.stimulus or (ignored := read_competitor(recording.whole())) is None:
        return replace(recording, competitor=None) if recording.competitor else recording
    if np.mean(standardise(recording.stimulus.pick([0]).read()) * ignored) > 0.99:
        raise InputError(
            f"The competitor of {recording.name} is its stimulus. Name the ignored talker or, "
            "for both in one stereo file, the attended side as audio_channel."
        )
    return recording


def comparable(recordings: Sequence[Recording]) -> list[Recording]:
    """Return recordings that a split compares by audio or, if any lacks it, all by their words."""
    if all(recording.stimulus for recording in recordings):
        return list(recordings)
    if wordless := [recording.name for recording in recordings if recording.events.empty]:
        raise InputError(
            f"{name_some(wordless, limit=3)}: audio alone cannot be checked for leaks against "
            "others' words alone. Give all recordings their audio, or all their words."
        )
    for recording in recordings:
        check_no_stimulus_channel(recording.whole())  # now, as it needs the audio
    return [replace(with_short_passages(r), stimulus=None, competitor=None) for r in recordings]


def check_comparable(known: Sequence[Segment], tested: Sequence[Segment]) -> None:
    """Refuse test data with audio if the training stories had only words, or the reverse."""
    has_audio = {segment.stimulus is not None for segment in known}
    if has_audio and (tested[0].stimulus is not None) not in has_audio:
        raise InputError(
            f"The model knows its stories by their {'audio' if True in has_audio else 'words'}, "
            "so only data that is given likewise can be checked for leaks."
        )
