"""The events table: what happened when, in seconds from the first stored sample."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.tables import Row, read_table

KINDS = ("word", "sentence", "key")
# The label of a stretch to leave out. "bad" and "BADGE" are words.
BAD_MARK = re.compile(r"BAD(?![A-Z]).*|(?i:bad[_ ].*)")
_TEXT_COLUMNS = ("text", "word", "trial_type")
COLUMNS = ("onset", "duration", "text", "kind")


def make_events(rows: Iterable[tuple[float, float, str, str]] = ()) -> pd.DataFrame:
    """Build an events table, sorted by onset.

    Parameters
    ----------
    rows : iterable of (onset, duration, text, kind)
        Times are in seconds, and ``kind`` is ``"word"``, ``"sentence"`` or ``"key"``.
        Accents are joined to their letters, so that texts that look equal are equal.
    """
    ordered = sorted(rows, key=itemgetter(0))
    columns = {name: [*map(itemgetter(at), ordered)] for at, name in enumerate(COLUMNS)}
    columns["text"] = [unicodedata.normalize("NFC", text) for text in columns["text"]]
    return events_from_columns(columns)


def events_from_columns(columns: Mapping[str, Sequence[Any]]) -> pd.DataFrame:
    """Build an events table as it is given, with any further columns."""
    times = {name: np.array(columns[name], float) for name in ("onset", "duration")}
    texts = {name: pd.Index([*columns[name]], dtype=object) for name in ("text", "kind")}
    return pd.DataFrame({**columns, **times, **texts}, copy=False)


def read_events(path: str | Path, tier: str | None = None) -> pd.DataFrame:
    """Read a TextGrid, or a table with ``onset``, ``duration``, ``text`` and optionally ``kind``.

    Texts are kept exactly, even those that look like gaps; their column may also be called
    ``word`` or ``trial_type``. A missing duration is 0 and a missing kind is ``word``.
    Rows without an onset are dropped, and counted in the table's ``attrs["note"]``.
    ``tier`` names a TextGrid's word tier, where that is not evident.
    """
    if (path := Path(path)).suffix.lower() == ".textgrid":
        from neurolingua.neurodata.textgrid import read_textgrid  # it imports this module

        return read_textgrid(path, tier)
    table = read_table(path, required=("onset", "duration"))
    columns = max((row.cells for row in table), key=len)
    if (text := next((name for name in _TEXT_COLUMNS if name in columns), None)) is None:
        raise InputError(f"{path} has no column 'text'. Add one with each word or sentence.")
    rows = []
    for row in table:
        if (onset := row.number("onset")) is None:
            continue
        if (kind := (row.optional("kind") or "word").lower()) not in KINDS:
            raise row.error(f"kind must be one of {', '.join(KINDS)}; got '{kind}'.")
        rows.append((onset, read_duration(row), row.cells.get(text, ""), kind))
    if not rows:
        raise InputError(f"{path} has no row with an onset. Give onsets in seconds.")
    if not any(text for _, _, text, _ in rows):
        raise InputError(f"{path} has nothing in its column '{text}'. Fill it in.")
    events = make_events(rows)
    if n_dropped := len(table) - len(rows):
        events.attrs["note"] = (
            f"{path.name}: dropped {n_dropped} of {len(table)} rows without onset."
        )
    return events


def read_duration(row: Row) -> float:
    """Return the seconds that a row's event lasts; 0 if it does not say."""
    if (duration := row.number("duration") or 0.0) < 0:
        raise row.error(f"duration must not be negative, got {duration:g}.")
    return duration


def crop_events(events: pd.DataFrame, tmin: float, tmax: float) -> pd.DataFrame:
    """Keep the events that begin from ``tmin`` to ``tmax`` seconds, and count from ``tmin``."""
    onsets = events["onset"].to_numpy()
    (rows,) = np.nonzero((tmin <= onsets) & (onsets < tmax))
    kept = events.take(rows).reset_index(drop=True)
    kept["onset"] = onsets[rows] - tmin
    return kept
