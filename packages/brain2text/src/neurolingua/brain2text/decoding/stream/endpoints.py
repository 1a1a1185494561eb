"""Finding sentences in a stream of frames, and decoding them as they grow.

Rest gives stray characters, so a candidate needs evidence: the sum of its characters'
probabilities. From 1.5 it is a sentence unless the decoder abstains, and from 10 it always is. A
lone letter, or a few doubtful words, are therefore dropped.
"""

import itertools
import math
from collections import deque
from dataclasses import dataclass, replace

import numpy as np
import torch

from neurolingua.brain2text.data.alphabet import BLANK
from neurolingua.brain2text.data.sentences import AFTER, BEFORE, MAX_SECONDS
from neurolingua.brain2text.decoding.search import Beam
from neurolingua.brain2text.decoding.sentence_decoder import Decoded, SentenceDecoder
from neurolingua.brain2text.decoding.stream.frames import Frames, FrameStream
from neurolingua.brain2text.network.encoder import Encoded
from neurolingua.neurodata.recordings.signals import Floats

# Rest gives stray characters. These are the expected numbers of right characters from which a
# sentence is kept if it is confident, and even if it is doubtful.
_TO_TRUST, _TO_DOUBT = 1.5, 10.0
# Strays lie far apart. So text is shown from this number, less so much for each length of a
# pause that has passed.
_TO_SHOW, _FADING = 3.0, 1.5


@dataclass(frozen=True)
class Candidate:
    """Frames that may be a sentence, with their ``evidence`` and the text shown of them so far."""

    encoded: Encoded
    signal: Floats  # (n_times, n_chans), as the encoder got it
    onset: float
    duration: float
    evidence: float
    shown: str

    @torch.inference_mode()
    def decode(self, decoder: SentenceDecoder) -> list[Decoded]:
        """Return the sentence as the decoder revises it, if it is one."""
        (result,) = decoder(self.encoded)
        if not result.text or (result.abstained and self.evidence < _TO_DOUBT):
            return []
        return [replace(result, onset=self.onset, duration=self.duration)]


class SentenceFinder:
    """A sentence starts with a character, and ends after ``pause`` seconds without one.

    Without a pause it ends at the first space after half of `MAX_SECONDS`, and at the latest
    after all of them, which bounds the memory.
    """

    def __init__(self, decoder: SentenceDecoder, frames: FrameStream, pause: float) -> None:
        self.device = frames.encoder.device
        self.start, self.rate = frames.start, frames.rate
        self.n_before, self.n_after, self.n_pause, self.n_most = (
            max(1, round(seconds * self.rate)) for seconds in (BEFORE, AFTER, pause, MAX_SECONDS)
        )
        self.search = replace(decoder.finder.search, end_score=False)
        alphabet = self.search.ngram.alphabet
        self.space = alphabet.space
        self.search(np.zeros((1, alphabet.n_classes), np.float32))  # load it before time counts
        self._n_frames = 0
        self._reset()

    def _reset(self) -> None:
        self._frames: deque[tuple[Floats, Floats, Floats]] = deque()  # the rows of `Frames`
        self._beam, self._n_searched = Beam(self.search), 0
        self._first = self._last = 0  # the frames with the first character, and the latest
        self._label = BLANK  # of the latest frame
        self._peaks: list[float] = []  # the highest probability of each character
        self._activity = 0.0  # it no longer fades once it has reached _TO_SHOW

    def partial(self) -> str:
        """Advance the n-gram's search, and return its best text for the sentence under way."""
        if self._activity < _TO_SHOW and sum(self._peaks) < _TO_DOUBT:
            return ""
        if new := [self._frames[at][0] for at in range(self._n_searched, len(self._frames))]:
            self._beam.advance(np.array(new))
            self._n_searched += len(new)
        return self._beam.best()[0]

    def push(self, frames: Frames) -> list[Candidate]:
        """Take the next frames, and return the candidates that end in them."""
        ended = []
        for frame in zip(*frames, strict=True):
            self._take(*frame)
            limit = self.n_most // 2 if self._label == self.space else self.n_most
            is_over = self._n_frames - self._last > self.n_pause or len(self._frames) >= limit
            if self._peaks and is_over:
                ended += self.close()
        return ended

    def _take(self, log_probs: Floats, features: Floats, signal: Floats) -> None:
        self._frames.append((log_probs, features, signal))
        if self._activity < _TO_SHOW:
            self._activity = max(0, self._activity - _FADING / self.n_pause)
        if (label := int(log_probs.argmax())) != BLANK:
            self._first = self._first if self._peaks else self._n_frames
            self._last = self._n_frames
            earlier = self._peaks.pop() if label == self._label else 0
            self._peaks.append(max(earlier, math.exp(log_probs[label])))
            self._activity += self._peaks[-1] - earlier
        elif not self._peaks and len(self._frames) > self.n_before:
            self._frames.popleft()
        self._label, self._n_frames = label, self._n_frames + 1

    def close(self) -> list[Candidate]:
        """End the sentence under way, and return it if it may be one."""
        shown = self.partial()
        frames, first, last, evidence = self._frames, self._first, self._last, sum(self._peaks)
        self._reset()
        if evidence < _TO_TRUST:
            return []
        n_kept = len(frames) - max(0, self._n_frames - 1 - last - self.n_after)
        *columns, pieces = zip(*itertools.islice(frames, n_kept), strict=True)
        log_probs, features = (torch.tensor(np.array([c]), device=self.device) for c in columns)
        encoded = Encoded(log_probs, torch.tensor([n_kept], device=self.device), features)
        onset, duration = self.start + first / self.rate, (last + 1 - first) / self.rate
        return [Candidate(encoded, np.vstack(pieces), onset, duration, evidence, shown)]
