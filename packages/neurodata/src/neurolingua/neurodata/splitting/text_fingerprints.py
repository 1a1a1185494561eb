"""Knowing a story by its words, so that splits hold it out under any name.

Runs store these digests and are split by them, so neither kind may change.
"""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from neurolingua.neurodata.recordings.recording import Recording

# A passage is longer than a reader's standard opening, and too varied to recur by chance.
_PASSAGE_WORDS, _PASSAGE_DISTINCT = 64, 10
_SHORT_PASSAGE = 16  # words; shorter phrases recur in different stories
_MARGIN = 100  # words at either end, where all chapters of an audiobook say the same
_FEW = 200  # short passages; of more, one in eight is kept, chosen by its text


def with_passages(recording: Recording) -> Recording:
    """Add an event for each passage of words, which splits then compare as they do sentences."""
    events = recording.events
    words = events[events["kind"] == "word"]
    texts = [text.casefold() for text in words["text"]]
    starts = range(max(1, len(texts) - _PASSAGE_WORDS + 1))
    passages = [texts[start : start + _PASSAGE_WORDS] for start in starts]
    names = list(map(_digest, passages))
    counts = Counter(names)  # words that go round in a cycle are no story
    rows = [
        (onset, 0.0, "", "passage", name)
        for onset, name, own in zip(words["onset"], names, passages, strict=False)
        if len({*own}) >= _PASSAGE_DISTINCT and counts[name] == 1
    ]
    if recording.epoch_length or not rows:  # epochs are often sorted by word
        return recording
    marks = pd.DataFrame(rows, columns=["onset", "duration", "text", "kind", "group"])
    joined = pd.concat([events, marks]).fillna({"group": ""})
    return replace(recording, events=joined.sort_values("onset", kind="stable", ignore_index=True))


def with_short_passages(recording: Recording) -> Recording:
    """Give words without a ``group`` the passage that starts with them, but for punctuation."""
    if "group" in (events := recording.events):
        return recording
    words = events["text"][events["kind"] == "word"].str.casefold()
    texts, margin = (
        words.str.replace(r"\W", "", regex=True).tolist(),
        min(_MARGIN, len(words) // 10),
    )
    starts = range(margin, len(words) - margin - _SHORT_PASSAGE + 1) or range(len(words))[:1]
    digests = {words.index[at]: _digest(texts[at : at + _SHORT_PASSAGE]) for at in starts}
    kept = {at: d for at, d in digests.items() if len(starts) <= _FEW or d[0] in "01"}
    return replace(recording, events=events.assign(group=[kept.get(at, "") for at in events.index]))


def _digest(words: Sequence[str]) -> str:
    return hashlib.sha256(" ".join(words).encode()).hexdigest()[:16]
