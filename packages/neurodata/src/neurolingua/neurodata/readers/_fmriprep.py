"""What fMRIPrep has made of a run of a BIDS root: its aligned image, masks and confounds."""

import re
from pathlib import Path

import numpy as np

from neurolingua.neurodata.errors import reading
from neurolingua.neurodata.formats.fmri import read_nifti
from neurolingua.neurodata.recordings.recording import Recording

# Older versions write run-1 for run-01.
_NOT_OF_THE_RUN = re.compile(r"_(space|cohort|res|desc|echo|part)-[^_]+|_[^_]+$|(?<=_run-)0+")


def find_confounds(root: Path, run: Path) -> list[Path]:
    """Return the run's table, if there is one. The root may be fMRIPrep's own folder."""
    return _find(root, run, ["", "derivatives/*/"], "confounds_*.tsv")[:1]


def find_image(root: Path, run: Path) -> list[Path]:
    """Return the run's preprocessed image, if there is one, and then its subject's brain masks.

    Of several spaces the first by name is taken, which puts MNI before T1w.
    """
    images = _find(root, run, ["derivatives/*/"], "preproc_bold.nii*")
    if not (image := min(images, key=lambda path: "_space-" not in path.name, default=None)):
        return []
    subject = image.parents[len(run.relative_to(root).parts) - 2]
    return [image, *sorted(subject.glob("**/func/*_desc-brain_mask.nii*"))]


def read_image(sfreq: float, path: Path, *masks: Path) -> Recording:
    """Read the voxels in any mask on the image's grid, so that all runs have the same ones."""
    import nibabel

    whole = read_nifti(path, sfreq=sfreq)
    grid = whole.grid
    assert grid
    brain = np.zeros(grid.mask.shape, np.uint8)
    for file in masks:
        with reading(file, "a NIfTI mask"):
            mask = nibabel.Nifti1Image.from_filename(file)
            if mask.shape == brain.shape and np.allclose(mask.affine, grid.affine, atol=0.01):
                brain |= np.asarray(mask.dataobj) > 0
    kept = (
        read_nifti(path, nibabel.Nifti1Image(brain, grid.affine), sfreq) if brain.any() else whole
    )
    space = "".join(re.findall(r"_space-([^_]+)", path.name)) or "native"
    return kept.with_note(f"Its preprocessed image is read from derivatives, in {space} space.")


def _find(root: Path, run: Path, places: list[str], ending: str) -> list[Path]:
    folder, name = run.parent.relative_to(root), _NOT_OF_THE_RUN.sub("", run.name)
    found = (f for place in places for f in sorted(root.glob(f"{place}{folder}/*_desc-{ending}")))
    return [file for file in found if _NOT_OF_THE_RUN.sub("", file.name) == name]
