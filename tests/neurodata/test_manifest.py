import hashlib
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import mne
import numpy as np
import pytest
import soundfile

from neurolingua.neurodata import (
    PRESETS,
    Cache,
    InputError,
    Preprocessing,
    find_recordings,
    load_recordings,
    open_recording,
)
from neurolingua.neurodata.readers import dtu
from neurolingua.neurodata.recordings.channels import common_channels, match_channels
from tests.helpers import envelope, listener, write_manifest

SIGNAL = np.random.default_rng(0).standard_normal((3, 640))
ROW = {"recording": SIGNAL, "subject": "01", "sfreq": 64, "stimulus": envelope(0, 10)}


def read_one(folder, **changes):
    (listing,) = find_recordings(write_manifest(folder, [ROW | changes]))
    return listing.read()


def test_a_trial_is_cut_at_its_onset_and_its_events_count_from_there(tmp_path):
    (tmp_path / "events.csv").write_text("onset,duration,text\n0.5,0,during\n")
    trial = read_one(tmp_path, onset=2, stimulus=envelope(0, 5)[0], events="events.csv")
    assert trial.subject == "01"
    np.testing.assert_array_equal(trial.signal.read(), SIGNAL[:, 128:448].astype("f4"))
    assert trial.events[["onset", "text"]].to_numpy().tolist() == [[0.5, "during"]]


def test_times_count_from_the_first_stored_sample(tmp_path):
    impulse = np.zeros((1, 1000))
    impulse[0, 200] = 1
    info = mne.create_info(["Cz"], 100, "eeg")
    mne.io.RawArray(impulse, info, first_samp=500).save(tmp_path / "a_raw.fif")
    trial = read_one(tmp_path, recording="a_raw.fif", sfreq="", onset=2, stimulus=np.arange(100.0))
    assert trial.signal.read()[0, 0] == 1


@pytest.mark.parametrize("name", ["Erg1", "AUDIO", "TRIG", "Ergo-Left", "ECG", "HEOG", "STI 014"])
def test_auxiliary_channels_are_left_out_and_listed(tmp_path, name):
    (tmp_path / "names.txt").write_text(f"Fp1\n{name}\nTP7\n")
    recording = read_one(tmp_path, channels="names.txt")
    assert (recording.channels, recording.dropped_channels) == (("Fp1", "TP7"), (name,))
    np.testing.assert_array_equal(recording.signal.read(), SIGNAL[[0, 2]].astype("f4"))


def test_no_electrode_of_a_standard_cap_is_taken_for_auxiliary():
    for cap in ("biosemi64", "biosemi256", "GSN-HydroCel-128", "easycap-M1"):
        names = mne.channels.make_standard_montage(cap).ch_names
        recording = open_recording(np.ones((len(names), 300)), 64, names)
        assert recording.dropped_channels == ()


def test_channels_match_by_name_in_any_order_and_spelling():
    first = listener("a", envelope(0), channels=("Fp1", "MEG 0111", "Cz"))
    second = listener("b", envelope(0), channels=("MEG0111", "Oz", "FP1"))
    assert (shared := common_channels([first, second])) == ("Fp1", "MEG 0111")
    matched = match_channels(second, shared, 2)
    np.testing.assert_array_equal(matched.signal.read(), second.signal.read()[[2, 0]])
    with pytest.raises(InputError, match="b lacks the channels Cz"):
        match_channels(second, first.channels, 3)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"recording": "lost.npy"}, "lost.npy does not exist"),
        ({"subject": " "}, "'subject' is empty"),
        ({"sfreq": ""}, "does not say its sampling rate"),
        ({"sfreq": 0}, "sfreq must be from"),
        ({"split": "holdout"}, "split must be train, val or test"),
        ({"onset": 5}, "lasts from 5 to 15 s, but the recording from 0 to 10 s"),
        ({"onset": -11}, "lasts from -11 to -1 s"),
        ({"recording": np.ones((2000, 1100), "i1")}, "1024 are allowed"),
        ({"stimulus": np.ones((640, 300))}, "256 are allowed"),
        ({"bads": "Cz"}, "no names"),
        ({"trigger": 1}, "triggers"),
        ({"audio_channel": "both"}, "audio_channel must be one of left, right, mix"),
        ({"modality": "pet"}, "modality must be one of"),
        ({"montage": "swimming cap"}, "montage must be one of"),
    ],
)
def test_manifest_mistakes_name_the_line(tmp_path, changes, message):
    with pytest.raises(InputError, match=rf"manifest\.csv, line 2: .*{message}"):
        read_one(tmp_path, **changes)


def test_a_repeated_row_is_refused(tmp_path):
    path = write_manifest(tmp_path, [ROW, ROW | {"recording": "recording00.npy"}])
    with pytest.raises(InputError, match=r"line 3: .*repeat line 2"):
        find_recordings(path)


def test_signal_and_stimulus_are_resampled_together(tmp_path):
    wave = np.sin(np.arange(2500) / 20)
    row = ROW | {"recording": np.stack([wave, -wave]), "stimulus": wave, "sfreq": 250}
    (recording,) = load_recordings(write_manifest(tmp_path, [row]).parent, "auto", PRESETS["shine"])
    assert (recording.sfreq, recording.duration) == (64, 10)
    assert np.corrcoef(recording.signal.read()[0], recording.stimulus.read()[0])[0, 1] > 0.99


def test_real_dtu_files(real_data):
    listings = find_recordings(real_data / "dtu", "dtu", subjects=["1", "10"])
    assert [listing.subject for listing in listings] == ["10"] * 10 + ["1"] * 10
    (recording,) = Cache().load(listings[-1], Preprocessing())
    path = real_data / "dtu" / "DTU_S1_009.npz"
    with np.load(path) as arrays:
        np.testing.assert_array_equal(recording.signal.read(), arrays["eeg"].T)
        np.testing.assert_allclose(recording.stimulus.read(), arrays["envelope"].T)
    assert (recording.duration, recording.channels[:2]) == (50, ("Fp1", "AF7"))
    assert len(dtu.checksums()) == 180
    assert dtu.checksums()[path.name] == hashlib.sha256(path.read_bytes()).hexdigest()


@pytest.fixture
def dtu_server(tmp_path, monkeypatch):
    """Serve two generated trials on loopback, in place of the published ones."""
    (folder := tmp_path / "served").mkdir()
    for name in ("DTU_S1_000.npz", "DTU_S2_000.npz"):
        np.savez(folder / name, eeg=np.ones((640, 64)), envelope=envelope(0, 10).T)
    digests = {p.name: hashlib.sha256(p.read_bytes()).hexdigest() for p in folder.iterdir()}
    handler = partial(SimpleHTTPRequestHandler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setattr(dtu, "URL", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setattr(dtu, "checksums", lambda: digests)
        yield folder
        server.shutdown()


def test_dtu_downloads_what_is_asked_for_once(dtu_server, tmp_path):
    cache = Cache(tmp_path / "cache")
    (listing,) = find_recordings(None, "dtu", ["2"], cache)
    assert listing.read().duration == 10
    (dtu_server / "DTU_S2_000.npz").unlink()
    assert len(find_recordings(None, "dtu", cache=cache)) == 2


def test_a_damaged_download_is_refused_and_not_kept(dtu_server, tmp_path):
    (dtu_server / "DTU_S1_000.npz").write_bytes(b"not the data")
    with pytest.raises(InputError, match=r"DTU_S1_000\.npz .*checksum is wrong"):
        find_recordings(None, "dtu", ["1"], Cache(tmp_path / "cache"))
    assert not list((tmp_path / "cache").rglob("*.npz"))


@pytest.fixture
def session(tmp_path):
    """A recording with an impulse 100 ms after each trigger, and a sound with a click then."""
    data = np.zeros((2, 20_000))
    for sample, code in ((2000, 7), (2003, 9), (8000, 7), (14_000, 7)):
        data[0, sample + 100], data[1, sample] = sample * (code == 7), code
    info = mne.create_info(["Cz", "STI 014"], 1000, ["eeg", "stim"])
    raw = mne.io.RawArray(data, info, first_samp=500)
    raw.set_annotations(mne.Annotations([8, 9], [0, 0.5], ["Stimulus/S 12", "BAD_blink"]))
    raw.save(tmp_path / "s_raw.fif")
    click = np.zeros((3 * 44_100, 2))
    click[4390:4430] = 0.5
    soundfile.write(tmp_path / "click.wav", click, 44_100)
    return {"recording": "s_raw.fif", "subject": "01", "stimulus": "click.wav"}


def test_repeated_rows_take_a_triggers_occurrences_in_order(tmp_path, session):
    rows = [session | {"trigger": code} for code in (7, "7.0", "S 12", 9)]
    settings = Preprocessing(sfreq=100, speech=True)
    trials = load_recordings(write_manifest(tmp_path, rows), "auto", settings)
    assert [trial.offset for trial in trials] == [2, 8, 8, 2.003]
    assert trials[0].notes == ("Trigger 7 occurs 3 times; the first 2 are used.",)
    assert trials[1].bad_spans == ((1, 1.5),)
    for trial in trials[:3]:
        assert (trial.duration, trial.stimulus.n_chans) == (3, 11)
        assert trial.signal.read()[0].argmax() == trial.stimulus.read()[1].argmax() == 10


def test_a_missing_trigger_is_refused_with_those_present(tmp_path, session):
    with pytest.raises(InputError, match=r"line 2: .*trigger 8.* It has: 7 \(3x\), 9 \(1x\)"):
        load_recordings(write_manifest(tmp_path, [session | {"trigger": 8}]))


def test_trials_without_a_stimulus_last_until_the_next(tmp_path, session):
    rows = [session | {"trigger": 7, "stimulus": "", "onset": -0.5}] * 3
    trials = load_recordings(write_manifest(tmp_path, rows))
    assert [(trial.offset, trial.duration) for trial in trials] == [(1.5, 6), (7.5, 6), (13.5, 6.5)]


def test_audio_that_outlasts_its_recording_is_cut_with_a_note(tmp_path, session):
    path = write_manifest(tmp_path, [session | {"onset": 19}])
    (trial,) = load_recordings(path, "auto", PRESETS["shine"])
    assert trial.stimulus.n_times == 64
    assert trial.notes == ("click.wav outlasts it by 2.0 s, and is cut.",)


def test_events_past_the_end_are_counted_and_milliseconds_refused(tmp_path):
    path = write_manifest(tmp_path, [ROW | {"events": "events.csv"}])
    (tmp_path / "events.csv").write_text("onset,duration,word\n1,0,a\n9,0,b\n11,0,c\nn/a,0,d\n")
    (recording,) = load_recordings(path)
    assert recording.events["text"].tolist() == ["a", "b"]
    assert "1 of 4 rows without onset" in recording.notes[0]
    assert "1 of 3 events outside" in recording.notes[1]
    (tmp_path / "events.csv").write_text("onset,duration,word\n1000,0,a\n9000,0,b\n")
    with pytest.raises(InputError, match="not milliseconds"):
        load_recordings(path)


def test_a_dangling_link_is_named(tmp_path):
    (tmp_path / "annexed.edf").symlink_to(".git/annex/objects/gone")
    with pytest.raises(InputError, match=r"annexed\.edf is a link to a missing file"):
        read_one(tmp_path, recording="annexed.edf")


def test_a_montage_gives_positions_and_names(tmp_path):
    recording = read_one(tmp_path, recording=np.ones((32, 640)), montage="BioSemi32")
    heights = dict(zip(recording.channels, recording.positions[:, 2], strict=True))
    assert max(heights, key=heights.get) == "Cz"


def test_features_at_another_rate_are_noticed_and_can_be_declared(tmp_path):
    faster = {"recording": SIGNAL.repeat(2, axis=1), "sfreq": 128}
    with pytest.raises(InputError, match=r"128 Hz.*only 50%.*stimulus_sfreq"):
        read_one(tmp_path, **faster)
    stimulus = read_one(tmp_path, **faster, stimulus_sfreq=64).stimulus.read()
    assert np.corrcoef(stimulus[:, ::2], ROW["stimulus"])[0, 1] > 0.999


def test_a_real_textgrid_with_two_speakers_needs_its_tier(real_data, tmp_path):
    events = real_data / "formats/textgrid/michaelandsickmichael.TextGrid"
    row = {"recording": np.ones((2, 6400)), "events": events}
    with pytest.raises(InputError, match="tier"):
        read_one(tmp_path, **row, stimulus="")
    assert len(read_one(tmp_path, **row, stimulus="", tier="michael").events)


@pytest.mark.parametrize("column", ["onset (s)", "triggers"])
def test_a_nearly_right_column_is_not_ignored(tmp_path, column):
    with pytest.raises(InputError, match=f"Call it '{column[:5]}"):
        read_one(tmp_path, **{column: 2, "offset": 3})


def test_bad_rows_in_an_events_table_are_spans(tmp_path):
    (tmp_path / "events.csv").write_text("onset,duration,text\n1,2,BAD_muscle\n4,0,bad\n")
    recording = read_one(tmp_path, events="events.csv")
    assert (recording.bad_spans, recording.events["text"].tolist()) == (((1, 3),), ["bad"])


def test_triggers_three_samples_apart_stay_two_trials(tmp_path):
    data = np.zeros((2, 3000))
    data[1, [101, 104]] = 7
    raw = mne.io.RawArray(data, mne.create_info(["Cz", "STI101"], 1000, ["eeg", "stim"]))
    raw.save(tmp_path / "a_raw.fif")
    rows = [{"recording": "a_raw.fif", "subject": "01", "trigger": 7}] * 2
    trials = load_recordings(write_manifest(tmp_path, rows), "auto", Preprocessing(sfreq=100))
    assert [trial.offset for trial in trials] == [0.101, 0.104]


def test_accents_typed_apart_name_the_same_file_and_person(tmp_path):
    np.save(tmp_path / "Zo\u00eb.npy", SIGNAL)
    recording = read_one(tmp_path, recording="Zoe\u0308.npy", subject="Zoe\u0308")
    assert recording.subject == "Zo\u00eb"
