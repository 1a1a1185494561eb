"""The manifest: a table with one row per recording, or per trial of a longer one."""

import hashlib
import math
import os
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any
from unicodedata import normalize

import pandas as pd

from neurolingua.neurodata.audio import audio_duration, is_audio
from neurolingua.neurodata.channels import read_channel_names
from neurolingua.neurodata.errors import InputError, name_some
from neurolingua.neurodata.events import BAD_MARK, read_events
from neurolingua.neurodata.formats import companions, open_recording
from neurolingua.neurodata.formats.features import read_features, with_features
from neurolingua.neurodata.formats.triggers import read_triggers, trigger_key
from neurolingua.neurodata.listing import Listing
from neurolingua.neurodata.recording import Part, Recording, Sound
from neurolingua.neurodata.tables import Row, read_table

_FILE_COLUMNS = ("recording", "channels", "mask", "stimulus", "events")
_SPLITS: dict[str, Part] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    "test": "test",
}


@dataclass(frozen=True)
class _Start:
    """``onset`` seconds after an occurrence (from 0) of a trigger, or after the first sample."""

    trigger: str | None
    occurrence: int
    onset: float

    def __str__(self) -> str:
        trigger = f", trigger {self.trigger} no. {self.occurrence + 1}" if self.trigger else ""
        return trigger + (f" at {self.onset:g} s" if self.onset else "")


class _Trials:
    """The starts of all rows that name one recording, which share a pass over its triggers."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.lines: dict[_Start, int] = {}
        self.n_rows: Counter[str | None] = Counter()

    def add(self, row: Row) -> _Start:
        trigger = (text := row.optional("trigger")) and trigger_key(text)
        start = _Start(trigger, self.n_rows[trigger] if trigger else 0, row.number("onset") or 0.0)
        if (line := self.lines.setdefault(start, row.line)) != row.line:
            raise row.error(f"the recording and onset repeat line {line}. Remove one.")
        self.n_rows[trigger] += 1
        return start

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(repr(list(self.lines)).encode()).hexdigest()

    @cached_property
    def triggers(self) -> dict[str, list[float]]:
        times = defaultdict(list)
        for time, key in read_triggers(self.path):
            times[key].append(time)
        return dict(times)

    @cached_property
    def times(self) -> list[float]:
        """The second at which each trial starts, in order, and then infinity."""
        return [*sorted(map(self.seconds, self.lines)), math.inf]

    def seconds(self, start: _Start) -> float:
        if not start.trigger:
            return start.onset
        if len(times := self.triggers.get(start.trigger, [])) < self.n_rows[start.trigger]:
            found = name_some([f"{key} ({len(at)}x)" for key, at in self.triggers.items()], 12)
            raise InputError(
                f"{self.n_rows[start.trigger]} rows count from trigger {start.trigger}, which "
                f"{self.path} has {len(times)} times. It has: {found or 'no triggers'}."
            )
        if len(times) > self.n_rows[start.trigger] and times[0] == 0:
            raise InputError(
                f"trigger {start.trigger} is already on when {self.path} starts, and occurs more "
                "often than rows name it. Give the onsets in seconds instead."
            )
        return times[start.occurrence] + start.onset


def find(path: Path) -> Iterator[Listing]:
    """List the rows of the manifest at ``path``, or of the ``manifest.csv`` in that folder."""
    if path.is_dir():
        if len(found := list(path.glob("manifest.[ct]sv"))) != 1:
            raise InputError(
                f"{path} is not a BIDS root, and has no single manifest.csv or manifest.tsv. "
                "Name the manifest, or the reader of its data set."
            )
        path = found[0]
    trials_of: dict[str, _Trials] = {}
    placed = []
    rows = read_table(path, required=("recording", "subject"))
    _check_columns(path, {column for row in rows for column in row.cells})
    for row in rows:
        files = _files(row)
        if (origin := os.path.realpath(files["recording"])) not in trials_of:
            trials_of[origin] = _Trials(files["recording"])
        trials = trials_of[origin]
        placed.append((row, files, trials, trials.add(row)))
    for row, files, trials, start in placed:
        yield Listing(
            name=f"{row.text('recording')}{start}",
            subject=_subject(row),
            read=partial(_read, row, files, trials, start),
            files=(*companions(files["recording"]), *files.values()),
            details={"cells": row.cells, "trials": trials.digest},
        )


def _check_columns(path: Path, columns: set[str]) -> None:
    """Refuse a column that is nearly one of ours; ignoring it would misplace every trial."""
    absent = [name for name in (*_FILE_COLUMNS, "onset", "trigger", "split") if name not in columns]
    for column in sorted(columns):
        if meant := get_close_matches(column.partition("(")[0].strip(), absent, 1, cutoff=0.8):
            raise InputError(f"{path} has a column '{column}'. Call it '{meant[0]}', or remove it.")


def _subject(row: Row) -> str:
    return normalize("NFC", row.text("subject"))  # names that look equal are one person


def _files(row: Row) -> dict[str, Path]:
    files = {}
    for column in _FILE_COLUMNS:
        if name := row.text(column) if column == "recording" else row.optional(column):
            files[column] = _locate(row, column, name)
    return files


def _locate(row: Row, column: str, name: str) -> Path:
    # macOS stores an accent apart from its letter, and finds a name in either form.
    for spelling in name, normalize("NFC", name), normalize("NFD", name):
        path = row.path.parent / Path(spelling.replace("\\", "/")).expanduser()
        if path.exists():
            return path
        if path.is_symlink():
            raise row.error(f"{column} {path} is a link to a missing file. Fetch it.")
    raise row.error(
        f"{column} {row.path.parent / name} does not exist. Paths are relative to the manifest."
    )


def _read(row: Row, files: dict[str, Path], trials: _Trials, start: _Start) -> Recording:
    if (split := row.optional("split")) and split.lower() not in _SPLITS:
        raise row.error(f"split must be train, val or test; got '{split}'.")
    sfreq, tr, feature_sfreq = map(row.number, ("sfreq", "tr", "stimulus_sfreq"))
    if tr is not None and not 0 < tr < 100:
        raise row.error(f"tr must be in seconds, got {tr:g}.")
    try:
        opener = _open_once if len(trials.lines) > 1 else _open
        whole = opener(
            trials,
            1 / tr if tr else sfreq,
            read_channel_names(files["channels"]) if "channels" in files else None,
            modality=(row.optional("modality") or "").lower() or None,
            montage=row.optional("montage"),
            mask=files.get("mask"),
            word_column=row.optional("word_column"),
        )
        recording = replace(
            whole,
            name=f"{row.text('recording')}{start}",
            subject=_subject(row),
            session=row.optional("session") or "",
            split=_SPLITS[split.lower()] if split else None,
            origin=str(files["recording"].resolve()),
        )
        recording = _cut(recording, trials, start, files.get("stimulus"), feature_sfreq)
        if "events" in files:
            events = read_events(files["events"], row.optional("tier"))
            if recording.modality == "fmri":  # the trial starts on a volume, up to a second off
                events["onset"] += trials.seconds(start) - recording.offset
            recording = _with_events(recording, events)
    except InputError as error:
        raise row.error(str(error)) from error
    return recording


def _open(trials: _Trials, *arguments: Any, **options: Any) -> Recording:
    return open_recording(trials.path, *arguments, **options)


_open_once = lru_cache(maxsize=1)(_open)  # a file's trials mostly follow one another


def _cut(
    recording: Recording,
    trials: _Trials,
    start: _Start,
    stimulus: Path | None,
    feature_sfreq: float | None,
) -> Recording:
    """Keep the stretch from ``start`` to the stimulus's end, or else to the next trial."""
    is_whole = not (start.trigger or start.onset) and len(trials.lines) == 1
    if recording.epoch_length and (stimulus or not is_whole):
        raise InputError("epochs are trials already. Leave stimulus, onset and trigger empty.")
    tmin = trials.seconds(start)
    if start.trigger and not start.occurrence:
        n_found, n_rows = len(trials.triggers[start.trigger]), trials.n_rows[start.trigger]
        if n_found > n_rows:
            note = f"Trigger {start.trigger} occurs {n_found} times; the first {n_rows} are used."
            recording = recording.with_note(note)
    if stimulus is None:
        tmax = trials.times[bisect_right(trials.times, tmin)]
        return recording if is_whole else recording.crop(tmin, tmax)
    if is_audio(stimulus):
        trial = recording.crop(tmin, tmin + audio_duration(stimulus))
        return replace(trial, sounds=(Sound(stimulus, 0.0),))
    return with_features(
        recording, read_features(stimulus, recording, feature_sfreq, len(trials.lines)), tmin
    )


def _with_events(recording: Recording, events: pd.DataFrame) -> Recording:
    is_bad = events["text"].map(lambda text: bool(BAD_MARK.fullmatch(text))).astype(bool)
    bad = events[is_bad]
    spans = zip(bad["onset"], bad["onset"] + bad["duration"], strict=True)
    kept = events[~is_bad].reset_index(drop=True)
    return replace(recording, events=kept, bad_spans=(*recording.bad_spans, *spans))
