"""From a stream's raw samples to the causal encoder's frames, a block at a time."""

from collections import deque
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F

from neurolingua.brain2text.data.alphabet import BLANK
from neurolingua.brain2text.decoding.stream.cpu_inference import packed
from neurolingua.brain2text.network.causal import CausalEncoder, Memory
from neurolingua.common.decoding.input_spec import InputSpec
from neurolingua.neurodata.preprocessing import emg
from neurolingua.neurodata.preprocessing.causal import CausalFilter
from neurolingua.neurodata.recordings.channels import drop_auxiliary
from neurolingua.neurodata.recordings.recording import Recording
from neurolingua.neurodata.recordings.signals import ArraySignal, Floats

_CERTAIN = 30.0  # a logit that leaves the other classes no chance


class Frames(NamedTuple):
    """Consecutive outputs, ``(n, n_classes)`` and ``(n, width)``, and the scaled signal at each."""

    log_probs: Floats
    features: Floats
    signal: list[Floats]  # (n_times, n_chans) each; the first label of a stride has all of it


class FrameStream:
    """Filters, scales and encodes a stream, with the frames that training computes at once.

    ``layout`` gives the stream's rate and channels; its samples are not read.

    Attributes
    ----------
    rows : list of int
        The stream's channels that `push` takes.
    names : tuple of str
        Their names, for messages.
    start, rate : float
        The second of the first frame, and frames per second.
    input_layer : tuple of Tensor
        The subject's matrix and bias, as `InputLayer.fold` gives them. It may be replaced.
    """

    def __init__(
        self, encoder: CausalEncoder, input_spec: InputSpec, layout: Recording, subject: int
    ) -> None:
        numbered = replace(layout, signal=_numbered(layout.signal.n_chans))
        chosen = input_spec.choose(drop_auxiliary(numbered))
        self.preprocessing = settings = input_spec.preprocessing
        self.rows = _numbers(chosen)
        self.names = chosen.channels or tuple(f"row {row}" for row in self.rows)
        self.filter = CausalFilter(chosen, settings)
        output = _numbered(self.filter.n_chans)
        filtered = emg.with_features(chosen, output) if settings.emg_features else chosen
        self._order = _numbers(input_spec.arrange(replace(filtered, signal=output)))
        sfreq, stride = encoder.sfreq, encoder.downsampling.stride
        self._scale = settings.running_scale(input_spec.n_chans, sfreq)

        self.encoder, self._memory = packed(encoder), Memory()
        self.start = float(encoder.frame_centres(1)) / sfreq
        self.rate = sfreq / stride * encoder.n_labels
        with torch.no_grad():
            self.input_layer = encoder.sensors.fold(torch.tensor([subject], device=encoder.device))
        self._held = torch.empty(0, input_spec.n_chans)  # the start of a stride
        self._n_samples, self._n_strides = 0, 0
        # The signal of each stride, from the middle of the next frame on.
        self._strides = deque([self._held.numpy()] * (encoder.delay - 2))

    @torch.inference_mode()
    def push(self, samples: Floats, is_last: bool = False) -> Frames:
        """Take ``(len(rows), n_times)`` samples, and return the frames that they complete."""
        encoder, stride = self.encoder, self.encoder.downsampling.stride
        scaled = self._scale.push(self.filter.push(samples, is_last)[self._order])
        signal = torch.cat([self._held, torch.from_numpy(scaled).T])
        self._n_samples += scaled.shape[1]
        if is_last:
            signal = F.pad(signal, (0, 0, 0, encoder.n_padded(self._n_samples) - self._n_samples))
        n_strides = len(signal) // stride
        signal, self._held = signal.tensor_split([n_strides * stride])
        if not n_strides:
            return Frames(nothing := np.empty((0, 0), np.float32), nothing, [])

        matrix, bias = self.input_layer
        x = torch.baddbmm(bias, signal[None].to(matrix), matrix)
        first = max(0, encoder.delay - self._n_strides) * encoder.n_labels
        logits, features = (y[0].cpu().numpy() for y in encoder.step(x, self._memory)[:2])
        self._n_strides += n_strides
        self._strides.extend(signal.numpy().reshape(n_strides, stride, -1))
        strides = [self._strides.popleft() for _ in range(n_strides)]
        is_void = np.repeat([not samples.any() for samples in strides], encoder.n_labels)
        pieces = [s[:0] if label else s for s in strides for label in range(encoder.n_labels)]
        # Absurd samples can overflow the encoder, until they have left its memory.
        is_lost = ~np.isfinite(logits).all(axis=1)
        logits[is_lost] = features[is_lost] = 0
        logits[is_void | is_lost, BLANK] += _CERTAIN
        log_probs = torch.from_numpy(logits[first:]).log_softmax(1).numpy()
        return Frames(log_probs, features[first:], pieces[first:])


def _numbered(n_chans: int) -> ArraySignal:
    """Return a signal whose channels hold their own rows, so that picking shows which it took."""
    return ArraySignal(np.arange(n_chans)[:, None])


def _numbers(recording: Recording) -> list[int]:
    return recording.signal.read()[:, 0].astype(int).tolist()
