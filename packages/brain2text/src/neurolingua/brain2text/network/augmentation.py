"""Augmenting a training batch, on the device that it trains on."""

import torch
import torch.nn.functional as F
from torch import Tensor

from neurolingua.brain2text.data.batches import Batch, Inputs
from neurolingua.brain2text.data.examples import GENERIC
from neurolingua.brain2text.data.sentences import BEFORE
from neurolingua.brain2text.network.layers import length_mask
from neurolingua.brain2text.settings import Augmentation

_ROUND = 16  # samples; kernels are prepared anew for each length of a batch


def augment(batch: Batch, settings: Augmentation, sfreq: float) -> Batch:
    """Stretch, disturb and mask the signals, and hand some to the generic input layer."""
    signal, lengths, subjects, times = batch.inputs
    (n, n_times, n_chans), device = signal.shape, signal.device
    factor = 1 + settings.stretch * (2 * float(torch.rand(())) - 1)
    n_stretched = max(1, int(n_times * factor))
    places = torch.arange(n_stretched, device=device) / factor
    before = places.long().clamp(max=n_times - 1)
    after = (before + 1).clamp(max=n_times - 1)
    signal = signal.index_select(1, before).lerp_(
        signal.index_select(1, after), places.frac()[:, None].to(signal)
    )
    lengths = (lengths * factor).long().clamp(1, n_stretched)

    if settings.idle:
        rest = signal[:, : 1 + int(BEFORE * factor * sfreq)].mean(dim=1, keepdim=True)
        signal -= rest * (torch.rand(n, 1, 1, device=device) < settings.idle)
    if settings.crosstalk:
        mixture = torch.randn(n, n_chans, n_chans, device=device) / n_chans**0.5
        signal += settings.crosstalk * (signal @ mixture)
    signal += settings.offset * torch.randn(n, 1, n_chans, device=device)
    if settings.noise:
        signal += settings.noise * torch.randn_like(signal)
    n_masks = 1 if settings.shared_masks else n
    is_kept = length_mask(lengths, n_stretched)
    for _ in range(settings.n_time_masks):
        is_kept &= _outside_span(n_masks, n_stretched, settings.time_mask * sfreq, device)
    signal *= is_kept[..., None]
    if settings.channel_mask:
        signal *= _outside_span(n_masks, n_chans, settings.channel_mask * n_chans, device)[:, None]

    subjects = subjects.masked_fill(torch.rand(n, device=device) < settings.generic, GENERIC)
    signal = F.pad(signal, (0, 0, 0, -n_stretched % _ROUND))
    return batch._replace(inputs=Inputs(signal, lengths, subjects, times * factor))


def _outside_span(n: int, size: int, longest: float, device: torch.device) -> Tensor:
    """Return ``(n, size)``, false in one random span of each row."""
    width = (torch.rand(n, 1, device=device) * min(longest, size)).floor()
    start = (torch.rand(n, 1, device=device) * (size - width + 1)).floor()
    places = torch.arange(size, device=device)
    return (places < start) | (places >= start + width)
