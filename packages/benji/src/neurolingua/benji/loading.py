"""``benji.load``."""

from pathlib import Path
from typing import Any

import torch

from neurolingua.benji.decoding.decoder import from_checkpoint
from neurolingua.benji.stories.decoder import StoryDecoder
from neurolingua.benji.stories.model import KEY
from neurolingua.common.storage.checkpoints import read_checkpoint


def load(
    run: str | Path, vectors: str | Path | None = None, device: str | torch.device = "cpu"
) -> Any:
    """Return the decoder of a run folder or a checkpoint file, with any further ``vectors``.

    It is a `Decoder` or, for continuous language, a `StoryDecoder`.
    """
    checkpoint = read_checkpoint(run, "benji")
    if KEY in checkpoint:
        return StoryDecoder.from_checkpoint(checkpoint, vectors).to(device)
    return from_checkpoint(checkpoint, run, vectors).to(device)
