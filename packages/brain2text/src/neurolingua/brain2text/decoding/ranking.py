"""Choosing among candidate sentences by their CTC and language-model scores together."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from rapidfuzz import process
from rapidfuzz.distance import Levenshtein
from scipy import special
from torch.nn.utils.rnn import pad_sequence

from neurolingua.brain2text.decoding.search import Weights
from neurolingua.brain2text.network.loss import ctc_costs, frames_needed
from neurolingua.common.statistics import Doubles
from neurolingua.neurodata.recordings.signals import Floats

_IMPOSSIBLE = -1e4  # the log-likelihood of a text that has too few frames
# The signal always counts; no language score counts against a text, nor an unknown word for it.
_LEAST = Weights(ctc=0.05, characters=-np.inf, words=-np.inf, unknown=-np.inf)
_BOUNDS = list(zip(_LEAST, Weights(*[np.inf] * len(_LEAST))._replace(unknown=0), strict=True))
# How far each weight may be expected to lie from its start; the signal's as a share of it.
_SPREADS = Weights(0.5, 0.3, 0.5, 2.0, 0.5, 0.4, 0.3, 0.5, 0.4)
_FIRMNESS = 1.0  # wrong words that a move by one spread must save


@dataclass(frozen=True)
class Candidates:
    """The candidates for one sentence.

    Attributes
    ----------
    log_probs : array, shape (n_frames, n_classes)
        The encoder's output.
    texts : list of str
        The distinct candidates.
    features : array, shape (n_texts, n_weights)
        The parts of their scores, in the order of `Weights`.
    proposals : dict of str to str
        The first choice of each other decoder.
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


def ctc_scores(log_probs: Floats, spellings: Sequence[Sequence[int]]) -> Doubles:
    """Return the log-likelihood of each sequence of labels, summed over all alignments."""
    targets = pad_sequence([torch.tensor(labels, dtype=torch.int64) for labels in spellings], True)
    lengths = torch.full((len(targets),), len(log_probs))
    targets = torch.nn.functional.pad(targets, (0, 1))  # all may be empty
    costs = ctc_costs(torch.from_numpy(log_probs).expand(len(targets), -1, -1), lengths, targets)
    return torch.where(frames_needed(targets) <= lengths, -costs, _IMPOSSIBLE).double().numpy()


def fit_weights(found: Sequence[Candidates], references: Sequence[str], start: Doubles) -> Doubles:
    """Find the weights near ``start`` under which the fewest wrong words are to be expected."""
    from scipy import optimize

    pairs = zip(found, references, strict=True)
    errors = [error_matrix(c.texts, [text])[:, 0] * len(text.split()) / 2 for c, text in pairs]
    firmness = _FIRMNESS / np.square(np.array(_SPREADS._replace(ctc=_SPREADS.ctc * start[0])))

    def cost(weights: Doubles) -> tuple[float, Doubles]:
        total, gradient = firmness @ np.square(weights - start), 2 * firmness * (weights - start)
        for candidates, wrong in zip(found, errors, strict=True):
            posterior = candidates.posterior(weights)
            total += (expected := posterior @ wrong)
            gradient += (posterior * (wrong - expected)) @ candidates.features
        return total, gradient

    return optimize.minimize(cost, start, jac=True, bounds=_BOUNDS).x
