"""Ridge regression from a few lagged features to many channels: the forward model.

Unlike in `ridge`, the lagged matrix is narrow, so it is built, a block at a time.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from neurolingua.common.statistics import Doubles
from neurolingua.neurodata.recordings.signals import BLOCK_VALUES

_N_FOLDS = 5


@dataclass(frozen=True)
class Sums:
    """Sums over samples, of ``size`` lagged features and a last one that is always 1.

    Attributes
    ----------
    gram : array, shape (size + 1, size + 1)
    cross : array, shape (size + 1, n_chans)
        Of each feature times the signal.
    squares : array, shape (n_chans,)
        Of the squared signal.
    """

    gram: Doubles
    cross: Doubles
    squares: Doubles

    @classmethod
    def by_fold(cls, trials: Sequence[tuple[Doubles, Doubles]], lags: range) -> list["Sums"]:
        """Measure (features, signal) in up to five folds: of trials, or of time in a single one."""
        folds: dict[int, Sums] = {}
        for index, (features, signal) in enumerate(trials):
            for span, rows in lagged(features, lags, 1 if trials[1:] else _N_FOLDS):
                block = signal[:, span]
                sums = cls(rows @ rows.T, rows @ block.T, np.vecdot(block, block))
                place = index / len(trials) if trials[1:] else (span.stop - 1) / signal.shape[1]
                fold = int(_N_FOLDS * place)
                folds[fold] = folds[fold].add(sums) if fold in folds else sums
        return list(folds.values())

    def add(self, other: "Sums", sign: int = 1) -> "Sums":
        """Include the samples of ``other`` or, with a sign of -1, exclude them."""
        return Sums(*(own + sign * vars(other)[name] for name, own in vars(self).items()))

    def centred(self) -> tuple[Doubles, Doubles, Doubles]:
        """Return the three sums about the means, without the constant feature."""
        n_times, features, signal = self.gram[-1, -1], self.gram[-1, :-1], self.cross[-1]
        return (
            self.gram[:-1, :-1] - np.outer(features, features / n_times),
            self.cross[:-1] - np.outer(features, signal / n_times),
            self.squares - signal**2 / n_times,
        )

    def solve(self, penalty: float) -> Doubles:
        """Return the weights ``(size + 1, n_chans)``, ending in the unpenalised bias."""
        penalties = np.r_[np.full(len(self.gram) - 1, penalty), 0]
        return np.linalg.solve(self.gram + np.diag(penalties), self.cross)

    def score(self, held_out: "Sums", penalties: Doubles) -> Doubles:
        """Return r on ``held_out`` for each penalty, averaged over channels."""
        gram, cross, _ = self.centred()
        test_gram, test_cross, test_squares = held_out.centred()
        powers, axes = np.linalg.eigh(gram)
        weights = (axes.T @ cross) / (powers + penalties[:, None])[..., None]
        products = np.einsum("pfc,fc->pc", weights, axes.T @ test_cross)
        squares = np.einsum("pfc,pfc->pc", weights, (axes.T @ test_gram @ axes) @ weights)
        norms = np.sqrt((squares * test_squares).clip(0))
        r: Doubles = np.divide(products, norms, out=np.zeros_like(norms), where=norms > 0).mean(1)
        return r


def lagged(features: Doubles, lags: range, n_blocks: int = 1) -> Iterator[tuple[slice, Doubles]]:
    """Yield spans of time, each with its ``(n_features * n_lags + 1, length)`` matrix.

    At a positive lag the signal follows the feature. Features are 0 outside the trial.
    """
    n_times, size, reach = features.shape[1], len(features) * len(lags), max(map(abs, lags))
    windows = sliding_window_view(np.pad(features, [(0, 0), (reach, reach)]), n_times, axis=1)
    delayed = windows[:, reach - lags[-1] : reach - lags[0] + 1][:, ::-1]
    step = max(1, min(BLOCK_VALUES // size, n_times // n_blocks))
    for start in range(0, n_times, step):
        block = delayed[..., start : start + step]
        rows = np.ones((size + 1, block.shape[-1]))
        rows[:-1].reshape(block.shape)[:] = block
        yield slice(start, start + block.shape[-1]), rows
