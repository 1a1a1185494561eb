"""A character n-gram: Kneser-Ney training, and scoring in back-off form."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numba import njit
from numpy.typing import NDArray

from neurolingua.brain2text.data.alphabet import BLANK, Alphabet
from neurolingua.neurodata.errors import InputError

MAX_ORDER = 20
END = BLANK  # text has no blank, so its label is free to mark the end
ROOT = 0

# Compiled callers cast to np.int64, since each other integer type would be compiled anew.
Index = int | np.int64

_STORED = {"n_children": "u1", "token": "u1", "log_prob": "f4", "backoff": "f4"}
_NODE = np.dtype([*_STORED.items(), ("first_child", "i4"), ("suffix", "i4")], align=True)
_DEFAULT_DISCOUNTS = (0.0, 0.5, 1.0, 1.5)  # those that KenLM falls back on


class Level(NamedTuple):
    """The n-grams of one length, sorted by key.

    A key is ``context * n_tokens + token``, where ``context`` is the place of the n-gram without
    its last token in the level below. Probabilities and back-off weights are natural logarithms.
    """

    keys: NDArray[np.int64]
    log_probs: NDArray[np.float64]
    backoffs: NDArray[np.float64]


class NGram:
    """A back-off model of sentences. Get one from `train`, `from_arrays` or `read_arpa`.

    Its tokens are `END`, the labels of the characters, and last the begin mark.

    Attributes
    ----------
    nodes : structured ndarray of shape (1 + n_ngrams,)
        A trie in breadth-first order, with each node's children sorted by token. A node also
        serves as the state after its n-gram.
    begin : int
        The state at the beginning of a sentence.

    Examples
    --------
    >>> ngram = NGram.train(["the cat sat", "the cat ran"], Alphabet(), order=3)
    >>> int(ngram.score(["the cta", "the cat"]).argmax())
    1
    """

    def __init__(self, nodes: NDArray[np.void], alphabet: Alphabet) -> None:
        self.nodes = nodes
        self.alphabet = alphabet
        self.begin = 1 + alphabet.n_classes

    @classmethod
    def train(cls, sentences: Sequence[str], alphabet: Alphabet, order: int = 6) -> Self:
        """Estimate an interpolated modified Kneser-Ney model (Chen and Goodman, 1998).

        ``sentences`` are normalised first, and those left empty are skipped.
        """
        if not 1 <= order <= MAX_ORDER:
            raise InputError(f"The n-gram's order must be 1 to {MAX_ORDER}; got {order}.")
        texts = [text for text in map(alphabet.normalise, sentences) if text]
        if not texts:
            raise InputError(
                f"The n-gram's text has none of the letters '{alphabet.letters}'. "
                "Check the text and the alphabet."
            )
        n_tokens = alphabet.n_classes + 1
        levels: list[Level] = []
        probs = np.array([1 / alphabet.n_classes])  # so unseen characters keep a share
        for keys, suffixes, counts in _count(_tokenise(texts, alphabet), n_tokens, order):
            contexts = keys // n_tokens
            discounts = _discounts(counts)[np.minimum(counts, 3)]
            totals = np.bincount(contexts, counts, len(probs))
            freed = np.bincount(contexts, discounts, len(probs))
            backoffs = np.divide(freed, totals, out=np.ones_like(probs), where=totals > 0)
            probs = (counts - discounts) / totals[contexts] + backoffs[contexts] * probs[suffixes]
            if levels:
                levels[-1].backoffs[:] = np.log(backoffs)
            levels.append(Level(keys, np.log(probs), np.zeros(len(keys))))
        return cls.from_levels(levels, alphabet)

    @classmethod
    def from_levels(cls, levels: Sequence[Level], alphabet: Alphabet) -> Self:
        """Build the trie of ``levels``, of which the first lists every token."""
        n_tokens = alphabet.n_classes + 1
        levels = [Level(np.zeros(1, np.int64), np.zeros(1), np.zeros(1)), *levels]
        contexts = [level.keys // n_tokens for level in levels[1:]] + [np.zeros(0, np.int64)]
        columns: dict[str, list[NDArray[Any]]] = {
            "n_children": [
                np.bincount(above, minlength=len(level.keys))
                for level, above in zip(levels, contexts, strict=True)
            ],
            "token": [level.keys % n_tokens for level in levels],
            "log_prob": [level.log_probs for level in levels],
            "backoff": [level.backoffs for level in levels],
        }
        arrays = {name: np.concatenate(columns[name]).astype(_STORED[name]) for name in columns}
        return cls.from_arrays(arrays, alphabet)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]], alphabet: Alphabet) -> Self:
        """Rebuild the model that `to_arrays` stored."""
        if fault := _find_fault(arrays, alphabet.n_classes + 1):
            raise InputError(f"The stored n-gram is damaged: {fault}. Fit the model again.")
        nodes = np.zeros(len(arrays["token"]), _NODE)
        for name in _STORED:
            nodes[name] = arrays[name]
        nodes["first_child"] = 1 + np.cumsum(nodes["n_children"]) - nodes["n_children"]
        _link_suffixes(nodes)
        return cls(nodes, alphabet)

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        """Return the model as flat uint8 and float32 arrays, in ten bytes per n-gram."""
        return {name: self.nodes[name].copy() for name in _STORED}

    def score(self, texts: Sequence[str]) -> NDArray[np.float64]:
        """Return the natural-log probability of each normalised text, with its end mark."""
        scores = np.zeros(len(texts))
        _score(self.nodes, self.begin, _tokenise(texts, self.alphabet), scores)
        return scores


def _tokenise(texts: Sequence[str], alphabet: Alphabet) -> NDArray[np.uint8]:
    """Return the tokens of all ``texts`` in a row, each between its begin and end marks."""
    lengths = np.array([len(text) + 2 for text in texts], np.int64)
    tokens = alphabet.encode("".join(f" {text} " for text in texts)).astype(np.uint8)
    stops = np.cumsum(lengths)
    tokens[stops - lengths] = alphabet.n_classes
    tokens[stops - 1] = END
    return tokens


def _count(
    tokens: NDArray[np.uint8], n_tokens: int, order: int
) -> list[tuple[NDArray[np.int64], ...]]:
    """Return each level's keys, the places of its suffixes in the level below, and its counts."""
    counts = np.bincount(tokens, minlength=n_tokens)
    counts[-1] = 0  # the begin mark is never predicted
    levels: list[tuple[NDArray[np.int64], ...]]
    levels = [(np.arange(n_tokens), np.zeros(n_tokens, np.int64), counts)]
    places = tokens.astype(np.int64)  # of the n-gram that starts at each position
    starts = np.arange(len(tokens))
    for last in range(1, order):
        starts = starts[tokens[starts + last - 1] != END]
        if not len(starts):
            break
        grams = places[starts] * n_tokens + tokens[starts + last]
        keys, found, counts = np.unique(grams, return_inverse=True, return_counts=True)
        suffixes = np.empty_like(keys)
        suffixes[found] = places[starts + 1]
        places[starts] = found
        # Lower levels count distinct predecessors, but n-grams that begin a sentence have none.
        below = levels[-1][2]
        predecessors = np.bincount(suffixes, minlength=len(below))
        np.copyto(below, predecessors, where=predecessors > 0)
        levels.append((keys, suffixes, counts))
    return levels


def _discounts(counts: NDArray[np.int64]) -> NDArray[np.float64]:
    """Return what is taken from counts of 0, 1, 2 and more."""
    n = np.bincount(np.minimum(counts, 5), minlength=6)[1:5]
    if n.all():
        k = np.arange(1, 4)
        discounts = k - (k + 1) * n[0] / (n[0] + 2 * n[1]) * n[1:] / n[:-1]
        if (discounts > 0).all():
            return np.append(0.0, discounts)
    return np.array(_DEFAULT_DISCOUNTS)  # too few rare n-grams for the estimate


def _find_fault(arrays: Mapping[str, NDArray[Any]], n_tokens: int) -> str | None:
    """Say why ``arrays`` are no trie. The compiled code checks no bounds, and relies on this."""
    for name, kind in _STORED.items():
        if not isinstance(array := arrays.get(name), np.ndarray) or array.dtype != kind:
            return f"it has no {np.dtype(kind)} array '{name}'"
    n_children, tokens, log_probs, backoffs = (arrays[name] for name in _STORED)
    n_nodes = tokens.size
    if any(arrays[name].shape != (n_nodes,) for name in _STORED):
        return "its arrays differ in shape"
    if not n_tokens < n_nodes < 2**31 or n_children[ROOT] != n_tokens or tokens.max() >= n_tokens:
        return "it does not fit the alphabet"
    if n_children.sum() != n_nodes - 1:
        return "its n-grams do not add up"
    parents = np.repeat(np.arange(n_nodes), n_children)
    keys = parents * n_tokens + tokens[1:]
    if (parents >= np.arange(1, n_nodes)).any() or (np.diff(keys) <= 0).any():
        return "its n-grams are out of order"
    if not (np.isfinite(log_probs).all() and np.isfinite(backoffs).all()):
        return "some of its numbers are not finite"
    return None


@njit(cache=True, nogil=True)
def follow(nodes: NDArray[np.void], state: Index, token: Index) -> tuple[float, int]:
    """Return the natural-log probability of ``token`` in ``state``, and the next state."""
    log_prob = 0.0
    while True:  # ends at the latest at the root, which has every token
        context = nodes[state]
        child, n_left = np.int64(context["first_child"]), np.int64(context["n_children"])
        if n_left:
            while n_left > 1:
                half = n_left >> 1
                child += half * (nodes[child + half]["token"] <= token)
                n_left -= half
            if nodes[child]["token"] == token:
                return log_prob + nodes[child]["log_prob"], int(child)
        log_prob += context["backoff"]
        state = context["suffix"]


@njit(cache=True, nogil=True)
def _link_suffixes(nodes: NDArray[np.void]) -> None:
    """Point each n-gram at its longest proper suffix, which pruning may have made short."""
    for index in range(1, len(nodes)):
        parent = nodes[index]
        for child in range(parent["first_child"], parent["first_child"] + parent["n_children"]):
            state, token = np.int64(parent["suffix"]), np.int64(nodes[child]["token"])
            nodes[child]["suffix"] = follow(nodes, state, token)[1]


@njit(cache=True, nogil=True)
def _score(
    nodes: NDArray[np.void], begin: int, tokens: NDArray[np.uint8], scores: NDArray[np.float64]
) -> None:
    text, state = -1, begin
    for token in tokens:
        if token == nodes[begin]["token"]:
            text, state = text + 1, begin
        else:
            log_prob, state = follow(nodes, state, np.int64(token))
            scores[text] += log_prob
