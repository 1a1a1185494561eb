"""Plain text with the encoder's kinds of error, on which an LLM can practise without signal."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from rapidfuzz.distance import Levenshtein

_MIN_WORDS = 3


class Corruption:
    """Replaces each character by what the encoder once made of it: itself, none, or others."""

    def __init__(self, guesses: Iterable[str], truths: Iterable[str]) -> None:
        self._outcomes: dict[str, list[str]] = defaultdict(list)
        for guess, truth in zip(guesses, truths, strict=True):
            outcomes = ["", *truth]  # the first takes what is inserted before the sentence
            for edit in Levenshtein.editops(truth, guess):
                written = "" if edit.tag == "delete" else guess[edit.dest_pos]
                if edit.tag == "insert":
                    outcomes[edit.src_pos] += written
                else:
                    outcomes[edit.src_pos + 1] = written
            for character, outcome in zip(truth, outcomes[1:], strict=True):
                self._outcomes[character].append(outcome)

    def __call__(self, text: str, rng: np.random.Generator) -> str:
        """Return one corruption of ``text``."""
        pools = [self._outcomes.get(character, [character]) for character in text]
        picks = rng.integers(list(map(len, pools)))
        return " ".join("".join(pool[at] for pool, at in zip(pools, picks, strict=True)).split())


def phrases(
    sentences: Sequence[str], lengths: Sequence[int], rng: np.random.Generator
) -> Iterator[str]:
    """Yield the sentences in random order, cut into phrases with one of these numbers of words."""
    for at in rng.permutation(len(sentences)):
        words = sentences[at].split()
        while words:
            n_words = lengths[int(rng.integers(len(lengths)))]
            n_words = n_words if len(words) - n_words >= _MIN_WORDS else len(words)
            yield " ".join(words[:n_words])
            words = words[n_words:]
