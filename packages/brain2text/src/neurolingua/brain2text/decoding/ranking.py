"""Choosing among candidate sentences by their CTC and language-model scores together."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from rapidfuzz import process
from rapidfuzz.distance import Levenshtein
from scipy import special
from torch.nn.utils.rnn import pad_sequence

from neurolingua.brain2text.data.alphabet import Alphabet
from neurolingua.brain2text.network.loss import ctc_costs, frames_needed
from neurolingua.common.statistics import Doubles
from neurolingua.neurodata.recordings.signals import Floats

FEATURES = ("ctc", "ngram", "characters", "words", "llm")
_IMPOSSIBLE = -1e4  # the log-likelihood of a text that has too few frames
_PRIOR = 4.0  # how firmly the weights stay at the beam search's own


@dataclass(frozen=True)
class Candidates:
    """The candidates for one sentence.

    Attributes
    ----------
    log_probs : array, shape (n_frames, n_classes)
        The encoder's output.
    texts : list of str
        The distinct candidates.
    features : array, shape (n_texts, len(FEATURES))
        Their log-probabilities under CTC and the n-gram, their lengths, and the LLM's score.
    proposals : dict of str to str
        The first choice of each other decoder: greedy, ngram and llm.
    """

    log_probs: Floats
    texts: list[str]
    features: Doubles
    proposals: dict[str, str]

    def posterior(self, weights: Doubles) -> Doubles:
        """Return the candidates' probabilities."""
        return special.softmax(self.features @ weights)

    def choose(self, weights: Doubles) -> str:
        """Return the candidate with the lowest expected error (minimum Bayes risk)."""
        return self.texts[(error_matrix(self.texts, self.texts) @ self.posterior(weights)).argmin()]


def error_matrix(guesses: Sequence[str], references: Sequence[str]) -> Doubles:
    """Return the sum of CER and WER, ``(n_guesses, n_references)``."""
    words = [text.split() for text in guesses], [text.split() for text in references]
    return sum(  # type: ignore[return-value]
        process.cdist(rows, columns, scorer=Levenshtein.distance)
        / np.maximum(list(map(len, columns)), 1)
        for rows, columns in ((guesses, references), words)
    )


def ctc_scores(log_probs: Floats, texts: Sequence[str], alphabet: Alphabet) -> Doubles:
    """Return the log-likelihood of each text, summed over all alignments."""
    targets = pad_sequence([torch.from_numpy(alphabet.encode(text)) for text in texts], True)
    lengths = torch.full((len(texts),), len(log_probs))
    targets = torch.nn.functional.pad(targets, (0, 1))  # all may be empty
    costs = ctc_costs(torch.from_numpy(log_probs).expand(len(texts), -1, -1), lengths, targets)
    return torch.where(frames_needed(targets) <= lengths, -costs, _IMPOSSIBLE).double().numpy()


def fit_weights(found: Sequence[Candidates], references: Sequence[str], start: Doubles) -> Doubles:
    """Find the weights under which each sentence's least wrong candidates are most probable."""
    from scipy import optimize

    wanted = []
    for candidates, reference in zip(found, references, strict=True):
        errors = error_matrix(candidates.texts, [reference])[:, 0]
        is_best = (errors == errors.min()) & (candidates.features[:, 0] > _IMPOSSIBLE)
        wanted.append(is_best / max(1, is_best.sum()))

    def cost(weights: Doubles) -> tuple[float, Doubles]:
        total, gradient = _PRIOR * np.square(weights - start).sum(), 2 * _PRIOR * (weights - start)
        for candidates, shares in zip(found, wanted, strict=True):
            log_posterior = special.log_softmax(candidates.features @ weights)
            total -= shares @ log_posterior
            gradient += (shares.sum() * np.exp(log_posterior) - shares) @ candidates.features
        return total, gradient

    # The signal always counts, and no language score counts against a sentence.
    bounds = [(0.05, None), (0, None), (None, None), (None, None), (0, None)]
    return optimize.minimize(cost, start, jac=True, bounds=bounds).x
