"""Choosing the weights of the searches and of the ranking, and calibrating the confidence.

The weights minimise the expected errors on validation sentences, and the signal's never falls to
zero. A pretrained model that is over 1.25 times as surprised by them as the n-gram is does not know
their language, and is left out. Under a closed vocabulary, rare words get a bonus.
"""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np
import torch

from neurolingua.brain2text.data.alphabet import Alphabet
from neurolingua.brain2text.decoding.candidates import CandidateSearch, Spelt
from neurolingua.brain2text.decoding.confidence import (
    Confidence,
    ConfidenceFeatures,
    matched_words,
    signal_features,
)
from neurolingua.brain2text.decoding.language_model import LanguageModel, Scorer
from neurolingua.brain2text.decoding.lexicon import Lexicon
from neurolingua.brain2text.decoding.ngram import NGram
from neurolingua.brain2text.decoding.ranking import Candidates, error_matrix, fit_weights
from neurolingua.brain2text.decoding.search import BeamSearch, Weights
from neurolingua.brain2text.decoding.sentence_decoder import SentenceDecoder
from neurolingua.brain2text.network.encoder import Encoded
from neurolingua.common.metrics import error_rates
from neurolingua.common.statistics import Doubles
from neurolingua.neurodata.recordings.signals import Floats
from neurolingua.neurodata.recordings.windows import evenly_spaced

logger = logging.getLogger(__name__)

Judged = tuple[str, str, ConfidenceFeatures]  # a decoded text, the true one, and its features

MAX_VALIDATION = 256  # sentences; they set only a handful of numbers
_MAX_FOR_LEXICON, _MAX_FOR_LLM, _MAX_GUIDED = 96, 128, 96
N_NOISES = 96
_BATCH = 16
_MAX_WIDTH = 200  # of the beam, while it searches the same sentences many times
_WEIGHT_STEP, _BONUS_STEP, _SIGNAL_STEP = 0.15, 0.5, 1.5
_N_POOLED, _N_ROUNDS = 8, 2
# Tuning starts from language scores that add up to one probability, and scales the signal's.
_START = Weights(ngram=0.3, words=1.0, word_ngram=0.7, unknown=-0.4)
# The pretrained model starts with so many times the n-grams' weight, and they keep this share.
_TRUST, _KEPT = 1.2, 0.15
# A closed vocabulary takes back this share of a word's surprise, beyond that of a common word.
_LISTED, _COMMON_SURPRISE = 0.7, 4.5
_MAX_SURPRISE = 1.25  # of a pretrained model that knows the language, over the n-gram's


@torch.no_grad()
def tune_decoder(
    finder: CandidateSearch,
    rows: Sequence[Encoded],
    references: Sequence[str],
    noises: Sequence[Floats],
    device: torch.device,
) -> SentenceDecoder:
    """Tune on the `Encoded.rows` of validation sentences, and on the encoder's output for noise."""
    lexicon, ngram = finder.search.lexicon, finder.search.ngram
    if lexicon and lexicon.allowed:  # no weight can be chosen on words that cannot be written
        words = {*lexicon.allowed, *" ".join(references).split()} & lexicon.vocabulary.tokens.keys()
        wider = Lexicon(lexicon.ngram, lexicon.alphabet, words)
        finder = replace(finder, search=replace(finder.search, lexicon=wider))
    if (model := finder.language_model) and not _knows_language(model, ngram, references):
        logger.info("%s predicts these sentences far worse than the n-gram: unused.", model.name)
        finder = replace(finder, language_model=None)
    scorer = finder.new_scorer()
    log_probs = [row.logits.float().log_softmax(dim=-1).numpy() for row in rows]
    finder, start = _tune_searches(finder, log_probs, references, scorer)

    n_most = _MAX_GUIDED if scorer else _MAX_FOR_LLM if finder.llm_decoder else None
    rows, references = evenly_spaced(rows, n_most), evenly_spaced(references, n_most)
    batches = (Encoded.join(rows[at : at + _BATCH], device) for at in range(0, len(rows), _BATCH))
    found = [candidates for batch in batches for candidates in finder(batch, scorer)]
    weights = fit_weights(found, references, np.array(start))
    if scorer and not Weights(*weights).language_model:
        logger.info("%s does not help, so it is not used.", scorer.model.name)
        finder = replace(finder, language_model=None)

    judged = _judge(found, references, weights, ngram)
    if lexicon and lexicon.allowed:  # the confidence must know a word that is outside it
        worst = max(own.shortfall for *_, own in judged)
        forced = _with_words_missing(finder.search, rows, references, device)
        judged += [each for each in forced if each[-1].shortfall > worst]
    texts, references, features = zip(*judged, strict=True)
    cers, are_right = error_rates(texts, references, str), [*map(matched_words, texts, references)]
    of_noise = [signal_features(each, ngram) for each in noises]
    finder = replace(finder, search=replace(finder.search, lexicon=lexicon))
    return SentenceDecoder(finder, weights, Confidence.fit(features, cers, are_right, of_noise))


def _judge(
    found: Sequence[Candidates], references: Sequence[str], weights: Doubles, ngram: NGram[Alphabet]
) -> list[Judged]:
    return [
        (text := own.choose(weights), truth, ConfidenceFeatures.measure(own, text, weights, ngram))
        for own, truth in zip(found, references, strict=True)
    ]


def _with_words_missing(
    search: BeamSearch, rows: Sequence[Encoded], references: Sequence[str], device: torch.device
) -> list[Judged]:
    """Decode some sentences with only half of a closed vocabulary."""
    whole = search.lexicon
    assert whole
    assert whole.allowed
    half = replace(search, lexicon=Lexicon(whole.ngram, whole.alphabet, whole.allowed[::2]))
    found = CandidateSearch(half)(Encoded.join(evenly_spaced(rows, _BATCH), device))
    return _judge(found, evenly_spaced(references, _BATCH), np.array(search.weights), search.ngram)


def _knows_language(model: LanguageModel, ngram: NGram[Alphabet], texts: Sequence[str]) -> bool:
    texts = evenly_spaced(texts, _BATCH)
    return bool(Scorer(model)(texts).sum() > _MAX_SURPRISE * ngram.score(texts).sum())


def _tune_searches(
    finder: CandidateSearch,
    log_probs: Sequence[Floats],
    references: Sequence[str],
    scorer: Scorer | None,
) -> tuple[CandidateSearch, Weights]:
    """Tune each search from the simpler one before it, and also return the last one's weights."""
    search, plain = finder.search, None
    if not search.lexicon or search.lexicon.is_open:
        plain = Weights(ngram=search.settings.weight or 0.0, characters=search.settings.bonus)
        if search.settings.weight is None:
            letters = CandidateSearch(replace(search, lexicon=None))
            error = _Pool(letters, None, log_probs, references, MAX_VALIDATION).error
            plain = _descend(error, _from_plain, (4, 3))
    if plain and not search.lexicon:
        return replace(finder, search=search.weighted(plain)), plain

    narrow = CandidateSearch(search.with_width(min(search.settings.width, _MAX_WIDTH)))
    pool = _Pool(narrow, None, log_probs, references, _MAX_FOR_LEXICON)
    weights = pool.refine(_descend(pool.error, _from_start, (0, 2)), _N_ROUNDS)
    finder = replace(finder, search=search.weighted(weights), plain=plain)
    if scorer:
        log_probs = evenly_spaced(log_probs, _MAX_GUIDED)  # the ranking reuses their scores
        references = evenly_spaced(references, _MAX_GUIDED)
        pool = _Pool(finder, scorer, log_probs, references, _MAX_GUIDED // 2)
        is_closed = bool(search.lexicon and search.lexicon.allowed)
        weights = pool.refine(_hand_over(weights, is_closed), _N_ROUNDS)
        finder = replace(finder, guided=search.weighted(weights).weights)
    return finder, weights


def _from_plain(weight: int, bonus: int) -> Weights:
    return Weights(ngram=max(1, weight) * _WEIGHT_STEP, characters=bonus * _BONUS_STEP)


def _from_start(signal: int, bonus: int) -> Weights:
    return _START._replace(ctc=_SIGNAL_STEP**signal, characters=bonus * _BONUS_STEP)


def _hand_over(weights: Weights, is_closed: bool) -> Weights:
    """Move most of the n-grams' weight to the pretrained model."""
    kept = {name: _KEPT * getattr(weights, name) for name in ("ngram", "word_ngram", "unknown")}
    trust = _TRUST * (weights.ngram + weights.word_ngram)
    rarity = max(weights.rarity, _LISTED * trust * is_closed)
    words = weights.words - (rarity - weights.rarity) * _COMMON_SURPRISE
    return weights._replace(language_model=trust, rarity=rarity, words=words, **kept)


class _Pool:
    """Searches up to ``n_most`` sentences under several weights, and keeps all that it finds."""

    def __init__(
        self,
        finder: CandidateSearch,
        scorer: Scorer | None,
        log_probs: Sequence[Floats],
        references: Sequence[str],
        n_most: int,
    ) -> None:
        self.finder, self.scorer = finder, scorer
        self.log_probs = evenly_spaced(log_probs, n_most)
        self.references = evenly_spaced(references, n_most)
        self.spelt: list[Spelt] = [{} for _ in self.references]
        self.error = cache(self._error)

    def _error(self, weights: Weights) -> float:
        """Search, and return the sum of CER and WER over the sentences."""
        search = self.finder.search.weighted(weights)
        each = partial(self.scorer.search, search) if self.scorer else search.each
        total = 0.0
        for found, spelt, reference in zip(
            each(self.log_probs, _N_POOLED), self.spelt, self.references, strict=True
        ):
            spelt |= {text: hypothesis.labels for text, hypothesis in found.items()}
            total += error_matrix([next(iter(found))], [reference]).item()
        return total

    def refine(self, start: Weights, n_rounds: int) -> Weights:
        """Search, and fit the weights to all the texts found so far, in turn."""
        weights = start
        for _ in range(n_rounds):
            self.error(weights)
            if self.scorer:
                self.scorer([text for spelt in self.spelt for text in spelt])  # in few passes
            found = [
                Candidates(rows, list(spelt), self.finder.features(rows, spelt, self.scorer), {})
                for rows, spelt in zip(self.log_probs, self.spelt, strict=True)
            ]
            weights = Weights(*fit_weights(found, self.references, np.array(start)))
        return weights


def _descend(
    error: Callable[[Weights], float], at: Callable[[int, int], Weights], point: tuple[int, int]
) -> Weights:
    """Walk over a grid of weights for as long as a neighbour has a lower error."""
    while True:
        around = [
            (point[0] + a, point[1] + b) for a, b in ((0, 0), (0, -1), (0, 1), (-1, 0), (1, 0))
        ]
        if (lowest := min(around, key=lambda point: error(at(*point)))) == point:
            return at(*point)
        point = lowest
