import nibabel
import numpy as np

from neurolingua.neurodata import PRESETS, load_recordings
from neurolingua.neurodata.sources import survey
from tests.helpers import write_manifest


def test_pereiras_tables_keep_every_row_whatever_the_lag(tmp_path):
    (tmp_path / "scaled_1000_pereira_targets_M01.txt").write_text("word v0 v1\nart 1 2\nbag 3 4\n")
    (tmp_path / "README.txt").write_text("Not a table.")
    (recording,) = load_recordings(tmp_path, "pereira", PRESETS["benji"])
    assert (recording.subject, recording.events["text"].tolist()) == ("M01", ["art", "bag"])
    np.testing.assert_array_equal(recording.signal.read(), [[1, 3], [2, 4]])


def test_haxbys_real_runs_have_seven_words(real_data):
    recordings = load_recordings(real_data / "haxby", "haxby")
    assert [(len(r.events), r.signal.n_times, r.sfreq) for r in recordings] == [(7, 121, 0.4)] * 12
    assert "scrambledpix" not in recordings[0].events["text"].tolist()


def test_a_haxby_run_without_its_image_is_skipped(tmp_path):
    (tmp_path / "sub001/BOLD/task001_run001").mkdir(parents=True)
    listings, (skipped,) = survey(tmp_path, "haxby")
    assert not listings
    assert "image" in skipped.reason


def test_only_a_mask_of_several_whole_numbers_is_an_atlas(tmp_path):
    masks = {"atlas": [7, 0, 2, 7], "binary": [1, 0, 1, 1], "graded": [0.5, 0, 1, 1]}
    nibabel.save(nibabel.Nifti1Image(np.ones((2, 2, 1, 5)), np.eye(4)), tmp_path / "run.nii")
    labels = {}
    for name, values in masks.items():
        mask = nibabel.Nifti1Image(np.reshape(values, (2, 2, 1)).astype(float), np.eye(4))
        nibabel.save(mask, tmp_path / f"{name}.nii")
        row = {"recording": "run.nii", "subject": "a", "tr": 2, "mask": f"{name}.nii"}
        labels[name] = load_recordings(write_manifest(tmp_path, [row]))[0].grid.labels
    assert labels.pop("atlas").tolist() == [7, 2, 7]
    assert labels == {"binary": None, "graded": None}
