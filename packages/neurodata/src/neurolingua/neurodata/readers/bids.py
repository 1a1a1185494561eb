"""BIDS roots: EEG, MEG and iEEG through mne-bids, and fMRI runs.

Listing looks only at file names and events, so a warm cache never imports MNE.
"""

import ast
import json
import re
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from neurolingua.neurodata.audio import audio_duration, is_audio
from neurolingua.neurodata.errors import InputError, name_some, reading
from neurolingua.neurodata.events import BAD_MARK, KINDS, make_events
from neurolingua.neurodata.formats import fmri, open_recording
from neurolingua.neurodata.listing import Listing, Skipped
from neurolingua.neurodata.recording import Recording, Sound
from neurolingua.neurodata.tables import Row, read_table, read_text

SIMULATOR = "neurolingua simulator"  # its name under GeneratedBy, in dataset_description.json

_SUFFIXES = {"eeg": "eeg", "meg": "meg", "ieeg": "ieeg", "func": "bold"}  # by folder
_FORMATS = ("vhdr", "edf", "bdf", "set", "fif", "ds", "con", "sqd", "mefd", "nii", "nii.gz")
_COMPANIONS = ("json", "eeg", "dat", "vmrk", "fdt", "mrk")
_SIDECARS = ("events", "channels", "electrodes", "coordsystem")
_METRES = {"m": 1.0, "cm": 1e-2, "mm": 1e-3}
_LONGEST_SPOKEN_WORD = 5.0  # s
_SLACK = 0.5  # s by which a stated time may be off before it means something

_BESIDE = re.compile(r"(response|button|keypress|fixation|cue|question|feedback)([\W_\d].*)?", re.I)
_CODE = re.compile(r"\W*|.*[\d_/].*|(EDGE )?boundary")
# Of the many warnings of MNE and mne-bids, those that say that something was lost.
_LOSS = re.compile("file size|Invalid tag|number of channels|missing in the raw|Skipping reading")


def find(root: Path) -> Iterator[Listing | Skipped]:
    """List the recordings in the ``sub-*`` folders of ``root``, except those of an empty room."""
    root = root.absolute()
    generators = _read_json(root / "dataset_description.json").get("GeneratedBy") or ()
    is_simulated = any(isinstance(g, dict) and g.get("Name") == SIMULATOR for g in generators)
    contents = cache(lambda folder: [_File.parse(path) for path in sorted(folder.iterdir())])
    for folder in sorted([*root.glob("sub-*/*/"), *root.glob("sub-*/ses-*/*/")]):
        for file in contents(folder) if folder.name in _SUFFIXES else ():
            if not file.is_recording:
                continue
            run = _Run(root, file, _related(root, file, contents), is_simulated)
            if reason := run.obstacle():
                yield Skipped(file.path.name, reason)
            else:
                yield Listing(file.path.name, file.entities["sub"], run.read, run.files())


@dataclass(frozen=True)
class _File:
    """A path, with the parts of its name: ``key-value_key-value_suffix.extension``."""

    path: Path
    entities: dict[str, str]
    suffix: str
    extension: str

    @classmethod
    def parse(cls, path: Path) -> "_File":
        stem, _, extension = path.name.partition(".")
        *pairs, suffix = stem.split("_")
        return cls(
            path, dict(pair.partition("-")[::2] for pair in pairs), suffix, extension.lower()
        )

    @property
    def is_recording(self) -> bool:
        """Whether this is the file by which a subject's recording is opened."""
        return (
            self.suffix == _SUFFIXES[self.path.parent.name]
            and self.extension not in _COMPANIONS
            and self.entities.get("sub", "emptyroom") != "emptyroom"
            and (self.suffix, self.entities.get("task")) != ("meg", "noise")
            and self.entities.get("acq") != "crosstalk"
            and self.entities.get("split", "1").lstrip("0") == "1"
        )


def _related(root: Path, file: _File, contents: Callable[[Path], list[_File]]) -> list[_File]:
    """Return a recording's parts and the sidecars that it inherits, the most specific last."""
    folders = [root / parent for parent in reversed(file.path.relative_to(root).parents)]
    return [
        other
        for folder in folders
        for other in sorted(contents(folder), key=lambda other: len(other.entities))
        if other.suffix in (file.suffix, *_SIDECARS)
        and all(
            key in ("split", "space") or file.entities.get(key) == value
            for key, value in other.entities.items()
        )
        # A file with fewer entities that is no sidecar belongs to another recording.
        and (other.extension in ("json", "tsv") or other.entities.keys() == file.entities.keys())
    ]


@dataclass(frozen=True)
class _Run:
    root: Path
    file: _File
    related: list[_File]
    is_simulated: bool

    def obstacle(self) -> str | None:
        """Return the reason to skip this recording, if there is one."""
        entities = self.file.entities
        if self.file.extension not in _FORMATS:
            return "its format cannot be read"
        if entities.get("part", "mag") != "mag" or entities.get("echo", "1").lstrip("0") != "1":
            return "of an fMRI run, only the magnitude of the first echo is read"
        for other in self.related:
            if not other.path.exists():
                ending = f"{other.suffix}.{other.extension}"
                return f"its {ending} is a link to a missing file; fetch it, as with datalad get"
        return None

    def files(self) -> tuple[Path, ...]:
        """Return all that the recording depends on. A missing sound joins once it is fetched."""
        rows = self._rows() if (self.root / "stimuli").is_dir() else []
        sounds = [path for path in _group_by_sound(rows, self.root) if path.exists()]
        paths = [other.path for other in self.related]
        return (*paths, self.root / "dataset_description.json", *sounds)

    def read(self) -> Recording:
        """Open the recording."""
        path, entities = self.file.path, self.file.entities
        about: dict[str, Any] = {}
        for sidecar in self._sidecars(self.file.suffix, "json"):
            about |= _read_json(sidecar)
        rows = self._rows()  # first, as our messages about a table are clearer than mne-bids's
        recording = self._read_bold(about) if self.file.suffix == "bold" else self._read_raw(about)
        if tables := self._sidecars("events", "tsv"):
            recording = _with_events(recording, tables[-1], rows, self.root)
        return replace(
            recording,
            name=path.name,
            subject=entities["sub"],
            session=entities.get("ses", ""),
            origin=str(path.resolve()),
            simulated=self.is_simulated,
        )

    def _sidecars(self, suffix: str, extension: str) -> list[Path]:
        return [f.path for f in self.related if (f.suffix, f.extension) == (suffix, extension)]

    def _rows(self) -> list[Row]:
        tables = self._sidecars("events", "tsv")
        if not tables or "\n" not in read_text(tables[-1]).strip():  # as runs of rest often have
            return []
        return [_unpack(row) for row in read_table(tables[-1], required=("onset",))]

    def _read_bold(self, about: dict[str, Any]) -> Recording:
        tr = about.get("RepetitionTime")
        if not isinstance(tr, int | float) or not 0 < tr < 100:
            raise InputError(
                f"{self.file.path} needs RepetitionTime, in seconds, in a bold.json; got {tr}."
            )
        return fmri.read_nifti(self.file.path, sfreq=1 / tr)

    def _with_electrodes(self, recording: Recording) -> Recording:
        """Take the positions of one coordinate system; mne-bids takes none if there are several."""
        for table in reversed(self._sidecars("electrodes", "tsv")):
            system = table.with_name(table.name.replace("electrodes.tsv", "coordsystem.json"))
            about = _read_json(system) if system.exists() else {}
            unit = about.get("iEEGCoordinateUnits") or about.get("EEGCoordinateUnits")
            if metres := _METRES.get(str(unit)):
                rows = read_table(table, required=("name", "x", "y", "z"))
                places = {row.text("name"): [row.number(axis) for axis in "xyz"] for row in rows}
                found = [places.get(name, [None] * 3) for name in recording.channels or ()]
                if not np.isnan(positions := metres * np.array(found, dtype=float)).all():
                    return replace(recording, positions=positions)
        return recording

    def _read_raw(self, about: dict[str, Any]) -> Recording:
        import mne_bids

        path = self.file.path
        with reading(path, "a BIDS recording"), warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            located = mne_bids.get_bids_path_from_fname(path, check=False)
            raw = mne_bids.read_raw_bids(located.update(root=self.root), verbose="warning")
        if self._sidecars("events", "tsv"):  # mne-bids has made annotations of it, less carefully
            raw.annotations.delete(raw.annotations.description != "BAD_ACQ_SKIP")
        notes = tuple(str(w.message) for w in caught if _LOSS.search(str(w.message)))
        recording = open_recording(raw, name=path.name, notes=notes)
        if recording.positions is None:
            recording = self._with_electrodes(recording)
        stated = about.get("RecordingDuration")
        if isinstance(stated, int | float) and recording.duration < stated - 2 * _SLACK:
            return recording.with_note(
                f"The file is cut short; it has {recording.duration:g} s of {stated:g}."
            )
        return recording


def _read_json(path: Path) -> dict[str, Any]:
    with reading(path, "a JSON object"):
        return {**json.loads(read_text(path))}


def _unpack(row: Row) -> Row:
    """Turn a ``trial_type`` that is a Python dictionary, as in MEG-MASC, into cells."""
    if not (label := _label(row)).startswith("{'"):
        return row
    try:
        cells = {str(key).lower(): str(value) for key, value in ast.literal_eval(label).items()}
    except (ValueError, SyntaxError, TypeError, AttributeError) as error:
        raise row.error("trial_type is not a dictionary of plain values. Correct it.") from error
    return replace(row, cells=cells | row.cells | {"trial_type": cells.get("kind", "")})


def _label(row: Row) -> str:
    return row.cells.get("trial_type", "").strip()


def _span(row: Row) -> tuple[float, float]:
    """Return the onset and duration. BIDS, like us, counts from the first stored sample."""
    if (duration := row.number("duration") or 0.0) < 0:
        raise row.error(f"duration must not be negative, got {duration:g}.")
    return row.number("onset") or 0.0, duration


def _text(row: Row, *columns: str) -> str:
    """Return the first filled cell. Only n/a is a gap in BIDS, so null and a space are text."""
    return next((text for c in columns if (text := row.cells.get(c, "")) not in ("", "n/a")), "")


def _with_events(recording: Recording, table: Path, rows: list[Row], root: Path) -> Recording:
    timed = sorted((row for row in rows if row.number("onset") is not None), key=_span)
    notes = [] if rows else [f"{table.name} has no rows."]
    if n_dropped := len(rows) - len(timed):
        notes.append(f"{table.name}: dropped {n_dropped} of {len(rows)} rows without onset.")
    bad = [_span(row) for row in timed if BAD_MARK.fullmatch(_label(row))]
    timed = [row for row in timed if not BAD_MARK.fullmatch(_label(row))]
    texts = _read_texts(timed, notes)
    sounds = [
        sound
        for path, its_rows in _group_by_sound(timed, root).items()
        for sound in _presentations(path, its_rows, texts, notes)
    ]
    return replace(
        recording,
        events=make_events((*_span(row), *texts[row.line]) for row in timed if row.line in texts),
        bad_spans=tuple(sorted({*recording.bad_spans, *((at, at + length) for at, length in bad)})),
        sounds=tuple(sorted(sounds, key=lambda sound: sound.onset)),
        notes=(*recording.notes, *dict.fromkeys(notes)),
    )


def _read_texts(rows: list[Row], notes: list[str]) -> dict[int, tuple[str, str]]:
    """Return the text and kind of the rows that are language, by line.

    The most explicit convention that a table uses holds for all of it, so that a phoneme's row
    may repeat its word, and ``key`` may be a word.
    """
    if stated := {row.line: found for row in rows if (found := _stated_text(row))}:
        return stated
    if any("text" in row.cells or "word" in row.cells for row in rows):
        return {row.line: (text, "word") for row in rows if (text := _text(row, "text", "word"))}
    if 2 * sum(_label(row).lower() == "word" for row in rows) >= max(len(rows), 3):
        notes.append("Its events do not say which words were shown. Add a column 'text'.")
        return {}
    words = {
        row.line: (_label(row), "word")
        for row in rows
        if not _CODE.fullmatch(_label(row)) and not _is_playback(row)
    }
    codes = {_text(row, "trial_type") for row in rows if row.line not in words} - {""}
    if words and codes:
        notes.append(f"Its trial types are read as words, except {name_some(sorted(codes))}.")
    return words


def _is_playback(row: Row) -> bool:
    """Tell whether a row plays audio, and its trial type is no word spoken there."""
    is_generic = _label(row).lower() in ("sound", "audio", "speech", "story", "stimulus")
    return bool(_sound_name(row)) and (is_generic or _span(row)[1] > _LONGEST_SPOKEN_WORD)


def _stated_text(row: Row) -> tuple[str, str] | None:
    """Return the text and kind of a row that names its kind."""
    if (kind := (row.optional("kind") or "").lower()) in KINDS:
        has_column = kind in row.cells or "text" in row.cells
        text = _text(row, kind, "text") if has_column else _text(row, "trial_type")
    else:
        tag, _, tagged = row.cells.get("trial_type", "").partition("/")  # MNE's word/cat
        if (kind := tag.strip().lower()) not in KINDS:
            return None
        value = _text(row, "value")
        text = _text(row, kind, "text") or tagged or ("" if _CODE.fullmatch(value) else value)
    return (text, kind) if text else None


def _sound_name(row: Row) -> str | None:
    """Return the audio file that a row names, relative to ``stimuli``."""
    # MEG-MASC's column is "sound", and has lw1_0.0.wav for lw1_0.wav where the file starts.
    name = row.optional("stim_file") or row.cells.get("sound", "").replace(".0.wav", ".wav")
    if not name or not is_audio(Path(name)):
        return None
    return name.replace("\\", "/").removeprefix("stimuli/")


def _group_by_sound(rows: list[Row], root: Path) -> dict[Path, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        if name := _sound_name(row):
            groups[name].append(row)
    return {root / "stimuli" / name: group for name, group in groups.items()}


def _presentations(
    path: Path, rows: list[Row], texts: dict[int, tuple[str, str]], notes: list[str]
) -> Iterator[Sound]:
    """Yield a sound each time that ``path`` starts. Rows that fall within it, as words, do not."""
    if not path.exists():
        cause = "is a link to a missing file" if path.is_symlink() else "does not exist"
        notes.append(f"{path} {cause}, so that sound is left out. Fetch it.")
        return
    length = audio_duration(path)

    # Cues and responses often repeat their trial's stim_file, but do not start it.
    playing = {_label(row) for row in rows if abs(_span(row)[1] - length) < 0.1 * length}
    rows = (
        [row for row in rows if _label(row) in playing]
        or [row for row in rows if not _BESIDE.fullmatch(_label(row))]
        or rows
    )

    def starts_anew(row: Row, first: Row) -> bool:
        (onset, duration), start = _span(row), _span(first)[0]
        if _label(row) != _label(first):
            return onset > start + length + _SLACK  # a row may mark the end
        return onset > start and (duration > 0.9 * length or onset > start + length - 0.01)

    groups: list[list[Row]] = []
    for row in sorted(rows, key=lambda row: (_span(row)[0], row.line in texts, -_span(row)[1])):
        if not groups or starts_anew(row, groups[-1][0]):
            groups.append([])
        groups[-1].append(row)
    for first, *others in groups:
        onset, duration = _span(first)
        if first.line in texts and others and duration < 0.9 * length:
            notes.append(f"No row says when {path.name} starts; its first word is taken for that.")
        elif _LONGEST_SPOKEN_WORD < duration < length - 2 * _SLACK:
            notes.append(f"{path.name} lasts {length:g} s, but its row only {duration:g} s.")
        yield Sound(path, onset)
