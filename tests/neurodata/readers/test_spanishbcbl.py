from pathlib import Path

import mne
import numpy as np
import pybv
import pytest
from scipy.io import savemat

from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.preprocessing import Preprocessing
from neurolingua.neurodata.readers._typing_log import read_typing
from neurolingua.neurodata.sources import load_recordings, survey

# The prompt and the keys of each trial. Keys are written as the characters of their codes.
TRIALS = [
    ("Uno dos", "UNO DOS"),
    ("Tres", "TRES"),
    ("\ufeffLos niños  mayores acaba. ", "LOS NI\xc0OS MAYORES ACABAN"),
    ("Ella está allí", "ELLA ESX\bTA 4LLI\xba"),
    ("Nada", ""),
    ("", None),
    ("El jugador, la pelota", "EL JUGADOR LA PELOTA"),
    ("La pelota acaba", "LA PELOTA ACABA"),
]
PROMPTS = [
    "los ninos mayores acaban",
    "ella esta alli",
    "el jugador la pelot",
    "la pelota acaba",
]
TYPED = ["los ninos mayores acaban", "ella esxta #lli*", "el jugador la pelota", "la pelota acaba"]
HELD = 0.2  # s, so that a key is released after the next is pressed


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def write_log(path, trials=TRIALS, seed=0):
    """Write a log, and return the time on the recording's clock, code and trial of each trigger."""
    rng, clock, sent = np.random.default_rng(seed), 5000.0, []
    cells = {name: np.empty(len(trials), object) for name in ("sequence", "key", "rsvp")}
    for trial, (prompt, typed) in enumerate(trials):
        clock += 20
        words, keys = [], []
        for word in prompt.split():
            words.append((word, clock := clock + 0.5))
            sent.append((clock, 10, trial))
        for code in [] if typed is None else map(ord, typed + "\r"):
            clock += rng.uniform(0.11, 0.19) + HELD * (bool(keys) and keys[-1][2] == code)
            keys += [(clock, 1, code), (clock + HELD, 0, code)][: 1 if code == 13 else 2]
            sent.append((clock, code, trial))
        key = np.array(sorted(keys), [("Time", "O"), ("Pressed", "O"), ("Keycode", "O")])
        cells["sequence"][trial] = prompt
        cells["key"][trial] = key if keys else np.empty((0, 0))
        cells["rsvp"][trial] = np.array(words, [("stim", "O"), ("t", "O")])
    path.parent.mkdir(parents=True, exist_ok=True)
    savemat(path, {"pr_trials": cells})
    # The clocks drift apart by more than the alignment tolerates, and triggers lag unevenly.
    return [
        ((time - 5010) * 1.0005 + rng.uniform(0.005, 0.011), code, trial)
        for time, code, trial in sent
    ]


def trigger_line(sent, sfreq):
    """Return rows of (sample, code): those sent, the opening ramp, and strays."""
    ramp = [(0.5 + 0.02 * code, code) for code in range(1, 256)]
    first_key = next(time for time, code, trial in sent if trial == 3 and code != 10)
    strays = [(8, 20), (9, 10), (first_key - 0.09, 69), (first_key + 0.07, 69), (first_key + 9, 30)]
    pulses = sorted([*ramp, *strays, *[row[:2] for row in sent]])
    return np.array([(round(time * sfreq), code) for time, code in pulses])


def responses(sent, sfreq):
    """Return a channel that shows each trigger's code, at its sample."""
    channel = np.zeros(round((sent[-1][0] + 1) * sfreq))
    for time, code, _ in sent:
        channel[round(time * sfreq)] = code
    return channel


def write_meg(path, sent, sfreq=1000, **options):
    names = ["MEG0111", "MEG0112", "MEG0113", "EEG001", "STI001", "STI101"]
    info = mne.create_info(names, sfreq, ["mag", "grad", "grad", "eeg", "stim", "stim"])
    for row in range(3):
        info["chs"][row]["loc"][:3] = -0.1, 0.04, 0.01 * row
    with info._unlock():
        info["maxshield"] = True
    data = np.tile(responses(sent, sfreq) * 1e-13, (6, 1))
    data[4:] = 0
    for index, (sample, code) in enumerate(trigger_line(sent, sfreq)):
        data[5, sample : sample + (5 if index % 2 else 1)] = code
    path.parent.mkdir(parents=True, exist_ok=True)
    raw = mne.io.RawArray(data, info, first_samp=31_000, verbose="error")
    raw.save(path, verbose="error", **options)


def check_block(recording, sent, unit):
    events, sfreq = recording.events, recording.sfreq
    keys, words, sentences = (events[events["kind"] == k] for k in ("key", "word", "sentence"))
    assert sentences["text"].tolist() == PROMPTS
    assert keys.groupby("trial")["text"].agg("".join).tolist() == TYPED
    assert words["text"].tolist()[3:8] == ["acaba", "ella", "esta", "alli", "nada"]
    expected = [code for _, code, trial in sent if trial >= 2 and code not in (8, 13)]
    samples = np.rint(events.query("kind != 'sentence'")["onset"] * sfreq).astype(int)
    np.testing.assert_allclose(recording.signal.read()[0, samples] / unit, expected, rtol=1e-4)
    np.testing.assert_allclose(keys["duration"], HELD)
    presses = keys.groupby("trial")["onset"]
    np.testing.assert_array_equal(sentences["onset"], presses.min())
    np.testing.assert_allclose(sentences["onset"] + sentences["duration"], presses.max() + HELD)
    assert ["MaxShield" in note for note in recording.notes] == [True] * (
        recording.modality == "meg"
    )


@pytest.mark.parametrize("sfreq", [1000, 2048])
def test_meg_keys_are_found_to_the_sample(tmp_path, sfreq):
    sent = write_log(tmp_path / "MEG/logs/late/S18-session1_block2_list1.mat")
    path = tmp_path / "MEG/FIF/18_9228/231116/block2_1.fif"
    write_meg(path, sent, sfreq, split_size="6MB")
    (listing,), skipped = survey(tmp_path, "spanishbcbl-meg")
    assert not skipped
    assert (path.with_name("block2_1-1.fif") in listing.files) == (sfreq == 2048)
    (recording,) = load_recordings(tmp_path, "spanishbcbl-meg", Preprocessing())
    check_block(recording, sent, 1e-13)
    assert (recording.subject, recording.session, recording.modality) == ("S1", "S18-1", "meg")
    assert recording.channel_types == ("mag", "grad", "grad")
    np.testing.assert_allclose(recording.positions[2], [-0.1, 0.04, 0.02])


def test_eeg_keys_are_found_to_the_sample(tmp_path):
    sent = write_log(tmp_path / "EEG/logs/S12_session2_block1_list1.mat")
    pybv.write_brainvision(
        data=np.tile(responses(sent, 1000) * 1e-6, (4, 1)),
        sfreq=1000,
        ch_names=["Cz", "HEOG", "FFC1h", "lowerEOG"],
        fname_base="012_DECOMEG_S2_11481_task",
        folder_out=tmp_path / "EEG" / "EEG",
        events=trigger_line(sent, 1000),
    )
    (recording,) = load_recordings(tmp_path, "spanishbcbl-eeg", Preprocessing())
    check_block(recording, sent, 1e-6)
    assert (recording.subject, recording.session, recording.modality) == ("012", "2", "eeg")
    assert (recording.channels, recording.dropped_channels) == (
        ("Cz", "FFC1h"),
        ("HEOG", "lowerEOG"),
    )
    assert np.isfinite(recording.positions).all()


def test_a_lone_date_takes_the_session_whose_log_fits(tmp_path):
    logs = [tmp_path / f"MEG/logs/S25-session{session}_block1_list1.mat" for session in (1, 2)]
    write_log(logs[0], seed=1)  # the same keys, at other times
    write_meg(tmp_path / "MEG/FIF/25_12032/240605/block1.fif", sent := write_log(logs[1]))
    (recording,) = load_recordings(tmp_path, "spanishbcbl-meg")
    assert recording.session == "2"
    check_block(recording, sent, 1e-13)

    logs[1].unlink()
    write_log(logs[0], TRIALS[::-1], seed=1)
    with pytest.raises(InputError, match=r"block1\.fif: .*S25-session1.* have no trigger"):
        load_recordings(tmp_path, "spanishbcbl-meg")


@pytest.mark.parametrize("lost", [1, 2])
def test_a_lost_trigger_drops_its_own_key(tmp_path, lost):
    sent = write_log(log := tmp_path / "log.mat")
    keys = [row for row in sent if row[2] == 3 and row[1] != 10]
    events = read_typing([log], [row[:2] for row in sent if row != keys[lost]])  # an l of "ella"
    typed = events.query("trial == 3 and kind == 'key'")
    assert typed["onset"].tolist()[:3] == [keys[index][0] for index in (0, 3 - lost, 3)]
    assert events.attrs["note"].startswith(f"Dropped 1 of {len(sent)} ")


def test_a_full_block_aligns_until_650_triggers_are_lost(tmp_path):
    rng = np.random.default_rng(0)
    texts = [" ".join(rng.choice(" ".join(PROMPTS).upper().split(), 8)) for _ in range(66)]
    sent = write_log(log := tmp_path / "log.mat", [(text, text) for text in texts])
    order = rng.permutation(len(sent))
    kept = sorted(sent[index] for index in order[649:])
    events = read_typing([log], [row[:2] for row in kept]).query("kind != 'sentence'")
    assert events["onset"].tolist() == [t for t, code, trial in kept if trial >= 2 and code != 13]
    with pytest.raises(InputError, match=f"650 of the {len(sent)} keys"):
        read_typing([log], [row[:2] for row in kept[1:]])


def test_a_recording_without_triggers_and_a_damaged_log_are_refused(tmp_path):
    write_log(log := tmp_path / "log.mat")
    with pytest.raises(InputError, match="have no trigger"):
        read_typing([log], [])
    log.write_bytes(log.read_bytes()[:500])
    with pytest.raises(InputError, match=r"log\.mat cannot be read as a typing log"):
        read_typing([log], [(1.0, 65)])


def test_meg_renames_merges_and_exclusions(tmp_path):
    kept = {
        "01_9228/220404/Block3": ("S1", "S1-session1-2_a"),
        "01_9228/220411/block1": ("S1", "S1-session2-2_a"),
        "02_2810/220405/bolck2": ("S2", "S2-session1-2_a"),
        "02_2810/220412/block2": ("S2", "S2-session2-1_a"),
        "03_11123/230327/03_11123_block2": ("S3", "S3-session2_block2_list1"),
        "03_11123/230313/block1": ("S3", "S3-session1_block1_list1"),
        "08_11374/230503/block1": ("S8", "S8-session1_block1_list1"),
        "8_11374/231023/block1": ("S8", "S8-session2_block1_list1"),
        "10_3660/230601/block1": ("S5", "S10-session1_block1_list1"),
        "14_9875/230602/block1": ("S4", "S14-session1_block1_list1"),
        "18_9228/231116/block1_1": ("S1", "S18-session1_block1_list1"),
        "20_11966/231122/block2_1": ("S20", "S20-session1_block2_list1"),
        "21_3660/231123/block2_2": ("S5", "S21-session1_block2_list1"),
    }
    excluded = {
        "not a typing block": "25_1/240529/Tapping 25_1/240529/typing_block1 25_1/240529/x-block1 "
        "Emptyroom/240529/block1 25_1/240529/testdavid",
        "duplicate": "02__2810/220405/block1 04_3660/230405/block1 14_9876/230602/block1",
        "left-handed": "13_1/230101/block1",
        "implant": "23_1/230101/block1",
        "control": "11122024_1/241211/block1 27112024/241127/block1",
        "leaves it out": "03_11123/230327/03_11123_block1 05_3660/230405/block2 "
        "05_3660/230419/block1 06_10216/230502/block2 06_10216/230502/block3 "
        "8_11374/231023/block2 8_11374/231023/block2_1 09_11482/230512/block1 "
        "18_9228/231116/block1 20_11966/231122/block2 01_9228/220404/block2 "
        "21_3660/231123/block2 21_3660/231123/block2_1",
        "log is missing": "03_11123/230313/block2",
        "part 2 is a link": "25_1/240529/block1",
    }
    reasons = {name: reason for reason, names in excluded.items() for name in names.split()}
    touch(tmp_path / "MEG/FIF", *(f"{name}.fif" for name in [*kept, *reasons]))
    touch(tmp_path / "MEG/logs", *(f"{log}.mat" for _, log in kept.values()))
    touch(tmp_path, "MEG/logs/S25-session1_block1_list1.mat")
    (tmp_path / "MEG/FIF/25_1/240529/block1-1.fif").symlink_to("absent")
    listings, skipped = survey(tmp_path, "spanishbcbl-meg")
    assert {x.name: (x.subject, *(log.stem for log in x.files[1:])) for x in listings} == kept
    assert {item.name for item in skipped} == {*reasons}
    assert [item for item in skipped if reasons[item.name] not in item.reason] == []


def test_eeg_exclusions(tmp_path):
    kept = ["003_S2_1_task2", "004_S1_1_task1", "005_S2_NOID_task2", "012_S1_11481_task"]
    excluded = "001_S1_1_task1 002_S1_1_tapping 003_S1_1_task1 004_S2_1_task2 005_S2_NOID_task1"
    excluded += " 008_S1_9846_task1 008_S2_9846_task2 009_S1_9949 012_S1_11481_task1"
    excluded += " 013_S1_11478_task1 022_S2_1_task1"
    incomplete = ["006_S1_1_task1", "030_S1_1_task1"]
    for name in [*kept, *excluded.split(), *incomplete]:
        stem = Path("EEG/EEG", name.replace("_", "_DECOMEG_", 1))
        touch(tmp_path, *(stem.with_suffix(suffix) for suffix in (".vhdr", ".vmrk", ".eeg")))
    for subject, session, block in np.ndindex(23, 3, 3):
        touch(tmp_path, f"EEG/logs/S{subject}_session{session}_block{block}_list1.mat")
    (tmp_path / "EEG/EEG/006_DECOMEG_S1_1_task1.vmrk").unlink()
    listings, skipped = survey(tmp_path, "spanishbcbl-eeg")
    assert [listing.name.replace("_DECOMEG", "") for listing in listings] == kept
    assert listings[-1].files[-1].name == "S12_session1_block1_list1.mat"
    reasons = {item.name.replace("_DECOMEG", ""): item.reason for item in skipped}
    assert reasons.pop(incomplete[0]) == "its marker file is missing"
    assert reasons.pop(incomplete[1]) == "its log is missing"
    assert list(reasons) == excluded.split()


def test_the_trial_that_brain2qwerty_drops_is_left_out(tmp_path):
    sent = write_log(tmp_path / "MEG/logs/S1-session1_block1.mat", [("Sol", "SOL")] * 66)
    write_meg(tmp_path / "MEG/FIF/01_1/230101/block1.fif", sent, sfreq=200)
    (listing,), _ = survey(tmp_path, "spanishbcbl-meg")
    assert {*listing.read().events["trial"]} == {*range(2, 65)}
