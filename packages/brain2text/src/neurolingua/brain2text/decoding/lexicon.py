"""The words that a search may write: their n-gram, and the tree of their spellings.

The words are those of the training text, and CMUdict's too if it has 80% of them. An unfinished
word is scored by the summed probability of all the words that it may become. With letters and an
open vocabulary, an unlisted word can still be spelt, at a cost per letter.
"""

import itertools
from collections.abc import Collection, Iterable
from typing import Self

import numpy as np
from numpy.typing import NDArray
from rapidfuzz import process
from rapidfuzz.distance import Levenshtein

from neurolingua.brain2text.data.alphabet import Alphabet
from neurolingua.brain2text.decoding.ngram import NGram
from neurolingua.common.storage.checkpoints import Checkpoint

# Two arcs are not part of the tree: that between words, and that within a word which is not listed.
BETWEEN, OUTSIDE = 0, 1
UNKNOWN_START = 4  # an unlisted word costs as much as if it had so many more letters

# An arc reads a `label`, and is followed by the arcs from `first` to before `stop`. It ends the
# `word` of that token, if not 0. `ahead` is the log-probability of all the words that it leads to.
_ARC = np.dtype([(name, "i4") for name in ("label", "word", "first", "stop")] + [("ahead", "f4")])


class Vocabulary:
    """The tokens of a word n-gram: 0 for the end, the sorted ``words``, and one for all others."""

    def __init__(self, words: Iterable[str]) -> None:
        self.words = sorted({*words})
        self.tokens = dict(zip(self.words, itertools.count(1)))
        self.unknown = len(self.words) + 1
        self.n_classes = len(self.words) + 2

    def normalise(self, text: str) -> str:
        """Return ``text``, which an alphabet must have normalised."""
        return text

    def encode(self, text: str) -> NDArray[np.int64]:
        """Return the token of each word."""
        return np.array([self.tokens.get(word, self.unknown) for word in text.split()], np.int64)


class Lexicon:
    """The words of ``ngram``, as ``alphabet`` spells them; or only those that are ``allowed``.

    Attributes
    ----------
    is_open : bool
        Whether other words may be spelt too. That takes letters, and no list of allowed words.
    word_length : float
        The labels of a word in running text, on average.
    rarest : float
        The highest `rarity` of a word.
    arcs : structured ndarray
        The tree of the spellings, each of which ends with the space.
    """

    def __init__(
        self, ngram: NGram[Vocabulary], alphabet: Alphabet, allowed: Collection[str] | None = None
    ) -> None:
        self.ngram, self.alphabet, self.vocabulary = ngram, alphabet, ngram.alphabet
        self.allowed = None if allowed is None else sorted(allowed)
        self.is_open = allowed is None and not alphabet.words
        self.arcs = self._grow_tree(self.allowed or self.vocabulary.words)
        priors = np.exp(self.arcs["ahead"][OUTSIDE + 1 :])
        ends = priors[self.arcs["word"][OUTSIDE + 1 :] > 0]
        self.word_length = float(priors.sum() / ends.sum()) if len(ends) else 1.0
        self.rarest = max(map(self.rarity, self.allowed or [""]))

    def _grow_tree(self, words: Iterable[str]) -> NDArray[np.void]:
        tokens, n_classes = self.vocabulary.tokens, self.alphabet.n_classes
        end = (self.alphabet.space,)
        rows = [(tokens[w], s + end) for w in words for s in self.alphabet.spellings(w)]
        owners = np.array([token for token, _ in rows], np.int64)
        lengths = np.array([len(spelling) for _, spelling in rows], np.int64)
        labels = np.fromiter(itertools.chain.from_iterable(s for _, s in rows), np.int64)
        stops = np.cumsum(lengths)
        at, parents = stops - lengths, np.full(len(rows), BETWEEN)

        # Spellings with the same start share its arcs, but each word has a last arc of its own.
        levels, origins = [np.zeros(2, _ARC)], [np.full(2, -1)]
        while len(at):
            ended = np.where(at + 1 == stops, owners, 0)
            keys = (parents * n_classes + labels[at]) * self.vocabulary.n_classes + ended
            _, kept, places = np.unique(keys, return_index=True, return_inverse=True)
            level = np.zeros(len(kept), _ARC)
            level["label"], level["word"] = labels[at[kept]], ended[kept]
            priors = np.exp(self.ngram.nodes["log_prob"][1 + owners], dtype=float)
            level["ahead"] = np.log(np.bincount(places, priors)).clip(max=0)
            origins.append(parents[kept])
            parents, go_on = sum(map(len, levels)) + places, ended == 0
            at, stops, owners, parents = at[go_on] + 1, stops[go_on], owners[go_on], parents[go_on]
            levels.append(level)
        arcs, sources = np.concatenate(levels), np.concatenate(origins)
        leads_to = np.where(arcs["word"], BETWEEN, np.arange(len(arcs)))
        arcs["first"], arcs["stop"] = np.searchsorted(sources, [leads_to, leads_to + 1])
        return arcs

    def count_unknown(self, text: str) -> int:
        """Count the letters of the words that are not listed, and `UNKNOWN_START` for each."""
        unknown = (word for word in text.split() if word not in self.vocabulary.tokens)
        return sum(len(word) + UNKNOWN_START for word in unknown)

    def rarity(self, text: str) -> float:
        """Return the negative log-probability of the words alone, if the vocabulary is closed."""
        log_probs = self.ngram.nodes["log_prob"][1 + self.vocabulary.encode(text)]
        return -float(log_probs.sum()) if self.allowed else 0.0

    def hold(self, text: str) -> str:
        """Replace each word that may not be written with the nearest that may."""
        if self.is_open:
            return text
        words = [self.vocabulary.words[at - 1] for at in np.unique(self.arcs["word"])[1:].tolist()]
        nearest = (process.extractOne(w, words, scorer=Levenshtein.distance) for w in text.split())
        return " ".join(word for word, *_ in nearest)

    def to_checkpoint(self) -> Checkpoint:
        """Return tensors and plain values."""
        words = " ".join(self.vocabulary.words)
        return {"words": words, "ngram": self.ngram.to_tensors(), "allowed": self.allowed}

    @classmethod
    def from_checkpoint(cls, saved: Checkpoint, alphabet: Alphabet) -> Self:
        """Undo `to_checkpoint`."""
        ngram = NGram.from_tensors(saved["ngram"], Vocabulary(saved["words"].split()))
        return cls(ngram, alphabet, saved["allowed"])
