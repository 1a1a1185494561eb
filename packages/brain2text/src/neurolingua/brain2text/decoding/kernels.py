"""The compiled loops of the beam search."""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from neurolingua.brain2text.data.alphabet import BLANK
from neurolingua.brain2text.decoding.lexicon import BETWEEN, OUTSIDE, UNKNOWN_START
from neurolingua.brain2text.decoding.ngram import END, Index, follow

EMPTY = 0  # the prefix without labels; as a child or sibling, it stands for none
_UNFINISHED = -1e3  # the score of ending within a word, which is a last resort

# Every prefix that has been in the beam, as a tree. `slot` is 1 + its place in the beam, or 0 if it
# has left. `prior` is its weighted language score, of which `ahead` is an estimate for the word
# under way, which has `length` labels so far and has reached `arc`. `history` is the latest prefix
# that ended a `word`, whose log-probability was `word_score`. The states are the two n-grams'.
PREFIX = np.dtype(
    [("prior", "f8"), ("ahead", "f8"), ("word_score", "f8")]
    + [(name, "i4") for name in ("parent", "label", "child", "sibling", "slot", "state")]
    + [(name, "i4") for name in ("arc", "length", "history", "word", "word_state")],
    align=True,
)
# `total` is the log-probability of the paths that spell the prefix: `closed` of those that end in a
# blank, and `open` of those that end in its last label. `revision` is added to its prior.
ENTRY = np.dtype([(n, "f8") for n in ("total", "closed", "open", "revision")] + [("prefix", "i8")])
# A candidate for the next beam: an entry of this one, with a label to append or else the blank.
CANDIDATE = np.dtype([("score", "f8"), ("entry", "i2"), ("label", "i2"), ("arc", "i4")])


class Model(NamedTuple):
    """The two n-grams' nodes, the lexicon's arcs, and the weights.

    The token ``unknown`` is 0 if every word must be listed. ``headroom`` is the most that a word
    can add to a score. At most ``n_per_arc`` prefixes stay on one arc, if that is not 0.
    """

    labels: NDArray[np.void]
    words: NDArray[np.void]
    arcs: NDArray[np.void]
    space: int
    unknown: int
    word_weight: float
    unknown_weight: float
    label_weight: float
    label_bonus: float
    word_bonus: float
    rarity_weight: float
    headroom: float
    n_per_arc: int


@njit(cache=True, nogil=True)
def advance(
    frames: NDArray[np.float64],
    ranked: NDArray[np.int64],
    model: Model,
    prefixes: NDArray[np.void],
    n_prefixes: int,
    beam: NDArray[np.void],
    n_entries: int,
    scratch: NDArray[np.void],
    heaps: NDArray[np.void],
    merged: NDArray[np.int64],
    crowds: NDArray[np.int16],
) -> tuple[int, int]:
    """Move ``beam`` over ``frames``, and return the new numbers of prefixes and entries.

    The last four arguments are working memory: allocating here would slow the compilation.
    """
    stayed, chosen, nodes, arcs = scratch[0], scratch[1], model.labels, model.arcs
    heap, order = heaps[0], heaps[1 if model.n_per_arc else 0]
    for time in range(len(frames)):
        frame = frames[time]
        for place in range(len(heap)):
            heap[place]["score"], heap[place]["arc"] = -np.inf, BETWEEN

        # A prefix stays through a blank or a repeat, and is joined by its parent's extension.
        for index in range(n_entries):
            entry, stay = beam[index], stayed[index]
            prefix = prefixes[entry["prefix"]]
            label = prefix["label"]
            stay["prefix"], stay["revision"] = entry["prefix"], entry["revision"]
            stay["closed"] = entry["total"] + frame[BLANK]
            source = entry["open"]
            parent = prefixes[prefix["parent"]]
            if parent["slot"] and entry["prefix"] != EMPTY and frame[label] > -np.inf:
                origin = beam[parent["slot"] - 1]
                joined = origin["closed"] if label == parent["label"] else origin["total"]
                source = _add(source, joined)
                merged[parent["slot"] - 1, label] = time
            stay["open"] = source + frame[label]
            stay["total"] = _add(stay["closed"], stay["open"])
            score = stay["total"] + prefix["prior"] + entry["revision"]
            _offer(heap, score, index, np.int64(BLANK), np.int64(prefix["arc"]))

        # The n-grams can only lower a score, so most extensions fail without being looked up.
        for index in range(n_entries):
            entry = beam[index]
            prefix = prefixes[entry["prefix"]]
            base = prefix["prior"] - prefix["ahead"] + entry["revision"] + model.label_bonus
            ceiling = entry["total"] + base + model.headroom
            first, stop = arcs[prefix["arc"]]["first"], arcs[prefix["arc"]]["stop"]
            for rank in range(ranked.shape[1]):
                label = ranked[time, rank]
                if ceiling + frame[label] <= heap[0]["score"]:
                    break
                start: Index = np.int64(first)
                while start < stop and arcs[start]["label"] < label:
                    start += 1
                end = start
                while end < stop and arcs[end]["label"] == label:
                    end += 1
                if start == end:  # no listed word goes on so
                    if not (model.unknown or (label == model.space and not prefix["length"])):
                        continue
                    start = BETWEEN if label == model.space else OUTSIDE
                    end = start + 1
                source = entry["closed"] if label == prefix["label"] else entry["total"]
                for arc in range(start, end):
                    score = source + base + frame[label] + _word_step(model, prefix, arc)[0]
                    if score <= heap[0]["score"]:
                        continue
                    if merged[index, label] == time:
                        child = _find_child(prefixes, entry["prefix"], label, arc)
                        if child != EMPTY and prefixes[child]["slot"]:
                            continue
                    score += model.label_weight * follow(nodes, np.int64(prefix["state"]), label)[0]
                    if score > heap[0]["score"]:
                        _offer(heap, score, index, label, arc)

        for index in range(n_entries):
            prefixes[beam[index]["prefix"]]["slot"] = 0
        if model.n_per_arc:
            _thin(heap, order, crowds, model.n_per_arc)
        n_entries = 0
        for place in range(len(order) - 1, -1, -1):  # roughly best first, which prunes sooner
            candidate, new = order[place], chosen[n_entries]
            if candidate["score"] == -np.inf:
                continue
            entry, label = beam[candidate["entry"]], np.int64(candidate["label"])
            if label == BLANK:
                chosen[n_entries] = stayed[candidate["entry"]]
            else:
                taken = np.int64(candidate["arc"])
                child = _find_child(prefixes, entry["prefix"], label, taken)
                if child == EMPTY:
                    child, n_prefixes = n_prefixes, n_prefixes + 1
                    _extend(model, prefixes, entry["prefix"], child, label, taken)
                is_repeat = label == prefixes[entry["prefix"]]["label"]
                source = entry["closed"] if is_repeat else entry["total"]
                new["total"] = new["open"] = source + frame[label]
                new["closed"], new["prefix"], new["revision"] = -np.inf, child, entry["revision"]
            n_entries += 1
            prefixes[new["prefix"]]["slot"] = n_entries
        for index in range(n_entries):
            beam[index] = chosen[index]
    return n_prefixes, n_entries


@njit(cache=True, nogil=True)
def _thin(heap: NDArray[np.void], order: NDArray[np.void], crowds: Any, n_per_arc: int) -> None:
    """Sort ``heap`` into ``order``, and strike out all but the best candidates on each arc.

    Those differ only in earlier words. Left alone, old doubts multiply until they fill the beam.
    """
    for place in range(len(heap)):
        order[place] = heap[0]
        _offer(heap, np.inf, 0, np.int64(BLANK), np.int64(BETWEEN))
        crowds[order[place]["arc"]] += order[place]["score"] > -np.inf
    for candidate in order:
        if candidate["score"] > -np.inf:
            crowds[candidate["arc"]] -= 1
            if crowds[candidate["arc"]] >= n_per_arc and candidate["arc"] > OUTSIDE:
                candidate["score"] = -np.inf


@njit(cache=True, nogil=True)
def endings(
    model: Model, prefixes: NDArray[np.void], beam: NDArray[np.void], end_score: bool
) -> list[tuple[float, int, int]]:
    """List the ways to end here: a score, a prefix, and the token of the word it ends, if any."""
    found = []
    for entry in beam:
        prefix = prefixes[entry["prefix"]]
        base = entry["total"] + entry["revision"] + prefix["prior"] - prefix["ahead"]
        base += end_score * model.label_weight * _end(model.labels, prefix["state"])
        following = range(model.arcs[prefix["arc"]]["first"], model.arcs[prefix["arc"]]["stop"])
        last_arcs = [arc for arc in following if model.arcs[arc]["label"] == model.space]
        if not last_arcs and (model.unknown or not prefix["length"]):
            last_arcs.append(BETWEEN)
        for arc in last_arcs:
            gain, word, _, state = _word_step(model, prefix, arc)
            gain += end_score * model.word_weight * _end(model.words, state)
            found.append((base + gain, entry["prefix"], word))
        if not last_arcs:
            gain = prefix["ahead"] + end_score * _UNFINISHED
            found.append((base + gain, np.int64(prefix["history"]), 0))
    return found


@njit(cache=True, nogil=True)
def _end(nodes: NDArray[np.void], state: Index) -> float:
    return follow(nodes, np.int64(state), np.int64(END))[0]


@njit(cache=True, nogil=True, inline="always")
def _word_step(model: Model, prefix: Any, arc: Index) -> tuple[float, int, float, Index]:
    """Follow ``arc``, and return the weighted score of the word under way.

    If that ends the word, also return its token, its log-probability and the new state.
    """
    gain, word, state = model.word_bonus, model.arcs[arc]["word"], np.int64(prefix["word_state"])
    if arc == BETWEEN and not prefix["length"]:
        return 0.0, 0, 0.0, state
    if arc <= OUTSIDE:
        gain += model.unknown_weight * (UNKNOWN_START + prefix["length"] + (arc == OUTSIDE))
        word = model.unknown * (arc == BETWEEN)
    if word:
        log_prob, after = follow(model.words, state, np.int64(word))
        gain -= model.rarity_weight * model.words[1 + word]["log_prob"]
        return gain + model.word_weight * log_prob, word, log_prob, after
    unknown = model.words[1 + model.unknown]["log_prob"]
    ahead = unknown if arc == OUTSIDE else model.arcs[arc]["ahead"]
    return gain + (model.word_weight - model.rarity_weight) * ahead, 0, 0.0, state


@njit(cache=True, nogil=True, inline="always")
def _extend(
    model: Model, prefixes: NDArray[np.void], origin: Index, child: Index, label: Index, arc: Index
) -> None:
    """Fill in the new prefix ``child``."""
    parent, new = prefixes[origin], prefixes[child]
    log_prob, new["state"] = follow(model.labels, np.int64(parent["state"]), label)
    gain, new["word"], new["word_score"], new["word_state"] = _word_step(model, parent, arc)
    new["prior"] = parent["prior"] - parent["ahead"] + gain
    new["prior"] += model.label_bonus + model.label_weight * log_prob
    is_between = new["word"] != 0 or arc == BETWEEN
    new["ahead"] = 0.0 if is_between else gain
    new["length"] = 0 if is_between else parent["length"] + 1
    new["history"] = child if new["word"] else parent["history"]
    new["parent"], new["label"], new["arc"] = origin, label, arc
    new["child"], new["sibling"] = EMPTY, parent["child"]
    parent["child"] = child


@njit(cache=True, nogil=True, inline="always")
def _find_child(prefixes: NDArray[np.void], parent: Index, label: Index, arc: Index) -> int:
    child = prefixes[parent]["child"]
    while child != EMPTY and (prefixes[child]["label"] != label or prefixes[child]["arc"] != arc):
        child = prefixes[child]["sibling"]
    return int(child)


@njit(cache=True, nogil=True)
def _offer(heap: NDArray[np.void], score: float, entry: int, label: Index, arc: Index) -> None:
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
    heap[place]["score"], heap[place]["entry"] = score, entry
    heap[place]["label"], heap[place]["arc"] = label, arc


@njit(cache=True, nogil=True)
def _add(a: float, b: float) -> float:
    """Add two probabilities given as logarithms."""
    high, low = (a, b) if a > b else (b, a)
    return high if low == -np.inf else high + math.log1p(math.exp(low - high))
