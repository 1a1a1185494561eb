"""Praat's TextGrid files as events tables."""

from pathlib import Path

import pandas as pd

from neurolingua.neurodata.io.textgrid import read_intervals
from neurolingua.neurodata.recordings.events import make_events


def read_textgrid(path: str | Path, tier: str | None = None) -> pd.DataFrame:
    """Read a TextGrid's words and sentences as an events table; see `read_intervals`."""
    return make_events(read_intervals(Path(path), tier))
