"""Training the n-grams and the lexicon, and tuning the sentence decoder on validation data."""

import itertools
import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from neurolingua.brain2text.data.examples import Example, as_noise
from neurolingua.brain2text.decoding.candidates import CandidateSearch
from neurolingua.brain2text.decoding.decoder import Decoder
from neurolingua.brain2text.decoding.sentence_decoder import SentenceDecoder
from neurolingua.brain2text.decoding.tuning import MAX_VALIDATION, N_NOISES, tune_decoder
from neurolingua.brain2text.network.encoder import Encoded
from neurolingua.brain2text.network.llm.decoder import LlmDecoder
from neurolingua.brain2text.settings import Search
from neurolingua.brain2text.training.datamodule import Brain2TextDataModule
from neurolingua.neurodata.recordings.windows import evenly_spaced

logger = logging.getLogger(__name__)


@lru_cache(maxsize=1)  # fit calls it before training too, to fail early on a bad text or model
def train_search(
    data: Brain2TextDataModule, settings: Search, sentences: tuple[str, ...]
) -> CandidateSearch:
    """Train on ``sentences`` and on the data's ``lm_text``, less the held-out sentences."""
    if settings.arpa:
        logger.warning("If %s has met the test sentences, scores are inflated.", settings.arpa)
    kept = [sentence for sentence in sentences if sentence not in data.held_out]
    return CandidateSearch.train(kept + data.corpus, data.alphabet, settings, data.vocabulary_words)


def tune(
    decoder: Decoder,
    val: Sequence[Example],
    finder: CandidateSearch,
    llm_decoder: LlmDecoder | None,
) -> SentenceDecoder:
    """Choose the searches' weights, then the ranking's, then calibrate the confidence."""
    logger.info("Tuning the decoder on validation data.")
    val = evenly_spaced(val, MAX_VALIDATION)
    noises = list(map(as_noise, itertools.cycle(evenly_spaced(val, N_NOISES)), range(N_NOISES)))
    return tune_decoder(
        replace(finder, llm_decoder=llm_decoder).place(decoder.device),
        decoder.apply(val, Encoded.rows),
        [example.text for example in val],
        decoder.apply(noises, Encoded.log_probs),
        decoder.device,
    )
