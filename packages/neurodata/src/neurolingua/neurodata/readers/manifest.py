"""The manifest: a table with one row per recording, or per trial of a longer one."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from neurolingua.neurodata.audio import audio_duration, is_audio
from neurolingua.neurodata.channels import read_channel_names
from neurolingua.neurodata.errors import InputError, name_some
from neurolingua.neurodata.events import read_events
from neurolingua.neurodata.formats import companions, open_recording
from neurolingua.neurodata.listing import Listing
from neurolingua.neurodata.recording import Part, Recording, Sound
from neurolingua.neurodata.signals import NpySignal
from neurolingua.neurodata.tables import Row, read_table

MAX_OVERRUN = 1.0  # s by which features may outlast their recording
MAX_FEATURES = 256

_FILE_COLUMNS = ("recording", "channels", "mask", "stimulus", "events")
_LABEL_COLUMNS = (
    "subject",
    "session",
    "sfreq",
    "tr",
    "modality",
    "montage",
    "word_column",
    "split",
)
_SPLITS: dict[str, Part] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    "test": "test",
}

Triggers = Callable[[Path], list[tuple[float, str]]]


def find(path: Path) -> Iterator[Listing]:
    """List the rows of the manifest at ``path``, or of the ``manifest.csv`` in that folder."""
    if path.is_dir():
        if len(found := list(path.glob("manifest.[ct]sv"))) != 1:
            raise InputError(
                f"{path} is not a BIDS root, and has no single manifest.csv or manifest.tsv. "
                "Name the manifest, or the reader of its data set."
            )
        path = found[0]
    trials_of: dict[Path, list[_Trial]] = defaultdict(list)
    triggers = cache(_read_triggers)  # a file's rows share one pass over its trigger channel
    for row in read_table(path, required=("recording", "subject")):
        files = _files(row)
        siblings = trials_of[files["recording"].resolve()]
        siblings.append(_Trial(row, files, siblings, triggers))
    trials = [trial for siblings in trials_of.values() for trial in siblings]
    for siblings in trials_of.values():
        lines: dict[float, int] = {}
        for trial in (trial for trial in siblings if not trial.trigger):
            if (line := lines.setdefault(trial.onset, trial.row.line)) != trial.row.line:
                raise trial.row.error(f"the recording and onset repeat line {line}. Remove one.")
    for trial in sorted(trials, key=lambda trial: trial.row.line):
        row, files = trial.row, trial.files
        details = {
            column: row.cells.get(column, "").strip() for column in (*_LABEL_COLUMNS, *files)
        }
        details["trials"] = repr([(t.trigger, t.onset) for t in trial.siblings])
        paths = (*companions(files["recording"]), *files.values())
        yield Listing(trial.name, row.text("subject"), trial.read, paths, details)


@dataclass(frozen=True, eq=False)
class _Trial:
    """One row, with all rows that name the same recording."""

    row: Row
    files: dict[str, Path]
    siblings: list["_Trial"]
    triggers: Triggers

    @property
    def trigger(self) -> str | None:
        if (text := self.row.optional("trigger")) is None:
            return None
        from neurolingua.neurodata.formats.triggers import trigger_key  # it imports MNE

        return trigger_key(text)

    @property
    def onset(self) -> float:
        return self.row.number("onset") or 0.0

    @property
    def name(self) -> str:
        name = self.row.text("recording")
        if self.trigger:
            name += f", trigger {self.trigger} no. {self._with_same_trigger().index(self) + 1}"
        return name + (f" at {self.onset:g} s" if self.onset else "")

    def read(self) -> Recording:
        """Return the trial, with the line number in any error."""
        row = self.row
        if (split := row.optional("split")) and split.lower() not in _SPLITS:
            raise row.error(f"split must be train, val or test; got '{split}'.")
        sfreq, tr = row.number("sfreq"), row.number("tr")
        if tr is not None and not 0 < tr < 100:
            raise row.error(f"tr must be in seconds, got {tr:g}.")
        try:
            names = self.files.get("channels")
            recording = open_recording(
                self.files["recording"],
                1 / tr if tr else sfreq,
                names and read_channel_names(names),
                modality=(row.optional("modality") or "").lower() or None,
                montage=row.optional("montage"),
                mask=self.files.get("mask"),
                word_column=row.optional("word_column"),
                name=self.name,
                subject=row.text("subject"),
                session=row.optional("session") or "",
                split=_SPLITS[split.lower()] if split else None,
                origin=str(self.files["recording"].resolve()),
            )
            recording = self._cut(recording)
            if "events" in self.files:
                recording = replace(recording, events=read_events(self.files["events"]))
        except InputError as error:
            raise row.error(str(error)) from error
        return recording

    def _with_same_trigger(self) -> list["_Trial"]:
        return [trial for trial in self.siblings if trial.trigger == self.trigger]

    def _start(self) -> float:
        """Return the second at which the trial starts."""
        if not self.trigger:
            return self.onset
        path, rows = self.files["recording"], self._with_same_trigger()
        times = [time for time, key in self.triggers(path) if key == self.trigger]
        if len(times) < len(rows):
            counts = Counter(key for _, key in self.triggers(path))
            found = name_some([f"{key} ({count}x)" for key, count in counts.items()], limit=12)
            raise InputError(
                f"{len(rows)} rows count from trigger {self.trigger}, which {path} has "
                f"{len(times)} times. It has: {found or 'no triggers'}."
            )
        return times[rows.index(self)] + self.onset

    def _cut(self, recording: Recording) -> Recording:
        """Keep the stretch from the start to the stimulus's end, or else to the next trial."""
        start, stimulus = self._start(), self.files.get("stimulus")
        if recording.epoch_length and (start or stimulus):
            raise InputError("epochs are trials already. Leave stimulus, onset and trigger empty.")
        if self.trigger:
            times = self.triggers(self.files["recording"])
            n_found = sum(key == self.trigger for _, key in times)
            if n_found > (n_rows := len(self._with_same_trigger())):
                note = (
                    f"Trigger {self.trigger} occurs {n_found} times; the first {n_rows} are used."
                )
                recording = recording.with_note(note)
        if stimulus is None:
            later = [other for trial in self.siblings if (other := trial._start()) > start]
            return (
                recording.crop(start, min(later, default=math.inf)) if start or later else recording
            )
        if not is_audio(stimulus):
            return _with_features(recording, stimulus, start)
        trial = recording.crop(start, start + audio_duration(stimulus))
        return replace(trial, sounds=(Sound(stimulus, 0.0),))


def _files(row: Row) -> dict[str, Path]:
    files = {}
    for column in _FILE_COLUMNS:
        if name := row.text(column) if column == "recording" else row.optional(column):
            path = row.path.parent / Path(name.replace("\\", "/")).expanduser()
            if path.is_symlink() and not path.exists():
                raise row.error(f"{column} {path} is a link to a missing file. Fetch it.")
            if not path.exists():
                raise row.error(
                    f"{column} {path} does not exist. Paths are relative to the manifest."
                )
            files[column] = path
    return files


def _read_triggers(path: Path) -> list[tuple[float, str]]:
    from neurolingua.neurodata.formats import meeg, triggers

    return triggers.read_triggers(meeg.load(path)[0])


def _with_features(recording: Recording, path: Path, start: float) -> Recording:
    """Cut the trial of a stimulus that is given as features, at the recording's rate."""
    if path.suffix.lower() != ".npy":
        raise InputError(f"the stimulus {path} must be audio, or a .npy file of features.")
    features, sfreq = NpySignal(path), recording.sfreq
    if features.n_chans > min(MAX_FEATURES, features.n_times):
        raise InputError(
            f"{path} has {features.n_chans} rows and {features.n_times} columns. "
            "Transpose it to features by times."
        )
    end = start + features.n_times / sfreq
    # Unlike audio, features that are too long may well be at another rate.
    if start < 0 or end > recording.duration + MAX_OVERRUN:
        raise InputError(
            f"the stimulus lasts from {start:g} to {end:g} s, but the recording from 0 to "
            f"{recording.duration:g} s. Check the onset, that features are at the recording's "
            f"{sfreq:g} Hz, and that the recording is channels by times."
        )
    trial = recording.crop(start, end)
    return replace(trial, stimulus=features.crop(0, trial.signal.n_times))
