"""The SHINE network (Xu et al. 2026, arXiv 2602.23960), and the base class of all networks.

Inside, every tensor is time-major: ``(batch, n_times, width)``.
"""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from neurolingua.common.network.layers import Pointwise
from neurolingua.neurodata.errors import InputError, check_choice
from neurolingua.shine.network.blocks import ContextBlock, DilatedBlock, SensorAdapter

Ablation = Literal[
    "single_projection", "no_gate", "no_hierarchy", "no_context", "fixed_fusion", "guidance"
]

N_BANDS = 10  # the Mel bands that are computed from audio
N_DILATED_BLOCKS = 8
N_CONTEXT_BLOCKS = 2


class Reconstruction(NamedTuple):
    """A network's output and any heads that it blends, each ``(batch, n_outputs, n_times)``."""

    fused: Tensor
    local: Tensor | None = None
    context: Tensor | None = None


class Network(nn.Module):
    """Maps ``(batch, n_chans, n_times)`` to a `Reconstruction`, for any ``n_times``.

    Subclasses pass on all of their arguments, from which a checkpoint rebuilds them, and
    implement `reconstruct`.
    """

    def __init__(self, n_chans: int, n_outputs: int, **settings: Any) -> None:
        super().__init__()
        self.n_outputs = n_outputs
        self.settings = {"n_chans": n_chans, "n_outputs": n_outputs, **settings}

    def forward(self, signal: Tensor) -> Reconstruction:
        """Reconstruct the targets from ``signal``, ``(batch, n_chans, n_times)``."""
        outputs = self.reconstruct(signal.mT.contiguous())
        outputs = outputs if isinstance(outputs, list) else [outputs]
        return Reconstruction(*(output.mT for output in outputs))

    def reconstruct(self, x: Tensor) -> Tensor | list[Tensor]:
        """Map time-major ``x`` to the time-major output, or to it and the heads' outputs."""
        raise NotImplementedError


class NoNetwork(Network):
    """Stands in a decoder that is the linear path alone, and is never applied."""

    def __init__(self, n_chans: int, n_outputs: int) -> None:
        super().__init__(n_chans, n_outputs)
        self.empty = nn.Parameter(torch.empty(0))  # gives it a device, and a state to store


class Guidance(nn.Module):
    """Add a gated copy of the predicted envelope to the Mel bands."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.gate = nn.Linear(width + 1, N_BANDS)
        self.gains = nn.Parameter(0.02 * torch.randn(N_BANDS))

    def forward(self, y: Tensor, h: Tensor) -> Tensor:
        envelope = y[..., :1]
        bands = 0.15 * self.gate(torch.cat([h, envelope], -1)).sigmoid() * self.gains * envelope
        return y + F.pad(bands, (1, y.shape[-1] - 1 - N_BANDS))


class Shine(Network):
    """Reconstruct speech features from EEG or MEG, sample by sample.

    A sensor adapter feeds eight dilated blocks. Every second block's output joins the
    adapter's in a local representation, which two attention blocks put in context. Each
    of the two has a head, and a gate blends the heads per target and time step. With the
    defaults there are ``612_993 + 288 * n_chans`` parameters.

    Parameters
    ----------
    n_chans : int
        Number of sensors.
    n_outputs : int
        Number of targets: 1 for the envelope, 11 with the Mel bands.
    width : int
        Number of features, a multiple of 4.
    dropout : float
        Dropout in the context blocks.
    attention_dropout : float
        Dropout on the attention weights; 0.1 in the paper.
    ablations : sequence of str
        The paper's changes: ``single_projection`` (a linear adapter), ``no_gate`` (in the
        dilated blocks), ``no_hierarchy`` (only the last block is used), ``no_context``,
        ``fixed_fusion`` (the heads are averaged) and ``guidance`` (see `Guidance`).

    Examples
    --------
    >>> Shine(n_chans=4, width=8)(torch.zeros(2, 4, 128)).fused.shape
    torch.Size([2, 11, 128])
    """

    def __init__(
        self,
        n_chans: int,
        n_outputs: int = 11,
        width: int = 96,
        dropout: float = 0.1,
        attention_dropout: float = 0.0,
        ablations: Sequence[Ablation] = (),
    ) -> None:
        shape = {"width": width, "dropout": dropout, "attention_dropout": attention_dropout}
        super().__init__(n_chans, n_outputs, **shape, ablations=list(ablations))
        for ablation in ablations:
            check_choice("ablations", ablation, Ablation)
        if "guidance" in ablations and n_outputs not in (1 + N_BANDS, 2 + N_BANDS):
            raise InputError("The ablation guidance acts on 10 Mel bands, which the targets lack.")
        self.adapter = (
            nn.Sequential(nn.Linear(n_chans, width, bias=False), nn.LayerNorm(width))
            if "single_projection" in ablations
            else SensorAdapter(n_chans, width)
        )
        self.blocks = nn.ModuleList(
            DilatedBlock(width, 2**i, "no_gate" not in ablations) for i in range(N_DILATED_BLOCKS)
        )
        first = N_DILATED_BLOCKS if "no_hierarchy" in ablations else 0
        self.depths = range(first, N_DILATED_BLOCKS + 1, 2)
        self.hierarchy = Pointwise(len(self.depths) * width, width)
        self.hierarchy_norm = nn.LayerNorm(width)
        n_context = N_CONTEXT_BLOCKS * ("no_context" not in ablations)
        self.context = nn.Sequential(
            *(ContextBlock(width, dropout, attention_dropout) for _ in range(n_context))
        )
        self.local_head = nn.Linear(width, n_outputs)
        self.context_head = nn.Linear(width, n_outputs) if n_context else None
        has_fusion = n_context and "fixed_fusion" not in ablations
        self.fusion = nn.Linear(2 * width, n_outputs) if has_fusion else None
        self.guidance = Guidance(width) if "guidance" in ablations else None

    def reconstruct(self, x: Tensor) -> list[Tensor]:
        states = [self.adapter(x)]
        for block in self.blocks:
            states.append(block(states[-1]))
        joined = torch.cat([states[depth] for depth in self.depths], -1)
        h = h_local = F.gelu(self.hierarchy_norm(self.hierarchy(joined)))
        heads = [fused := self.local_head(h_local)]
        if self.context_head:
            h = self.context(h_local)
            heads.append(self.context_head(h))
            gate = self.fusion(torch.cat([h_local, h], -1)).sigmoid() if self.fusion else 0.5
            fused = heads[0].lerp(heads[1], gate)
        return [self.guidance(fused, h) if self.guidance else fused, *heads]
