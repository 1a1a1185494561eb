"""Continuing from a trained run, with new subjects beside its own."""

import logging
from dataclasses import replace
from typing import Any

import torch

from neurolingua.brain2text.decoding.decoder import Decoder, tuned_decoder
from neurolingua.brain2text.network.causal import CausalEncoder
from neurolingua.brain2text.network.encoder import Encoder
from neurolingua.brain2text.network.llm.decoder import Reader
from neurolingua.brain2text.settings import Architecture, Language
from neurolingua.brain2text.training.datamodule import Brain2TextDataModule
from neurolingua.common.decoding.finetuning import Earlier, absent_subjects
from neurolingua.common.storage.checkpoints import Checkpoint
from neurolingua.neurodata.errors import InputError

logger = logging.getLogger(__name__)

_SHAPING_THE_READER = ("name", "rank", "targets", "neuro_tokens")


def continued_decoder(
    origin: Checkpoint, shape: Architecture, data: Brain2TextDataModule
) -> Decoder:
    """Return the origin's encoder, with a layer for each subject of ``data``."""
    earlier = Decoder.from_checkpoint(origin)
    if earlier.alphabet != data.alphabet:
        raise InputError(f"The run's alphabet is {earlier.alphabet.letters}. Keep it.")
    n_subjects, kept = len(data.input_spec.subjects), None
    if becomes_causal(origin, shape):
        teacher = continued_teacher(origin, shape, n_subjects)
        own = teacher.settings["shape"] | {"kind": "causal", "lookahead": shape.lookahead}
        settings: dict[str, Any] = teacher.settings | {"shape": Architecture(**own)}
        (student := CausalEncoder(**settings)).take_weights(teacher.state_dict())
        encoder: Encoder = student
    else:
        encoder = with_more_subjects(earlier.encoder, shape, n_subjects)
        if "writer" in origin:
            absent = absent_subjects(data.input_spec.subjects, data.split)
            kept = Earlier.keep(origin, absent, tuned_decoder)
    longest = max(earlier.longest, *(sentence.duration for sentence in data.sentences("train")))
    return Decoder(encoder, data.input_spec, data.alphabet, longest, earlier=kept)


def becomes_causal(origin: Checkpoint, shape: Architecture) -> bool:
    """Return whether a causal encoder is to be made of a non-causal one."""
    return (origin["decoder"]["encoder"]["shape"]["kind"], shape.kind) == ("asynchronous", "causal")


def continued_teacher(origin: Checkpoint, shape: Architecture, n_subjects: int) -> Encoder:
    """Return the origin's non-causal encoder, frozen, for one of the causal ``shape``."""
    trained = Decoder.from_checkpoint(origin).encoder
    asked = replace(shape, kind="asynchronous", lookahead=trained.settings["shape"]["lookahead"])
    return with_more_subjects(trained, asked, n_subjects).requires_grad_(False).eval()


def continued_reader(origin: Checkpoint, settings: Language, decoder: Decoder) -> Reader:
    """Return the origin's reader or, if ``settings`` ask for another kind, a new one."""
    saved, earlier = origin["reader"], origin["hyper_parameters"]["llm"]
    if changed := [key for key in _SHAPING_THE_READER if earlier[key] != getattr(settings, key)]:
        logger.warning("The LLM's %s is new, so its stages start anew.", changed[0])
        return Reader(settings, decoder.encoder.width, decoder.alphabet)
    settings = replace(settings, rank=saved["settings"]["rank"])  # a soup's may be higher
    reader = Reader(settings, decoder.encoder.width, decoder.alphabet)
    reader.load(saved)
    return reader


def with_more_subjects(trained: Encoder, shape: Architecture, n_subjects: int) -> Encoder:
    """Copy an encoder, with the dropout of ``shape``. New subjects start as the generic one."""
    shape = Architecture(**trained.settings["shape"]).with_dropout_of(shape)
    settings: dict[str, Any] = trained.settings | {"n_subjects": n_subjects, "shape": shape}
    encoder, weights = type(trained)(**settings), trained.state_dict()
    for name, own in weights.items():
        if name.startswith("sensors.own_"):
            weights[name] = torch.cat([own, own.mean(0).expand(n_subjects - len(own), -1, -1)])
    encoder.load_state_dict(weights)
    return encoder
