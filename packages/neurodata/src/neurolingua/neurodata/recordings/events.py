"""The events table: what happened when, in seconds from the first stored sample."""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd

KINDS = ("word", "sentence", "key")
PHONE = "phone"  # a part of a word, and a kind only in a column of kinds or as a TextGrid's tier
COLUMNS = ("onset", "duration", "text", "kind")


def make_events(rows: Iterable[tuple[float, float, str, str]] = ()) -> pd.DataFrame:
    """Build an events table, sorted by onset.

    Each row is (onset, duration, text, kind), in seconds, and of one of the `KINDS` or `PHONE`.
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


def without_phones(events: pd.DataFrame) -> pd.DataFrame:
    """Return the events but the phones, which follow one another too closely to mark onsets."""
    return events[events["kind"] != PHONE]


def crop_events(events: pd.DataFrame, tmin: float, tmax: float) -> pd.DataFrame:
    """Keep the events that begin from ``tmin`` to ``tmax`` seconds, and count from ``tmin``."""
    onsets = events["onset"].to_numpy()
    (rows,) = np.nonzero((tmin <= onsets) & (onsets < tmax))
    kept = events.take(rows).reset_index(drop=True)
    kept["onset"] = onsets[rows] - tmin
    return kept
