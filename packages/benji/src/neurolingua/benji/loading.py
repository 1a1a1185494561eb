"""``benji.load``."""

import logging
from pathlib import Path
from typing import Any

import torch

from neurolingua.benji.decoding.decoder import Decoder
from neurolingua.benji.decoding.experts import NETWORK
from neurolingua.benji.decoding.model import Model
from neurolingua.benji.stories.decoder import StoryDecoder
from neurolingua.benji.stories.model import KEY, StoryModel
from neurolingua.common.storage.checkpoints import read_checkpoint
from neurolingua.neurodata.errors import InputError

logger = logging.getLogger(__name__)


def load(
    run: str | Path, vectors: str | Path | None = None, device: str | torch.device = "cpu"
) -> Any:
    """Return the decoder of a run folder or a checkpoint file, with any further ``vectors``.

    It is a `Decoder` or, for continuous language, a `StoryDecoder`.
    """
    checkpoint = read_checkpoint(run, "benji")
    if KEY in checkpoint:
        stories = StoryModel.from_checkpoint(checkpoint)
        return StoryDecoder(stories.with_vectors([vectors] if vectors else [])).to(device)
    model = Model.from_checkpoint(checkpoint)
    if model.decoding_weights.keys() != model.transforms.keys():
        logger.warning("%s is from before training ended, so it is not calibrated.", run)
        weights = {NETWORK: 1 / model.network.temperature.item()}
        model.decoding_weights = dict.fromkeys(model.transforms, weights) | model.decoding_weights
    if vectors is not None and model.lexicon.encoder:
        raise InputError(f"The run takes its vectors from {model.lexicon.encoder}. Leave them out.")
    model.lexicon = model.lexicon.covering([], vectors)
    return Decoder(model).to(device)
