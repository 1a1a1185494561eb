"""Where the sentences of a new recording lie: from a table, or from pauses in the output."""

import logging
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from neurolingua.brain2text.data.alphabet import Alphabet
from neurolingua.brain2text.data.examples import Example
from neurolingua.brain2text.data.sentences import AFTER, MAX_SECONDS, with_margins
from neurolingua.common.statistics import Doubles
from neurolingua.neurodata.errors import InputError, name_some
from neurolingua.neurodata.io.tables import read_table
from neurolingua.neurodata.recordings.recording import Recording

logger = logging.getLogger(__name__)

PAUSE = 1.5  # s without a character, which ends a sentence


def read_segments(path: Path, alphabet: Alphabet) -> tuple[Doubles, Doubles]:
    """Read the sentences' ``(n, 2)`` onsets and durations, and the times of any key presses.

    In an events table, the rows of kind ``sentence`` count, and the keys in ``alphabet``.
    """
    table = read_table(path, ("onset", "duration"))
    if len(rows := [row for row in table if row.optional("onset")]) < len(table):
        logger.warning("%s: dropped %d rows without onset.", path, len(table) - len(rows))
    kinds = [(row.optional("kind") or row.optional("trial_type") or "").lower() for row in rows]
    spans, presses, has_sentences = [], [], "sentence" in kinds
    if has_sentences and (others := sorted({*kinds} - {"sentence", "word", "key"})):
        logger.warning("%s: skipped the rows of kind %s.", path, name_some([*map(repr, others)]))
    for row, kind in zip(rows, kinds, strict=True):
        if kind == "key":
            if "text" not in row.cells or alphabet.spell_key(row.cells["text"]):
                presses.append(row.number("onset"))
        elif kind == "sentence" or not (has_sentences or kind.partition("_")[0] == "bad"):
            if not (duration := row.number("duration")):
                raise row.error("a segment needs a duration, in seconds.")
            spans.append((row.number("onset"), duration))
    if not spans:
        raise InputError(f"{path} has no segment with an onset. Give onsets in seconds.")
    return np.array(spans, float), np.array(presses, float)


def check_segments(segments: ArrayLike, recording: Recording) -> Doubles:
    """Return ``(n, 2)`` onsets and durations, all of which lie in ``recording``."""
    spans = np.asarray(segments, float)
    if spans.ndim != 2 or spans.shape[1] != 2:
        raise InputError(f"segments must be pairs of onset and duration, got shape {spans.shape}.")
    for onset, duration in spans:
        if not (0 <= onset < recording.duration and onset + duration <= recording.duration + AFTER):
            raise InputError(
                f"{recording.name} lasts {recording.duration:g} s, but a segment spans {onset:g} "
                f"to {onset + duration:g}. Give seconds from the first stored sample."
            )
        if not 0 < duration <= MAX_SECONDS:
            raise InputError(f"A segment must last up to {MAX_SECONDS:g} s, got {duration:g} s.")
    return spans


def cut_examples(
    recording: Recording, whole: Example, spans: Doubles, presses: ArrayLike | None
) -> list[Example]:
    """Cut out ``(n, 2)`` spans with the margins of training, each with its ``presses``, if any."""
    order = spans[:, 0].argsort(kind="stable")
    examples = []
    for start, stop in with_margins(recording, *spans[order].T)[order.argsort()].tolist():
        times = None
        if presses is not None:
            samples = np.sort(presses, axis=None) * recording.sfreq
            if not len(times := samples[(samples >= start) & (samples < stop)] - start):
                raise InputError(
                    "The synchronous model needs the key presses of every sentence. "
                    "Give a table of segments with rows whose kind is key."
                )
        examples.append(Example(whole.signal.crop(start, stop), whole.subject, times=times))
    return examples


def check_pause(pause: float) -> None:
    """Refuse a pause that would cut words, or never end."""
    if not 0.2 <= pause <= 60:
        raise InputError(f"pause must be from 0.2 to 60 s, got {pause:g}.")


def split_at_pauses(
    times: NDArray[np.float64], longest: float, pause: float = PAUSE
) -> list[tuple[float, float]]:
    """Group characters' sorted ``times`` into onsets and durations of at most ``longest`` s."""
    pending = np.split(times, np.flatnonzero(np.diff(times) > pause) + 1) if len(times) else []
    spans = []
    while pending:
        if (group := pending.pop())[-1] - group[0] <= longest:
            spans.append((float(group[0]), float(group[-1] - group[0])))
        else:  # cut at the widest gap near the middle
            gaps = np.diff(group) * np.hanning(len(group) + 1)[1:-1]
            pending += np.split(group, [gaps.argmax() + 1])
    return spans[::-1]
