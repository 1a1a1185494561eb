"""BIDS roots: runs of EEG, MEG, iEEG, EMG and fMRI, with the sidecars that they inherit.

mne-bids knows the formats. Its parser and searches are not used: they cut a label at a hyphen, miss
4D/BTi runs and fMRI runs with a ``dir`` or ``echo``, give a run without events those of another,
and take quadratic time.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain, combinations
from pathlib import Path
from typing import Any

import numpy as np

from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.formats import fmri
from neurolingua.neurodata.formats.confounds import with_confounds
from neurolingua.neurodata.formats.opening import Source, open_recording
from neurolingua.neurodata.io.tables import Row, read_json, read_table, read_text
from neurolingua.neurodata.readers import _fmriprep
from neurolingua.neurodata.readers._bids_channels import mark_channels, with_electrodes
from neurolingua.neurodata.readers._bids_events import SLACK, group_by_sound, unpack, with_events
from neurolingua.neurodata.recordings.listing import Listing, Skipped
from neurolingua.neurodata.recordings.recording import Recording
from neurolingua.neurodata.recordings.windows import grouped

SIMULATOR = "neurolingua simulator"  # its name under GeneratedBy, in dataset_description.json

_SUFFIXES = {"eeg": "eeg", "meg": "meg", "ieeg": "ieeg", "emg": "emg", "func": "bold"}  # by folder
_COMPANIONS = ("json", "tsv", "eeg", "dat", "vmrk", "fdt", "mrk")
_SIDECARS = ("events", "channels", "electrodes", "coordsystem")

_Scope = tuple[tuple[str, str], ...]


def find(root: Path) -> Iterator[Listing | Skipped]:
    """List the recordings in the ``sub-*`` folders of ``root``, except those of an empty room."""
    root = root.absolute()
    return _find(root, sorted([*root.glob("sub-*/*/"), *root.glob("sub-*/ses-*/*/")]))


def open_with_sidecars(
    source: Source,
    sfreq: float | None = None,
    channels: Sequence[str] | None = None,
    modality: str | None = None,
) -> Recording:
    """Open a file of a BIDS root as training does, and anything else with `open_recording`.

    The sidecars are not read if ``sfreq`` or ``modality`` says to read the file otherwise. The
    image that is named is read, even if fMRIPrep has made another of it.
    """
    path = Path(source).expanduser().absolute() if isinstance(source, str | Path) else None
    if path and sfreq is None and (modality is None or modality == path.parent.name == "emg"):
        for root in path.parents[2:4]:  # above sub-*/[ses-*/]modality
            if path.exists() and (root / "dataset_description.json").is_file():
                for found in _find(root, [path.parent], as_named=True):
                    if isinstance(found, Listing) and found.name == path.name:
                        return found.read()
    return open_recording(source, sfreq, channels, modality=modality)


def count_codes(table: Path) -> dict[str, int]:
    """Count the codes in the column ``value`` of an ``events.tsv``."""
    return dict(Counter(filter(None, (row.optional("value") for row in _read_rows(table)))))


def _read_rows(table: Path) -> list[Row]:
    if "\n" not in read_text(table).strip():  # as runs of rest often have
        return []
    return [unpack(row) for row in read_table(table, required=("onset",))]


def _find(root: Path, folders: list[Path], as_named: bool = False) -> Iterator[Listing | Skipped]:
    generators = read_json(root / "dataset_description.json").get("GeneratedBy") or ()
    is_simulated = any(isinstance(g, dict) and g.get("Name") == SIMULATOR for g in generators)
    contents = cache(_contents)
    for folder in folders:
        files = chain(*contents(folder).values()) if folder.name in _SUFFIXES else ()
        for file in sorted(files, key=lambda file: file.path):
            if not file.is_recording:
                continue
            is_as_named = as_named or file.suffix != "bold"
            derived = [] if is_as_named else _fmriprep.find_image(root, file.path)
            run = _Run(root, file, _related(root, file, contents), derived, is_simulated)
            if reason := run.obstacle():
                yield Skipped(file.path.name, reason)
            else:
                details = {"events": [*map(str, run.sidecars("events", "tsv"))]}
                yield Listing(file.path.name, file.entities["sub"], run.read, run.files(), details)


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
        entities = dict(part.split("-", 1) for part in stem.split("_") if "-" in part)
        return cls(path, entities, stem.rpartition("_")[2], extension.lower())

    @property
    def scope(self) -> _Scope:
        """The entities that a recording must have for this file to apply to it."""
        return tuple(sorted(e for e in self.entities.items() if e[0] not in ("split", "space")))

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


def _contents(folder: Path) -> dict[_Scope, list[_File]]:
    """Return the recordings and sidecars in ``folder``, by the entities that they have."""
    files, known = map(_File.parse, sorted(folder.iterdir())), (*_SUFFIXES.values(), *_SIDECARS)
    return grouped((file for file in files if file.suffix in known), lambda file: file.scope)


def _related(
    root: Path, file: _File, contents: Callable[[Path], dict[_Scope, list[_File]]]
) -> list[_File]:
    """Return a recording's parts and the sidecars that it inherits, the most specific last."""
    folders = [root / parent for parent in reversed(file.path.relative_to(root).parents)]
    own = file.scope
    scopes = [scope for size in range(len(own) + 1) for scope in combinations(own, size)]
    return [
        other
        for files in map(contents, folders)
        for scope in scopes
        for other in sorted(files.get(scope, ()), key=lambda other: len(other.entities))
        if other.suffix in (file.suffix, *_SIDECARS)
        # A file with fewer entities that is no sidecar belongs to another recording.
        and (other.extension in ("json", "tsv") or other.entities.keys() == file.entities.keys())
    ]


@dataclass(frozen=True)
class _Run:
    root: Path
    file: _File
    related: list[_File]
    derived: list[Path]
    is_simulated: bool

    def obstacle(self) -> str | None:
        """Return the reason to skip this recording, if there is one."""
        from mne_bids.config import ALLOWED_DATATYPE_EXTENSIONS

        entities, extension = self.file.entities, self.file.extension
        # A 4D/BTi run is a folder without an extension, which mne-bids calls .pdf.
        formats = chain(*ALLOWED_DATATYPE_EXTENSIONS.values(), (".nii", ".nii.gz"))
        if f".{extension or 'pdf'}" not in formats:
            return "its format cannot be read"
        if entities.get("part", "mag") != "mag" or entities.get("echo", "1").lstrip("0") != "1":
            return "of an fMRI run, only the magnitude of the first echo is read"
        path = self.file.path
        if path.with_name("_split-01_".join(path.name.rsplit("_", 1))).exists():
            return "it is also there in numbered parts, which are read instead"
        # Of a data set in DataLad, often only the derivatives are fetched.
        needed = [other for other in self.related if not (self.derived and other.path == path)]
        for other in [*needed, *map(_File.parse, self.derived)]:
            if not other.path.exists():
                ending = f"{other.suffix}.{other.extension}"
                return f"its {ending} is a link to a missing file; fetch it, as with datalad get"
        return None

    def files(self) -> tuple[Path, ...]:
        """Return all that the recording depends on. A missing sound joins once it is fetched."""
        rows = self._rows() if (self.root / "stimuli").is_dir() else []
        sounds = [path for path in group_by_sound(rows, self.root) if path.exists()]
        paths = [other.path for other in self.related if other.path.exists()]
        if self.file.suffix == "bold":
            paths += [*self.derived, *_fmriprep.find_confounds(self.root, self.file.path)]
        return (*paths, self.root / "dataset_description.json", *sounds)

    def read(self) -> Recording:
        """Open the recording."""
        path, entities = self.file.path, self.file.entities
        about: dict[str, Any] = {}
        for sidecar in self.sidecars(self.file.suffix, "json"):
            about |= read_json(sidecar)
        recording = self._read_bold(about) if self.file.suffix == "bold" else self._read_raw(about)
        if tables := self.sidecars("events", "tsv"):
            recording = with_events(recording, tables[-1], self._rows(), self.root)
        return replace(
            recording,
            name=path.name,
            subject=entities["sub"],
            session=entities.get("ses", ""),
            origin=str(path.resolve()),
            simulated=self.is_simulated,
        )

    def sidecars(self, suffix: str, extension: str) -> list[Path]:
        """Return the sidecars of one kind, the most specific last."""
        return [f.path for f in self.related if (f.suffix, f.extension) == (suffix, extension)]

    def _rows(self) -> list[Row]:
        tables = self.sidecars("events", "tsv")
        return _read_rows(tables[-1]) if tables else []

    def _read_bold(self, about: dict[str, Any]) -> Recording:
        tr = about.get("RepetitionTime")
        if not isinstance(tr, int | float) or not 0 < tr < 100:
            raise InputError(
                f"{self.file.path} needs RepetitionTime, in seconds, in a bold.json; got {tr}."
            )
        confounds = next(iter(_fmriprep.find_confounds(self.root, self.file.path)), None)
        if self.derived:
            return with_confounds(_fmriprep.read_image(1 / tr, *self.derived), confounds)
        return with_confounds(fmri.read_nifti(self.file.path, sfreq=1 / tr), confounds)

    def _read_raw(self, about: dict[str, Any]) -> Recording:
        import mne  # slow to import

        from neurolingua.neurodata.formats import meeg

        path, extension = self.file.path, self.file.extension
        modality = "emg" if self.file.suffix == "emg" else None
        # The later parts of a linked FIF file lie beside its target, unless BIDS names them.
        is_whole_fif = extension == "fif" and "split" not in self.file.entities
        raw, is_truncated = meeg.load(path.resolve() if is_whole_fif else path, modality=modality)
        is_joined = about.get("RecordingType") == "epoched" and self.file.suffix != "meg"
        if is_joined or not isinstance(raw, mne.io.BaseRaw):
            raise InputError(f"{path} holds epochs. Save them with MNE, and use a manifest.")
        if self.sidecars("events", "tsv"):  # it replaces the file's marks, but for its breaks
            labels = raw.annotations.description
            raw.annotations.delete(~np.isin(labels, meeg.ACQUISITION_MARKS))
        tables = self.sidecars("channels", "tsv")
        notes = mark_channels(raw, tables[-1]) if tables else []
        recording = open_recording(raw, modality=modality, name=path.name)
        recording = replace(recording, notes=(*recording.notes, *notes))
        stated = about.get("RecordingDuration")
        is_short = isinstance(stated, int | float) and recording.duration < stated - 2 * SLACK
        if is_truncated or is_short:
            recording = meeg.note_truncation(recording)
        for table in self.sidecars("electrodes", "tsv")[::-1]:  # there may be several systems
            system = table.with_name(table.name.replace("electrodes.tsv", "coordsystem.json"))
            placed = with_electrodes(recording, table, read_json(system) if system.exists() else {})
            if placed is not recording:
                return placed
        return recording
