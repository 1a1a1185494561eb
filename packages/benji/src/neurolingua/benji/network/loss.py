"""The losses of both stages."""

from functools import cache
from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from neurolingua.neurodata.recordings.recording import Grid
from neurolingua.neurodata.recordings.signals import Floats

BandLoss = Literal["error", "power"]

BANDS = ((0.5, 4), (4, 8), (8, 13), (13, 30))  # Hz: delta, theta, alpha and beta
NEIGHBOURHOOD = 6.0  # mm


def supervised_contrastive(
    logits: Tensor, is_match: Tensor, is_rival: Tensor | None = None
) -> Tensor:
    """Return SupCon (Khosla et al. 2020): every match counts as a right answer.

    All arguments are ``(n_anchors, n_candidates)``. Anchors without a match are skipped.
    ``is_rival`` marks the candidates that each anchor is compared with; by default, all.
    """
    if is_rival is not None:
        logits, is_match = logits.masked_fill(~is_rival, -1e4), is_match & is_rival
    n_matches = is_match.sum(dim=1)
    losses = -(logits.log_softmax(dim=1) * is_match).sum(dim=1) / n_matches.clamp(min=1)
    return losses.sum() / (n_matches > 0).sum().clamp(min=1)


def adversarial(adversary: nn.Module, x: Tensor, subjects: Tensor, strength: float) -> Tensor:
    """Return the adversary's loss. Its gradient reaches ``x`` reversed, times ``strength``."""
    reversed_x = x.detach() - strength * (x - x.detach())
    return F.cross_entropy(adversary(reversed_x), subjects)


def band_loss(output: Tensor, target: Tensor, sfreq: float, kind: BandLoss) -> Tensor:
    """Compare ``(batch, n_chans, n_times)`` in four frequency bands.

    ``power`` is the squared difference of their mean powers. That asks a mean response for
    the power of a single trial, most of which averages out. ``error`` is the power of the
    difference over that of the target, so that weak bands count as much as strong ones.
    """
    waves, means = _band_basis(target.shape[2], sfreq, target.device)

    def power(x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            return (x.float() @ waves).square() @ means

    if kind == "power":
        return F.mse_loss(power(output), power(target))
    return (power(output - target).mean((0, 1)) / power(target).mean((0, 1)).clamp(min=1e-6)).mean()


@cache
def _band_basis(n_times: int, sfreq: float, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return the bands' cosines and sines, ``(n_times, n_waves)``, and what averages their powers.

    The bands hold few frequencies, so a product with these is far quicker than a whole FFT.
    """
    frequencies = torch.fft.rfftfreq(n_times, 1 / sfreq)
    bands = torch.stack([(low <= frequencies) & (frequencies < high) for low, high in BANDS])
    is_used = bands.any(dim=0)
    waves = torch.fft.rfft(torch.eye(n_times), norm="ortho")[:, is_used]
    means = F.normalize(bands[bands.any(dim=1)][:, is_used].float(), p=1, dim=1).T
    return torch.hstack([waves.real, waves.imag]).to(device), means.repeat(2, 1).to(device)


def roughness_form(grid: Grid, axes: Floats) -> Floats:
    """Return the matrix Q for which ``c @ Q @ c`` is the roughness of the image ``axes @ c``.

    Roughness is the mean squared difference between voxels at most `NEIGHBOURHOOD` apart.
    Differences between neighbouring components would mean nothing.
    """
    from scipy import sparse, spatial

    places = np.argwhere(grid.mask) @ grid.affine[:3, :3].T
    pairs = spatial.KDTree(places).query_pairs(NEIGHBOURHOOD + 1e-6, output_type="ndarray")
    links = sparse.coo_array((np.ones(len(pairs), np.float32), pairs.T), (len(places),) * 2)
    laplacian = sparse.csgraph.laplacian((links + links.T).tocsr())
    return axes.T @ (laplacian @ axes) / max(1, len(pairs))
