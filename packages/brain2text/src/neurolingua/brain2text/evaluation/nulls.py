"""brain2text's nulls: the real predictions, scored against sentences that nobody produced.

The length of a recording tells how long its sentence is, and a response that is the same for every
key tells where its words end. So a decoy keeps the length of each word, and takes the word itself
from elsewhere in the data. Language models may know the real sentences better than any decoy, so
the predictions must also beat what those write from that timing alone.
"""

import bisect
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from functools import cache, partial

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from neurolingua.common.evaluation.evidence import Null
from neurolingua.common.metrics import error_rates
from neurolingua.common.statistics import N_DRAWS, Doubles
from neurolingua.neurodata.recordings.windows import evenly_spaced

Choices = list[Sequence[str]]  # for each word of a sentence, those that may stand in its place

_N_DECOYS = 32  # for each sentence
_MIN_CHOICES = 5  # for each word
# The mean of so few is itself uncertain, and they spread less than all words would.
_SPREAD = ((_MIN_CHOICES + 1) / (_MIN_CHOICES - 1)) ** 0.5
_MIN_CHANGE = 0.05  # CER of the decoys
_MAX_COMPARED = 4000  # words of one length
_REACH = 4  # words to either side
_RHYTHM_WEIGHTS = np.array([2, 2, 1, 1, 1, 2, 0, 2, 1, 1, 1])  # of the columns of `_rhythms`


class Decoys:
    """Decoys of the ``reference`` of each row of ``tested``.

    ``design`` has the ``subject`` and the ``text`` of all sentences, in order of time.
    Decoys keep to a closed ``vocabulary``, as the predictions must.
    """

    def __init__(
        self, tested: pd.DataFrame, design: pd.DataFrame, vocabulary: Collection[str] | None = None
    ) -> None:
        self.tested = tested
        words = {*(vocabulary or " ".join(design["text"]).split())}
        words.update(" ".join(tested["reference"]).split())
        # Recordings of one sentence are not independent evidence, so they share their draws.
        self._sentences = pd.factorize(tested["reference"], sort=True)[0]
        self._texts = {
            "the lengths of the sentence and of its words, and what language makes likely": (
                self._compose(_alike_in_rhythm(design, words))
            ),
            "the time in the session, and each subject's own vocabulary": (
                self._compose(_alike_in_time(design, words))
            ),
        }

    @property
    def confound(self) -> str | None:
        """Why the design cannot show decoding, if the decoys are nearly the real sentences."""
        references = self.tested["reference"].repeat(_N_DECOYS)
        changes = (error_rates(texts, references, str).mean() for texts in self._texts.values())
        if min(changes) > _MIN_CHANGE:
            return None
        return (
            "Nearly every word has a length of its own, so its timing alone tells the word. "
            "Use several words of each length."
        )

    def nulls(self, tokenize: Callable[[str], Sequence[str]]) -> list[Null]:
        """Return the nulls of the error rate over the tokens that ``tokenize`` gives."""
        shape = self._sentences.max() + 1, N_DRAWS
        chosen = np.random.default_rng(0).integers(_N_DECOYS, size=shape)[self._sentences]
        guesses = [self.tested[name].repeat(_N_DECOYS) for name in ("prediction", "ridge")]
        nulls = []
        for nuisance, decoys in self._texts.items():
            rates = [error_rates(texts, decoys, tokenize) for texts in guesses]
            model, ridge = np.reshape(rates, (2, -1, _N_DECOYS))
            means = model.mean(axis=1, keepdims=True)
            draws = means + _SPREAD * (np.take_along_axis(model, chosen, axis=1) - means)
            nulls.append(Null(nuisance, draws, means[:, 0], ridge.mean(axis=1)))
        if "no_signal" in self.tested:
            nulls.append(self._language_alone(tokenize, nulls[0].ridge))
        return nulls

    def _language_alone(self, tokenize: Callable[[str], Sequence[str]], ridge: Doubles) -> Null:
        """Return the scores without the signal, with the draws of a paired t-test by sentence."""
        model, blind = (
            error_rates(self.tested[name], self.tested["reference"], tokenize)
            for name in ("prediction", "no_signal")
        )
        rng, n = np.random.default_rng(0), self._sentences.max() + 1
        t = rng.standard_normal((n, N_DRAWS)) / np.sqrt(rng.chisquare(max(1, n - 1), N_DRAWS) / n)
        residuals = model - blind - np.mean(model - blind)
        draws = blind[:, None] + residuals[:, None] * t[self._sentences]
        return Null("the timing, and all that the language models know", draws, blind, ridge)

    def _compose(self, choose: Callable[[str, str], Choices]) -> list[str]:
        """Return all decoys of the first row, then those of the second, and so on."""
        decoys = []
        rows = self.tested["subject"], self.tested["reference"], self._sentences
        for subject, text, sentence in zip(*rows, strict=True):
            rng, choices = np.random.default_rng(sentence), choose(subject, text)
            picks = rng.random((_N_DECOYS, len(choices))) * [len(words) for words in choices]
            for row in picks.astype(int).tolist():
                decoys.append(" ".join(words[at] for words, at in zip(choices, row, strict=True)))
        return decoys


def _alike_in_rhythm(design: pd.DataFrame, allowed: set[str]) -> Callable[[str, str], Choices]:
    found = defaultdict(list)
    for text in sorted({*design["text"]}):
        for word, rhythm in zip(text.split(), _rhythms(text), strict=True):
            if word in allowed:
                found[len(word)].append((text, word, rhythm))
    columns = {
        length: [*map(np.array, zip(*evenly_spaced(rows, _MAX_COMPARED), strict=True))]
        for length, rows in found.items()
    }

    def nearest(text: str, word: str, rhythm: NDArray[np.int8]) -> Sequence[str]:
        texts, words, rhythms = columns[len(word)]
        distances = np.where(texts == text, np.inf, (rhythms != rhythm) @ _RHYTHM_WEIGHTS)
        limit = np.sort(distances)[:_MIN_CHOICES].max()
        return words[(distances <= limit) & (distances < np.inf)].tolist() or [word]

    @cache
    def choices(text: str) -> Choices:
        return list(map(partial(nearest, text), text.split(), _rhythms(text)))

    return lambda _, text: choices(text)


def _rhythms(text: str) -> NDArray[np.int8]:
    """Return for each word its place, the number of words, and its neighbours' lengths."""
    lengths = np.pad([len(word) for word in text.split()], _REACH)
    around = sliding_window_view(lengths, 2 * _REACH + 1)
    return np.c_[np.arange(n := len(around)), [n] * n, around].astype(np.int8)


def _alike_in_time(design: pd.DataFrame, allowed: set[str]) -> Callable[[str, str], Choices]:
    found, places = defaultdict(list), {}
    for place, (subject, text) in enumerate(design.drop_duplicates().itertuples(index=False)):
        places[subject, text] = place
        for word in filter(allowed.__contains__, text.split()):
            found[subject, len(word)].append((place, word))

    def nearest(subject: str, place: int, word: str) -> list[str]:
        words = found[subject, len(word)]
        first, last = bisect.bisect(words, (place,)), bisect.bisect(words, (place + 1,))
        near = words[max(0, first - _MIN_CHOICES) : first] + words[last : last + _MIN_CHOICES]
        near.sort(key=lambda other: abs(other[0] - place))
        return [other for _, other in near[:_MIN_CHOICES]] or [word]

    return lambda subject, text: [nearest(subject, places[subject, text], w) for w in text.split()]
