"""XDF, as LabRecorder writes it: one stream of samples, and the markers of all the others.

The signal is the only stream of EEG, MEG or iEEG, or else the only regular stream. Streams of text,
and irregular streams of one number, are markers. Clock offsets are applied and jitter is removed.
Samples count as lost where the time stamps fall behind and stay behind.
"""

import logging
import warnings
from pathlib import Path
from typing import Any

import mne
import numpy as np
import pyxdf

from neurolingua.neurodata.errors import InputError, name_some
from neurolingua.neurodata.formats.raws import clocked_raw, find_runs
from neurolingua.neurodata.recordings.signals import ArraySignal

BRAIN = {kind: kind for kind in ("eeg", "ecog", "seeg", "mag", "grad")}
BRAIN |= {"meg": "mag", "ieeg": "seeg"}
_TYPES = BRAIN | {"emg": "emg"} | dict.fromkeys(("trigger", "trg", "stim", "markers"), "stim")
_VOLTS = {"microvolts": 1e-6, "uv": 1e-6, "µv": 1e-6, "millivolts": 1e-3, "mv": 1e-3}
_VOLTS |= {str(power): 10.0**power for power in range(-15, 0, 3)}  # as mne-lsl writes units

logging.getLogger("pyxdf").setLevel(logging.ERROR)  # it warns of each gap, which is marked here


def read_xdf(path: Path, name: str = "") -> mne.io.BaseRaw:
    """Open the stream with that name or number; by default, the only one of brain signal."""
    headers = {header["stream_id"]: header for header in pyxdf.resolve_streams(str(path))}
    numeric = {key: h for key, h in headers.items() if h["channel_format"] != "string"}
    regular = [key for key, h in numeric.items() if h["nominal_srate"]]
    brain = [key for key, h in numeric.items() if str(h["type"]).lower() in BRAIN]
    named = [key for key, h in numeric.items() if name in (h["name"], str(key))]
    wanted = named if name else brain or regular
    markers = [
        key
        for key, h in headers.items()
        if key not in numeric or (key not in regular + wanted and h["channel_count"] == 1)
    ]
    # pyxdf corrects the clocks. Its dejittering would smear any gap of under 500 samples.
    loaded = pyxdf.load_xdf(path, wanted + markers, dejitter_timestamps=False)[0] if wanted else []
    streams = {stream["info"]["stream_id"]: stream for stream in loaded}
    if len(found := [key for key in wanted if len(streams[key]["time_stamps"]) > 1]) != 1:
        choices = name_some([f"#{h['name']} (#{key})" for key, h in numeric.items()], 12)
        raise InputError(
            f"{path} has {len(found)} streams of signal{f' named {name}' if name else ''}. "
            + (f"End its path in one of {choices}." if choices else "Name another file.")
        )
    stream, header = streams[found[0]], headers[found[0]]
    if "footer" not in stream:
        warnings.warn(f"{path} is truncated.", stacklevel=1)
    names, types, units = _channels(stream["info"], header)
    samples = stream["time_series"].astype(np.float32, copy=False)
    samples *= to_volts(types, units)
    starts, spans, sfreq = find_runs(stream["time_stamps"], header["nominal_srate"])
    marks = [
        (time, 0.0, text)
        for key in markers
        for time, row in zip(streams[key]["time_stamps"], streams[key]["time_series"], strict=True)
        for value in row
        if (text := str(value).removesuffix(".0"))
    ]
    info = mne.create_info(names, sfreq, list(types))
    return clocked_raw(ArraySignal(samples.T), info, path, starts, spans, marks)


def _channels(info: Any, header: Any) -> tuple[list[str], tuple[str, ...], list[str]]:
    """Return the names, MNE's types and the units of a stream's channels."""
    described = _child(_child(info, "desc"), "channels").get("channel", [])
    if len(described) != header["channel_count"]:
        described = [{}] * header["channel_count"]
    names = [_child(about, "label") or str(row) for row, about in enumerate(described)]
    kinds, units = ([_child(about, tag) or "" for about in described] for tag in ("type", "unit"))
    return names, channel_types(kinds, str(header["type"])), units


def channel_types(kinds: list[str], stream_type: str) -> tuple[str, ...]:
    """Return MNE's types for the ``kinds`` in an LSL stream's description."""
    kinds, default = [kind.lower() for kind in kinds], _TYPES.get(stream_type.lower(), "eeg")
    other = "misc" if BRAIN.keys() & kinds else default  # types must single out some channels
    return tuple(_TYPES.get(kind, other if kind else default) for kind in kinds)


def to_volts(types: tuple[str, ...], units: list[str]) -> np.ndarray:
    """Return the factor that brings each channel from its LSL unit to MNE's."""
    return np.where(np.equal(types, "stim"), 1, [_VOLTS.get(unit.lower(), 1) for unit in units])


def _child(element: Any, tag: str) -> Any:
    return (element or {}).get(tag, [None])[0] or {}
