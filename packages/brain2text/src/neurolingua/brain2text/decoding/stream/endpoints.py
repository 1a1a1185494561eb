"""Finding sentences in a stream of frames, and decoding them as they grow."""

import itertools
import math
from collections import deque
from dataclasses import replace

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
# sentence is kept if it is confident, is shown while it grows, and is kept even if doubtful.
_TO_TRUST, _TO_SHOW, _TO_DOUBT = 1.5, 3.0, 10.0


class SentenceFinder:
    """A sentence starts with a character, and ends after ``pause`` seconds without one.

    Without a pause it ends at the first space after half of `MAX_SECONDS`, and at the latest
    after all of them, which bounds the memory.
    """

    def __init__(self, decoder: SentenceDecoder, frames: FrameStream, pause: float) -> None:
        self.decoder, self.device = decoder, frames.encoder.device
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
        self._frames: deque[tuple[Floats, Floats]] = deque()  # log-probabilities and features
        self._beam, self._n_searched = Beam(self.search), 0
        self._first = self._last = 0  # the frames with the first character, and the latest
        self._label = BLANK  # of the latest frame
        self._peaks: list[float] = []  # the highest probability of each character

    def partial(self) -> str:
        """Advance the n-gram's search, and return its best text for the sentence under way."""
        if sum(self._peaks) < _TO_SHOW:
            return ""
        if new := [self._frames[at][0] for at in range(self._n_searched, len(self._frames))]:
            self._beam.advance(np.array(new))
            self._n_searched += len(new)
        return self._beam.best()[0]

    def push(self, frames: Frames) -> list[Decoded]:
        """Take the next frames, and return the sentences that end in them."""
        ended = []
        for log_probs, features in zip(*frames, strict=True):
            self._take(log_probs, features)
            limit = self.n_most // 2 if self._label == self.space else self.n_most
            is_over = self._n_frames - self._last > self.n_pause or len(self._frames) >= limit
            if self._peaks and is_over:
                ended += self.close()
        return ended

    def _take(self, log_probs: Floats, features: Floats) -> None:
        self._frames.append((log_probs, features))
        if (label := int(log_probs.argmax())) != BLANK:
            self._first = self._first if self._peaks else self._n_frames
            self._last = self._n_frames
            earlier = self._peaks.pop() if label == self._label else 0
            self._peaks.append(max(earlier, math.exp(log_probs[label])))
        elif not self._peaks and len(self._frames) > self.n_before:
            self._frames.popleft()
        self._label, self._n_frames = label, self._n_frames + 1

    @torch.inference_mode()
    def close(self) -> list[Decoded]:
        """End the sentence under way, and return it as the decoder revises it, if it is one."""
        frames, first, last, evidence = self._frames, self._first, self._last, sum(self._peaks)
        self._reset()
        if evidence < _TO_TRUST:
            return []
        n_kept = len(frames) - max(0, self._n_frames - 1 - last - self.n_after)
        columns = zip(*itertools.islice(frames, n_kept), strict=True)
        log_probs, features = (torch.tensor(np.array([c]), device=self.device) for c in columns)
        lengths = torch.tensor([n_kept], device=self.device)
        (result,) = self.decoder(Encoded(log_probs, lengths, features))
        if not result.text or (result.abstained and evidence < _TO_DOUBT):
            return []
        onset, duration = self.start + first / self.rate, (last + 1 - first) / self.rate
        return [replace(result, onset=onset, duration=duration)]
