"""fMRI: NIfTI images, and tables of one response per word."""

from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from neurolingua.neurodata.errors import InputError, reading
from neurolingua.neurodata.io.tables import read_json, read_table
from neurolingua.neurodata.recordings.events import make_events
from neurolingua.neurodata.recordings.recording import Grid, Recording
from neurolingua.neurodata.recordings.signals import BLOCK_VALUES, ArraySignal, Floats, Signal

_SECONDS = {"sec": 1.0, "unknown": 1.0, "msec": 1e-3, "usec": 1e-6}
_LABELS = {  # columns of a table that are not voxels, and may give the word away
    *("subject", "session", "run", "block", "trial", "onset", "duration"),
    *("id", "index", "label", "class", "category", "condition", "word_id", "unnamed: 0"),
}
_TR_RANGE = 0.05, 30.0  # s


class _Volumes(Signal):
    """The voxels of a 4-D image that lie in a mask, read some volumes at a time."""

    def __init__(self, path: Path | None, image: Any, mask: np.ndarray) -> None:
        self.path, self.image, self.mask = path, image, mask
        self.n_chans, self.n_times = int(mask.sum()), image.shape[3]

    @property
    def block_length(self) -> int:
        return max(1, 4 * BLOCK_VALUES // self.mask.size)

    def _read(self, start: int, stop: int) -> Floats:
        with reading(self.path, "NIfTI") if self.path else nullcontext():
            return self.image.dataobj[..., start:stop][self.mask].astype(np.float32)


def sidecars(path: Path) -> list[Path]:
    """Return the JSON files that describe an image, as BIDS inherits them; the nearest last."""
    stem = path.name[: path.name.lower().rfind(".nii")]
    folders = path.absolute().parents[3::-1] if stem.endswith("_bold") else ()
    shared = [f for at in folders for f in sorted(at.glob("*bold.json"), key=lambda f: len(f.name))]
    inherited = [file for file in shared if {*file.stem.split("_")} < {*stem.split("_")}]
    return [file for file in (*inherited, path.with_name(f"{stem}.json")) if file.is_file()]


def _open(source: Any, kind: str) -> tuple[Any, str]:
    """Return the image that ``source`` is or names, and what messages call it."""
    import nibabel

    if not isinstance(source, Path):
        return source, source.get_filename() or f"The {kind} in memory"
    with reading(source, f"a NIfTI {kind}"):  # unless kept open, gzip restarts for each block
        return nibabel.load(source, keep_file_open=True), str(source)


def _repetition_time(image: Any, name: str) -> float:
    """Return the sidecar's seconds per volume, or else the header's, which converters lose."""
    step, unit = float(image.header.get_zooms()[3]), image.header.get_xyzt_units()[1]
    tr = 0.0 if (step, unit) == (1, "unknown") else round(step * _SECONDS.get(unit, 0), 6)
    for file in sidecars(Path(name)) if image.get_filename() else ():
        with reading(file, "a JSON object"):
            if stated := read_json(file).get("RepetitionTime"):
                tr, name = float(stated), str(file)
    if not _TR_RANGE[0] <= tr <= _TR_RANGE[1]:
        raise InputError(f"{name} has no usable repetition time, in seconds. Give tr.")
    return tr


def read_nifti(source: Any, mask: Any = None, sfreq: float | None = None) -> Recording:
    """Read a run, with all voxels or those in ``mask``. Each is a path or a nibabel image.

    ``sfreq`` is 1 / TR; by default that of the JSON sidecar, or else of the header.
    """
    image, path = _open(source, "image")
    if image.ndim != 4:
        raise InputError(f"{path} has shape {image.shape}. A run has three axes and time.")
    sfreq = 1 / _repetition_time(image, path) if sfreq is None else sfreq
    inside, labels = np.ones(image.shape[:3], dtype=bool), None
    if mask is not None:
        outline, name = _open(mask, "mask")
        with reading(mask, "a NIfTI mask") if isinstance(mask, Path) else nullcontext():
            values = np.nan_to_num(np.asarray(outline.dataobj))
        is_aligned = np.allclose(outline.affine, image.affine, atol=0.01)
        if values.shape not in (inside.shape, (*inside.shape, 1)) or not is_aligned:
            raise InputError(f"{name} is not on the voxel grid of {path}. Resample it to that.")
        if not (inside := values.reshape(inside.shape) != 0).any():
            raise InputError(f"{name} is zero everywhere, so it keeps no voxel.")
        if np.ptp(kept := values[values != 0].astype(float)) and not (kept % 1).any():
            labels = kept.astype(np.int64)
    signal = _Volumes(source if isinstance(source, Path) else None, image, inside)
    return Recording(path, signal, sfreq, modality="fmri", grid=Grid(inside, image.affine, labels))


def read_voxel_table(source: Path | pd.DataFrame) -> Recording:
    """Read a ``word`` column and one column per voxel, as epochs of one sample, a second apart."""
    rows = read_table(source, required=("word",))
    path = rows[0].path
    columns = max((row.cells for row in rows), key=len)
    voxels = [column for column in columns if column not in ("", "word", *_LABELS)]
    if not voxels:
        raise InputError(f"{path} has no column but 'word'. Add one per voxel.")
    responses = np.empty((len(voxels), len(rows)), dtype=np.float32)
    for index, row in enumerate(rows):
        if voxels[-1] not in row.cells:
            raise row.error(f"the row has {len(row.cells)} cells, and others more. Fill it in.")
        try:
            responses[:, index] = [row.cells[voxel] for voxel in voxels]
        except ValueError:  # gaps, decimal commas or a mistake: the slow way tells which
            responses[:, index] = np.array([row.number(voxel) for voxel in voxels], dtype=float)
    events = make_events((index, 0.0, row.text("word"), "word") for index, row in enumerate(rows))
    signal = ArraySignal(responses)
    labels = tuple(column for column in columns if column in _LABELS)
    return Recording(
        str(path),
        signal,
        1.0,
        modality="fmri",
        channels=tuple(voxels),
        events=events,
        epoch_length=1,
        dropped_channels=labels,
    )
