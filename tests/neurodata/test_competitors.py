"""The ignored talker: how it is read, and how splits treat it."""

import numpy as np
import pytest
import soundfile
from scipy.io import savemat

from neurolingua.neurodata import PRESETS, ArraySignal, load_recordings
from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.simulators import Listening
from neurolingua.neurodata.splitting.splits import Splitter
from tests.helpers import envelope, listener, write_manifest
from tests.neurodata.test_containers import ENVELOPES, cells, write_cnd

STORIES = [envelope(story, 12) for story in range(9)]
ROW = {"recording": np.random.default_rng(0).normal(size=(3, 1600)), "subject": 1, "sfreq": 128}


def r(signal, expected):
    return np.corrcoef(signal.read()[0], expected[0, : signal.n_times])[0, 1]


def voice(story):
    loudness = np.interp(np.arange(12 * 8000) / 125, range(768), STORIES[story][0])
    return 0.02 * loudness ** (1 / 0.6) * np.random.default_rng(story).normal(size=len(loudness))


@pytest.mark.parametrize(
    ("stimulus", "competitor", "channel"),
    [
        ("0.npy", "1.npy", ""),
        ("0.wav", "1.wav", ""),
        ("0.npy", "1.wav", ""),
        ("0.wav", "1.npy", ""),
        ("both.wav", "both.wav", "right"),
    ],
)
def test_talkers_in_any_form_keep_time_with_the_signal(tmp_path, stimulus, competitor, channel):
    for story in 0, 1:
        np.save(tmp_path / f"{story}.npy", STORIES[story])
        soundfile.write(tmp_path / f"{story}.wav", voice(story), 8000)
    soundfile.write(tmp_path / "both.wav", np.c_[voice(1), voice(0)], 8000)
    row = ROW | {"stimulus": stimulus, "competitor": competitor, "audio_channel": channel}
    manifest = write_manifest(tmp_path, [row | {"stimulus_sfreq": 64, "onset": -1}])
    (trial,) = load_recordings(manifest, preprocessing=PRESETS["shine"])
    assert trial.duration == 11
    assert r(trial.stimulus, STORIES[0][:, 64:]) > 0.95
    assert r(trial.competitor, STORIES[1][:, 64:]) > 0.95


def test_a_short_competitor_is_padded_unless_its_rate_is_in_doubt(tmp_path):
    row = ROW | {"stimulus": STORIES[0], "stimulus_sfreq": 64}
    (trial,) = load_recordings(
        write_manifest(tmp_path, [row | {"competitor": STORIES[1][:, :640]}])
    )
    assert trial.duration == 12
    assert np.ptp(trial.competitor.read()[0, 1280:]) == 0
    assert "silent 2.0 s before the end" in trial.notes[0]
    with pytest.raises(InputError, match="competitor lasts 6 s"):
        load_recordings(write_manifest(tmp_path / "b", [row | {"competitor": STORIES[1][:, ::2]}]))


def test_cnd_names_the_ignored_talker(tmp_path):
    names, data = ["Unattended envelope", "Attended envelope"], (ENVELOPES[1::-1], ENVELOPES[:2])
    write_cnd(tmp_path, savemat, names=cells(names), data=cells(*data))
    trial = load_recordings(tmp_path)[0]
    assert r(trial.stimulus, ENVELOPES[0].T) > 0.999 < r(trial.competitor, ENVELOPES[1].T)


def test_simulated_talkers_differ_in_level_and_swap_at_a_switch(tmp_path):
    Listening(1, 1, duration=6, competitor_level=6, n_switches=1).write(tmp_path / "data")
    (sound,) = load_recordings(tmp_path / "data")[0].sounds
    attended, ignored = (soundfile.read(path)[0] for path in (sound.path, sound.competitor))
    a, b = (soundfile.read(sound.path.with_stem(f"story01_{letter}"))[0] for letter in "AB")
    assert b.std() / a.std() == pytest.approx(2, abs=0.02)
    np.testing.assert_array_equal([attended[:30000], ignored[:30000]], [a[:30000], b[:30000]])
    np.testing.assert_array_equal([attended[-30000:], ignored[-30000:]], [b[-30000:], a[-30000:]])


def trials(pairs, parts=None):
    return [
        listener(
            "1", STORIES[a], f"{a} over {b}", competitor=ArraySignal(0.5 * STORIES[b]), split=part
        ).whole()
        for (a, b), part in zip(pairs, parts or [None] * len(pairs), strict=True)
    ]


@pytest.mark.parametrize("tested", [(4, 0), (1, 5), (1, 0)])
def test_a_story_in_two_parts_leaks_in_either_role(tested):
    with pytest.raises(InputError, match="share a stimulus, attended or ignored"):
        Splitter().split(trials([(0, 1), (2, 3), tested], ["train", "val", "test"]))


def test_swapped_roles_stay_together_and_a_competitor_may_recur():
    swapped = Splitter().split(trials([(0, 1), (2, 3), (4, 5), (1, 0), (3, 2), (5, 4)]))
    for part in swapped.parts.values():
        first, second = (segment.recording.name for segment in part)
        assert first.split() == second.split()[::-1]
    assert Splitter().split(trials([(a, 8) for a in range(4)])).held_out == "1 of 4 stimuli"
    assert Splitter().split(trials([(a, (a + 1) % 4) for a in range(4)])).holds_out_span


def test_trials_with_one_talker_do_not_make_a_chain_of_pairs_one_part():
    alone = [listener("1", STORIES[at], str(at)).whole() for at in range(4, 9)]
    split = Splitter().split(trials([(a, (a + 1) % 4) for a in range(4)]) + alone)
    assert all(any(segment.competitor for segment in part) for part in split.parts.values())


def test_overlapping_stretches_of_a_masker_are_no_jingle():
    masker = envelope(50, 100)
    recordings = [listener("1", envelope(at, 30), str(at)) for at in range(3)]
    stretches = (ArraySignal(masker[:, 64 * at :]) for at in (0, 22, 44))
    split = Splitter().split(
        r.with_competitor(s).whole() for r, s in zip(recordings, stretches, strict=True)
    )
    assert [segment.duration for segment in split.train + split.val + split.test] == [30] * 3


@pytest.mark.parametrize("column", ["masker", "distractor", "unattended"])
def test_a_column_that_describes_the_masker_is_left_alone(tmp_path, column):
    (trial,) = load_recordings(write_manifest(tmp_path, [ROW | {column: "babble"}]))
    assert trial.ignored_columns == (column,)


def test_cnd_leaves_out_a_feature_with_gaps(tmp_path):
    pitch = np.where(ENVELOPES[:2] > ENVELOPES.mean(), 120, np.nan)
    write_cnd(
        tmp_path, savemat, names=cells(["Envelope", "Pitch"]), data=cells(ENVELOPES[:2], pitch)
    )
    assert load_recordings(tmp_path, preprocessing=PRESETS["shine"])[0].stimulus.n_chans == 1
