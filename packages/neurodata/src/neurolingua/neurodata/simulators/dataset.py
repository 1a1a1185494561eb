"""Writing simulated runs as a BIDS root."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import mne
import mne_bids
import numpy as np
from filelock import FileLock, Timeout
from numpy.typing import NDArray

from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.io.files import atomic
from neurolingua.neurodata.readers.bids import SIMULATOR
from neurolingua.neurodata.simulators.settings import Event

_COLUMNS = {
    "text": {"Description": "The word, the prompted sentence, or the key that was pressed."},
    "trial_type": {"Description": "The kind of event: sound, word, sentence or key."},
}


@dataclass(frozen=True)
class BidsRoot:
    """A BIDS root that is being written. Subjects and runs count from 0, labels from 1."""

    root: Path
    task: str

    def stimulus(self, name: str) -> Path:
        """Return the path for a file in ``stimuli``."""
        (self.root / "stimuli").mkdir(exist_ok=True)
        return self.root / "stimuli" / name

    def add_raw(self, subject: int, run: int, raw: mne.io.BaseRaw, events: Sequence[Event]) -> None:
        """Write a run of EEG as BrainVision, or of MEG as FIF."""
        datatype, file_format = ("eeg", "BrainVision") if "eeg" in raw else ("meg", "FIF")
        path = self._path(subject, run, datatype)
        with mne.use_log_level("error"):
            # A subject's runs share the files of sensor positions, hence overwrite.
            mne_bids.write_raw_bids(
                raw, path, format=file_format, allow_preload=True, overwrite=True
            )
        _write_events(path, events)

    def add_bold(
        self, subject: int, run: int, volumes: NDArray[Any], tr: float, events: Sequence[Event]
    ) -> None:
        """Write a run of fMRI, ``(x, y, z, n_times)``, with voxels of 3 mm."""
        import nibabel

        path = self._path(subject, run, "func").mkdir()
        image = nibabel.Nifti1Image(volumes.astype(np.float32), np.diag([3.0, 3.0, 3.0, 1.0]))
        image.header.set_zooms((3.0, 3.0, 3.0, tr))
        image.header.set_xyzt_units("mm", "sec")
        nibabel.save(image, _run_file(path, "bold.nii.gz"))
        _write_json(_run_file(path, "bold.json"), {"TaskName": self.task, "RepetitionTime": tr})
        _write_events(path, events)

    def _path(self, subject: int, run: int, datatype: str) -> mne_bids.BIDSPath:
        labels = {"subject": f"{subject + 1:02d}", "run": f"{run + 1:02d}", "task": self.task}
        return mne_bids.BIDSPath(**labels, datatype=datatype, root=self.root, check=False)


@contextmanager
def new_dataset(
    root: str | Path, task: str, settings: Any, is_bids: bool = True
) -> Iterator[BidsRoot]:
    """Yield an empty data set. It appears at ``root``, labelled as simulated, once complete."""
    root = Path(root).expanduser().resolve()
    if root == Path.cwd():  # a shell would be left in the folder that this one replaces
        raise InputError(f"{root} is the working folder. Name a new folder in it.")
    lock = FileLock(root.with_name(f".{root.name}.lock"), blocking=False)
    try:
        root.parent.mkdir(parents=True, exist_ok=True)
        with lock:
            try:
                if root.is_file() or any(root.glob("*")):
                    raise InputError(f"{root} is not empty. Name a new folder.")
                with atomic(root) as scratch:
                    scratch.mkdir()
                    yield BidsRoot(scratch, task)
                    _write_readme(scratch, task, asdict(settings))
                    if is_bids:
                        _write_description(scratch, task)
            finally:
                with suppress(OSError):  # Windows removes it on release
                    Path(lock.lock_file).unlink()
    except Timeout as error:
        raise InputError(f"Another process is writing {root}. Name another folder.") from error
    except OSError as error:
        raise InputError(
            f"{root} cannot be written: {error.strerror or error}. "
            "Free some space, or name another folder."
        ) from error


def _write_readme(root: Path, task: str, settings: dict[str, Any]) -> None:
    listed = "".join(f"- {name}: {value}\n" for name, value in settings.items())
    (root / "README").write_text(
        f"Simulated data: nobody was recorded. The {SIMULATOR} generated these signals for the\n"
        f"task '{task}', and scores on them say nothing about real brains.\n\nSettings:\n{listed}",
        encoding="utf-8",
    )


def _write_description(root: Path, task: str) -> None:
    description = {
        "Name": f"Simulated {task}",
        "BIDSVersion": "1.9.0",
        "DatasetType": "raw",
        "GeneratedBy": [{"Name": SIMULATOR, "Description": "All signals are simulated."}],
    }
    _write_json(root / "dataset_description.json", description)
    _write_json(root / f"task-{task}_events.json", _COLUMNS)


def _run_file(path: mne_bids.BIDSPath, ending: str) -> Path:
    return path.directory / f"sub-{path.subject}_task-{path.task}_run-{path.run}_{ending}"


def _write_events(path: mne_bids.BIDSPath, events: Sequence[Event]) -> None:
    rows = [(f"{e.onset:.6f}", f"{e.duration:.6f}", *e[2:]) for e in sorted(events)]
    text = "".join("\t".join(row) + "\n" for row in [Event._fields, *rows])
    _run_file(path, "events.tsv").write_text(text, encoding="utf-8")


def _write_json(path: Path, content: dict[str, Any]) -> None:
    path.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")
