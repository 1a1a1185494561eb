"""Adapting a subject's input layer without labels, by training it on the decoder's own text.

A sentence is accepted if the decoder does not abstain, it has at least eight labels, and it fits
the signal far better than its reverse does. A mixture of the channels and an offset are trained on
those texts with CTC. Every fifth sentence is held back, and an update is kept only if it makes
their texts more probable. Stored recordings are then decoded anew, for up to three rounds. A stream
trains on its latest 200 sentences after every ten new ones.
"""

import logging
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Generic, Self, TypeVar

import numpy as np
import torch

from neurolingua.brain2text.data.examples import GENERIC, Example
from neurolingua.brain2text.data.session_scaling import measure_scale
from neurolingua.brain2text.decoding.decoder import Decoder
from neurolingua.brain2text.decoding.layer_training import Layer, LayerTrainer, with_idle
from neurolingua.brain2text.decoding.ranking import ctc_scores
from neurolingua.brain2text.decoding.sentence_decoder import Decoded
from neurolingua.brain2text.decoding.stream.stream import Stream
from neurolingua.brain2text.network.encoder import Encoded
from neurolingua.neurodata import ArraySignal, Recording
from neurolingua.neurodata.formats.opening import Source
from neurolingua.neurodata.recordings.signals import Floats
from neurolingua.neurodata.recordings.windows import evenly_spaced

logger = logging.getLogger(__name__)

Found = Sequence[tuple[Decoded, Example]]
Adapted = TypeVar("Adapted", bound=Decoder)

_NOT_NOISE = 0.15  # a confidence that noise stays below
_LEAST_LABELS = 8  # of a sentence that is learned from; the strays of rest are shorter
_MAX_SHORTFALL = 0.4  # of an unrelated text's
_N_NEEDED, _N_HELD = 10, 5  # sentences for an update; so many, or one in so many, are held back
_N_REPLAYED, _N_COMPARED = 200, 24  # sentences that a stream keeps, and that choose a start
_N_ROUNDS, _MAX_STEPS, _STREAM_STEPS = 3, 200, 25


class Recalibrator(Generic[Adapted]):
    """Learns one subject's input layer from the sentences that the decoder is sure of.

    ``decoder`` is not changed. A ``subject`` who is new to it starts from the generic layer.

    Attributes
    ----------
    decoder : Decoder
        The decoder with the layer as it is now.
    n_accepted, n_updates : int
        The sentences that were sure enough, and the updates that were kept.

    Examples
    --------
    >>> from neurolingua.brain2text import load
    >>> recalibrator = Recalibrator(load("runs/live"), "01")  # doctest: +SKIP
    >>> recalibrator.follow(recalibrator.decoder.stream(100, subject="01"))  # doctest: +SKIP
    """

    def __init__(self, decoder: Adapted, subject: str | None = None) -> None:
        known = subject if subject in decoder.subjects else None
        if known != subject:
            logger.info("Subject %r is new to the model.", subject)
        self.decoder, self.subject, self.n_accepted, self.n_updates = decoder, subject, 0, 0
        self._is_new, self._rng = known is None, np.random.default_rng(0)
        self._replayed: deque[Example] = deque(maxlen=_N_REPLAYED)
        self._scale = decoder.for_subject(known).scales.get(known or "")
        self._use(decoder.input_layer(known))

    def __str__(self) -> str:
        return f"Recalibration accepted {self.n_accepted} sentences; updates: {self.n_updates}."

    def follow(self, stream: Stream, waits: bool = False) -> None:
        """Learn from the sentences of ``stream`` on its worker thread, and update its layer.

        With ``waits``, `Stream.push` waits for the learning, so that a replay is repeatable.
        """

        def learn(sentence: Decoded, signal: Floats) -> None:
            if accepted := self._accept([(sentence, Example(ArraySignal(signal.T), GENERIC))]):
                self._replayed += accepted
                self.n_accepted += 1
                if self.n_accepted % _N_NEEDED == 0:  # the newest have never been trained on
                    kept = list(self._replayed)
                    self._update(kept[:-_N_HELD], kept[-_N_HELD:], _STREAM_STEPS)
                    stream.set_input_layer(*self._layer)

        stream.set_input_layer(*self._layer)
        stream.on_sentence.append(learn)
        stream.waits = waits

    def fit(self, sources: "Source | Sequence[Source]", **options: Any) -> Self:
        """Learn from stored recordings. ``options`` are as for calling the decoder."""
        sources = sources if isinstance(sources, list | tuple) else [sources]
        sfreq, channels = options.pop("sfreq", None), options.pop("channels", None)
        found = self._find([self.decoder.open(s, sfreq, channels) for s in sources], options)
        examples = [example for _, example in found]
        real = [example for one, example in found if one.confidence > _NOT_NOISE]
        if self._is_new and len(real) >= _N_NEEDED:
            self._borrow(evenly_spaced(real, _N_COMPARED))
            found = self._decode(examples)
        for rounds_left in reversed(range(_N_ROUNDS)):
            held = self._accept(found[::_N_HELD])
            train = self._accept([pair for at, pair in enumerate(found) if at % _N_HELD])
            self.n_accepted = len(held) + len(train)
            is_enough = held and train and self.n_accepted >= _N_NEEDED
            if not (is_enough and self._update(train, held, _MAX_STEPS) and rounds_left):
                break
            found = self._decode(examples)
        logger.info("%s", self)
        return self

    def _find(self, recordings: Sequence[Recording], options: dict[str, Any]) -> Found:
        """Decode the recordings. Single utterances get their session's scale, as in training."""

        def find() -> Found:
            examples: list[Example] = []
            given: dict[str, Any] = options | {"subject": self.subject, "examples": examples}
            decoded = [one for recording in recordings for one in self.decoder(recording, **given)]
            return list(zip(decoded, examples, strict=True))

        found, spec, old = find(), self.decoder.input_spec, self._scale
        if not self.decoder.scales or len(found) != len(recordings):
            return found
        real = [
            r for r, (one, _) in zip(recordings, found, strict=True) if one.confidence > _NOT_NOISE
        ]
        if len(real) >= _N_NEEDED:
            self._scale = measure_scale([spec.prepare(r).signal for r in real], spec.preprocessing)
            self._use(self._layer)
            if _sureness(anew := find()) > _sureness(found) or old is None:
                self.n_updates += 1
                return anew
            self._scale = old
            self._use(self._layer)
        return found

    def _borrow(self, examples: Sequence[Example]) -> None:
        """Start from the mean of the trained layers that are surer than the present one."""

        def sureness(layer: Layer) -> float:
            self._use(layer)
            return _sureness(self._decode(examples))

        # After fine-tuning, only the layers of the generic layer's own encoder fit.
        own, start = replace(self.decoder, layers={}).for_subject(None), self._layer
        everyone = map(replace(own, earlier=None).input_layer, own.input_spec.subjects)
        least = sureness(start)
        if surer := [layer for layer in everyone if sureness(layer) > least]:
            matrix, bias = (torch.stack(parts).mean(dim=0) for parts in zip(*surer, strict=True))
            if sureness((matrix, bias)) > least:
                self.n_updates += 1
                return
        self._use(start)

    def _decode(self, examples: Sequence[Example]) -> Found:
        own = self.decoder.for_subject(self.subject)
        return list(zip(own.apply(examples, own.tuned), examples, strict=True))

    def _accept(self, found: Found) -> list[Example]:
        """Label the examples whose decoded text is sure, long enough and borne out."""
        own = self.decoder.for_subject(self.subject)
        transcribe, targets = own.alphabet.transcribe, own.alphabet.targets
        sure = [replace(e, typed=transcribe(one.text)) for one, e in found if not one.abstained]
        sure = [example for example in sure if len(example.typed) >= _LEAST_LABELS]
        pairs = zip(sure, own.apply(sure, Encoded.log_probs), strict=True)
        return [e for e, rows in pairs if _is_borne_out(targets(e.typed).tolist(), rows)]

    def _update(self, train: list[Example], held: list[Example], n_most: int) -> bool:
        own = self.decoder.for_subject(self.subject)  # whose encoder is a copy
        settings = own.input_spec.preprocessing
        trainer = LayerTrainer(own.network, own.alphabet, self._rng, settings.activity == "spikes")
        if settings.causal and trainer.is_spikes:
            train, held = (with_idle(examples, settings) for examples in (train, held))
        if layer := trainer.improve(self._layer, train, held, n_most):
            self._use(layer)
            self.n_updates += 1
        return bool(layer)

    def _use(self, layer: Layer) -> None:
        self._layer = layer
        stored = {"matrix": layer[0].cpu(), "bias": layer[1].cpu(), "scale": self._scale}
        self.decoder = replace(self.decoder, layers=self.decoder.layers | {self.subject: stored})


def _is_borne_out(labels: list[int], log_probs: Floats) -> bool:
    """Return whether a text falls far less short of the best path than it does when reversed."""
    own, control = log_probs.max(axis=1).sum() - ctc_scores(log_probs, [labels, labels[::-1]])
    return bool(own < _MAX_SHORTFALL * control)


def _sureness(found: Found) -> float:
    return sum(sentence.confidence for sentence, _ in found)
