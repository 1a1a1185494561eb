"""One subject's linear path as a scikit-learn estimator. It does not import Lightning."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator
from sklearn.metrics import pairwise_distances_argmin
from sklearn.model_selection import KFold
from sklearn.preprocessing import StandardScaler, normalize
from sklearn.utils import Tags, gen_batches
from sklearn.utils.validation import check_is_fitted, check_X_y, validate_data

from neurolingua.benji.data.lexicon import LABELS, Joined, Lexicon, open_lexicon
from neurolingua.benji.data.matrices import TrialMatrix
from neurolingua.benji.data.mixture import Mixture
from neurolingua.benji.data.trials import Key
from neurolingua.benji.decoding.linear import SETTINGS, Sample, best_setting, fit_paths
from neurolingua.neurodata import ArraySignal, InputError

Array = NDArray[Any]

_N_FOLDS, _WORDS_PER_BLOCK = 3, 10_000
_KEY = Key("features", "subject")


class WordDecoder(BaseEstimator):  # type: ignore[misc]
    """Decode words, also untrained ones, from trials by features; further axes are flattened.

    It is not tagged as a classifier, since folds cannot be stratified by words that occur once.
    If words recur, use ``GroupKFold`` with ``groups=words`` to score untrained words.

    Parameters
    ----------
    vectors : mapping, str, Path or list
        Word vectors, their file, a Hugging Face model as ``NAME`` or ``NAME@LAYER``, or a list of
        those; or ``"labels"``, for classes that are not words. Clones share what has been read.
    candidates : sequence of str, optional
        The words to choose from. By default, those of a file or mapping, or of training.

    Examples
    --------
    >>> vectors = np.random.default_rng(0).normal(size=(60, 8))
    >>> words, trials = [f"word{n}" for n in range(60)], np.tile(vectors, 5)
    >>> decoder = WordDecoder(dict(zip(words, vectors))).fit(trials[2:], words[2:])
    >>> decoder.predict(trials[:2]).tolist(), decoder.score(trials[:2], words[:2])
    (['word0', 'word1'], 1.0)
    """

    def __init__(
        self,
        vectors: Mapping[Any, ArrayLike] | str | Path | list[Any],
        candidates: Sequence[str] | None = None,
    ) -> None:
        self.vectors, self.candidates = vectors, candidates

    def fit(self, X: Any, y: ArrayLike) -> Self:
        """Choose ``setting_`` in three contiguous folds, then fit to all trials and words."""
        X, labels = validate_data(self, _flat(X), y, dtype=float, ensure_min_samples=_N_FOLDS)
        self.vocabulary_, self.scaler_ = self._vocabulary(), StandardScaler().fit(X)
        self.words_, word_of = np.unique(labels, return_inverse=True)
        if len(self.words_) < 2:
            raise InputError(f"Fitting needs at least two words, and every trial has {labels[0]}.")
        self.lexicon_, features = self.vocabulary_.covering(self.words_), self._features(X)
        spelt = _spelt(labels, self.lexicon_)
        responses = [(features - features.mean(axis=0), spelt)]
        self.mixture_ = Mixture.fit(self.lexicon_, spelt, responses)
        vectors = self._vectors(self.words_)
        by_word = {str(n): vector for n, vector in enumerate(vectors)}

        def sample(rows: Array) -> Sample:
            centred = ArraySignal((features[rows] - features[rows].mean(axis=0)).T)
            words = word_of[rows].astype(str).tolist()
            return Sample(TrialMatrix(centred, np.arange(len(rows))), words, by_word)

        errors = {setting: np.empty(len(X)) for setting in SETTINGS}
        for train, val in KFold(_N_FOLDS).split(X):
            trials = features[val] - features[train].mean(axis=0)
            for setting, paths in fit_paths({_KEY: sample(train)}, {}, SETTINGS).items():
                words = normalize(vectors @ paths[_KEY].coding)
                errors[setting][val] = _errors(trials @ paths[_KEY].decoding, words, word_of[val])
        self.setting_, self.mean_ = best_setting(errors), features.mean(axis=0)
        (paths,) = fit_paths({_KEY: sample(np.arange(len(X)))}, {}, [self.setting_]).values()
        self.path_ = paths[_KEY]
        return self

    @property
    def classes_(self) -> Array:
        """The candidates, in the order of `decision_function`'s columns."""
        check_is_fitted(self)
        if self.candidates is not None:
            if isinstance(self.candidates, str) or not len(self.candidates):
                raise InputError(f"candidates must be a list of words; got {self.candidates!r}.")
            return np.array([*self.candidates])
        if isinstance(source := self.vocabulary_.source, Mapping):
            return np.array([*source])
        lexicon = self.lexicon_
        is_file = not (lexicon.encoder or lexicon.has_labels or isinstance(lexicon, Joined))
        return np.array([*lexicon.rows], object) if is_file else self.words_

    def decision_function(self, X: ArrayLike) -> Array:
        """Return how well trials match candidates, from -1 to 1, ``(n_trials, n_candidates)``."""
        return self._embed_trials(X) @ self._embed_words(self.classes_).T

    def predict(self, X: ArrayLike) -> Array:
        """Return each trial's best candidate."""
        words = self.classes_
        return words[pairwise_distances_argmin(self._embed_trials(X), self._embed_words(words))]

    def score(self, X: ArrayLike, y: ArrayLike) -> float:
        """Return rank accuracy among the words of ``y`` and any named candidates; chance is 0.5.

        If that makes only one word, it is ranked among the trained words.
        """
        trials = self._embed_trials(X)
        words = [*check_X_y(trials, y)[1], *(() if self.candidates is None else self.classes_)]
        distinct, word_of = np.unique(words, return_inverse=True)
        if len(distinct) == 1:
            distinct = np.append(distinct, np.setdiff1d(self.words_, distinct))
        errors = _errors(trials, self._embed_words(distinct), word_of[: len(trials)])
        return float(1 - errors.mean())

    def _features(self, X: Array) -> Array:
        """Standardise each feature, then scale each trial to unit power."""
        return normalize((X - self.scaler_.mean_) / self.scaler_.scale_) * X.shape[1] ** 0.5

    def _vectors(self, words: Array) -> Array:
        lexicon = self.lexicon_ if self.lexicon_.has_labels else self.vocabulary_.covering(words)
        return self.mixture_(lexicon.vectors.lookup(_spelt(words, lexicon)))

    def _embed_trials(self, X: ArrayLike) -> Array:
        check_is_fitted(self)
        features = self._features(validate_data(self, _flat(X), dtype=float, reset=False))
        return self.path_.embed(features - self.mean_)

    def _embed_words(self, words: Array) -> Array:
        blocks = (self._vectors(words[rows]) for rows in gen_batches(len(words), _WORDS_PER_BLOCK))
        return normalize(np.vstack([block @ self.path_.coding for block in blocks]))

    def _vocabulary(self) -> "_Vocabulary":
        if "_shared" not in vars(self) or self._shared.source is not self.vectors:
            self._shared: _Vocabulary = _Vocabulary(self.vectors)
        return self._shared

    def __sklearn_clone__(self) -> Self:
        twin = BaseEstimator.__sklearn_clone__(copy(self).set_params(vectors=None))  # no deep copy
        twin.vectors, twin._shared = self.vectors, self._vocabulary()
        return twin

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.input_tags.three_d_array = True
        return tags


@dataclass(eq=False)
class _Vocabulary:
    """The vectors of a mapping or a file, read once, or of a model, encoded as they are needed."""

    source: Any
    lexicon: Lexicon | None = None

    def covering(self, words: Array) -> Lexicon:
        texts, source = [str(word) for word in words], self.source
        sources = source if isinstance(source, list) else [source]
        if not sources or not all(isinstance(own, Mapping | str | Path) for own in sources):
            raise InputError(f"vectors must be a mapping, a file or a model, not a {type(source)}.")
        if source == LABELS:
            return open_lexicon(sources, texts)
        # Event codes, and labels that cross_val_predict has numbered, would find "0" and "1".
        keys = source if isinstance(source, Mapping) else ()
        if codes := [word for word in words if not isinstance(word, str) and word not in keys]:
            raise InputError(f"The labels must be words, not codes such as {codes[0]}.")
        known = self.lexicon or open_lexicon(sources, texts)
        self.lexicon = known.covering(texts, None)
        return self.lexicon


def _spelt(words: Array, lexicon: Lexicon) -> list[str]:
    return [lexicon.spell(text) or text for text in map(str, words)]


def _flat(X: Any) -> Any:
    return np.reshape(X, (len(X), -1)) if np.asarray(X).ndim > 2 else X


def _errors(trials: Array, words: Array, right: Array) -> Array:
    """Return the share of the other words that rank above each trial's own; a tie counts half."""
    scores = trials @ words.T
    signs = np.sign(scores - scores[np.arange(len(scores)), right, None])
    return 0.5 + signs.sum(axis=1) / (2 * (len(words) - 1))
