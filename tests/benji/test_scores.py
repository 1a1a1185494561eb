from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score

from neurolingua.benji import BenjiDataModule
from neurolingua.benji.data.layouts import Layout
from neurolingua.benji.data.matrices import TrialMatrix
from neurolingua.benji.data.trials import Key, cut_trials, read_windows
from neurolingua.benji.decoding.linear import SETTINGS, Sample, fit_paths
from neurolingua.benji.decoding.ranking import unit
from neurolingua.benji.evaluation import scoring
from neurolingua.common.storage.configs import find_config, read_config
from neurolingua.neurodata import ArraySignal, Preprocessing, make_events, open_recording
from tests.benji import people
from tests.benji.people import WORDS, Fitted, run, runs, set_up


def test_runs_words_and_subjects_are_scored_apart(vectors):
    words = people.stream(0).permutation(WORDS[:20] * 2).tolist()
    recordings = [
        run(s, n, people.stream(s, n).permutation(words).tolist()) for s in "abc" for n in range(4)
    ]
    predictions = Fitted(
        set_up(recordings, vectors, unseen_words=0.25, test_subjects=["c"])
    ).predictions()
    scores = scoring.assess({0: predictions}).metrics()
    for condition, n_words in {
        "runs": 15,
        "words": 5,
        "subjects": 15,
        "subjects_and_words": 5,
    }.items():
        assert scores[f"test/rank_accuracy/{condition}"] > 0.75
        assert scores[f"test/top1_chance/{condition}"] == pytest.approx(1 / n_words)
    assert scores["test/top1"] == pytest.approx(scores["test/top1/subjects"])
    assert scores["test/rank_accuracy_among_all/words"] > 0.75
    assert scores["test/generation_r2/words"] > max(0, scores["test/generation_r2_shuffled/words"])

    table = predictions.decoded.table.query("is_headline")
    reference = balanced_accuracy_score(table["word"], table["prediction"])
    assert scores["test/balanced_accuracy"] == pytest.approx(reference)


def test_continuous_drifting_noise_scores_chance_though_timing_tells_the_word(vectors):
    def talk(subject, number):
        words = people.stream(subject, number, "talk").choice(8, 120)
        noise = run(subject, number, [WORDS[w] for w in words], gain=0, pace=0.15 + 0.08 * words)
        noise = replace(noise, events=noise.events.assign(duration=0.15 + 0.08 * words))
        return people.with_signal(noise, lambda x: x + 0.3 * x.cumsum(axis=1))

    scores = Fitted(set_up([talk(s, n) for s in "ab" for n in range(4)], vectors)).scores()
    for key in ("rank_accuracy", "rank_accuracy_ridge", "generation_accuracy"):
        assert scores[f"test/{key}"] == pytest.approx(0.5, abs=0.06)
    assert scores["test/rank_accuracy_p"] > 0.05
    assert scores["test/abstained"] == 1


def test_noise_with_new_words_scores_chance(vectors, tmp_path):
    tables = [people.table(tmp_path, s, responses=people.voxels(s, WORDS, 0)) for s in "abcdef"]
    scores = Fitted(set_up(tables, vectors, test_fraction=0.3)).scores()
    assert scores["test/rank_accuracy"] == pytest.approx(0.5, abs=0.08)


def test_naming_the_commonest_word_does_not_beat_the_null(vectors):
    words = [WORDS[0]] * 24 + WORDS[1:5] * 2
    recordings = [run("a", n, people.stream(n).permutation(words).tolist(), 0) for n in range(4)]
    fitted = Fitted(set_up(recordings, vectors))
    key = fitted.data.trials["test"][0].key
    fitted.model.decoding_weights[key] = {"own": 0.0}  # equal scores, so the first word always wins
    scores = fitted.scores()
    assert scores["test/top1"] == scores["test/top1_majority"] == 0.75
    assert scores["test/balanced_accuracy"] == scores["test/top1_chance"] == pytest.approx(0.2)
    assert scores["test/top1_p"] > 0.05


def test_probabilities_are_calibrated_and_repeats_add_up(vectors):
    def long(subject, number):
        return run(
            subject, number, people.stream(subject, number).choice(WORDS[:8], 150).tolist(), 0.25
        )

    parts = ["train"] * 3 + ["val"] + ["test"] * 2
    recordings = [replace(long(s, n), split=p) for s in "ab" for n, p in enumerate(parts)]
    fitted = Fitted(set_up(recordings, vectors))
    scores = fitted.scores()
    assert 0.3 < scores["test/top1"] < 0.8
    assert scores["test/calibration_error"] < 0.07  # sampling alone gives 0.04 with 600 trials

    is_right = []
    for new in [recording for recording in recordings if recording.split == "test"]:
        given = {"events": new.events, "sfreq": new.sfreq, "top": 1}
        pooled = fitted.decoder(new.signal.read(), subject=new.subject, average=True, **given)
        is_right += [*(pooled["word"] == new.events["text"].unique())]
    assert np.mean(is_right) > scores["test/top1"] + 0.2


def test_changing_only_the_test_words_changes_nothing_that_is_fitted(vectors, tmp_path):
    def fitted(change):
        responses = {subject: people.voxels(subject, WORDS) for subject in "ab"}
        for own in responses.values():
            own[::5] = change(own[::5])
        tables = [people.table(tmp_path, s, responses=own) for s, own in responses.items()]
        return Fitted(set_up(tables, vectors, folds=5, fold=0))

    first, second = fitted(lambda x: x), fitted(lambda x: 50 * x[::-1] + 1)
    assert first.scores()["test/rank_accuracy"] > second.scores()["test/rank_accuracy"] + 0.2
    for name in ("views", "paths", "centres", "blocks", "words", "fusion", "blend"):
        np.testing.assert_equal(*(plain(fit.model.to_dict()[name]) for fit in (first, second)))
    for loader in (BenjiDataModule.train_dataloader, BenjiDataModule.val_dataloader):
        seen = ([vars(g) for batch in loader(fit.data) for g in batch] for fit in (first, second))
        np.testing.assert_equal(*seen)


def plain(value):
    if isinstance(value, dict | list | tuple):
        return [plain(item) for item in (value.items() if isinstance(value, dict) else value)]
    return np.asarray(value)


def test_tesla_score_as_any_other_unit(vectors):
    usual, tiny = (
        Fitted(
            set_up([people.with_signal(r, lambda x, u=unit: x * u) for r in runs()], vectors)
        ).scores()
        for unit in (1, 1e-13)
    )
    assert usual["test/top1"] > 0.7
    for key in ("top1", "top1_ridge", "calibration_error", "generation_r2"):
        assert tiny[f"test/{key}"] == pytest.approx(usual[f"test/{key}"], abs=2e-3)


def test_one_noisy_companion_does_not_outvote_the_vectors():
    def sample(subject):
        noise = people.stream(subject).normal(size=(60, 4)) @ people.stream(0).normal(size=(4, 99))
        return Sample(TrialMatrix(ArraySignal(noise.T), np.arange(60)), WORDS, vectors)

    vectors = dict(zip(WORDS, unit(np.float32([*people.VECTORS.values()])), strict=True))
    own, other = sample("a"), sample("b")
    leading = own.codes([other.profile(other.spectrum)]).scores[:, 0]
    assert np.linalg.norm(own.codes([]).scores.T @ leading) > 0.8


def test_words_that_share_their_volumes_are_fitted_as_if_each_had_its_own():
    rng, key = people.stream(0), Key("fmri", "a")
    onsets, words = np.sort(rng.uniform(0, 56, 90)), rng.choice(WORDS[:12], 90).tolist()
    events = make_events(zip(onsets, [0.3] * 90, words, ["word"] * 90, strict=True))
    recording = open_recording(rng.normal(size=(50, 30)), 0.5, modality="fmri", events=events)
    trials = cut_trials(recording, Layout.of("fmri", [recording], 0, 4))
    pooled = TrialMatrix.of(lambda windows: windows[..., 0], trials)
    plain = TrialMatrix(ArraySignal(read_windows(trials)[..., 0].T), np.arange(90))
    assert pooled.features.n_times < 30

    vectors = dict(zip(WORDS, unit(np.float32([*people.VECTORS.values()])), strict=True))
    results, targets = [], np.array([vectors[word] for word in words])
    for matrix in (pooled, plain):
        sample = Sample(matrix, words, vectors)
        path = fit_paths({key: sample}, {}, SETTINGS[:1])[SETTINGS[0]][key]
        (ridge,) = sample.spectrum.solve(matrix.features, matrix.pool(targets), [0.1])
        results.append([path.decoding @ path.coding.T, (path.coding @ path.encoding).T, ridge])
    for ours, theirs in zip(*results, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-3 * np.abs(theirs).max())


def real(config, source, vectors, fold):
    settings = read_config(find_config(config, "benji"))["data"]
    settings["preprocessing"] = Preprocessing(sfreq=64, **settings.get("preprocessing", {}))
    data = BenjiDataModule(source, vectors=vectors, fold=fold, **settings)
    data.setup()
    return Fitted(data)


def test_the_linear_path_beats_ridge_on_a_fold_of_pereira(real_data):
    vectors = real_data / "glove" / "pereira-180.300d.txt"
    scores = real("pereira", real_data / "pereira", vectors, 0).scores()
    assert scores["test/top1_chance"] == pytest.approx(1 / 36)
    assert scores["test/rank_accuracy"] > scores["test/rank_accuracy_ridge"] + 0.03 > 0.63
    assert scores["test/generation_accuracy"] > scores["test/generation_accuracy_ridge"]


def test_haxby_decodes_from_raw_images(real_data):
    fitted = real("haxby", real_data / "haxby", real_data / "glove" / "common-3091.50d.txt", 0)
    assert [trial.n_times for trial in fitted.data.trials["test"]] == [9] * 7
    assert fitted.scores()["test/top1"] > 0.8
