"""fMRI: NIfTI images, and tables of one response per word."""

from pathlib import Path
from typing import Any

import numpy as np

from neurolingua.neurodata.errors import InputError, reading
from neurolingua.neurodata.events import make_events
from neurolingua.neurodata.recording import Grid, Recording
from neurolingua.neurodata.signals import BLOCK_VALUES, ArraySignal, Floats, Signal
from neurolingua.neurodata.tables import read_table

_SECONDS = {"sec": 1.0, "unknown": 1.0, "msec": 1e-3, "usec": 1e-6}
_LABELS = {  # columns of a table that are not voxels, and may give the word away
    *("subject", "session", "run", "block", "trial", "onset", "duration"),
    *("id", "index", "label", "class", "category", "condition", "word_id", "unnamed: 0"),
}
_TR_RANGE = 0.05, 30.0  # s


class _Volumes(Signal):
    """The voxels of a 4-D image that lie in a mask, read some volumes at a time."""

    def __init__(self, path: Path, image: Any, mask: np.ndarray) -> None:
        self.path, self.image, self.mask = path, image, mask
        self.n_chans, self.n_times = int(mask.sum()), image.shape[3]

    @property
    def block_length(self) -> int:
        return max(1, 4 * BLOCK_VALUES // self.mask.size)

    def _read(self, start: int, stop: int) -> Floats:
        with reading(self.path, "NIfTI"):
            return self.image.dataobj[..., start:stop][self.mask].astype(np.float32)


def read_nifti(path: Path, mask: Path | None = None, sfreq: float | None = None) -> Recording:
    """Read a run, with all voxels or those in ``mask``. ``sfreq`` is 1 / TR; else the header's."""
    import nibabel

    with reading(path, "NIfTI"):
        image: Any = nibabel.load(path, keep_file_open=True)  # else gzip restarts for each block
    if image.ndim != 4:
        raise InputError(f"{path} has shape {image.shape}. A run has three axes and time.")
    if sfreq is None:
        step, unit = float(image.header.get_zooms()[3]), image.header.get_xyzt_units()[1]
        tr = round(step * _SECONDS.get(unit, 0), 6)
        if (step, unit) == (1, "unknown") or not _TR_RANGE[0] <= tr <= _TR_RANGE[1]:
            raise InputError(f"{path} has no usable repetition time in its header. Give tr.")
        sfreq = 1 / tr
    inside, labels = np.ones(image.shape[:3], dtype=bool), None
    if mask is not None:
        with reading(mask, "a NIfTI mask"):
            outline: Any = nibabel.load(mask)
            values = np.nan_to_num(np.asarray(outline.dataobj))
        is_aligned = np.allclose(outline.affine, image.affine, atol=0.01)
        if values.shape not in (inside.shape, (*inside.shape, 1)) or not is_aligned:
            raise InputError(f"{mask} is not on the voxel grid of {path}. Resample it to that.")
        if not (inside := values.reshape(inside.shape) != 0).any():
            raise InputError(f"{mask} is zero everywhere, so it keeps no voxel.")
        if np.ptp(kept := values[values != 0].astype(float)) and not (kept % 1).any():
            labels = kept.astype(np.int64)
    signal, grid = _Volumes(path, image, inside), Grid(inside, image.affine, labels)
    return Recording(str(path), signal, sfreq, modality="fmri", grid=grid)


def read_voxel_table(path: Path) -> Recording:
    """Read a ``word`` column and one column per voxel, as epochs of one sample, a second apart."""
    rows = read_table(path, required=("word",))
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
