"""EEG and MEG through MNE: continuous recordings and epochs."""

import re
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import mne
import numpy as np
import pandas as pd

from neurolingua.neurodata.channels import choose_channels, pick_channels
from neurolingua.neurodata.errors import InputError, reading
from neurolingua.neurodata.events import make_events
from neurolingua.neurodata.recording import Recording
from neurolingua.neurodata.signals import ArraySignal, RawSignal, Signal

_WORD_COLUMNS = ("word", "text", "target", "label")
# Annotations that are triggers or bookkeeping, and so not words.
_NOT_A_WORD = re.compile(
    r"\W*|[\d.]+|[srt]\s*\d+|boundary|(bad|edge)[_ ].*|(stimulus|response|comment|new segment"
    r"|syncstatus|optic|event)/.*",
    re.IGNORECASE,
)
_TRUNCATED = re.compile("does not match the file size|Invalid tag|truncated")


def load(path: Path) -> tuple[mne.io.BaseRaw | mne.BaseEpochs, bool]:
    """Open a file with MNE, and say whether MNE found it cut short."""
    name = path.name.lower().removesuffix(".gz")
    with reading(path, "a recording"), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with mne.use_log_level("warning"):
            if name.endswith(("-epo.fif", "_epo.fif")):
                opened = mne.read_epochs(path, proj=False)
            elif name.endswith(".fif"):
                opened = mne.io.read_raw_fif(path, allow_maxshield="yes")
            else:
                opened = _load_other(path)
    return opened, any(_TRUNCATED.search(str(warning.message)) for warning in caught)


def _load_other(path: Path) -> mne.io.BaseRaw | mne.BaseEpochs:
    try:
        return mne.io.read_raw(path)
    except TypeError:  # how MNE says that an EEGLAB file holds epochs
        if path.suffix.lower() != ".set":
            raise
        return mne.read_epochs_eeglab(path)


def read_file(path: Path, modality: str | None = None) -> Recording:
    """Read any file that MNE does, with all of its channels unless ``modality`` is given."""
    opened, is_truncated = load(path)
    recording = replace(from_mne(opened, modality, str(path)), origin=str(path.resolve()))
    if is_truncated:
        return recording.with_note(f"The file is cut short; it has {recording.duration:g} s.")
    return recording


def from_mne(source: Any, modality: str | None = None, name: str = "The recording") -> Recording:
    """Wrap an ``mne.io.Raw`` or ``mne.Epochs``. A Raw's samples are not read yet."""
    signal: Signal
    if isinstance(source, mne.io.BaseRaw):
        signal, fields = RawSignal(source), _annotations(source)
    elif isinstance(source, mne.BaseEpochs):
        data = source.get_data(copy=True, verbose="error").astype(np.float32)
        data[:, np.isin(source.ch_names, source.info["bads"])] = 0
        signal = ArraySignal(np.hstack(list(data)))
        fields = {"events": _epoch_words(source), "epoch_length": len(source.times)}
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
    return choose_channels(recording, modality) if modality else recording


def annotation_onsets(raw: mne.io.BaseRaw) -> np.ndarray:
    """Return seconds from the first stored sample; MNE counts from the start of acquisition."""
    return raw.annotations.onset - raw.first_time


def _annotations(raw: mne.io.BaseRaw) -> dict[str, Any]:
    marks = zip(
        annotation_onsets(raw), raw.annotations.duration, raw.annotations.description, strict=True
    )
    words, bad_spans = [], []
    for onset, duration, text in marks:
        # "bad" and "badge" are words; MNE's own marks are BAD, BAD_blink or bad_blink.
        if text.startswith("BAD") or text.lower().startswith(("bad_", "bad ")):
            bad_spans.append((float(onset), float(onset + duration)))
        elif not _NOT_A_WORD.fullmatch(text):
            words.append((onset, duration, str(text), "word"))
    return {"events": make_events(words), "bad_spans": tuple(bad_spans)}


def _epoch_words(epochs: mne.BaseEpochs) -> pd.DataFrame:
    """Return an event at time zero of each epoch, named by its metadata or else its condition."""
    columns = {} if epochs.metadata is None else {c.lower(): c for c in epochs.metadata}
    if column := next((columns[name] for name in _WORD_COLUMNS if name in columns), None):
        texts = epochs.metadata[column].tolist()
    else:
        names = {code: name for name, code in epochs.event_id.items()}
        texts = [names[code] for code in epochs.events[:, 2]]
    period = len(epochs.times) / epochs.info["sfreq"]
    return make_events(
        (index * period - epochs.tmin, 0.0, str(text), "word")
        for index, text in enumerate(texts)
        if not pd.isna(text)
    )
