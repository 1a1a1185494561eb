import itertools
import math
from collections import defaultdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax

from neurolingua.brain2text.data.alphabet import Alphabet
from neurolingua.brain2text.decoding.ngram import NGram, follow
from neurolingua.brain2text.decoding.search import Beam, BeamSearch, Weights
from neurolingua.brain2text.settings import Search
from neurolingua.neurodata.errors import InputError

AB = Alphabet("ab")
SEEDS = st.integers(0, 2**32 - 1)
WEIGHTS, BONUSES = st.floats(0, 3), st.floats(-2, 4)


@pytest.fixture(scope="module")
def ngram():
    return NGram.train(["ab ba", "abba a", "b ab ab", "aab"], AB, order=3)


def random_frames(seed, n_frames, impossible=0.0):
    rng = np.random.default_rng(seed)
    logits = 2 * rng.standard_normal((n_frames, AB.n_classes))
    logits[(rng.random(logits.shape) < impossible) & (logits < logits.max(1)[:, None])] = -np.inf
    return log_softmax(logits, axis=1).astype(np.float32)


def spelt(path, alphabet):
    """Frames that allow only ``path``, in which a dash is the blank."""
    frames = np.full((len(path), alphabet.n_classes), -np.inf, np.float32)
    frames[np.arange(len(path)), [("-" + alphabet.characters).index(c) for c in path]] = 0
    return frames


def tidy(spellings):
    """Remove spare spaces, keeping the best score of each text."""
    return {
        " ".join(text.split()): spellings[text] for text in sorted(spellings, key=spellings.get)
    }


def searching(ngram, weight, bonus=0.0, width=50, max_labels=99, end_score=True):
    settings = Search(weight=weight, bonus=bonus, width=width, max_labels=max_labels)
    return BeamSearch(ngram, settings, Weights(1, weight, bonus), end_score=end_score)


def scores(search, frames):
    beam = Beam(search)
    beam.advance(frames)
    return {text: found.score for text, found in beam.hypotheses(search.settings.width).items()}


@given(SEEDS, st.integers(0, 5), WEIGHTS, BONUSES, st.sampled_from([1, 2, 3, 9]))
def test_a_wide_beam_equals_the_sum_over_all_paths(ngram, seed, n_frames, weight, bonus, limit):
    frames = random_frames(seed, n_frames, impossible=0.2)
    allowed = [[0, *(1 + np.argsort(-frame[1:]))[:limit]] for frame in frames]
    totals = defaultdict(float)
    for path in itertools.product(*allowed):
        text = AB.decode(label for label, _ in itertools.groupby(path) if label)
        totals[text] += math.exp(frames[range(n_frames), path].sum(dtype=float))
    expected = {
        text: math.log(total) + weight * ngram.score([text])[0] + bonus * len(text)
        for text, total in totals.items()
        if total
    }
    found = scores(searching(ngram, weight, bonus, width=400, max_labels=limit), frames)
    assert found == pytest.approx(tidy(expected), abs=1e-9)
    assert list(found.values()) == sorted(found.values(), reverse=True)


@given(SEEDS, WEIGHTS, BONUSES, st.integers(1, 8))
def test_a_narrow_beam_equals_a_search_without_shortcuts(ngram, seed, weight, bonus, width):
    frames = random_frames(seed, 25)

    def prior(text):  # without the end mark
        log_prob, state = 0.0, ngram.begin
        for label in AB.encode(text):
            step, state = follow(ngram.nodes, state, label)
            log_prob += step
        return weight * log_prob + bonus * len(text)

    beam = {"": (1.0, 0.0)}
    for frame in np.exp(frames.astype(float)):
        new = defaultdict(lambda: np.zeros(2))
        for text, (blank, letter) in beam.items():
            new[text][0] += (blank + letter) * frame[0]
            for character, p in zip(AB.characters, frame[1:], strict=True):
                if character != text[-1:]:
                    new[text + character][1] += (blank + letter) * p
                else:
                    new[text][1] += letter * p
                    new[text + character][1] += blank * p
        ranks = {text: math.log(p.sum()) + prior(text) for text, p in new.items() if p.any()}
        beam = {text: new[text] for text in sorted(ranks, key=ranks.get)[-width:]}
    expected = {text: ranks[text] for text in beam}
    found = scores(searching(ngram, weight, bonus, width, end_score=False), frames)
    assert found == pytest.approx(tidy(expected), abs=1e-9)


@given(SEEDS, st.lists(st.integers(0, 600), max_size=8), st.booleans())
def test_chunks_and_looks_in_between_change_nothing(ngram, seed, cuts, ties):
    frames = random_frames(seed, 600)
    frames = frames.round() if ties else frames
    search = searching(ngram, 0.0 if ties else 0.7, 0.5, width=6, max_labels=2)
    beam = Beam(search)
    for chunk in np.split(frames, sorted(cuts)):
        beam.advance(chunk)
        beam.best()
    assert [(text, found.score) for text, found in beam.hypotheses(6).items()] == list(
        scores(search, frames).items()
    )
    assert beam.best(3) == search(frames, n_best=3)


@pytest.mark.parametrize(
    ("path", "text"), [("", ""), ("- -", ""), (" aa-a - bb ", "aa b"), ("a-b" * 400, "ab" * 400)]
)
def test_a_certain_path_gives_its_text_alone(ngram, path, text):
    assert searching(ngram, 2)(spelt(path, AB), n_best=5) == [text]


@pytest.mark.parametrize("floor", [-1e4, np.finfo(np.float32).min])
def test_very_negative_entries_act_as_impossible_ones(ngram, floor):
    frames, search = random_frames(0, 80, impossible=0.5), searching(ngram, 1)
    assert search(np.maximum(frames, floor), n_best=5) == search(frames, n_best=5)


def test_the_ngram_mends_a_doubtful_letter():
    alphabet = Alphabet("dinñoté")
    ngram = NGram.train(["niño", "té niño"], alphabet)
    frames = np.logaddexp(spelt("niño", alphabet) - 1, spelt("nido", alphabet))
    before = frames.copy()
    assert searching(ngram, 0)(frames, n_best=2) == ["nido", "niño"]
    assert searching(ngram, 1)(frames, n_best=2) == ["niño", "nido"]
    assert searching(ngram, 1, max_labels=1)(frames, n_best=2) == ["nido"]
    np.testing.assert_array_equal(frames, before)


@pytest.mark.parametrize(
    "frames",
    [np.zeros(4), np.zeros((2, 5)), [[0, np.nan, 0, 0]], [[0, np.inf, 0, 0]], [[-np.inf] * 4]],
)
def test_wrong_frames_are_refused(ngram, frames):
    with pytest.raises(InputError, match="frames"):
        searching(ngram, 1)(frames)


@pytest.mark.parametrize(
    ("name", "value"),
    [("weight", -1), ("weight", np.nan), ("bonus", np.inf), ("width", 0), ("max_labels", 0)],
)
def test_wrong_settings_are_named(ngram, name, value):
    with pytest.raises(InputError, match=name):
        searching(ngram, **{"weight": 1, name: value})
