"""EEG and MEG through MNE: continuous recordings and epochs.

Without an events table, annotations that are not codes or bookkeeping become words. The prefixes
``word/``, ``sentence/`` and ``key/`` name a kind, and BrainVision's ``Comment/`` is dropped. An
EEGLAB epoch is named by its event at time zero. A MaxShield file opens with a note.
"""

import re
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import mne
import numpy as np
import pandas as pd

from neurolingua.neurodata.errors import InputError, name_some, reading
from neurolingua.neurodata.formats.events import are_bad_marks
from neurolingua.neurodata.formats.raws import BREAK, PAUSE
from neurolingua.neurodata.formats.vendors import are_joins, find_joins, read_any
from neurolingua.neurodata.recordings.channels import (
    MODALITIES,
    choose_channels,
    drop_auxiliary,
    pick_channels,
)
from neurolingua.neurodata.recordings.corrected import Corrected, Regressed, project
from neurolingua.neurodata.recordings.events import KINDS, make_events
from neurolingua.neurodata.recordings.recording import Recording
from neurolingua.neurodata.recordings.signals import ArraySignal, RawSignal, Signal

ACQUISITION_MARKS = (BREAK, PAUSE)  # how `load` marks joins and pauses, in any format
_WORD_COLUMNS = ("word", "text")
# Annotations that are triggers or bookkeeping, and so not words.
_NOT_A_WORD = re.compile(
    r"\W*|-?[\d.]+|([srt]|din?)\s*\d+|edge[_ ].*|key(pad|board) response \d+|(\{|<\?xml)(?s:.*)"
    r"|(stimulus|response|syncstatus|optic|event|time 0|scanner|toggle|interval)/.*"
    r"|amplifier (dis|re)connected|.*(acticap|controlbox|buffer overflow).*",
    re.IGNORECASE,
)
_MAXSHIELD = (
    "It was recorded with MaxShield, which distorts the signal until MaxFilter has run. "
    "Apply that, or mne.preprocessing.maxwell_filter."
)
_TRUNCATED = re.compile("does not match the file size|Invalid tag|truncated")


def load(
    path: Path, part: str = "", modality: str | None = None
) -> tuple[mne.io.BaseRaw | mne.BaseEpochs, bool]:
    """Open a file, or the ``part`` that follows ``#`` in its name, and say if it is cut short."""
    with reading(path, "a recording"), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with mne.use_log_level("warning"):
            if isinstance(opened := read_any(path, part, modality), mne.io.BaseRaw):
                onsets = find_joins(opened) / opened.info["sfreq"] + opened.first_time
                opened.annotations.append(onsets, 0, BREAK)
    is_truncated = any(_TRUNCATED.search(str(warning.message)) for warning in caught)
    return opened, is_truncated or (path.suffix.lower() == ".vhdr" and _ends_in_mid_sample(opened))


def _ends_in_mid_sample(raw: mne.io.BaseRaw) -> bool:
    """BrainVision headers give no length, but a whole binary file has whole samples."""
    size = raw.filenames[0].stat().st_size
    n_bytes = {"short": 2, "int": 4, "single": 4}.get(raw.orig_format, 1)
    per_sample = n_bytes * len(raw.ch_names)
    return 0 < size - per_sample * raw.n_times < per_sample


def read_file(
    path: Path, modality: str | None = None, words: str | None = None, part: str = ""
) -> Recording:
    """Read what `load` opens, with all of its channels unless ``modality`` is given."""
    opened, is_truncated = load(path, part, modality)
    origin = f"{path.resolve()}#{part}".removesuffix("#")
    recording = replace(from_mne(opened, modality, str(path), words), origin=origin)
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
    signal, notes = _corrected(signal, source.info)
    positions = np.array([channel["loc"][:3] for channel in source.info["chs"]])
    positions[~positions.any(axis=1)] = np.nan  # zeros stand for unknown in older files
    types = tuple(source.get_channel_types())
    recording = Recording(
        name,
        signal,
        source.info["sfreq"],
        channels=tuple(source.ch_names),
        channel_types=types,
        positions=None if np.isnan(positions).all() else positions,
        bad_channels=tuple(source.info["bads"]),
        notes=notes,
        **fields,
    )
    if modality == "emg":  # many formats type every channel as EEG
        rows = np.flatnonzero(np.equal(types, "emg" if "emg" in types else "eeg")).tolist()
        return replace(pick_channels(recording, rows), modality="emg", channel_types=None)
    if modality == "spikes":  # for which MNE has no type
        rows = np.flatnonzero(np.isin(types, ["misc", *MODALITIES])).tolist()
        return replace(pick_channels(recording, rows), modality="spikes", channel_types=None)
    kinds = {*types} & MODALITIES.keys()
    if (modality, kinds) in (("ieeg", {"eeg"}), ("eeg", {"ecog"})):  # EDF and NWB do not say which
        swap = {"eeg": "ecog", "ecog": "eeg"}
        recording = replace(recording, channel_types=tuple(swap.get(k, k) for k in types))
    return choose_channels(drop_auxiliary(recording), modality) if modality else recording


def _corrected(signal: Signal, info: mne.Info) -> tuple[Signal, tuple[str, ...]]:
    """Apply the stored projectors and CTF's third-order compensation; say what is left to do."""
    notes = [_MAXSHIELD] if info.get("maxshield") else []
    compensated = signal
    if info["comps"] and info.compensation_grade not in (None, 3):
        identity = np.eye(signal.n_chans)
        probe = mne.io.RawArray(identity.copy(), info.copy(), verbose="error")
        try:
            change = identity - probe.apply_gradient_compensation(3, verbose="error").get_data()
            inputs = change.any(axis=0)
            compensated = Regressed(signal, change[:, inputs], identity[:, inputs])
        except (RuntimeError, ValueError) as error:
            notes.append(f"Its compensation stays at grade {info.compensation_grade}: {error}")
    if (projectors := pending_projectors(info)).any() or compensated is not signal:
        signal = Corrected(project(compensated, projectors), signal, compensated, projectors)
    return signal, tuple(notes)


def pending_projectors(info: mne.Info) -> np.ndarray:
    """Return ``(n_chans, n_projectors)``, 0 on bad channels; none if all have been applied."""
    is_pending = not all(projector["active"] for projector in info["projs"])
    columns = [
        [weights.get(name, 0) * (name not in info["bads"]) for name in info.ch_names]
        for projector in info["projs"] * is_pending
        for vector in projector["data"]["data"]
        if (weights := dict(zip(projector["data"]["col_names"], vector, strict=True)))
    ]
    vectors = np.array(columns, float).reshape(-1, info["nchan"]).T
    return vectors / np.linalg.norm(vectors, axis=0).clip(1e-30)


def annotation_onsets(raw: mne.io.BaseRaw) -> np.ndarray:
    """Return seconds from the first stored sample; MNE counts from the start of acquisition."""
    return raw.annotations.onset - raw.first_time


def _annotations(raw: mne.io.BaseRaw) -> dict[str, Any]:
    # An export to BrainVision makes each annotation a comment.
    texts = [text.removeprefix("Comment/") for text in raw.annotations.description]
    durations = raw.annotations.duration.tolist()
    is_bad, is_join = are_bad_marks(texts, durations), are_joins(raw)
    words, bad_spans = [], [(join, join) for join in (find_joins(raw) / raw.info["sfreq"]).tolist()]
    for row, onset in enumerate(annotation_onsets(raw).tolist()):
        duration, text = durations[row], texts[row]
        kind, _, rest = text.partition("/")
        if is_join[row]:
            continue  # the duration of EEGLAB's boundary is that of what was cut out
        if kind in KINDS and rest:
            words.append((onset, duration, rest, kind))
        elif is_bad[row]:
            bad_spans.append((onset, onset + duration))
        elif not _NOT_A_WORD.fullmatch(text):
            words.append((onset, duration, text, "word"))
    return {"events": make_events(words), "bad_spans": tuple(sorted(bad_spans))}


def _epoch_words(epochs: mne.BaseEpochs, column: str | None) -> pd.DataFrame:
    """Return an event at time zero of each epoch, named by its metadata or else its condition."""
    columns = {} if epochs.metadata is None else {str(c).lower(): c for c in epochs.metadata}
    wanted = [column.lower()] if column else _WORD_COLUMNS
    found = [columns[name] for name in wanted if name in columns]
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
