"""Ridge regression from a few lagged features to many channels: the forward model.

Unlike in `ridge`, the lagged matrix is narrow, so it is built, a block at a time.
"""

from collections.abc import Iterator, Sequence
from functools import reduce

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from neurolingua.common.linear.threads import one_thread
from neurolingua.common.statistics import Doubles
from neurolingua.neurodata.recordings.signals import BLOCK_VALUES

_N_FOLDS = 5
_PENALTIES = np.logspace(-5, 3, 17)  # relative to the features' sum of squares


@one_thread()
def fit_forward(
    trials: Sequence[tuple[Doubles, Doubles]], lags: range, penalty: float | None
) -> tuple[Doubles, float]:
    """Return weights ``(n_features * n_lags + 1, n_chans)``, ending in the bias, and the penalty.

    Without one, it is tuned in up to five folds: of the trials, or of time in a single trial.
    """
    sums: dict[int, list[Doubles]] = {}
    for index, (features, signal) in enumerate(trials):
        for span, rows in lagged(features, lags, 1 if trials[1:] else _N_FOLDS):
            place = index / len(trials) if trials[1:] else (span.stop - 1) / signal.shape[1]
            block, fold = signal[:, span], int(_N_FOLDS * place)
            added = rows @ rows.T, rows @ block.T, np.vecdot(block, block)
            sums[fold] = list(map(np.add, sums.get(fold, (0, 0, 0)), added))
    gram, cross, _ = total = [reduce(np.add, parts) for parts in zip(*sums.values(), strict=True)]
    if penalty is None:
        folds = [(_centre(*map(np.subtract, total, own)), _centre(*own)) for own in sums.values()]
        best = np.mean([_scores(*fold) for fold in folds], axis=0).argmax()
        penalty = float(_PENALTIES[best] * _centre(*total)[0].diagonal().mean())
    return np.linalg.solve(gram + np.diag(np.r_[[penalty] * (len(gram) - 1), 0]), cross), penalty


def lagged(features: Doubles, lags: range, n_blocks: int = 1) -> Iterator[tuple[slice, Doubles]]:
    """Yield spans of time, each with its lagged features (0 outside the trial) and a row of 1."""
    n_times, size, reach = features.shape[1], len(features) * len(lags), max(map(abs, lags))
    windows = sliding_window_view(np.pad(features, [(0, 0), (reach, reach)]), n_times, axis=1)
    delayed = windows[:, reach - lags[-1] : reach - lags[0] + 1][:, ::-1]
    step = max(1, min(BLOCK_VALUES // size, n_times // n_blocks))
    for start in range(0, n_times, step):
        block = delayed[..., start : start + step]
        rows = np.ones((size + 1, block.shape[-1]))
        rows[:-1].reshape(block.shape)[:] = block
        yield slice(start, start + block.shape[-1]), rows


def _centre(gram: Doubles, cross: Doubles, squares: Doubles) -> list[Doubles]:
    """Take sums of products about the means, which the row of 1 gives, and drop that row."""
    n_times, means = gram[-1, -1], gram[-1, :-1] / gram[-1, -1]
    products = [sums[:-1] - np.outer(means, sums[-1]) for sums in (gram[:, :-1], cross)]
    return [*products, squares - cross[-1] ** 2 / n_times]


def _scores(train: list[Doubles], test: list[Doubles]) -> Doubles:
    """Return the mean r over channels for each penalty, from sums alone."""
    (powers, axes), (gram, cross, squares) = np.linalg.eigh(train[0]), test
    divisors = powers + _PENALTIES[:, None] * (powers.mean() or 1)
    weights = (axes.T @ train[1]) / divisors[..., None]
    products = np.einsum("pfc,fc->pc", weights, axes.T @ cross)
    norms = np.einsum("pfc,pfc->pc", weights, (axes.T @ gram @ axes) @ weights) * squares
    r: Doubles = (products / np.sqrt(np.where(norms > 0, norms, np.inf))).mean(axis=1)
    return r
