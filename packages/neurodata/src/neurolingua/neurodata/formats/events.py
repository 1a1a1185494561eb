"""Reading events tables, and telling words from the marks of bad spans and breaks."""

import math
import re
import statistics
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path

import pandas as pd

from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.io.tables import Row, check_columns, read_table
from neurolingua.neurodata.recordings.events import (
    COLUMNS,
    KINDS,
    PHONE,
    events_from_columns,
    make_events,
)
from neurolingua.neurodata.textgrid import read_textgrid

# Labels that mark a stretch to leave out. "BADGE" is a word; for "bad", see `are_bad_marks`.
BAD_MARK = re.compile(r"BAD[^A-Z]*[a-z\d].*|(?i:bad([_ ]|seg).*)")
# What MNE, ERPLAB and BrainVision call a break; for EEGLAB's "boundary", see `are_breaks`.
_BREAK = re.compile(r"(?i)(bad|edge)[ _]boundary|-99(\.0)?|(new segment|dc correction)/.*")
_SHORTEST_WORD, _LONGEST_WORD = 0.02, 1.0  # s
_TEXT_COLUMNS = ("text", "word", "trial_type")
# BIDS has triggers in value and sample, and a group would tie stimuli together in a split.
_NO_VALUES = (*COLUMNS, *_TEXT_COLUMNS, "value", "sample", "group")


def read_events(
    path: str | Path | pd.DataFrame, tier: str | None = None, phones: bool = False
) -> pd.DataFrame:
    """Read a TextGrid, or a table with ``onset``, ``duration``, ``text`` and optionally ``kind``.

    Texts are kept exactly, even those that look like gaps; their column may also be called
    ``word`` or ``trial_type``. A missing duration is 0 and a missing kind is ``word``.
    Rows that mark a bad stretch or a break get the kind ``bad``; see `split_bad_spans`.
    Rows without an onset are dropped, and counted in the table's ``attrs["note"]``.
    Further columns of numbers, such as surprisal, are kept.
    ``tier`` names a TextGrid's word tier, where that is not evident; ``phones`` adds its phones.

    Examples
    --------
    >>> import pandas as pd
    >>> from neurolingua.neurodata import read_events
    >>> table = pd.DataFrame({"onset": [1, 2], "duration": 0.3, "word": ["cat", "BAD_blink"]})
    >>> read_events(table)["kind"].tolist()
    ['word', 'bad']
    """
    source = path if isinstance(path, pd.DataFrame) else Path(path)
    if isinstance(source, Path) and source.suffix.lower() == ".textgrid":
        return read_textgrid(source, tier, phones)
    table = read_table(source, required=("onset", "duration"))
    path, text = table[0].path, _text_column(table[0].path, max((r.cells for r in table), key=len))
    preferred = _TEXT_COLUMNS[: _TEXT_COLUMNS.index(text) + 1]
    ignored = check_columns(table, ("onset", "duration", "kind", *preferred))
    if not (rows := (parsed := _parse(table, text)).values()):
        raise InputError(f"{path} has no row with an onset. Give onsets in seconds.")
    if not any(text for _, _, text, _ in rows):
        raise InputError(f"{path} has nothing in its column '{text}'. Fill it in.")
    values = read_values([row for row in table if row.line in parsed], ignored)
    events = make_events(rows).assign(**values)
    if ignored := tuple(name for name in ignored if name not in values):
        events.attrs["ignored_columns"] = ignored
    if n_dropped := len(table) - len(rows):
        events.attrs["note"] = (
            f"{path.name}: dropped {n_dropped} of {len(table)} rows without onset."
        )
    return events


def read_values(rows: Sequence[Row], columns: Iterable[str]) -> dict[str, list[float]]:
    """Return those of ``columns`` that hold numbers, in order of onset, with NaN for gaps."""
    values, names = {}, [name for name in columns if name not in _NO_VALUES]
    ordered = sorted(rows, key=lambda row: row.number("onset") or 0) if names else []
    for name in names:
        with suppress(InputError):  # a column of text
            if any(numbers := [row.number(name) for row in ordered]):
                values[name] = [math.nan if number is None else number for number in numbers]
    return values


def events_from_frame(frame: pd.DataFrame) -> pd.DataFrame:
    """Read a DataFrame by the rules of `read_events`, keeping its order and its other columns."""
    path, names = Path("The DataFrame of events"), {c: str(c).strip().lower() for c in frame}
    if missing := {"onset", "duration"} - {*names.values()}:
        raise InputError(f"events has no column '{min(missing)}'. Add it.")
    cells = frame.astype(object).where(frame.notna(), "").rename(columns=names).to_dict("records")
    table = [
        Row(path, at, {f"{k}": str(v) for k, v in row.items()}) for at, row in enumerate(cells)
    ]
    rows = _parse(table, _text_column(path, names.values()))
    columns = {name: [row[at] for row in rows.values()] for at, name in enumerate(COLUMNS)}
    events = frame.iloc[[*rows]].reset_index(drop=True).assign(**events_from_columns(columns))
    if n_dropped := len(table) - len(rows):
        events.attrs["note"] = f"Dropped {n_dropped} of {len(table)} events without onset."
    return events


def _text_column(path: Path, columns: Collection[str]) -> str:
    if not (found := [name for name in _TEXT_COLUMNS if name in columns]):
        raise InputError(f"{path} has no column 'text'. Add one with each word or sentence.")
    return found[0]


def _parse(table: Sequence[Row], text: str) -> dict[int, tuple[float, float, str, str]]:
    """Return the onset, duration, text and kind of each row that has an onset, by its line."""
    rows, marks = {}, find_marks(table)
    for row in table:
        if (onset := row.number("onset")) is None:
            continue
        cell, kind = row.cells.get(text, ""), (row.optional("kind") or "word").lower()
        if row.line in marks:
            cell, kind = "BAD_span", "bad"
        elif kind not in (kinds := (*KINDS, PHONE)):
            raise row.error(f"kind must be one of {', '.join(kinds)}; got '{kind}'.")
        elif cell == "n/a" and "trial_type" in row.cells:  # a BIDS row that is no word, as a cue
            cell = ""
        rows[row.line] = onset, marks.get(row.line, read_duration(row)), cell, kind
    return rows


def are_breaks(labels: Sequence[str], durations: Sequence[float]) -> list[bool]:
    """Tell which labels mark a break, where the others may be words.

    A bare "boundary" or "EDGE" is a word if it lasts, and is written and timed like the others.
    """
    is_word = _word_test(labels, durations)
    return [
        not (length > _SHORTEST_WORD and is_word(label, length))
        if label.lower() == "boundary" or label == "EDGE"
        else bool(_BREAK.fullmatch(label))
        for label, length in zip(labels, durations, strict=True)
    ]


def are_bad_marks(labels: Sequence[str], durations: Sequence[float]) -> list[bool]:
    """Tell which labels mark a bad stretch, where the others may be words.

    A bare "bad" is a word if it is written and timed like the other words.
    """
    is_word = _word_test(labels, durations)
    return [
        not is_word(label, length) if label.lower() == "bad" else bool(BAD_MARK.fullmatch(label))
        for label, length in zip(labels, durations, strict=True)
    ]


def _word_test(labels: Sequence[str], durations: Sequence[float]) -> Callable[[str, float], bool]:
    """Return a test of whether a label and its duration are like those that are surely words."""
    words = [
        (label, length)
        for label, length in zip(labels, durations, strict=True)
        if label.isalpha() and label.lower() not in ("bad", "boundary", "edge")
    ]
    lengths = {length for _, length in words}
    in_capitals = 2 * sum(label.isupper() for label, _ in words) > len(words)
    is_spoken = 0 < statistics.median(lengths or [0]) < _LONGEST_WORD
    return lambda label, length: (
        label.isupper() == in_capitals
        and (length in lengths or (is_spoken and length < _LONGEST_WORD))
    )


def find_marks(table: Sequence[Row]) -> dict[int, float]:
    """Return the seconds that each row marks as bad, by its line. A break marks 0."""
    cells = chain.from_iterable(row.cells.values() for row in table)
    if not re.search("bad|boundary|edge|-99|new segment|dc corr", "".join(cells).lower()):
        return {}
    texts = [row.optional("text") or row.optional("word") or "" for row in table]
    types = [row.optional("trial_type") or "" for row in table]
    labels = [
        t or k or r.optional("value") or "" for t, k, r in zip(texts, types, table, strict=True)
    ]
    durations = [read_duration(row) for row in table]
    bads, breaks = are_bad_marks(labels, durations), are_breaks(labels, durations)
    marks, has_texts = {}, any(texts)
    is_timed = any(length for length, text in zip(durations, texts, strict=True) if text)
    for at, row in enumerate(table):
        text, label, is_bad, is_break = texts[at], labels[at], bads[at], breaks[at]
        kind = (row.optional("kind") or "").lower()
        if kind in KINDS or types[at].lower() in KINDS:
            is_bad, is_break = label.lower().startswith("bad_"), is_break and " " in label
        elif text:  # "bad", "Bad luck" and "BAD LUCK" are language here
            is_bad = is_bad and bool(re.match(r"(?i:bad_)|BAD(?! [A-Z])", text))
            is_break &= " " in text or (is_timed and not durations[at] and text.isalpha())
        elif has_texts:  # words would be in their own column
            is_bad, is_break = is_bad or label.lower() == "bad", is_break or label == "boundary"
        if is_break or (not text and _BREAK.fullmatch(row.optional("value") or "")):
            marks[row.line] = 0.0  # its duration is that of what was cut out
        elif is_bad or kind == "bad" or (text and BAD_MARK.fullmatch(types[at])):
            marks[row.line] = durations[at]
    return marks


def split_bad_spans(events: pd.DataFrame) -> tuple[pd.DataFrame, tuple[tuple[float, float], ...]]:
    """Separate the events of kind ``bad`` or with a text like ``BAD_blink``, as (start, end)."""
    is_bad = (events["kind"] == "bad") | events["text"].astype(str).str.match("(?i)bad_")
    starts, durations = events.loc[is_bad, ["onset", "duration"]].to_numpy(float).T
    spans = zip(starts.tolist(), (starts + durations).tolist(), strict=True)
    return events[~is_bad].reset_index(drop=True), tuple(s for s in spans if s[1] > 0)


def read_duration(row: Row) -> float:
    """Return the seconds that a row's event lasts; 0 if it does not say."""
    if (duration := row.number("duration") or 0.0) < 0:
        raise row.error(f"duration must not be negative, got {duration:g}.")
    return duration
