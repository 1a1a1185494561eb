"""The manifest: a table with one row per recording, or per trial of a longer one."""

import hashlib
import os
from collections.abc import Iterator
from functools import lru_cache, partial
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd

from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.formats.confounds import with_confounds
from neurolingua.neurodata.formats.containers import split_member
from neurolingua.neurodata.formats.opening import companions, open_signal, with_bads, with_fields
from neurolingua.neurodata.formats.trials import Presentation, Start, Trials
from neurolingua.neurodata.io.tables import Row, check_columns, read_table
from neurolingua.neurodata.recordings.listing import Listing
from neurolingua.neurodata.recordings.recording import Recording

_FILES = ("recording", "channels", "mask", "confounds", "stimulus", "competitor", "events")
_LABELS = ("session", "split", "fold", "condition", "feature_names")
_SIGNAL = ("sfreq", "channels", "modality", "montage", "mask", "tr", "word_column", "confounds")
_PRESENTED = ("stimulus", "competitor", "stimulus_sfreq", "audio_channel", "events", "tier")
_PLACED = ("recording", "subject", "trigger", "end_trigger", "onset")
_COLUMNS = (*_PLACED, *_SIGNAL, *_PRESENTED, *_LABELS, "bads", "simulated")


def find(path: Path) -> Iterator[Listing]:
    """List the rows of the manifest at ``path``, or of the ``manifest.csv`` in that folder."""
    if path.is_dir():
        if len(found := [*path.glob("manifest.[ct]sv"), *path.glob("manifest.xlsx")]) != 1:
            raise InputError(
                f"{path} is not a BIDS root, and has no single manifest.csv, .tsv or .xlsx. "
                "Name the manifest, or the reader of its data set."
            )
        path = found[0]
    return _list(path, {})


def read_frame(frame: pd.DataFrame) -> list[Recording]:
    """Open the rows of a manifest in memory, whose cells may hold objects in place of files."""
    names: dict[int, str] = {}
    objects = {}

    def name(cell: Any) -> Any:
        if isinstance(cell, Path) or pd.api.types.is_scalar(cell):
            return cell
        key = names.setdefault(id(cell), f"{type(cell).__name__} {len(names) + 1}")
        are_names = isinstance(cell, pd.Index | np.ndarray) and cell.dtype.kind in "OUT"
        objects[key] = tuple(cell) if are_names or isinstance(cell, list) else cell
        return key

    named = {
        str(column): frame[column].map(name) for column in frame if str(column).lower() in _FILES
    }
    return [listing.read() for listing in _list(frame.assign(**named), objects)]


def _list(table: Path | pd.DataFrame, objects: dict[str, Any]) -> Iterator[Listing]:
    rows = read_table(table, required=("recording", "subject"))
    ignored = check_columns(rows, _COLUMNS)
    trials_of: dict[str, Trials] = {}
    lines: dict[tuple[str, str], int] = {}
    placed = []
    for row in rows:
        files = _files(row, objects)
        origin = row.text("recording")
        origin = origin if origin in objects else os.path.realpath(files["recording"])
        trials = trials_of.setdefault(origin, Trials(files["recording"]))
        onset = row.number("onset") or 0.0
        start = trials.add(row.optional("trigger"), onset, row.optional("end_trigger"))
        if (line := lines.setdefault((origin, f"{start}{onset}"), row.line)) != row.line:
            raise row.error(f"the recording and onset repeat line {line}. Remove one.")
        placed.append((row, files, trials, start))
    digests = {t: hashlib.sha256(repr(t.starts).encode()).hexdigest() for t in trials_of.values()}
    for row, files, trials, start in placed:
        paths = [file for file in files.values() if isinstance(file, Path)]
        yield Listing(
            name=f"{row.text('recording')}{start}",
            subject=_subject(row),
            read=partial(_read, row, files, trials, start, ignored),
            files=tuple(file for path in paths for file in companions(path)),
            details={"cells": row.cells, "ignored_columns": ignored, "trials": digests[trials]},
        )


def _subject(row: Row) -> str:
    return normalize("NFC", row.text("subject"))  # names that look equal are one person


def _files(row: Row, objects: dict[str, Any]) -> dict[str, Any]:
    files = {}
    for column in _FILES:
        if name := row.text(column) if column == "recording" else row.optional(column):
            files[column] = objects[name] if name in objects else _locate(row, column, name)
    return files


def _locate(row: Row, column: str, name: str) -> Path:
    # macOS stores an accent apart from its letter, and finds a name in either form.
    for spelling in name, normalize("NFC", name), normalize("NFD", name):
        try:
            path = row.path.parent / Path(spelling.replace("\\", "/")).expanduser()
            if (file := split_member(path)[0]).exists():
                return path
        except (OSError, RuntimeError) as error:  # too long, forbidden, or in no user's home
            raise row.error(f"{column} is no path that can be opened: {error!s:.200}") from error
        if file.is_symlink():
            raise row.error(f"{column} {path} is a link to a missing file. Fetch it.")
    raise row.error(
        f"{column} {row.path.parent / name} does not exist. Paths are relative to the manifest."
    )


def _read(
    row: Row, files: dict[str, Any], trials: Trials, start: Start, ignored: tuple[str, ...]
) -> Recording:
    cells: dict[str, Any] = {column: row.optional(column) for column in _COLUMNS}
    cells |= files | {column: row.number(column) for column in ("sfreq", "tr", "stimulus_sfreq")}
    options = {column: cells[column] for column in _SIGNAL}
    labels = {column: cells[column] for column in _LABELS}
    try:
        presented = Presentation(**{column: cells[column] for column in _PRESENTED})
        if len(trials.starts) > 1:  # a table in memory cannot be a cache's key
            whole = _open_once(trials, **options | {"confounds": None})
            whole = with_confounds(whole, options["confounds"])
        else:
            whole = open_signal(trials.source, presented, **options)
        labels |= {"name": f"{row.text('recording')}{start}", "subject": _subject(row)}
        labels["simulated"] = (cells["simulated"] or "no").lower() not in ("no", "false", "0")
        labels["origin"] = whole.origin or row.text("recording")
        whole = with_fields(with_bads(whole, cells["bads"]), ignored_columns=ignored, **labels)
        return trials.cut(whole, start, presented)
    except InputError as error:
        raise row.error(str(error)) from error


@lru_cache(maxsize=1)  # a file's trials mostly follow one another
def _open_once(trials: Trials, **options: Any) -> Recording:
    return open_signal(trials.source, None, **options)
