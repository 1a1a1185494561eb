"""Decoding against time: a ridge for each time bin of EEG or MEG, tested at every bin.

The interval is over subjects if there are four, and else over trials. The 200 shuffles of the words
are not corrected for the number of bins, and do not allow for drift or order.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from neurolingua.benji.data.subject_transform import with_generic
from neurolingua.benji.data.trials import Trial, by_key, transformed
from neurolingua.benji.decoding.model import Model
from neurolingua.benji.decoding.ranking import unit
from neurolingua.common import statistics
from neurolingua.neurodata.recordings.signals import Floats
from neurolingua.neurodata.recordings.windows import Indices, evenly_spaced

_MAX_TRAINED, _MAX_TESTED = 2000, 300  # trials of a subject
_N_AXES = 16  # of the words' vectors
_N_SHUFFLES = 200
_MIN_SUBJECTS = 4  # for an interval over subjects, and not over trials


class TimeCourse(NamedTuple):
    """Rank accuracies of one layout's test trials.

    Attributes
    ----------
    times : array, shape (n_bins,)
        The middle of each bin, in seconds from the word.
    subjects : array of str, shape (n_trials,)
    scores : array, shape (n_trials, n_bins, n_bins)
        By the bin of training, and then that of testing.
    shuffled : array, shape (n_trials, n_bins, n_shuffles)
        Trained and tested at the same bin, with each subject's test words shuffled.
    """

    times: np.ndarray
    subjects: np.ndarray
    scores: np.ndarray
    shuffled: np.ndarray

    @classmethod
    def of(cls, model: Model, learnt: Sequence[Trial], tested: Sequence[Trial]) -> Self | None:
        """Fit to each subject's ``learnt`` trials or, for a new subject, to everyone's."""
        training, parts = with_generic(learnt), []
        for key, test in by_key(tested).items():
            test, known = evenly_spaced(test, _MAX_TESTED), key if key in training else key.generic
            words, right = np.unique([trial.word for trial in test], return_inverse=True)
            if len(words) < 2 or known not in training:
                continue
            transform, train = model.transforms[known], evenly_spaced(training[known], _MAX_TRAINED)
            layout = transform.layout
            x, y = (
                transformed(transform.features, own).reshape(len(own), layout.n_chans, -1)
                for own in (train, test)
            )
            targets = model.vectors([trial.word for trial in train])
            scores = decode_in_time(x, targets, y, model.vectors(words.tolist()), right)
            parts.append((np.full(len(test), key.subject), *scores))
            times = transform.binned(layout.times.astype(np.float32)[None, None])[0].round(4)
        return cls(times, *map(np.concatenate, zip(*parts, strict=True))) if parts else None

    @classmethod
    def join(cls, folds: Sequence["TimeCourse"]) -> Self:
        """Pool the trials of ``folds``."""
        return cls(folds[0].times, *map(np.concatenate, [*zip(*folds, strict=True)][1:]))

    @property
    def weights(self) -> statistics.Doubles:
        """The trials' weights, by which subjects count equally."""
        return statistics.subject_weights(self.subjects)

    @property
    def has_many_subjects(self) -> bool:
        """Whether the intervals are over subjects."""
        return len({*self.subjects}) >= _MIN_SUBJECTS

    def curve(self) -> pd.DataFrame:
        """Return each bin's score with its 95% interval, and the middle 95% of the shuffles."""
        units = self.subjects if self.has_many_subjects else np.arange(len(self.subjects))
        weights, own = self.weights, np.einsum("ntt->tn", self.scores)
        table = pd.DataFrame([statistics.t_interval(row, units, weights) for row in own])
        low, high = np.percentile(np.einsum("n,nts->ts", weights, self.shuffled), [2.5, 97.5], 1)
        table.insert(0, "time", self.times)
        return table.rename(columns={"value": "rank_accuracy"}).assign(null_low=low, null_high=high)


def decode_in_time(
    train: Floats, targets: Floats, test: Floats, candidates: Floats, right: Indices
) -> tuple[np.ndarray, np.ndarray]:
    """Return `TimeCourse.scores` and `TimeCourse.shuffled` for one subject.

    ``train`` and ``test`` are ``(n_trials, n_chans, n_bins)``. ``targets`` has a vector for each
    training trial, and ``right`` each test trial's row of the vectors ``candidates``.
    """
    from sklearn.utils.extmath import randomized_svd

    n_trials, n_chans, n_bins = train.shape
    centre, mean = targets.mean(axis=0), train.mean(axis=0)
    axes = randomized_svd(targets - centre, _N_AXES, random_state=0)[2].T
    x, y = (np.ascontiguousarray((own - mean).transpose(2, 0, 1)) for own in (train, test))
    grams = x.mT @ x
    # The fewer trials there are per channel, the more the covariance is shrunk.
    penalties = np.einsum("tcc->t", grams) * (0.01 / n_chans + 1 / n_trials) + 1e-9
    grams += penalties[:, None, None] * np.eye(n_chans, dtype=np.float32)
    filters = np.linalg.solve(grams, x.mT @ ((targets - centre) @ axes))
    words, rng = unit((candidates - centre) @ axes), np.random.default_rng(0)
    shuffles = rng.permuted(np.tile(right, (_N_SHUFFLES, 1)), axis=1).T
    scores = np.empty((len(right), n_bins, n_bins), np.float16)
    shuffled = np.empty((len(right), n_bins, _N_SHUFFLES), np.float16)
    for at, weights in enumerate(filters):
        logits = y @ weights @ words.T
        own = logits[:, np.arange(len(right)), right, None]
        scores[:, at] = 0.5 + np.sign(own - logits).sum(axis=2).T / (2 * len(words) - 2)
        places = logits[at].argsort(axis=1).argsort(axis=1) / (len(words) - 1)
        shuffled[:, at] = np.take_along_axis(places, shuffles, axis=1)
    return scores, shuffled
