"""Building the networks for a data set, and checking that they can learn from it."""

import itertools
import logging
from dataclasses import replace

import numpy as np
import torch
from torch import nn

from neurolingua.brain2text.data.phones import Phones
from neurolingua.brain2text.decoding.decoder import ENCODERS, Decoder
from neurolingua.brain2text.network.causal import CausalEncoder
from neurolingua.brain2text.network.encoder import PHONE_FRAME_RATE, AsynchronousEncoder, Encoder
from neurolingua.brain2text.network.llm.decoder import LlmDecoder
from neurolingua.brain2text.network.loss import frames_needed
from neurolingua.brain2text.network.sensors import MergingLayer, SubjectLayer
from neurolingua.brain2text.settings import Architecture, Language
from neurolingua.brain2text.training.datamodule import Brain2TextDataModule
from neurolingua.common.storage.checkpoints import Checkpoint
from neurolingua.neurodata.errors import InputError, name_some
from neurolingua.neurodata.io.omissions import leave_out, share
from neurolingua.neurodata.recordings.recording import PARTS
from neurolingua.neurodata.recordings.windows import evenly_spaced

logger = logging.getLogger(__name__)

_N_WHITENED = 100  # sentences from which the channels' covariance is measured
_PRIOR_SHARE = 0.7  # of the phones' log-frequency that the encoder's output lacks
_LLM_SHAPE = ("name", "rank", "targets", "neuro_tokens")


def new_decoder(shape: Architecture, data: Brain2TextDataModule) -> Decoder:
    """Build an encoder sized to the training data, and fit its input layer's fixed part."""
    train, input_spec = data.sentences("train"), data.input_spec
    known = (s.recording.positions for s in train if s.recording.positions is not None)
    positions = next((p for p in known if np.isfinite(p).all()), None)
    shape = shape.sized(hours=sum(sentence.duration for sentence in train) / 3600)
    if isinstance(data.alphabet, Phones):
        shape = replace(shape, frame_rate=shape.frame_rate or PHONE_FRAME_RATE)
    sizes = input_spec.n_chans, len(input_spec.subjects), data.alphabet.n_classes
    encoder = ENCODERS[shape.kind](*sizes, data.sfreq, shape, positions is not None)
    if isinstance(encoder.sensors, SubjectLayer):
        sample = evenly_spaced(data.examples("train"), _N_WHITENED)
        total = sum(np.atleast_2d(np.cov(example.signal.read(), ddof=0)) for example in sample)
        encoder.sensors.whiten(torch.as_tensor(total) / len(sample))
    elif isinstance(encoder.sensors, MergingLayer) and positions is not None:
        encoder.sensors.place(positions)
    else:
        logger.info("The channels have no positions, so the merger knows them by their order.")
    longest = max(sentence.duration for sentence in train)
    return Decoder(encoder, input_spec, data.alphabet, longest, scales=data.scales)


def new_timing_head(decoder: Decoder, pretrained: Checkpoint | None) -> nn.Linear | None:
    """Build the layer that predicts each frame's character in training, if frames are timed."""
    if decoder.needs_presses or isinstance(decoder.alphabet, Phones):
        return None
    head = nn.Linear(decoder.network.width, decoder.alphabet.n_classes)
    if pretrained and "timing.bias" in (weights := pretrained["state_dict"]):
        head.load_state_dict({key: weights[f"timing.{key}"] for key in ("weight", "bias")})
    return head


def log_prior(data: Brain2TextDataModule) -> torch.Tensor:
    """Return what `phone_loss` adds to each label's logit: 0 for the blank and an average label."""
    labels = data.alphabet.targets("".join(s.typed for s in data.sentences("train")))
    logs = np.log1p(np.bincount(labels, minlength=data.alphabet.n_classes))
    return torch.tensor(_PRIOR_SHARE * np.r_[0, logs[1:] - logs[labels].mean()]).float()


def new_llm_decoder(
    settings: Language, decoder: Decoder, pretrained: Checkpoint | None
) -> LlmDecoder:
    """Load the LLM, with the pretrained adapter and word tokenizer if they suit ``settings``."""
    width, alphabet = decoder.network.width, decoder.alphabet
    if not (pretrained and (saved := pretrained["reader"])):
        return LlmDecoder(settings, width, alphabet)
    earlier = pretrained["hyper_parameters"]["llm"]
    if changed := [key for key in _LLM_SHAPE if earlier[key] != getattr(settings, key)]:
        logger.warning("The LLM's %s is new, so its stages start anew.", changed[0])
        return LlmDecoder(settings, width, alphabet)
    rank = saved["settings"]["rank"]  # averaging adapters may have raised it
    llm_decoder = LlmDecoder(replace(settings, rank=rank), width, alphabet)
    llm_decoder.load(saved)
    return llm_decoder


def check_data(decoder: Decoder, data: Brain2TextDataModule) -> None:
    """Refuse data that the encoder cannot read."""
    if isinstance(decoder.network, CausalEncoder) != data.preprocessing.causal:
        raise InputError(
            "encoder.kind causal and preprocessing.causal go together. Set both, or neither."
        )
    decoder.input_spec.check_same_input(data.input_spec)
    if decoder.alphabet != data.alphabet:
        raise InputError("The data's alphabet, units or phones are not the model's. Match them.")
    if decoder.needs_presses and isinstance(data.alphabet, Phones):
        raise InputError("The synchronous model reads keys, not phonemes. Use the default model.")
    sentences = (sentence for part in PARTS for sentence in data.sentences(part))
    if decoder.needs_presses and (untimed := [str(s) for s in sentences if not s.has_keys]):
        raise InputError(
            f"The synchronous model needs key events, which {name_some(untimed, 2)} lack. "
            "Add them, or use the default model."
        )


def check_targets(encoder: Encoder, data: Brain2TextDataModule) -> None:
    """Report the sentences that ``encoder`` cannot learn, or refuse them if they are most."""
    if not isinstance(encoder, AsynchronousEncoder):
        return
    train = data.sentences("train")
    n_frames = encoder.n_frames(torch.tensor([sentence.n_times for sentence in train]))
    targets = (torch.from_numpy(data.alphabet.targets(sentence.typed)) for sentence in train)
    is_short = n_frames < torch.tensor([int(frames_needed(labels)) for labels in targets])
    if short := list(itertools.compress(train, is_short)):
        cause = (
            f"{share(len(short), len(train), 'training sentences')} have more characters than "
            f"frames, such as {short[0]}"
        )
        if 2 * len(short) > len(train):
            raise InputError(f"{cause}. Check that durations are in seconds.")
        with data.recording_omissions():
            leave_out(f"{cause}.")
