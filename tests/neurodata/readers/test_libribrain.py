import pickle

import h5py
import mne
import numpy as np
import pytest
import soundfile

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

SPOKEN = np.array([1.0, 2.0, 3.0, 4.0, 5.0, 6.0])  # the middle of each word, in the audio
PAUSED = np.array([0, 0, 0.04, 0.04, 0.24, 0.245])
ONSET, HALF_WORD = 3.2, 0.05
JITTER = np.array([0, 0.003, 0, -0.002, 0, 0])
TEXTS = ["A", " Study ", "in", "None", "it\u2019s", "null"]
CHANNELS = {"MEG0111": "mag", "MEG0112": "grad", "MEG2643": "grad"}
HEADER = "idx wavfile kind segment timemeg timeds timechapter duration"
SPEECH = Preprocessing(sfreq=200, speech=True)


def name(book=1, session=1, run=1):
    return f"sub-0_ses-{session}_task-Sherlock{book}_run-{run}"


def write_session(root, book=1, session=1, run=1, paused=PAUSED, audible=SPOKEN):
    folder, stem, heard = (
        root / f"Sherlock{book}",
        name(book, session, run),
        ONSET + SPOKEN + paused,
    )
    rows = [[0, "a.wav", "silence", "", ONSET, ONSET, "", 0.9]]
    for text, meg, chapter in zip(
        TEXTS, heard + JITTER - HALF_WORD, SPOKEN - HALF_WORD, strict=True
    ):
        rows.append([0, "a.wav", "word", text, meg, meg, chapter, 2 * HALF_WORD])
        rows.append([0, "a.wav", "phoneme", "ah_B", meg, meg, chapter, 0.03])
    write_table(events := folder / f"derivatives/events/{stem}_events.tsv", HEADER, rows)
    audio = place(folder / f"stimuli/audio/studyinscarlet_{session:02}_doyle_64kb.wav")
    hiss = 1e-4 * np.random.default_rng(0).standard_normal(7 * 22050)
    soundfile.write(audio, tones(audible, 7, 22050) + hiss, 22050)
    meg = folder / f"derivatives/serialised/{stem}_proc-bads+headpos+sss+notch+bp+ds_meg.h5"
    with h5py.File(place(meg), "w") as file:
        file["data"] = 1e-12 * responses(heard, 12, 250, 3, 1)
        file["times"] = np.arange(3000) / 250
        file.attrs["sample_frequency"] = 250.0
        file.attrs["channel_names"] = ", ".join(CHANNELS)
        file.attrs["channel_types"] = ", ".join(CHANNELS.values())
    return meg, events, audio


def test_the_audio_climbs_the_staircase(tmp_path):
    write_session(tmp_path)
    (recording,) = load_recordings(tmp_path, "libribrain", SPEECH)
    assert_aligned(recording, "MEG0112", SPOKEN + PAUSED)
    assert [length for _, length in recording.sounds[0].pauses] == pytest.approx([0.04, 0.2, 0.005])
    assert recording.events["text"].tolist() == ["a", "study", "in", "none", "it\u2019s", "null"]
    np.testing.assert_allclose(recording.events["onset"], SPOKEN + PAUSED + JITTER - HALF_WORD)
    assert recording.channel_types == ("mag", "grad", "grad")
    assert np.sign(recording.positions[:, 0]).tolist() == [-1, -1, 1]  # left, left, right
    assert not recording.notes


def test_raw_files_in_parts_are_read_where_there_is_no_derivative(tmp_path):
    cleaned, *_ = write_session(tmp_path)
    samples = 1e-12 * responses(ONSET + SPOKEN + PAUSED, 12, 1000, 40, 1)
    info = mne.create_info(
        [*CHANNELS, *map(str, range(37))], 1000, [*CHANNELS.values()] + ["misc"] * 37
    )
    path = place(tmp_path / f"Sherlock1/sub-0/ses-1/meg/{name()}_meg.fif")
    raw = mne.io.RawArray(samples, info, first_samp=5000, verbose="error")
    parts = raw.save(path, split_size="2MB", split_naming="bids", verbose="error")
    assert len(parts) > 1
    assert found(tmp_path, "libribrain")[0][name()].files[0] == cleaned

    cleaned.unlink()
    assert [*found(tmp_path, "libribrain")[0][name()].files[:-2]] == parts
    (recording,) = load_recordings(tmp_path, "libribrain", SPEECH)
    assert_aligned(recording, "MEG0112", SPOKEN + PAUSED)
    assert "without Maxwell filtering" in recording.notes[0]
    dangle(parts[1])
    assert "MEG is a link" in found(tmp_path, "libribrain")[1][name()]


@pytest.mark.parametrize(
    ("session", "damage", "reason"),
    [
        ({"book": 3, "session": 10}, None, "known not to match"),
        ({"book": 6, "session": 3}, None, "known not to match"),
        ({"audible": SPOKEN + 0.5}, None, "not clearly louder"),
        ({"paused": -PAUSED}, None, "playing the audio once"),
        ({}, lambda path: path.unlink(), "audio is missing"),
        ({}, dangle, "not fetched"),
        ({}, lambda path: path.write_bytes(b"not a sound"), "cannot be read as audio"),
    ],
)
def test_sessions_without_usable_audio_keep_their_words(tmp_path, session, damage, reason):
    *_, audio = write_session(tmp_path, **session)
    if damage:
        damage(audio)
    (recording,) = load_recordings(tmp_path, "libribrain", SPEECH)
    assert (recording.sounds, recording.stimulus) == ((), None)
    assert reason in recording.notes[0]
    times = recording.events["onset"] - JITTER + HALF_WORD + LATENCY
    assert_peaks(recording.signal.read()[1], times, 200)


def test_the_official_split_is_marked_once_its_test_session_is_there(tmp_path):
    def splits():
        return {r.name: r.split for r in load_recordings(tmp_path, "libribrain")}

    write_session(tmp_path, 2, 12)
    write_session(tmp_path, 1, 11, 2)
    assert {*splits().values()} == {None}
    write_session(tmp_path, 1, 12, 2)
    assert splits() == {name(1, 11, 2): "val", name(1, 12, 2): "test", name(2, 12): "train"}


def test_gaps_and_the_holdout(tmp_path):
    write_session(tmp_path)
    write_session(tmp_path, session=2)[1].unlink()
    write_session(tmp_path, session=3)[0].unlink()
    write_session(tmp_path, session=13)
    for root in (tmp_path, tmp_path / "Sherlock1"):
        listings, skipped = found(root, "libribrain")
        assert list(listings) == [name()]
        assert skipped == {
            name(session=2): "its events table is missing",
            name(session=3): "its MEG is missing",
            name(session=13): "the competition's holdout",
        }


def test_the_signal_holds_neither_samples_nor_a_handle(tmp_path):
    path, *_ = write_session(tmp_path)
    signal = found(tmp_path, "libribrain")[0][name()].read().signal
    signal.read(0, 10)
    with h5py.File(path, "r+") as file:  # HDF5 refuses this while the file is open for reading
        file["data"][0, 5] = 7
    assert pickle.loads(pickle.dumps(signal)).read(5, 6)[0, 0] == 7


def test_a_raw_session_has_its_events_under_another_run_and_no_orphaned_part(tmp_path):
    write_session(tmp_path, session=11, run=2)[0].unlink()
    info = mne.create_info(40, 1000, "mag")
    raw = mne.io.RawArray(np.zeros((40, 12_000)), info, verbose="error")
    path = place(tmp_path / f"Sherlock1/sub-0/ses-11/meg/{name(1, 11, 1)}_meg.fif")
    for naming in ("bids", "neuromag"):
        _, *later = raw.save(path, split_size="2MB", split_naming=naming, verbose="error")
    for part in later:
        part.unlink()
    listings, skipped = found(tmp_path, "libribrain")
    assert ([*listings], skipped) == ([name(1, 11, 2)], {})
    recording = listings[name(1, 11, 2)].read()
    assert (recording.duration, len(recording.events)) == (12, len(TEXTS))
