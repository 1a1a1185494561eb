"""The Huth lab's fMRI of people listening to stories (OpenNeuro ds003020), as preprocessed.

Recorded by LeBel et al. (2023).

The files are trimmed, so words are moved 10 s earlier. The repeated story is read as the average of
its hearings, and so gives no noise ceiling. The voxel order of the masks is not verified.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from neurolingua.neurodata.errors import InputError, reading
from neurolingua.neurodata.formats.arrays import Matrix
from neurolingua.neurodata.formats.containers import read_arrays
from neurolingua.neurodata.io.tables import read_json
from neurolingua.neurodata.readers._presence import list_or_skip
from neurolingua.neurodata.recordings.listing import Listing, Skipped
from neurolingua.neurodata.recordings.recording import Grid, Recording
from neurolingua.neurodata.textgrid import read_textgrid

TR = 2.0  # s
_TRIMMED = 10  # volumes that the files lack at each end of the scan
_AUDIO_START = 10.0  # s into the scan


def find(root: Path) -> Iterator[Listing | Skipped]:
    """List the ``derivative[s]/preprocessed_data/<subject>/<story>.hf5`` files in ``root``.

    Events are lower-case words, whose ``group`` is the story. The volume that holds
    time ``t`` is ``floor(t / TR)``.
    """
    for path in sorted(root.glob("derivative*/preprocessed_data/*/*.hf5")):
        folder, subject = path.parents[2], path.parent.name
        name, textgrid = f"{subject}/{path.stem}", folder / "TextGrids" / f"{path.stem}.TextGrid"
        lengths = folder / "respdict.json"
        mask = folder / f"pycortex-db/{subject}/transforms/{subject}_auto/mask_thick.nii.gz"
        needed = {"signal": path, "TextGrid": textgrid}
        read = partial(_read, name, path, textgrid, lengths, mask)
        yield list_or_skip(name, subject, read, needed, lengths, mask)


def _read(name: str, path: Path, textgrid: Path, lengths: Path, mask: Path) -> Recording:
    if "data" not in (arrays := read_arrays(path)):
        raise InputError(f"{path} has no array 'data' of fMRI responses. Download it again.")
    signal, words = Matrix(path, "data"), read_textgrid(textgrid)
    signal.transpose()  # it is volumes by voxels
    if lengths.exists():
        _check_trimming(path, signal.n_times, lengths)
    events = words.assign(
        onset=words["onset"] + _AUDIO_START - _TRIMMED * TR,
        text=words["text"].str.lower(),
        group=path.stem,
    )
    recording = Recording(name, signal, 1 / TR, path.parent.name, modality="fmri", events=events)
    if "individual_repeats" in arrays:
        recording = recording.with_note(
            "The story was heard several times. This is taken to be their average, "
            "which is cleaner than one hearing."
        )
    return _with_grid(recording, mask) if mask.exists() else recording


def _check_trimming(path: Path, n_volumes: int, lengths: Path) -> None:
    """Refuse a file that was trimmed otherwise, since its words would miss their volumes."""
    n_scanned = read_json(lengths).get(path.stem)
    if n_scanned is not None and n_volumes != n_scanned - 2 * _TRIMMED:
        raise InputError(
            f"{path} has {n_volumes} volumes, but {lengths.name} implies "
            f"{n_scanned - 2 * _TRIMMED}, so its words cannot be timed. "
            "Download it again, or remove it."
        )


def _with_grid(recording: Recording, mask: Path) -> Recording:
    import nibabel

    with reading(mask, "a NIfTI mask"):
        image: Any = nibabel.load(mask)
        # pycortex orders voxels by z, y and x, so the axes of mask and affine are reversed.
        grid = Grid(np.asarray(image.dataobj).T != 0, image.affine[:, [2, 1, 0, 3]])
    if (n_inside := grid.mask.sum()) != recording.signal.n_chans:
        return recording.with_note(
            f"{mask.name} has {n_inside} voxels, not {recording.signal.n_chans}, "
            "so their places are unknown."
        )
    return replace(recording, grid=grid)
