"""The encoder's blocks, for padded ``(batch, n_times, width)``.

Each takes a ``(batch, n_times, 1)`` mask, 1 on signal and 0 on padding, and gives a sentence
the output that it would get alone.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.distributed.nn.functional import all_reduce

from neurolingua.common.network.layers import DepthwiseConv, Dropout, TimeConv

_EPSILON = 1e-5


def length_mask(lengths: Tensor, n_times: int) -> Tensor:
    """Return ``(batch, n_times)``, true before each length."""
    return torch.arange(n_times, device=lengths.device) < lengths[:, None]


def signal_mask(lengths: Tensor, x: Tensor) -> Tensor:
    """Return the mask that the blocks take with ``x``."""
    return length_mask(lengths, x.shape[1])[..., None].to(x)


class MaskedBatchNorm(nn.Module):
    """Batch normalisation whose statistics leave the padding out."""

    running_mean: Tensor
    running_var: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        stock = nn.BatchNorm1d(width)
        self.weight, self.bias = stock.weight, stock.bias
        for name, buffer in stock.named_buffers():
            self.register_buffer(name, buffer)
        # sync_batchnorm replaces stock layers. This empty one shows whether it was asked for.
        self.marker = nn.BatchNorm1d(width, affine=False, track_running_stats=False)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        mean, variance = self.running_mean, self.running_var
        if self.training:
            kept, n = x.float() * mask, mask.sum(dtype=torch.float32)
            sums, squares = kept.sum((0, 1)), kept.square().sum((0, 1))
            if isinstance(self.marker, nn.SyncBatchNorm) and torch.distributed.is_initialized():
                sums, squares, n = all_reduce(torch.stack([sums, squares, n.expand_as(sums)]))
            batch_mean = sums / n
            batch_variance = (squares / n - batch_mean.square()).clamp(min=0)
            mean.lerp_(batch_mean.detach(), 0.1)
            variance.lerp_(batch_variance.detach() * n / (n - 1).clamp(min=1), 0.1)
            mean, variance = batch_mean, batch_variance
        gain = self.weight * (variance + _EPSILON).rsqrt()
        return torch.addcmul((self.bias - mean * gain).to(x), x, gain.to(x))


class MaskedGroupNorm(nn.Module):
    """Normalisation over all features and times of a sentence."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.ones(width)), nn.Parameter(torch.zeros(width))

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        kept, n = x.float() * mask, mask.sum(1, keepdim=True, dtype=torch.float32) * x.shape[2]
        mean = kept.sum((1, 2), keepdim=True) / n
        variance = (kept.square().sum((1, 2), keepdim=True) / n - mean.square()).clamp(min=0)
        gain = self.weight * (variance + _EPSILON).rsqrt()
        return torch.addcmul((self.bias - mean * gain).to(x), x, gain.to(x))


class ConvBlock(nn.Module):
    """A residual convolution whose branch has a learned gain per feature.

    A ``bare`` branch has no normalisation, activation or dropout.
    """

    def __init__(
        self,
        width: int,
        kernel_size: int,
        dilation: int,
        dropout: float,
        input_dropout: float = 0.0,
        bare: bool = False,
    ) -> None:
        super().__init__()
        self.input_dropout, self.dropout = Dropout(input_dropout), Dropout(dropout)
        self.conv = TimeConv(width, width, kernel_size, dilation=dilation)
        self.norm = None if bare else MaskedBatchNorm(width)
        self.gain = nn.Parameter(torch.full((width,), 0.02))

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        return self.join(x, self.conv(self.input_dropout(x) * mask), mask)

    def join(self, x: Tensor, branch: Tensor, mask: Tensor) -> Tensor:
        """Finish the convolved ``branch``, and add it to ``x``."""
        if self.norm is not None:
            branch = self.dropout(F.gelu(self.norm(branch, mask)))
        return torch.addcmul(x, branch, 5 * self.gain.to(x))  # the factor makes it learn faster


class Downsampling(nn.Module):
    """One filter for all features, four strides long and unpadded; then LayerNorm and GELU."""

    def __init__(self, width: int, stride: int) -> None:
        super().__init__()
        self.stride, self.size = stride, 4 * stride
        # It starts as the low-pass that the new rate calls for.
        times = (torch.arange(self.size) - (self.size - 1) / 2) / stride
        taps = times.sinc() * torch.hann_window(self.size + 2, periodic=False)[1:-1]
        self.taps, self.bias = nn.Parameter(taps / taps.sum()), nn.Parameter(torch.zeros(()))
        self.norm = nn.LayerNorm(width, eps=1e-8)

    def n_frames(self, n_times: Tensor) -> Tensor:
        """Return the output's length; an input under one filter long still gives a frame."""
        return (n_times - self.size).clamp(min=0) // self.stride + 1

    def forward(self, x: Tensor) -> Tensor:
        n_frames = max(x.shape[1] - self.size, 0) // self.stride + 1
        # As a product with strides of time: each quarter of the filter weighs one stride.
        x = F.pad(x, (0, 0, 0, (n_frames + 3) * self.stride - x.shape[1]))
        quarters = self.taps.view(4, self.stride) @ x.unflatten(1, (-1, self.stride))
        y = sum(part[:, at : at + n_frames] for at, part in enumerate(quarters.unbind(2)))
        return F.gelu(self.norm(y + self.bias))


class ConformerLayer(nn.Module):
    """Self-attention and a gated convolution, between two half-weighted feed-forwards."""

    def __init__(
        self, width: int, n_heads: int, kernel_size: int, dropout: float, attention_dropout: float
    ) -> None:
        super().__init__()
        self.n_heads, self.attention_dropout = n_heads, attention_dropout
        self.first, self.last = _feed_forward(width, dropout), _feed_forward(width, dropout)
        self.query_key_value = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.attended = nn.Sequential(nn.Linear(width, width), Dropout(dropout))
        self.gated = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GLU())
        self.depthwise, self.group_norm = DepthwiseConv(width, kernel_size), MaskedGroupNorm(width)
        self.convolved = nn.Sequential(nn.SiLU(), nn.Linear(width, width), Dropout(dropout))
        self.norm = nn.LayerNorm(width)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        x = x.add(self.first(x), alpha=0.5)
        query, key, value = split_heads(self.query_key_value(x), self.n_heads)
        x = x + self.attend(query, key, value, mask.bool()[:, None, None, :, 0])
        x = x + self.convolved(self.group_norm(self.depthwise(self.gated(x) * mask), mask))
        return self.norm(x.add(self.last(x), alpha=0.5))

    def attend(self, query: Tensor, key: Tensor, value: Tensor, is_seen: Tensor) -> Tensor:
        """Return the attention branch for ``(batch, n_heads, n, width / n_heads)`` heads."""
        dropout = self.attention_dropout * self.training
        attention = F.scaled_dot_product_attention(query, key, value, is_seen, dropout)
        return self.attended(attention.transpose(1, 2).flatten(2))


def split_heads(x: Tensor, n_heads: int) -> Tensor:
    """Divide ``(batch, n, 3 * width)`` into ``(3, batch, n_heads, n, width / n_heads)``."""
    return x.unflatten(-1, (3, n_heads, -1)).permute(2, 0, 3, 1, 4)


def _feed_forward(width: int, dropout: float) -> nn.Module:
    return nn.Sequential(
        nn.LayerNorm(width),
        nn.Linear(width, width),
        nn.SiLU(),
        Dropout(dropout),
        nn.Linear(width, width),
        Dropout(dropout),
    )
