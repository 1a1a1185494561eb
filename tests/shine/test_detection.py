import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score

from neurolingua.neurodata import InputError, Segment, make_events
from neurolingua.neurodata.splitting.stimuli import group_by_stimulus
from neurolingua.shine import load
from neurolingua.shine.data.stories import check_comparable, comparable
from neurolingua.shine.data.targets import speech_mask
from neurolingua.shine.decoding.detection import choose_threshold, macro_f1
from tests.helpers import envelope, listener, simulated_rows
from tests.neurodata.readers import test_libribrain as libribrain
from tests.shine.conftest import TINY

SAMPLES = st.lists(st.tuples(st.integers(0, 4), st.booleans()), min_size=2, max_size=20)


@given(SAMPLES)
def test_macro_f1_is_scikit_learns(samples):
    values, is_speech = map(np.array, zip(*samples, strict=True))
    called = values > 1
    assert macro_f1(called, is_speech) == pytest.approx(
        f1_score(is_speech, called, average="macro")
    )


@given(SAMPLES)
def test_no_other_threshold_scores_higher(samples):
    values, is_speech = map(np.array, zip(*samples, strict=True))
    chosen = macro_f1(values > choose_threshold(values, is_speech), is_speech)
    for threshold in np.unique(values)[:-1]:
        assert chosen >= macro_f1(values > threshold, is_speech) - 1e-9


def test_speech_is_where_the_words_are_and_else_where_the_envelope_is():
    sound = np.zeros((1, 256))
    sound[0, 32:64] = sound[0, 70:100] = sound[0, 200:220] = 1
    heard = np.flatnonzero(speech_mask(listener("a", 5 * sound - 2).whole()))
    assert heard.tolist() == [*range(32, 100), *range(200, 220)]  # a short dip is no pause
    events = make_events([(0, 4, "a b", "sentence"), (0.5, 1, "a", "word"), (3, 2, "b", "word")])
    segment = Segment(listener("a", sound, events=events), 64, 256)
    assert np.flatnonzero(speech_mask(segment)).tolist() == [*range(32), *range(128, 192)]


def test_detection_joins_the_other_targets_and_writes_a_submission(shine, fit, tmp_path):
    rows = simulated_rows(n_features=11, duration=20)
    run, scores = fit(rows, "--data.detection")
    saved = np.load(run / "predictions.npz")
    trials = (
        np.split(saved[n][-1], saved["n_times"].cumsum()[:-1]) for n in ("target", "prediction")
    )
    each = [f1_score(y, x > 0.5, average="macro") for y, x in zip(*trials, strict=True)]
    assert scores["test/speech_f1"] == pytest.approx(np.mean(each))
    assert min(scores["test/speech_f1"], scores["test/speech_f1_ridge"]) > 0.6
    assert scores["test/speech_f1_null"] == pytest.approx(0.5, abs=0.03)
    assert json.loads(shine("test", run, "--json").out) == pytest.approx(scores, abs=1e-6)
    assert "Speech detection" in (run / "report.html").read_text()

    np.save(new := tmp_path / "new.npy", rows[0]["recording"].repeat(4, axis=1)[:, :5001])
    shine("decode", run, new, "--sfreq", 256, "--out", tmp_path / "submission.csv")
    submission, output = pd.read_csv(tmp_path / "submission.csv"), load(run)(new, 256)
    assert submission.columns.tolist() == ["idx", "speech_prob"]
    assert submission["idx"].tolist() == list(range(5001))
    assert len(output) == 12
    np.testing.assert_allclose(submission["speech_prob"][:5000:4], output[-1, :1250], atol=1e-6)


def test_a_model_without_detection_writes_no_submission(shine, run, tmp_path):
    np.save(new := tmp_path / "new.npy", simulated_rows()[0]["recording"])
    shine("decode", run, new, "--sfreq", 64, "--out", tmp_path / "a.csv")
    assert "speech_prob" not in pd.read_csv(tmp_path / "a.csv")
    with pytest.raises(ValueError, match=r"--data\.detection"):
        load(run).detect_speech(new, 64)


def test_the_pnpl_config_needs_no_audio_and_still_finds_a_repeated_story(
    shine, tmp_path, monkeypatch
):
    def write(session, story):
        monkeypatch.setattr(libribrain, "TEXTS", [story] * 6)
        meg, _, audio = libribrain.write_session(tmp_path, session=session)
        audio.unlink()
        return meg

    holdout = [write(session, f"story{session}") for session in (1, 2, 11, 12)][-1]
    options = "--config", "pnpl", "--data.source", tmp_path, *TINY, "--json", "--out"
    scores = json.loads(shine("fit", *options, run := tmp_path / "run").out)
    assert scores["test/speech_f1_pooled"] > 0.8
    assert "test/envelope_r" not in scores
    shine("decode", run, holdout, "--out", tmp_path / "submission.csv")
    assert len(pd.read_csv(tmp_path / "submission.csv")) == 3000
    write(2, "story12")
    assert "share a stimulus" in shine("fit", *options, tmp_path / "leaky", status=2).err


def test_stories_without_audio_are_known_by_their_passages_but_not_by_a_preamble():
    def heard(words):
        events = make_events((at / 64, 0.01, word, "word") for at, word in enumerate(words))
        return replace(listener("a", envelope(0), events=events), stimulus=None)

    preamble, rng = [f"notice{n}" for n in range(60)], np.random.default_rng(0)
    one, other = (preamble + [f"w{n}" for n in rng.integers(99, size=1100)] for _ in range(2))
    retyped = [f"{word.upper()}," for at, word in enumerate(one) if at % 50]
    with_audio = replace(heard(one[300:500]), stimulus=listener("b", envelope(1)).stimulus)
    recordings = comparable([heard(one), heard(other), heard(retyped), with_audio])
    assert group_by_stimulus([recording.whole() for recording in recordings]) == [0, 1, 0, 0]
    with pytest.raises(InputError, match="all their words"):
        comparable([heard(one), listener("b", envelope(1))])
    with pytest.raises(InputError, match="by their audio"):
        check_comparable([with_audio.whole()], [heard(one).whole()])
