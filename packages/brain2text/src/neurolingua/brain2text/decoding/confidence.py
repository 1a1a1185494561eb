"""How far to trust a decoded sentence and each of its words, calibrated on validation data.

Logistic models predict one less the CER of a sentence, and whether each word is right. Both are
multiplied by the probability that there is a signal at all, which is learned against white and
phase-scrambled noise; other artefacts may pass. The threshold for abstaining lies from 0.3 to 0.5,
and within those limits keeps 97% of validation sentences.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from rapidfuzz.distance import Levenshtein
from scipy import special

from neurolingua.brain2text.data.alphabet import BLANK, Alphabet
from neurolingua.brain2text.decoding.ngram import NGram
from neurolingua.brain2text.decoding.ranking import Candidates, ctc_scores
from neurolingua.brain2text.decoding.search import without_spare_spaces
from neurolingua.common.statistics import Doubles
from neurolingua.neurodata.recordings.signals import Floats

# The threshold keeps this share of validation sentences, as far as the limits allow. Below
# them, a guess from letter frequencies does as well; above them, most of the text is right.
_COVERAGE, _THRESHOLD_LIMITS = 0.97, (0.3, 0.5)
_NOISE_ODDS = 0.25  # prior odds that an input is noise


@dataclass(frozen=True)
class Logistic:
    """A logistic regression: the bias, then a weight per feature."""

    weights: Doubles

    @classmethod
    def fit(
        cls, features: ArrayLike, outcomes: ArrayLike, counts: ArrayLike = 1.0, penalty: float = 1.0
    ) -> Self:
        """Fit ``(n, n_features)`` to outcomes from 0 to 1, each counted ``counts`` times."""
        x = np.asarray(features, float)
        mean, std = x.mean(axis=0), x.std(axis=0) + 1e-9
        x = np.c_[np.ones(len(x)), (x - mean) / std]
        penalties = np.r_[0.1, np.full(len(mean), penalty)]
        weights = np.zeros(x.shape[1])
        for _ in range(50):  # Newton's method, at half steps so that it cannot overshoot
            p = special.expit(x @ weights)
            gradient = x.T @ (counts * (p - outcomes)) + penalties * weights
            hessian = x.T * (counts * p * (1 - p)) @ x + np.diag(penalties)
            weights -= np.linalg.solve(hessian, gradient) / 2
        return cls(np.r_[weights[0] - weights[1:] @ (mean / std), weights[1:] / std])

    def __call__(self, features: ArrayLike) -> Doubles:
        """Return the probability for each row of features."""
        return special.expit(self.weights[0] + np.asarray(features) @ self.weights[1:])


@dataclass(frozen=True)
class ConfidenceFeatures:
    """What predicts the errors of a decoded text, without its reference."""

    signal: Doubles  # of the encoder's output alone
    sentence: Doubles
    words: Doubles  # a row per word

    @property
    def shortfall(self) -> float:
        """The nats per label by which the text fits the signal less than the greedy path."""
        return float(self.sentence[1])

    @classmethod
    def measure(
        cls, candidates: Candidates, text: str, weights: Doubles, ngram: NGram[Alphabet]
    ) -> Self:
        """Compare ``text`` with the greedy path and with the other candidates."""
        alphabet, posterior = ngram.alphabet, candidates.posterior(weights)
        labels, (greedy, peaks) = (
            alphabet.encode(text).tolist(),
            _greedy_peaks(candidates.log_probs),
        )
        support = np.zeros(len(labels))
        for block in Levenshtein.opcodes(labels, greedy).as_matching_blocks():
            support[block.a : block.a + block.size] = peaks[block.b : block.b + block.size]
        words, n = text.split(), len(labels) + 1
        agreement = posterior @ np.array([matched_words(text, other) for other in candidates.texts])
        ctc, language = candidates.features[candidates.texts.index(text), :2]
        (greedy_ctc,) = ctc_scores(candidates.log_probs, [without_spare_spaces(greedy, alphabet)])
        shortfall = (greedy_ctc - ctc) / n
        sentence = np.array([support.sum() / n, min(shortfall, 3), language / n, max(ctc / n, -5)])

        lengths = np.array([len(alphabet.encode(word)) for word in words], int)
        starts = np.cumsum(lengths + 1) - lengths - 1
        spans = [support[at : at + length] for at, length in zip(starts, lengths, strict=True)]
        own = [[span.mean() for span in spans], [span.min() for span in spans], agreement]
        own += [np.log(lengths), ngram.score(words) / (lengths + 1)]
        of_words = np.c_[np.transpose(own), np.tile(sentence, (len(words), 1))]
        return cls(signal_features(candidates.log_probs, ngram), sentence, of_words)


def signal_features(log_probs: Floats, ngram: NGram[Alphabet]) -> Doubles:
    """Measure the greedy path's certainty, rate of characters and n-gram score."""
    greedy, peaks = _greedy_peaks(log_probs)
    probs, n = np.exp(log_probs), len(greedy) + 1
    entropy, rate = -(probs * log_probs).sum(), np.log(n / len(log_probs))
    expected = len(probs) - probs[:, BLANK].sum() + 1
    language = ngram.score_tokens([without_spare_spaces(greedy, ngram.alphabet)])[0] / n
    return np.array([peaks.sum() / n, entropy / expected, rate, rate**2, language, n / expected])


def matched_words(text: str, reference: str) -> NDArray[np.bool_]:
    """Return, for each word of ``text``, whether the fewest edits to ``reference`` keep it."""
    is_kept = np.zeros(len(words := text.split()), bool)
    for block in Levenshtein.opcodes(words, reference.split()).as_matching_blocks():
        is_kept[block.a : block.a + block.size] = True
    return is_kept


def _greedy_peaks(log_probs: Floats) -> tuple[list[int], Floats]:
    """Return the greedy labels, with the highest probability that each reaches."""
    path = log_probs.argmax(axis=1)
    (starts,) = np.diff(path, prepend=-1).nonzero()
    peaks, is_character = np.maximum.reduceat(log_probs.max(axis=1), starts), path[starts] != BLANK
    return path[starts][is_character].tolist(), np.exp(peaks[is_character])


@dataclass(frozen=True)
class Confidence:
    """The probability that the input is not noise, times the share that is right if it is not.

    It has a model for each part of `ConfidenceFeatures`, and abstains below ``threshold``.
    """

    signal: Logistic
    sentence: Logistic
    words: Logistic
    threshold: float

    @classmethod
    def fit(
        cls,
        features: Sequence[ConfidenceFeatures],
        cers: Doubles,
        are_right: Sequence[NDArray[np.bool_]],
        of_noise: Sequence[Doubles],
    ) -> Self:
        """Fit to sentences' CERs and `matched_words`, and to the `signal_features` of noise."""
        is_real = np.arange(len(features) + len(of_noise)) < len(features)
        counts = np.where(is_real, 1, _NOISE_ODDS * len(features) / len(of_noise))
        signal = Logistic.fit([*(s.signal for s in features), *of_noise], is_real, counts, 0.05)
        # A sentence is worth several trials, since its characters are many.
        sentence = Logistic.fit([s.sentence for s in features], (1 - cers).clip(0), 10.0)
        rows = np.concatenate([s.words for s in features])
        words = Logistic(np.r_[-10.0, np.zeros(rows.shape[1])])  # if no word was decoded
        if len(rows):
            words = Logistic.fit(rows, np.concatenate(are_right))
        scores = [cls(signal, sentence, words, 0)(s)[0] for s in features]
        threshold = np.clip(np.quantile(scores, 1 - _COVERAGE), *_THRESHOLD_LIMITS)
        return cls(signal, sentence, words, float(threshold))

    def __call__(self, features: ConfidenceFeatures) -> tuple[float, Doubles]:
        """Return the confidence of a sentence, 0 if it is empty, and of each of its words."""
        is_real = float(self.signal(features.signal)) * bool(len(features.words))
        sentence, words = float(self.sentence(features.sentence)), self.words(features.words)
        return is_real * sentence, is_real * words

    def to_dict(self) -> dict[str, Any]:
        """Return plain values, for a checkpoint."""
        models = [model.weights.tolist() for model in (self.signal, self.sentence, self.words)]
        return {"models": models, "threshold": self.threshold}

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Self:
        """Undo `to_dict`."""
        signal, sentence, words = (Logistic(np.array(weights)) for weights in values["models"])
        return cls(signal, sentence, words, values["threshold"])
