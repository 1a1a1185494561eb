import itertools

import jiwer
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

from neurolingua.brain2text import Alphabet
from neurolingua.brain2text.decoding.confidence import Logistic
from neurolingua.brain2text.decoding.ranking import Candidates, ctc_scores, fit_weights
from neurolingua.brain2text.decoding.search import Weights
from neurolingua.brain2text.evaluation.predictions import Predictions, read_predictions
from neurolingua.brain2text.evaluation.report import illustrate, mark_edits
from neurolingua.brain2text.evaluation.scoring import assess, sentence_scores
from neurolingua.neurodata.io.tables import write_table
from neurolingua.neurodata.simulators.language import sentences


def table(subjects, references, predictions):
    texts = {"subject": subjects, "reference": references, "prediction": predictions, "ridge": ""}
    sure = [" ".join("0.5" for _ in text.split()) for text in predictions]
    flags = {"abstained": False, "is_new": False, "is_headline": True, "simulated": False}
    return pd.DataFrame(
        texts | flags | {"confidence": 0.5, "word_confidences": sure, "seconds": 1}
    ).assign(recording="r", condition="")


def judge(table, others=()):
    """Assess test sentences, of a data set that also has the sentences ``others``."""
    design = [*zip(table["subject"], table["reference"], strict=True), *(("1", t) for t in others)]
    return assess({0: Predictions(table, pd.DataFrame(design, columns=["subject", "text"]))})


def test_scores_are_means_over_sentences_and_then_subjects():
    references, guesses = ["a b c", "dd ee", "f g h i"], ["x", "dd ee", "f g h"]
    scores = judge(table(["1", "1", "2"], references, guesses)).metrics()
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


@pytest.mark.parametrize(
    "known", [len, lambda text: [*map(len, text.split())]], ids=["length", "rhythm"]
)
def test_the_likeliest_sentence_of_the_right_length_or_rhythm_is_chance(known):
    n_wrong = 0
    for seed in range(10):
        texts = [*itertools.islice(sentences(np.random.default_rng(seed)), 340)]
        tested, trained = texts[:40], texts[40:]
        marks = np.array([np.resize(np.r_[known(text), [0] * 9], 9) for text in texts])
        nearest = np.abs(marks[:40, None] - marks[40:]).sum(axis=2).argmin(axis=1)
        findings = judge(table("1", tested, [trained[at] for at in nearest]), trained)
        n_wrong += findings.above_chance
    assert n_wrong <= 1


def test_reading_a_third_of_the_letters_is_above_chance():
    rng = np.random.default_rng(0)
    texts = [*itertools.islice(sentences(rng), 300)]
    guesses = ["".join(c if rng.random() < 1 / 3 else "x" for c in text) for text in texts[:15]]
    findings = judge(table(["1"] * 15 + ["2"] * 15, texts[:15] * 2, guesses * 2), texts[15:])
    assert findings.above_chance
    assert findings.evidence[0].null.mean > findings.evidence[0].score.value + 0.1


def test_the_signal_vetoes_a_fluent_sentence_but_language_settles_a_doubt():
    alphabet, weights = Alphabet("abc"), np.array([1.0, 0, 0, 0, 1])

    def choose(sureness):
        probs = np.full((2, 5), (1 - sureness) / 4, np.float32)
        probs[[0, 1], [1, 2]] = sureness
        texts = ["ab", "ac", "abcabc"]
        ctc = ctc_scores(np.log(probs), [alphabet.encode(text).tolist() for text in texts])
        return Candidates(probs, texts, np.c_[ctc, np.zeros((3, 3)), [-5, -2, 0]], {}).choose(
            weights
        )

    assert (choose(0.99), choose(0.3)) == ("ab", "ac")


def test_weights_go_to_the_score_that_knows_the_answer():
    rng = np.random.default_rng(0)
    pools = [
        Candidates(None, ["a", "b", "c"], rng.normal(size=(3, len(Weights()))), {})
        for _ in range(200)
    ]
    references = [pool.texts[pool.features[:, 4].argmax()] for pool in pools]
    weights = fit_weights(pools, references, np.array(Weights(ngram=1)))
    assert weights[4] > 4 * np.abs(weights[:4]).max()


def test_calibration_is_logistic_regression():
    rng = np.random.default_rng(0)
    x = rng.normal(3, [1, 10], (2000, 2))
    y = rng.logistic(x @ [1, -0.1] - 2) > 0
    expected = LogisticRegression(C=1e6).fit(x, y).predict_proba(x)[:, 1]
    np.testing.assert_allclose(Logistic.fit(x, y)(x), expected, atol=0.005)


def test_edits_are_marked_and_text_stays_text():
    assert mark_edits("<b cat", "<a cats") == "&lt;<mark>b</mark> cat<mark>·</mark>"


def test_words_that_each_have_their_own_length_cannot_show_decoding():
    texts = [" ".join(words) for words in itertools.permutations(["no", "yes", "help", "water"])]
    findings = judge(table("1", texts[:8], texts[:8]), texts[8:])
    assert not findings.above_chance
    assert "a length of its own" in findings.reason
