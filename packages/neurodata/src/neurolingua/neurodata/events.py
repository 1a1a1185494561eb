"""The events table: what happened when, in seconds from the first stored sample."""

import re
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.tables import read_table

KINDS = ("word", "sentence", "key")
# The label of a stretch to leave out. "bad" and "BADGE" are words.
BAD_MARK = re.compile(r"BAD(?![A-Z]).*|(?i:bad[_ ].*)")
_TEXT_COLUMNS = ("text", "word", "trial_type")
_COLUMNS = {"onset": float, "duration": float, "text": object, "kind": object}


def make_events(rows: Iterable[tuple[float, float, str, str]] = ()) -> pd.DataFrame:
    """Build an events table, sorted by onset.

    Parameters
    ----------
    rows : iterable of (onset, duration, text, kind)
        Times are in seconds, and ``kind`` is ``"word"``, ``"sentence"`` or ``"key"``.
    """
    events = pd.DataFrame(list(rows), columns=list(_COLUMNS), dtype=object).astype(_COLUMNS)
    return events.sort_values("onset", kind="stable", ignore_index=True)


def read_events(path: Path, tier: str | None = None) -> pd.DataFrame:
    """Read a TextGrid, or a table with ``onset``, ``duration``, ``text`` and optionally ``kind``.

    Texts are kept exactly, even those that look like gaps; their column may also be called
    ``word`` or ``trial_type``. A missing duration is 0 and a missing kind is ``word``.
    Rows without an onset are dropped, and counted in the table's ``attrs["note"]``.
    ``tier`` names a TextGrid's word tier, where that is not evident.
    """
    if path.suffix.lower() == ".textgrid":
        from neurolingua.neurodata.textgrid import read_textgrid  # it imports this module

        return read_textgrid(path, tier)
    table = read_table(path, required=("onset", "duration"))
    columns = {column for row in table for column in row.cells}
    if (text := next((name for name in _TEXT_COLUMNS if name in columns), None)) is None:
        raise InputError(f"{path} has no column 'text'. Add one with each word or sentence.")
    rows = []
    for row in table:
        if (onset := row.number("onset")) is None:
            continue
        if (duration := row.number("duration") or 0.0) < 0:
            raise row.error(f"duration must not be negative, got {duration:g}.")
        if (kind := (row.optional("kind") or "word").lower()) not in KINDS:
            raise row.error(f"kind must be one of {', '.join(KINDS)}; got '{kind}'.")
        rows.append((onset, duration, row.cells.get(text, ""), kind))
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


def crop_events(events: pd.DataFrame, tmin: float, tmax: float) -> pd.DataFrame:
    """Keep the events that begin from ``tmin`` to ``tmax`` seconds, and count from ``tmin``."""
    kept = events[events["onset"].between(tmin, tmax, "left")]
    return kept.assign(onset=kept["onset"] - tmin).reset_index(drop=True)
