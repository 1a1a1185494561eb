"""CTC prefix search (Hannun et al., 2014) with n-grams, through a lexicon or without one."""

import itertools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import NamedTuple, Self

import numpy as np
import torch

from neurolingua.brain2text.data.alphabet import Alphabet
from neurolingua.brain2text.decoding import kernels
from neurolingua.brain2text.decoding.kernels import CANDIDATE, EMPTY, ENTRY, PREFIX, Model
from neurolingua.brain2text.decoding.lexicon import Lexicon, Vocabulary
from neurolingua.brain2text.decoding.ngram import NGram
from neurolingua.brain2text.settings import Search
from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.recordings.signals import Floats

Words = tuple[str, ...]

_BLOCK = 256  # frames for which room is made at once
# Prefixes at one place in the lexicon, which only a pretrained model can tell far apart.
_N_PER_ARC, _N_PER_ARC_GUIDED = 8, 32
_UNKNOWN_LETTER = -1.2  # about what a pretrained model makes of each letter of an unlisted word


class Weights(NamedTuple):
    """What a text's score is made of, with the weight of each part.

    Attributes
    ----------
    ctc, ngram, word_ngram, language_model, llm : float
        Its natural-log probability under the encoder's output, the n-gram of labels, that of
        words, the pretrained model and the trained LLM.
    characters, words : float
        Its numbers of labels and of words.
    unknown : float
        The letters of its words that are not in the lexicon.
    rarity : float
        In a closed vocabulary, how surprising its words are in general. To be listed makes a rare
        word much likelier, and a common one hardly so.
    """

    ctc: float = 1.0
    ngram: float = 0.0
    characters: float = 0.0
    words: float = 0.0
    llm: float = 0.0
    word_ngram: float = 0.0
    unknown: float = 0.0
    language_model: float = 0.0
    rarity: float = 0.0


class Hypothesis(NamedTuple):
    """A text's score, which omits paths that left the beam, and the labels that spell it."""

    score: float
    labels: list[int]


@dataclass(frozen=True)
class BeamSearch:
    """Find the texts with the highest score under ``weights``, leaving out the neural models'.

    Leading, doubled and trailing spaces are scored like any character, and removed from the
    results: if they were free, dropping a word would cost too little. A text has the score of
    its best spelling. With ``end_score``, the n-grams also score the end of the sentence.
    """

    ngram: NGram[Alphabet]
    settings: Search
    weights: Weights
    lexicon: Lexicon | None = None
    end_score: bool = True

    def __call__(self, log_probs: Floats, n_best: int = 1) -> list[str]:
        """Return up to ``n_best`` texts, best first, for (n_frames, n_classes) ``log_probs``."""
        return list(self.hypotheses(log_probs, n_best))

    def hypotheses(self, log_probs: Floats, n_best: int = 1) -> dict[str, Hypothesis]:
        """Return the same texts with their scores and labels."""
        beam = Beam(self)
        beam.advance(log_probs)
        return beam.hypotheses(n_best)

    def each(self, log_probs: Sequence[Floats], n_best: int = 1) -> list[dict[str, Hypothesis]]:
        """Search several sentences, on as many threads as torch uses."""
        with ThreadPoolExecutor(torch.get_num_threads()) as threads:
            return list(threads.map(partial(self.hypotheses, n_best=n_best), log_probs))

    def with_width(self, width: int) -> Self:
        """Return the search with another number of prefixes in its beam."""
        return replace(self, settings=replace(self.settings, width=width))

    def weighted(self, weights: Sequence[float]) -> Self:
        """Return the search with other `Weights`, scaled so that the encoder's is 1."""
        return replace(self, weights=Weights(*(float(each / weights[0]) for each in weights)))


class Beam:
    """A search under way. Its results do not depend on how the frames are cut into chunks."""

    def __init__(self, search: BeamSearch) -> None:
        self.search, self.alphabet = search, search.ngram.alphabet
        self._lexicon = lexicon = search.lexicon or _no_words(self.alphabet)
        weights = search.weights
        self._model = Model(
            search.ngram.nodes,
            lexicon.ngram.nodes,
            lexicon.arcs,
            self.alphabet.space,
            lexicon.vocabulary.unknown if lexicon.is_open else 0,
            # The word n-gram stands in for the pretrained model, until `revise` corrects it.
            float(weights.word_ngram + weights.language_model),
            float(weights.unknown + weights.language_model * _UNKNOWN_LETTER),
            float(weights.ngram),
            float(weights.characters),
            float(weights.words),
            float(weights.rarity),
            float(max(0, weights.words + weights.rarity * lexicon.rarest)),
            (_N_PER_ARC_GUIDED if weights.language_model else _N_PER_ARC) * bool(search.lexicon),
        )
        self._prefixes = np.zeros(1, PREFIX)
        self._entries = np.zeros(search.settings.width, ENTRY)
        self._crowds = np.zeros(len(lexicon.arcs), np.int16)
        self._n_prefixes = self._n_entries = 1
        self._prefixes[["state", "word_state", "slot"]] = search.ngram.begin, lexicon.ngram.begin, 1
        self._entries["open"] = -np.inf
        self._histories: dict[int, tuple[Words, tuple[float, ...]]] = {EMPTY: ((), (0.0,))}

    def advance(self, frames: Floats) -> None:
        """Take in natural-log probabilities of shape (n_frames, n_classes); -inf is allowed."""
        settings, n_classes = self.search.settings, self.alphabet.n_classes
        frames = np.asarray(frames)
        if frames.ndim != 2 or frames.shape[1] != n_classes:
            raise InputError(f"Expected frames of shape (n, {n_classes}); got {frames.shape}.")
        if not np.isfinite(frames.max(axis=1)).all():
            raise InputError("Some frames hold NaN, +inf or only -inf, not log-probabilities.")
        n_tried = n_classes if self.search.lexicon else settings.max_labels
        for start in range(0, len(frames), _BLOCK):
            block = np.array(frames[start : start + _BLOCK], np.float64, order="C")
            ranked = 1 + np.argsort(-block[:, 1:], axis=1, kind="stable")
            np.put_along_axis(block, ranked[:, n_tried:], -np.inf, axis=1)
            self._make_room(len(block) * settings.width)
            self._n_prefixes, self._n_entries = kernels.advance(
                block,
                ranked,
                self._model,
                self._prefixes,
                self._n_prefixes,
                self._entries,
                self._n_entries,
                np.empty((2, settings.width), ENTRY),
                np.empty((2, settings.width), CANDIDATE),
                np.full((settings.width, n_classes), -1),
                self._crowds,
            )

    def best(self, n_best: int = 1) -> list[str]:
        """Return up to ``n_best`` distinct texts for the frames so far, best first."""
        return list(self.hypotheses(n_best))

    def hypotheses(self, n_best: int = 1) -> dict[str, Hypothesis]:
        """Return the texts of `best` with their scores and labels."""
        entries, end_score = self._entries[: self._n_entries], self.search.end_score
        found: dict[str, Hypothesis] = {}
        endings = kernels.endings(self._model, self._prefixes, entries, end_score)
        for score, prefix, word in sorted(endings, key=lambda ending: -ending[0]):
            if len(found) >= n_best:
                break
            words = self._history(self._prefixes["history"].item(prefix))[0]
            text = " ".join((*words, self._word(word, prefix)) if word else words)
            if text not in found:
                found[text] = Hypothesis(score, self._labels(prefix))
        return found or {"": Hypothesis(-np.inf, [])}  # no word may be possible at all

    def histories(self, n_best: int) -> dict[int, tuple[Words, float]]:
        """Return the best histories of finished words, each with its best score."""
        entries = self._entries[: self._n_entries]
        scores = entries["total"] + entries["revision"] + self._prefixes["prior"][entries["prefix"]]
        found: dict[int, float] = {}
        order = np.argsort(-scores, kind="stable")
        histories = self._prefixes["history"][entries["prefix"][order]]
        for history, score in zip(histories.tolist(), scores[order].tolist(), strict=True):
            found.setdefault(history, score)
        return {at: (self._history(at)[0], found[at]) for at in list(found)[:n_best]}

    def revise(self, n_best: int, known: Callable[[Words], tuple[int, float]]) -> None:
        """Put the pretrained model's score in place of the word n-gram's, for the best histories.

        ``known`` says how many of the words that model has scored, and with what log-probability.
        """
        entries = self._entries[: self._n_entries]
        owners = self._prefixes["history"][entries["prefix"]]
        for history, (words, _) in self.histories(n_best).items():
            n_scored, log_prob = known(words)
            gain = log_prob - self._history(history)[1][n_scored]
            entries["revision"][owners == history] = self.search.weights.language_model * gain

    def _history(self, prefix: int) -> tuple[Words, tuple[float, ...]]:
        """Return the words up to one's end, and the word n-gram's score after 0, 1, ... of them."""
        chain, prefixes = [], self._prefixes
        while prefix not in self._histories:
            chain.append(prefix)
            prefix = prefixes["history"].item(prefixes["parent"].item(prefix))
        words, scores = self._histories[prefix]
        for end in reversed(chain):
            words += (self._word(prefixes["word"].item(end), prefixes["parent"].item(end)),)
            letters = _UNKNOWN_LETTER * self._lexicon.count_unknown(words[-1])
            scores += (scores[-1] + prefixes["word_score"].item(end) + letters,)
            self._histories[end] = words, scores
        return words, scores

    def _word(self, token: int, prefix: int) -> str:
        """Return the word of ``token`` or, if that is unknown, the letters that end ``prefix``."""
        if token != self._lexicon.vocabulary.unknown:
            return self._lexicon.vocabulary.words[token - 1]
        return self.alphabet.decode(self._labels(prefix, self._prefixes["history"].item(prefix)))

    def _labels(self, prefix: int, since: int = EMPTY) -> list[int]:
        """Return the labels after ``since``, without spare spaces."""
        parents, labels, spelt = self._prefixes["parent"], self._prefixes["label"], []
        while prefix != since:
            spelt.append(labels.item(prefix))
            prefix = parents.item(prefix)
        return without_spare_spaces(spelt[::-1], self.alphabet)

    def _make_room(self, n_new: int) -> None:
        used = self._n_prefixes
        if used + n_new > len(self._prefixes):
            grown = np.empty(2 * used + n_new, PREFIX)
            grown[:used] = self._prefixes[:used]
            self._prefixes = grown


def without_spare_spaces(labels: list[int], alphabet: Alphabet) -> list[int]:
    """Drop leading, doubled and trailing spaces."""
    space = alphabet.space
    kept = [b for a, b in itertools.pairwise([space, *labels]) if not a == b == space]
    return kept[:-1] if kept[-1:] == [space] else kept


@cache
def _no_words(alphabet: Alphabet) -> Lexicon:
    """Return the lexicon to which every word is unknown."""
    return Lexicon(NGram.train(["word"], Vocabulary([]), order=1), alphabet)
