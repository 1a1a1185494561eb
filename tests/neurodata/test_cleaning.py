"""Cleaning: what it finds, what it leaves alone, and how far it reaches."""

import json
from dataclasses import replace

import mne
import numpy as np
import pytest

from neurolingua.neurodata import PRESETS, Cache, InputError, load_recordings, open_recording
from neurolingua.neurodata.cli import main
from neurolingua.neurodata.preprocessing import Preprocessing
from neurolingua.neurodata.preprocessing.cleaning import Cleaner
from neurolingua.neurodata.recordings.corrected import uncleaned
from neurolingua.neurodata.recordings.recording import Recording
from neurolingua.neurodata.recordings.signals import ArraySignal
from neurolingua.neurodata.splitting.leaks import check_no_stimulus_channel
from neurolingua.neurodata.splitting.splits import Splitter

SFREQ = 128
CLEAN = Preprocessing(clean=True)
MONTAGE = mne.channels.make_standard_montage("biosemi32")
NAMES = MONTAGE.ch_names
PLACES = np.array([*MONTAGE.get_positions()["ch_pos"].values()])


def eeg(seconds=60, seed=0):
    """Simulate 10 µV of 1/f activity that neighbouring electrodes share."""
    rng, n_times = np.random.default_rng(seed), seconds * SFREQ
    slope = np.fft.rfftfreq(n_times, 1 / SFREQ).clip(1) ** -0.5
    sources = np.fft.irfft(np.fft.rfft(rng.standard_normal((32, n_times))) * slope)
    signal = np.exp(-np.linalg.norm(PLACES[:, None] - PLACES, axis=2) / 0.04) @ sources
    return 1e-5 * signal / signal.std()


def noise(*shape):
    return np.random.default_rng(9).standard_normal(shape)


def blinks(seconds=60):
    times = np.arange(seconds * SFREQ)[:, None] / SFREQ
    course = np.exp(-0.5 * ((times - np.arange(2, seconds, 3.7)) / 0.07) ** 2).sum(axis=1)
    return 2.5e-4 * np.outer(np.exp(-np.linalg.norm(PLACES - [0, 0.1, 0], axis=1) / 0.05), course)


def as_raw(signal):
    raw = mne.io.RawArray(signal, mne.create_info(NAMES, SFREQ, "eeg"), verbose="error")
    return raw.set_montage(MONTAGE)


def bare(signal, **fields):
    return Recording("test", ArraySignal(signal), SFREQ, **fields)


def error(recording, truth):
    return np.linalg.norm(recording.signal.read() - truth) / np.linalg.norm(truth)


def test_the_bad_channels_are_those_that_pyprep_chooses():
    from pyprep import NoisyChannels

    signal = eeg() + blinks()
    signal[[3, 17, 25]] += noise(3, signal.shape[1]) * [[5e-5], [1e-4], [4e-4]]
    signal[9] = 0
    raw = as_raw(signal)
    theirs = NoisyChannels(raw, random_state=0)
    theirs.find_bad_by_nan_flat()
    theirs.find_bad_by_deviation()  # correlation alone also takes sound channels of a sparse cap
    theirs.find_bad_by_hfnoise()
    cleaner = Cleaner(open_recording(raw), SFREQ)
    cleaner.read()
    assert [*cleaner.found("flat")] == theirs.bad_by_flat == [NAMES[9]]
    assert {*cleaner.found("noisy")} == {*theirs.get_bads()} - {NAMES[9]}
    assert [*cleaner.found("noisy")] == [NAMES[3], NAMES[17], NAMES[25]]


@pytest.mark.parametrize("has_positions", [True, False])
def test_bad_channels_are_interpolated_before_the_reference_can_spread_them(has_positions):
    signal = (truth := eeg()).copy()
    signal[3], signal[12] = 4e-4 * noise(signal.shape[1]), 0
    recording = open_recording(as_raw(signal))
    recording = recording if has_positions else replace(recording, positions=None)
    cleaned = replace(CLEAN, reference="average").prepare_signal(recording)
    assert error(cleaned, truth - truth.mean(axis=0)) < 0.25
    assert cleaned.cleaning == ("Noisy, and interpolated: F3.", "Flat, and interpolated: Pz.")


@pytest.mark.parametrize("kind", ["eeg", "mag"])
def test_blinks_a_jolt_and_hum_are_suppressed_in_any_unit(kind):
    unit, times = {"eeg": 1, "mag": 1e-8}[kind], np.arange(60 * SFREQ) / SFREQ
    signal = (truth := eeg()) + blinks() + 2e-5 * noise(32, 1) * np.sin(2 * np.pi * 60 * times)
    signal[:, 4000:4020] += 3e-4 * noise(32, 1)
    cleaned = CLEAN.prepare_signal(bare(signal * unit, channel_types=(kind,) * 32))
    assert error(bare(signal), truth) > 2 > 0.4 > error(cleaned, truth * unit)
    assert [sentence.split()[0] for sentence in cleaned.cleaning] == ["Mains", "Blinks"]


@pytest.mark.parametrize(
    "recording",
    [
        bare(eeg(20)),
        bare(eeg(20) * np.where(np.arange(32) < 5, 1e6, 1)[:, None]),  # in two units
        bare(eeg(20) * np.where(np.arange(32) == 5, 20, 1)[:, None]),
        bare(noise(16, 2000) * np.linspace(1, 8, 16)[:, None] ** 1.5),
        bare(np.random.default_rng(0).poisson(0.03, (32, 2000))),
        bare(np.zeros((32, 2000))),
        bare((eeg(20) + blinks(20))[:4]),
        bare((eeg(20) + blinks(20))[:, 200:400]),
        bare(eeg(20) + blinks(20), epoch_length=SFREQ // 2),
        bare(eeg(20) + blinks(20), modality="emg"),
        bare(eeg(20) + blinks(20), modality="ieeg"),
        bare(eeg(20) + blinks(20), modality="fmri"),
    ],
)
def test_sound_signals_and_those_that_it_cannot_judge_are_left_alone(recording):
    cleaned, plain = CLEAN.prepare_signal(recording), Preprocessing().prepare_signal(recording)
    np.testing.assert_array_equal(cleaned.signal.read(), plain.signal.read())
    assert not cleaned.cleaning


def test_reading_in_pieces_changes_nothing():
    signal = eeg(30) + blinks(30)
    signal[3, 1000:] += 4e-4 * noise(signal.shape[1] - 1000)
    cleaner = Cleaner(bare(signal, bad_spans=((7, 7), (20, 21))), SFREQ)
    pieces = [cleaner.read(start, min(start + 777, 3840)) for start in range(0, 3840, 777)]
    np.testing.assert_array_equal(np.hstack(pieces), cleaner.read())


@pytest.mark.parametrize("fold", [None, 0, 2])
def test_changing_the_test_span_does_not_change_the_training_data(fold):
    splitter = Splitter("span", 0.15, 0.15, folds=None if fold is None else 4)
    signal, stimulus = eeg() + blinks(), ArraySignal(noise(60 * SFREQ))

    def split():
        return splitter.split([CLEAN.prepare_signal(bare(signal, stimulus=stimulus)).whole()], fold)

    (test,), before = split().test, split().train
    signal[:, test.start : test.stop] = 5 * (eeg(seed=1) + blinks()[::-1])[:, : test.n_times]
    for old, new in zip(before, split().train, strict=True):
        np.testing.assert_array_equal(old.signal.read(), new.signal.read())
        assert np.abs(old.signal.read() - uncleaned(old.signal).read()).max() > 5e-5


def test_a_copy_of_the_stimulus_is_refused_though_cleaning_removes_it(tmp_path):
    signal, envelope = eeg(), np.abs(noise(60 * SFREQ))
    signal[7] = envelope
    np.save(tmp_path / "eeg.npy", signal)
    np.save(tmp_path / "envelope.npy", envelope)
    source = tmp_path / "manifest.csv"
    source.write_text(f"recording,subject,sfreq,stimulus\neeg.npy,1,{SFREQ},envelope.npy")
    (recording,) = load_recordings(source, "auto", PRESETS["shine"], Cache(tmp_path / "cache"))
    assert recording.cleaning == ("Noisy, and interpolated: row 7.",)
    with pytest.raises(InputError, match="row 7 nearly equals the stimulus"):
        check_no_stimulus_channel(recording.whole())


def test_inspect_lists_triggers_suspect_channels_ignored_columns_and_cleaning(tmp_path, capsys):
    signal, pulses = 1e-5 * noise(32, 60 * SFREQ), np.zeros((1, 60 * SFREQ))
    signal[[3, 17, 25]] *= 40
    for number in range(10):
        pulses[0, 300 + 600 * number :][:5] = 11 if number < 7 else 200
    triggers = mne.io.RawArray(pulses, mne.create_info(["STI 014"], SFREQ, "stim"), verbose="error")
    raw = as_raw(signal).add_channels([triggers], force_update_info=True)
    raw.save(tmp_path / "a_raw.fif", verbose="error")
    (source := tmp_path / "manifest.csv").write_text("recording,subject,age\na_raw.fif,1,30")
    assert main(["inspect", str(source), "--json"]) == 0
    (found,) = json.loads(capsys.readouterr().out)
    assert found["triggers"] == {"11": 7, "200": 3}
    assert found["suspect_channels"] == dict.fromkeys(["F3", "PO4", "FC2"], "noisy")
    assert found["ignored_columns"] == ["age"]
    assert main(["inspect", str(source)]) == 0
    text = capsys.readouterr().out
    for part in "11 (7x), 200 (3x)", "F3 (noisy)", "columns age", "interpolated: F3, PO4, FC2.":
        assert part in text


def with_noisy_channels(signal, size=4e-4):
    signal = signal.copy()
    signal[[2, 9, 20]] += size * noise(3, signal.shape[1])
    return signal


@pytest.mark.parametrize("bads", [(), [NAMES[row] for row in (2, 9, 20)]])
@pytest.mark.parametrize("channels", [None, "eeg"])
def test_a_projector_does_not_spread_bad_channels(bads, channels):
    truth, good = eeg(20), np.setdiff1d(range(32), [2, 9, 20])
    raw = as_raw(with_noisy_channels(truth)).set_eeg_reference(projection=True, verbose="error")
    settings = Preprocessing(channels, clean=not bads)
    prepared = settings.prepare_signal(open_recording(raw, bads=bads, onset=1))
    expected = (truth[good] - truth[good].mean(axis=0))[:, SFREQ:]
    np.testing.assert_allclose(prepared.signal.read()[good], expected, atol=1e-8)


def test_projectors_are_applied_with_or_without_cleaning_unless_turned_off():
    raw = as_raw(signal := eeg(10)).set_eeg_reference(projection=True, verbose="error")
    recording, projected = open_recording(raw), signal - signal.mean(axis=0)
    for settings in CLEAN, Preprocessing():
        assert error(settings.prepare_signal(recording), projected) < 1e-5
        assert error(replace(settings, project=False).prepare_signal(recording), signal) < 1e-5
        assert (
            error(replace(settings, channels="Cz").prepare_signal(recording), projected[31]) < 1e-5
        )


def test_real_magnetometers_survive_a_noisy_and_a_flat_one(real_data):
    raw = mne.io.read_raw(real_data / "formats/fif/141027_cropped_90Hz_raw.fif", verbose="error")
    raw = raw.load_data().pick("mag")
    expected, signal = raw.copy().apply_proj().get_data(), raw.get_data()
    signal[0] += 30 * signal[0].std() * noise(raw.n_times)
    signal[1] = 0
    cleaned = CLEAN.prepare_signal(open_recording(mne.io.RawArray(signal, raw.info)))
    pairs = zip(cleaned.signal.read(), expected, strict=True)
    assert np.median([np.corrcoef(*pair)[0, 1] for pair in pairs]) > 0.99


@pytest.mark.parametrize(("size", "n_sentences"), [(0, 0), (4e-4, 1)])
def test_a_named_reference_is_never_interpolated(size, n_sentences):
    signal = eeg(20)
    signal[31] = size * noise(signal.shape[1])
    cleaned = replace(CLEAN, reference="cz").prepare_signal(open_recording(as_raw(signal)))
    assert error(cleaned, signal - signal[31]) < 1e-5
    assert ["reference" in text and "Cz" in text for text in cleaned.cleaning] == [1] * n_sentences


def test_noisy_channels_and_blinks_are_found_beneath_a_common_mode():
    truth, common = eeg(30), 30 * eeg(30, seed=1)[0]
    recording = open_recording(as_raw(with_noisy_channels(truth + blinks(30), 1e-4) + common))
    cleaned = replace(CLEAN, reference="average").prepare_signal(recording)
    assert cleaned.cleaning[0] == "Noisy, and interpolated: F7, CP5, CP6."
    assert error(cleaned, truth - truth.mean(axis=0)) < 0.6


def test_a_jolt_in_a_short_epoch_is_suppressed_and_no_other_epoch_changes():
    signal = (truth := eeg(6)).copy()
    signal[:, 300:312] += 1e-3 * noise(32, 1)
    cleaned = CLEAN.prepare_signal(bare(signal, epoch_length=SFREQ)).signal.read()
    assert np.abs(cleaned).max() < 2e-4
    np.testing.assert_allclose(np.delete(cleaned - truth, np.s_[256:384], axis=1), 0, atol=1e-10)


@pytest.mark.parametrize("rate", [0.05, 0.5])
def test_filtered_counts_are_not_cleaned(rate):
    rng = np.random.default_rng(0)
    counts = rng.poisson(rng.uniform(0, rate, (32, 1)), (32, 3000))
    assert not PRESETS["brain2qwerty"].prepare_signal(bare(counts)).cleaning


@pytest.mark.parametrize(("n_chans", "kind"), [(4, "eeg"), (16, "seeg")])
def test_inspect_names_noisy_channels_that_cleaning_leaves(tmp_path, capsys, n_chans, kind):
    signal = 1e-5 * noise(n_chans, 1000)
    signal[2] *= 30
    raw = mne.io.RawArray(signal, mne.create_info(NAMES[:n_chans], SFREQ, kind))
    raw.save(tmp_path / "a_raw.fif")
    capsys.readouterr()
    main(["inspect", str(tmp_path / "a_raw.fif"), "--json"])
    assert json.loads(capsys.readouterr().out)[0]["suspect_channels"] == {"F7": "noisy"}


def test_projecting_eeg_in_volts_does_not_disturb_meg_in_tesla():
    signal = np.vstack([eeg(10) + 1e-2, 1e-8 * eeg(10, seed=1)])
    raw = mne.io.RawArray(signal, mne.create_info(64, SFREQ, ["eeg"] * 32 + ["mag"] * 32))
    raw.add_proj(mne.compute_proj_raw(raw, n_grad=0, n_mag=3, n_eeg=3))
    recording, expected = open_recording(raw), raw.apply_proj().get_data()[32:]
    for prepared in recording, CLEAN.prepare_signal(recording):
        np.testing.assert_allclose(prepared.signal.read()[32:], expected, atol=1e-16)
