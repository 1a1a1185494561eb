"""Knowing a story by its words, so that splits hold it out under any name."""

import hashlib
from collections import Counter
from dataclasses import replace

import pandas as pd

from neurolingua.benji.trials import word_events
from neurolingua.neurodata.recording import Recording

# A passage is longer than a reader's standard opening, and too varied to recur by chance.
_PASSAGE_WORDS, _PASSAGE_DISTINCT = 64, 10


def with_passages(recording: Recording) -> Recording:
    """Add an event for each passage of words, which splits then compare as they do sentences."""
    events, words = recording.events, word_events(recording)
    texts = [text.casefold() for text in words["text"]]
    starts = range(max(1, len(texts) - _PASSAGE_WORDS + 1))
    passages = [texts[start : start + _PASSAGE_WORDS] for start in starts]
    names = [hashlib.sha256(" ".join(own).encode()).hexdigest()[:16] for own in passages]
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
