"""N-grams of characters, phones or words: Kneser-Ney training, and scoring in back-off form."""

from array import array
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Generic, NamedTuple, Protocol, Self, TypeVar

import numpy as np
import torch
from numba import njit
from numpy.typing import NDArray

from neurolingua.brain2text.data.alphabet import BLANK
from neurolingua.neurodata.errors import InputError

MAX_ORDER = 20
END = BLANK  # text has no blank, so its label is free to mark the end
ROOT = 0

# Compiled callers cast to np.int64, since each other integer type would be compiled anew.
Index = int | np.int64

_STORED = {"n_children": "i4", "token": "i4", "log_prob": "f4", "backoff": "f4"}
_NODE = np.dtype([*_STORED.items(), ("first_child", "i4"), ("suffix", "i4")], align=True)
_DEFAULT_DISCOUNTS = (0.0, 0.5, 1.0, 1.5)  # those that KenLM falls back on


class Tokenizer(Protocol):
    """What an n-gram counts: an `Alphabet`'s labels, or a `Vocabulary`'s words."""

    @property
    def n_classes(self) -> int:
        """The number of tokens, with `END`."""

    def normalise(self, text: str) -> str:
        """Reduce ``text`` to what `encode` takes."""

    def encode(self, text: str) -> NDArray[np.int64]:
        """Return the tokens of ``text``."""


Units = TypeVar("Units", bound=Tokenizer)


class Level(NamedTuple):
    """The n-grams of one length, sorted by key.

    A key is ``context * n_tokens + token``, where ``context`` is the place of the n-gram without
    its last token in the level below. Probabilities and back-off weights are natural logarithms.
    """

    keys: NDArray[np.int64]
    log_probs: NDArray[np.float64]
    backoffs: NDArray[np.float64]


class NGram(Generic[Units]):
    """A back-off model of sentences. Get one from `train`, `from_arrays` or `read_arpa`.

    Its tokens are `END`, those of its ``alphabet``, and last the begin mark.

    Attributes
    ----------
    nodes : structured ndarray of shape (1 + n_ngrams,)
        A trie in breadth-first order, with each node's children sorted by token. A node also
        serves as the state after its n-gram.
    begin : int
        The state at the beginning of a sentence.

    Examples
    --------
    >>> from neurolingua.brain2text import Alphabet
    >>> ngram = NGram.train(["the cat sat", "the cat ran"], Alphabet(), order=3)
    >>> int(ngram.score(["the cta", "the cat"]).argmax())
    1
    """

    def __init__(self, nodes: NDArray[np.void], alphabet: Units) -> None:
        self.nodes = nodes
        self.alphabet = alphabet
        self.begin = 1 + alphabet.n_classes

    @classmethod
    def train(
        cls,
        sentences: Sequence[str],
        alphabet: Units,
        order: int = 6,
        base: NDArray[np.float64] | None = None,
    ) -> Self:
        """Estimate an interpolated modified Kneser-Ney model (Chen and Goodman, 1998).

        ``sentences`` are normalised first, and those left empty are skipped. ``base`` is the
        ``(n_classes,)`` distribution that unseen tokens get their share by; by default even.
        """
        if not 1 <= order <= MAX_ORDER:
            raise InputError(f"The n-gram's order must be 1 to {MAX_ORDER}; got {order}.")
        texts = [text for text in map(alphabet.normalise, sentences) if text]
        if not texts:
            raise InputError("The n-gram's text has none of the alphabet's letters. Check both.")
        n_tokens = alphabet.n_classes + 1
        levels: list[Level] = []
        probs = np.full(n_tokens, 1 / alphabet.n_classes) if base is None else np.r_[base, 1e-9]
        tokens = _join((alphabet.encode(text).tolist() for text in texts), alphabet.n_classes)
        for keys, suffixes, counts in _count(tokens, n_tokens, order):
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
    def from_levels(cls, levels: Sequence[Level], alphabet: Units) -> Self:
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
        kinds = _stored_types(n_tokens)
        arrays = {name: np.concatenate(columns[name]).astype(kinds[name]) for name in columns}
        return cls.from_arrays(arrays, alphabet)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]], alphabet: Units) -> Self:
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
        """Return the model as flat arrays, in ten bytes per n-gram of characters."""
        kinds = _stored_types(self.alphabet.n_classes + 1)
        return {name: self.nodes[name].astype(kind) for name, kind in kinds.items()}

    def to_tensors(self) -> dict[str, torch.Tensor]:
        """Return `to_arrays` as a checkpoint holds it."""
        return {name: torch.from_numpy(column) for name, column in self.to_arrays().items()}

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, torch.Tensor], alphabet: Units) -> Self:
        """Undo `to_tensors`."""
        return cls.from_arrays({name: tensor.numpy() for name, tensor in tensors.items()}, alphabet)

    def score(self, texts: Sequence[str]) -> NDArray[np.float64]:
        """Return the natural-log probability of each normalised text, with its end mark."""
        return self.score_tokens([self.alphabet.encode(text).tolist() for text in texts])

    def score_tokens(self, sentences: Sequence[Sequence[int]]) -> NDArray[np.float64]:
        """Do as `score`, for texts that are encoded already."""
        scores = np.zeros(len(sentences))
        _score(self.nodes, self.begin, _join(sentences, self.alphabet.n_classes), scores)
        return scores


def _stored_types(n_tokens: int) -> dict[str, str]:
    return _STORED | dict.fromkeys(("n_children", "token"), "u1" if n_tokens < 256 else "i4")


def _join(sentences: Iterable[Sequence[int]], begin: int) -> NDArray[np.int32]:
    """Return the tokens of all ``sentences`` in a row, each between its begin and end marks."""
    tokens = array("i")
    for sentence in sentences:
        tokens.extend([begin, *sentence, END])
    return np.asarray(tokens)


def _count(
    tokens: NDArray[np.int32], n_tokens: int, order: int
) -> list[tuple[NDArray[np.int64], ...]]:
    """Return each level's keys, the places of its suffixes in the level below, and its counts."""
    counts = np.bincount(tokens, minlength=n_tokens)
    counts[-1] = 0  # the begin mark is never predicted
    levels: list[tuple[NDArray[np.int64], ...]]
    levels = [(np.arange(n_tokens), np.arange(n_tokens), counts)]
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
    for name, kind in _stored_types(n_tokens).items():
        if not isinstance(stored := arrays.get(name), np.ndarray) or stored.dtype != kind:
            return f"it has no {np.dtype(kind)} array '{name}'"
    n_children, tokens, log_probs, backoffs = (arrays[name] for name in _STORED)
    n_nodes = tokens.size
    if any(arrays[name].shape != (n_nodes,) for name in _STORED):
        return "its arrays differ in shape"
    if not n_tokens < n_nodes < 2**31 or n_children[ROOT] != n_tokens or tokens.max() >= n_tokens:
        return "it does not fit the alphabet"
    if n_children.sum() != n_nodes - 1 or min(n_children.min(), tokens.min()) < 0:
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
    nodes: NDArray[np.void], begin: int, tokens: NDArray[np.int32], scores: NDArray[np.float64]
) -> None:
    text, state = -1, begin
    for token in tokens:
        if token == nodes[begin]["token"]:
            text, state = text + 1, begin
        else:
            log_prob, state = follow(nodes, state, np.int64(token))
            scores[text] += log_prob
