import itertools

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge

from neurolingua.common.linear.banded import PENALTIES, BandedRidge, contiguous_folds


def problem(n_wide, n_rows=60):
    rng = np.random.default_rng(0)
    bands = [rng.normal(size=(n_rows, n)) * size for n, size in ((n_wide, 1), (2, 9), (3, 0.1))]
    bands = [band - band.mean(axis=0) for band in bands]
    signals = [band @ rng.normal(size=band.shape[1]) for band in bands]
    targets = np.stack([s / s.std() for s in signals], axis=1) + 0.3 * rng.normal(size=(n_rows, 3))
    return bands, targets - targets.mean(axis=0)


def as_tensors(*arrays):
    return [torch.tensor(array, dtype=torch.float32) for array in arrays]


@pytest.mark.parametrize("n_wide", [8, 90])
def test_every_combination_of_penalties_validates_as_scikit_learn_does(n_wide):
    (bands, targets), folds = problem(n_wide), contiguous_folds(60, gap=2, n_folds=3)
    wide, *narrow, wanted = as_tensors(*bands, targets)
    losses = BandedRidge(wide, narrow, folds).losses(wanted).flatten(0, 1)
    for choice, penalties in [*enumerate(itertools.product(PENALTIES, repeat=3))][::11]:
        sizes = [
            (p * np.square(b).sum() / 60) ** 0.5 for b, p in zip(bands, penalties, strict=True)
        ]
        scaled, expected = np.hstack([b / s for b, s in zip(bands, sizes, strict=True)]), 0
        for train, val in folds:
            model = Ridge(1, fit_intercept=False).fit(scaled[train], targets[train])
            expected += len(val) * (targets[val] - model.predict(scaled[val])).var(axis=0)
        assert losses[choice] == pytest.approx(expected, rel=2e-3)


@pytest.mark.parametrize("n_wide", [8, 250])
def test_each_target_keeps_its_own_band_and_drops_the_others(n_wide):
    bands, targets = problem(n_wide, n_rows=200)
    wide, *narrow, wanted = as_tensors(*bands, targets)
    fitted = BandedRidge(wide, narrow, contiguous_folds(200, gap=2)).fit(wanted)
    weights = [fitted.basis @ fitted.wide, *fitted.narrow.split([2, 3])]
    parts = torch.stack([(b @ w).std(dim=0) for b, w in zip([wide, *narrow], weights, strict=True)])
    assert parts.diagonal() == pytest.approx([1, 1, 1], abs=0.15)
    assert (parts - parts.diagonal().diag()).max() < 0.15


def test_a_gap_separates_training_from_validation():
    folds = contiguous_folds(50, gap=3)
    assert torch.cat([val for _, val in folds]).tolist() == [*range(50)]
    assert all((train[:, None] - val).abs().min() == 4 for train, val in folds)
