import math
import pickle
from collections import Counter, defaultdict
from itertools import islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from neurolingua.brain2text.data.alphabet import Alphabet
from neurolingua.brain2text.decoding.ngram import NGram, follow
from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.simulators.language import sentences

ABC = Alphabet("abc")
TEXTS = st.text("abc ", max_size=12).map(ABC.normalise)
CORPORA = st.lists(st.text("ab ", max_size=12).map(ABC.normalise), max_size=20).filter(any)


def kneser_ney(corpus, alphabet, order):
    """Chen and Goodman's recursion, on strings between ^ and $."""
    seen = Counter(
        marked[start : start + n]
        for marked in (f"^{text}$" for text in corpus if text)
        for n in range(1, order + 1)
        for start in range(len(marked) - n + 1)
    )
    del seen["^"]
    predecessors = Counter(gram[1:] for gram in seen)
    after, spectrum = defaultdict(dict), Counter()
    for gram, count in seen.items():
        count = count if len(gram) == order or gram[0] == "^" else predecessors[gram]
        after[gram[:-1]][gram[-1]] = count
        spectrum[len(gram), count] += 1

    def discounts(length):
        n1, n2, n3, n4 = (spectrum[length, count] for count in (1, 2, 3, 4))
        if n1 and n2 and n3 and n4:
            y = n1 / (n1 + 2 * n2)
            estimate = [1 - 2 * y * n2 / n1, 2 - 3 * y * n3 / n2, 3 - 4 * y * n4 / n3]
            if min(estimate) > 0:
                return [0, *estimate]
        return [0, 0.5, 1, 1.5]

    def prob(context, character):
        lower = prob(context[1:], character) if context else 1 / alphabet.n_classes
        if not (counts := after[context]):
            return lower
        d, count = discounts(len(context) + 1), counts.get(character, 0)
        freed = sum(d[min(other, 3)] for other in counts.values())
        return (count - d[min(count, 3)] + freed * lower) / sum(counts.values())

    def score(text):
        marked = f"^{text}$"
        return sum(
            math.log(prob(marked[max(0, i - order + 1) : i], marked[i]))
            for i in range(1, len(marked))
        )

    return score


@given(CORPORA, st.integers(1, 10), st.lists(TEXTS, max_size=4))
def test_tiny_corpora_score_as_the_textbook_says(corpus, order, texts):
    texts, score = texts + corpus, kneser_ney(corpus, ABC, order)
    found = NGram.train(corpus, ABC, order).score(texts)
    np.testing.assert_allclose(found, [score(text) for text in texts], rtol=1e-5)


@pytest.mark.parametrize("order", [3, 6])
def test_generated_sentences_score_as_the_textbook_says(order):
    alphabet = Alphabet()
    corpus = [alphabet.normalise(s) for s in islice(sentences(np.random.default_rng(0)), 220)]
    score, texts = kneser_ney(corpus[:200], alphabet, order), [*corpus[190:], "qzx jjq"]
    found = NGram.train(corpus[:200], alphabet, order).score(texts)
    np.testing.assert_allclose(found, [score(text) for text in texts], rtol=1e-5)


@given(CORPORA, st.integers(1, 10))
def test_every_state_gives_each_token_a_share_of_one(corpus, order):
    nodes = NGram.train(corpus, ABC, order).nodes
    tokens = range(ABC.n_classes)
    probs = np.exp([[follow(nodes, state, t)[0] for t in tokens] for state in range(len(nodes))])
    np.testing.assert_allclose(probs.sum(axis=1), 1, rtol=1e-5)
    assert probs.min() > 0


def test_the_largest_alphabet():
    alphabet = Alphabet("".join(map(chr, range(0x4E00, 0x4E00 + 250))))
    corpus = [alphabet.letters, f"{alphabet.letters[-3:]} {alphabet.letters[::-1]}"]
    expected = list(map(kneser_ney(corpus, alphabet, 3), corpus))
    np.testing.assert_allclose(NGram.train(corpus, alphabet, 3).score(corpus), expected, rtol=1e-5)


def test_training_normalises_its_text():
    raw, plain = NGram.train(["  Ab, cá!", "?"], ABC), NGram.train(["ab ca"], ABC)
    np.testing.assert_equal(raw.to_arrays(), plain.to_arrays())
    assert plain.score([]).shape == (0,)


@pytest.mark.parametrize(
    ("corpus", "order", "cause"),
    [([], 3, "letters"), (["xyz", ""], 3, "letters"), (["a"], 0, "order"), (["a"], 21, "order")],
)
def test_training_refuses(corpus, order, cause):
    with pytest.raises(InputError, match=cause):
        NGram.train(corpus, ABC, order)


@pytest.fixture(scope="module")
def ngram():
    return NGram.train(["abc cab", "a bb"], ABC, 3)


def test_arrays_and_pickles_restore_the_model(ngram):
    arrays, texts = ngram.to_arrays(), ["", "abc", "cc ba"]
    assert sum(array.nbytes for array in arrays.values()) == 10 * len(ngram.nodes)
    for restored in (NGram.from_arrays(arrays, ABC), pickle.loads(pickle.dumps(ngram))):
        np.testing.assert_array_equal(restored.score(texts), ngram.score(texts))


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("token", lambda a: None, "no uint8 array 'token'"),
        ("n_children", lambda a: a.astype(np.int8), "no uint8 array"),
        ("backoff", lambda a: a[:-1], "shape"),
        ("token", lambda a: a[None], "shape"),
        ("token", lambda a: a + 1, "alphabet"),
        ("token", lambda a: a[::-1], "out of order"),
        ("n_children", lambda a: np.append(a[:-1], np.uint8(1)), "add up"),
        ("n_children", lambda a: np.append(a[:1], a[:0:-1]), "out of order"),
        ("log_prob", lambda a: a * np.nan, "finite"),
    ],
)
def test_damaged_arrays_are_refused(ngram, name, damage, cause):
    arrays = ngram.to_arrays()
    with pytest.raises(InputError, match=cause):
        NGram.from_arrays(arrays | {name: damage(arrays[name])}, ABC)


@pytest.mark.parametrize("letters", ["ab", "abcd"])
def test_arrays_of_another_alphabet_are_refused(ngram, letters):
    with pytest.raises(InputError, match="alphabet"):
        NGram.from_arrays(ngram.to_arrays(), Alphabet(letters))
