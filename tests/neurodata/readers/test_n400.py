import edfio
import mne
import numpy as np
import pytest

from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.preprocessing import Preprocessing
from neurolingua.neurodata.sources import load_recordings, survey

SFREQ = 512
CHANNELS = [f"{bank}{number}" for bank in "ABCD" for number in range(1, 33)]
# File, sentence, linguistic group, and the samples at which the sentence and its last word start.
TRIALS = [
    ("NPC_cake.wav", "We ate the cake.", "n/a", 100, 400),
    ("NPI_bake(milk).wav", "None of us can milk.", "1", 700, 1001),
    ("(LD5_Eliminated)NPC_hat.wav", "He wore a hat.", "5", 1300, 1600),
    ("NPC_cow.wav", "Farmers all over the world milk their Cows!", "2", 1900, 2203),
    ("NPC_bake.wav", "None of us can bake.", "1", 2500, 2805),
    ("NPC_arm.wav", "She broke her arm.", "1", 3100, None),
]


def write_tsv(path, rows):
    path.write_text("".join("\t".join(map(str, row)) + "\n" for row in rows))


def write_subject(root, subject="01", task="Stimset", run="", with_signal=True):
    """Write a recording with an impulse at each last word, and return it and its events."""
    folder = root / f"sub-{subject}" / "eeg"
    folder.mkdir(parents=True, exist_ok=True)
    stimuli = [["stim_key", "stim_file", *range(1, 9), "linguistic-group_div"]]
    timing = (
        ["stim_onset(s)", "stim_dur(s)"] if task == "Stimset" else ["stim_onset_s_", "stim_dur_s_"]
    )
    events = [["onset", "duration", *timing, "trial_type", "stim_file"]]
    events.append(["n/a", "n/a", 0, 0.1, "intro", "Intro_01.wav"])
    data = np.zeros(7 * SFREQ)
    for key, (file, sentence, group, start, last) in enumerate(TRIALS):
        stimuli.append([key, file, *[*sentence.split(), *["n/a"] * 8][:8], group])
        file = file.removeprefix("(LD5_Eliminated)")
        events.append([last / SFREQ if last else "n/a", 0, start / SFREQ, 1, file[:3], file])
        data[last or 0] = 50 * bool(last)
    table = f"N400{'Stimset' if task == 'Stimset' else 'PvsA'}_stimuli_parameters.tsv"
    write_tsv(root / table, stimuli)
    write_tsv(tsv := folder / f"sub-{subject}_task-N400{task}_events.tsv", events)
    (bdf := folder / f"sub-{subject}_task-N400{task}{run}_eeg.bdf").touch()
    if with_signal:
        signals = [
            edfio.BdfSignal(data, SFREQ, label=name, physical_dimension="uV")
            for name in [*CHANNELS, "EXG1", "Status"]
        ]
        edfio.Bdf(signals).write(bdf)
    return bdf, tsv


@pytest.mark.parametrize(("subject", "task"), [("01", "Stimset"), ("005", "Passive")])
def test_last_words_are_found_to_the_sample(tmp_path, subject, task):
    write_subject(tmp_path / "N400Stimset" / "N400Stimset", subject, task)
    (recording,) = load_recordings(tmp_path, "n400", Preprocessing())
    words, sentences = (
        recording.events[recording.events["kind"] == kind] for kind in ("word", "sentence")
    )
    impulses = np.flatnonzero(recording.signal.read()[0] > 1e-5).tolist()
    assert impulses == [400, 1001, 1600, 2203, 2805]
    assert (words["onset"] * recording.sfreq).tolist() == [1001, 2203, 2805]
    assert ((words["onset"] + words["duration"]) * SFREQ).tolist() == [1212, 2412, 3012]
    assert words[["text", "group", "condition"]].to_numpy().tolist() == [
        ["milk", "bake", "incongruent"],
        ["cows", "cow", "congruent"],
        ["bake", "bake", "congruent"],
    ]
    assert (sentences["onset"] * SFREQ).tolist() == [700, 1900, 2500]
    assert sentences["text"].tolist() == [TRIALS[index][1] for index in (1, 3, 4)]
    assert sentences["group"].tolist() == words["group"].tolist()
    assert recording.notes == ("Dropped 1 of 6 trials without onset.",)

    assert (recording.subject, recording.modality) == (subject, "eeg")
    assert recording.channels == tuple(mne.channels.make_standard_montage("biosemi128").ch_names)
    assert recording.dropped_channels == ("EXG1", "Status")
    assert recording.positions[:, 2].argmax() == 0  # A1 is at the vertex


def test_exclusions_and_a_partial_download(tmp_path):
    for subject in ("01", "05", "10", "15", "18"):
        write_subject(tmp_path, subject, with_signal=False)
    write_subject(tmp_path, "02", with_signal=False)[1].unlink()
    (link := write_subject(tmp_path, "03", with_signal=False)[0]).unlink()
    link.symlink_to("absent")
    write_subject(tmp_path, "004", "Active", "_run-1", with_signal=False)
    (listing,), skipped = survey(tmp_path, "n400")
    assert (listing.subject, len(listing.files)) == ("01", 3)
    reasons = {item.name.split("_")[0]: item.reason for item in skipped}
    assert "events table is missing" in reasons.pop("sub-02")
    assert "signal is a link" in reasons.pop("sub-03")
    assert "share a table" in reasons.pop("sub-004")
    assert list(reasons) == ["sub-05", "sub-10", "sub-15", "sub-18"]

    (tmp_path / "N400Stimset_stimuli_parameters.tsv").unlink()
    reasons = {item.name: item.reason for item in survey(tmp_path, "n400")[1]}
    assert "stimuli_parameters.tsv) is missing" in reasons[listing.name]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("NPC_cow", "NPC_pig", r"line 6: .* lacks NPC_pig\.wav"),
        (str(2203 / SFREQ), str(1900 / SFREQ), "line 6: onset must lie in the sentence"),
        ("\tNP", "\tXX", "has no NPC or NPI trial"),
    ],
)
def test_events_that_do_not_fit_are_refused(tmp_path, old, new, message):
    _, events = write_subject(tmp_path, with_signal=False)
    events.write_text(events.read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        load_recordings(tmp_path, "n400")


@pytest.mark.parametrize("is_suffixed", [False, True])
def test_parts_are_joined_and_channels_are_as_the_table_says(tmp_path, is_suffixed):
    whole, events = write_subject(tmp_path, "004", "Active")
    for run, (start, stop) in enumerate([(0, 3), (3, 7)], 1):
        bdf = edfio.read_bdf(whole)
        bdf.slice_between_seconds(start, stop)
        bdf.signals[0].label += "_Cz" * is_suffixed
        bdf.write(str(whole).replace("_eeg.bdf", f"_run-{run}_eeg.bdf"))
    whole.unlink()
    rows = [[name, "EEG", "good"] for name in ["A1_Cz", *CHANNELS[1:], "EXG1", "Status"]]
    rows[18] = ["A19_Pz", "EEG", "bad"]
    table = events.with_name(events.name.replace("events", "channels"))
    write_tsv(table, [["name", "type", "status"], *rows])
    recording = survey(tmp_path, "n400")[0][0].read()
    assert (recording.channels, recording.bad_channels) == (tuple(CHANNELS), ("A19",))
    assert np.isfinite(recording.positions).all()
    assert np.flatnonzero(recording.signal.read()[0] > 1e-5).tolist() == [
        400,
        1001,
        1600,
        2203,
        2805,
    ]
    assert set(recording.bad_spans) == {(3, 3)}
