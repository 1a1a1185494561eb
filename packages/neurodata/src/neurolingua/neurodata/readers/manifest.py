"""The manifest: a table with one row per recording, or per trial of a longer one."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from neurolingua.neurodata.channels import read_channel_names
from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.events import crop_events, read_events
from neurolingua.neurodata.formats import open_recordings
from neurolingua.neurodata.recording import Listing, Part, Recording
from neurolingua.neurodata.signals import NpySignal
from neurolingua.neurodata.tables import Row, read_table

VERSION = 1
MAX_OVERRUN = 1.0  # s by which a stimulus may outlast its recording
MAX_FEATURES = 256

_FILE_COLUMNS = ("recording", "channels", "stimulus", "events")
_COLUMNS = (*_FILE_COLUMNS, "subject", "session", "sfreq", "modality", "onset", "split")
_SPLITS: dict[str, Part] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    "test": "test",
}


def find(path: Path) -> Iterator[Listing]:
    """List the rows of the manifest at ``path``, or of the ``manifest.csv`` in that folder."""
    if path.is_dir():
        found = [p for name in ("manifest.csv", "manifest.tsv") if (p := path / name).exists()]
        if len(found) != 1:
            raise InputError(
                f"{path} is a folder without a single manifest.csv or manifest.tsv. Name the "
                "manifest, or the data set with --config or --data.reader."
            )
        path = found[0]
    lines: dict[tuple[Path, float], int] = {}
    for row in read_table(path, required=("recording", "subject")):
        row.text("recording")
        if row.optional("trigger"):
            raise row.error("triggers are not read. Give each trial's onset in seconds instead.")
        files = _files(row)
        trial = files["recording"].resolve(), row.number("onset") or 0.0
        if lines.setdefault(trial, row.line) != row.line:
            raise row.error(f"the recording and onset repeat line {lines[trial]}. Remove one.")
        cells = {column: row.cells.get(column, "").strip() for column in _COLUMNS}
        details = {"manifest": VERSION, **cells}
        yield Listing(row.text("subject"), partial(_read, row), _with_companions(files), details)


def _files(row: Row) -> dict[str, Path]:
    files = {}
    for column in _FILE_COLUMNS:
        if (name := row.optional(column)) is None and column != "recording":
            continue
        path = row.path.parent / Path((name or row.text(column)).replace("\\", "/")).expanduser()
        if not path.exists():
            raise row.error(f"{column} {path} does not exist. Paths are relative to the manifest.")
        files[column] = path
    return files


def _with_companions(files: dict[str, Path]) -> tuple[Path, ...]:
    """Add the files in which some formats keep the samples, beside their header."""
    header = files["recording"]
    companions = [header.with_suffix(suffix) for suffix in (".eeg", ".dat", ".fdt")]
    return (*files.values(), *(path for path in companions if path.exists()))


def _read(row: Row) -> Recording:
    files = _files(row)
    split = row.optional("split")
    if split and split.lower() not in _SPLITS:
        raise row.error(f"split must be train, val or test; got '{split}'.")
    sfreq, onset = row.number("sfreq"), row.number("onset") or 0.0
    try:
        channels = read_channel_names(files["channels"]) if "channels" in files else None
        recordings, are_epochs = open_recordings(files["recording"], sfreq, channels)
        if are_epochs:
            raise InputError(f"{files['recording']} holds epochs. List continuous recordings.")
        recording = replace(
            recordings[0],
            name=row.text("recording") + (f" at {onset:g} s" if onset else ""),
            subject=row.text("subject"),
            session=row.optional("session") or "",
            modality=(row.optional("modality") or recordings[0].modality).lower(),
            split=_SPLITS[split.lower()] if split else None,
            origin=str(files["recording"].resolve()),
        )
        if "events" in files:
            recording = replace(recording, events=read_events(files["events"]))
        return _cut_trial(recording, files["stimulus"], onset) if "stimulus" in files else recording
    except InputError as error:
        raise row.error(str(error)) from error


def _cut_trial(recording: Recording, stimulus_path: Path, onset: float) -> Recording:
    """Keep the stretch of ``recording`` during which the stimulus played."""
    if stimulus_path.suffix.lower() != ".npy":
        raise InputError(f"the stimulus {stimulus_path} must be a .npy file of features.")
    stimulus, sfreq = NpySignal(stimulus_path), recording.sfreq
    if stimulus.n_chans > min(MAX_FEATURES, stimulus.n_times):
        raise InputError(
            f"{stimulus_path} has {stimulus.n_chans} rows and {stimulus.n_times} columns. "
            "Transpose it to features by times."
        )
    start = round(onset * sfreq)
    n_times = min(stimulus.n_times, recording.signal.n_times - start)
    if start < 0 or n_times < max(2, stimulus.n_times - MAX_OVERRUN * sfreq):
        raise InputError(
            f"the stimulus lasts from {onset:g} to {onset + stimulus.n_times / sfreq:g} s, but "
            f"the recording from 0 to {recording.duration:g} s. Check the onset, that features "
            f"are at the recording's {sfreq:g} Hz, and that the recording is channels by times."
        )
    return replace(
        recording,
        signal=recording.signal.crop(start, start + n_times),
        stimulus=stimulus.crop(0, n_times),
        events=crop_events(recording.events, start / sfreq, (start + n_times) / sfreq),
        offset=start / sfreq,
    )
