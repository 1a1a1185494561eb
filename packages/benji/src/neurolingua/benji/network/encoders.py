"""Stage 1: encoders that take trials, and a projector that takes words, to one shared space."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from neurolingua.benji.data.layouts import FMRI

KERNELS = (0.2, 0.4, 0.6)  # s; the longest resolves the slowest rhythms
N_FILTERS, DEPTH = 8, 2  # temporal filters per kernel, and spatial filters for each of them
POOLED_SFREQ = 64.0  # Hz


class Shape(TypedDict):
    """What one encoder takes. In fMRI the channels are principal components."""

    n_chans: int
    n_times: int
    sfreq: float
    n_subjects: int


class SubjectLinear(nn.Module):
    """A linear map over channels that all subjects share, plus each one's own correction.

    Subject 0 is the generic one, and has none. Corrections start at zero.
    """

    def __init__(self, n_in: int, n_out: int, n_subjects: int) -> None:
        super().__init__()
        self.shared = nn.Parameter(torch.empty(n_out, n_in).uniform_(-(n_in**-0.5), n_in**-0.5))
        self.own = nn.Parameter(torch.zeros(n_subjects, n_out, n_in))

    def forward(self, x: Tensor, subjects: Tensor) -> Tensor:
        """Map ``(batch, n_in, n_times)`` to ``(batch, n_out, n_times)``."""
        if not len(self.own):
            return self.shared @ x
        weights = self.shared + F.pad(self.own, (0, 0, 0, 0, 1, 0))
        if x.shape[2] > 1:
            return weights[subjects] @ x
        # For one sample a trial, applying every subject's map is cheaper than copying maps.
        rows = torch.arange(len(x), device=x.device)
        return torch.einsum("soi,bi->bso", weights, x[..., 0])[rows, subjects, :, None]


class TemporalFilters(nn.Module):
    """EEGNet's temporal filters, applied after the sensors are mixed.

    EEGNet filters every sensor in time and then mixes sensors. Both steps are linear, so this
    order gives the same result while filtering `DEPTH` series per filter, not hundreds.
    """

    def __init__(self, lengths: Sequence[int]) -> None:
        super().__init__()
        self.taps = nn.ParameterList(
            torch.empty(N_FILTERS, n).uniform_(-(n**-0.5), n**-0.5) for n in lengths
        )
        self.length = max(lengths)

    def forward(self, x: Tensor) -> Tensor:
        """Correlate ``(batch, n_kernels * N_FILTERS * DEPTH, n_times)``, keeping the length."""
        n_times, centre = x.shape[2], (self.length - 1) // 2
        rows = []
        for taps in self.taps:
            before = centre - (taps.shape[1] - 1) // 2
            rows.append(F.pad(taps, (before, self.length - before - taps.shape[1])))
        kernels = torch.cat(rows).repeat_interleave(DEPTH, dim=0).flip(1)
        # Kernels nearly as long as the window are much cheaper in the frequency domain.
        size = 2 ** math.ceil(math.log2(n_times + self.length - 1))
        spectrum = torch.fft.rfft(x.float(), size) * torch.fft.rfft(kernels.float(), size)
        first = self.length - 1 - centre
        return torch.fft.irfft(spectrum, size)[..., first : first + n_times].to(x.dtype)


class EEGNet(nn.Module):
    """EEGNet (Lawhern et al. 2018) with kernels of several lengths, in seconds."""

    def __init__(
        self, shape: Shape, width: int, dropout: float, kernels: Sequence[float] = KERNELS
    ) -> None:
        super().__init__()
        n_maps = len(kernels) * N_FILTERS * DEPTH
        pool = max(1, round(shape["sfreq"] / POOLED_SFREQ))
        self.spatial = SubjectLinear(shape["n_chans"], n_maps, shape["n_subjects"])
        self.temporal = TemporalFilters([max(1, round(s * shape["sfreq"])) for s in kernels])
        self.rest = nn.Sequential(
            nn.BatchNorm1d(n_maps),  # which also does the work of EEGNet's first one
            nn.ELU(),
            nn.AvgPool1d(pool, ceil_mode=True),
            nn.Dropout(dropout),
            nn.Conv1d(n_maps, n_maps, 15, padding=7, groups=n_maps, bias=False),
            nn.Conv1d(n_maps, n_maps, 1, bias=False),
            nn.BatchNorm1d(n_maps),
            nn.ELU(),
            nn.AvgPool1d(8, ceil_mode=True),
            nn.Dropout(dropout),
            nn.Flatten(),
            nn.Linear(n_maps * math.ceil(shape["n_times"] / pool / 8), width),
            nn.LayerNorm(width),
        )

    def forward(self, x: Tensor, subjects: Tensor) -> Tensor:
        """Map ``(batch, n_chans, n_times)`` to ``(batch, width)``."""
        return self.rest(self.temporal(self.spatial(x, subjects)))


class VoxelEncoder(nn.Module):
    """An MLP over principal components, whose first layer is each subject's own."""

    def __init__(self, shape: Shape, width: int, dropout: float, hidden: Sequence[int]) -> None:
        super().__init__()
        self.spatial = SubjectLinear(shape["n_chans"], hidden[0], shape["n_subjects"])
        self.rest = nn.Sequential(
            nn.Flatten(), *mlp([*hidden, width], dropout), nn.LayerNorm(width)
        )

    def forward(self, x: Tensor, subjects: Tensor) -> Tensor:
        """Map ``(batch, n_components, 1)`` to ``(batch, width)``."""
        return self.rest(self.spatial(x, subjects))


def mlp(sizes: Sequence[int], dropout: float) -> list[nn.Module]:
    """Return the layers that follow a first linear one, which has ``sizes[0]`` outputs."""
    return [
        layer
        for n_in, n_out in itertools.pairwise(sizes)
        for layer in (nn.ReLU(), nn.Dropout(dropout), nn.Linear(n_in, n_out))
    ]


class Benji(nn.Module):
    """An encoder and an adversary per layout, and the projector that they share.

    Parameters
    ----------
    shapes : mapping of str to Shape
        The encoders, by name. That named ``fmri`` is an MLP, and the others are EEGNets.
    n_dims : int
        Length of the word vectors.
    width : int
        Size of the shared space.
    hidden : sequence of int
        Sizes of the MLP's hidden layers.
    dropout : float
    subject_layers : bool
        Whether each subject has an input layer of their own.

    Examples
    --------
    >>> shape = {"n_chans": 8, "n_times": 64, "sfreq": 64.0, "n_subjects": 2}
    >>> network = Benji({"eeg": shape}, n_dims=50)
    >>> trials = network("eeg", torch.randn(4, 8, 64), subjects=torch.tensor([0, 1, 2, 2]))
    >>> (trials @ network.project(torch.randn(10, 50)).T).shape  # cosines with 10 words
    torch.Size([4, 10])
    """

    def __init__(
        self,
        shapes: Mapping[str, Shape],
        n_dims: int,
        width: int = 64,
        hidden: Sequence[int] = (128,),
        dropout: float = 0.25,
        subject_layers: bool = True,
    ) -> None:
        super().__init__()
        self.settings: dict[str, Any] = {
            "shapes": dict(shapes),
            "n_dims": n_dims,
            "width": width,
            "hidden": list(hidden),
            "dropout": dropout,
            "subject_layers": subject_layers,
        }
        self.encoders, self.adversaries = nn.ModuleDict(), nn.ModuleDict()
        for name, shape in shapes.items():
            own: Shape = {**shape, "n_subjects": shape["n_subjects"] * subject_layers}
            if name == FMRI:
                self.encoders[name] = VoxelEncoder(own, width, dropout, hidden)
            else:
                self.encoders[name] = EEGNet(own, width, dropout)
            # Each data set has its own people: one adversary for all would learn the modality.
            self.adversaries[name] = nn.Sequential(
                nn.Linear(width, 128), *mlp([128, shape["n_subjects"]], 0.0)
            )
        self.projector = nn.Sequential(
            nn.Linear(n_dims, width), *mlp([width, width], 0.0), nn.LayerNorm(width)
        )
        self.log_temperature = nn.Parameter(torch.tensor(math.log(0.07)))

    @property
    def temperature(self) -> Tensor:
        """What the contrastive losses divide cosines by."""
        return self.log_temperature.exp().clamp(0.01, 100)

    def forward(self, name: str, x: Tensor, subjects: Tensor) -> Tensor:
        """Return unit vectors, ``(batch, width)``, for the trials of the layout ``name``."""
        return F.normalize(self.encoders[name](x, subjects).float(), dim=1)

    def project(self, vectors: Tensor) -> Tensor:
        """Return unit vectors, ``(n_words, width)``, for words' centred unit vectors."""
        return F.normalize(self.projector(vectors * vectors.shape[1] ** 0.5).float(), dim=1)


def take_weights(network: nn.Module, source: nn.Module) -> None:
    """Copy the weights that both have. Subject layers may have more rows, for new subjects."""
    own = network.state_dict()
    for name, weights in source.state_dict().items():
        if name in own:
            own[name][(slice(len(weights)),) if weights.ndim else ()] = weights
