"""The runs' sentence decoder as a scikit-learn estimator, for the output of any encoder."""

import re
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, replace
from pathlib import Path
from string import ascii_lowercase
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from rapidfuzz.distance import Levenshtein
from scipy import ndimage, special
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from neurolingua.brain2text.data.alphabet import BLANK, Alphabet
from neurolingua.brain2text.data.corpus import read_corpus, without
from neurolingua.brain2text.data.phones import N_STATES, bare_phone, read_lexicon, read_vocabulary
from neurolingua.brain2text.decoding.candidates import CandidateSearch
from neurolingua.brain2text.decoding.ranking import ctc_scores
from neurolingua.brain2text.decoding.sentence_decoder import Decoded
from neurolingua.brain2text.decoding.tuning import MAX_VALIDATION, N_NOISES, tune_decoder
from neurolingua.brain2text.network.encoder import Encoded
from neurolingua.brain2text.settings import Search
from neurolingua.neurodata.errors import InputError, name_some
from neurolingua.neurodata.recordings.signals import Floats
from neurolingua.neurodata.recordings.windows import evenly_spaced

Texts = str | Path | Sequence[str]

_SPACE = re.compile(r"\s+|[|/>_▁-]|<?(space|sil|sp)>?", re.IGNORECASE)
_SILENT = re.compile(r"|\W|<.*>|\[.*\]")  # the blank, punctuation, and marks such as <unk>
_FLOOR = -100.0  # the log-probability of an impossible label
_GAPS = (0, 2, 4, 8)  # frames


class TextDecoder(BaseEstimator):  # type: ignore[misc]
    """Turns any CTC encoder's output into sentences, with the decoder that runs use.

    Texts are in lower case, without punctuation. A sample is one sentence's
    ``(n_frames, n_labels)`` natural-log probabilities, or logits. Labels may come in any order,
    but pieces of words are not supported. Keep your test sentences out of ``lm_text``.

    Parameters
    ----------
    labels : sequence of str
        The name of each column: "" for the blank, " ", "|" or "_" for the space; letters or phones.
    lm_text : path, sequence of str or None
        More text for the n-grams: a file, a folder of ``.txt`` files, or sentences.
    language_model : str or None
        A pretrained causal model, on the Hugging Face hub or in a folder. None needs no download.
    vocabulary : path, sequence of str or None
        The only words that may be written.
    lexicon : path or None
        The words' pronunciations, if the labels are phones; by default CMUdict's.
    arpa : path or None
        An ARPA file of characters or words, to use instead of training that n-gram.
    width : int
        Prefixes in the beam.

    Attributes
    ----------
    decoder_ : SentenceDecoder
        The searches, their weights, and the confidence.

    Examples
    --------
    >>> frames = [np.log(np.eye(4)[path] + 0.01) for path in ([1, 2, 3, 2], [2, 0, 2, 1])]
    >>> decoder = TextDecoder(["", "a", "b", " "], language_model=None)
    >>> decoder.fit(frames, ["Ab b.", "Bba!"]).predict(frames)
    ['ab b', 'bba']
    """

    def __init__(
        self,
        labels: Sequence[str],
        lm_text: Texts | None = None,
        *,
        language_model: str | None = Search.language_model,
        vocabulary: Texts | None = None,
        lexicon: str | Path | None = None,
        arpa: str | None = None,
        width: int = Search.width,
    ) -> None:
        self.labels, self.lm_text, self.language_model = labels, lm_text, language_model
        self.vocabulary, self.lexicon, self.arpa, self.width = vocabulary, lexicon, arpa, width

    def fit(self, X: Sequence[ArrayLike], y: Sequence[str]) -> Self:
        """Choose the weights and calibrate the confidence, on sentences new to the encoder.

        The n-grams meet the sentences that choose their weights only afterwards.
        """
        settings = Search(arpa=self.arpa, width=self.width, language_model=self.language_model)
        _check_texts(y, X)
        columns = _Columns.match(self.labels, self.lexicon, "".join(y))
        alphabet, texts = columns.alphabet, list(map(columns.alphabet.normalise, y))
        if len(distinct := sorted({*texts} - {""})) < 2:
            raise InputError("y needs two different sentences in the labels' letters. Give more.")
        allowed = None if self.vocabulary is None else read_vocabulary(self.vocabulary, alphabet)
        if isinstance(self.lm_text, str | Path):
            corpus = read_corpus(self.lm_text, alphabet, ())
        else:
            lines = () if self.lm_text is None else self.lm_text
            corpus = list(filter(None, map(alphabet.normalise, lines)))
        has_enough_text = 2 * len(without(corpus, distinct)) >= len(distinct)
        held_out = {*(distinct if has_enough_text else distinct[::2])}
        val = evenly_spaced([at for at, t in enumerate(texts) if t in held_out], MAX_VALIDATION)
        references = [texts[at] for at in val]

        def likelihood(columns: _Columns) -> float:
            pairs = evenly_spaced(list(zip(columns.read(X), texts, strict=True)), 64)
            return sum(ctc_scores(rows, [alphabet.encode(t).tolist()])[0] for rows, t in pairs)

        self.columns_ = max((replace(columns, gap=gap) for gap in _GAPS), key=likelihood)
        log_probs = self.columns_.read(X)
        log_probs = [log_probs[at] for at in val]
        rest = [text for text in distinct if text not in references] + without(corpus, references)
        finder = CandidateSearch.train(rest, alphabet, settings, allowed)
        rows = [_encoded(each).rows()[0] for each in log_probs]
        tuned = tune_decoder(finder, rows, references, _noises(log_probs), torch.device("cpu"))
        whole = CandidateSearch.train(distinct + corpus, alphabet, settings, allowed).search
        search = whole.weighted(tuned.finder.search.weights)
        self.decoder_ = replace(tuned, finder=replace(tuned.finder, search=search))
        return self

    def decode(self, X: Sequence[ArrayLike]) -> list[Decoded]:
        """Return each sentence with its confidence, and that of each word."""
        check_is_fitted(self)
        results = [self.decoder_(_encoded(rows))[0] for rows in self.columns_.read(X)]
        for result in results if self.columns_.alphabet.words else ():
            del result.alternatives["greedy"]  # it reads only our own encoders' halves of phones
        return results

    def predict(self, X: Sequence[ArrayLike]) -> list[str]:
        """Return the best guess of each sentence, however doubtful."""
        return [result.text for result in self.decode(X)]

    def score(self, X: Sequence[ArrayLike], y: Sequence[str]) -> float:
        """Return 1 - WER, which is all edits over all words, ignoring case and punctuation."""
        check_is_fitted(self)
        _check_texts(y, X)
        references = [self.columns_.alphabet.normalise(text).split() for text in y]
        edits = map(Levenshtein.distance, map(str.split, self.predict(X)), references)
        return 1 - sum(edits) / max(1, sum(map(len, references)))


@dataclass(frozen=True)
class _Columns:
    """How an encoder's columns become the labels of an `Alphabet`.

    Some encoders stutter: a label drops out for a moment, which CTC reads as two of it. So a label
    may carry on through a ``gap`` of that many frames.
    """

    alphabet: Alphabet
    targets: tuple[int, ...]  # the label of each column
    gap: int = 0

    @classmethod
    def match(cls, names: Sequence[str], lexicon: str | Path | None, text: str) -> Self:
        """Find the alphabet of the columns' ``names``. A lexicon keeps the letters of ``text``."""
        is_list = not isinstance(names, Mapping | Set) and all(isinstance(n, str) for n in names)
        if not is_list or [*names].count("") != 1:
            raise InputError(
                'labels must list a string for each column, with one "" for the blank.'
            )
        units = [name for name in names if not (_SPACE.fullmatch(name) or _SILENT.fullmatch(name))]
        if lexicon or any(len(name) > 1 for name in units):
            letters = {*ascii_lowercase, *filter(str.isalpha, text.lower() if lexicon else "")}
            phones = read_lexicon(lexicon, Alphabet("".join(sorted(letters))))
            known = {name.upper(): 1 + N_STATES * at for at, name in enumerate(phones.names)}
            known |= {name: 1 + N_STATES * at for at, name in enumerate(phones.names)}
            found = {n: known.get(bare_phone(n)) or known.get(bare_phone(n.upper())) for n in units}
            if strangers := [name for name in units if not found[name]]:
                raise InputError(
                    f"The labels {name_some(strangers)} are neither letters nor phones of "
                    f"{lexicon or 'CMUdict'}. Give a lexicon that has them."
                )
            later_states = {
                ord(c): None for at, c in enumerate(phones.characters[:-1]) if at % N_STATES
            }
            alphabet: Alphabet = replace(phones, lexicon=phones.lexicon.translate(later_states))
        else:
            alphabet = Alphabet("".join(sorted({name.lower() for name in units})))
            found = {name: alphabet.labels.index(name.lower()) for name in units}
        spaces = (bool(_SPACE.fullmatch(name)) * alphabet.space for name in names)
        return cls(alphabet, tuple(found.get(n) or s for n, s in zip(names, spaces, strict=True)))

    def read(self, X: Sequence[ArrayLike]) -> list[Floats]:
        """Check each sentence, and return its ``(n_frames, n_classes)`` log-probabilities."""
        return [self._convert(self._check(rows, at)) for at, rows in enumerate(X)]

    def _check(self, given: ArrayLike, at: int) -> NDArray[np.float64]:
        given = given.detach().cpu().float() if isinstance(given, torch.Tensor) else given
        rows = np.asarray(given, float)
        if rows.ndim != 2 or rows.shape[1] != len(self.targets):
            raise InputError(
                f"Sentence {at} of X has shape {rows.shape}. "
                f"Give a list with an array of frames x {len(self.targets)} labels for each."
            )
        if not len(rows):  # one frame of blank
            return np.where([self.targets], _FLOOR, 0.0)
        if not np.isfinite(rows.max(axis=1)).all():
            raise InputError(f"Sentence {at} of X has NaN, +inf or only -inf in a frame.")
        if rows.min() >= 0 and np.allclose(rows.sum(axis=1), 1, atol=0.01):
            raise InputError(f"Sentence {at} of X holds probabilities. Give their logarithms.")
        return rows

    def _convert(self, rows: NDArray[np.float64]) -> Floats:
        shares = special.softmax(rows, axis=1) @ np.eye(self.alphabet.n_classes)[[*self.targets]]
        shares[:, BLANK + 1 :] = ndimage.grey_closing(shares[:, BLANK + 1 :], (self.gap + 1, 1))
        if self.alphabet.space not in self.targets:  # a word may then end after any frame
            shares = np.sqrt(shares.repeat(2, axis=0))
            shares[1::2, self.alphabet.space] = shares[1::2].max(axis=1) / 2
        return special.log_softmax(np.log(shares + np.exp(_FLOOR)), axis=1).astype(np.float32)


def _check_texts(y: Sequence[str], X: Sequence[ArrayLike]) -> None:
    if isinstance(y, str) or len(y) != len(X) or not all(isinstance(text, str) for text in y):
        raise InputError(f"y must hold a string for each of the {len(X)} sentences in X.")


def _encoded(log_probs: Floats) -> Encoded:
    logits = torch.from_numpy(log_probs)[None]
    return Encoded(logits, torch.tensor([len(log_probs)]), logits[..., :0])


def _noises(log_probs: Sequence[Floats]) -> list[Floats]:
    """Return outputs that hold no sentence: with shuffled frames, shuffled labels, or at random."""
    rng, noises = np.random.default_rng(0), []
    for at in rng.integers(len(log_probs), size=N_NOISES // 3):
        rows = log_probs[at]
        logits = rng.uniform(0.1, 5) * rng.standard_normal(rows.shape, np.float32)
        labels = np.r_[BLANK, 1 + rng.permutation(rows.shape[1] - 1)]
        noises += [rng.permutation(rows), rows[:, labels], special.log_softmax(logits, axis=1)]
    return noises
