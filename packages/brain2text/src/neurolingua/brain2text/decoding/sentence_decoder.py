"""From the encoder's output to sentences: find candidates, rank them, add a confidence."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from neurolingua.brain2text.data.alphabet import Alphabet
from neurolingua.brain2text.decoding.candidates import CandidateSearch
from neurolingua.brain2text.decoding.confidence import Confidence, ConfidenceFeatures
from neurolingua.brain2text.decoding.ranking import Candidates
from neurolingua.brain2text.decoding.search import Weights
from neurolingua.brain2text.network.encoder import Encoded
from neurolingua.brain2text.network.llm.decoder import LlmDecoder
from neurolingua.common.statistics import Doubles
from neurolingua.common.storage.checkpoints import Checkpoint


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
        The other decoders' texts: greedy, ngram, lexicon and llm, as far as the run has them.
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
class SentenceDecoder:
    """Turns the encoder's output into sentences: the best candidate, with its confidence."""

    finder: CandidateSearch
    weights: Doubles  # of the candidates' features
    confidence: Confidence

    def __call__(self, encoded: Encoded) -> list[Decoded]:
        """Decode each sentence of a batch."""
        return list(map(self.choose, self.finder(encoded)))

    def with_control(self, encoded: Encoded) -> list[Decoded]:
        """Decode a batch, and add the alternative ``no_signal`` if the search knows words."""
        results = self(encoded)
        if self.finder.search.lexicon:
            for result, text in zip(results, self.finder.without_signal(encoded), strict=True):
                result.alternatives["no_signal"] = text
        return results

    def choose(self, candidates: Candidates) -> Decoded:
        """Decode the sentence that has these candidates."""
        text, ngram = candidates.choose(self.weights), self.finder.search.ngram
        features = ConfidenceFeatures.measure(candidates, text, self.weights, ngram)
        sure, words = self.confidence(features)
        abstained = not sure >= self.confidence.threshold
        return Decoded(text, sure, abstained, tuple(words.tolist()), candidates.proposals)

    def to_checkpoint(self) -> Checkpoint:
        """Return tensors and plain values. Those of the LLM are stored beside them."""
        weights = Weights(*self.weights.tolist())._asdict()
        ranking = {"weights": weights, "confidence": self.confidence.to_dict()}
        return self.finder.to_checkpoint() | ranking

    @classmethod
    def from_checkpoint(
        cls, saved: Checkpoint, alphabet: Alphabet, llm_decoder: LlmDecoder | None
    ) -> Self:
        """Undo `to_checkpoint`."""
        finder = replace(CandidateSearch.from_checkpoint(saved, alphabet), llm_decoder=llm_decoder)
        weights = np.array(Weights(**saved["weights"]))
        return cls(finder, weights, Confidence.from_dict(saved["confidence"]))
