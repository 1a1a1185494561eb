"""Layers for time-major signals, ``(batch, n_times, width)``.

In this layout a pointwise convolution is one matrix product and LayerNorm needs no
transpose, which makes a training step much cheaper than with ``nn.Conv1d``.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

_HAS_AVX512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
_FEW_KEYS = 64  # up to which a CPU's fused attention is slower than two matrix products


class Pointwise(nn.Linear):
    """``nn.Linear`` for ``(batch, n_times, width)``, which uses AVX-512 where a CPU has it.

    In float32 torch multiplies matrices with MKL, which keeps to AVX2 on AMD's processors. It
    convolves with oneDNN, which does not, and is twice as fast there.
    """

    def forward(self, x: Tensor) -> Tensor:
        """Map the last axis of ``x``."""
        if not (_HAS_AVX512 and x.is_cpu) or torch.is_autocast_enabled("cpu"):
            return super().forward(x)
        # Dilating one tap changes nothing, but without it a small batch goes back to MKL.
        y = F.conv2d(x.mT.unsqueeze(2), self.weight[..., None, None], self.bias, dilation=2)
        return y.squeeze(2).mT


class TimeConv(nn.Conv1d):
    """A convolution of ``(batch, n_times, width)``, computed channels-last to avoid copies.

    With an odd kernel and no stride it keeps the length if ``padded``, and else loses `span` steps.
    """

    @property
    def span(self) -> int:
        """The number of steps from the first tap to the last."""
        return self.dilation[0] * (self.kernel_size[0] - 1)

    def forward(self, x: Tensor, padded: bool = True) -> Tensor:
        # Kernels are fastest along an image's width.
        image, taps = x.transpose(1, 2).unsqueeze(2), self.weight.unsqueeze(2)
        stride, padding = (1, *self.stride), (0, padded * self.span // 2)
        y = F.conv2d(image, taps, self.bias, stride, padding, (1, *self.dilation))
        return y.squeeze(2).transpose(1, 2)


class DepthwiseConv(nn.Module):
    """One centred filter over time per feature, with zero padding that keeps the length.

    It has an odd number of taps, ``kernel_size``, which lie ``dilation`` samples apart.
    """

    def __init__(self, width: int, kernel_size: int, dilation: int = 1, bias: bool = True) -> None:
        super().__init__()
        if kernel_size % 2 == 0:
            raise ValueError(f"kernel_size must be odd, got {kernel_size}.")
        self.dilation = dilation
        bound = kernel_size**-0.5  # as nn.Conv1d initialises
        self.weight = nn.Parameter(torch.empty(width, kernel_size).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(width).uniform_(-bound, bound)) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        """Filter ``(batch, n_times, width)`` into the same shape."""
        batch, n_times, width = x.shape
        # Folding time into rows of `dilation` samples lines the taps up in a column.
        # The result is an undilated channels-last convolution, which has fast kernels.
        n_rows, centre = -(-n_times // self.dilation), self.weight.shape[1] // 2
        reach = min(centre, n_rows - 1)  # farther taps would meet only padding
        taps = self.weight[:, None, centre - reach : centre + reach + 1, None]
        # On a CPU those kernels need a row for every tap, so a short input brings its own zeros.
        margin = reach * (x.is_cpu and n_rows <= 2 * reach)
        before, tail = margin * self.dilation, -n_times % self.dilation
        padded = F.pad(x, (0, 0, before, before + tail)) if before + tail else x
        image = padded.reshape(batch, -1, self.dilation, width).permute(0, 3, 1, 2)
        y = F.conv2d(image, taps, self.bias, padding=(reach - margin, 0), groups=width)
        y = y.permute(0, 2, 3, 1).reshape(batch, -1, width)
        return y[:, :n_times] if tail else y


class Dropout(nn.Dropout):
    """``nn.Dropout`` with cheaper random numbers on a CPU, where they dominate its cost.

    torch's generator seeds a faster one, each of whose draws decides four values.
    The rate is thereby rounded to a multiple of 2⁻¹⁶.
    """

    def forward(self, x: Tensor) -> Tensor:
        """Zero a random share ``p`` of ``x`` and rescale the rest, in training only."""
        if not (self.training and 0 < self.p < 1 and x.is_cpu) or torch.compiler.is_compiling():
            return super().forward(x)
        words = np.random.SFC64(int(torch.randint(2**62, ()))).random_raw(-(-x.numel() // 4))
        draws = torch.from_numpy(words.view(np.int16))[: x.numel()].view(x.shape)
        keep = torch.ge(draws, round(self.p * 2**16) - 2**15, out=torch.empty_like(x))
        return x * keep.mul_(1 / (1 - self.p))


def pool_time(x: Tensor, size: int) -> Tensor:
    """Average ``(batch, n_times, width)`` in bins of ``size`` samples; the last may be partial."""
    if x.shape[1] % size == 0:
        return x.unflatten(1, (-1, size)).sum(2) / size
    image = x.transpose(1, 2).unsqueeze(-1)  # a channels-last view, so nothing is copied
    return F.avg_pool2d(image, (size, 1), ceil_mode=True).squeeze(-1).transpose(1, 2)


class PooledAttention(nn.Module):
    """Multi-head attention from every time step to keys and values averaged over ``pool`` steps.

    ``n_heads`` must divide ``width``. ``dropout`` is on the attention weights; above zero, a CPU
    cannot use its fused kernel.
    """

    def __init__(self, width: int, n_heads: int, pool: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.n_heads, self.pool, self.dropout = n_heads, pool, dropout
        self.query = Pointwise(width, width)
        self.key_value = Pointwise(width, 2 * width)
        self.output = Pointwise(width, width)
        # As nn.MultiheadAttention initialises: Xavier over the three stacked projections.
        bound = (6 / (4 * width)) ** 0.5
        for projection in (self.query, self.key_value):
            nn.init.uniform_(projection.weight, -bound, bound)
        for projection in (self.query, self.key_value, self.output):
            nn.init.zeros_(projection.bias)

    def forward(self, x: Tensor) -> Tensor:
        """Attend over ``(batch, n_times, width)``, returning the same shape."""
        query, key, value = (
            part.unflatten(-1, (self.n_heads, -1)).transpose(1, 2)
            for part in (self.query(x), *self.key_value(pool_time(x, self.pool)).chunk(2, -1))
        )
        dropout = self.dropout if self.training else 0.0
        if x.is_cpu and key.shape[2] <= _FEW_KEYS:
            # With a row per key, the softmax is vectorised along time.
            weights = (key * key.shape[-1] ** -0.5 @ query.mT).softmax(-2)
            attended = F.dropout(weights, dropout).mT @ value
        else:
            attended = F.scaled_dot_product_attention(query, key, value, dropout_p=dropout)
        return self.output(attended.transpose(1, 2).flatten(2))
