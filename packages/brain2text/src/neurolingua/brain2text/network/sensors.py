"""Input layers: from each subject's sensors to features that all subjects share.

Every step of them is linear, so each layer folds into one matrix per subject, and the
signal is multiplied only once.
"""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from neurolingua.brain2text.data.examples import GENERIC

_N_HARMONICS, _MARGIN = 32, 0.2  # of the positions' Fourier embedding
_HOLE = 0.2  # radius of the patch of sensors that a training batch loses
_NUDGE = 0.015  # separates sensors that share a position, as a drawn layout does
_SHRINKAGE = 0.1


class InputLayer(nn.Module):
    """An affine map per subject. Parameters that differ by subject are named ``own_*``."""

    def fold(self, subjects: Tensor) -> tuple[Tensor, Tensor]:
        """Return ``(n, n_chans, width)`` matrices and ``(n, 1, width)`` biases."""
        raise NotImplementedError

    def forward(self, signal: Tensor, subjects: Tensor) -> Tensor:
        """Map ``(batch, n_times, n_chans)`` to ``(batch, n_times, width)``."""
        if signal.is_cuda:  # finding who is present would wait for the GPU
            matrices, biases = self.fold(subjects)
            return torch.baddbmm(biases, signal, matrices)
        present, index = subjects.unique(return_inverse=True)
        matrices, biases = self.fold(present)
        return torch.baddbmm(biases[index], signal, matrices[index])


class SubjectLayer(InputLayer):
    """Fixed whitening, then a shared matrix plus what each subject adds to it."""

    whitening: Tensor

    def __init__(self, n_chans: int, n_subjects: int, width: int) -> None:
        super().__init__()
        self.register_buffer("whitening", torch.eye(n_chans))
        self.shared = nn.Parameter(torch.randn(n_chans, width) / n_chans**0.5)
        self.own_weight = nn.Parameter(torch.zeros(n_subjects, n_chans, width))
        self.own_bias = nn.Parameter(torch.zeros(n_subjects, 1, width))

    def whiten(self, covariance: Tensor) -> None:
        """Whiten the channels, whose correlated noise would otherwise slow training."""
        values, vectors = torch.linalg.eigh(covariance)
        shrunk = values.clamp(min=0) + _SHRINKAGE * values.mean()
        self.whitening.copy_(vectors * shrunk.rsqrt() @ vectors.T)

    def fold(self, subjects: Tensor) -> tuple[Tensor, Tensor]:
        weight = self.shared + _of(self.own_weight, subjects)
        return self.whitening @ weight, _of(self.own_bias, subjects)


class MergingLayer(InputLayer):
    """The paper's three steps: spatial attention, a shared projection, and a subject's layer.

    They give ``n_virtual``, ``n_projected`` and ``width`` features. With ``has_positions``, `place`
    must be called; without, attention tells channels apart by their index.
    """

    positions: Tensor

    def __init__(
        self,
        n_chans: int,
        n_subjects: int,
        n_virtual: int,
        n_projected: int,
        width: int,
        has_positions: bool,
    ) -> None:
        super().__init__()
        self.has_positions = has_positions
        self.register_buffer("positions", torch.zeros(n_chans, 2))
        n_keys = 2 * _N_HARMONICS**2 if has_positions else n_chans
        scale = n_keys**-0.5 if has_positions else 1.0
        self.own_heads = nn.Parameter(torch.randn(n_subjects, n_keys, n_virtual) * scale)
        self.projection = nn.Linear(n_virtual, n_projected)
        root = n_projected**0.5
        self.own_weight = nn.Parameter(torch.randn(n_subjects, n_projected, width) / root)
        self.own_bias = nn.Parameter(torch.randn(n_subjects, 1, width) / root)

    def place(self, positions: NDArray[np.float64]) -> None:
        """Take the sensors' ``(n_chans, 3)`` positions."""
        self.positions.copy_(torch.from_numpy(flatten_positions(positions)))

    def fold(self, subjects: Tensor) -> tuple[Tensor, Tensor]:
        scores = _of(self.own_heads, subjects)
        if self.has_positions:
            scores = embed_positions(self.positions) @ scores
        if self.has_positions and self.training:
            centre = torch.rand(2, device=scores.device)
            is_lost = (self.positions - centre).norm(dim=1, keepdim=True) <= _HOLE
            scores = scores.masked_fill(is_lost & ~is_lost.all(), -math.inf)
        weight = _of(self.own_weight, subjects)
        matrices = scores.softmax(dim=1) @ (self.projection.weight.T @ weight)
        return matrices, self.projection.bias[None] @ weight + _of(self.own_bias, subjects)


class FoldedLayer(InputLayer):
    """One subject's ``(1, n_chans, width)`` matrix and ``(1, 1, width)`` bias, used for all."""

    matrix: Tensor
    bias: Tensor

    def __init__(self, matrix: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.register_buffer("matrix", matrix)
        self.register_buffer("bias", bias)

    def fold(self, subjects: Tensor) -> tuple[Tensor, Tensor]:
        return self.matrix.expand(len(subjects), -1, -1), self.bias.expand(len(subjects), -1, -1)

    def forward(self, signal: Tensor, subjects: Tensor | None = None) -> Tensor:
        return signal @ self.matrix + self.bias


def _of(own: Tensor, subjects: Tensor) -> Tensor:
    """Select the subjects' parameters; `GENERIC` gets their mean."""
    is_generic = (subjects == GENERIC)[:, None, None]
    return torch.where(is_generic, own.mean(dim=0), own[subjects])


def embed_positions(positions: Tensor) -> Tensor:
    """Return the cosines and then the sines of ``(n_chans, 2)`` positions' Fourier phases."""
    harmonics = torch.arange(_N_HARMONICS, device=positions.device)
    x, y = (2 * math.pi * (positions + _MARGIN) / (1 + 2 * _MARGIN)).T[..., None] * harmonics
    phases = (x[:, :, None] + y[:, None, :]).flatten(1)
    return torch.cat([phases.cos(), phases.sin()], dim=1)


def flatten_positions(positions: NDArray[np.float64]) -> NDArray[np.float64]:
    """Project ``(n_chans, 3)`` positions from the top of the head into the unit square."""
    x, y, z = (positions - [*positions[:, :2].mean(axis=0), positions[:, 2].min()]).T
    polar, azimuth = np.arctan2(np.hypot(x, y), z), np.arctan2(y, x)
    flat = polar[:, None] * np.stack([np.cos(azimuth), np.sin(azimuth)], axis=1)
    n_before = np.tril(np.isclose(positions[:, None], positions, atol=1e-4).all(axis=2), -1).sum(1)
    turn = 2 * np.pi * n_before / 3
    flat += _NUDGE * np.ptp(flat) * np.stack([np.cos(turn), np.sin(turn)], axis=1)
    return (flat - flat.min(axis=0)) / np.ptp(flat, axis=0).clip(1e-9)
