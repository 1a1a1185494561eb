import jiwer
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

from neurolingua.brain2text import Alphabet
from neurolingua.brain2text.confidence import Logistic
from neurolingua.brain2text.predictions import read_predictions
from neurolingua.brain2text.ranking import Pool, ctc_scores, fit_weights
from neurolingua.brain2text.report import illustrate, mark_edits
from neurolingua.brain2text.scoring import assess, sentence_scores
from neurolingua.neurodata.tables import write_table


def table(subjects, references, predictions):
    texts = {"subject": subjects, "reference": references, "prediction": predictions, "ridge": ""}
    sure = [" ".join("0.5" for _ in text.split()) for text in predictions]
    flags = {"abstained": False, "is_new": False, "is_headline": True, "simulated": False}
    return pd.DataFrame(texts | flags | {"confidence": 0.5, "word_confidences": sure, "seconds": 1})


def babble(rng, lengths):
    return ["".join(rng.choice(list("etaoin"), n)) for n in lengths]


def test_scores_are_means_over_sentences_and_then_subjects():
    references, guesses = ["a b c", "dd ee", "f g h i"], ["x", "dd ee", "f g h"]
    scores = assess(table(["1", "1", "2"], references, guesses)).metrics()
    for key, rate in (("test/cer", jiwer.cer), ("test/wer", jiwer.wer)):
        each = list(map(rate, references, guesses))
        assert scores[key] == pytest.approx(np.dot(each, [0.25, 0.25, 0.5]))
        assert scores[f"{key}_by_sentence"] == pytest.approx(np.mean(each))
    assert (scores["test/perfect"], scores["test/one_edit"], scores["test/cer_ridge"]) == (
        0.25,
        0.75,
        1,
    )


def test_error_rates_may_exceed_one_and_an_empty_reference_has_one():
    scores = sentence_scores(table("1", ["x", ""], ["a b c", "ab"]), "prediction")
    assert (scores["wer"].tolist(), scores["cer"].tolist()) == ([3, 1], [5, 2])


def test_sentences_like_gaps_formulas_or_markup_stay_text(tmp_path):
    texts = ["null", "nan", "=1+1", "<script>x</script>", "1"]
    written = table("01", texts, [*texts[:-1], ""]).assign(greedy=texts)
    write_table(path := tmp_path / "predictions.csv", written)
    assert ",=" not in path.read_text()
    pd.testing.assert_frame_equal(read := read_predictions(path), written, check_dtype=False)
    cells = illustrate(read)[1].table["Text"]
    assert "<script>" not in "".join(cells)
    assert "&lt;script&gt;" in "".join(cells)


def test_knowing_only_a_sentences_length_is_chance():
    p_values = []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        lengths = rng.integers(10, 80, 60)
        cer = assess(table("1", babble(rng, lengths), babble(rng, lengths))).evidence[0]
        assert cer.null.mean == pytest.approx(cer.score.value, abs=0.04)
        p_values.append(cer.null.p_value)
    assert np.mean(np.less(p_values, 0.05)) <= 0.15


def test_the_null_holds_wrong_pairs_alone():
    texts = babble(np.random.default_rng(0), [30] * 12)
    cer = assess(table(["1"] * 12 + ["2"] * 12, texts * 2, texts * 2)).evidence[0]
    assert cer.score.value == 0
    assert cer.null.scores.min() > 0.6
    assert cer.null.p_value == 0.001


def test_the_signal_vetoes_a_fluent_sentence_but_language_settles_a_doubt():
    alphabet, weights = Alphabet("abc"), np.array([1.0, 0, 0, 0, 1])

    def choose(sureness):
        probs = np.full((2, 5), (1 - sureness) / 4, np.float32)
        probs[[0, 1], [1, 2]] = sureness
        texts = ["ab", "ac", "abcabc"]
        ctc = ctc_scores(np.log(probs), texts, alphabet)
        return Pool(probs, texts, np.c_[ctc, np.zeros((3, 3)), [-5, -2, 0]], {}).choose(weights)

    assert (choose(0.99), choose(0.3)) == ("ab", "ac")


def test_weights_go_to_the_score_that_knows_the_answer():
    rng = np.random.default_rng(0)
    pools = [Pool(None, ["a", "b", "c"], rng.normal(size=(3, 5)), {}) for _ in range(200)]
    references = [pool.texts[pool.features[:, 4].argmax()] for pool in pools]
    weights = fit_weights(pools, references, np.array([1.0, 1, 0, 0, 0]))
    assert weights[4] > 4 * np.abs(weights[:4]).max()


def test_calibration_is_logistic_regression():
    rng = np.random.default_rng(0)
    x = rng.normal(3, [1, 10], (2000, 2))
    y = rng.logistic(x @ [1, -0.1] - 2) > 0
    expected = LogisticRegression(C=1e6).fit(x, y).predict_proba(x)[:, 1]
    np.testing.assert_allclose(Logistic.fit(x, y)(x), expected, atol=0.005)


def test_edits_are_marked_and_text_stays_text():
    assert mark_edits("<b cat", "<a cats") == "&lt;<mark>b</mark> cat<mark>·</mark>"
