import json

import nibabel
import numpy as np
import pandas as pd
import pytest

from neurolingua.neurodata import PRESETS, InputError, load_recordings, open_recording
from neurolingua.neurodata.readers.bids import find, open_with_sidecars

N_VOLUMES = 40
RNG = np.random.default_rng(0)
MOTION, CLEAN = RNG.normal(size=(N_VOLUMES, 2)), RNG.normal(size=(8, N_VOLUMES))
MOVED = 100 + CLEAN + 5 * RNG.normal(size=(8, 2)) @ MOTION.T


def residuals(first=0):
    terms = np.c_[np.ones(N_VOLUMES), np.arange(N_VOLUMES), MOTION][first:]
    return MOVED[:, first:] - (terms @ np.linalg.lstsq(terms, MOVED[:, first:].T)[0]).T


@pytest.mark.parametrize("name", ["rp.txt", "motion.npy", "motion.csv"])
def test_a_manifests_confounds_are_removed_from_the_volumes_that_are_kept(name, tmp_path):
    np.save(tmp_path / "bold.npy", MOVED)
    np.savetxt(tmp_path / "rp.txt", MOTION * [1e-4, 1e3])
    np.save(tmp_path / "motion.npy", MOTION)
    pd.DataFrame(MOTION, columns=["x", "y"]).assign(z=0).to_csv(tmp_path / "motion.csv")
    (tmp_path / "manifest.csv").write_text(
        f"recording,subject,tr,onset,confounds\nbold.npy,01,2,10,{name}\n"
    )
    (recording,) = load_recordings(tmp_path, preprocessing=PRESETS["benji"])
    assert recording.signal.read() == pytest.approx(residuals(first=5), abs=1e-3)


def test_of_fmripreps_columns_only_the_usual_ones_are_removed(tmp_path):
    func, stem = "sub-01/func", "sub-01_task-story"
    for folder in (tmp_path / func, derived := tmp_path / "derivatives/fmriprep" / func):
        folder.mkdir(parents=True)
    (tmp_path / "dataset_description.json").write_text("{}")
    (tmp_path / "task-story_bold.json").write_text(json.dumps({"RepetitionTime": 2}))
    image = nibabel.Nifti1Image(MOVED.reshape(2, 2, 2, -1), np.eye(4))
    nibabel.save(image, tmp_path / func / f"{stem}_bold.nii.gz")
    table = pd.DataFrame(MOTION, columns=["trans_x", "rot_z"])
    table = table.join(table.diff().add_suffix("_derivative1"))
    table["framewise_displacement"] = table["trans_x_derivative1"].abs()
    table.to_csv(
        derived / f"{stem}_desc-confounds_timeseries.tsv", sep="\t", na_rep="n/a", index=False
    )
    (recording,) = load_recordings(tmp_path, preprocessing=PRESETS["benji"])
    assert recording.signal.read() == pytest.approx(residuals(), abs=1e-3)


def test_fmripreps_images_are_read_in_place_of_the_raw_ones_within_one_mask(tmp_path):
    def save(path, values, size=1):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        nibabel.save(nibabel.Nifti1Image(values, np.diag([size] * 3 + [1])), tmp_path / path)

    (tmp_path / "dataset_description.json").write_text("{}")
    (tmp_path / "task-a_bold.json").write_text(json.dumps({"RepetitionTime": 2}))
    for run in 1, 10:
        stem = f"sub-01/ses-{run}/func/sub-01_ses-{run}_task-a_run-"
        save(raw := f"{stem}{run:02}_bold.nii", np.zeros((2, 2, 2, N_VOLUMES)))
        for space, size in ("", 3), ("_space-MNI_res-2", 1), ("_space-T1w", 2):
            derived = f"derivatives/fmriprep/{stem}{run}{space}_desc-"
            save(f"{derived}preproc_bold.nii.gz", (run * size * CLEAN).reshape(2, 2, 2, -1), size)
            mask = np.isin(range(8), [size, run % 8]).reshape(2, 2, 2)
            save(f"{derived}brain_mask.nii.gz", mask.astype(np.uint8), size)
    assert not open_with_sidecars(tmp_path / raw).signal.read().any()
    (tmp_path / raw).unlink()
    (tmp_path / raw).symlink_to("not fetched")
    for run, listing in zip((1, 10), find(tmp_path), strict=True):
        assert listing.read().signal.read() == pytest.approx(run * CLEAN[1:3], abs=1e-5)


def test_confounds_of_another_run_are_refused():
    with pytest.raises(InputError, match="39 rows of 2 confounds, and the run 40 volumes"):
        open_recording(MOVED, tr=2, confounds=pd.DataFrame(MOTION[1:], columns=["x", "y"]))
