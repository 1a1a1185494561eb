"""Decoding with a trained model. This needs torch but not Lightning, so it starts quickly."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Self, TypeVar, cast

import numpy as np
import torch
from numpy.typing import ArrayLike

from neurolingua.brain2text.data.alphabet import BLANK, Alphabet
from neurolingua.brain2text.data.batches import Inputs, map_groups, pad_inputs
from neurolingua.brain2text.data.examples import GENERIC, Example, scale_recording
from neurolingua.brain2text.data.phones import stored_alphabet
from neurolingua.brain2text.data.session_scaling import Scale
from neurolingua.brain2text.decoding.segments import (
    PAUSE,
    check_pause,
    check_segments,
    cut_examples,
    read_segments,
    split_at_pauses,
)
from neurolingua.brain2text.decoding.sentence_decoder import Decoded, SentenceDecoder
from neurolingua.brain2text.decoding.stream.frames import FrameStream
from neurolingua.brain2text.decoding.stream.stream import Stream
from neurolingua.brain2text.network.causal import CausalEncoder
from neurolingua.brain2text.network.encoder import AsynchronousEncoder, Encoded, Encoder
from neurolingua.brain2text.network.llm.decoder import LlmDecoder
from neurolingua.brain2text.network.sensors import FoldedLayer
from neurolingua.brain2text.network.synchronous import SynchronousEncoder
from neurolingua.brain2text.settings import Architecture
from neurolingua.common.decoding.decoder import BaseDecoder, check_subject
from neurolingua.common.decoding.finetuning import Earlier
from neurolingua.common.decoding.input_spec import InputSpec
from neurolingua.common.statistics import Doubles
from neurolingua.common.storage.checkpoints import Checkpoint, network_weights
from neurolingua.neurodata import ArraySignal, InputError, Recording
from neurolingua.neurodata.formats.opening import Source
from neurolingua.neurodata.readers.bids import open_with_sidecars
from neurolingua.neurodata.recordings.signals import check_not_flat
from neurolingua.neurodata.recordings.windows import covering_windows

Output = TypeVar("Output")

ENCODERS = {
    "asynchronous": AsynchronousEncoder,
    "causal": CausalEncoder,
    "synchronous": SynchronousEncoder,
}
_LEEWAY = 1.5  # times the longest training sentence; an input up to that is one sentence


class Transcript(list[Decoded]):
    """The decoded sentences of a recording. As a string, their texts, one to a line."""

    def __str__(self) -> str:
        return "\n".join(map(str, self))


@dataclass(frozen=True, repr=False)
class Decoder(BaseDecoder[Encoder]):
    """Decodes the sentences of a recording. `load` returns one.

    Attributes
    ----------
    longest : float
        Seconds of the longest training sentence.
    sentence_decoder : SentenceDecoder or None
        The n-gram, the LLM and the confidence, once they are tuned.
    scales : dict
        The scaling of each subject whose recordings were single utterances of one session.
    layers : dict
        The ``matrix``, ``bias`` and ``scale`` of each recalibrated subject; None is the generic.

    Examples
    --------
    >>> from neurolingua.brain2text import load
    >>> print(load("runs/demo")("runs/demo/sample.npy", sfreq=50))  # doctest: +SKIP
    """

    alphabet: Alphabet
    longest: float
    sentence_decoder: SentenceDecoder | None = None
    scales: dict[str, Scale] = field(default_factory=dict)
    layers: dict[str | None, Checkpoint] = field(default_factory=dict, repr=False)

    @property
    def subjects(self) -> list[str]:
        """The subjects of training, and those whom recalibration added."""
        return [*dict.fromkeys([*self.input_spec.subjects, *filter(None, self.layers)])]

    def for_subject(self, subject: str | None) -> Self:
        """Return the decoder that serves ``subject``, with their recalibrated layer if any."""
        check_subject(subject, self.subjects)
        own = super().for_subject(subject if subject in self.input_spec.subjects else None)
        if (layer := self.layers.get(subject)) is None:
            return own
        network = deepcopy(own.network, {id(p): p for p in own.network.parameters()})
        network.sensors = FoldedLayer(layer["matrix"], layer["bias"]).to(self.device)
        scales = {subject or "": layer["scale"]} if layer["scale"] else {}
        return replace(own, network=network, scales=scales, earlier=None, layers={subject: layer})

    @property
    def needs_presses(self) -> bool:
        """Whether this is the synchronous model, which must be told when keys were pressed."""
        return isinstance(self.network, SynchronousEncoder)

    def to(self, device: str | torch.device) -> Self:
        """Move the encoder and any language models to ``device``."""
        super().to(device)
        if self.sentence_decoder:
            self.sentence_decoder.finder.place(self.device)
        return self

    def __call__(
        self,
        source: Source,
        sfreq: float | None = None,
        channels: Sequence[str] | None = None,
        subject: str | None = None,
        segments: ArrayLike | str | Path | None = None,
        presses: ArrayLike = (),
        pause: float = PAUSE,
        examples: list[Example] | None = None,
    ) -> Transcript:
        """Preprocess ``source`` as in training, and decode its sentences.

        Parameters
        ----------
        source : path, array, mne.io.Raw or mne.Epochs
            An array is ``(n_chans, n_times)`` or ``(n_epochs, n_chans, n_times)``.
        sfreq : float or None
            Samples per second, for an array or a ``.npy`` file.
        channels : sequence of str or None
            Names of an array's channels. Without them it must be in the training order.
        subject : str or None
            Who was recorded, if they were in training. Without it, the generic layer is used.
        segments : array of shape (n, 2), path or None
            The sentences' onsets and durations in seconds, or a table of them. Without it,
            each epoch or short recording is a sentence, and a long one is cut at its pauses.
            A causal model takes a continuous recording of any length as a `stream`.
        presses : array
            The seconds at which keys were pressed, for the synchronous model.
        pause : float
            Seconds without a character that end a sentence, if there are no segments.
        examples : list or None
            If given, the encoder's input for each sentence is appended to it.
        """
        check_pause(pause)
        if isinstance(segments, str | Path):
            segments, presses = read_segments(Path(segments).expanduser(), self.alphabet)
        decoder, raw = self.for_subject(subject), self.open(source, sfreq, channels)
        if isinstance(self.network, CausalEncoder) and segments is None and not raw.epoch_length:
            stream = self.stream_like(raw, subject, pause)
            if examples is not None:
                keep = examples.append
                stream.on_sentence.append(lambda _, x: keep(Example(ArraySignal(x.T), GENERIC)))
            return Transcript(stream.replay(raw))

        with self.input_spec.opened(raw) as recording:
            session = decoder.scales.get(subject or "")
            signal = scale_recording(recording, self.input_spec.preprocessing, session=session)
            check_not_flat(recording.name, [signal.gain])
            whole = Example(signal, decoder._index(subject))
            if segments is None:
                spans = decoder._find_sentences(recording, whole, pause)
            else:
                spans = check_segments(segments, recording)
            keys = presses if self.needs_presses else None
            cut = cut_examples(recording, whole, spans, keys)
            results = decoder.apply(cut, decoder.tuned)
            if examples is not None:  # the scratch file is about to go
                examples += (replace(e, signal=ArraySignal(e.signal.read())) for e in cut)
        return Transcript(
            replace(result, onset=onset, duration=duration)
            for result, (onset, duration) in zip(results, spans.tolist(), strict=True)
        )

    def stream(
        self,
        sfreq: float,
        channels: Sequence[str] | None = None,
        subject: str | None = None,
        pause: float = PAUSE,
    ) -> Stream:
        """Start to decode a signal as it arrives. The model must be causal.

        The arguments are as for calling the decoder, with the chunks in place of the array.
        """
        names = None if channels is None else tuple(channels)
        n_chans = self.input_spec.sensors[1] if names is None else len(names)
        signal = ArraySignal(np.zeros((n_chans, 1)))
        layout = Recording("The stream", signal, sfreq, modality=self._modality, channels=names)
        return self.stream_like(layout, subject, pause)

    def stream_like(
        self, layout: Recording, subject: str | None = None, pause: float = PAUSE
    ) -> Stream:
        """Start a `stream` with the rate and the channels of a recording."""
        self.check_causal()
        check_pause(pause)
        decoder = self.for_subject(subject)
        encoder = cast(CausalEncoder, decoder.network)
        frames = FrameStream(encoder, self.input_spec, layout, decoder._index(subject))
        return Stream(layout, frames, decoder.tuned, pause)

    def check_causal(self) -> None:
        """Refuse a model that cannot decode a stream."""
        if not isinstance(self.network, CausalEncoder):
            raise InputError(
                "This run is not causal: it reads whole sentences, so it cannot stream. "
                "Use decode, or train with --config causal."
            )

    def open(
        self, source: Source, sfreq: float | None = None, channels: Sequence[str] | None = None
    ) -> Recording:
        """Open a recording with the kind of channels that the model reads."""
        if isinstance(source, Recording):
            return source
        return open_with_sidecars(source, sfreq, channels, self._modality or None)

    @property
    def _modality(self) -> str:
        settings = self.input_spec.preprocessing
        return "emg" if settings.emg_features else "spikes" * (settings.activity == "spikes")

    @property
    def tuned(self) -> SentenceDecoder:
        """The `sentence_decoder`, which must exist."""
        if self.sentence_decoder is None:
            raise InputError("This decoder is not tuned yet. Call the module's tune(data) first.")
        return self.sentence_decoder

    def apply(
        self, examples: Sequence[Example], function: Callable[[Encoded], Sequence[Output]]
    ) -> list[Output]:
        """Encode ``examples`` in batches, and return what ``function`` makes of each, in order."""
        return map_groups(
            examples, lambda group: self.run(pad_inputs([examples[at] for at in group]), function)
        )

    @torch.no_grad()
    def run(self, inputs: Inputs, function: Callable[[Encoded], Output]) -> Output:
        """Apply ``function`` to one encoded batch, in full precision whatever training uses."""
        with torch.autocast(self.device.type, enabled=False):
            return function(self.network(Inputs._make(x.to(self.device) for x in inputs)))

    def decode_batch(self, inputs: Inputs) -> list[Decoded]:
        """Decode a batch of any subjects, each with the decoder that `for_subject` gives.

        For scoring, the results also hold what the search writes without the signal.
        """
        names = [[*self.input_spec.subjects, None][index] for index in inputs.subjects.tolist()]
        decoders = list(map(self.for_subject, names))
        decoded: dict[int, Decoded] = {}
        for decoder in {id(decoder): decoder for decoder in decoders}.values():
            rows = [row for row, own in enumerate(decoders) if own is decoder]
            share = Inputs._make(tensor[rows] for tensor in inputs)
            decoded.update(zip(rows, decoder.run(share, decoder.tuned.with_control), strict=True))
        return [decoded[row] for row in range(len(names))]

    def guess(self, encoded: Encoded) -> list[str]:
        """Return the greedy texts of a batch."""
        return [self.alphabet.collapse(rows.argmax(axis=1)) for rows in encoded.log_probs()]

    def _index(self, subject: str | None) -> int:
        trained = self.input_spec.subjects
        return trained.index(subject) if subject in trained else GENERIC

    @torch.no_grad()
    def input_layer(self, subject: str | None) -> tuple[torch.Tensor, torch.Tensor]:
        """Return a subject's matrix and bias, as `InputLayer.fold` gives them."""
        own = self.for_subject(subject)
        return own.network.sensors.fold(torch.tensor([own._index(subject)], device=own.device))

    def _find_sentences(self, recording: Recording, whole: Example, pause: float) -> Doubles:
        """Return ``(n, 2)`` onsets and durations, for a recording that came without them."""
        signal, sfreq, longest = whole.signal, recording.sfreq, _LEEWAY * self.longest
        if (length := recording.epoch_length or signal.n_times) <= longest * sfreq:
            return np.array([(at, length) for at in range(0, signal.n_times, length)]) / sfreq
        if self.needs_presses:
            raise InputError("The synchronous model needs the sentences' times. Give segments.")
        encoder, window = cast(AsynchronousEncoder, self.network), round(self.longest * sfreq)
        starts = covering_windows(signal.n_times, window, max(1, window // 2))
        examples = [Example(signal.crop(at, at + window), whole.subject) for at in starts]
        # Each window gives the frames that lie nearer to its middle than to another's.
        borders = np.r_[0, (starts[:-1] + starts[1:] + window) / 2, signal.n_times]
        times = []
        for at, rows in enumerate(self.apply(examples, Encoded.log_probs)):
            samples = starts[at] + encoder.frame_centres(len(rows)).cpu().numpy().astype(float)
            is_own = (samples >= borders[at]) & (samples < borders[at + 1])
            times.append(samples[is_own & (rows.argmax(axis=1) != BLANK)] / sfreq)
        return np.reshape(split_at_pauses(np.concatenate(times), self.longest, pause), (-1, 2))

    def describe(self) -> Checkpoint:
        own = {"encoder": self.network.settings, "longest": self.longest, "scales": self.scales}
        return super().describe() | {"decoder": own | self.alphabet.to_checkpoint()}

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint) -> "Decoder":
        """Rebuild the encoder alone, without loading any LLM. `tuned_decoder` adds the rest."""
        saved, input_spec = checkpoint["decoder"], InputSpec.from_dict(checkpoint["schema"])
        shape = Architecture(**saved["encoder"]["shape"])
        encoder = ENCODERS[shape.kind](**saved["encoder"] | {"shape": shape}).eval()
        encoder.load_state_dict(network_weights(checkpoint))
        layers = checkpoint.get("layers", {})  # only `save` writes them
        own = stored_alphabet(saved), saved["longest"], None, saved["scales"], layers
        return Decoder(encoder, input_spec, *own, earlier=Earlier.read(checkpoint, tuned_decoder))


def tuned_decoder(
    checkpoint: Checkpoint, llm: str | None = None, language_model: str | None = None
) -> Decoder:
    """Rebuild the whole decoder. The arguments are as for `load`."""
    decoder, saved = Decoder.from_checkpoint(checkpoint), checkpoint["reader"]
    llm_decoder = saved and LlmDecoder.from_checkpoint(saved, decoder.alphabet, llm)
    writer = checkpoint["writer"]
    if language_model and writer["language_model"]:
        writer = writer | {"language_model": language_model}
    tuned = SentenceDecoder.from_checkpoint(writer, decoder.alphabet, llm_decoder)
    earlier = Earlier.read(
        checkpoint, partial(tuned_decoder, llm=llm, language_model=language_model)
    )
    return replace(decoder, sentence_decoder=tuned, earlier=earlier)
