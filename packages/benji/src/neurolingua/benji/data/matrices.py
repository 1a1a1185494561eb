"""Trials as a matrix of features, which is computed from their windows as it is read."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from neurolingua.benji.data.trials import Indices, Trial, read_windows, transformed
from neurolingua.neurodata.recordings.signals import ArraySignal, Floats, Signal

_KEPT_VALUES = 2**24  # a smaller matrix is computed once
_MIN_BLOCK = 256  # trials; with fewer, multiplying waits for memory


class TrialMatrix(NamedTuple):
    """The features of some trials, with each distinct window once.

    In fMRI of running speech, several words share their volumes. A column that stands for n
    trials is multiplied by the root of n, which leaves PCA and regression as they would be.

    Attributes
    ----------
    features : Signal
        ``(n_features, n_windows)``.
    columns : array of int, shape (n_trials,)
        Each trial's window.
    """

    features: Signal
    columns: Indices

    @classmethod
    def of(cls, transform: Callable[[Floats], Floats], trials: Sequence[Trial]) -> "TrialMatrix":
        """Apply ``transform`` to the windows of ``trials``, now or as they are read."""
        places: dict[object, int] = {}
        columns = np.array([places.setdefault((t.recording, t.start), len(places)) for t in trials])
        _, firsts, counts = np.unique(columns, return_index=True, return_counts=True)
        lazy = _Transformed(transform, [trials[first] for first in firsts], counts)
        is_small = lazy.n_chans * lazy.n_times < _KEPT_VALUES
        return cls(ArraySignal(lazy.read()) if is_small else lazy, columns)

    def pool(self, targets: Floats) -> Floats:
        """Turn a row per trial into a row per window, to regress on `features`."""
        sums = np.zeros((self.features.n_times, targets.shape[1]), np.float32)
        np.add.at(sums, self.columns, targets)
        sums /= np.sqrt(np.bincount(self.columns))[:, None]
        return sums


class _Transformed(Signal):
    def __init__(
        self, transform: Callable[[Floats], Floats], trials: Sequence[Trial], counts: Indices
    ) -> None:
        self.transform, self.trials = transform, trials
        self.roots = np.sqrt(counts, dtype=np.float32)
        self.n_chans, self.n_times = transform(read_windows(trials[:1])).shape[1], len(trials)

    @property
    def block_length(self) -> int:
        return max(super().block_length, _MIN_BLOCK)

    def _read(self, start: int, stop: int) -> Floats:
        block = transformed(self.transform, self.trials[start:stop]).T
        block *= self.roots[start:stop]
        return block
