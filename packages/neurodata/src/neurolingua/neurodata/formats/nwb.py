"""NWB: one time series, read on demand, with the file's intervals as its marks.

The signal is the only ``ElectricalSeries``, or else the only ``TimeSeries`` of several channels,
and counts as iEEG unless ``modality`` says otherwise. Each row of a table of intervals is a trigger
with the table's name, and a word or sentence if it has a column such as ``text`` or ``cue``.
``invalid_times`` are bad spans, and the electrodes' column ``bad`` marks bad channels.
"""

from collections.abc import Iterator
from itertools import repeat
from pathlib import Path
from typing import Any

import h5py
import mne
import numpy as np
import pynwb

from neurolingua.neurodata.errors import InputError, name_some
from neurolingua.neurodata.formats.raws import Mark, clocked_raw, find_runs
from neurolingua.neurodata.recordings.signals import Floats, Signal

_TEXT_COLUMNS = ("word", "sentence", "text", "transcription", "transcript", "cue", "label")


class _Series(Signal):
    """A series in its unit. No handle is kept, so it can be sent to worker processes."""

    def __init__(self, path: Path, series: Any) -> None:
        self.path, self.key, self.offset = path.absolute(), series.data.name, series.offset
        self.n_times, self.n_chans = (*series.data.shape, 1)[:2]
        gains = getattr(series, "channel_conversion", None)
        self.gain = series.conversion * (1.0 if gains is None else gains[:])

    def _read(self, start: int, stop: int) -> Floats:
        with h5py.File(self.path) as file:
            block = file[self.key][start:stop].reshape(-1, self.n_chans)
        return (block * self.gain + self.offset).T.astype(np.float32, order="C")


def read_nwb(path: Path, name: str = "") -> mne.io.BaseRaw:
    """Open the series of that name; by default the only electrical, or else multichannel, one."""
    with pynwb.NWBHDF5IO(path) as file:
        content = file.read()
        series = _choose(path, content, name)
        signal = _Series(path, series)
        if series.rate:
            starts, sfreq = np.zeros(1, int), float(series.rate)
            spans = series.starting_time + np.array([0, signal.n_times - 1]) / sfreq
        else:
            starts, spans, sfreq = find_runs(series.timestamps[: signal.n_times])
        names, is_bad = np.arange(signal.n_chans), np.zeros(signal.n_chans, bool)
        if isinstance(series, pynwb.ecephys.ElectricalSeries):
            table, rows = series.electrodes.table, series.electrodes.data[:]
            labels = [table[key] for key in ("label", "channel_name", "name") if key in table]
            names = np.asarray([*labels, table.id][0][:])[rows]
            is_bad = np.asarray(table["bad"][:], bool)[rows] if "bad" in table else is_bad
        info = mne.create_info(names.astype(str).tolist(), sfreq, "ecog")
        info["bads"] = np.array(info.ch_names)[is_bad].tolist()
        return clocked_raw(signal, info, path, starts, spans, _marks(content))


def _choose(path: Path, content: Any, name: str) -> Any:
    numeric = {
        series.data.parent.name: series
        for series in content.objects.values()
        if isinstance(series, pynwb.TimeSeries)
        and not isinstance(series, pynwb.ecephys.SpikeEventSeries | pynwb.behavior.SpatialSeries)
        and series.data.dtype.kind in "biuf"
        and series.data.ndim < 3
        and len(series.data) > 1
    }
    electrical = [k for k, s in numeric.items() if isinstance(s, pynwb.ecephys.ElectricalSeries)]
    wide = [k for k, s in numeric.items() if s.data.ndim == 2 and not k.startswith("/stimulus")]
    named = [key for key in numeric if key.endswith("/" + name.strip("/"))]
    if len(found := named if name else electrical or wide) != 1:
        choices = name_some([f"#{key[1:]}" for key in numeric], 12)
        raise InputError(
            f"{path} has {len(found)} series of signal{f' named {name}' if name else ''}. "
            + (f"End its path in one of {choices}." if choices else "Bin its spikes in a series.")
        )
    return numeric[found[0]]


def _marks(content: Any) -> Iterator[Mark]:
    """Yield each interval as a trigger named after its table, and as an event if it has a text."""
    for name, table in content.intervals.items():
        onsets = table["start_time"][:]
        durations = np.nan_to_num(table["stop_time"][:] - onsets)
        label = "BAD_invalid" if name == "invalid_times" else f"Interval/{name}"
        yield from zip(onsets, durations, repeat(label))
        if columns := [column for column in _TEXT_COLUMNS if column in table]:
            texts = np.asarray(table[columns[0]][:]).astype(str)
            has_spaces = any(" " in text.strip() for text in texts)
            kind = "sentence" if has_spaces and columns[0] != "word" else "word"
            rows = zip(onsets, durations, texts, strict=True)
            yield from ((onset, length, f"{kind}/{text}") for onset, length, text in rows if text)
