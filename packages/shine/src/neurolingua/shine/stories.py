"""Telling stories apart by their words, where speech detection has no audio to compare."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace

from neurolingua.neurodata.errors import InputError, name_some
from neurolingua.neurodata.leaks import check_no_wire
from neurolingua.neurodata.recording import Recording, Segment

_PASSAGE = 16  # words; shorter phrases recur in different stories
_MARGIN = 100  # words at either end, where all chapters of an audiobook say the same
_FEW = 200  # passages; of more, one in eight is kept, chosen by its text


def comparable(recordings: Sequence[Recording]) -> list[Recording]:
    """Return the recordings such that splits compare all by audio or, failing that, by words."""
    if all(recording.stimulus for recording in recordings):
        return list(recordings)
    if wordless := [recording.name for recording in recordings if recording.events.empty]:
        raise InputError(
            f"{name_some(wordless, limit=3)}: audio alone cannot be checked for leaks against "
            "others' words alone. Give all recordings their audio, or all their words."
        )
    for recording in recordings:
        check_no_wire(recording.whole())
    return [_with_passages(recording) for recording in recordings]


def check_comparable(known: Sequence[Segment], tested: Sequence[Segment]) -> None:
    """Refuse to test on audio a model that knows its stories by their words, or the reverse."""
    has_audio = {segment.stimulus is not None for segment in known}
    if has_audio and (tested[0].stimulus is not None) not in has_audio:
        raise InputError(
            f"The model knows its stories by their {'audio' if True in has_audio else 'words'}, "
            "so only data that is given likewise can be checked for leaks."
        )


def _with_passages(recording: Recording) -> Recording:
    """Give events, as their ``group``, a digest of the passage that starts with them."""
    events = recording.events
    if "group" in events:
        return replace(recording, stimulus=None)
    is_word = events["kind"] == "word"
    words = events["text"][is_word].str.casefold().str.replace(r"\W", "", regex=True)
    margin, texts = min(_MARGIN, len(words) // 10), words.tolist()
    starts = range(margin, len(words) - margin - _PASSAGE + 1) or range(len(words))[:1]
    digests = {
        words.index[at]: hashlib.sha256(" ".join(texts[at : at + _PASSAGE]).encode()).hexdigest()
        for at in starts
    }
    kept = {at: d[:16] for at, d in digests.items() if len(starts) <= _FEW or d[0] in "01"}
    groups = [kept.get(at, "") for at in events.index]
    return replace(recording, stimulus=None, events=events.assign(group=groups))
