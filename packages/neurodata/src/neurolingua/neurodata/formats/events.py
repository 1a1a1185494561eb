"""Reading events tables, and telling words from the marks of bad spans and breaks."""

import re
import statistics
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

import pandas as pd

from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.io.tables import Row, check_columns, read_table
from neurolingua.neurodata.recordings.events import KINDS, make_events
from neurolingua.neurodata.textgrid import read_textgrid

# Labels that mark a stretch to leave out. "BADGE" is a word; for "bad", see `are_bad_marks`.
BAD_MARK = re.compile(r"BAD[^A-Z]*[a-z\d].*|(?i:bad([_ ]|seg).*)")
_LONGEST_BAD = 1.0  # s that it takes to say "bad"
_TEXT_COLUMNS = ("text", "word", "trial_type")


def read_events(path: str | Path | pd.DataFrame, tier: str | None = None) -> pd.DataFrame:
    """Read a TextGrid, or a table with ``onset``, ``duration``, ``text`` and optionally ``kind``.

    Texts are kept exactly, even those that look like gaps; their column may also be called
    ``word`` or ``trial_type``. A missing duration is 0 and a missing kind is ``word``.
    Rows that mark a bad stretch get the kind ``bad``; see `split_bad_spans`.
    Rows without an onset are dropped, and counted in the table's ``attrs["note"]``.
    ``tier`` names a TextGrid's word tier, where that is not evident.
    """
    source = path if isinstance(path, pd.DataFrame) else Path(path)
    if isinstance(source, Path) and source.suffix.lower() == ".textgrid":
        return read_textgrid(source, tier)
    table = read_table(source, required=("onset", "duration"))
    path, columns = table[0].path, max((row.cells for row in table), key=len)
    if (text := next((name for name in _TEXT_COLUMNS if name in columns), None)) is None:
        raise InputError(f"{path} has no column 'text'. Add one with each word or sentence.")
    preferred = _TEXT_COLUMNS[: _TEXT_COLUMNS.index(text) + 1]
    ignored = check_columns(table, ("onset", "duration", "kind", *preferred))
    rows, bad_lines = [], find_bad_rows(table)
    for row in table:
        if (onset := row.number("onset")) is None:
            continue
        cell, kind = row.cells.get(text, ""), (row.optional("kind") or "word").lower()
        if row.line in bad_lines:
            cell, kind = "BAD_span", "bad"
        elif kind not in KINDS:
            raise row.error(f"kind must be one of {', '.join(KINDS)}; got '{kind}'.")
        elif cell == "n/a" and "trial_type" in columns:  # a BIDS row that is no word, as a cue
            cell = ""
        rows.append((onset, read_duration(row), cell, kind))
    if not rows:
        raise InputError(f"{path} has no row with an onset. Give onsets in seconds.")
    if not any(text for _, _, text, _ in rows):
        raise InputError(f"{path} has nothing in its column '{text}'. Fill it in.")
    events = make_events(rows)
    if ignored:
        events.attrs["ignored_columns"] = ignored
    if n_dropped := len(table) - len(rows):
        events.attrs["note"] = (
            f"{path.name}: dropped {n_dropped} of {len(table)} rows without onset."
        )
    return events


def are_bad_marks(labels: Sequence[str], durations: Sequence[float]) -> list[bool]:
    """Tell which labels mark a bad stretch, where the others may be words.

    A bare "bad" is a word if it is written and timed like the other words.
    """
    rows = [*zip(labels, durations, strict=True)]
    words = [
        (label, length) for label, length in rows if label.isalpha() and label.lower() != "bad"
    ]
    lengths = {length for _, length in words}
    in_capitals = 2 * sum(label.isupper() for label, _ in words) > len(words)
    is_spoken = 0 < statistics.median(lengths or [0]) < _LONGEST_BAD

    def is_mark(label: str, length: float) -> bool:
        if label.lower() != "bad":
            return bool(BAD_MARK.fullmatch(label))
        is_timed_alike = length in lengths or (is_spoken and length < _LONGEST_BAD)
        return label.isupper() != in_capitals or not is_timed_alike

    return [is_mark(*row) for row in rows]


def find_bad_rows(table: Sequence[Row]) -> set[int]:
    """Return the lines of an events table that mark a bad stretch."""
    cells = chain.from_iterable(row.cells.values() for row in table)
    if "bad" not in "".join(cells).lower():
        return set()
    texts = [row.optional("text") or row.optional("word") or "" for row in table]
    labels = [row.optional("trial_type") or "" for row in table]
    durations = [row.number("duration") or 0.0 for row in table]
    marks = are_bad_marks(
        [text or label for text, label in zip(texts, labels, strict=True)], durations
    )
    lines, has_texts = set(), any(texts)
    for row, text, label, is_mark in zip(table, texts, labels, marks, strict=True):
        kind = (row.optional("kind") or "").lower()
        if kind in KINDS or label.lower() in KINDS:
            is_mark = (text or label).lower().startswith("bad_")
        elif text:  # "bad", "Bad luck" and "BAD LUCK" are language here
            is_mark = is_mark and bool(re.match(r"(?i:bad_)|BAD(?! [A-Z])", text))
        elif has_texts:  # words would be in their own column
            is_mark = is_mark or label.lower() == "bad"
        if is_mark or kind == "bad" or (text and BAD_MARK.fullmatch(label)):
            lines.add(row.line)
    return lines


def split_bad_spans(events: pd.DataFrame) -> tuple[pd.DataFrame, tuple[tuple[float, float], ...]]:
    """Separate the events of kind ``bad`` or with a text like ``BAD_blink``, as (start, end)."""
    is_bad = (events["kind"] == "bad") | events["text"].astype(str).str.match("(?i)bad_")
    starts, durations = events.loc[is_bad, ["onset", "duration"]].to_numpy(float).T
    spans = zip(starts.tolist(), (starts + durations).tolist(), strict=True)
    return events[~is_bad].reset_index(drop=True), tuple(spans)


def read_duration(row: Row) -> float:
    """Return the seconds that a row's event lasts; 0 if it does not say."""
    if (duration := row.number("duration") or 0.0) < 0:
        raise row.error(f"duration must not be negative, got {duration:g}.")
    return duration
