"""From the encoder's output to sentences: propose, rank, and say how sure that is."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Self

import numpy as np
import torch

from neurolingua.brain2text.data.alphabet import Alphabet
from neurolingua.brain2text.decoding.confidence import Confidence, Signs
from neurolingua.brain2text.decoding.ngram import NGram
from neurolingua.brain2text.decoding.ranking import FEATURES, Pool, ctc_scores
from neurolingua.brain2text.decoding.search import BeamSearch
from neurolingua.brain2text.network.encoder import Encoded
from neurolingua.brain2text.settings import Search
from neurolingua.common.statistics import Doubles
from neurolingua.common.storage.checkpoints import Checkpoint
from neurolingua.neurodata.recordings.signals import Floats

if TYPE_CHECKING:
    from neurolingua.brain2text.network.llm.decoder import Reader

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
        What the other decoders wrote: greedy, ngram and, if there is one, llm.
    onset, duration : float
        Where it lies in the recording, in seconds.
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
        return (
            replace(self, text="", word_confidences=(), alternatives={}) if self.abstained else self
        )


def unpad_log_probs(encoded: Encoded) -> list[Floats]:
    """Return each sentence's ``(n_frames, n_classes)``."""
    log_probs = encoded.logits.float().log_softmax(dim=-1).cpu().numpy()
    return [rows[:n] for rows, n in zip(log_probs, encoded.lengths.tolist(), strict=True)]


@dataclass(frozen=True)
class Proposer:
    """Pools the candidates of the n-gram's search and of the LLM, and scores each by both.

    Attributes
    ----------
    ngram : NGram
    settings : Search
        With its weight filled in.
    reader : Reader or None
    """

    ngram: NGram
    settings: Search
    reader: "Reader | None" = None

    @property
    def search(self) -> BeamSearch:
        """What finds the n-gram's best texts for one sentence."""
        s = self.settings
        assert s.weight is not None
        return BeamSearch(self.ngram, s.weight, s.bonus, s.width, s.max_labels)

    def search_all(self, log_probs: Sequence[Floats], n_best: int = 1) -> list[list[str]]:
        """Search each sentence, on as many threads as torch uses."""
        with ThreadPoolExecutor(torch.get_num_threads()) as threads:
            return list(threads.map(partial(self.search, n_best=n_best), log_probs))

    def __call__(self, encoded: Encoded) -> list[Pool]:
        """Return a pool for each sentence of a batch."""
        alphabet, log_probs = self.ngram.alphabet, unpad_log_probs(encoded)
        texts = self.search_all(log_probs, _N_BEST_FOR_LLM if self.reader else _N_BEST)
        proposals = [
            {"greedy": alphabet.collapse(rows.argmax(axis=1)), "ngram": best[0]}
            for rows, best in zip(log_probs, texts, strict=True)
        ]
        llm_scores = [np.zeros(len(candidates)) for candidates in texts]
        if reader := self.reader:
            context = reader.llm.read(reader.prompts(reader.clues(encoded)))
            for at, beams in enumerate(reader.llm.propose(context, reader.settings.beams)):
                proposals[at]["llm"] = alphabet.normalise(beams[0])
                texts[at] = list(dict.fromkeys([*texts[at], *map(alphabet.normalise, beams)]))
            llm_scores = [scores.cpu().numpy() for scores in reader.llm.score(context, texts)]
        return list(map(self._pool, log_probs, texts, llm_scores, proposals))

    def _pool(
        self, log_probs: Floats, texts: list[str], llm_scores: Doubles, proposals: dict[str, str]
    ) -> Pool:
        columns = {
            "ctc": ctc_scores(log_probs, texts, self.ngram.alphabet),
            "ngram": self.ngram.score(texts),
            "characters": [len(text) for text in texts],
            "words": [len(text.split()) for text in texts],
            "llm": llm_scores,
        }
        return Pool(log_probs, texts, np.array([columns[name] for name in FEATURES]).T, proposals)


@dataclass(frozen=True)
class Writer:
    """The default decoder.

    Attributes
    ----------
    proposer : Proposer
    weights : array
        Of the candidates' features.
    confidence : Confidence
    """

    proposer: Proposer
    weights: Doubles
    confidence: Confidence

    def __call__(self, encoded: Encoded) -> list[Decoded]:
        """Decode each sentence of a batch."""
        return [self._judge(pool) for pool in self.proposer(encoded)]

    def _judge(self, pool: Pool) -> Decoded:
        text = pool.choose(self.weights)
        sure, words = self.confidence(Signs.measure(pool, text, self.weights, self.proposer.ngram))
        abstained = not sure >= self.confidence.threshold
        return Decoded(text, sure, abstained, tuple(words.tolist()), pool.proposals)

    def to_checkpoint(self) -> Checkpoint:
        """Return tensors and plain values. The reader's are stored beside them."""
        arrays = self.proposer.ngram.to_arrays()
        return {
            "ngram": {name: torch.from_numpy(array) for name, array in arrays.items()},
            "search": asdict(self.proposer.settings),
            "weights": dict(zip(FEATURES, self.weights.tolist(), strict=True)),
            "confidence": self.confidence.to_dict(),
        }

    @classmethod
    def from_checkpoint(
        cls, saved: Checkpoint, alphabet: Alphabet, reader: "Reader | None"
    ) -> Self:
        """Undo `to_checkpoint`."""
        proposer = Proposer(restore_ngram(saved, alphabet), Search(**saved["search"]), reader)
        weights = np.array([saved["weights"][name] for name in FEATURES])
        return cls(proposer, weights, Confidence.from_dict(saved["confidence"]))


def restore_ngram(saved: Checkpoint, alphabet: Alphabet) -> NGram:
    """Return the n-gram of a stored writer."""
    return NGram.from_arrays({name: t.numpy() for name, t in saved["ngram"].items()}, alphabet)
