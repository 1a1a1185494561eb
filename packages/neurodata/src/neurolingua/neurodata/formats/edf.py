"""EDF, BDF and GDF, where MNE falls short: channels at several rates, pauses and joins."""

import re
from collections import Counter
from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any

import mne
import numpy as np

from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.formats.raws import BREAK, SignalRaw, clocked_raw
from neurolingua.neurodata.recordings.channels import is_auxiliary, is_trigger
from neurolingua.neurodata.recordings.signals import Floats, RawSignal, Signal
from neurolingua.neurodata.recordings.windows import grouped

_ANNOTATION = re.compile(r"([+-][\d.]+)(?:\x15([\d.]*))?\x14([^\x00]*)")
_SLOWEST_EEG = 32  # Hz; slower channels beside EEG hold pulse, posture and the like


def read_edf(path: Path, modality: str | None = None) -> mne.io.BaseRaw:
    """Open a file at the rate of its brain channels, and in real time if it has pauses."""
    with path.open("rb") as file:
        header = file.read(256)
    # MNE would exhaust memory on a wrong count. Each channel takes 256 bytes of the header.
    n_chans = int.from_bytes(header[252 : 254 if header[:5] == b"GDF 2" else 256], "little")
    if path.suffix.lower() == ".gdf" and 256 * n_chans > path.stat().st_size:
        raise InputError(f"{path} is damaged: it is too short for its header. Export it again.")
    try:
        raw = stored = mne.io.read_raw(path)
    except Exception as error:  # MNE raises a bare one
        if not isinstance(error.__cause__, UnicodeDecodeError):
            raise
        raise InputError(
            f"{path} has annotations that are not UTF-8, as EDF+ requires; they may be Latin-1. "
            "Read it as such with MNE's read_raw_edf or read_raw_bdf, and save it as FIF."
        ) from error
    if not raw.ch_names:
        raise InputError(f"{path} holds only annotations. Name the file that has the signals.")
    layout = raw._raw_extras[0]  # MNE has no public view of the header
    if len({*(counts := layout["n_samps"][layout["sel"]].tolist())}) > 1:
        raw = _at_one_rate(path, raw, counts, modality)
    n_stored = raw.n_times // layout["n_records"]  # in each record
    if path.suffix.lower() == ".bdf" and "Status" in raw.ch_names:
        # BioSemi raises bit 16 when saving resumes, which it does with a new record.
        row = stored.ch_names.index("Status")
        if (layout["cal"][row], layout["offsets"][row]) == (1, 0):
            high = _records(path, layout, layout["sel"][row])[:, [2, -1]] & 1
            joins = np.flatnonzero(high[1:, 0] > high[:-1, 1]) + 1
            raw.annotations.append(joins * n_stored / raw.info["sfreq"], 0, BREAK)
    is_paused = header[193:197] == b"DF+D" and len(layout["tal_idx"])
    return _in_real_time(path, raw, layout, n_stored) if is_paused else raw


def _records(path: Path, layout: dict[str, Any], channel: int) -> np.ndarray:
    """Return a channel's bytes, ``(n_records, n_bytes)``."""
    edges = np.append(0, layout["n_samps"].cumsum()) * layout["dtype_byte"]
    records = np.memmap(path, "u1", "r", layout["data_offset"], (layout["n_records"], edges[-1]))
    return records[:, edges[channel] : edges[channel + 1]]


def _in_real_time(path: Path, raw: mne.io.BaseRaw, layout: Any, n_stored: int) -> mne.io.BaseRaw:
    """Place each record of EDF+D at the onset of its first annotation, which MNE ignores."""
    channels = [_records(path, layout, channel) for channel in layout["tal_idx"]]
    records = [_ANNOTATION.findall(record.tobytes().decode()) for record in np.hstack(channels)]
    marks = [
        (float(onset), float(duration or 0), text.partition("@@")[0])
        for record in records
        for onset, duration, texts in record
        for text in filter(None, texts.split("\x14"))
    ]
    onsets = [float(record[0][0]) for record in records]
    spans = np.add.outer(onsets, [0, (n_stored - 1) / raw.info["sfreq"]])
    starts = np.arange(len(records)) * n_stored
    return clocked_raw(RawSignal(raw), raw.info, path, starts, spans, marks)


def _at_one_rate(
    path: Path, raw: mne.io.BaseRaw, counts: list[int], modality: str | None
) -> mne.io.BaseRaw:
    """Read each channel at its own rate, and resample only those that differ from the main one.

    MNE raises all to the fastest rate, and does so rightly only when it reads the whole file.
    """
    names, types = raw.ch_names, raw.get_channel_types()
    wanted = [n for n, name in zip(counts, names, strict=True) if not is_auxiliary(name)]
    tally = Counter(wanted if wanted and modality != "emg" else counts)
    main = max(tally, key=lambda count: (count * tally[count], count))
    unique = {} if path.suffix.lower() == ".gdf" else {"exclude_after_unique": True}
    groups = {}
    for count in {*counts}:
        include = [name for name, n in zip(names, counts, strict=True) if n == count]
        groups[count] = mne.io.read_raw(path, include=include, **unique)
    sfreq = groups[main].info["sfreq"]
    for row, count in enumerate(counts):
        if types[row] != "stim" and count < min(main, _SLOWEST_EEG * main / sfreq):
            types[row] = "misc"
    kinds = ["stim" if is_trigger(n) else kind for n, kind in zip(names, types, strict=True)]
    signal = _Mixed(groups, [*zip(counts, names, kinds, strict=True)], main)
    info = mne.create_info(names, sfreq, types).set_meas_date(raw.info["meas_date"])
    return SignalRaw(signal, info, path).set_annotations(raw.annotations)


class _Mixed(Signal):
    """``channels``, each (samples per record, name, type), at ``main`` samples per record."""

    def __init__(self, groups: dict[int, Any], channels: list[Any], main: int) -> None:
        self.groups, self.channels, self.main = groups, channels, main
        self.n_chans, self.n_times = len(channels), int(groups[main].n_times)

    def pick(self, rows: Sequence[int]) -> Signal:
        return _Mixed(self.groups, [self.channels[row] for row in rows], self.main)

    def _read(self, start: int, stop: int) -> Floats:
        from scipy.signal import resample_poly  # slow to import

        block = np.empty((self.n_chans, stop - start), np.float32)
        alike = grouped(range(self.n_chans), lambda row: self.channels[row][::2])
        for (count, kind), rows in alike.items():
            names, raw = [self.channels[row][1] for row in rows], self.groups[count]
            up, down = Fraction(self.main, count).as_integer_ratio()
            first, last = max(0, start // up - 11), stop // up + 12  # the filter reaches 10
            data = raw.get_data(names, first * down, min(last * down, raw.n_times))
            if kind == "stim":  # codes are held, and the shortest pulse survives
                firsts = np.arange(data.shape[1] * up // down) * down // up
                data = np.maximum.reduceat(data, firsts, axis=1)
            else:
                data = resample_poly(data, up, down, 1, ("kaiser", 10), "edge")
            block[rows] = data[:, start - first * up : stop - first * up]
        return block
