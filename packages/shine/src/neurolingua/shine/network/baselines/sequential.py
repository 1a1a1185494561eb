"""The transformer and the recurrent baseline."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from neurolingua.common.network.layers import TimeConv
from neurolingua.shine.network.blocks import ContextBlock, SensorAdapter
from neurolingua.shine.network.shine import Network


class HappyQuokka(Network):
    """Six of SHINE's context blocks, with a convolution in each MLP."""

    def __init__(self, n_chans: int, n_outputs: int = 11) -> None:
        super().__init__(n_chans, n_outputs)
        self.layers = nn.Sequential(
            SensorAdapter(n_chans, 64),
            *(ContextBlock(64, 0.1, attention_dropout=0.1, kernel_size=9) for _ in range(6)),
            nn.LayerNorm(64),
            nn.Linear(64, n_outputs),
        )

    def reconstruct(self, x: Tensor) -> Tensor:
        return self.layers(x)


class CnnLstm(Network):
    """Five spatio-temporal filters, each followed by an LSTM of its own."""

    def __init__(self, n_chans: int, n_outputs: int = 11) -> None:
        super().__init__(n_chans, n_outputs)
        self.filters = TimeConv(n_chans, 5, 16)
        self.lstms = nn.ModuleList(nn.LSTM(1, 8, batch_first=True) for _ in range(5))
        self.head = nn.Linear(5 * 8, n_outputs)

    def reconstruct(self, x: Tensor) -> Tensor:
        series = self.filters(F.pad(x, (0, 0, 0, 1))).split(1, -1)  # an even kernel loses a step
        states = [lstm(one)[0] for lstm, one in zip(self.lstms, series, strict=True)]
        return self.head(torch.cat(states, -1))
