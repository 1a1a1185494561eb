"""BENJI's MEG encoder against braindecode's EEGNet, with the same filters, on random tensors.

braindecode is no dependency of the project, since it ties the install to torchaudio. Keep it apart:

    pip install --no-deps --target PEER -r experiments/benji/braindecode.txt
    PYTHONPATH=PEER python -m experiments.benchmarks --only eegnet
"""

import importlib.util
import sys
from collections.abc import Callable
from unittest import mock

import torch
import torch.nn.functional as F
from torch import nn

from experiments.benchmarks.timing import print_row, race
from neurolingua.benji.network.encoders import DEPTH, KERNELS, N_FILTERS, EEGNet, Shape

BATCH, N_CHANS, N_TIMES, SFREQ, WIDTH = 32, 306, 180, 256.0, 64


def make_step(network: nn.Module, *extra: torch.Tensor) -> Callable[[], None]:
    """Return a function that does one forward pass, backward pass and update."""
    signal, target = torch.randn(BATCH, N_CHANS, N_TIMES), torch.randint(WIDTH, (BATCH,))
    optimizer = torch.optim.AdamW(network.parameters())

    def step() -> None:
        optimizer.zero_grad()
        F.cross_entropy(network(signal, *extra), target).backward()
        optimizer.step()

    return step


def run() -> None:
    """Race one kernel against one, and then all of BENJI's encoder against that same one."""
    if not importlib.util.find_spec("braindecode"):
        print_row("EEGNet step: skipped, as braindecode is not installed")
        return
    for name in ("torchaudio", "torchaudio.functional", "torchaudio.transforms"):
        sys.modules.setdefault(name, mock.MagicMock())  # only its other models use it
    from braindecode.models import EEGNet as Peer

    filters = {"F1": N_FILTERS, "D": DEPTH, "kernel_length": round(KERNELS[0] * SFREQ)}
    peer = Peer(N_CHANS, WIDTH, N_TIMES, depthwise_kernel_length=15, **filters)
    for work, kernels, n_subjects in (
        ("the same filters", KERNELS[:1], 0),
        ("ours with all three kernels and 8 subjects' layers", KERNELS, 8),
    ):
        shape = Shape(n_chans=N_CHANS, n_times=N_TIMES, sfreq=SFREQ, n_subjects=n_subjects)
        subjects = torch.randint(1 + n_subjects, (BATCH,))
        ours = make_step(EEGNet(shape, WIDTH, 0.25, kernels), subjects)
        size = f"{BATCH} x {N_CHANS} x {N_TIMES}"
        race(f"EEGNet step, {size}, {work}", "braindecode", make_step(peer), ours, 5)
