import os

import mne
import nibabel
import numpy as np
import pandas as pd
import pytest

from neurolingua.neurodata import InputError, load_recordings, open_recording
from neurolingua.neurodata.formats.triggers import count_triggers, read_triggers, trigger_key
from neurolingua.neurodata.recordings.channels import match_channels
from tests.helpers import write_manifest

SIGNAL = np.random.default_rng(0).standard_normal((3, 2000)) * 1e-5


@pytest.mark.parametrize(
    ("name", "n_chans", "modality"),
    [
        ("bdf/test_bdf_stim_channel.bdf", 3, "eeg"),
        ("brainvision/test.vhdr", 26, "eeg"),
        ("edf/test.edf", 136, "eeg"),
        ("edf/test_utf8_annotations.edf", 10, "eeg"),
        ("eeglab/test_epochs_onefile.set", 2, "eeg"),
        ("fif/141027_cropped_90Hz_raw.fif", 306, "meg"),
        ("fif/test_ctf_comp_raw.fif", 274, "meg"),
        ("fif/test_move_anon_erm_raw.fif", 366, "eeg+meg"),
        ("kit/MQKIT_125_2sec.con", 125, "meg"),
    ],
)
def test_real_files_open(real_data, name, n_chans, modality):
    (recording,) = load_recordings(real_data / "formats" / name)
    assert (recording.signal.n_chans, recording.modality) == (n_chans, modality)
    assert recording.signal.read().any()
    if "meg" in modality:
        assert 0.05 < np.nanmedian(np.linalg.norm(recording.positions, axis=1)) < 0.25


@pytest.mark.parametrize("suffix", [".eeg", ".vmrk"])
def test_a_brainvision_companion_leads_to_its_header(real_data, suffix):
    with pytest.raises(InputError, match=r"Name test\.vhdr"):
        open_recording(real_data / f"formats/brainvision/test{suffix}")


def test_real_epochs_take_words_from_their_metadata(real_data, tmp_path):
    path = real_data / "n400-priming/subject04-epo.fif"
    row = {"recording": path, "subject": "04", "word_column": "Association"}
    (recording,) = load_recordings(write_manifest(tmp_path, [row]))
    epochs = mne.read_epochs(path, proj=False)
    assert recording.events["text"].tolist() == epochs.metadata["association"].tolist()
    zero = round(recording.events["onset"][7] * recording.sfreq)
    expected = epochs.get_data(picks="eeg")[7, :, epochs.time_as_index(0, use_rounding=True)[0]]
    np.testing.assert_allclose(recording.signal.read()[:, zero], expected, rtol=1e-6)
    assert "word_column" in load_recordings(path)[0].notes[0]


@pytest.fixture
def raw():
    raw = mne.io.RawArray(SIGNAL, mne.create_info(["Cz", "HEOG", "Pz"], 100, "eeg"), first_samp=500)
    texts = ["badge", "Stimulus/S  1", "bad", "null"]
    return raw.set_annotations(mne.Annotations([2, 3, 4, 6], [0.3, 0, 1, 0], texts))


def test_annotations_become_words_and_bad_spans_from_the_first_stored_sample(raw):
    recording = open_recording(raw)
    assert recording.events[["onset", "text"]].to_numpy().tolist() == [[2, "badge"], [6, "null"]]
    assert recording.bad_spans == ((4, 5),)


@pytest.mark.parametrize("name", ["a.edf", "a.vhdr", "a_raw.fif"])
def test_exported_files_lose_their_eye_channel_and_notice_truncation(raw, tmp_path, name):
    path = tmp_path / name
    raw.set_annotations(None)
    raw.save(path) if name.endswith(".fif") else raw.export(path)
    (recording,) = load_recordings(path)
    assert recording.dropped_channels == ("HEOG",)
    np.testing.assert_allclose(recording.signal.read(), SIGNAL[[0, 2]], atol=1e-8)

    samples = path.with_suffix(".eeg") if name == "a.vhdr" else path
    os.truncate(samples, samples.stat().st_size * 2 // 3 + 1)
    try:
        message = " ".join(load_recordings(path)[0].notes)
    except InputError as error:
        message = str(error)
    assert "cut short" in message or f"{name} cannot be read" in message


def test_real_nifti_with_its_events(real_data, tmp_path):
    run = real_data / "haxby/sub001/BOLD/task001_run001"
    image = nibabel.load(run / "bold_1slice.nii.gz")
    mask = image.get_fdata().mean(axis=-1) > 1000
    nibabel.Nifti1Image(mask.astype("u1"), image.affine).to_filename(tmp_path / "mask.nii")
    row = {"recording": run / "bold_1slice.nii.gz", "subject": "1", "mask": "mask.nii"}
    (recording,) = load_recordings(
        write_manifest(tmp_path, [row | {"events": run / "bold_events.tsv"}])
    )
    assert (recording.sfreq, len(recording.events)) == (0.4, 8)
    np.testing.assert_array_equal(recording.grid.mask, mask)
    np.testing.assert_array_equal(recording.grid.affine, image.affine)
    signal = open_recording(row["recording"], mask=tmp_path / "mask.nii").signal
    np.testing.assert_allclose(signal.read(5, 9), image.get_fdata()[mask][:, 5:9])
    with pytest.raises(InputError, match="not on the voxel grid"):
        open_recording(run / "bold_25mm.nii.gz", mask=tmp_path / "mask.nii")


def test_nifti_without_a_repetition_time_needs_one(tmp_path):
    nibabel.Nifti1Image(np.ones((2, 2, 2, 5)), np.eye(4)).to_filename(tmp_path / "a.nii")
    row = {"recording": "a.nii", "subject": "1"}
    with pytest.raises(InputError, match="Give tr"):
        load_recordings(write_manifest(tmp_path, [row]))
    assert load_recordings(write_manifest(tmp_path, [row | {"tr": 2}]))[0].duration == 10


def test_real_voxel_tables_in_either_convention(real_data, tmp_path):
    path = real_data / "pereira/scaled_1000_pereira_targets_M01.txt"
    table = pd.read_csv(path, sep=" ", index_col="word", keep_default_na=False)
    table.iloc[:, :20].to_csv(tmp_path / "excel.csv", sep=";", decimal=",")
    for source, n_voxels in ((path, 1000), (tmp_path / "excel.csv", 20)):
        recording = open_recording(source)
        assert recording.events["text"].tolist() == table.index.tolist()
        np.testing.assert_allclose(
            recording.signal.read(), table.to_numpy().T[:n_voxels], rtol=1e-6
        )


@pytest.mark.parametrize("idle", [0xFF00, 0x0300])
def test_a_code_is_found_with_and_without_the_lines_that_are_always_on(idle, tmp_path):
    codes = np.repeat([0, 7, 0, 9, 0], 10) + idle
    info = mne.create_info(["Cz", "Status"], 10, ["eeg", "stim"])
    mne.io.RawArray([np.arange(50), codes], info).save(path := tmp_path / "a_raw.fif")
    assert count_triggers(str(path)) == {"7": 1, "9": 1}
    assert [open_recording(path, trigger=code).offset for code in (7, 9, idle + 9)] == [1, 3, 3]


def test_a_button_during_a_pulse_starts_no_trigger_and_every_port_is_read():
    codes = np.array([[0, 7, 263, 7, 0, 7, 9, 0], [0, 0, 0, 0, 3, 0, 0, 0]])
    raw = mne.io.RawArray(codes, mne.create_info(["UPPT002", "UPPT001"], 1, "stim"))
    assert read_triggers(raw) == [(1, "7"), (2, "263"), (4, "3"), (5, "7"), (6, "9")]
    assert len({*map(trigger_key, ["1.5", "15", "-15", "cond_1.1", "cond_11"])}) == 5


def test_epochs_that_start_after_their_word_keep_it():
    events = np.array([[0, 0, 1], [100, 0, 2]])
    info = mne.create_info(1, 100, "eeg")
    epochs = mne.EpochsArray(np.ones((2, 1, 50)), info, events, 0.1, {"a": 1, "b": 2})
    assert open_recording(epochs).events[["onset", "text"]].values.tolist() == [
        [0, "a"],
        [0.5, "b"],
    ]


def test_a_voxel_tables_labels_are_not_voxels(tmp_path):
    (tmp_path / "a.csv").write_text("word,run,1_11,11_1\ncat,1,0.5,2\n")
    recording = open_recording(tmp_path / "a.csv")
    assert recording.dropped_channels == ("run",)
    assert match_channels(recording, ["11_1", "1_11"], 2).signal.read().tolist() == [[2], [0.5]]


def test_the_cache_follows_a_header_to_data_of_another_name(raw, tmp_path):
    raw.set_annotations(None).export(tmp_path / "old.vhdr")
    header = (tmp_path / "old.vhdr").rename(tmp_path / "renamed.vhdr")
    before = load_recordings(header)[0].signal.read()
    raw.apply_function(lambda x: 2 * x).export(tmp_path / "old.vhdr", overwrite=True)
    np.testing.assert_allclose(load_recordings(header)[0].signal.read(), 2 * before, atol=1e-9)


def test_a_stimulus_may_be_a_bare_array_and_other_fields_are_checked():
    recording = open_recording(np.ones((2, 9)), 64, stimulus=np.arange(9))
    assert recording.stimulus.read().tolist() == [[*range(9)]]
    with pytest.raises(InputError, match="events has no column 'duration'"):
        open_recording(np.ones((2, 9)), 64, events=recording.events[["onset"]])
    with pytest.raises(InputError, match="subject must be text"):
        open_recording(np.ones((2, 9)), 64, subject=1)
