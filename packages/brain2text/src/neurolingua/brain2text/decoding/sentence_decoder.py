"""From the encoder's output to sentences: find candidates, rank them, add a confidence."""

from dataclasses import asdict, dataclass, field, replace
from typing import Self

import numpy as np
import torch

from neurolingua.brain2text.data.alphabet import Alphabet
from neurolingua.brain2text.decoding.confidence import Confidence, ConfidenceFeatures
from neurolingua.brain2text.decoding.ngram import NGram
from neurolingua.brain2text.decoding.ranking import FEATURES, Candidates, ctc_scores
from neurolingua.brain2text.decoding.search import BeamSearch
from neurolingua.brain2text.network.encoder import Encoded
from neurolingua.brain2text.network.llm.decoder import LlmDecoder
from neurolingua.brain2text.settings import Search
from neurolingua.common.statistics import Doubles
from neurolingua.common.storage.checkpoints import Checkpoint
from neurolingua.neurodata.recordings.signals import Floats

_N_BEST, _N_BEST_FOR_LLM = 32, 8  # the n-gram's candidates; an LLM's scores are costly


@dataclass  # Lightning cannot pass a frozen one through predict
class Decoded:
    """One decoded sentence.

    Attributes
    ----------
    text : str
        The best guess, however doubtful.
    confidence : float
        The share of its characters that can be expected to be right, as one less the CER.
    abstained : bool
        Whether the confidence is too low for the text to count as a result.
    word_confidences : tuple of float
        For each word, the probability that it is right.
    alternatives : dict of str to str
        The other decoders' texts: greedy, ngram and, if there is one, llm.
    onset, duration : float
        Where it lies in the recording, in seconds.

    Examples
    --------
    >>> Decoded("tha cut", confidence=0.2, abstained=True).withheld().text
    ''
    """

    text: str
    confidence: float
    abstained: bool
    word_confidences: tuple[float, ...] = ()
    alternatives: dict[str, str] = field(default_factory=dict)
    onset: float = 0.0
    duration: float = 0.0

    def __str__(self) -> str:
        return self.text

    def withheld(self) -> Self:
        """Return the result without any of its texts if it abstained, else as it is."""
        empty = replace(self, text="", word_confidences=(), alternatives={})
        return empty if self.abstained else self


@dataclass(frozen=True)
class CandidateSearch:
    """Collects the candidate texts of the n-gram's beam search and of any LLM, and scores them."""

    search: BeamSearch
    llm_decoder: LlmDecoder | None = None

    def __call__(self, encoded: Encoded) -> list[Candidates]:
        """Return the candidates for each sentence of a batch."""
        alphabet, log_probs = self.search.ngram.alphabet, encoded.log_probs()
        texts = self.search.each(log_probs, _N_BEST_FOR_LLM if self.llm_decoder else _N_BEST)
        proposals = [
            {"greedy": alphabet.collapse(rows.argmax(axis=1)), "ngram": best[0]}
            for rows, best in zip(log_probs, texts, strict=True)
        ]
        llm_scores = [np.zeros(len(own)) for own in texts]
        if self.llm_decoder:
            llm, context = self.llm_decoder.llm, self.llm_decoder.attend(encoded)
            for at, beams in enumerate(llm.propose(context, self.llm_decoder.settings.beams)):
                proposals[at]["llm"] = alphabet.normalise(beams[0])
                texts[at] = list(dict.fromkeys([*texts[at], *map(alphabet.normalise, beams)]))
            llm_scores = [scores.cpu().numpy() for scores in llm.score(context, texts)]
        return list(map(self._score, log_probs, texts, llm_scores, proposals))

    def _score(
        self, log_probs: Floats, texts: list[str], llm_scores: Doubles, proposals: dict[str, str]
    ) -> Candidates:
        columns = {
            "ctc": ctc_scores(log_probs, texts, self.search.ngram.alphabet),
            "ngram": self.search.ngram.score(texts),
            "characters": [len(text) for text in texts],
            "words": [len(text.split()) for text in texts],
            "llm": llm_scores,
        }
        features = np.array([columns[name] for name in FEATURES]).T
        return Candidates(log_probs, texts, features, proposals)


@dataclass(frozen=True)
class SentenceDecoder:
    """Turns the encoder's output into sentences: the best candidate, with its confidence."""

    finder: CandidateSearch
    weights: Doubles  # of the candidates' features
    confidence: Confidence

    def __call__(self, encoded: Encoded) -> list[Decoded]:
        """Decode each sentence of a batch."""
        return [self._choose(candidates) for candidates in self.finder(encoded)]

    def _choose(self, candidates: Candidates) -> Decoded:
        text, ngram = candidates.choose(self.weights), self.finder.search.ngram
        features = ConfidenceFeatures.measure(candidates, text, self.weights, ngram)
        sure, words = self.confidence(features)
        abstained = not sure >= self.confidence.threshold
        return Decoded(text, sure, abstained, tuple(words.tolist()), candidates.proposals)

    def to_checkpoint(self) -> Checkpoint:
        """Return tensors and plain values. Those of the LLM are stored beside them."""
        arrays = self.finder.search.ngram.to_arrays()
        return {
            "ngram": {name: torch.from_numpy(array) for name, array in arrays.items()},
            "search": asdict(self.finder.search.settings),
            "weights": dict(zip(FEATURES, self.weights.tolist(), strict=True)),
            "confidence": self.confidence.to_dict(),
        }

    @classmethod
    def from_checkpoint(
        cls, saved: Checkpoint, alphabet: Alphabet, llm_decoder: LlmDecoder | None
    ) -> Self:
        """Undo `to_checkpoint`."""
        search = BeamSearch(cls.stored_ngram(saved, alphabet), Search(**saved["search"]))
        weights = np.array([saved["weights"][name] for name in FEATURES])
        confidence = Confidence.from_dict(saved["confidence"])
        return cls(CandidateSearch(search, llm_decoder), weights, confidence)

    @staticmethod
    def stored_ngram(saved: Checkpoint, alphabet: Alphabet) -> NGram:
        """Rebuild the n-gram alone."""
        return NGram.from_arrays({name: t.numpy() for name, t in saved["ngram"].items()}, alphabet)
