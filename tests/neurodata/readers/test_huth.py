import json
import pickle
import shutil

import h5py
import nibabel
import numpy as np
import pytest

from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.preprocessing import Preprocessing
from neurolingua.neurodata.sources import load_recordings, survey

WORDS = [(1.0, "ONCE"), (7.5, "EARLY"), (20.0, "sp"), (21.0, "{BR}"), (30.5, "DOLL")]
LAG = 4


def write_story(folder, story="adollshouse", subject="UTS01", n_scanned=60):
    """Scan a story in which voxel i answers word i, then trim the scan as the authors did."""
    scan = np.zeros((n_scanned, 6))
    for voxel, (onset, _) in enumerate(WORDS):
        scan[int((10 + onset + LAG) // 2), voxel] = 1
    scan[25, 5] = np.nan
    path = folder / "preprocessed_data" / subject / f"{story}.hf5"
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file["data"] = scan[10:-10]
    lines = ['"Praat chronological TextGrid text file"', "0 80 ! Time domain.", "2 ! Tiers."]
    lines += ['"IntervalTier" "phone" 0 80', '"IntervalTier" "word" 0 80']
    for onset, word in WORDS:
        lines += [f"1 {onset} {onset + 0.1}", '"AH0"', f"2 {onset} {onset + 0.4}", f'"{word}"']
    (folder / "TextGrids").mkdir(exist_ok=True)
    (folder / "TextGrids" / f"{story}.TextGrid").write_text("\n".join(lines))
    return path


def write_mask(folder, voxels):
    mask = np.zeros((4, 5, 3), np.uint8)
    mask[tuple(np.transpose(voxels))] = 1
    affine = np.array([[2.0, 0, 0, -9], [0, 3, 0, 5], [0, 0, 4, 1], [0, 0, 0, 1]])
    path = folder / "pycortex-db/UTS01/transforms/UTS01_auto/mask_thick.nii.gz"
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(nibabel.Nifti1Image(mask, affine), path)
    return affine


@pytest.mark.parametrize("folder", ["derivative", "derivatives"])
def test_each_word_meets_its_volume(tmp_path, folder):
    write_story(tmp_path / folder)
    (recording,) = load_recordings(tmp_path, "huth", Preprocessing(lag=LAG, detrend=0))
    events, responses = recording.events, recording.signal.read()
    assert (recording.subject, recording.modality, recording.sfreq) == ("UTS01", "fmri", 0.5)
    assert events["text"].tolist() == ["early", "doll"]  # the answer to "once" is trimmed away
    assert events["group"].tolist() == ["adollshouse"] * 2
    assert (events["onset"] // 2).tolist() == responses[[1, 4]].argmax(axis=1).tolist() == [0, 12]
    assert not responses[5].any()


def test_reading_adds_no_lag_and_holds_no_file_open(tmp_path):
    path = write_story(tmp_path / "derivative")
    recording = survey(tmp_path, "huth")[0][0].read()
    assert recording.events["onset"].tolist() == [-9, -2.5, 20.5]
    signal = pickle.loads(pickle.dumps(recording.signal))
    assert np.isnan(signal.read(15, 16)[5, 0])
    with h5py.File(path, "r+") as file:  # HDF5 refuses this while a reader has the file open
        file["data"][3, 2] = 7
    assert signal.read(2, 5)[2].tolist() == [0, 7, 0]


def test_voxels_are_placed_in_pycortex_order(tmp_path):
    write_story(tmp_path / "derivative")
    voxels = [(3, 0, 0), (1, 2, 0), (2, 2, 0), (0, 1, 1), (3, 4, 1), (0, 0, 2)]  # by z, y, x
    affine = write_mask(tmp_path / "derivative", voxels)
    grid = load_recordings(tmp_path, "huth")[0].grid
    places = nibabel.affines.apply_affine(grid.affine, np.argwhere(grid.mask))
    np.testing.assert_array_equal(places, nibabel.affines.apply_affine(affine, voxels))

    write_mask(tmp_path / "derivative", voxels[:5])
    (recording,) = load_recordings(tmp_path, "huth")
    assert recording.grid is None
    assert "has 5 voxels, not 6" in recording.notes[0]


def test_a_repeated_story_says_so(tmp_path):
    with h5py.File(write_story(tmp_path / "derivative", "wheretheressmoke"), "r+") as file:
        file["individual_repeats"] = np.zeros((2, 40, 6))
    assert "average" in load_recordings(tmp_path, "huth")[0].notes[0]


def test_a_partial_download(tmp_path):
    folder = tmp_path / "derivative"
    write_story(folder, "buck").write_bytes(b"cut short")
    write_story(folder, "life")
    (folder / "TextGrids" / "life.TextGrid").unlink()
    (link := write_story(folder, "souls", "UTS02")).unlink()
    link.symlink_to("../../.git/annex/absent")
    (folder / "respdict.json").symlink_to("../.git/annex/absent")
    listings, skipped = survey(tmp_path, "huth")
    assert [listing.name for listing in listings] == ["UTS01/buck"]
    assert {item.name: item.reason for item in skipped} == {
        "UTS01/life": "its TextGrid is missing",
        "UTS02/souls": "its signal is a link to a file that was not fetched",
    }
    with pytest.raises(InputError, match=r"buck\.hf5 cannot be read"):
        load_recordings(tmp_path, "huth")


def test_the_real_sidecars_give_the_rate_and_the_trimming(tmp_path, real_data):
    sidecars, folder = real_data / "sidecars" / "ds003020", tmp_path / "derivative"
    with pytest.raises(InputError, match="no usable recordings"):
        load_recordings(sidecars, "huth")
    write_story(folder, n_scanned=261)
    shutil.copy(sidecars / "derivative" / "respdict.json", folder)
    (recording,) = load_recordings(tmp_path, "huth")
    scan = json.loads((sidecars / "task-wheretheressmoke_bold.json").read_text())
    assert (recording.signal.n_times, 1 / recording.sfreq) == (241, scan["RepetitionTime"])

    write_story(folder, n_scanned=281)  # as many volumes as an untrimmed file has
    with pytest.raises(InputError, match=r"has 261 volumes, but respdict\.json implies 241"):
        load_recordings(tmp_path, "huth")
