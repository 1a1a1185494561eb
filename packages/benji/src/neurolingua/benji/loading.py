"""``benji.load``."""

from pathlib import Path
from typing import Any

import torch

from neurolingua.benji.decoding.decoder import from_checkpoint
from neurolingua.common.storage.checkpoints import read_checkpoint


def load(
    run: str | Path, vectors: str | Path | None = None, device: str | torch.device = "cpu"
) -> Any:
    """Return the decoder of a run folder or a checkpoint file, with any further ``vectors``."""
    checkpoint = read_checkpoint(run, "benji")
    return from_checkpoint(checkpoint, run, vectors).to(device)
