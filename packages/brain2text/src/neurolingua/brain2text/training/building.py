"""Making a new encoder for a data set, and checking that it can learn from it."""

import logging

import numpy as np
import torch

from neurolingua.brain2text.data.batches import spread_out
from neurolingua.brain2text.decoding.decoder import ENCODERS, Decoder
from neurolingua.brain2text.network.encoder import AsynchronousEncoder
from neurolingua.brain2text.network.loss import frames_needed
from neurolingua.brain2text.network.sensors import MergingLayer, SubjectLayer
from neurolingua.brain2text.settings import Architecture
from neurolingua.brain2text.training.datamodule import Brain2TextDataModule
from neurolingua.neurodata.errors import InputError, name_some
from neurolingua.neurodata.io.omissions import leave_out, share
from neurolingua.neurodata.recordings.recording import PARTS

logger = logging.getLogger(__name__)

_N_WHITENED = 100  # sentences from which the channels' covariance is measured


def new_decoder(shape: Architecture, data: Brain2TextDataModule) -> Decoder:
    """Build an encoder sized to the training data, and fit its input layer's fixed part."""
    train, input_spec = data.sentences("train"), data.input_spec
    known = (s.recording.positions for s in train if s.recording.positions is not None)
    positions = next((p for p in known if np.isfinite(p).all()), None)
    shape = shape.sized(hours=sum(sentence.duration for sentence in train) / 3600)
    sizes = input_spec.n_chans, len(input_spec.subjects), data.alphabet.n_classes
    encoder = ENCODERS[shape.kind](*sizes, data.sfreq, shape, positions is not None)
    if isinstance(encoder.sensors, SubjectLayer):
        sample = spread_out(data.examples("train"), _N_WHITENED)
        total = sum(np.atleast_2d(np.cov(example.signal.read(), ddof=0)) for example in sample)
        encoder.sensors.whiten(torch.as_tensor(total) / len(sample))
    elif isinstance(encoder.sensors, MergingLayer) and positions is not None:
        encoder.sensors.place(positions)
    else:
        logger.info("The channels have no positions, so the merger knows them by their order.")
    return Decoder(encoder, input_spec, data.alphabet, max(sentence.duration for sentence in train))


def check_keys(data: Brain2TextDataModule) -> None:
    """Refuse data that the synchronous encoder cannot read."""
    if untimed := [str(s) for part in PARTS for s in data.sentences(part) if not s.has_keys]:
        raise InputError(
            f"The synchronous model needs key events, which {name_some(untimed, 2)} lack. "
            "Add them, or use the default model."
        )


def check_targets(encoder: AsynchronousEncoder, data: Brain2TextDataModule) -> None:
    """Report the sentences that ``encoder`` cannot learn, or refuse them if they are most."""
    train = data.sentences("train")
    n_frames = encoder.n_frames(torch.tensor([sentence.n_times for sentence in train]))
    needed = [int(frames_needed(torch.from_numpy(data.alphabet.encode(s.typed)))) for s in train]
    if short := [
        str(s) for s, has, needs in zip(train, n_frames, needed, strict=True) if has < needs
    ]:
        cause = (
            f"{share(len(short), len(train), 'training sentences')} have more characters than "
            f"frames, such as {short[0]}"
        )
        if 2 * len(short) > len(train):
            raise InputError(f"{cause}. Check that durations are in seconds.")
        with data.recording_omissions():
            leave_out(f"{cause}.")
