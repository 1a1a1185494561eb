"""Brain2Qwerty v1: a class for each key press, whose time is given."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from neurolingua.brain2text.data.alphabet import BLANK
from neurolingua.brain2text.data.batches import Inputs
from neurolingua.brain2text.network.encoder import Encoded, Encoder
from neurolingua.brain2text.network.layers import split_heads

_BEFORE, _AFTER = 0.2, 0.3  # s around a press
_CLIP = 5.0
_N_HEADS = 2
_NEVER = -1e4  # a logit; minus infinity would make CTC's gradient NaN


class SynchronousEncoder(Encoder):
    """Convolutions over a window around each key, then a transformer (Lévy et al., 2025).

    Each key gives two frames: one that must be a character, and one that must be blank.
    CTC's loss is then the keys' cross-entropy, and its search picks one character per key.

    Examples
    --------
    >>> from neurolingua.brain2text import Architecture
    >>> encoder = SynchronousEncoder(6, 1, 28, 50, Architecture("synchronous", 8, 8, 1))
    >>> signal, presses = torch.randn(1, 99, 6), torch.tensor([[20.0, 50, 70]])
    >>> encoder(Inputs(signal, torch.tensor([99]), torch.tensor([0]), presses)).logits.shape
    torch.Size([1, 6, 28])
    """

    def build(self, n_classes: int) -> None:
        sfreq, dropout = self.sfreq, self.shape.attention_dropout
        self.n_before, self.n_after = max(1, round(_BEFORE * sfreq)), round(_AFTER * sfreq)
        self.blocks = self.conv_blocks(8, 3, bare_last=True)
        n_hidden = max(1, self.conv_width // 8)
        self.pooling = nn.Sequential(
            nn.Linear(self.conv_width, n_hidden), nn.Tanh(), nn.Linear(n_hidden, 1), nn.Softmax(1)
        )
        is_same = self.conv_width == self.width
        self.widening = nn.Identity() if is_same else nn.Linear(self.conv_width, self.width)
        self.context = nn.ModuleList(
            _TransformerLayer(self.width, dropout) for _ in range(self.n_layers)
        )
        self.norm, self.head = _ScaleNorm(), nn.Linear(self.width, n_classes - 1)

    def forward(self, inputs: Inputs) -> Encoded:
        is_key = ~inputs.times.isnan()
        sentences = torch.arange(is_key.shape[0], device=self.device)[:, None, None]
        offsets = torch.arange(-self.n_before, self.n_after, device=self.device)
        samples = torch.where(is_key, inputs.times, 0).round().long()[..., None] + offsets
        samples = samples.clamp(min=0).minimum(inputs.lengths[:, None, None] - 1)
        windows = inputs.signal[sentences, samples]
        baseline = windows[:, :, : self.n_before].mean(2, keepdim=True)
        windows = (windows - baseline).clamp(-_CLIP, _CLIP)

        # One long signal per sentence lets all of its keys share a product with its matrix.
        x = self.sensors(windows.flatten(1, 2), inputs.subjects).unflatten(1, windows.shape[1:3])
        # A CPU skips the padding. A GPU masks it, since finding the keys would wait for it.
        rows = is_key.flatten() if x.is_cpu else slice(None)
        x, weights = x.flatten(0, 1)[rows], is_key.flatten()[rows][:, None].to(x)
        for block in self.blocks:
            x = block(x, weights[:, None].expand(-1, x.shape[1], 1))
        keys = self.widening((x * self.pooling(x)).sum(dim=1)) * weights

        x = keys.new_zeros(is_key.numel(), self.width)
        x[rows] = keys
        x = x.view(is_key.shape[0], -1, self.width)
        for layer in self.context:
            x = layer(x, is_key)
        characters = F.pad(self.head(self.norm(x)).float(), (1, 0), value=_NEVER)
        blanks = torch.full_like(characters, _NEVER)
        blanks[..., BLANK] = 0
        logits = torch.stack([characters, blanks], dim=2).flatten(1, 2)
        return Encoded(logits, 2 * is_key.sum(dim=1), x.repeat_interleave(2, dim=1))


class _ScaleNorm(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gain = nn.Parameter(torch.ones(()))

    def forward(self, x: Tensor) -> Tensor:
        # Padding has length 0, and so has the default floor in float16.
        return F.normalize(x, dim=-1, eps=1e-4) * (self.gain * x.shape[-1] ** 0.5)


class _TransformerLayer(nn.Module):
    """Attention with rotary positions and a bias against distance (ALiBi), then a feed-forward."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.dropout = dropout
        self.query_key_value = nn.Sequential(_ScaleNorm(), nn.Linear(width, 3 * width, bias=False))
        self.attended = nn.Linear(width, width, bias=False)
        self.feed_forward = nn.Sequential(
            _ScaleNorm(), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )
        self.skip_gains = nn.Parameter(torch.ones(2, width))

    def forward(self, x: Tensor, is_key: Tensor) -> Tensor:
        query, key, value = split_heads(self.query_key_value(x), _N_HEADS)
        places = torch.arange(x.shape[1], device=x.device)
        slopes = 2 ** (-8 * torch.arange(1, _N_HEADS + 1, device=x.device) / _N_HEADS)
        bias = -slopes[:, None, None] * (places - places[:, None]).abs()
        attention = F.scaled_dot_product_attention(
            _rotate(query, places),
            _rotate(key, places),
            value,
            attn_mask=torch.where(is_key[:, None, None], bias, -math.inf).to(value),
            dropout_p=self.dropout * self.training,
        )
        x = x * self.skip_gains[0] + self.attended(attention.transpose(1, 2).flatten(2))
        return x * self.skip_gains[1] + self.feed_forward(x)


def _rotate(x: Tensor, places: Tensor) -> Tensor:
    """Turn pairs of features, in the first half of each head, by angles that grow with place."""
    n_pairs = x.shape[-1] // 4
    angles = places[:, None] / 10_000 ** (torch.arange(n_pairs, device=x.device) / n_pairs)
    cos, sin = angles.cos().to(x), angles.sin().to(x)
    a, b, rest = x[..., :n_pairs], x[..., n_pairs : 2 * n_pairs], x[..., 2 * n_pairs :]
    return torch.cat([a * cos - b * sin, a * sin + b * cos, rest], dim=-1)
