"""Training the n-gram, and tuning the sentence decoder on validation data."""

import itertools
import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
import torch

from neurolingua.brain2text.data.batches import map_groups
from neurolingua.brain2text.data.examples import Example, as_noise
from neurolingua.brain2text.decoding.arpa import read_arpa
from neurolingua.brain2text.decoding.confidence import (
    Confidence,
    ConfidenceFeatures,
    matched_words,
    signal_features,
)
from neurolingua.brain2text.decoding.decoder import Decoder
from neurolingua.brain2text.decoding.ngram import NGram
from neurolingua.brain2text.decoding.ranking import error_matrix, fit_weights
from neurolingua.brain2text.decoding.search import BeamSearch
from neurolingua.brain2text.decoding.sentence_decoder import CandidateSearch, SentenceDecoder
from neurolingua.brain2text.network.encoder import Encoded
from neurolingua.brain2text.network.llm.decoder import LlmDecoder
from neurolingua.brain2text.settings import Search
from neurolingua.brain2text.training.datamodule import Brain2TextDataModule
from neurolingua.common.metrics import error_rates
from neurolingua.neurodata.recordings.signals import Floats
from neurolingua.neurodata.recordings.windows import evenly_spaced

logger = logging.getLogger(__name__)

MAX_VALIDATION = 256  # sentences; they set only a handful of numbers
_MAX_FOR_LLM = 128  # an LLM takes long over each
_N_NOISES = 96
_WEIGHT_STEP, _BONUS_STEP = 0.15, 0.5


@lru_cache(maxsize=1)  # fit calls it before training too, to fail early on a bad text
def train_ngram(data: Brain2TextDataModule, settings: Search, sentences: tuple[str, ...]) -> NGram:
    """Train on ``sentences`` and on the data's ``lm_text``, less the held-out sentences."""
    if settings.arpa:
        logger.warning("If %s has met the test sentences, scores are inflated.", settings.arpa)
        return read_arpa(Path(settings.arpa).expanduser(), data.alphabet)
    kept = [sentence for sentence in sentences if sentence not in data.held_out]
    return NGram.train(kept + data.corpus, data.alphabet, settings.order)


@torch.no_grad()
def tune(
    decoder: Decoder,
    val: Sequence[Example],
    ngram: NGram,
    settings: Search,
    llm_decoder: LlmDecoder | None,
) -> SentenceDecoder:
    """Choose the search's weights, then the ranking's, then calibrate the confidence."""
    logger.info("Tuning the decoder on validation data.")
    val = evenly_spaced(val, MAX_VALIDATION)
    rows = decoder.apply(val, Encoded.rows)  # the encoder runs once for both steps
    if settings.weight is None:
        log_probs = [row.logits.float().log_softmax(dim=-1).numpy() for row in rows]
        settings = _tune_search(ngram, settings, log_probs, [example.text for example in val])
    if llm_decoder:
        val, rows = evenly_spaced(val, _MAX_FOR_LLM), evenly_spaced(rows, _MAX_FOR_LLM)
    finder = CandidateSearch(BeamSearch(ngram, settings), llm_decoder)
    references = [example.text for example in val]
    found = map_groups(
        val, lambda group: finder(Encoded.join([rows[at] for at in group], decoder.device))
    )
    weights = fit_weights(found, references, np.array([1, settings.weight, settings.bonus, 0, 0]))

    texts = [candidates.choose(weights) for candidates in found]
    pairs = zip(found, texts, strict=True)
    features = [ConfidenceFeatures.measure(*pair, weights, ngram) for pair in pairs]
    noises = list(map(as_noise, itertools.cycle(evenly_spaced(val, _N_NOISES)), range(_N_NOISES)))
    of_noise = [signal_features(each, ngram) for each in decoder.apply(noises, Encoded.log_probs)]
    cers, are_right = error_rates(texts, references, str), [*map(matched_words, texts, references)]
    return SentenceDecoder(finder, weights, Confidence.fit(features, cers, are_right, of_noise))


def _tune_search(
    ngram: NGram, settings: Search, log_probs: Sequence[Floats], references: Sequence[str]
) -> Search:
    """Minimise the sum of CER and WER, by local search on a grid of weights and bonuses."""

    def at(point: tuple[int, int]) -> Search:
        return replace(settings, weight=point[0] * _WEIGHT_STEP, bonus=point[1] * _BONUS_STEP)

    @cache
    def error(point: tuple[int, int]) -> float:
        pairs = zip(BeamSearch(ngram, at(point)).each(log_probs), references, strict=True)
        return sum(error_matrix(best, [reference]).item() for best, reference in pairs)

    best = 4, 3
    while True:
        steps = itertools.product((0, -1, 1), repeat=2)
        around = [(best[0] + a, best[1] + b) for a, b in steps if best[0] + a > 0]
        if (lowest := min(around, key=error)) == best:
            return at(best)
        best = lowest
