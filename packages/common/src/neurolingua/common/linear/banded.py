"""Banded ridge regression: each band of features has its own penalty, for each target.

One band may be wide. It is decomposed once per fold, for all penalties and targets. The narrow
bands are then solved by their Schur complement, which costs next to nothing. So every combination
of penalties is cross-validated for about the price of one ridge regression.
"""

import itertools
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

PENALTIES = (0.1, 1.0, 10.0, 100.0, 1e3, 1e4)  # variance of the noise over that of a band's part

_CHUNK_VALUES = 2**22  # of the targets, at a time

Fold = tuple[Tensor, Tensor]  # the rows to train on, and those to validate on


class Weights(NamedTuple):
    """A fitted model. The wide band's weights are ``basis @ wide``, which may be far larger.

    Attributes
    ----------
    basis : Tensor, shape (n_wide, rank)
    wide : Tensor, shape (rank, n_targets)
    narrow : Tensor, shape (n_narrow, n_targets)
        The weights of the narrow bands, one after another.
    """

    basis: Tensor
    wide: Tensor
    narrow: Tensor


def contiguous_folds(n_rows: int, gap: int, n_folds: int = 5) -> list[Fold]:
    """Validate on each stretch of rows in turn, and leave ``gap`` rows out on both its sides."""
    rows = torch.arange(n_rows)
    return [
        (rows[(rows < val[0] - gap) | (rows > val[-1] + gap)], val)
        for val in rows.tensor_split(n_folds)
    ]


class BandedRidge:
    """The decompositions of a design, which serve any number of targets.

    Parameters
    ----------
    wide : Tensor, shape (n_rows, n_wide)
    narrow : sequence of Tensor, each of shape (n_rows, n_features)
        Features and targets must be centred.
    folds : sequence of (Tensor, Tensor)
    dtype : torch.dtype
        The precision of the large products by which penalties are compared. Weights are float32.
    """

    def __init__(
        self,
        wide: Tensor,
        narrow: Sequence[Tensor],
        folds: Sequence[Fold],
        dtype: torch.dtype = torch.float32,
    ) -> None:
        self.wide, self.folds = wide, folds
        self.narrow = torch.cat([wide[:, :0], *narrow], dim=1)
        grid = wide.new_tensor(PENALTIES)
        self.penalties = grid * _power(wide)
        per_band = [(grid[:, None] * _power(band)).expand(-1, band.shape[1]) for band in narrow]
        combined = [torch.cat([grid[:0], *rows]) for rows in itertools.product(*per_band)]
        self.narrow_penalties = torch.diag_embed(torch.stack(combined))
        self.kernel = wide @ wide.T if len(wide) <= wide.shape[1] else None
        self.validations = [_Validation(self, train, val, dtype) for train, val in folds]

    def losses(self, targets: Tensor) -> Tensor:
        """Return the held-out squared error, ``(n_penalties, n_combinations, n_targets)``."""
        by_chunk = [
            torch.stack([fold.losses(chunk) for fold in self.validations]).sum(dim=0)
            for chunk in self._chunks(targets)
        ]
        return torch.cat(by_chunk, dim=-1)

    def held_out(self, targets: Tensor, choice: int) -> list[Tensor]:
        """Predict each fold's validation rows, under one of the flattened choices of `losses`."""
        at = divmod(choice, len(self.narrow_penalties))
        return [fold.predict(targets.to(self.wide), *at) for fold in self.validations]

    def fit(self, targets: Tensor) -> Weights:
        """Fit all rows. A target averages over penalties, by how well each predicts it.

        The best penalties of one noisy target are mostly luck, so the other targets give a prior.
        """
        losses = self.losses(targets)
        n_samples = torch.cat([_independent_samples(chunk) for chunk in self._chunks(targets)])
        evidence = -0.5 * n_samples * losses.flatten(0, 1).clamp(min=1e-12).log()
        prior = evidence.softmax(dim=0).mean(dim=1, keepdim=True)
        shares = (evidence + prior.log()).softmax(dim=0).view_as(losses)

        (whole, basis), start = self._whole, 0
        wide = self.wide.new_zeros(len(whole.values), targets.shape[1])
        narrow = self.wide.new_zeros(self.narrow.shape[1], targets.shape[1])
        corrections = (whole.gains[..., None] * whole.narrow).movedim(0, 1).flatten(1)
        for chunk in self._chunks(targets):
            share = shares[..., (columns := slice(start, start := start + chunk.shape[1]))]
            own = (whole.inverses @ (whole.readers @ chunk)[:, None] * share[:, :, None]).sum(dim=1)
            alone = (whole.vectors.T @ chunk).mul_(whole.gains.T @ share.sum(dim=1))
            wide[:, columns] = alone.addmm_(corrections, own.flatten(0, 1), alpha=-1)
            narrow[:, columns] = own.sum(dim=0)
        return Weights(basis, wide, narrow)

    @cached_property
    def _whole(self) -> tuple["_Solver", Tensor]:
        whole = _Solver(self, torch.arange(len(self.wide)))
        return whole, self.wide.T @ whole.vectors

    def _chunks(self, targets: Tensor) -> Iterator[Tensor]:
        width = max(256, _CHUNK_VALUES // len(targets))
        return (chunk.to(self.wide).contiguous() for chunk in targets.split(width, dim=1))


class _Solver:
    """What maps the targets of some rows to weights, for every choice of penalties."""

    def __init__(self, design: BandedRidge, rows: Tensor) -> None:
        if design.kernel is None:
            values, axes = torch.linalg.eigh((wide := design.wide[rows]).T @ wide)
            is_kept = values > 1e-6 * values[-1]
            self.values, self.vectors = values[is_kept], wide @ (axes * values.rsqrt())[:, is_kept]
        else:
            values, self.vectors = torch.linalg.eigh(design.kernel[rows][:, rows])
            self.values = values.clamp(min=0)
        narrow = design.narrow[rows]
        self.gains = 1 / (self.values + design.penalties[:, None])
        self.narrow = self.vectors.T @ narrow
        explained = (self.narrow.T * (self.values * self.gains)[:, None]) @ self.vectors.T
        self.readers = narrow.T - explained  # what the wide band leaves of the narrow ones
        complements = (self.readers @ narrow)[:, None] + design.narrow_penalties
        self.inverses = torch.linalg.inv(complements.double()).float()


class _Validation(_Solver):
    """One fold. It knows how the wide band carries its training targets to its validation rows."""

    def __init__(self, design: BandedRidge, train: Tensor, val: Tensor, dtype: torch.dtype) -> None:
        super().__init__(design, train)
        self.train, self.val = train, val
        if design.kernel is None:
            cross = design.wide[val] @ (design.wide[train].T @ self.vectors)
        else:
            cross = design.kernel[val][:, train] @ self.vectors
        cross = _centred(cross)  # slow drift sets a stretch's mean, which is thus not scored
        explained = cross @ (self.gains[..., None] * self.narrow)
        self.unexplained = _centred(design.narrow[val]) - explained
        self.overlaps = self.unexplained.mT @ self.unexplained @ self.inverses.movedim(1, 0)
        self.hats = None
        if design.kernel is not None:  # then one product for each penalty is the cheaper way
            self.hats = torch.stack([(cross * g @ self.vectors.T).to(dtype) for g in self.gains])
        self.cross, self.vectors = cross.to(dtype), self.vectors.to(dtype)

    def _predict_wide(self, trained: Tensor, first: int = 0) -> Iterator[Tensor]:
        """Yield the predictions of the wide band alone, for its penalties from the ``first``."""
        trained = trained.to(self.cross.dtype)
        if self.hats is not None:
            return (hat @ trained for hat in self.hats[first:])
        rotated = self.vectors.T @ trained
        return (self.cross @ (gain[:, None] * rotated).to(rotated) for gain in self.gains[first:])

    def losses(self, targets: Tensor) -> Tensor:
        trained, wanted, losses = targets[self.train], _centred(targets[self.val]), []
        reads = self.readers @ trained
        for at, predicted in enumerate(self._predict_wide(trained)):
            errors, read = wanted - predicted, reads[at]
            change = self.overlaps[:, at] @ read - 2 * self.unexplained[at].T @ errors
            losses.append((self.inverses[at] @ read * change).sum(dim=1) + errors.square_().sum(0))
        return torch.stack(losses)

    def predict(self, targets: Tensor, at: int, combination: int) -> Tensor:
        trained = targets[self.train]
        narrow = self.inverses[at, combination] @ (self.readers[at] @ trained)
        return next(self._predict_wide(trained, at)) + self.unexplained[at] @ narrow


def _centred(rows: Tensor) -> Tensor:
    return rows - rows.mean(dim=0)


def _power(band: Tensor) -> Tensor:
    return (band.square().sum() / len(band)).clamp(min=1e-12)


def _independent_samples(targets: Tensor) -> Tensor:
    """Return how many independent rows each target is worth, by its autocorrelation."""
    likeness = (targets[1:] * targets[:-1]).sum(dim=0) / targets.square().sum(dim=0).clamp(1e-12)
    return len(targets) * (1 - likeness.clamp(min=0)) / (1 + likeness.clamp(min=0))
