"""The encoder's losses: CTC, distillation, and the cross-entropies of timed frames.

CTC makes the program wait for a GPU, so the losses that use it take the logits of several outputs
at once, stacked as ``(n_outputs, batch, n_frames, n_classes)``, and then give a value for each.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from neurolingua.brain2text.data.alphabet import BLANK
from neurolingua.brain2text.data.batches import Batch
from neurolingua.brain2text.network.encoder import AsynchronousEncoder
from neurolingua.brain2text.network.layers import length_mask

UNKNOWN = -100  # the label that cross-entropy ignores
_REACH = 0.12  # s from a character's time within which frames are labelled with it
_PHONE_REACH = 0.08  # s; the same for a phone's state
_BARRED = -30.0  # the score of a label far from its time
_EVENNESS = 0.3  # share of the labels' log-frequency that an alignment without times discounts


def frames_needed(targets: Tensor) -> Tensor:
    """Count the frames that CTC needs for padded ``(..., n)`` labels; a repeat takes a blank."""
    is_label = targets != BLANK
    return is_label.sum(-1) + (is_label[..., 1:] & (targets.diff() == 0)).sum(-1)


def ctc_costs(logits: Tensor, lengths: Tensor, targets: Tensor) -> Tensor:
    """Return each sentence's negative log-likelihood, in float32; 0 where it is impossible."""
    log_probs, n = logits.float().log_softmax(dim=-1).flatten(0, -3), logits.shape[:-3].numel()
    labels = targets.repeat(n, 1), lengths.repeat(n), (targets != BLANK).sum(dim=1).repeat(n)
    costs = F.ctc_loss(log_probs.transpose(0, 1), *labels, BLANK, "none", zero_infinity=True)
    return costs.view(logits.shape[:-2])


def ctc_loss(logits: Tensor, lengths: Tensor, targets: Tensor) -> Tensor:
    """Return the cost per character, averaged over the sentences that have enough frames."""
    per_character = ctc_costs(logits, lengths, targets) / (targets != BLANK).sum(1).clamp(min=1)
    return per_character.sum(-1) / (frames_needed(targets) <= lengths).sum().clamp(min=1)


def align(logits: Tensor, lengths: Tensor, targets: Tensor) -> Tensor:
    """Return each frame's posterior given the ``targets``: the softmax less CTC's gradient."""
    with torch.enable_grad():
        logits = logits.detach().float().requires_grad_()
        (gradient,) = torch.autograd.grad(ctc_costs(logits, lengths, targets).sum(), logits)
    return logits.detach().softmax(dim=-1) - gradient


def distillation_loss(logits: Tensor, teacher: Tensor, lengths: Tensor, targets: Tensor) -> Tensor:
    """Return the divergence from the ``teacher``'s logits, per character as CTC's loss is."""
    own, taught = logits.float().log_softmax(dim=-1), teacher.float().log_softmax(dim=-1)
    divergences = F.kl_div(own, taught, reduction="none", log_target=True).sum(dim=-1)
    total = (divergences * length_mask(lengths, logits.shape[1])).sum()
    return total / (targets != BLANK).sum().clamp(min=1)


def label_frames(centres: Tensor, targets: Tensor, times: Tensor, sfreq: float) -> Tensor:
    """Label each frame with the character nearest in time, or blank if none is near.

    ``centres`` are the frames' samples, and ``times`` those of the ``(batch, n_characters)``
    ``targets``. A sentence without times is labelled `UNKNOWN`.
    """
    distance, nearest = (centres[:, None] - times.nan_to_num(torch.inf)[:, None]).abs().min(dim=2)
    labels = targets.gather(1, nearest).masked_fill(distance > _REACH * sfreq, BLANK)
    return labels.masked_fill(times[:, :1].isnan(), UNKNOWN)


def timing_loss(
    logits: Tensor, lengths: Tensor, batch: Batch, encoder: AsynchronousEncoder
) -> Tensor:
    """Return the cross-entropy of the frames' ``logits`` against `label_frames`."""
    centres = encoder.frame_centres(logits.shape[1])
    labels = label_frames(centres, batch.targets, batch.inputs.times, encoder.sfreq)
    labels = labels.masked_fill(~length_mask(lengths, logits.shape[1]), UNKNOWN)
    total = F.cross_entropy(logits.float().flatten(0, 1), labels.flatten(), reduction="sum")
    return total / (labels != UNKNOWN).sum().clamp(min=1)


def phone_loss(
    logits: Tensor,
    lengths: Tensor,
    batch: Batch,
    encoder: AsynchronousEncoder,
    log_prior: Tensor,
    slack: float,
) -> Tensor:
    """Return the frames' cross-entropy against the encoder's own alignment of the targets.

    Where the labels have times, they fill all frames of speech, and may move by ``slack`` seconds.
    Where they have none, this is CTC with label priors (Huang et al., 2024), which soon leaves the
    start where all frames are blank. The ``log_prior`` of the labels is added here, so the
    encoder's output lacks it, and favours no phone for being frequent.
    """
    (*_, n_frames, n_classes), targets, times = logits.shape, batch.targets, batch.inputs.times
    centres, is_timed = encoder.frame_centres(n_frames), ~times[:, :1, None].isnan()
    distances = (centres[:, None] - times.nan_to_num(torch.inf)[:, None]).abs() / encoder.sfreq
    nearest = distances.amin(dim=2, keepdim=True)
    is_near = distances <= (nearest + 2 * slack).clamp(max=_PHONE_REACH + slack)
    allowed = is_near.float() @ F.one_hot(targets, n_classes).float()
    n = round(slack * encoder.frame_rate)
    allowed[..., BLANK] = F.max_pool1d((nearest > _PHONE_REACH).float().mT, 2 * n + 1, 1, n)[:, 0]

    scores, mask = logits.float() + log_prior, length_mask(lengths, n_frames)
    usage = (scores.detach().softmax(dim=-1) * mask[..., None]).sum((-3, -2), keepdim=True)
    free = scores - _EVENNESS * usage.clamp(min=1e-6).log()
    held = torch.where(is_timed, logits.float().masked_fill(allowed == 0, _BARRED), free)
    costs = -(align(held, lengths, targets) * scores.log_softmax(dim=-1)).sum(dim=-1)
    return (costs * mask).sum((-2, -1)) / lengths.sum()
