"""Training the n-gram, and choosing all that the default decoder takes from validation data."""

import itertools
import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from neurolingua.brain2text.data.batches import spread_out
from neurolingua.brain2text.data.noise import as_noise
from neurolingua.brain2text.decoding.arpa import read_arpa
from neurolingua.brain2text.decoding.confidence import Confidence, Signs, signal_signs
from neurolingua.brain2text.decoding.decoder import Decoder
from neurolingua.brain2text.decoding.ngram import NGram
from neurolingua.brain2text.decoding.ranking import error_rates, fit_weights
from neurolingua.brain2text.decoding.sentence_decoder import Proposer, Writer, unpad_log_probs
from neurolingua.brain2text.settings import Search
from neurolingua.brain2text.training.datamodule import Brain2TextDataModule
from neurolingua.brain2text.training.validation import Validation
from neurolingua.neurodata.recordings.signals import Floats

if TYPE_CHECKING:
    from neurolingua.brain2text.network.llm.decoder import Reader

logger = logging.getLogger(__name__)

_MAX_FOR_LLM = 128  # validation sentences; an LLM takes long over each
_N_NOISES = 96
_WEIGHT_STEP, _BONUS_STEP = 0.15, 0.5


def train_ngram(data: Brain2TextDataModule, settings: Search, sentences: Sequence[str]) -> NGram:
    """Train on ``sentences`` and on the data's ``lm_text``, less the held-out sentences."""
    if settings.arpa:
        logger.warning("If %s has met the test sentences, scores are inflated.", settings.arpa)
        return read_arpa(Path(settings.arpa).expanduser(), data.alphabet)
    kept = [sentence for sentence in sentences if sentence not in data.held_out]
    return NGram.train(kept + data.corpus, data.alphabet, settings.order)


def tune_writer(
    decoder: Decoder,
    val: Validation,
    ngram: NGram,
    settings: Search,
    reader: "Reader | None",
) -> Writer:
    """Choose the search's weights, then the ranking's, then calibrate the confidence."""
    if settings.weight is None:
        settings = _tune_search(ngram, settings, val.apply(unpad_log_probs), val.texts)
    if reader:
        val = val.at_most(_MAX_FOR_LLM)
    proposer, references = Proposer(ngram, settings, reader), val.texts
    pools = val.apply(proposer)
    weights = fit_weights(pools, references, np.array([1, settings.weight, settings.bonus, 0, 0]))

    texts = [pool.choose(weights) for pool in pools]
    signs = [Signs.measure(*pair, weights, ngram) for pair in zip(pools, texts, strict=True)]
    sources = itertools.cycle(spread_out(val.examples, _N_NOISES))
    noises = list(map(as_noise, sources, range(_N_NOISES)))
    of_noise = [signal_signs(rows, ngram) for rows in decoder.apply(noises, unpad_log_probs)]
    return Writer(proposer, weights, Confidence.fit(signs, texts, references, of_noise))


def _tune_search(
    ngram: NGram, settings: Search, log_probs: Sequence[Floats], references: Sequence[str]
) -> Search:
    """Walk a grid of weights and bonuses downhill, in the sum of CER and WER."""

    def at(point: tuple[int, int]) -> Search:
        return replace(settings, weight=point[0] * _WEIGHT_STEP, bonus=point[1] * _BONUS_STEP)

    @cache
    def error(point: tuple[int, int]) -> float:
        pairs = zip(Proposer(ngram, at(point)).search_all(log_probs), references, strict=True)
        return sum(error_rates(best, [reference]).item() for best, reference in pairs)

    best = 4, 3
    while True:
        steps = itertools.product((0, -1, 1), repeat=2)
        around = [(best[0] + a, best[1] + b) for a, b in steps if best[0] + a > 0]
        if (lowest := min(around, key=error)) == best:
            return at(best)
        best = lowest
