import json
import pickle
from string import ascii_lowercase

import numpy as np
import pandas as pd
import pytest
from scipy.special import log_softmax
from sklearn.base import clone
from sklearn.model_selection import cross_val_score

from neurolingua.brain2text import TextDecoder, load
from neurolingua.brain2text.cli import main
from neurolingua.neurodata.errors import InputError
from tests.brain2text.conftest import BRIEF
from tests.brain2text.typists import WORDS, sentences
from tests.helpers import call

LABELS = [*"TNEBA", "|", ".", "<unk>", ""]
TEXTS = sentences(24)


def frames(units, labels=LABELS, lead=5.0, seed=0, pattern=(1, 0)):
    """Noisy log-probabilities in which each unit is on, and off, as ``pattern`` says."""
    path = [labels.index(unit if is_on else "") for unit in units for is_on in pattern]
    noise = np.random.default_rng(seed).standard_normal((len(path), len(labels)))
    return log_softmax(lead * np.eye(len(labels))[path] + noise, axis=1)


def typed(texts, **options):
    spelt = (text.upper().replace(" ", "|") + "." for text in texts)
    return [frames(text, seed=seed, **options) for seed, text in enumerate(spelt)]


@pytest.fixture(scope="module")
def decoder():
    return TextDecoder(LABELS, language_model=None).fit(typed(TEXTS, lead=4), TEXTS)


def test_it_works_with_scikit_learn(decoder):
    X, y = typed(TEXTS), [text.title() + "!" for text in TEXTS]
    assert cross_val_score(clone(decoder), X, y, cv=2).min() > 0.95
    assert pickle.loads(pickle.dumps(decoder)).predict(X[:3]) == TEXTS[:3]
    assert decoder.score(X[:1], [TEXTS[0] + " ant"]) == 1 - 1 / (len(TEXTS[0].split()) + 1)


def test_it_abstains_on_noise_alone(decoder):
    clear, noise = decoder.decode([*typed(["bee tab ten"]), *typed(["bee tab ten"], lead=0)])
    assert not clear.abstained
    assert len(clear.word_confidences) == 3
    assert noise.abstained


def test_a_word_outside_the_vocabulary_is_doubted():
    decoder = TextDecoder(LABELS, language_model=None, vocabulary=WORDS)
    decoder.fit(typed(TEXTS, lead=8), TEXTS)
    listed, other = decoder.decode(typed(["bee tab ten", "bee nnaee ten"], lead=8))
    assert {*other.text.split()} <= {*WORDS}
    assert other.word_confidences[1] < 0.5 < min(listed.word_confidences)
    assert other.confidence < 0.85 < listed.confidence


def test_a_sentence_without_frames_is_empty(decoder):
    (result,) = decoder.decode([np.zeros((0, len(LABELS)))])
    assert (result.text, result.abstained) == ("", True)


@pytest.mark.parametrize("space", "_>")
def test_other_marks_for_the_space_tell_where_words_end(space):
    labels, texts = ["", space, "a", "b"], ["a b", "ab", "b a", "ba"]
    X = [frames(text.replace(" ", space), labels, lead=12) for text in texts]
    decoder = TextDecoder(labels, ["", *texts], language_model=None).fit(X, texts)
    assert [result.alternatives["greedy"] for result in decoder.decode(X)] == texts


def test_a_stuttering_encoder_does_not_double_letters():
    X = typed([*TEXTS, "tent ate"], lead=9, pattern=(1, 0, 1, 0, 0, 0))
    decoder = TextDecoder(LABELS, language_model=None).fit(X[:8], TEXTS[:8])
    assert decoder.predict(X[-1:]) == ["tent ate"]


@pytest.mark.parametrize("boundary", [["SIL"], []])
def test_phones_become_words(tmp_path, boundary):
    sounds = {"to": "T UW", "two": "T UW", "go": "G OW", "töe": "T OW"}
    (path := tmp_path / "lexicon.txt").write_text("\n".join(map(" ".join, sounds.items())), "utf-8")
    labels, texts = ["", "T", "UW1", "G", "OW", *boundary], ["two go to", "two go", "töe to"] * 2
    units = [[p for w in t.split() for p in (*sounds[w].split(), *boundary)] for t in texts]
    X = [frames([p.replace("UW", "UW1") for p in each], labels, 9) for each in units]
    decoder = TextDecoder(labels, ["two go to töe"] * 2, language_model=None, lexicon=path)
    assert decoder.fit(X, texts).predict(X[:3]) == texts[:3]


@pytest.mark.parametrize(
    ("labels", "change", "cause"),
    [
        (LABELS[:-1], np.array, "blank"),
        (dict.fromkeys(LABELS), np.array, "list a string for each column"),
        (LABELS, np.transpose, "Sentence 0 of X has shape"),
        (LABELS, np.exp, "logarithms"),
        (LABELS, lambda rows: rows * np.nan, "NaN"),
    ],
)
def test_wrong_input_is_named(labels, change, cause):
    with pytest.raises(InputError, match=cause):
        TextDecoder(labels, language_model=None).fit([*map(change, typed(TEXTS))], TEXTS)


def test_a_model_that_cannot_be_had_stops_fit_before_training(small_source, tmp_path, capfd):
    options = "--model.search.language_model", tmp_path, "--out", tmp_path / "run"
    assert call(main, "fit", "--data.source", small_source, *BRIEF, *options) == 2
    assert "--model.search.language_model null" in capfd.readouterr().err
    assert not [*(tmp_path / "run").glob("[!.]*")]  # so the same --out serves the next try


def test_a_model_that_does_not_know_the_language_is_left_out(fit, small_source, qwen):
    options = "--model.search.language_model", qwen, "--data.vocabulary", json.dumps(WORDS[:6])
    run, metrics = fit(small_source, *options)
    assert load(run).tuned.finder.language_model is None
    table = pd.read_csv(run / "predictions.csv", keep_default_na=False)
    assert {*" ".join([*table["prediction"], *table["no_signal"]]).split()} <= {*WORDS[:6]}
    page = (run / "report.html").read_text()
    assert "did not help on validation data, and was unused" in page
    assert "The vocabulary was closed to 6 words" in page
    assert metrics["test/wer_null"] <= metrics["test/wer/no_signal"] + 1e-9


def test_the_default_model_mends_a_real_handwriting_bci(real_data):
    folder = real_data / "handwriting"
    table, arrays = (
        pd.read_csv(folder / "sentences.tsv", sep="\t"),
        np.load(folder / "log_probs.npz"),
    )
    X, y = [arrays[name] for name in table["name"]], table["text"].tolist()
    decoder = TextDecoder(["", *" ',.?", *ascii_lowercase]).fit(X[9:17], y[9:17])
    assert decoder.predict([X[19], X[29]]) == [
        "im not tough enough to toe the line",
        "sphinx of black quartz judge my vow",
    ]
