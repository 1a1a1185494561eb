"""Plain text that errs as an encoder does."""

import numpy as np
import pytest
from rapidfuzz.distance import Levenshtein

from neurolingua.brain2text.training.llm.corruption import Corruption, phrases


def test_a_sure_error_is_always_made_and_other_characters_stay():
    corrupt = Corruption(["xbcdzf"], ["abcdef"]), Corruption(["abbcdf"], ["abcdef"])
    rng = np.random.default_rng(0)
    assert corrupt[0]("face q", rng) == "fxcz q"
    assert corrupt[1]("fed", rng) == "fd"


def test_corrupted_text_has_the_encoders_error_rate():
    rng = np.random.default_rng(0)
    truths = ["".join(rng.choice([*"abcdefgh"], 40)) for _ in range(200)]
    slips = {0: "", 1: "x", 2: "{}y"}
    guesses = ["".join(slips.get(rng.integers(15), "{}").format(c) for c in t) for t in truths]
    corrupt = Corruption(guesses[:100], truths[:100])
    real = sum(map(Levenshtein.distance, guesses[100:], truths[100:]))
    made = sum(Levenshtein.distance(corrupt(text, rng), text) for text in truths[100:])
    assert made == pytest.approx(real, rel=0.15)


def test_phrases_keep_every_word_and_have_the_lengths_asked_for():
    words = [f"w{at}" for at in range(13)]
    cut = list(phrases([" ".join(words)], [4], np.random.default_rng(0)))
    assert [len(phrase.split()) for phrase in cut] == [4, 4, 5]
    assert " ".join(cut).split() == words
