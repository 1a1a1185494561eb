"""The linear baseline: ridge regression from the signal around each frame to its character.

It reads half a second, and has no language model. Without times of keys or words, it learns from
the network's alignment. With phonemes, each word is written as the nearest-sounding training word.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from neurolingua.brain2text.data.alphabet import BLANK, Alphabet
from neurolingua.brain2text.data.examples import Example
from neurolingua.brain2text.decoding.decoder import Decoder
from neurolingua.brain2text.network.encoder import Encoded, frame_stride
from neurolingua.brain2text.network.loss import align, label_frames
from neurolingua.brain2text.training.datamodule import Brain2TextDataModule
from neurolingua.common.linear.baseline import MAX_LAG, Pairs, RidgeBaseline
from neurolingua.common.metrics import error_rates
from neurolingua.common.statistics import Doubles
from neurolingua.neurodata.recordings.recording import Part
from neurolingua.neurodata.recordings.signals import ArraySignal
from neurolingua.neurodata.recordings.windows import evenly_spaced

MAX_SENTENCES = {"train": 300, "val": 20}  # per subject; ridge gains little from more
_BLANK_BIASES = np.linspace(-1, 0, 21)


def fit_ridge(data: Brain2TextDataModule, decoder: Decoder) -> RidgeBaseline:
    """Fit ridge decoders, and lower the blank's score as far as suits validation data."""
    val = _by_subject(data, "val")
    pairs = [
        {subject: _pairs(examples, decoder, data.sfreq) for subject, examples in part.items()}
        for part in (_by_subject(data, "train"), val)
    ]
    baseline = RidgeBaseline.fit(pairs[0], pairs[1], data.sfreq / frame_stride(data.sfreq))
    baseline = replace(baseline, decoders={baseline.best: baseline.decoders[baseline.best]})
    scored = [(_scores(baseline, e, s, data.sfreq), e.text) for s in val for e in val[s]]

    def error(bias: float) -> float:
        guesses = [_spell(scores, data.alphabet, bias) for scores, _ in scored]
        return float(sum(error_rates(guesses, [text for _, text in scored], str)))

    shift = min(_BLANK_BIASES, key=error) * (np.arange(data.alphabet.n_classes) == BLANK)
    shifted = [replace(r, bias=r.bias + shift) for r in baseline.decoders[baseline.best]]
    return replace(baseline, decoders={baseline.best: shifted})


def ridge_texts(baseline: RidgeBaseline, data: Brain2TextDataModule) -> list[str]:
    """Decode the test sentences, taking the best class of each frame."""
    return [
        _spell(_scores(baseline, example, sentence.subject, data.sfreq), data.alphabet)
        for sentence, example in zip(data.sentences("test"), data.examples("test"), strict=True)
    ]


def _by_subject(data: Brain2TextDataModule, part: Part) -> dict[str, list[Example]]:
    found = defaultdict(list)
    for sentence, example in zip(data.sentences(part), data.examples(part), strict=True):
        if example.typed:
            found[sentence.subject].append(example)
    return {subject: evenly_spaced(own, MAX_SENTENCES[part]) for subject, own in found.items()}


def _frames(example: Example, sfreq: float) -> ArraySignal:
    """Average the signal in frames, and delay it so that the lags lie around each frame."""
    stride, signal = frame_stride(sfreq), example.signal.read()
    starts = np.arange(0, signal.shape[1], stride)
    frames = np.add.reduceat(signal, starts, axis=1) / stride
    delay = round(MAX_LAG / 2 * sfreq / stride)
    return ArraySignal(np.pad(frames, ((0, 0), (delay, 0)))[:, : len(starts)])


def _pairs(examples: Sequence[Example], decoder: Decoder, sfreq: float) -> Pairs:
    """Label frames by the characters' times or, without them, by the network's alignment."""
    untimed = [example for example in examples if example.times is None]
    log_probs = iter(decoder.apply(untimed, Encoded.log_probs))
    pairs, stride = [], frame_stride(sfreq)
    for example in examples:
        frames = _frames(example, sfreq)
        labels = torch.from_numpy(decoder.alphabet.targets(example.typed))[None]
        if example.times is None:
            rows = torch.from_numpy(next(log_probs))[None]
            aligned = align(rows, torch.tensor([rows.shape[1]]), labels)[0].numpy()
            target = aligned[np.arange(frames.n_times) * len(aligned) // frames.n_times]
        else:
            centres = (torch.arange(frames.n_times) + 0.5) * stride
            labels = label_frames(centres, labels, torch.tensor(example.times)[None], sfreq)
            target = np.eye(decoder.alphabet.n_classes, dtype=np.float32)[labels[0].numpy()]
        pairs.append((frames, ArraySignal(target.T)))
    return pairs


def _scores(baseline: RidgeBaseline, example: Example, subject: str, sfreq: float) -> Doubles:
    return baseline.predict(_frames(example, sfreq), subject)[baseline.best]


def _spell(scores: Doubles, alphabet: Alphabet, blank_bias: float = 0.0) -> str:
    path = scores[BLANK + 1 :].argmax(axis=0) + 1
    is_blank = scores[BLANK] + blank_bias > scores[BLANK + 1 :].max(axis=0)
    return alphabet.collapse(np.where(is_blank, BLANK, path))
