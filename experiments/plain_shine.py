"""SHINE written the plain way, as the paper specifies it: channels first, stock layers.

It is the baseline for the speed benchmark, and the tests' oracle for the tuned network.
"""

import sys
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

WIDTH = 96


class ChannelNorm(nn.LayerNorm):
    """LayerNorm over the channels of ``(batch, channels, n_times)``."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.transpose(1, 2)).transpose(1, 2)


class DilatedBlock(nn.Module):
    """A gated depthwise convolution and an MLP."""

    def __init__(self, dilation: int) -> None:
        super().__init__()
        self.depthwise = nn.Conv1d(
            WIDTH, 2 * WIDTH, 9, padding=4 * dilation, dilation=dilation, groups=WIDTH
        )
        self.expand = nn.Conv1d(WIDTH, 2 * WIDTH, 1)
        self.project = nn.Conv1d(2 * WIDTH, WIDTH, 1)
        self.norm = ChannelNorm(WIDTH)

    def forward(self, h: Tensor) -> Tensor:
        value, gate = self.depthwise(h).chunk(2, dim=1)
        gated = value.tanh() * gate.sigmoid()
        return self.norm(h + 0.5 * self.project(F.gelu(self.expand(gated))))


class ContextBlock(nn.Module):
    """Attention to pooled keys and values, and an MLP."""

    def __init__(self, dropout: float = 0.1) -> None:
        super().__init__()
        self.position = nn.Conv1d(WIDTH, WIDTH, 31, padding=15, groups=WIDTH, bias=False)
        self.attention_norm = nn.LayerNorm(WIDTH)
        self.attention = nn.MultiheadAttention(WIDTH, 4, dropout, batch_first=True)
        self.mlp_norm = nn.LayerNorm(WIDTH)
        self.expand = nn.Linear(WIDTH, 4 * WIDTH)
        self.project = nn.Linear(4 * WIDTH, WIDTH)
        self.dropout = nn.Dropout(dropout)

    def forward(self, h: Tensor) -> Tensor:
        h = (h + 0.2 * self.position(h)).transpose(1, 2)
        query = self.attention_norm(h)
        pooled = F.avg_pool1d(query.transpose(1, 2), 8, ceil_mode=True).transpose(1, 2)
        h = h + self.dropout(self.attention(query, pooled, pooled, need_weights=False)[0])
        hidden = self.dropout(F.gelu(self.expand(self.mlp_norm(h))))
        return (h + self.dropout(self.project(hidden))).transpose(1, 2)


class PlainShine(nn.Module):
    """Maps ``(batch, n_chans, n_times)`` to the fused, local and context predictions."""

    def __init__(self, n_chans: int, n_outputs: int = 11) -> None:
        super().__init__()
        self.adapter = nn.ModuleDict(
            {
                "linear": nn.Conv1d(n_chans, WIDTH, 1, bias=False),
                "expand": nn.Conv1d(n_chans, 2 * WIDTH, 1, bias=False),
                "project": nn.Conv1d(2 * WIDTH, WIDTH, 1, bias=False),
                "norm": ChannelNorm(WIDTH),
            }
        )
        self.blocks = nn.ModuleList(DilatedBlock(2**i) for i in range(8))
        self.hierarchy = nn.Conv1d(5 * WIDTH, WIDTH, 1)
        self.hierarchy_norm = ChannelNorm(WIDTH)
        self.context = nn.Sequential(ContextBlock(), ContextBlock())
        self.local_head = nn.Conv1d(WIDTH, n_outputs, 1)
        self.context_head = nn.Conv1d(WIDTH, n_outputs, 1)
        self.fusion = nn.Conv1d(2 * WIDTH, n_outputs, 1)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        linear, expand, project, norm = self.adapter.values()
        h = norm((linear(x) + project(F.gelu(expand(x)))) / 2**0.5)
        kept = [h]
        for number, block in enumerate(self.blocks, start=1):
            h = block(h)
            if number % 2 == 0:
                kept.append(h)
        h_local = F.gelu(self.hierarchy_norm(self.hierarchy(torch.cat(kept, dim=1))))
        h_context = self.context(h_local)
        local, context = self.local_head(h_local), self.context_head(h_context)
        gate = self.fusion(torch.cat([h_local, h_context], dim=1)).sigmoid()
        return (1 - gate) * local + gate * context, local, context


def plain_loss(outputs: tuple[Tensor, Tensor, Tensor], target: Tensor) -> Tensor:
    """Return the paper's loss, for an envelope with Mel bands."""

    def one_loss(prediction: Tensor) -> Tensor:
        x, y = (series - series.mean(-1, keepdim=True) for series in (prediction, target))
        norm_x, norm_y = (series.square().sum(-1).clamp(min=1e-6).sqrt() for series in (x, y))
        r = (x * y).sum(-1) / (norm_x * norm_y)
        return (1 - r[:, 0].mean()) + (1 - r[:, 1:].mean())

    fused, local, context = map(one_loss, outputs)
    return fused + 0.2 * (local + context) / 2


def to_tuned(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Rearrange this network's weights, or their gradients, into the tuned network's."""
    # The tuned network has every feature's first filter, and then every feature's second.
    order = torch.cat([torch.arange(0, WIDTH, 2), torch.arange(1, WIDTH, 2)])
    tuned = {}
    for name, tensor in tensors.items():
        tensor = tensor.squeeze(1, 2) if tensor.ndim == 3 else tensor
        if "depthwise" in name:
            for part, half in zip(("value", "gate"), tensor.chunk(2), strict=True):
                tuned[name.replace("depthwise", part)] = half[order]
        elif "in_proj_" in name:
            tuned[name.replace("in_proj_", "query.")] = tensor[:WIDTH]
            tuned[name.replace("in_proj_", "key_value.")] = tensor[WIDTH:]
        elif name.startswith("blocks") and name.endswith("expand.weight"):
            tuned[name] = tensor[:, order]
        else:
            tuned[name.replace("out_proj", "output")] = tensor
    return tuned


@torch.inference_mode()
def decode(file: str | Path, network: PlainShine | None = None) -> np.ndarray:
    """Decode a FIF file as a lab's script would, with random weights, in the paper's windows."""
    import mne

    with mne.use_log_level("error"):
        signal = mne.io.read_raw_fif(file, preload=True).resample(64).get_data()
    signal = (signal - signal.mean(1, keepdims=True)) / signal.std(1, keepdims=True)
    network = network or PlainShine(len(signal)).eval()
    windows = torch.tensor(signal).float().split(1920, 1)
    return np.hstack([network(window[None])[0][0] for window in windows])


if __name__ == "__main__":
    *files, out = map(Path, sys.argv[1:])  # for several files of 64 channels, a folder
    model = PlainShine(64).eval()
    for file in files:
        np.save(out / f"{file.stem}.npy" if len(files) > 1 else out, decode(file, model))
