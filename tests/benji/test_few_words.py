"""Labels, few words, and decoding against time."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score

from neurolingua.benji import BenjiDataModule, WordDecoder
from neurolingua.benji.data.trials import read_windows
from neurolingua.benji.evaluation.scoring import assess
from neurolingua.benji.evaluation.timecourse import decode_in_time
from neurolingua.neurodata import InputError
from tests.benji import people
from tests.benji.people import WORDS, Fitted, run, set_up


@pytest.fixture(scope="module")
def labelled():
    def two_classes(number):
        recording = run("a", number, people.stream(number).permutation(WORDS[:2] * 30), 0.3)
        texts = recording.events["text"].map(
            dict(zip(WORDS, ["related", "unrelated"], strict=False))
        )
        return replace(recording, events=recording.events.assign(text=texts))

    fitted = Fitted(set_up([two_classes(number) for number in range(4)], None))
    return fitted, fitted.predictions()


def test_two_labels_need_no_vectors_and_get_the_scores_that_fit(labelled):
    fitted, predictions = labelled
    scores = assess({0: predictions}).metrics()
    assert not [key for key in scores if "top3" in key or "top10" in key]
    assert 0.7 < scores["test/balanced_accuracy"] < scores["test/auc"]
    test = fitted.data.trials["test"][0].recording
    ranked = fitted.decoder(test.signal.read(), subject="a", events=test.events, sfreq=40)
    second = ranked.query("word == 'unrelated'")["probability"]
    assert scores["test/auc"] == pytest.approx(roc_auc_score(test.events["text"], second))


def test_the_curve_rises_only_while_there_is_a_response(labelled):
    curve = labelled[1].courses["eeg"].curve()
    peak = curve.loc[curve["rank_accuracy"].idxmax()]
    assert 0.3 < peak["time"] < 0.5
    assert peak["rank_accuracy"] > peak["null_high"] > 0.5 > peak["null_low"]
    assert peak["low"] > 0.5
    assert curve.query("time < 0.2")["rank_accuracy"].mean() == pytest.approx(0.5, abs=0.07)


def test_a_bin_is_scored_as_by_scikit_learns_ridge():
    rng, labels = np.random.default_rng(0), np.arange(100) % 2
    x = rng.normal(size=(100, 5, 3)) + labels[:, None, None] * [0, 1, 0.5]
    scores, _ = decode_in_time(x[:60], np.eye(2)[labels[:60]], x[60:], np.eye(2), labels[60:])
    ridge = Ridge(x[:60, :, 1].var(axis=0).sum() * (1 + 0.01 * 60 / 5)).fit(
        x[:60, :, 1], labels[:60]
    )
    shift = (x[:60, :, 2] - x[:60, :, 1]).mean(axis=0)  # each bin is centred on its own mean
    assert scores[:, 1, 1].tolist() == ((ridge.predict(x[60:, :, 1]) > 0.5) == labels[60:]).tolist()
    assert (
        scores[:, 1, 2].tolist()
        == ((ridge.predict(x[60:, :, 2] - shift) > 0.5) == labels[60:]).tolist()
    )


def test_labels_cannot_be_held_out(tmp_path):
    with pytest.raises(InputError, match="is not in training"):
        set_up([people.table(tmp_path, "a")], "labels")


def test_the_estimator_takes_labels():
    labels = np.arange(80) % 2 + 11
    trials = np.random.default_rng(0).normal(size=(80, 9)) + 2 * labels[:, None] * (
        np.arange(9) < 3
    )
    assert (
        np.mean(
            WordDecoder("labels").fit(trials[:60], labels[:60]).predict(trials[60:]) == labels[60:]
        )
        > 0.8
    )


def test_a_few_misleading_validation_words_leave_the_path_its_weight(vectors, tmp_path):
    def weight(is_misleading):
        responses = people.voxels("a", WORDS)
        data = set_up([people.table(tmp_path, "a", responses=responses)], vectors)
        if is_misleading:
            responses[[WORDS.index(trial.word) for trial in data.trials["val"]]] *= -1
            data = set_up([people.table(tmp_path, "a", responses=responses)], vectors)
        (weights,) = Fitted(data).model.decoding_weights.values()
        return weights["own"]

    assert weight(False) > weight(True) > 1


def test_on_pereira_real_trials_are_answered_and_noise_is_not(real_data, tmp_path):
    vectors = real_data / "glove" / "pereira-180.300d.txt"
    options = {"reader": "pereira", "vectors": vectors, "subjects": ["M01", "M02"]}
    (data := BenjiDataModule(real_data / "pereira", **options)).setup()
    decoder, test = Fitted(data).decoder, [t for t in data.trials["test"] if t.subject == "M02"]
    words, responses = [trial.word for trial in test], read_windows(test)[..., 0]

    def decode(rows):
        return decoder(people.write_table(tmp_path / "new.csv", words, rows), words, "M02", top=1)

    real = decode(responses)
    assert real["probability"].max() < 0.5
    assert real["abstained"].mean() < 0.9
    assert decode(people.stream(0).normal(size=responses.shape))["abstained"].all()
