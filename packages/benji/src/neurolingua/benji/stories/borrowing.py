"""Borrowing from other subjects: their signal at the same words is a second look at the response.

A subject's targets mix three sources: their own signal; the others' mean, if channels or voxels
correspond; and their own signal's projection on the time courses that the others share.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from neurolingua.benji.data.layouts import Layout
from neurolingua.benji.stories.features import Story
from neurolingua.common.linear.banded import BandedRidge
from neurolingua.common.statistics import Doubles

MIXINGS = torch.tensor([(10 - a - b, a, b) for a in range(11) for b in range(11 - a)]) / 10

Rows = Sequence[tuple[Story, Doubles]]  # stretches of stories, each with its rows' seconds


def alignment(rows: Rows, others: Rows) -> Any:
    """Return a sparse matrix that carries a signal at ``others`` to the same words in ``rows``.

    It interpolates between rows, averages over repeats, and gives 0 where there is no match.
    """
    blocks = [[_interpolation(*own, *other) for other in others] for own in rows]
    joined = sparse.block_array(blocks, format="csr", dtype=np.float32)
    return sparse.diags_array(1 / joined.sum(axis=1).clip(1)) @ joined


def _interpolation(story: Story, times: Doubles, other: Story, known: Doubles) -> Any:
    shape, moved = (len(times), len(known)), story.on_clock_of(other, times)
    if moved is None:
        return sparse.coo_array(shape)
    place = np.interp(moved.round(6), known.round(6), np.arange(len(known)), np.nan, np.nan)
    (rows,) = np.nonzero(np.isfinite(place))
    later, columns = place[rows] % 1, np.r_[np.floor(place[rows]), np.ceil(place[rows])]
    return sparse.coo_array(
        (np.r_[1 - later, later], (np.r_[rows, rows], columns.astype(int))), shape
    )


def correspond(one: Layout, other: Layout) -> bool:
    """Tell whether two subjects have the same channels, or voxels in the same places."""
    if one.grid and other.grid:
        is_same_space = np.allclose(one.grid.affine, other.grid.affine, atol=0.5)
        return is_same_space and np.array_equal(one.grid.mask, other.grid.mask)
    return (one.n_chans, one.channels) == (other.n_chans, other.channels)


def average(own: Tensor, others: Iterator[tuple[Any, Tensor]]) -> Tensor:
    """Average signals, each with its `alignment`. Rows that none of them has are ``own``."""
    total, counts = torch.zeros_like(own), torch.zeros(len(own), 1)
    for aligned, signal in others:
        total += torch.from_numpy(aligned @ signal.numpy())
        counts[:, 0] += torch.from_numpy(aligned.sum(axis=1))
    return total.addcmul_(own, (counts == 0).to(own)).div_(counts.clamp(min=1))


def principal_courses(signal: Tensor, n_courses: int, power: float = 0) -> Tensor:
    """Return ``signal``'s leading time courses, of lengths that are its own to that ``power``."""
    signal = signal[:, signal.any(dim=0)]  # eigh may not converge on the empty space around a brain
    values, axes = torch.linalg.eigh(signal.T @ signal)
    values, axes = values[-n_courses:], axes[:, -n_courses:]
    is_kept = values > 1e-6 * values[-1:]
    courses: Tensor = signal @ (axes * values ** ((power - 1) / 2))[:, is_kept]
    return courses


@dataclass(frozen=True)
class Sources:
    """What a subject's targets may be mixed of, at their training rows.

    Attributes
    ----------
    own, mean : Tensor, shape (n_rows, n_chans)
        ``mean`` is ``own`` where there is nobody to average.
    shared : Tensor, shape (n_rows, n_shared)
        Orthonormal time courses, from the other subjects alone. There may be none.
    axes : Tensor, shape (n_chans, n_chans), or None
        The orthogonal mixtures of channels that the columns are, if they are not channels.
    """

    own: Tensor
    mean: Tensor
    shared: Tensor
    axes: Tensor | None = None

    def mix(self, shares: Sequence[float]) -> Tensor:
        """Return the targets."""
        mixed = (shares[0] * self.own).add_(self.mean, alpha=shares[1])
        return mixed.addmm_(self.shared, self.shared.T @ self.own, alpha=shares[2])

    def validate(self, ridge: BandedRidge) -> Tensor:
        """Return, for each of `MIXINGS`, the held-out r with the subject's own signal."""
        choice = int(ridge.losses(self.mix((0.3, 0.7, 0))).sum(dim=-1).argmin())
        predicted = (ridge.held_out(x, choice) for x in (self.own, self.mean, self.shared))
        scores = []
        for (train, val), own, mean, shared in zip(ridge.folds, *predicted, strict=True):
            patterns = self.shared[train].T @ self.own[train] * (len(self.own) / len(train))
            parts = torch.stack([own.cpu(), mean.cpu(), shared.cpu() @ patterns])
            wanted = torch.nn.functional.normalize(self.own[val] - self.own[val].mean(dim=0), dim=0)
            overlaps = torch.stack([(a * b).sum(dim=0) for a, b in itertools.product(parts, parts)])
            powers = (MIXINGS[:, :, None] * MIXINGS[:, None]).flatten(1) @ overlaps
            r = MIXINGS @ (parts * wanted).sum(dim=1) / powers.clamp(min=1e-20).sqrt()
            scores.append(r.mean(dim=1))
        return torch.stack(scores).mean(dim=0)
