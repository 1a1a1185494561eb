import shutil

import mne
import numpy as np
import pytest
import soundfile
from scipy.io import savemat

from neurolingua.neurodata.io.tables import read_table
from neurolingua.neurodata.preprocessing import Preprocessing
from neurolingua.neurodata.sources import load_recordings
from tests.neurodata.readers.bursts import (
    LATENCY,
    assert_aligned,
    assert_peaks,
    dangle,
    found,
    place,
    responses,
    tones,
    write_table,
)

TIMES, DURATION, BEG = np.array([1.0, 20.0, 38.0]), 40, 13.726
WORDS = ["我们", "的", "图书馆"]
RAW, CLEANED = "sub-{}/meg", "derivatives/preprocessed_data/sub-{}/MEG"
TYPES = {"MEGMAG": "mag", "MEGGRADPLANAR": "grad", "TRIG": "stim"}
SPEECH = Preprocessing(sfreq=200, speech=True)


def touch_run(root, folder=CLEANED, subject="01", run=1):
    stem = f"{folder.format(subject)}/sub-{subject}_task-RDR_run-{run}"
    rows = [[BEG, 0, "Beg", 1], [BEG + DURATION - 0.18, 0, "End", 2]]
    write_table(root / f"{stem}_events.tsv", "onset duration trial_type value", rows, "utf-8-sig")
    (path := root / f"{stem}_meg.fif").touch()
    return path


def write_run(root, folder=CLEANED, channels=None):
    channels = channels or {"BIO001": "bio", "MEG0111": "mag", "MEG0112": "grad", "STI101": "stim"}
    heard = BEG + 0.0395 + 1.0005 * TIMES
    meg = 1e-13 * responses(heard, 55, 1000, len(channels), [*channels].index("MEG0112"))
    info = mne.create_info([*channels], 1000, [*channels.values()])
    raw = mne.io.RawArray(meg, info, first_samp=26000, verbose="error")
    raw.save(path := touch_run(root, folder), overwrite=True, verbose="error")
    soundfile.write(place(root / "stimuli/audio/story_1.wav"), tones(TIMES, DURATION, 16000), 16000)
    return path


def write_words(root, folder="word-level", dtype=str):
    path = place(root / f"derivatives/annotations/time_align/{folder}/story_1_word_time.mat")
    savemat(path, {"word": np.array(WORDS, dtype), "start": TIMES + 10.65, "end": TIMES + 10.95})


@pytest.mark.parametrize("folder", [RAW, CLEANED])
def test_sound_and_words_are_corrected_for_delay_and_drift(tmp_path, folder):
    write_run(tmp_path, folder)
    write_words(tmp_path)
    (recording,) = load_recordings(tmp_path, "smn4lang", SPEECH)
    assert_aligned(recording, "MEG0112", TIMES)
    assert (recording.modality, recording.channel_types) == ("meg", ("mag", "grad"))
    assert recording.events["text"].tolist() == WORDS
    np.testing.assert_allclose(recording.events["onset"], TIMES, atol=1e-3)
    np.testing.assert_allclose(recording.events["duration"], 0.3)


def test_words_need_neither_audio_nor_their_own_folder(tmp_path):
    write_run(tmp_path)
    write_words(tmp_path, "char-level", object)
    dangle(tmp_path / "stimuli/audio/story_1.wav")
    (recording,) = load_recordings(tmp_path, "smn4lang", Preprocessing(sfreq=100))
    assert recording.events["text"].tolist() == WORDS
    assert_peaks(recording.signal.read()[1], recording.events["onset"] + LATENCY, 100)
    assert not recording.sounds
    assert "no sound: its audio is a link" in recording.notes[0]


def test_the_sound_survives_unreadable_word_times(tmp_path):
    write_run(tmp_path)
    savemat(place(tmp_path / "derivatives/annotations/story_1_word_time.mat"), {"other": TIMES})
    (recording,) = load_recordings(tmp_path, "smn4lang", SPEECH)
    assert_aligned(recording, "MEG0112", TIMES)
    assert recording.events.empty
    assert "story_1_word_time.mat cannot be read as word times" in recording.notes[0]


def test_preferences_exclusions_and_gaps(tmp_path):
    for story in (1, 58, 59, 60):
        place(tmp_path / f"stimuli/audio/story_{story}.wav").touch()
    touch_run(tmp_path, RAW)
    kept = [touch_run(tmp_path), touch_run(tmp_path, RAW, "02"), touch_run(tmp_path, RAW, "05", 58)]
    dangle(touch_run(tmp_path, CLEANED, "02"))
    dangle(touch_run(tmp_path, RAW, "03"))
    touch_run(tmp_path, run=2)
    for run in (58, 59, 60):
        touch_run(tmp_path, subject="06", run=run)
    listings, skipped = found(tmp_path, "smn4lang")
    assert [listing.files[0] for listing in listings.values()] == kept
    assert skipped == {
        "sub-01_task-RDR_run-2": "its audio is missing",
        "sub-03_task-RDR_run-1": "its MEG is a link to a file that was not fetched",
        **{f"sub-06_task-RDR_run-{run}": "a copy of sub-05's run" for run in (58, 59, 60)},
    }


def test_real_sidecars(real_data, tmp_path):
    real = real_data / "sidecars" / "smn4lang"
    assert found(real, "smn4lang")[1] == {
        **{f"sub-01_task-RDR_run-{run}": "its MEG is missing" for run in (1, 7, 16)},
        "sub-08_task-RDR_run-16": "its start trigger was lost",
        "sub-09_task-RDR_run-7": "its start trigger was lost",
    }
    stem = f"{CLEANED.format('01')}/sub-01_task-RDR_run-1"
    rows = read_table(real / f"{stem}_channels.tsv", ("name", "type"))
    write_run(tmp_path, CLEANED, {r.text("name"): TYPES.get(r.text("type"), "misc") for r in rows})
    shutil.copyfile(real / f"{stem}_events.tsv", tmp_path / f"{stem}_events.tsv")
    (recording,) = load_recordings(tmp_path, "smn4lang", SPEECH)
    assert_aligned(recording, "MEG0112", TIMES)
    assert (len(recording.channels), len(recording.dropped_channels)) == (306, 22)


def test_bad_channels_come_from_the_table(tmp_path):
    table = write_run(tmp_path).with_name("sub-01_task-RDR_run-1_channels.tsv")
    write_table(table, "name status", [["MEG0111", "bad"], ["MEG0112", "good"], ["BIO001", "bad"]])
    (listing,) = found(tmp_path, "smn4lang")[0].values()
    assert (listing.read().bad_channels, table in listing.files) == (("MEG0111",), True)


def test_punctuation_is_no_word(tmp_path):
    write_run(tmp_path)
    path = place(tmp_path / "derivatives/annotations/story_1_word_time.mat")
    times = np.arange(12.0, 16)
    savemat(path, {"word": ["我们", "\uff0c", "3", "\u3002"], "start": times, "end": times + 0.3})
    assert found(tmp_path, "smn4lang")[0].popitem()[1].read().events["text"].tolist() == [
        "我们",
        "3",
    ]
