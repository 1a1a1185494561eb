import json
import shutil
import time

import mne
import mne_bids
import nibabel
import numpy as np
import pytest
import soundfile

from neurolingua.neurodata.diagnostics.inspection import inspect
from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.preprocessing import PRESETS
from neurolingua.neurodata.readers.bids import find, open_with_sidecars
from neurolingua.neurodata.recordings.listing import Skipped
from neurolingua.neurodata.recordings.storage import describe
from tests.neurodata.recorders import write_nwb

WORDS = ["null", "NA", "key", "word", "bad", "BADGE", "don't"]


def write(root, raw, subject="01", task="a", **options):
    path = mne_bids.BIDSPath(subject=subject, task=task, root=root)
    mne_bids.write_raw_bids(raw, path, allow_preload=True, verbose="error", **options)


def make_raw(types):
    data = np.zeros((3, 3000))
    data[0, 200] = 1e-5
    info = mne.create_info(["Cz", "Pz", "Fz"], 100, types)
    return mne.io.RawArray(data, info, first_samp=500, verbose="error")


@pytest.fixture
def root(tmp_path):
    raw = make_raw(["eeg", "eeg", "eog"])
    raw.set_montage("biosemi32", verbose="error")
    raw.info["bads"] = ["Pz"]
    raw.set_annotations(mne.Annotations(np.arange(2, 11), 0.5, [*WORDS, "BAD_blink", "cue_1"]))
    write(tmp_path, raw, format="BrainVision")
    (tmp_path / "stimuli").mkdir()
    soundfile.write(tmp_path / "stimuli" / "a.wav", np.zeros(8 * 8000), 8000)
    return tmp_path


def read(root, *rows):
    if rows:
        text = "".join(row.replace("|", "\t") + "\n" for row in rows)
        (root / "sub-01/eeg/sub-01_task-a_events.tsv").write_text(text)
    (listing,) = find(root)
    return listing.read()


def test_a_labs_root_comes_out_as_it_went_in(root):
    recording = read(root)
    assert list(recording.events["text"]) == WORDS
    assert recording.signal.read()[0].argmax() == recording.events["onset"][0] * 100 == 200
    assert recording.bad_spans == ((9.0, 9.5),)
    assert (recording.channels, recording.bad_channels) == (("Cz", "Pz"), ("Pz",))
    assert recording.positions[0, 2] > 0.1
    assert (recording.subject, recording.simulated) == ("01", False)
    assert "except cue_1" in recording.notes[0]


def test_split_maxshield_meg_is_one_recording_and_the_empty_room_none(tmp_path):
    raw = make_raw("mag")
    raw.set_annotations(mne.Annotations([2], 0, ["word/cat"]))
    write(tmp_path, raw, format="FIF")
    write(tmp_path, raw, task="noise", format="FIF")
    path = tmp_path / "sub-01/meg/sub-01_task-a_meg.fif"
    path.unlink()
    long = mne.io.RawArray(np.tile(raw.get_data(), 40), raw.info, first_samp=500, verbose="error")
    with long.info._unlock():
        long.info["maxshield"] = True
    long.save(path, split_size="2MB", split_naming="bids", buffer_size_sec=10, verbose="error")
    path.touch()  # an orphaned first part
    skipped, listing = find(tmp_path)
    assert "numbered parts" in skipped.reason
    assert sum(file.suffix == ".fif" for file in listing.files) == 2
    recording = listing.read()
    assert recording.signal.n_times == 120_000
    assert recording.signal.read()[0].argmax() == 200
    assert recording.events.to_numpy().tolist() == [[2.0, 0.0, "cat", "word"]]


def test_ieeg(tmp_path):
    write(tmp_path, make_raw("seeg"), format="BrainVision")
    assert read(tmp_path).modality == "ieeg"


@pytest.mark.parametrize(
    ("columns", "rows", "expected"),
    [
        ("trial_type|word", ["Word|nan", "phoneme|nan"], [("nan", "word")]),
        ("trial_type|word", ["noun|none", "fixation|n/a"], [("none", "word")]),
        ("text|kind", ["a b|sentence", " |key"], [("a b", "sentence"), (" ", "key")]),
        ("trial_type|value", ["word|cat", "cue|3"], [("cat", "word")]),
        ("trial_type", ["{'kind': 'word', 'word': 'A'}", "{'kind': 'phoneme'}"], [("A", "word")]),
        ("trial_type|text", ["rest|n/a"], []),
        ("trial_type|stim_file", ["sound|a.wav", "cat|a.wav"], [("cat", "word")]),
        ("trial_type", ["word"] * 3, []),
        ("trial_type", ["Rest", "cat", "Rest", "dog"], [("cat", "word"), ("dog", "word")]),
        ("trial_type", ["rest", "button"], []),
        ("trial_type", ["rest", "cat"], [("rest", "word"), ("cat", "word")]),
        ("trial_type", [], []),
    ],
)
def test_conventions_for_events(root, columns, rows, expected):
    events = read(root, f"onset|duration|{columns}", *(f"1|n/a|{row}" for row in rows)).events
    assert list(zip(events["text"], events["kind"], strict=True)) == expected


def test_a_dictionary_is_not_evaluated(root):
    with pytest.raises(InputError, match="line 2: trial_type"):
        read(root, "onset|duration|trial_type", "1|0|{'kind': 'word', 'word': str(1)}")


def test_words_that_repeat_their_storys_file_start_no_sound(root):
    header = "onset|duration|trial_type|word|stim_file"
    words = [f"{onset}|0.3|word|so|a.wav" for onset in (1.5, 8, 12.5, 19)]
    recording = read(root, header, *words, "1|8|story|n/a|a.wav", "12|8|story|n/a|a.wav")
    assert ([sound.onset for sound in recording.sounds], recording.notes) == ([1, 12], ())
    assert root / "stimuli/a.wav" in next(find(root)).files
    recording = read(root, header, *words)
    assert [sound.onset for sound in recording.sounds] == [1.5, 12.5]
    assert "its first word" in recording.notes[0]


def test_missing_files_are_reported(root):
    (root / "stimuli/b.wav").symlink_to("nowhere")
    notes = read(root, "onset|duration|stim_file", "1|1|b.wav", "3|1|c.wav").notes
    assert "b.wav is a link to a missing file" in notes[0]
    assert "c.wav does not exist" in notes[1]
    data = root / "sub-01/eeg/sub-01_task-a_eeg.eeg"
    data.write_bytes(data.read_bytes()[:12000])
    assert "cut short" in read(root).notes[0]
    data.unlink()
    data.symlink_to("nowhere")
    (skipped,) = find(root)
    assert isinstance(skipped, Skipped)
    assert "eeg.eeg is a link" in skipped.reason


def test_fmri_inherits_its_sidecars(tmp_path):
    (tmp_path / "dataset_description.json").write_text("{}")
    (tmp_path / "task-a_bold.json").write_text('{"RepetitionTime": 2}')
    (tmp_path / "task-a_events.tsv").write_text("onset\tduration\ttrial_type\n4\t9\tface\n")
    (tmp_path / "task-b_events.tsv").write_text("onset\tduration\ttrial_type\n4\t9\thouse\n")
    (folder := tmp_path / "sub-01/func").mkdir(parents=True)
    image = nibabel.Nifti1Image(np.ones((2, 2, 2, 9)), np.eye(4))
    for run in (1, 2):
        nibabel.save(image, folder / f"sub-01_task-a_run-{run}_bold.nii.gz")
    (folder / "sub-01_task-a_run-2_bold.json").write_text('{"RepetitionTime": 4}')
    shutil.copytree(folder, tmp_path / "derivatives/sub-01/func")
    first, second = find(tmp_path)
    assert (first.read().sfreq, second.read().sfreq) == (0.5, 0.25)
    assert list(first.read().events["text"]) == ["face"]
    assert {tmp_path / "task-a_bold.json", tmp_path / "task-a_events.tsv"} < {*first.files}


def test_tiny_bids(real_data):
    recording = read(real_data / "formats/tiny_bids")
    assert (recording.session, recording.sfreq, recording.duration) == ("eeg", 5000, 2)
    assert recording.events.empty
    assert recording.positions[0] == pytest.approx([-0.0374, 0.111, 0.0499], abs=1e-4)


def test_meg_masc_events(root, real_data):
    table = real_data / "sidecars/meg-masc/sub-01/ses-0/meg/sub-01_ses-0_task-0_events.tsv"
    (root / "stimuli/audio").mkdir()
    soundfile.write(root / "stimuli/audio/lw1_0.wav", np.zeros(100_000), 1000)
    recording = read(root, *table.read_text().splitlines())
    assert len(recording.events) == 668
    assert list(recording.events["text"][:2]) == ["Tara", "stood"]
    assert [sound.onset for sound in recording.sounds] == [23.506]


@pytest.mark.parametrize("duration", [8, 0])
def test_cues_and_responses_that_repeat_a_stim_file_do_not_start_it(root, duration):
    rows = "1|0|fixation|a.wav", f"2|{duration}|audio|a.wav", "13|0|response|a.wav"
    recording = read(root, "onset|duration|trial_type|stim_file", *rows)
    assert [sound.onset for sound in recording.sounds] == [2]


def test_a_sound_outside_the_recording_is_dropped_with_a_note(root):
    rows = "onset|duration|stim_file", "2|8|a.wav", "40|8|a.wav"
    (trial,) = PRESETS["shine"].prepare(read(root, *rows))
    assert "start outside the recording: a.wav" in trial.notes[-1]


@pytest.mark.parametrize("system", ["CapTrak", "EEGLAB"])
def test_channels_and_positions_equal_those_of_mne_bids(root, system):
    (described,) = root.rglob("*coordsystem.json")
    described.write_text(json.dumps({"EEGCoordinateSystem": system, "EEGCoordinateUnits": "mm"}))
    (electrodes,) = root.rglob("*electrodes.tsv")
    electrodes.write_text("name\tx\ty\tz\nCz\t10\t20\t90\nPz\t-60\t5\t70\n")
    raw = mne_bids.read_raw_bids(mne_bids.BIDSPath("01", task="a", root=root), verbose="error")
    recording, eeg = read(root), raw.pick("eeg")
    assert [*recording.channels] == eeg.ch_names
    assert [*recording.bad_channels] == eeg.info["bads"]
    np.testing.assert_allclose(recording.positions, [c["loc"][:3] for c in eeg.info["chs"]], 1e-6)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace("\n", "\n \n"),
        lambda text: text[: text.index("\n")].upper() + text[text.index("\n") :],
        lambda text: "Exported today\n" + text.replace("\t", ";"),
    ],
)
def test_sidecars_read_the_same_however_they_were_saved(root, save):
    expected = describe(read(root))
    for table in root.rglob("*.tsv"):
        table.write_text(save(table.read_text("utf-8-sig")), "utf-16")
    assert describe(read(root)) == expected


def test_a_table_of_other_channels_is_named(root):
    (table := root / "sub-01/eeg/sub-01_task-a_channels.tsv").write_text(
        "name\ttype\nCZ\teeg\nPz\tEEG\nFz\tEEG\nOz\tEEG\n"
    )
    assert "lacks the channels Oz" in read(root).notes[0]
    table.write_text(table.read_text().replace("Pz", "P2"))
    with pytest.raises(InputError, match=r"channels\.tsv has the channels P2, Oz, where .* Pz"):
        read(root)


def test_one_file_of_a_root_opens_with_its_sidecars_and_a_copy_without(root):
    recording = open_with_sidecars(str(root / "sub-01/eeg/sub-01_task-a_eeg.vhdr"))
    assert describe(recording) == describe(read(root))
    shutil.copytree(root / "sub-01/eeg", root / "copy")
    assert open_with_sidecars(root / "copy/sub-01_task-a_eeg.vhdr").bad_channels == ()


def test_emg_opens_as_a_root_and_as_a_file(real_data):
    recording = read(root := real_data / "formats/emg_bids")
    assert (recording.modality, recording.signal.n_chans, recording.sfreq) == ("emg", 6, 2000)
    assert list(recording.events["text"]) == ["foo"]
    alone = open_with_sidecars(next(root.rglob("*.edf")), modality="emg")
    assert describe(alone) == describe(recording)


def test_a_table_without_types_or_with_other_spellings_leaves_the_files_own(tmp_path):
    raw = make_raw("mag").rename_channels({"Cz": "MLC11-606", "Pz": "MLC12-606", "Fz": "MZF01-606"})
    write(tmp_path, raw, format="FIF")
    rows = "name\ttype\tstatus\nMLC11\tn/a\tgood\nMLC12\tn/a\tbad\nMZF01\t\tgood\n"
    next(tmp_path.rglob("*channels.tsv")).write_text(rows)
    recording = read(tmp_path)
    assert (recording.channel_types, recording.bad_channels) == (("mag",) * 3, ("MLC12-606",))


def test_bad_rows_and_joins_are_no_words(root):
    rows = "1|0.3|cat|n/a", "2|3|bad|n/a", "6|0.4|bad|n/a", "7|50|n/a|boundary"
    recording = read(root, "onset|duration|trial_type|value", *rows)
    assert list(recording.events["text"]) == ["cat", "bad"]
    assert recording.bad_spans == ((2, 5), (7, 7))


def test_inspect_lists_the_codes_and_unread_columns_of_events(root):
    read(root, "onset|duration|trial_type|value|hand", "1|0.3|cat|7|l", "2|0.3|boundary|7|r")
    (found,) = inspect(find(root))
    assert (found.triggers["7"], found.ignored_columns) == (2, ("hand",))
    assert list(found.recording.events["text"]) == ["cat", "boundary"]


def test_a_sound_is_found_whatever_its_case(root):
    (root / "stimuli/a.wav").rename(root / "stimuli/the_black_willow_0.wav")
    recording = read(root, "onset|duration|sound", "2|0|stimuli/The_Black_Willow_0.0.wav")
    assert [sound.path.name for sound in recording.sounds] == ["the_black_willow_0.wav"]


def touch(root, *names):
    for name in ("dataset_description.json", *names):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("{}")


def test_all_runs_are_listed_with_no_other_runs_sidecars(tmp_path):
    runs = [
        "sub-1/eeg/sub-1_task-a_eeg.edf",
        "sub-1/eeg/sub-1_task-a_run-2_eeg.edf",
        "sub-1/func/sub-1_task-a_dir-AP_echo-1_bold.nii",
        "sub-1/ieeg/sub-1_task-a_ieeg.nwb",
        "sub-1/meg/sub-1_task-a_meg/config",
    ]
    events = "sub-1/eeg/sub-1_task-a_run-2_events.tsv"
    touch(tmp_path, *runs, events, "sub-2/eeg/sub-2_task-go-left_eeg.edf")
    *listings, hyphenated = find(tmp_path)
    assert [listing.name for listing in listings] == [run.split("/")[2] for run in runs]
    assert [tmp_path / events in listing.files for listing in listings] == [0, 1, 0, 0, 0]
    assert (hyphenated.name, hyphenated.subject) == ("sub-2_task-go-left_eeg.edf", "2")


@pytest.mark.parametrize(
    "place", ["", "sub-1/sub-1_", "sub-1/ses-x/sub-1_ses-x_", "sub-1/ses-x/eeg/sub-1_ses-x_"]
)
def test_sidecars_are_inherited_as_in_mne_bids(tmp_path, place):
    run = "sub-1/ses-x/eeg/sub-1_ses-x_task-a_run-1_eeg.edf"
    touch(tmp_path, run, "task-a_events.tsv", *(f"{place}task-{t}_events.tsv" for t in "ab"))
    (listing,) = find(tmp_path)
    path = mne_bids.get_bids_path_from_fname(tmp_path / run)
    nearest = [file for file in listing.files if file.suffix == ".tsv"][-1]
    assert nearest == path.find_matching_sidecar("events", ".tsv")


def test_listing_takes_linear_time(tmp_path):
    def seconds(n_runs):
        root = tmp_path / str(n_runs)
        stems = [f"sub-1/eeg/sub-1_task-a_run-{run}" for run in range(n_runs)]
        touch(root, *(f"{stem}_{end}" for stem in stems for end in ("eeg.edf", "channels.tsv")))
        start = time.process_time()
        assert len([*find(root)]) == n_runs
        return time.process_time() - start

    assert seconds(1000) < 25 * seconds(100)


def test_a_column_says_which_ear_to_take(root):
    (sound,) = read(root, "onset|duration|stim_file|audio_channel", "2|8|a.wav|Left").sounds
    assert sound.channel == "left"


def test_the_sidecars_repetition_time_wins_over_the_headers(tmp_path):
    touch(tmp_path, "sub-1/func/sub-1_task-a_bold.json")
    (tmp_path / "task-a_bold.json").write_text('{"RepetitionTime": 2}')
    image = nibabel.Nifti1Image(np.ones((2, 2, 2, 9)), np.eye(4))
    image.header.set_xyzt_units("mm", "sec")
    nibabel.save(image, path := tmp_path / "sub-1/func/sub-1_task-a_bold.nii")
    assert read(tmp_path).sfreq == open_with_sidecars(path).sfreq == 0.5


def test_nwb_has_its_sidecars(tmp_path):
    touch(tmp_path, stem := "sub-1/ieeg/sub-1_task-a_ieeg.json")
    folder, samples = (tmp_path / stem).parent, np.outer(np.arange(500) == 200, [1.0, 2.0])
    write_nwb(folder / "sub-1_task-a_ieeg.nwb", samples, rate=100.0, starting_time=3.0)
    (folder / "sub-1_task-a_events.tsv").write_text("onset\tduration\tword\n2\t1\tcat\n")
    (folder / "sub-1_task-a_channels.tsv").write_text("name\tstatus\nG0\tgood\nG1\tbad\n")
    recording = read(tmp_path)
    assert (recording.modality, recording.bad_channels) == ("ieeg", ("G1",))
    assert recording.signal.read()[0].argmax() == recording.events["onset"][0] * 100 == 200


def test_the_files_own_joins_outlast_a_table_of_events(tmp_path):
    write(tmp_path, mne.concatenate_raws([make_raw("mag"), make_raw("mag")]), format="FIF")
    next(tmp_path.rglob("*events.tsv")).write_text("onset\tduration\tword\n2\t1\tcat\n")
    assert read(tmp_path).bad_spans == ((30, 30),)
