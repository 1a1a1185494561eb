"""SHINE's loss: one minus Pearson r, for the output and for any heads."""

import torch
from torch import Tensor

from neurolingua.shine.network.shine import N_BANDS, Reconstruction

_FLOOR = 1e-6  # on each sum of squares, so that a silent window has a gradient


def shine_loss(
    output: Reconstruction,
    target: Tensor,
    auxiliary_weight: float = 0.2,
    per_window: bool = True,
    n_bands: int = N_BANDS,
) -> Tensor:
    """Return the output's loss plus ``auxiliary_weight`` times the mean of the heads' losses.

    Each loss is the sum of ``1 - r`` over the rows of the ``(batch, n_outputs, n_times)``
    target, of which the ``n_bands`` after the first together count as one. It runs in float32.

    r is taken per window, or else over the whole batch. Per window it rewards a falling
    ramp, as speech starts abruptly and fades slowly, and that needs no brain signal.
    """
    outputs = torch.stack([y for y in output if y is not None])
    if not per_window:
        outputs, target = (y.transpose(-3, -2).flatten(-2).unsqueeze(-3) for y in (outputs, target))
    errors = 1 - (_normalise(outputs) * _normalise(target)).sum(-1).mean(
        1
    )  # (n_heads + 1, n_outputs)
    losses = errors.sum(1)
    if errors.shape[1] > n_bands > 0:
        losses = losses - (n_bands - 1) * errors[:, 1 : 1 + n_bands].mean(1)
    return losses[0] + auxiliary_weight * losses[1:].mean() if len(losses) > 1 else losses[0]


def _normalise(series: Tensor) -> Tensor:
    centred = series.float() - series.float().mean(-1, keepdim=True)
    return centred * centred.square().sum(-1, keepdim=True).clamp(min=_FLOOR).rsqrt()
