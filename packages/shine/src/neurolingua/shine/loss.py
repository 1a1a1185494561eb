"""SHINE's loss: one minus Pearson r, for the output and for both heads."""

import torch
from torch import Tensor

from neurolingua.shine.network import Reconstruction

_FLOOR = 1e-6  # on each sum of squares, so that a silent window has a gradient


def shine_loss(output: Reconstruction, target: Tensor, auxiliary_weight: float = 0.2) -> Tensor:
    """Return the output's loss plus ``auxiliary_weight`` times the mean of the heads' losses.

    Each loss is ``1 - r`` for the envelope, plus the mean ``1 - r`` of any Mel bands, with
    r taken per window of the ``(batch, n_outputs, n_times)`` target. It runs in float32.
    """
    errors = 1 - (_unit(torch.stack(output)) * _unit(target)).sum(-1).mean(1)  # (3, n_outputs)
    losses = errors[:, 0] + errors[:, 1:].mean(1) if errors.shape[1] > 1 else errors[:, 0]
    return losses[0] + auxiliary_weight * losses[1:].mean()


def _unit(series: Tensor) -> Tensor:
    centred = series.float() - series.float().mean(-1, keepdim=True)
    return centred * centred.square().sum(-1, keepdim=True).clamp(min=_FLOOR).rsqrt()
