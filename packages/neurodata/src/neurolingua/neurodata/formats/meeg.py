"""EEG and MEG through MNE: continuous recordings and epochs."""

import re
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import mne
import numpy as np
import pandas as pd

from neurolingua.neurodata.channels import choose_channels, drop_auxiliary, pick_channels
from neurolingua.neurodata.errors import InputError, name_some, reading
from neurolingua.neurodata.events import make_events
from neurolingua.neurodata.recording import Recording
from neurolingua.neurodata.signals import ArraySignal, RawSignal, Signal

_WORD_COLUMNS = ("word", "text")
# Annotations that are triggers or bookkeeping, and so not words.
_NOT_A_WORD = re.compile(
    r"\W*|[\d.]+|[srt]\s*\d+|boundary|edge[_ ].*|(stimulus|response|comment|new segment"
    r"|syncstatus|optic|event)/.*",
    re.IGNORECASE,
)
_REJECTED = re.compile(r"bad([^a-z].*|seg.*)?", re.IGNORECASE)  # as in MNE, but for "badge"
_TRUNCATED = re.compile("does not match the file size|Invalid tag|truncated")


def load(path: Path) -> tuple[mne.io.BaseRaw | mne.BaseEpochs, bool]:
    """Open a file with MNE, and say whether it is cut short."""
    name = path.name.lower().removesuffix(".gz")
    if name.endswith((".eeg", ".vmrk")) and (header := path.with_suffix(".vhdr")).exists():
        raise InputError(f"{path} is part of a BrainVision recording. Name {header.name} instead.")
    with reading(path, "a recording"), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with mne.use_log_level("warning"):
            if name.endswith(("-epo.fif", "_epo.fif")):
                opened = mne.read_epochs(path, proj=False)
            elif name.endswith(".fif"):
                opened = mne.io.read_raw_fif(path, allow_maxshield="yes")
            else:
                opened = _load_other(path)
    is_truncated = any(_TRUNCATED.search(str(warning.message)) for warning in caught)
    return opened, is_truncated or (name.endswith(".vhdr") and _ends_in_mid_sample(opened))


def _ends_in_mid_sample(raw: mne.io.BaseRaw) -> bool:
    """BrainVision headers give no length, but a whole binary file has whole samples."""
    size = raw.filenames[0].stat().st_size
    n_bytes = {"short": 2, "int": 4, "single": 4}.get(raw.orig_format, 1)
    per_sample = n_bytes * len(raw.ch_names)
    return 0 < size - per_sample * raw.n_times < per_sample


def _load_other(path: Path) -> mne.io.BaseRaw | mne.BaseEpochs:
    try:
        return mne.io.read_raw(path)
    except TypeError:  # how MNE says that an EEGLAB file holds epochs
        if path.suffix.lower() != ".set":
            raise
        return mne.read_epochs_eeglab(path)


def read_file(path: Path, modality: str | None = None, words: str | None = None) -> Recording:
    """Read any file that MNE does, with all of its channels unless ``modality`` is given."""
    opened, is_truncated = load(path)
    recording = replace(from_mne(opened, modality, str(path), words), origin=str(path.resolve()))
    return note_truncation(recording) if is_truncated else recording


def note_truncation(recording: Recording) -> Recording:
    """Say that the recording's file ends early."""
    return recording.with_note(f"The file is cut short; it has {recording.duration:g} s.")


def from_mne(
    source: Any, modality: str | None = None, name: str = "The recording", words: str | None = None
) -> Recording:
    """Wrap an ``mne.io.Raw`` or ``mne.Epochs``. A Raw's samples are not read yet."""
    signal: Signal
    if isinstance(source, mne.io.BaseRaw):
        signal, fields = RawSignal(source), _annotations(source)
    elif isinstance(source, mne.BaseEpochs):
        data = source.get_data(copy=True, verbose="error").astype(np.float32)
        data[:, np.isin(source.ch_names, source.info["bads"])] = 0
        signal = ArraySignal(np.hstack(list(data)))
        fields = {"events": _epoch_words(source, words), "epoch_length": len(source.times)}
    else:
        raise InputError(
            f"Expected a path, an array, mne.io.Raw or mne.Epochs, got {type(source).__name__}."
        )
    positions = np.array([channel["loc"][:3] for channel in source.info["chs"]])
    positions[~positions.any(axis=1)] = np.nan  # zeros stand for unknown in older files
    recording = Recording(
        name,
        signal,
        source.info["sfreq"],
        channels=tuple(source.ch_names),
        channel_types=tuple(source.get_channel_types()),
        positions=None if np.isnan(positions).all() else positions,
        bad_channels=tuple(source.info["bads"]),
        **fields,
    )
    if modality == "emg":  # many formats type every channel as EEG
        types = np.array(recording.channel_types)
        rows = np.flatnonzero(types == ("emg" if "emg" in types else "eeg")).tolist()
        return replace(pick_channels(recording, rows), modality="emg", channel_types=None)
    return choose_channels(drop_auxiliary(recording), modality) if modality else recording


def annotation_onsets(raw: mne.io.BaseRaw) -> np.ndarray:
    """Return seconds from the first stored sample; MNE counts from the start of acquisition."""
    return raw.annotations.onset - raw.first_time


def _annotations(raw: mne.io.BaseRaw) -> dict[str, Any]:
    marks = zip(
        annotation_onsets(raw), raw.annotations.duration, raw.annotations.description, strict=True
    )
    words, bad_spans = [], []
    for onset, duration, text in marks:
        if _REJECTED.fullmatch(text):
            bad_spans.append((float(onset), float(onset + duration)))
        elif not _NOT_A_WORD.fullmatch(text):
            words.append((onset, duration, str(text), "word"))
    return {"events": make_events(words), "bad_spans": tuple(bad_spans)}


def _epoch_words(epochs: mne.BaseEpochs, column: str | None) -> pd.DataFrame:
    """Return an event at time zero of each epoch, named by its metadata or else its condition."""
    columns = {} if epochs.metadata is None else {c.lower(): c for c in epochs.metadata}
    found = [
        columns[name] for name in ([column.lower()] if column else _WORD_COLUMNS) if name in columns
    ]
    if column and not found:
        raise InputError(f"The epochs have no metadata '{column}', only: {', '.join(columns)}.")
    conditions = {code: name for name, code in epochs.event_id.items()}
    texts = epochs.metadata[found[0]] if found else [conditions[c] for c in epochs.events[:, 2]]
    period = len(epochs.times) / epochs.info["sfreq"]
    zero = np.clip(-epochs.tmin, 0, period - 1 / epochs.info["sfreq"])  # or the nearest sample
    events = make_events(
        (index * period + zero, 0.0, str(text), "word")
        for index, text in enumerate(texts)
        if not pd.isna(text)
    )
    if columns and not found:
        events.attrs["note"] = (
            f"Epochs are named by condition. For words, give one of {name_some(list(columns))} "
            "as the manifest's word_column."
        )
    return events
