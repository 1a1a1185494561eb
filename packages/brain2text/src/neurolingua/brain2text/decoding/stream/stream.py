"""The stream that users push chunks of signal into."""

import logging
import math
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor

from neurolingua.brain2text.decoding.sentence_decoder import Decoded, SentenceDecoder
from neurolingua.brain2text.decoding.stream.channel_faults import FaultLog
from neurolingua.brain2text.decoding.stream.endpoints import Candidate, SentenceFinder
from neurolingua.brain2text.decoding.stream.frames import FrameStream
from neurolingua.brain2text.decoding.stream.timestamps import JITTER
from neurolingua.neurodata import InputError, Recording
from neurolingua.neurodata.preprocessing.breaks import blank_bad_spans
from neurolingua.neurodata.recordings.corrected import as_stored
from neurolingua.neurodata.recordings.signals import Floats

logger = logging.getLogger(__name__)

BLOCK = 0.2  # s. All work is done in such blocks, so that chunks cannot change even its rounding.


@dataclass
class Update:
    """The output of a `Stream` for one chunk.

    Attributes
    ----------
    sentences : list of Decoded
        Those that have ended. They are final, and are given once.
    partial : str
        All text that is not final yet, and may change; empty during rest.
    faults : list of str
        Channel faults that began or ended. These are logged as warnings too.

    Examples
    --------
    >>> Update([Decoded("hello", 0.9, False)], partial="how a").sentences[0].text
    'hello'
    """

    sentences: list[Decoded] = field(default_factory=list)
    partial: str = ""
    faults: list[str] = field(default_factory=list)


class Stream:
    """Decodes one signal, chunk by chunk. `Decoder.stream` makes it.

    Attributes
    ----------
    n_chans : int
        Rows of a chunk.
    sfreq : float
    lookahead : float
        Seconds past a frame that its characters depend on, filters included.
    waits : bool
        Whether `push` waits for the final text of a sentence that ends in it. If not, as with a
        pretrained language model, a worker thread finds that text, and a later `push` gives it.
    on_sentence : list of callable
        Each is called on that thread with every finished sentence and its scaled signal,
        ``(n_times, n_chans)``.

    Examples
    --------
    >>> from neurolingua.brain2text import load
    >>> stream = load("runs/live").stream(sfreq=100)  # doctest: +SKIP
    >>> stream.push(np.zeros((stream.n_chans, 20))).partial  # doctest: +SKIP
    """

    def __init__(
        self, layout: Recording, frames: FrameStream, decoder: SentenceDecoder, pause: float
    ) -> None:
        self.n_chans, self.sfreq = layout.signal.n_chans, layout.sfreq
        self.lookahead = frames.filter.lookahead + frames.encoder.lookahead
        self._frames, self._finder = frames, SentenceFinder(decoder, frames, pause)
        self._faults = FaultLog(frames.names)
        self._block = np.empty((len(frames.rows), math.ceil(BLOCK * self.sfreq)), np.float32)
        self._n_held, self._time = 0, 0.0  # samples in the block; the second at which it starts
        self._due: float | None = None  # the next chunk's time, on the caller's clock
        self._longest_gap = pause + self.lookahead + 2 * BLOCK  # by then any sentence has ended
        self._partial, self._is_finished = "", False
        self._update = Update()  # what the caller has yet to get
        self._decoder, self._worker = decoder, ThreadPoolExecutor(1)
        self._pending: deque[tuple[str, Future[list[Decoded]]]] = deque()  # with the text shown
        self.waits = not (decoder.finder.llm_decoder or decoder.finder.language_model)
        self.on_sentence: list[Callable[[Decoded, Floats], object]] = []

    def set_input_layer(self, matrix: Tensor, bias: Tensor) -> None:
        """Read the next blocks through a layer as `InputLayer.fold` gives it; from any thread."""
        self._frames.input_layer = matrix.detach(), bias.detach()

    def push(self, samples: ArrayLike, time: float | None = None) -> Update:
        """Take the next chunk.

        Parameters
        ----------
        samples : array, shape (n_chans, n_times)
            Of any length and in any unit. NaN stands for a lost sample.
        time : float or None
            The second of its first sample, on any clock. With it, gaps are noticed.
        """
        chunk = self._checked(samples)
        if time is not None and not math.isfinite(time):
            raise InputError(f"A chunk's time must be a number of seconds, got {time}.")
        if not chunk.size:
            return self._collect(self.waits)
        if time is not None and self._due is not None and (gap := time - self._due) > JITTER:
            n_filled = round(min(gap, self._longest_gap) * self.sfreq)
            self._feed(np.broadcast_to(np.nan, (self.n_chans, n_filled)))
            self._time += gap - n_filled / self.sfreq
            self._finder.start += gap - n_filled / self.sfreq
        if (start := self._due if time is None else time) is not None:
            self._due = start + chunk.shape[1] / self.sfreq
        self._feed(chunk)
        return self._collect(self.waits)

    def finish(self) -> Update:
        """End the stream, and with it any sentence under way."""
        if not self._is_finished:
            self._is_finished = True
            self._process_block(is_last=True)
            self._submit(self._finder.close())
            self._worker.shutdown(wait=False)
        self._partial = ""
        return self._collect(waits=True)

    def chunks(self, recording: Recording, seconds: float) -> Iterator[Floats]:
        """Yield a recording's samples, ``seconds`` at a time. Its bad spans come as NaN."""
        if recording.epoch_length:
            raise InputError(f"{recording.name} holds epochs, not a stream. Use decode for them.")
        for note in recording.notes:
            logger.warning("%s: %s", recording.name, note)
        recording = recording if self._frames.preprocessing.project else as_stored(recording)
        signal, size = blank_bad_spans(recording).signal, max(1, round(seconds * recording.sfreq))
        length = size * max(1, signal.block_length // size)
        for start in range(0, signal.n_times, length):
            block = signal.read(start, min(start + length, signal.n_times))
            yield from (block[:, at : at + size] for at in range(0, block.shape[1], size))

    def replay(self, recording: Recording) -> list[Decoded]:
        """Push all of a stored recording, finish, and return its sentences."""
        self.waits = True
        updates = map(self.push, self.chunks(recording, BLOCK))
        return [one for update in updates for one in update.sentences] + self.finish().sentences

    def _checked(self, samples: ArrayLike) -> np.ndarray:
        if self._is_finished:
            raise InputError("This stream is finished. Make another with the decoder's stream().")
        chunk = np.asarray(samples)
        if chunk.size and (chunk.shape[:-1] != (self.n_chans,) or chunk.dtype.kind not in "iuf"):
            raise InputError(
                f"A chunk must be real numbers of shape ({self.n_chans}, n_times), channels by "
                f"times; got {chunk.dtype} values of shape {chunk.shape}."
            )
        return chunk

    @np.errstate(over="ignore", invalid="ignore")  # what overflows counts as missing
    def _feed(self, chunk: np.ndarray) -> None:
        while chunk.size:
            room = self._block[:, self._n_held :]
            piece, chunk = chunk[self._frames.rows, : room.shape[1]], chunk[:, room.shape[1] :]
            room[:, : piece.shape[1]] = piece
            self._n_held += piece.shape[1]
            if piece.shape == room.shape:
                self._process_block()

    def _process_block(self, is_last: bool = False) -> None:
        block, start = self._block[:, : self._n_held], self._time
        self._n_held, self._time = 0, start + block.shape[1] / self.sfreq
        self._submit(self._finder.push(self._frames.push(block, is_last)))
        self._partial = self._finder.partial()
        is_invalid = np.any(~np.isfinite(block), axis=1)
        faults = self._faults.note(is_invalid, self._frames.filter.is_flat, start, self._time)
        for fault in faults:
            logger.warning("%s", fault)
        self._update.faults += faults

    def _submit(self, candidates: list[Candidate]) -> None:
        for candidate in candidates:
            decoding = self._worker.submit(candidate.decode, self._decoder)
            handing = self._worker.submit(self._hand_on, decoding, candidate.signal)
            self._pending += [(candidate.shown, decoding), ("", handing)]
            if self.waits:  # so that a new input layer comes at the same block in every replay
                wait([handing])

    def _hand_on(self, decoding: Future[list[Decoded]], signal: Floats) -> list[Decoded]:
        for sentence in [] if decoding.exception() else decoding.result():
            for function in self.on_sentence:
                function(sentence, signal)
        return []

    def _collect(self, waits: bool) -> Update:
        """Return what is new. The worker's error is raised once, and loses no other sentence."""
        while self._pending and (waits or self._pending[0][1].done()):
            wait([self._pending[0][1]])  # before it is taken, or Ctrl-C would lose it
            self._update.sentences += self._pending.popleft()[1].result()
        texts = *(shown for shown, _ in self._pending), self._partial
        update, self._update = self._update, Update()
        return replace(update, partial=" ".join(filter(None, texts)))
