import gzip
import shutil

import edfio
import mne
import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_predict

from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.preprocessing import Preprocessing
from neurolingua.neurodata.readers import _gzipped_bdf
from neurolingua.neurodata.sources import load_recordings
from tests.neurodata.readers.bursts import (
    assert_aligned,
    bumps,
    dangle,
    found,
    place,
    responses,
    tones,
    write_table,
)

STORY, TIMES, DURATION = "audiobook_7_5", [1.0, 5.5, 11.0], 12.4
PULSES = [*range(13), DURATION - 0.001]
ONSET, STRETCH = 2.25, 1.003
CZ = 47
SPEECH = Preprocessing(sfreq=64, speech=True)


def run_name(subject="001", task="listeningActive"):
    return f"sub-{subject}_ses-shortstories01_task-{task}_run-01"


def write_archive(path, audio, rate):
    np.savez(plain := place(path).with_suffix(""), audio=audio, fs=rate)
    path.write_bytes(gzip.compress(plain.read_bytes(), 1))
    plain.unlink()


def write_audio(root):
    write_archive(root / f"stimuli/eeg/{STORY}.npz.gz", tones(TIMES, DURATION, 16000), 16000)


def write_derivative(root, prefix="preprocessed_", run=None, story=STORY, joint="_-_"):
    run = run or run_name()
    folder = root / f"derivatives/{prefix}eeg" / run[:7] / "ses-shortstories01"
    path = place(folder / f"{run}_desc-preproc-audio-{story}_eeg.npy")
    np.save(path, responses(TIMES, 15, 64, 64, CZ).astype(float))
    stimuli = root / f"derivatives/{prefix}stimuli"
    np.save(place(stimuli / f"{STORY}{joint}envelope.npy"), bumps(TIMES, DURATION, 64)[:, None])
    np.save(stimuli / f"{STORY}_-_mel.npy", np.ones((790, 28)))
    return path


def write_raw(root, pulses=PULSES, seconds=16, is_on_at_start=False):
    write_audio(root)
    track = np.zeros(round(DURATION * 16000), np.float32)
    track[np.rint(np.multiply(PULSES, 16000)).astype(int)[:, None] + np.arange(16)] = 1
    write_archive(root / f"stimuli/eeg/t_{STORY}.npz.gz", track, 16000)
    stem = root / "sub-001/ses-shortstories01/eeg" / run_name()
    write_table(
        stem.with_name(f"{stem.name}_events.tsv"),
        "onset duration stim_file trigger_file",
        [[2, DURATION, f"eeg/{STORY}.npz.gz", f"eeg/t_{STORY}.npz.gz"]],
    )
    eeg = 100 * responses(ONSET + STRETCH * np.array(TIMES), seconds, 1024, 66, CZ) - 3000
    status = np.full(eeg.shape[1], 254.0)
    status[np.rint((ONSET + STRETCH * np.array(pulses)) * 1024).astype(int)] = 255
    status[:3] += is_on_at_start
    status[5000:] += 2**20  # the amplifier's own bits
    names = [f"{bank}{n}" for bank in "AB" for n in range(1, 33)] + ["EXG1", "Erg1", "Status"]
    signals = [
        edfio.BdfSignal(row, 1024, label=name, physical_range=(-limit, limit - 1))
        for row, name, limit in zip([*eeg, status], names, [2**18] * 66 + [2**23], strict=True)
    ]
    path = stem.with_name(f"{stem.name}_eeg.bdf.gz")
    path.write_bytes(gzip.compress(edfio.Bdf(signals).to_bytes(), 1))
    return path


@pytest.mark.parametrize(("prefix", "joint"), [("preprocessed_", "_"), ("", "_-_")])
def test_derivatives_have_the_stored_envelope_or_else_features_of_the_audio(
    tmp_path, prefix, joint
):
    write_derivative(tmp_path, prefix, joint=joint)
    (recording,) = load_recordings(tmp_path, "sparrkulee", SPEECH)
    assert_aligned(recording, "Cz", TIMES)
    assert (recording.stimulus.n_chans, recording.stimulus.n_times) == (1, 794)
    assert (recording.subject, recording.session) == ("001", "shortstories01")
    assert recording.positions[:, 2].argmax() == CZ

    write_audio(tmp_path)
    (recording,) = load_recordings(tmp_path, "sparrkulee", SPEECH)
    assert_aligned(recording, "Cz", TIMES)
    assert recording.stimulus.n_chans == 11


def test_partial_derivatives(tmp_path):
    write_derivative(tmp_path)
    write_derivative(tmp_path, run=run_name(task="restingState"), story="None")
    write_derivative(tmp_path, run=run_name("002"), story="podcast_1")
    dangle(write_derivative(tmp_path, run=run_name("003")))
    write_derivative(tmp_path, run=run_name("004"), story="audiobook_1_artefact")
    listings, skipped = found(tmp_path, "sparrkulee")
    assert list(listings) == [run_name()]
    assert skipped == {
        run_name(task="restingState"): "recorded at rest",
        run_name("002"): "its audio or envelope is missing",
        run_name("003"): "its EEG is a link to a file that was not fetched",
        run_name("004"): "a control run, which the authors leave out",
    }


@pytest.mark.parametrize(
    "fault", [{}, {"pulses": PULSES[1:]}, {"pulses": PULSES[:-1]}, {"is_on_at_start": True}]
)
def test_raw_is_aligned_by_its_pulses(tmp_path, fault):
    write_raw(tmp_path, **fault)
    (recording,) = load_recordings(
        tmp_path, "sparrkulee-raw", Preprocessing(sfreq=256, speech=True)
    )
    assert_aligned(recording, "Cz", TIMES)
    assert recording.dropped_channels == ("EXG1", "Erg1", "Status")


@pytest.mark.parametrize("pulses", [PULSES[:5] + PULSES[6:], PULSES[2:], [*PULSES, 4.5]])
def test_raw_with_other_pulses_is_refused(tmp_path, pulses):
    write_raw(tmp_path, pulses)
    with pytest.raises(InputError, match=r"pulses in .*bdf.gz do not match the 14"):
        load_recordings(tmp_path, "sparrkulee-raw", SPEECH)


def test_raw_that_ends_during_the_story_is_kept_as_far_as_it_goes(tmp_path):
    write_raw(tmp_path, PULSES[:7], seconds=9)
    (recording,) = load_recordings(tmp_path, "sparrkulee-raw", SPEECH)
    assert_aligned(recording, "Cz", TIMES[:2])
    assert "ends after 7 of 14 pulses" in recording.notes[0]


def test_a_raw_control_run_is_skipped(tmp_path):
    events = write_raw(tmp_path).with_name(f"{run_name()}_events.tsv")
    events.write_text(events.read_text().replace(STORY, "audiobook_1_shifted"))
    assert "control" in found(tmp_path, "sparrkulee-raw")[1][run_name()]


def test_partial_and_truncated_raw(tmp_path):
    path = write_raw(tmp_path)
    path.with_name(f"{run_name(task='restingState')}_eeg.bdf.gz").touch()
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match=r"bdf.gz cannot be read .* cut short"):
        load_recordings(tmp_path, "sparrkulee-raw", SPEECH)
    (tmp_path / f"stimuli/eeg/t_{STORY}.npz.gz").unlink()
    assert found(tmp_path, "sparrkulee-raw")[1] == {
        run_name(): "its trigger track is missing",
        run_name(task="restingState"): "recorded at rest",
    }


def test_any_stretch_of_a_real_bdf_equals_mne(real_data, tmp_path, monkeypatch):
    monkeypatch.setattr(_gzipped_bdf, "CHUNK", 500)
    plain, path = real_data / "formats/bdf/test_bdf_stim_channel.bdf", tmp_path / "a.bdf.gz"
    path.write_bytes(gzip.compress(plain.read_bytes()))
    bdf, raw = _gzipped_bdf.GzippedBdf(path), mne.io.read_raw_bdf(plain, verbose="error")
    assert (bdf.sfreq, bdf.n_times, [*bdf.channels]) == (raw.info["sfreq"], len(raw), raw.ch_names)
    assert np.array_equal(bdf.status, raw.get_data("Status")[0].astype(int) & 0xFFFF)
    spans = np.sort(np.random.default_rng(0).integers(bdf.n_times, size=(20, 2)))
    for start, stop in [(0, bdf.n_times), (bdf.n_times - 1, bdf.n_times), *spans]:
        expected = raw.get_data("eeg", start, stop, units="uV")
        np.testing.assert_allclose(bdf.read(start, stop)[:-1], expected, rtol=1e-6)
    assert np.array_equal(bdf.pick([2, 0]).pick([0]).read(), bdf.read()[[2]])


def test_the_real_trigger_track_and_events_align_simulated_eeg(real_data, tmp_path):
    real = real_data / "sparrkulee"
    assert [*found(real, "sparrkulee-raw")[1].values()] == ["its EEG is missing"] * 2
    events = write_raw(tmp_path, [*range(120), 119.401], 124).with_name(f"{run_name()}_events.tsv")
    shutil.copyfile(next(real.glob("sub-031/*/eeg/*_events.tsv")), events)
    track = f"stimuli/eeg/t_{STORY}.npz.gz"
    shutil.copyfile(real / track, tmp_path / track)
    (sound,) = found(tmp_path, "sparrkulee-raw")[0][run_name()].read().sounds
    assert sound.onset == pytest.approx(ONSET, abs=1e-3)
    assert sound.stretch == pytest.approx(STRETCH, abs=1e-5)


def test_real_eeg_predicts_its_envelope(real_data):
    recordings = load_recordings(real_data / "sparrkulee", "sparrkulee", SPEECH)
    assert [(r.subject, r.signal.n_times) for r in recordings] == [("027", 7642), ("031", 7642)]
    eeg, envelope = recordings[1].signal.read(), recordings[1].stimulus.read()[0]
    lagged = np.vstack([np.roll(eeg / eeg.std(), -lag, axis=1) for lag in range(0, 17, 2)]).T

    def score(target):
        return np.corrcoef(cross_val_predict(Ridge(1e4), lagged, target), target)[0, 1]

    assert score(envelope) > 0.1 > max(score(np.roll(envelope, 64 * s)) for s in (-20, -2, 2, 20))
