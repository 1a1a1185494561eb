"""The search through a lexicon, and with a pretrained model, against plain enumeration."""

import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax

from neurolingua.brain2text import Alphabet, Search
from neurolingua.brain2text.data.phones import read_lexicon
from neurolingua.brain2text.decoding.candidates import CandidateSearch
from neurolingua.brain2text.decoding.language_model import LanguageModel, Scorer
from neurolingua.brain2text.decoding.search import Beam, Weights
from neurolingua.neurodata.errors import InputError
from tests.brain2text.test_search import AB, SEEDS, random_frames, spelt

TEXTS = ["ab ba", "abb a", "b ab ab", "aab"]
OFFLINE = Search(order=3, width=500, language_model=None)
WORD_ARPA = """\\data\\
ngram 1=6
ngram 2=2

\\1-grams:
-99\t<s>\t-0.5
-1\t</s>
-0.5\tAB\t-0.25
-0.7\tba\t-0.1
-3\tb'a
-2\t42

\\2-grams:
-0.1\t<s> ba
-0.2\tba AB

\\end\\
"""


@given(SEEDS, st.integers(1, 4), st.sampled_from([None, ("a", "ab", "bb")]))
def test_every_text_gets_the_score_of_its_features(seed, n_frames, allowed):
    finder, rng = CandidateSearch.train(TEXTS, AB, OFFLINE, allowed), np.random.default_rng(seed)
    a, b, c, d, e, f = rng.uniform(0, 2, 6)
    weights = Weights(1, a, b - 1, 2 * c - 2, 0, d, -e, 0, f * bool(allowed))
    frames = random_frames(seed, n_frames)
    frames[[0, 2 % n_frames, -1], AB.space] = frames[[0, -1], 0] = -np.inf  # no spare space
    frames = log_softmax(frames, axis=1)
    found = finder.search.weighted(weights).hypotheses(frames, 500)
    scores = {text: each.score for text, each in found.items() if each.score > -500}
    paths = itertools.product(*(np.isfinite(frame).nonzero()[0] for frame in frames))
    texts = {AB.collapse(np.array(path)) for path in paths}
    texts = [text for text in texts if not allowed or {*text.split()} <= {*allowed}]
    features = finder.features(frames, {text: AB.encode(text).tolist() for text in texts}, None)
    assert scores == pytest.approx(dict(zip(texts, features @ weights, strict=True)), abs=1e-3)
    assert not allowed or {*" ".join(found).split()} <= {*allowed}


def test_a_name_can_be_spelt_unless_the_vocabulary_is_closed():
    frames = np.logaddexp(spelt("ab b-ba", AB), -20)
    weights = Weights(1, 0.2, 0, 0, 0, 0.5, -0.4)
    for allowed, text in ((None, "ab bba"), (("ab", "ba"), "ab ba")):
        finder = CandidateSearch.train(TEXTS, AB, OFFLINE, allowed)
        assert finder.search.weighted(weights)(frames) == [text]
        assert finder.search.lexicon.hold("ab bba") == text


@given(SEEDS, st.lists(st.integers(0, 60), max_size=4))
def test_chunks_change_nothing_with_a_lexicon(seed, cuts):
    search = CandidateSearch.train(TEXTS, AB, replace(OFFLINE, width=40)).search
    search, frames = search.weighted(Weights(1, 0.3, 1, 1, 0, 0.7, -1)), random_frames(seed, 60)
    beam = Beam(search)
    for chunk in np.split(frames, sorted(cuts)):
        beam.advance(chunk)
    assert beam.hypotheses(5) == search.hypotheses(frames, 5)


def test_context_chooses_among_homophones_in_any_pronunciation(tmp_path):
    (path := tmp_path / "lexicon.txt").write_text("to T UW\nto T AH\ntwo T UW\ngo G OW\n")
    phones = read_lexicon(path, Alphabet())
    search = CandidateSearch.train(["two go to"] * 3, phones, OFFLINE).search
    for last in phones.transcriptions("to"):
        frames = spelt(f"{phones.transcribe('to go')} {last}", phones)
        assert search.weighted(Weights(word_ngram=1))(frames) == ["two go to"]


def test_an_arpa_file_of_words_gives_the_lexicon_and_its_scores(tmp_path):
    (path := tmp_path / "words.arpa").write_text(WORD_ARPA)
    settings = replace(OFFLINE, arpa=path)
    lexicon = CandidateSearch.train(TEXTS, AB, settings).search.lexicon
    assert lexicon.vocabulary.words == ["ab", "ba"]
    expected = [-0.1 - 0.2 - 0.25 - 1, -0.5 - 0.5 - 0.25 - 0.7 - 0.1 - 1]
    assert lexicon.ngram.score(["ba ab", "ab ba"]) / math.log(10) == pytest.approx(expected)
    with pytest.raises(InputError, match=r"words\.arpa lacks .*bb"):
        CandidateSearch.train(TEXTS, AB, settings, ["ab", "bb"])


def test_an_arpa_file_must_fit_the_text_and_its_impossible_words_are_left_out(tmp_path):
    (path := tmp_path / "words.arpa").write_text(WORD_ARPA.replace("-2\t42", "-99\t-bab-"))
    settings = replace(OFFLINE, arpa=path)
    lexicon = CandidateSearch.train(TEXTS, AB, settings).search.lexicon
    assert lexicon.ngram.score(["abba"]) / math.log(10) == pytest.approx([-0.5 - 0.7 - 1])
    with pytest.raises(InputError, match="lacks most words"):
        CandidateSearch.train(["abba baba"], AB, settings)
    (path := tmp_path / "lexicon.txt").write_text("ab A B\n")
    lexicon = CandidateSearch.train(["ab"], read_lexicon(path, AB), settings).search.lexicon
    assert lexicon.hold("ba") == "ab"  # the only word with a pronunciation


def test_a_stored_search_says_what_to_do_if_its_model_has_moved(tmp_path):
    saved = CandidateSearch.train(TEXTS, AB, OFFLINE).to_checkpoint()
    with pytest.raises(InputError, match="--language-model"):
        CandidateSearch.from_checkpoint(saved | {"language_model": str(tmp_path)}, AB)


@pytest.fixture(scope="module")
def model(qwen):
    model = LanguageModel(qwen)
    model.model.float()
    return model


def one_by_one(model, text):
    """Score a sentence with a whole pass for each form of each word."""
    context, total = model.opening, 0.0
    for at, word in enumerate([*text.split(), ""]):
        readings, probs = model.forms(word, at == 0), []
        for forms in readings:
            probs.append(0.0)
            for form in forms:
                logits = model.model(torch.tensor([context + form])).logits[0, len(context) - 1 :]
                probs[-1] += (
                    logits.log_softmax(1)[range(len(form)), form].sum().double().exp().item()
                )
        total, context = total + math.log(sum(probs)), context + readings[np.argmax(probs)][0]
    return total


def test_the_tree_of_tokens_scores_as_whole_passes_do_and_runs_none_twice(model):
    texts, scorer, passes = ["ten bee", "ten bat its tea", "", "nab ten bat"], Scorer(model), []
    scorer(["ten bat"])
    assert scorer(texts) == pytest.approx([one_by_one(model, text) for text in texts], abs=0.05)
    with model.model.base_model.register_forward_hook(lambda *_: passes.append(None)):
        scorer(texts[::-1])
    assert not passes


def test_an_alphabet_with_apostrophes_tells_its_from_it_is(model):
    finder = CandidateSearch.train(["it's"], Alphabet("its'"), replace(OFFLINE, lexicon=False))
    apart = replace(finder, language_model=model).new_scorer()
    assert apart(["its"]) != Scorer(model)(["its"])
    assert apart(["sit"]) == pytest.approx(Scorer(model)(["sit"]), abs=0.1)


def test_the_model_steers_the_search_to_texts_that_ranking_would_not_see(model):
    words = ["ab", "ba", "aa", "bb"]
    search = CandidateSearch.train(TEXTS, AB, OFFLINE, words).search
    frames = np.concatenate([spelt("a-a ", AB)] * 5)[:-1]
    frames[:, 2] = frames[:, 1]  # every letter is a toss-up
    texts = [" ".join(each) for each in itertools.product(words, repeat=5)]
    scores = Scorer(model)(texts)
    (found,) = Scorer(model).search(search.weighted(Weights(language_model=1)), [frames], 4)
    unguided = search.weighted(Weights(word_ngram=1))(frames, 4)
    best = [max(scores[texts.index(text)] for text in each) for each in (found, unguided)]
    assert best[0] >= np.quantile(scores, 0.95) > best[1]
