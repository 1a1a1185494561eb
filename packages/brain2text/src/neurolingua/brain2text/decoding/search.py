"""CTC prefix search with a character n-gram and no lexicon (Hannun et al., 2014)."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from numba import njit
from numpy.typing import NDArray

from neurolingua.brain2text.data.alphabet import BLANK
from neurolingua.brain2text.decoding.ngram import END, Index, NGram, follow
from neurolingua.brain2text.settings import Search
from neurolingua.neurodata.errors import InputError

_EMPTY = 0  # the prefix without characters; as a child or sibling, it stands for none
_BLOCK = 256  # frames for which room is made at once

# Every prefix that has been in the beam, as a tree. `prior` is its weighted n-gram score and
# bonus, `state` the n-gram's, and `slot` is 1 + its place in the beam, or 0 if it has left.
_PREFIX = np.dtype(
    [("prior", "f8")]
    + [(name, "i4") for name in ("parent", "label", "child", "sibling", "state", "slot")]
)
# `total` is the log-probability of the paths that spell the prefix: `closed` of those that end
# in a blank, and `open` of those that end in its last label.
_ENTRY = np.dtype([(name, "f8") for name in ("total", "closed", "open")] + [("prefix", "i8")])
# A candidate for the next beam: an entry of this one, with a label to append or else the blank.
_CANDIDATE = np.dtype([("score", "f8"), ("entry", "i4"), ("label", "i4")])


@dataclass(frozen=True)
class BeamSearch:
    """Find the texts with the highest ``ln P_ctc + weight * ln P_ngram + bonus * n_characters``.

    Leading, doubled and trailing spaces are scored like any character, and removed from the
    results: if they were free, dropping a word would cost too little. A text has the score of
    its best spelling. With ``end_score``, the n-gram also scores the end of the sentence.
    """

    ngram: NGram
    settings: Search
    end_score: bool = True

    def __call__(self, log_probs: NDArray[np.float32], n_best: int = 1) -> list[str]:
        """Return up to ``n_best`` texts, best first, for (n_frames, n_classes) ``log_probs``."""
        beam = Beam(self)
        beam.advance(log_probs)
        return beam.best(n_best)

    def each(self, log_probs: Sequence[NDArray[np.float32]], n_best: int = 1) -> list[list[str]]:
        """Search several sentences, on as many threads as torch uses."""
        with ThreadPoolExecutor(torch.get_num_threads()) as threads:
            return list(threads.map(partial(self, n_best=n_best), log_probs))


class Beam:
    """A search under way. Its results do not depend on how the frames are cut into chunks."""

    def __init__(self, search: BeamSearch) -> None:
        assert search.settings.weight is not None
        self.search, self.weight = search, float(search.settings.weight)
        self._prefixes = np.zeros(1, _PREFIX)
        self._entries = np.zeros(search.settings.width, _ENTRY)
        self._n_prefixes = self._n_entries = 1
        self._prefixes[0] = (0, _EMPTY, BLANK, _EMPTY, _EMPTY, search.ngram.begin, 1)
        self._entries[0] = (0, 0, -np.inf, _EMPTY)

    def advance(self, frames: NDArray[np.float32]) -> None:
        """Take in natural-log probabilities of shape (n_frames, n_classes); -inf is allowed."""
        settings, n_classes = self.search.settings, self.search.ngram.alphabet.n_classes
        frames = np.asarray(frames)
        if frames.ndim != 2 or frames.shape[1] != n_classes:
            raise InputError(f"Expected frames of shape (n, {n_classes}); got {frames.shape}.")
        if not np.isfinite(frames.max(axis=1)).all():
            raise InputError("Some frames hold NaN, +inf or only -inf, not log-probabilities.")
        for start in range(0, len(frames), _BLOCK):
            block = np.array(frames[start : start + _BLOCK], np.float64, order="C")
            ranked = 1 + np.argsort(-block[:, 1:], axis=1, kind="stable")
            np.put_along_axis(block, ranked[:, settings.max_labels :], -np.inf, axis=1)
            self._make_room(len(block) * settings.width)
            self._n_prefixes, self._n_entries = _advance(
                block,
                ranked,
                self.search.ngram.nodes,
                self.weight,
                float(settings.bonus),
                self._prefixes,
                self._n_prefixes,
                self._entries,
                self._n_entries,
                np.empty((2, settings.width), _ENTRY),
                np.empty(settings.width, _CANDIDATE),
                np.full((settings.width, n_classes), -1),
            )

    def best(self, n_best: int = 1) -> list[str]:
        """Return up to ``n_best`` distinct texts for the frames so far, best first."""
        return list(self.scores(n_best))

    def scores(self, n_best: int = 1) -> dict[str, float]:
        """Return the texts of `best` with their scores, which omit paths that left the beam."""
        search, entries = self.search, self._entries[: self._n_entries]
        prefixes = self._prefixes[entries["prefix"]]
        scores = entries["total"] + prefixes["prior"]
        if search.end_score:
            ends = [follow(search.ngram.nodes, s, END)[0] for s in prefixes["state"].tolist()]
            scores += self.weight * np.array(ends)
        texts: dict[str, float] = {}
        for index in np.argsort(-scores, kind="stable"):
            if len(texts) >= n_best:
                break
            texts.setdefault(self._spell(entries["prefix"][index]), float(scores[index]))
        return texts

    def _spell(self, prefix: int) -> str:
        parents, labels, spelt = self._prefixes["parent"], self._prefixes["label"], []
        while prefix != _EMPTY:
            spelt.append(labels.item(prefix))
            prefix = parents.item(prefix)
        return " ".join(self.search.ngram.alphabet.decode(reversed(spelt)).split())

    def _make_room(self, n_new: int) -> None:
        used = self._n_prefixes
        if used + n_new > len(self._prefixes):
            grown = np.empty(2 * used + n_new, _PREFIX)
            grown[:used] = self._prefixes[:used]
            self._prefixes = grown


@njit(cache=True, nogil=True)
def _advance(
    frames: NDArray[np.float64],
    ranked: NDArray[np.int64],
    nodes: NDArray[np.void],
    weight: float,
    bonus: float,
    prefixes: NDArray[np.void],
    n_prefixes: int,
    beam: NDArray[np.void],
    n_entries: int,
    scratch: NDArray[np.void],
    heap: NDArray[np.void],
    merged: NDArray[np.int64],
) -> tuple[int, int]:
    """Move ``beam`` over ``frames``, and return the new numbers of prefixes and entries.

    The last three arguments are working memory: allocating here would slow the compilation.
    """
    stayed, chosen = scratch[0], scratch[1]
    for time in range(len(frames)):
        frame = frames[time]
        for place in range(len(heap)):
            heap[place]["score"] = -np.inf

        # A prefix stays through a blank or a repeat, and is joined by its parent's extension.
        for index in range(n_entries):
            entry, stay = beam[index], stayed[index]
            prefix = prefixes[entry["prefix"]]
            label = prefix["label"]
            stay["prefix"] = entry["prefix"]
            stay["closed"] = entry["total"] + frame[BLANK]
            source = entry["open"]
            parent = prefixes[prefix["parent"]]
            if parent["slot"] and entry["prefix"] != _EMPTY and frame[label] > -np.inf:
                origin = beam[parent["slot"] - 1]
                joined = origin["closed"] if label == parent["label"] else origin["total"]
                source = _add(source, joined)
                merged[parent["slot"] - 1, label] = time
            stay["open"] = source + frame[label]
            stay["total"] = _add(stay["closed"], stay["open"])
            _offer(heap, stay["total"] + prefix["prior"], index, np.int64(BLANK))

        # The n-gram can only lower a score, so most extensions fail without being looked up.
        for index in range(n_entries):
            entry = beam[index]
            prefix = prefixes[entry["prefix"]]
            for rank in range(ranked.shape[1]):
                label = ranked[time, rank]
                gain = prefix["prior"] + bonus + frame[label]
                if entry["total"] + gain <= heap[0]["score"]:
                    break
                if merged[index, label] == time:
                    continue
                gain += weight * follow(nodes, np.int64(prefix["state"]), label)[0]
                score = gain + (entry["closed"] if label == prefix["label"] else entry["total"])
                if score > heap[0]["score"]:
                    _offer(heap, score, index, label)

        for index in range(n_entries):
            prefixes[beam[index]["prefix"]]["slot"] = 0
        n_entries = 0
        for place in range(len(heap) - 1, -1, -1):  # roughly best first, which prunes sooner
            candidate, new = heap[place], chosen[n_entries]
            if candidate["score"] == -np.inf:
                continue
            entry, label = beam[candidate["entry"]], np.int64(candidate["label"])
            if label == BLANK:
                chosen[n_entries] = stayed[candidate["entry"]]
            else:
                parent = prefixes[entry["prefix"]]
                child = parent["child"]
                while child != _EMPTY and prefixes[child]["label"] != label:
                    child = prefixes[child]["sibling"]
                if child == _EMPTY:
                    child, prefix = n_prefixes, prefixes[n_prefixes]
                    n_prefixes += 1
                    log_prob, prefix["state"] = follow(nodes, np.int64(parent["state"]), label)
                    prefix["prior"] = parent["prior"] + bonus + weight * log_prob
                    prefix["parent"], prefix["label"] = entry["prefix"], label
                    prefix["child"], prefix["sibling"] = _EMPTY, parent["child"]
                    parent["child"] = child
                source = entry["closed"] if label == parent["label"] else entry["total"]
                new["total"] = new["open"] = source + frame[label]
                new["closed"], new["prefix"] = -np.inf, child
            n_entries += 1
            prefixes[new["prefix"]]["slot"] = n_entries
        for index in range(n_entries):
            beam[index] = chosen[index]
    return n_prefixes, n_entries


@njit(cache=True, nogil=True)
def _offer(heap: NDArray[np.void], score: float, entry: int, label: Index) -> None:
    """Put a candidate in place of the worst, which the min-heap keeps at its top."""
    place = 0
    while place < len(heap) // 2:
        child = 2 * place + 1
        if child + 1 < len(heap):
            child += heap[child + 1]["score"] < heap[child]["score"]
        if heap[child]["score"] >= score:
            break
        heap[place] = heap[child]
        place = child
    heap[place]["score"], heap[place]["entry"], heap[place]["label"] = score, entry, label


@njit(cache=True, nogil=True)
def _add(a: float, b: float) -> float:
    """Add two probabilities given as logarithms."""
    high, low = (a, b) if a > b else (b, a)
    return high if low == -np.inf else high + math.log1p(math.exp(low - high))
