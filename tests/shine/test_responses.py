"""Response functions: planted ones, through the estimator and through whole runs."""

import json

import mne
import mtrf.model
import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

from neurolingua.neurodata import InputError, Preprocessing, load_recordings, open_recording
from neurolingua.shine import TRF, fit
from neurolingua.shine.data.predictors import Predictors, choose_predictors
from neurolingua.shine.evaluation.forward import ForwardModel
from tests.helpers import envelope, write_manifest

LAGS = np.arange(-7, 33)
TIMES = LAGS / 64
CHANNELS = ["Fz", "Cz", "Pz", "Oz"]


def kernel(latency, pattern):
    wave = np.exp(-(((TIMES - latency) / 0.04) ** 2))
    return np.outer(pattern, wave - np.roll(wave, 6))


KERNELS = kernel(0.1, [1, 2, 1, -1]), kernel(0.3, [-1, 0.5, 2, 1])


def respond(rows, kernels=KERNELS):
    pairs = zip(rows, kernels, strict=False)
    return sum(np.array([np.convolve(x, k)[7 : 7 + len(x)] for k in ks]) for x, ks in pairs)


def trial(story, seed=0, noise=3):
    """An envelope, a feature that is like it and one of noise; a response to the first two."""
    rng, first = np.random.default_rng([story, 1]), envelope(story, 30)[0]
    first = first / first.std()
    rows = np.array([first, 0.5 * first + rng.normal(size=1920), rng.normal(size=1920)])
    return rows, respond(rows) + np.random.default_rng([story, 2, seed]).normal(0, noise, (4, 1920))


def likeness(a, b):
    return np.corrcoef(np.ravel(a), np.ravel(b))[0, 1]


def test_penalties_by_group_are_those_of_mtrfpy():
    X, y = zip(*map(trial, range(3)), strict=True)
    ours = TRF(64, -0.1, 0.5, penalty={"a": 0.1, "b": 30}, groups=["a", "b", "b"]).fit(X, y)
    # A penalty that is 300 times larger is the same as features that are sqrt(300) times smaller.
    scale, peer = np.array([[1], [300**-0.5], [300**-0.5]]), mtrf.model.TRF()
    peer.train([(scale * x).T for x in X], [signal.T for signal in y], 64, -0.1, 0.5, 0.1)
    np.testing.assert_allclose(ours.coef_, scale * peer.weights.transpose(2, 0, 1), atol=1e-7)
    for options, cause in ({"groups": "ab"}, "2 labels"), ({"penalty": {"a": 1}}, "groups are"):
        with pytest.raises(InputError, match=cause):
            TRF(64, 0, 0.5, **options).fit(X, y)


def test_the_estimator_recovers_two_responses_and_silences_noise():
    X, y = zip(*map(trial, range(5)), strict=True)
    trf = TRF(64, -0.1, 0.5, groups=["envelope", "other", "noise"]).fit(X, y)
    for row, planted in enumerate(KERNELS):
        assert likeness(trf.coef_[:, row], planted) > 0.95
    assert trf.penalty_["noise"] > 100 * trf.penalty_["other"]


def test_a_run_recovers_two_responses_and_finds_that_noise_adds_nothing(tmp_path, shine):
    rows = []
    for seed, subject in enumerate(["01", "Zoë", "new"]):
        for story in range(6):
            features, signal = trial(story, seed)
            if subject == "01" and story < 3:
                signal[1] = 1e3 * np.random.default_rng(story).normal(size=1920)
            rows.append(
                {
                    "recording": 1e-6 * signal,
                    "subject": subject,
                    "sfreq": 64,
                    "channels": "channels.txt",
                    "bads": "Cz" if subject == "01" and story < 3 else "",
                    "stimulus": features,
                    "feature_names": "envelope, other, noise",
                }
            )
    source, run = write_manifest(tmp_path, rows), tmp_path / "run"
    (tmp_path / "channels.txt").write_text("\n".join(CHANNELS))
    options = "--config=linear", "--data.test_subjects=[new]", "--data.split=both", "--json"
    raw = "--data.preprocessing.highpass=null", "--data.preprocessing.clean=false"
    metrics = json.loads(shine("fit", "--data.source", source, "--out", run, *options, *raw).out)

    evokeds = {e.comment: e for e in mne.read_evokeds(run / "responses-ave.fif")}
    assert len(evokeds) == 6
    for subject in "01", "Zoë":
        for name, planted, spread in zip(["envelope", "other"], KERNELS, [1, 1.12], strict=True):
            found = evokeds[f"{subject}/{name}"]
            assert likeness(found.data, planted) > 0.95
            slopes = (found.data * planted).sum(axis=1) / (planted**2).sum(axis=1)
            np.testing.assert_allclose(slopes, 1e-6 * spread, rtol=0.2)  # in volts, Cz too
    np.testing.assert_allclose(found.times, TIMES, atol=1e-6)
    assert found.ch_names == CHANNELS

    assert metrics["test/trf_r_low"] > 0.5 > 0.01 > abs(metrics["test/trf_r_null"])
    assert min(metrics[f"test/trf_gain_low/{name}"] for name in ("envelope", "other")) > 0.02
    assert abs(metrics["test/trf_gain/noise"]) < 1e-3 < 0.025 < metrics["test/trf_gain_p/noise"]
    scores = pd.read_csv(run / "scores.csv").query("is_headline").groupby("score")["model"].mean()
    assert scores["test/trf_gain/other"] == pytest.approx(metrics["test/trf_gain/other"])
    channels = pd.read_csv(run / "channels.csv").query("subject == 'new'")
    assert channels["r"].mean() == pytest.approx(metrics["test/trf_r"])
    assert (channels["r"] > channels["chance"]).all()
    assert "What each predictor adds" in (run / "report.html").read_text()


def test_words_have_responses_to_their_onsets_and_values_in_each_fold(tmp_path):
    rows = []
    for story in range(4):
        rng, (features, _) = np.random.default_rng(story), trial(story)
        samples = np.sort(rng.choice(1900, 90, replace=False))
        words = pd.DataFrame({"onset": samples / 64, "duration": 0.1, "index": range(90)})
        words = words.assign(text=[f"w{n}" for n in rng.integers(10**6, size=90)])
        words["surprisal"] = np.where(words.index % 10, rng.normal(8, 3, 90), np.nan)
        impulses = np.zeros((2, 1920))
        impulses[0, samples], impulses[1, samples] = 1, ((words["surprisal"] - 8) / 3).fillna(0)
        signal = respond(impulses) + rng.normal(0, 0.5, (4, 1920))
        signal[:, 640:700] += 50 * rng.normal(size=(4, 60))
        words.loc[90] = {"onset": 9.9, "duration": 1.2, "text": "BAD_jump"}
        words[::-1].to_csv(events := tmp_path / f"{story}.csv", index=False)
        rows.append({"recording": signal, "stimulus": features[0], "events": events})
    source = pd.DataFrame(rows).assign(subject="a", sfreq=64)
    result = fit(source, "linear", folds=2, preprocessing={"highpass": None, "clean": False})
    _, onset, value = result.responses
    assert (onset.comment, value.comment) == ("a/word_onset", "a/surprisal")
    assert min(map(likeness, (onset.data, value.data), KERNELS)) > 0.95
    assert onset.data.max() == pytest.approx(KERNELS[0].max(), rel=0.2)
    assert result.metrics["test/trf_gain_p/surprisal"] < 0.025
    with pytest.raises(InputError, match=r"names entropy.*envelope, word_onset"):
        fit(source, "linear", responses={"predictors": ["entropy"]})


def test_a_spectrogram_of_any_size_is_both_predictor_and_target(tmp_path):
    rows = []
    for story in range(4):
        features, signal = trial(story)
        bands = features[1] + 0.3 * np.random.default_rng(story).normal(size=(40, 1920))
        np.savez(path := tmp_path / f"{story}.npz", envelope=features[0], gammatone=bands)
        rows.append({"recording": signal, "stimulus": f"{path}#envelope+gammatone"})
    source = pd.DataFrame(rows).assign(subject="a", sfreq=64)
    result = fit(source, "linear", responses={"tmin": 0.2, "tmax": 0.45})
    assert result.decoder(signal, sfreq=64).shape == (41, 1920)
    assert result.metrics["test/mel_r"] > 0.3
    assert result.responses[-1].comment == "a/gammatone_40"
    summed = sum(evoked.data for evoked in result.responses[1:])
    assert likeness(summed, KERNELS[1][:, 19:37]) > 0.95


def test_talkers_responses_keep_their_ratio_though_some_trials_have_one_talker():
    ratios = []
    for seed in range(6):
        segments = []
        for story in range(5):
            talkers = [envelope(at, 30) for at in (story, 40 + story)][: 1 + (story != 1)]
            heard = [(talker[0] - talker.mean()) / talker.std() for talker in talkers]
            noise = np.random.default_rng([seed, story]).normal(0, 10, 1920)
            signal = respond([noise, *heard], [KERNELS[1], KERNELS[0], 0.2 * KERNELS[0]])
            roles = dict(zip(["stimulus", "competitor"], talkers, strict=False))
            segments.append(open_recording(signal, 64, **roles).whole())
        groups = choose_predictors([segment.recording for segment in segments], None)
        predictors = Predictors.measure(groups, segments)
        model = ForwardModel.fit(segments, Preprocessing(), predictors, range(-7, 33))
        attended, ignored = (model.kernels(model.responses)[0] * KERNELS[0]).sum(axis=(1, 2))
        ratios.append(ignored / attended)
    assert np.mean(ratios) == pytest.approx(0.2, abs=0.04)  # 0.11 with a penalty for each


def test_no_table_of_words_or_name_of_a_channel_stops_a_fit():
    rows, names = [], ["competitor", "word_onset", "envelope", 7, *"abcdefghij"]
    for story in range(3):
        rng, (features, signal) = np.random.default_rng(story), trial(story)
        words = pd.DataFrame(rng.normal(size=(50, len(names))), columns=names)
        words = words.assign(onset=np.arange(50) / 2, duration=0.1, text="word", constant=1)
        words["offset"] = (words["onset"] + 0.1).where(words.index > 0)
        words.loc[3, "a"] = np.inf
        rows.append({"recording": signal, "stimulus": features[0], "events": words})
    source = pd.DataFrame(rows).assign(
        subject="a/b", sfreq=64, channels=[["Ø1", "耳", "a:b", "c"]] * 3
    )
    result = fit(source, "linear", responses={"tmin": 0, "tmax": 0.1})
    found = [evoked.comment.removeprefix("a/b/") for evoked in result.responses]
    assert found == ["envelope", "word_onset", "7", *"abcdefghij"]
    gains = {key.split("/")[2] for key in result.metrics if key.startswith("test/trf_gain/")}
    assert gains == {"envelope", "word_onset", "other"}


def test_a_bids_table_keeps_the_numbers_of_its_words(tmp_path):
    (folder := tmp_path / "sub-01/eeg").mkdir(parents=True)
    (tmp_path / "dataset_description.json").write_text('{"Name": "", "BIDSVersion": "1.9.0"}')
    raw = mne.io.RawArray(1e-6 * trial(0)[1], mne.create_info(CHANNELS, 64, "eeg"))
    raw.save(folder / "sub-01_task-a_eeg.fif")
    lines = "onset duration word surprisal tag group", "2 .3 cat n/a noun 1", "1 .3 the 2.5 det 1"
    (folder / "sub-01_task-a_events.tsv").write_text("\n".join(lines).replace(" ", "\t"))
    (recording,) = load_recordings(tmp_path)
    np.testing.assert_array_equal(recording.events["surprisal"], [2.5, np.nan])
    assert recording.ignored_columns == ("tag", "group")


def test_features_keep_the_names_of_their_columns_and_arrays(tmp_path):
    (features, signal), names = trial(0), ("envelope", "250 Hz", "500 Hz")
    table = pd.DataFrame(features.T, columns=names)
    table.rename_axis("sample").to_csv(tmp_path / "a.csv")
    savemat(
        tmp_path / "a.mat", {"s": {"env": features[0], "band": features[1:].T, "short": [1, 2]}}
    )
    sources = [table, tmp_path / "a.csv", f"{tmp_path}/a.mat#s/env+s/band"]
    for source, expected in zip(sources, [names, names, ("env", "band_1", "band_2")], strict=True):
        recording = open_recording(signal, 64, stimulus=source)
        assert recording.feature_names == expected
        np.testing.assert_allclose(recording.stimulus.read(), features, atol=1e-5)
    with pytest.raises(InputError, match="one length"):
        open_recording(signal, 64, stimulus=f"{tmp_path}/a.mat#s/env+s/short")
    with pytest.raises(InputError, match="3 features, named a, b"):
        open_recording(signal, 64, stimulus=features, feature_names="a, b")
