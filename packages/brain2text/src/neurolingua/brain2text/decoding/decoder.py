"""Decoding with a trained model. This needs torch but not Lightning, so it starts quickly."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self, TypeVar, cast

import numpy as np
import torch
from numpy.typing import ArrayLike

from neurolingua.brain2text.data.alphabet import BLANK, Alphabet
from neurolingua.brain2text.data.batches import Example, map_groups, pad_inputs
from neurolingua.brain2text.data.scaling import scale_recording
from neurolingua.brain2text.data.sentences import with_margins
from neurolingua.brain2text.decoding.ngram import NGram
from neurolingua.brain2text.decoding.segments import (
    PAUSE,
    check_pause,
    check_segments,
    read_segments,
    split_at_pauses,
)
from neurolingua.brain2text.decoding.sentence_decoder import (
    Decoded,
    Writer,
    restore_ngram,
    unpad_log_probs,
)
from neurolingua.brain2text.decoding.stream.frames import FrameStream
from neurolingua.brain2text.decoding.stream.stream import BLOCK, Stream, chunks
from neurolingua.brain2text.network.causal import CausalEncoder
from neurolingua.brain2text.network.encoder import AsynchronousEncoder, Encoded, Encoder, Inputs
from neurolingua.brain2text.network.sensors import GENERIC
from neurolingua.brain2text.network.synchronous import SynchronousEncoder
from neurolingua.brain2text.settings import Architecture
from neurolingua.common.decoding.decoder import check_device, check_subject
from neurolingua.common.decoding.finetuning import Earlier
from neurolingua.common.decoding.input_spec import InputSpec
from neurolingua.common.statistics import Doubles
from neurolingua.common.storage.checkpoints import Checkpoint, read_checkpoint
from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.formats.opening import Source
from neurolingua.neurodata.readers.bids import open_with_sidecars
from neurolingua.neurodata.recordings.recording import Recording
from neurolingua.neurodata.recordings.signals import ArraySignal, Signal
from neurolingua.neurodata.recordings.windows import covering_windows

logger = logging.getLogger(__name__)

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


@dataclass(frozen=True)
class Decoder:
    """Decodes sentences from a recording.

    Attributes
    ----------
    encoder : Encoder
        The trained network. ``decoder.to("cuda")`` moves it, and any LLM, to a GPU.
    input_spec : InputSpec
        The preprocessing, channels and subjects that it was trained with.
    alphabet : Alphabet
    longest : float
        Seconds of the longest training sentence.
    writer : Writer or None
        The n-gram, the LLM and the confidence, once they are tuned.
    earlier : Earlier or None
        After fine-tuning, the decoder of the subjects who were absent from it.
    """

    encoder: Encoder
    input_spec: InputSpec
    alphabet: Alphabet
    longest: float
    writer: Writer | None = None
    earlier: "Earlier[Decoder] | None" = None

    @property
    def needs_presses(self) -> bool:
        """Whether this is the synchronous model, which must be told when keys were pressed."""
        return isinstance(self.encoder, SynchronousEncoder)

    @property
    def is_causal(self) -> bool:
        """Whether this model can decode a stream."""
        return isinstance(self.encoder, CausalEncoder)

    def to(self, device: str | torch.device) -> Self:
        """Move the networks to ``device``."""
        self.encoder.to(device := check_device(device))
        if self.writer and (reader := self.writer.proposer.reader):
            reader.place(device)
        return self

    def for_subject(self, subject: str | None) -> "Decoder":
        """Return this decoder or, for a subject whom fine-tuning left alone, the earlier one."""
        check_subject(subject, self.input_spec.subjects)
        if self.earlier and subject in self.earlier.subjects:
            return self.earlier.model.to(self.encoder.device).for_subject(subject)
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
        """
        if (decoder := self.for_subject(subject)) is not self:
            return decoder(source, sfreq, channels, subject, segments, presses, pause)
        writer, index = self._tuned_writer(), self._index(subject)
        check_pause(pause)
        if isinstance(segments, str | Path):
            segments, presses = read_segments(Path(segments).expanduser(), self.alphabet)
        raw = self.open(source, sfreq, channels)
        if self.is_causal and segments is None and not raw.epoch_length:
            stream = self.stream_like(raw, subject, pause)
            found = [result for c in chunks(raw, BLOCK) for result in stream.push(c).sentences]
            return Transcript(found + stream.finish().sentences)
        with self.input_spec.opened(raw) as recording:
            signal = scale_recording(recording, self.input_spec.preprocessing)
            if not signal.gain.any():
                raise InputError(f"{recording.name} is flat on every channel.")
            if segments is None:
                spans = self._find_sentences(recording, signal, index, pause)
            else:
                spans = check_segments(segments, recording)
            order = spans[:, 0].argsort(kind="stable")
            bounds = with_margins(recording, *spans[order].T)[order.argsort()]
            examples = [Example(signal.crop(*bound), index) for bound in bounds.tolist()]
            if self.needs_presses:
                examples = _with_presses(examples, bounds, np.multiply(presses, recording.sfreq))
            results = zip(self.apply(examples, writer), spans.tolist(), strict=True)
        return Transcript(
            replace(r, onset=onset, duration=length) for r, (onset, length) in results
        )

    def stream(
        self,
        sfreq: float,
        channels: Sequence[str] | None = None,
        subject: str | None = None,
        pause: float = PAUSE,
    ) -> Stream:
        """Start to decode a signal as it arrives. The model must be causal.

        Parameters
        ----------
        sfreq : float
            Samples per second of the chunks.
        channels : sequence of str or None
            Names of the chunks' rows. Without them they must be in the training order.
        subject : str or None
            Who is recorded, if they were in training. Without it, the generic layer is used.
        pause : float
            Seconds without a character that end a sentence.
        """
        names = None if channels is None else tuple(channels)
        signal = ArraySignal(
            np.zeros((self.input_spec.sensors[1] if names is None else len(names), 1))
        )
        layout = Recording("The stream", signal, sfreq, modality=self._modality, channels=names)
        return self.stream_like(layout, subject, pause)

    def stream_like(
        self, layout: Recording, subject: str | None = None, pause: float = PAUSE
    ) -> Stream:
        """Start a `stream` with the rate and the channels of a recording."""
        self.check_causal()
        check_pause(pause)
        decoder = self.for_subject(subject)
        encoder = cast(CausalEncoder, decoder.encoder)
        frames = FrameStream(encoder, self.input_spec, layout, self._index(subject))
        return Stream(layout, frames, decoder._tuned_writer(), pause)

    def check_causal(self) -> None:
        """Refuse a model that cannot decode a stream."""
        if not self.is_causal:
            raise InputError(
                "This run is not causal: it reads whole sentences, so it cannot stream. "
                "Use decode, or train with --config causal."
            )

    def open(
        self, source: Source, sfreq: float | None = None, channels: Sequence[str] | None = None
    ) -> Recording:
        """Open a recording with the kind of channels that the model reads."""
        return open_with_sidecars(source, sfreq, channels, self._modality or None)

    @property
    def _modality(self) -> str:
        return "emg" if self.input_spec.preprocessing.emg_features else ""

    def _tuned_writer(self) -> Writer:
        if self.writer is None:
            raise InputError("This decoder is not tuned yet. Call the module's tune(data) first.")
        return self.writer

    def apply(
        self, examples: Sequence[Example], function: Callable[[Encoded], Sequence[Output]]
    ) -> list[Output]:
        """Encode ``examples`` in batches, and return what ``function`` makes of each, in order."""

        def run(positions: list[int]) -> Sequence[Output]:
            inputs = pad_inputs([examples[at] for at in positions], self.needs_presses)
            return self.run(inputs, function)

        return map_groups(examples, run)

    @torch.no_grad()
    def run(self, inputs: Inputs, function: Callable[[Encoded], Output]) -> Output:
        """Apply ``function`` to one encoded batch, in full precision whatever training uses."""
        device = self.encoder.device
        with torch.autocast(device.type, enabled=False):
            moved = (tensor if tensor is None else tensor.to(device) for tensor in inputs)
            return function(self.encoder(Inputs._make(moved)))

    def write(self, inputs: Inputs) -> list[Decoded]:
        """Decode a batch of any subjects, each with the decoder that `for_subject` gives."""
        names = [[*self.input_spec.subjects, None][index] for index in inputs.subjects.tolist()]
        decoders = list(map(self.for_subject, names))
        decoded: dict[int, Decoded] = {}
        for decoder in {id(decoder): decoder for decoder in decoders}.values():
            rows = [row for row, own in enumerate(decoders) if own is decoder]
            share = Inputs._make(tensor if tensor is None else tensor[rows] for tensor in inputs)
            decoded.update(zip(rows, decoder.run(share, decoder._tuned_writer()), strict=True))
        return [decoded[row] for row in range(len(names))]

    def guess(self, encoded: Encoded) -> list[str]:
        """Return the greedy texts of a batch."""
        return [self.alphabet.collapse(rows.argmax(axis=1)) for rows in unpad_log_probs(encoded)]

    def _index(self, subject: str | None) -> int:
        return GENERIC if subject is None else self.input_spec.subjects.index(subject)

    def _find_sentences(
        self, recording: Recording, signal: Signal, subject: int, pause: float
    ) -> Doubles:
        """Return ``(n, 2)`` onsets and durations, for a recording that came without them."""
        sfreq, longest = recording.sfreq, _LEEWAY * self.longest
        if (length := recording.epoch_length or signal.n_times) <= longest * sfreq:
            return np.array([(at, length) for at in range(0, signal.n_times, length)]) / sfreq
        if self.needs_presses:
            raise InputError("The synchronous model needs the sentences' times. Give segments.")
        encoder, window = cast(AsynchronousEncoder, self.encoder), round(self.longest * sfreq)
        starts = covering_windows(signal.n_times, window, max(1, window // 2))
        examples = [Example(signal.crop(at, at + window), subject) for at in starts]
        # Each window answers for the time that lies nearer to its middle than to another's.
        borders = np.r_[0, (starts[:-1] + starts[1:] + window) / 2, signal.n_times]
        times = []
        for at, rows in enumerate(self.apply(examples, unpad_log_probs)):
            samples = starts[at] + encoder.frame_centres(len(rows)).cpu().numpy().astype(float)
            is_own = (samples >= borders[at]) & (samples < borders[at + 1])
            times.append(samples[is_own & (rows.argmax(axis=1) != BLANK)] / sfreq)
        return np.reshape(split_at_pauses(np.concatenate(times), self.longest, pause), (-1, 2))

    def describe(self) -> Checkpoint:
        """Return the plain values from which `from_checkpoint` builds such an encoder."""
        return {
            "schema": self.input_spec.to_dict(),
            "decoder": {
                "encoder": self.encoder.settings,
                "alphabet": self.alphabet.letters,
                "longest": self.longest,
            },
        }

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint) -> Self:
        """Build the encoder that ``checkpoint`` holds; see `with_writer` for the rest."""
        saved, weights = checkpoint["decoder"], checkpoint["state_dict"]
        shape = Architecture(**saved["encoder"]["shape"])
        encoder = ENCODERS[shape.kind](**saved["encoder"] | {"shape": shape}).eval()
        encoder.load_state_dict(
            {k.removeprefix("network."): v for k, v in weights.items() if k.startswith("network.")}
        )
        input_spec = InputSpec.from_dict(checkpoint["schema"])
        earlier = Earlier.read(checkpoint, tuned_decoder)
        return cls(
            encoder, input_spec, Alphabet(saved["alphabet"]), saved["longest"], None, earlier
        )

    def with_writer(self, checkpoint: Checkpoint, llm: str | None = None) -> Self:
        """Add the writer that ``checkpoint`` holds, with its LLM if it has one."""
        reader = None
        if checkpoint.get("reader"):
            from neurolingua.brain2text.network.llm.decoder import (
                Reader,  # only an LLM needs all it imports
            )

            reader = Reader.from_checkpoint(checkpoint["reader"], self.alphabet, llm)
        writer = Writer.from_checkpoint(checkpoint["writer"], self.alphabet, reader)
        earlier = Earlier.read(checkpoint, partial(tuned_decoder, llm=llm))
        return replace(self, writer=writer, earlier=earlier)


def tuned_decoder(checkpoint: Checkpoint, llm: str | None = None) -> Decoder:
    """Build the decoder that ``checkpoint`` holds, with its writer."""
    return Decoder.from_checkpoint(checkpoint).with_writer(checkpoint, llm)


def _with_presses(examples: list[Example], bounds: np.ndarray, presses: Doubles) -> list[Example]:
    inside = [np.sort(presses[(presses >= a) & (presses < b)]) - a for a, b in bounds]
    if not all(map(len, inside)):
        raise InputError(
            "The synchronous model needs the key presses of every sentence. "
            "Give a table of segments with rows whose kind is key."
        )
    return [replace(example, times=times) for example, times in zip(examples, inside, strict=True)]


def load(run: str | Path, llm: str | None = None, device: str | torch.device = "cpu") -> Decoder:
    """Return the decoder of a run folder, or of a checkpoint file, on ``device``.

    ``llm`` is the name or folder of the run's base LLM, if that has moved.
    """
    return tuned_decoder(_read_tuned(run), llm).to(device)


def load_ngram(run: str | Path) -> NGram:
    """Return the character n-gram of a run, without loading its networks."""
    checkpoint = _read_tuned(run)
    return restore_ngram(checkpoint["writer"], Alphabet(checkpoint["decoder"]["alphabet"]))


def _read_tuned(run: str | Path) -> Checkpoint:
    checkpoint = read_checkpoint(run, "brain2text")
    if "writer" not in checkpoint:
        raise InputError(f"{run} has no tuned decoder yet. Continue it with fit --resume.")
    return checkpoint
