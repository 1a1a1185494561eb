"""Recordings as labs have them: with several rates, pauses, joins and stored corrections."""

import json
import pickle
import sys
import tomllib
from datetime import UTC, datetime
from pathlib import Path

import mne
import nibabel
import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

from neurolingua.neurodata import InputError, load_recordings, open_recording
from neurolingua.neurodata.errors import reading
from neurolingua.neurodata.formats import fmri, meeg
from neurolingua.neurodata.formats.raws import find_runs
from neurolingua.neurodata.formats.triggers import count_triggers, read_triggers
from neurolingua.neurodata.formats.vendors import ctf_joins
from tests.helpers import write_manifest
from tests.neurodata.recorders import write_edf, write_nwb, write_xdf


def make_raw(marks=(), seed=0):
    data = np.random.default_rng(seed).standard_normal((3, 1000)) * 1e-5
    raw = mne.io.RawArray(data, mne.create_info(["Fz", "Cz", "Pz"], 100, "eeg"))
    return raw.set_annotations(mne.Annotations(*zip(*marks, strict=True)) if marks else None)


def save(raw, path):
    raw.save(path) if path.suffix == ".fif" else raw.export(path)
    return path


def word_samples(recording):
    return np.rint(recording.events["onset"] * recording.sfreq).astype(int).tolist()


def test_brain_channels_at_other_rates_are_resampled_alike_wherever_a_read_starts(tmp_path):
    def wave(sfreq):
        return 9000 + 9000 * np.sin(14 * np.pi * np.arange(6 * sfreq) / sfreq).reshape(6, -1)

    status = np.zeros((6, 1024))
    status[2, 513] = 9  # shorter than a sample of the EEG
    channels = {"Fz": wave(256), "Cz": wave(256), "Pz": wave(100), "Oz": wave(384)}
    path = write_edf(tmp_path / "a.edf", channels | {"Status": status})
    signal = open_recording(path).signal
    whole = signal.read()
    np.testing.assert_allclose(whole[2:, 40:-40], whole[:2, 40:-40], atol=4e-6)
    for start, stop in (0, 5), (301, 777), (1500, 1536):
        np.testing.assert_allclose(signal.read(start, stop), whole[:, start:stop], atol=1e-8)
    assert read_triggers(path) == [(2.5, "9")]


@pytest.mark.parametrize("name", ["a.edf", "a.bdf"])
@pytest.mark.parametrize("others", [{}, {"ECG": np.ones((4, 200))}])
def test_a_word_after_a_pause_is_on_its_pulse(tmp_path, name, others):
    eeg, status = np.zeros((2, 4, 100))
    eeg[0, 25] = eeg[3, 50] = status[3, 50] = 7
    channels = {"Cz": eeg, "Status": status} | others
    path = write_edf(tmp_path / name, channels, [0, 1, 5, 6], [(0.25, "cat"), (6.5, "dog")])
    recording = open_recording(path)
    assert word_samples(recording) == np.flatnonzero(recording.signal.read()[0]).tolist()
    assert recording.bad_spans == ((2, 5),)
    assert read_triggers(path)[-2:] == [(6.5, "7"), (6.5, "dog")]


def test_edf_that_cannot_be_used_says_why(tmp_path):
    with pytest.raises(InputError, match="holds only annotations"):
        open_recording(write_edf(tmp_path / "a.edf", {}, marks=[(0.5, "cat")]))
    path = write_edf(tmp_path / "b.edf", {"Cz": np.ones((1, 9))}, None, [(0, "été")], "latin-1")
    with pytest.raises(InputError, match=r"not UTF-8.*save it as FIF"):
        open_recording(path)


@pytest.mark.parametrize("name", ["a_raw.fif", "a.edf", "a.vhdr", "a.set"])
def test_exports_keep_words_bad_spans_and_joins(tmp_path, name):
    first = make_raw([(2, 0.5, "cat"), (4, 1, "BAD_muscle")])
    path = save(mne.concatenate_raws([first, make_raw([(3, 0.5, "dog")])]), tmp_path / name)
    recording = open_recording(path)
    assert recording.events[["onset", "text"]].to_numpy().tolist() == [[2, "cat"], [13, "dog"]]
    assert recording.bad_spans == ((4, 5), (10, 10))
    assert (2, "cat") in read_triggers(path)


@pytest.mark.parametrize(
    "mark",
    [
        (3.995, 2.5, "boundary"),  # between two samples, with the length of what was cut
        (3.995, 0, "-99"),
        (4, 0.01, "New Segment/"),
        (4, 0.01, "DC Correction/"),
        (4, 0, "EDGE boundary"),
    ],
)
def test_each_formats_mark_of_a_join_is_a_break(mark):
    recording = open_recording(make_raw([(0, 0, mark[2]), mark]))
    assert (recording.bad_spans, len(recording.events)) == (((4, 4),), 0)


def test_biosemi_marks_a_join_in_its_status(tmp_path):
    status = np.full((5, 100), -(2**23))
    status[[0, 3], :40] += 2**16
    path = write_edf(tmp_path / "a.bdf", {"Cz": np.ones((5, 100)), "Status": status})
    assert open_recording(path).bad_spans == ((3, 3),)


def test_ctf_trials_are_joined_where_the_clock_jumps():
    clock = np.arange(400) + 50 * (np.arange(400) >= 200)
    raw = mne.io.RawArray([clock], mne.create_info(["SCLK01-177"], 100))
    assert ctf_joins(raw, 100).tolist() == [200]


@pytest.mark.parametrize(("sfreq", "n_passing"), [(100, 1), (1000, 1), (2048, 3)])
def test_a_code_that_the_port_passes_through_is_no_trigger(sfreq, n_passing):
    codes = np.zeros(400)
    codes[50 : 70 + n_passing], codes[50 + n_passing : 70] = 16, 17
    codes[300], codes[350:360], codes[360], codes[361:370] = 16, 3, 7, 4
    raw = mne.io.RawArray([codes], mne.create_info(["STI101"], sfreq, "stim"))
    found = [(round(time * sfreq), key) for time, key in read_triggers(raw)]
    assert found == [(50 + n_passing, "17"), (300, "16"), (350, "3"), (361, "4")]


def test_triggers_are_counted(tmp_path):
    marks = [(1, 0, "Stimulus/S 12"), (2, 0, "go!"), (3, 0, "Stimulus/S  7"), (4, 0, "go!")]
    counts = count_triggers(str(save(make_raw(marks), tmp_path / "take #1_raw.fif")))
    assert [*counts.items()] == [("7", 1), ("12", 1), ("go!", 2)]
    np.save(tmp_path / "a.npy", np.ones((2, 9)))
    assert count_triggers(str(tmp_path / "a.npy")) == count_triggers("") == {}


def test_stored_projectors_are_applied_and_the_users_object_is_left_alone(tmp_path):
    raw = make_raw()
    raw.add_proj(mne.compute_proj_raw(raw, n_eeg=1))
    epochs = mne.make_fixed_length_epochs(raw, 5, proj=False)
    expected = raw.copy().apply_proj().get_data()
    for source in raw, epochs, save(raw, tmp_path / "a_raw.fif"):
        piece = open_recording(source).signal.pick([2, 0]).read(7, 900)
        np.testing.assert_allclose(piece, expected[[2, 0], 7:900], atol=1e-10)
    assert not raw.proj


def test_ctf_runs_at_different_grades_read_alike(real_data, tmp_path):
    path = real_data / "formats/fif/test_ctf_comp_raw.fif"
    raw = mne.io.read_raw(path, preload=True).apply_gradient_compensation(0)
    third = open_recording(path).signal.read()
    zeroth = open_recording(save(raw, tmp_path / "a_raw.fif")).signal.read()
    np.testing.assert_allclose(zeroth, third, atol=1e-4 * third.std())


def test_real_projectors_of_three_kinds_of_sensor_act_as_in_mne(real_data):
    path = real_data / "formats/fif/test_move_anon_erm_raw.fif"
    raw = (
        mne.io.read_raw_fif(path, allow_maxshield="yes")
        .load_data()
        .apply_proj()
        .pick("data", exclude=())
    )
    expected, read = raw.get_data(), open_recording(path).signal.read()
    good = ~np.isin(raw.ch_names, raw.info["bads"])
    assert (np.abs(read - expected).max(axis=1) <= 1e-3 * expected.std(axis=1))[good].all()


def test_egi_opens_with_its_pause(tmp_path, capsys):
    import mffpy

    writer = mffpy.Writer(str(tmp_path / "a.mff"))
    writer.addxml("fileInfo", recordTime=datetime(2020, 1, 1, 1, 1, 1, 1000, tzinfo=UTC))
    writer.add_coordinates_and_sensor_layout("HydroCel GSN 32 1.0")
    samples = mffpy.bin_writer.BinWriter(sampling_rate=250)
    samples.add_block(np.ones((33, 500), "f4"))
    samples.add_block(np.full((33, 500), 2, "f4"), offset_us=1_000_000)
    writer.addbin(samples)
    writer.write()
    capsys.readouterr()
    recording = open_recording(tmp_path / "a.mff")
    np.testing.assert_allclose(recording.bad_spans, [(2, 3)], atol=0.003)
    np.testing.assert_allclose(recording.signal.read(750, 760), 2e-6, rtol=1e-6)
    assert not capsys.readouterr().out


def test_the_user_is_told_of_maxshield(real_data, caplog):
    load_recordings(real_data / "formats/fif/test_move_anon_erm_raw.fif")
    assert "MaxShield" in caplog.text


def test_an_eeglab_epoch_is_named_by_its_event_at_time_zero(real_data):
    recording = open_recording(real_data / "formats/eeglab/test_epochs_onefile.set")
    assert recording.events["text"].tolist() == ["S255", "S  8", "S255", "S  9"]


def test_eeglab_in_matlab_73_opens(tmp_path):
    from eeglabio.raw import export_set

    raw = make_raw()
    export_set(str(tmp_path / "a.set"), raw.get_data(), 100, raw.ch_names, fmt="v7.3")
    read = open_recording(tmp_path / "a.set").signal.read()
    np.testing.assert_allclose(read, raw.get_data(), rtol=1e-5)


def test_fieldtrip_trials_are_epochs(tmp_path):
    trials, times = np.empty((2, 2), object)
    trials[:], times[:] = [np.ones((2, 50)), np.zeros((2, 50))], [np.arange(50) / 100 - 0.1] * 2
    struct = {"label": np.array(["Fz", "Cz"], object), "trial": trials, "time": times}
    savemat(tmp_path / "a.mat", {"clean": struct | {"fsample": 100, "trialinfo": [[4], [9]]}})
    recording = meeg.read_file(tmp_path / "a.mat", part="clean")
    assert (recording.epoch_length, word_samples(recording)) == (50, [10, 60])
    assert recording.events["text"].tolist() == ["4", "9"]


def test_brainvision_files_may_be_renamed_together_even_to_anothers_old_name(tmp_path):
    for seed, old, new in (0, "s2", "s1"), (1, "s3", "s2"):
        save(make_raw([(seed + 1, 0, "cat")], seed), tmp_path / f"{old}.vhdr")
        for suffix in ".vhdr", ".vmrk", ".eeg":
            (tmp_path / (old + suffix)).rename(tmp_path / (new + suffix))
    for seed in 0, 1:
        recording = open_recording(tmp_path / f"s{seed + 1}.vhdr")
        assert recording.events["onset"].tolist() == [seed + 1]
        expected = make_raw(seed=seed).get_data()
        np.testing.assert_allclose(recording.signal.read(), expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "library"), [("a.cnt", "antio"), ("a.nwb", "pynwb"), ("a.nedf", "defusedxml")]
)
def test_a_missing_library_leads_to_the_extra(tmp_path, monkeypatch, name, library):
    monkeypatch.setitem(sys.modules, library, None)
    monkeypatch.delitem(sys.modules, "neurolingua.neurodata.formats.nwb", raising=False)
    (tmp_path / name).write_bytes(b"RIFF" + bytes(99))
    with pytest.raises(InputError, match=rf"needs {library}.*neurodata\[formats\]"):
        open_recording(tmp_path / name)


def test_the_model_packages_offer_the_same_extra():
    def extra(name):
        project = Path(__file__).parents[2] / "packages" / name / "pyproject.toml"
        return tomllib.loads(project.read_text())["project"]["optional-dependencies"]["formats"]

    assert extra("neurodata") == extra("shine") == extra("benji") == extra("brain2text")


def test_a_librarys_mend_is_kept(tmp_path):
    with pytest.raises(InputError, match="do this: sort it"), reading(tmp_path, "a folder"):
        raise ValueError("It is out of order, so do this:\n\n    sort it")


@pytest.mark.parametrize("sidecar", ["sub-1/func/sub-1_task-a_bold.json", "task-a_bold.json"])
def test_a_sidecars_repetition_time_beats_the_headers(tmp_path, sidecar):
    image = nibabel.Nifti1Image(np.arange(40.0).reshape(2, 2, 2, 5), np.eye(4))
    image.header.set_xyzt_units("mm", "sec")
    in_memory = fmri.read_nifti(image, nibabel.Nifti1Image(np.ones((2, 2, 2)), np.eye(4)))
    assert (in_memory.sfreq, in_memory.signal.read()[1, 2]) == (1, 7)
    (tmp_path / "sub-1/func").mkdir(parents=True)
    image.to_filename(path := tmp_path / "sub-1/func/sub-1_task-a_bold.nii.gz")
    (tmp_path / sidecar).write_text(json.dumps({"RepetitionTime": 2}))
    (tmp_path / "task-b_bold.json").write_text(json.dumps({"RepetitionTime": 3}))
    assert (open_recording(path).sfreq, open_recording(path, 0.25).sfreq) == (0.5, 0.25)


@pytest.mark.parametrize(
    ("name", "n_chans", "n_stored"),
    [("minimal", 3, 9), ("empty_streams", 1, 10), ("clock_resets", 8, 27815)],
)
def test_real_xdf_opens_with_its_markers_where_pyxdf_has_them(real_data, name, n_chans, n_stored):
    import pyxdf

    (recording,) = load_recordings(path := real_data / f"formats/xdf/{name}.xdf")
    good = recording.whole().without_bad_spans()
    assert recording.signal.n_chans == n_chans
    assert sum(piece.n_times for piece in good) == pytest.approx(n_stored, abs=2)
    if name == "clock_resets":
        cues, eeg = pyxdf.load_xdf(path)[0]
        stored = [np.abs(eeg["time_stamps"] - stamp).argmin() for stamp in cues["time_stamps"]]
        read = recording.signal.read()[:, word_samples(recording)]
        np.testing.assert_array_equal(read.T, eeg["time_series"][stored])


@pytest.mark.parametrize(("jitter", "chunk", "n_lost"), [(0, 1, 1), (0.002, 1, 25), (0.01, 16, 80)])
def test_lost_samples_are_told_from_jitter(jitter, chunk, n_lost):
    times = np.delete(np.arange(30_000 + n_lost), np.s_[9600 : 9600 + n_lost]) / 250.05
    delays = np.random.default_rng(0).exponential(jitter, 30_000 // chunk).repeat(chunk)
    starts, spans, sfreq = find_runs(times + delays, 250)
    assert (starts.tolist(), sfreq) == ([0, 9600], pytest.approx(250.05, abs=0.01))
    np.testing.assert_allclose(spans.ravel() - jitter, times[[0, 9599, 9600, -1]], atol=0.003)


def test_lost_samples_are_found_where_packets_share_one_stamp():
    times = np.delete(np.arange(6036), np.s_[2400:2436]) // 12 * 0.12
    starts, spans, sfreq = find_runs(times, 100)
    assert (starts.tolist(), round(sfreq)) == ([0, 2400], 100)
    assert spans[1, 0] - spans[0, 1] == pytest.approx(0.37, abs=0.005)


def test_xdf_with_several_streams_a_dropout_and_codes(tmp_path):
    stamps = np.delete(np.arange(1000), np.s_[300:350]) / 100 + 50
    values = np.outer(stamps == 57, [1, 1, 1])
    channels = [("Cz", "EEG"), ("Pz", "EEG"), ("X", "ACC")]
    amp = {"type": "EEG", "rate": 100, "stamps": stamps, "values": values, "channels": channels}
    codes = {"name": "port", "type": "Markers", "rate": 0, "stamps": [1, 7], "values": [3, 4]}
    streams = amp | {"name": "left"}, amp | {"name": "right"}, codes | {"offset": 50}
    path = write_xdf(tmp_path / "a.xdf", *streams)
    with pytest.raises(InputError, match=r"2 streams.*#left.*#right"):
        open_recording(path)
    recording = meeg.read_file(path, "eeg", part="right")
    assert (recording.channels, recording.bad_spans) == (("Cz", "Pz"), ((3, 3.5),))
    assert recording.signal.read()[0].argmax() == 700
    assert read_triggers(path, "right")[-1] == (7, "4")
    assert count_triggers(recording.origin)["3"] == 1


def test_nwb_with_time_stamps_trials_and_binned_counts(tmp_path):
    stamps = np.delete(np.arange(1000), np.s_[300:500]) / 100 + 2
    samples, counts = np.outer(stamps == 9, [1, 2]), np.arange(1800).reshape(600, 3)
    words = [(3.0, 3.5, "bad"), (9.0, 9.5, "dog")]
    path = write_nwb(tmp_path / "a.nwb", samples, words, [(1.0, 2.5)], counts, timestamps=stamps)
    recording = open_recording(path)
    assert (recording.modality, recording.events["text"].tolist()) == ("ieeg", ["bad", "dog"])
    assert word_samples(recording)[1] == recording.signal.read()[1].argmax()
    np.testing.assert_allclose(recording.bad_spans, [(0, 0.5), (3, 5)])
    binned = pickle.loads(pickle.dumps(meeg.read_file(path, part="counts")))
    assert (binned.sfreq, word_samples(binned)) == (50, [150, 450])
    np.testing.assert_array_equal(binned.signal.read(5, 9), counts[5:9].T)
    rows = [{"recording": "a.nwb", "subject": "1", "trigger": "trials"}] * 2
    assert [trial.offset for trial in load_recordings(write_manifest(tmp_path, rows))] == [1, 7]
    with pytest.raises(InputError, match=r"named spikes.*#acquisition/counts"):
        meeg.read_file(path, part="spikes")


@pytest.mark.parametrize("route", ["annotations", "trial_type", "text", "file"])
def test_words_bad_spans_and_breaks_are_told_apart_alike_on_every_route(tmp_path, route):
    words = [(1 + at / 2, 0.3, w) for at, w in enumerate(["the", "edge", "boundary", "impedance"])]
    marks = [(4, 0, "boundary"), (5, 0, "EDGE boundary"), (6, 0, "New Segment/"), (7, 1, "BAD_eye")]
    events = pd.DataFrame(words + marks, columns=["onset", "duration", "trial_type"])
    if route == "text":
        events["text"] = [word for *_, word in words] + ["n/a"] * len(marks)
    elif route == "file":
        events.to_csv(events := tmp_path / "events.csv", index=False)
    if route == "annotations":
        recording = open_recording(make_raw(words + marks))
    else:
        recording = open_recording(make_raw(), events=events)
    assert recording.events["text"].tolist() == [word for *_, word in words]
    assert recording.bad_spans == ((4, 4), (5, 5), (6, 6), (7, 8))


@pytest.mark.parametrize("name", ["Trig", "MARKER"])
@pytest.mark.parametrize("rate", [100, 400])
def test_a_channel_that_is_named_like_triggers_gives_them(tmp_path, name, rate):
    codes = np.zeros((4, rate))
    codes[2, rate // 2 :][:8] = 16
    path = write_edf(tmp_path / "a.edf", {"Cz": np.ones((4, 100)), name: codes})
    assert read_triggers(path) == [(2.5, "16")]


def test_depth_contacts_are_not_taken_for_a_headsets_channels():
    names = ["GYR1", "Gyrus1", "PM_a1", "GYROX", "PM.Focus", "MOT.Q0"]
    assert open_recording(np.ones((6, 99)), 10, names).channels == ("GYR1", "Gyrus1", "PM_a1")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.cnt", b"0" * 3000),
        ("a.gdf", b"GDF 1.25".ljust(252) + (10**6).to_bytes(4, "little")),
        ("a.vhdr", b"[Common Infos]\nNumberOfChannels=1000000"),
    ],
    ids=["cnt", "gdf", "vhdr"],
)
def test_a_damaged_header_is_refused_in_a_line(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name} is damaged"):
        open_recording(tmp_path / name)
