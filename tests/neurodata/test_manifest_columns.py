"""The columns that place, label and clean a trial, in a manifest and in Python."""

import mne
import nibabel
import numpy as np
import openpyxl
import pandas as pd
import pytest
import soundfile

from neurolingua.neurodata import (
    InputError,
    Preprocessing,
    find_recordings,
    load_recordings,
    open_recording,
    read_events,
)
from neurolingua.neurodata.audio import read_audio
from neurolingua.neurodata.readers.manifest import read_frame
from tests.helpers import write_manifest

RNG = np.random.default_rng(0)
SIGNAL = RNG.standard_normal((3, 1000))
ROW = {"recording": SIGNAL, "subject": "01", "sfreq": 100}
SPEECH = Preprocessing(sfreq=100, speech=True)
RATE = 8000


def load(folder, *rows):
    return load_recordings(write_manifest(folder, rows), "auto", SPEECH)


def bumps(times, sfreq, seconds):
    """Return smooth peaks at ``times``."""
    clock = np.arange(round(seconds * sfreq)) / sfreq
    return sum(np.exp(-(((clock - time) / 0.03) ** 2)) for time in times)


def sound(times, seconds):
    return 0.5 * bumps(times, RATE, seconds) * np.sin(np.arange(seconds * RATE))


def peak(signal, first, last):
    return first + signal.read(first, last)[0].argmax()


def raw_with(pulses, eeg):
    codes = np.zeros_like(eeg)
    for second, code in pulses:
        codes[round(second * 100)] = code
    return mne.io.RawArray([eeg, codes], mne.create_info(["Cz", "STI"], 100, ["eeg", "stim"]))


@pytest.fixture(params=["audio", "features"])
def story(request, tmp_path):
    """A stimulus of 20 s, with a peak and a word at 3 s and at 19 s."""
    soundfile.write(tmp_path / "story.wav", sound([3, 19], 20), RATE)
    (tmp_path / "words.csv").write_text("onset,duration,text\n3,0,a\n19,0,b\n")
    features = {"stimulus": bumps([3, 19], 200, 20), "stimulus_sfreq": 200}
    stimulus = {"stimulus": "story.wav"} if request.param == "audio" else features
    return {"subject": "01", "events": "words.csv", **stimulus}


def test_a_negative_onset_drops_what_preceded_the_recording(tmp_path, story):
    eeg = bumps([0.5, 16.5], 100, 30)
    (trial,) = load(tmp_path, story | {"recording": eeg[None], "sfreq": 100, "onset": -2.5})
    assert trial.duration == 17.5
    assert trial.events["onset"].tolist() == [0.5, 16.5]
    for signal in trial.signal, trial.stimulus:
        assert (peak(signal, 0, 100), peak(signal, 100, 1750)) == (50, 1650)


@pytest.mark.parametrize("end", [2, 1])
def test_an_end_trigger_corrects_clock_drift(tmp_path, story, end):
    starts, stretches = (1, 25), (1.01, 0.99)
    clocks = [*zip(starts, stretches, strict=True)]
    pulses = [(at + s * stretch, code) for at, stretch in clocks for s, code in ((0, 1), (20, end))]
    eeg = bumps([at + s * stretch for at, stretch in clocks for s in (3, 19)], 100, 50)
    raw_with(pulses, eeg).save(tmp_path / "a_raw.fif")
    row = story | {"recording": "a_raw.fif", "trigger": 1, "end_trigger": end}
    for trial in load(tmp_path, row, row):
        for first, last, onset in zip((0, 1000), (1000, 1970), trial.events["onset"], strict=True):
            assert peak(trial.signal, first, last) == round(100 * onset)
            assert peak(trial.stimulus, first, last) == round(100 * onset)


@pytest.mark.parametrize(("end", "message"), [(2, "comes 15 s .* lasts 20 s"), (3, "lacks an end")])
def test_an_end_trigger_that_does_not_fit_is_refused(tmp_path, story, end, message):
    raw_with([(1, 1), (16, 2)], np.ones(3000)).save(tmp_path / "a_raw.fif")
    with pytest.raises(InputError, match=message):
        load(tmp_path, story | {"recording": "a_raw.fif", "trigger": 1, "end_trigger": end})


@pytest.mark.parametrize("name", ["pair.wav", "pair.npz"])
def test_one_talker_per_ear_needs_audio_channel(tmp_path, name):
    pair = np.c_[sound([1], 4), sound([3], 4)]
    soundfile.write(tmp_path / "pair.wav", pair, RATE)
    np.savez(tmp_path / "pair.npz", audio=pair, fs=RATE)
    with pytest.raises(InputError, match=f"{name} has different sounds.*audio_channel"):
        load(tmp_path, ROW | {"stimulus": name})
    for channel, expected in ("left", [1, 0]), ("Right", [0, 1]), ("mix", [1, 1]):
        (trial,) = load(tmp_path, ROW | {"stimulus": name, "audio_channel": channel})
        envelope = trial.stimulus.read()[0]
        assert (envelope[[100, 300]] / envelope.max()).round().tolist() == expected


def test_sync_pulses_differ_from_speech_but_gain_delay_and_silence_do_not(tmp_path):
    voice, pulses = 0.1 * RNG.standard_normal(RATE), np.arange(RATE) == 100
    for other in 0.3 * np.roll(voice, 5), 0 * voice, 1e-4 * RNG.standard_normal(RATE):
        soundfile.write(tmp_path / "a.wav", np.c_[other, voice], RATE, subtype="FLOAT")
        np.testing.assert_allclose(
            read_audio(tmp_path / "a.wav")[0], (other + voice) / 2, atol=1e-6
        )
    for other in pulses, voice + voice[::-1]:
        soundfile.write(tmp_path / "a.wav", np.c_[other, voice], RATE)
        with pytest.raises(InputError, match="audio_channel"):
            read_audio(tmp_path / "a.wav")


@pytest.mark.parametrize(
    "bads", ["MEG 0111,Cz", "meg0111; CZ; ECG", "MEG0111 Cz", "['MEG 0111', 'Cz']"]
)
def test_bads_read_as_zeros(tmp_path, bads):
    (tmp_path / "names.txt").write_text("MEG 0111\nECG\nFz\nCz\n")
    row = ROW | {"recording": np.vstack([SIGNAL, np.full(1000, np.nan)]), "channels": "names.txt"}
    recording = find_recordings(write_manifest(tmp_path, [row | {"bads": bads}]))[0].read()
    assert recording.bad_channels == ("MEG 0111", "Cz")
    assert recording.signal.read().any(axis=1).tolist() == [False, True, False]
    with pytest.raises(InputError, match="lacks the channels Oz"):
        load(tmp_path, row | {"bads": "Oz"})


@pytest.mark.parametrize(
    ("column", "meant"),
    [
        *[(name, "stimulus_sfreq") for name in ("stimulus_freq", "stim_fs", "envelope rate (Hz)")],
        *[(name, "onset") for name in ("onset_sec", "onset [s]", "StimOnset", "onest", "start_ms")],
        *[(name, "trigger") for name in ("trigger_code", "Trig", "triggercode", "start trigger")],
        *[(name, "end_trigger") for name in ("trigger_end", "EndTrigger", "stop trigger")],
        *[(name, "bads") for name in ("bad", "bad_channels", "bad chans")],
        *[("sesion", "session"), ("folds", "fold"), ("cond", "condition"), ("TR (s)", "tr")],
        *[("audio channel", "audio_channel"), ("events_file", "events"), ("Splits", "split")],
    ],
)
def test_a_near_miss_column_is_refused(tmp_path, column, meant):
    with pytest.raises(InputError, match=f"Call it '{meant}'"):
        find_recordings(write_manifest(tmp_path, [ROW | {column: 1}]))


def test_labels_are_kept_and_other_columns_listed(tmp_path):
    others = (
        "voice",
        "task",
        "trial",
        "age",
        "notes",
        "folder",
        "offset",
        "subject_id",
        "run",
    )
    (recording,) = load(
        tmp_path, ROW | {"fold": "01", "condition": "noise"} | dict.fromkeys(others, 1)
    )
    assert (recording.fold, recording.condition) == ("01", "noise")
    assert recording.ignored_columns == others


def test_a_workbook_is_read_as_it_shows(tmp_path):
    np.save(tmp_path / "a.npy", SIGNAL)
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    sheet = book.create_sheet()
    for row in ["Study"], [], ["Recording", "subject", "sfreq", "onset"], ["a.npy", 1, 100, 2.5]:
        sheet.append(row)
    sheet.append(["a.npy", "007", "fast"])
    sheet["B4"].number_format = "00"
    book.save(tmp_path / "manifest.xlsx")
    first, second = find_recordings(tmp_path)
    assert (first.subject, first.read().offset, second.subject) == ("01", 2.5, "007")
    with pytest.raises(InputError, match=r"manifest\.xlsx, line 5: sfreq must be a number"):
        second.read()


def test_a_quoted_cell_may_hold_a_tab(tmp_path):
    rows = ["onset\tduration\ttext\tnote", '0\t1\t"a\t""b"""\t"x\ty"', '1\t1\t"\t"']
    (tmp_path / "events.tsv").write_text("\n".join(rows))
    assert read_events(tmp_path / "events.tsv")["text"].tolist() == ['a\t"b"', '"']


def test_python_says_what_a_manifest_does(tmp_path):
    raw = raw_with([(1, 11), (2, 12), (5, 11)], SIGNAL[0])
    soundfile.write(tmp_path / "a.wav", sound([1], 2), RATE)
    trial = open_recording(
        raw,
        trigger=11,
        occurrence=1,
        onset=0.5,
        stimulus=str(tmp_path / "a.wav"),
        events=pd.DataFrame({"onset": [1.0], "duration": [0.2], "word": ["cat"]}),
        split="Validation",
        fold=0,
    )
    assert (trial.offset, trial.duration, trial.split, trial.fold) == (5.5, 2, "val", "0")
    assert (trial.events["text"].tolist(), len(trial.sounds)) == (["cat"], 1)
    first = open_recording(raw, trigger=11, occurrence=0)
    assert (first.offset, first.duration, open_recording(raw, trigger=12).offset) == (1, 4, 2)
    with pytest.raises(InputError, match="no argument 'trigger_code'"):
        open_recording(raw, trigger_code=11)


def test_a_dataframe_is_a_manifest_whose_cells_hold_objects(tmp_path):
    raw = raw_with([(1, 11), (5, 11)], SIGNAL[0])
    image = nibabel.Nifti1Image(RNG.random((2, 2, 2, 9)), np.eye(4))
    mask = nibabel.Nifti1Image(np.arange(8.0).reshape(2, 2, 2), np.eye(4))
    np.save(tmp_path / "envelope.npy", SIGNAL[2])
    rows = [
        {"recording": raw, "trigger": 11, "stimulus": SIGNAL[1, :400]},
        {"recording": raw, "trigger": 11, "stimulus": SIGNAL[2, :400]},
        ROW | {"stimulus": tmp_path / "envelope.npy", "channels": [*"abc"], "bads": ["a", "c"]},
        {"recording": image, "mask": mask, "tr": 2},
    ]
    first, second, array, run = read_frame(pd.DataFrame(rows).assign(subject="01"))
    assert (first.offset, second.offset, second.subject) == (1, 5, "01")
    assert first.origin == second.origin != array.origin
    np.testing.assert_allclose(second.stimulus.read()[0], SIGNAL[2, :400], rtol=1e-6)
    assert (array.bad_channels, array.stimulus.n_times) == (("a", "c"), 1000)
    assert (run.signal.n_chans, run.duration) == (7, 18)
    named = ROW | {"subject": "01", "channels": np.array([*"abc"]), "stimulus": SIGNAL[1, :100]}
    trials = read_frame(pd.DataFrame([named | {"onset": 0}, named | {"onset": 5}]))
    assert [trial.channels for trial in trials] == [("a", "b", "c")] * 2


def test_bad_volumes_cost_no_good_one():
    for first in range(1, 40):
        events = {"onset": [first * 0.72], "duration": 3 * 0.72, "text": "BAD_motion"}
        run = open_recording(SIGNAL[:, :50], tr=0.72, events=events)
        assert [piece.n_times for piece in run.whole().without_bad_spans()] == [first, 47 - first]
