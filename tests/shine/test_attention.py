"""Attention to one of two talkers: the scores of a run, and decode --talkers."""

import itertools
import json

import mne
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from neurolingua.neurodata import InputError
from neurolingua.shine import fit, load
from neurolingua.shine.cli import main
from neurolingua.shine.decoding.attention import fit_slope, follow, match_windows
from neurolingua.shine.evaluation.attention import chance_limit
from tests.helpers import call, envelope, simulated_rows, write_manifest
from tests.toy import Toy

KEY = "test/attention_accuracy"


def two_talkers(**settings):
    rows = simulated_rows(n_stories=5, **settings)
    return [
        row | {"competitor": 4 * envelope(20 + at % 5, 12), "condition": "ab"[at % 2]}
        for at, row in enumerate(rows)
    ]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("attention"), two_talkers(snr=0.1)
    rows = [
        row | {"split": ["train", "train", "val", "test", "test"][at % 5]}
        for at, row in enumerate(rows)
    ]
    rows[-1]["competitor"] = 0 * rows[-1]["competitor"]  # a trial with one talker
    source = write_manifest(folder, rows)
    assert (
        call(main, "fit", "--config=linear", "--data.source", source, "--out", folder / "run") == 0
    )
    return folder / "run"


def test_a_run_scores_both_talkers(run):
    metrics = json.loads((run / "metrics.json").read_text())
    assert metrics["test/envelope_r"] > 0.5 > 0.1 > metrics["test/competitor_r"]
    assert metrics[f"{KEY}/2s"] > 0.85 > metrics[f"{KEY}/2s_chance_limit"]
    assert metrics[f"{KEY}/2s_p"] < 0.025
    assert metrics[f"{KEY}/2s_null"] == pytest.approx(0.5, abs=0.12)
    assert metrics[f"{KEY}/10s/subject/10"] == metrics[f"{KEY}/10s/condition/a"] == 1
    assert metrics[f"{KEY}/10s_low"] < 0.5  # three windows prove little
    assert f"{KEY}/20s" not in metrics
    assert "Attention by subject" in (run / "report.html").read_text(encoding="utf-8")

    saved, scores = np.load(run / "predictions.npz"), pd.read_csv(run / "scores.csv")
    ridge = saved[f"ridge_{saved['best_ridge']}"]
    series = (y[0].reshape(4, 12, 64)[:3] for y in (ridge, saved["target"], saved["competitor"]))
    decoded, *talkers = series
    attended, ignored = (stats.pearsonr(decoded, talker, axis=-1).statistic for talker in talkers)
    found = scores.query(f"score == '{KEY}/1s'")["ridge"]
    np.testing.assert_allclose(found, (attended > ignored).mean(axis=1))
    series = (saved[name][0].reshape(4, -1)[:3] for name in ("prediction", "competitor"))
    found = scores.query("score == 'test/competitor_r'")["model"]
    np.testing.assert_allclose(found, stats.pearsonr(*series, axis=-1).statistic, atol=1e-4)


def test_a_test_span_in_which_the_competitor_has_ended_has_no_attention_score():
    rows = [row | {"competitor": envelope(20, 9)} for row in simulated_rows(["01"], 2)]
    metrics = fit(pd.DataFrame(rows), "linear").metrics
    assert not [key for key in metrics if "attention" in key or "competitor_r" in key]


def test_without_signal_attention_is_at_chance():
    manifest = pd.DataFrame(two_talkers(snr=0, n_features=2)).assign(feature_names="envelope,low")
    metrics = fit(manifest, "linear", test_fraction=0.6).metrics
    assert metrics[f"{KEY}/1s_low"] < 0.5 < metrics[f"{KEY}/1s_high"]
    assert metrics[f"{KEY}/1s_p"] > 0.025


def test_a_run_remembers_whom_it_ignored(run, shine, tmp_path):
    row = simulated_rows(["new"], 9)[8] | {"stimulus": envelope(20, 12), "split": "test"}
    printed = shine("test", run, "--data.source", write_manifest(tmp_path, [row]), status=2)
    assert "attended or ignored" in printed.err


def test_decode_follows_a_switch_whichever_talker_comes_first(run, shine, tmp_path):
    toy = Toy(duration=24, n_chans=4, snr=0.1)
    first, second = (toy.recording(0, story).signal.read() for story in (30, 31))
    np.save(file := tmp_path / "eeg.npy", np.hstack([first[:, :768], second[:, 768:]]))
    np.save(a := tmp_path / "a.npy", envelope(30, 24))
    np.save(b := tmp_path / "b.npy", 10 * envelope(31, 24))
    options = "decode", run, file, "--sfreq=64", "--out", tmp_path / "who.csv", "--overwrite"
    shine(*options, "--talkers", a, b)
    table = pd.read_csv(tmp_path / "who.csv")
    assert table["onset"].tolist() == list(range(0, 24, 2))
    assert {*table["attended"][1:6]} == {"A"} != {"B"} == {*table["attended"][8:]}
    swapped = load(run).attention(file, (np.load(b), np.load(a)), 64)
    np.testing.assert_allclose(swapped["probability_a"], 1 - table["probability_a"], atol=1e-5)
    for more, message in [
        (("--talkers", a), "two talkers"),
        (("--talkers", a, a), "same sound"),
        (("--talkers", a, b, "--window=30"), "under 30 s"),
        (("--talkers", a, b, "--dwell=0"), "dwell"),
        (("--window=3",), "Add --talkers"),
    ]:
        assert message in shine(*options, *more, status=2).err


def test_the_talkers_may_start_at_a_trigger_that_occurs_once(run, caplog):
    raw = mne.io.RawArray(
        Toy(duration=24, n_chans=4).recording(0, 30).signal.read(), mne.create_info(4, 64, "eeg")
    )
    raw.set_annotations(mne.Annotations([2, 5, 9], 0, ["7", "go", "7"]))
    talkers, decoder = [envelope(30, 12), envelope(31, 12)], load(run)
    found = decoder.attention(raw, talkers, trigger="go", onset=0.5)
    pd.testing.assert_frame_equal(found, decoder.attention(raw, talkers, onset=5.5))
    assert "--trigger" not in caplog.text
    decoder.attention(raw, talkers)
    assert "give --trigger or --onset" in caplog.text
    for trigger, message in {7: "onsets 2.000, 9.000 s", 8: "lacks trigger 8"}.items():
        with pytest.raises(InputError, match=message):
            decoder.attention(raw, talkers, trigger=trigger)


def test_smoothing_is_the_posterior_of_a_markov_chain_given_the_past():
    matches = np.random.default_rng(0).normal(size=(2, 6))
    table, switch = follow(matches, 2.0, 0.7, dwell=5.0), (1 - np.exp(-4 / 5)) / 2
    for n in range(1, 7):
        paths = np.array([*itertools.product([0, 1], repeat=n)])
        priors = np.where(np.diff(paths), switch, 1 - switch).prod(axis=1)
        weights = priors * np.exp(1.4 * matches[paths, range(n)].sum(axis=1))
        expected = weights[paths[:, -1] == 0].sum() / weights.sum()
        assert table["probability_a"][n - 1] == pytest.approx(expected)


@pytest.mark.parametrize("strength", [0, 0.06, 0.15])
def test_confidence_is_calibrated_at_another_window_length(strength):
    def segment(rng):
        heard = rng.normal(size=(2, 1, 64 * 3000))
        return strength * heard[0] + rng.normal(size=heard[0].shape), heard

    slope = fit_slope([segment(np.random.default_rng(0))], 64)
    matches = match_windows(*segment(np.random.default_rng(1)), 3 * 64)
    alone = follow(matches, 3.0, slope, 60.0)["window_probability_a"]
    assert np.maximum(alone, 1 - alone).mean() == pytest.approx((alone > 0.5).mean(), abs=0.04)


@pytest.mark.parametrize("n", [1, 5, 6, 30, 1000])
def test_the_limit_of_chance_is_binomial(n):
    assert chance_limit(n) == stats.binom.ppf(0.975, n, 0.5) / n
