"""Hashes of passages of words, by which splits recognise a story under any name.

Stored runs hold these hashes and were split by them, so neither recipe may change.
"""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from neurolingua.neurodata.recordings.recording import Recording

# A long passage outlasts an audiobook's standard opening, and is too varied to recur by chance.
_LONG_PASSAGE, _MIN_DISTINCT = 64, 10  # words
_SHORT_PASSAGE = 16  # words; shorter phrases recur in different stories
_MARGIN = 100  # words at either end, where all chapters of an audiobook say the same
_MAX_UNSAMPLED = 200  # short passages; of more, one in eight is kept, chosen by its hash


def with_passages(recording: Recording) -> Recording:
    """Add a ``passage`` event at each word, whose ``group`` hashes the 64 words from there."""
    events = recording.events
    words = events[events["kind"] == "word"]
    texts = [text.casefold() for text in words["text"]]
    starts = range(max(1, len(texts) - _LONG_PASSAGE + 1))
    passages = [texts[start : start + _LONG_PASSAGE] for start in starts]
    digests = list(map(_digest, passages))
    counts = Counter(digests)  # a list of words that repeats in a cycle is not a story
    rows = [
        (onset, 0.0, "", "passage", digest)
        for onset, digest, passage in zip(words["onset"], digests, passages, strict=False)
        if len({*passage}) >= _MIN_DISTINCT and counts[digest] == 1
    ]
    if recording.epoch_length or not rows:  # epochs are often sorted by word
        return recording
    added = pd.DataFrame(rows, columns=["onset", "duration", "text", "kind", "group"])
    joined = pd.concat([events, added]).fillna({"group": ""})
    return replace(recording, events=joined.sort_values("onset", kind="stable", ignore_index=True))


def with_short_passages(recording: Recording) -> Recording:
    """Unless words have a ``group``, set it to a hash of the next 16, ignoring punctuation."""
    if "group" in (events := recording.events):
        return recording
    words = events["text"][events["kind"] == "word"].str.casefold()
    texts = words.str.replace(r"\W", "", regex=True).tolist()
    margin = min(_MARGIN, len(words) // 10)
    starts = range(margin, len(words) - margin - _SHORT_PASSAGE + 1) or range(len(words))[:1]
    digests = {words.index[at]: _digest(texts[at : at + _SHORT_PASSAGE]) for at in starts}
    kept = {at: d for at, d in digests.items() if len(starts) <= _MAX_UNSAMPLED or d[0] in "01"}
    return replace(recording, events=events.assign(group=[kept.get(at, "") for at in events.index]))


def _digest(words: Sequence[str]) -> str:
    return hashlib.sha256(" ".join(words).encode()).hexdigest()[:16]
