"""Decoding with a trained network. This needs torch but not Lightning, so it starts quickly."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import numpy as np
import torch

from neurolingua.common.checkpoints import Checkpoint, read_checkpoint
from neurolingua.common.schema import Schema
from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.formats import Source, open_recording
from neurolingua.neurodata.signals import Floats, Signal
from neurolingua.neurodata.windows import covering_windows
from neurolingua.shine.network import Shine

_SAMPLES_PER_PASS = {"cpu": 2**12, "cuda": 2**17}  # few enough to stay in a CPU's cache


@dataclass(frozen=True)
class Decoder:
    """Reconstructs speech features from a recording of any length.

    Attributes
    ----------
    network : Shine
        The trained network. Move it with ``network.to("cuda")`` to decode on a GPU.
    schema : Schema
        The preprocessing and channels that it was trained with.
    window, hop : int
        Length of the windows that it was trained on, and the step between them, in samples.
    """

    network: Shine
    schema: Schema
    window: int
    hop: int

    @property
    def sfreq(self) -> float:
        """The rate of the output, in Hz."""
        return cast(float, self.schema.preprocessing.sfreq)  # training requires one

    def __call__(
        self,
        source: Source,
        sfreq: float | None = None,
        channels: Sequence[str] | None = None,
        subject: str | None = None,
    ) -> Floats:
        """Preprocess ``source`` as in training, and reconstruct what was heard.

        Parameters
        ----------
        source : path, array, mne.io.Raw or mne.Epochs
            An array is ``(n_chans, n_times)`` or ``(n_epochs, n_chans, n_times)``.
        sfreq : float or None
            Samples per second, for an array or a ``.npy`` file.
        channels : sequence of str or None
            Names of an array's channels. Without them it must be in the training order.
        subject : str or None
            Who was recorded. This network treats everyone alike, so it changes nothing.

        Returns
        -------
        array, shape (n_outputs, n_times) or (n_epochs, n_outputs, n_times)
            The envelope and then any Mel bands, at `sfreq` Hz, in arbitrary units.
        """
        with self.schema.opened(open_recording(source, sfreq, channels)) as recording:
            signal = recording.signal
            length = recording.epoch_length or signal.n_times
            pieces = [signal.crop(at, at + length) for at in range(0, signal.n_times, length)]
            scaled = [self.schema.preprocessing.scale(piece) for piece in pieces]
            if not any(piece.gain.any() for piece in scaled):
                raise InputError(
                    f"{recording.name} is flat on every channel: there is nothing to decode."
                )
            outputs = [self.reconstruct(piece) for piece in scaled]
        return np.stack(outputs) if recording.epoch_length else outputs[0]

    decode = __call__

    @torch.inference_mode()
    def reconstruct(self, signal: Signal) -> Floats:
        """Return ``(n_outputs, n_times)`` for a preprocessed signal, computed in float32.

        Overlapping windows fade into each other, which leaves no seams.
        """
        device = self.network.fusion.weight.device
        window = min(self.window, signal.n_times)
        starts = covering_windows(signal.n_times, window, self.hop)
        fade = np.hanning(window + 2)[1:-1].astype(np.float32)
        output = np.zeros((self.network.n_outputs, signal.n_times), np.float32)
        coverage = np.zeros(signal.n_times, np.float32)
        n_per_pass = max(1, _SAMPLES_PER_PASS.get(device.type, 2**14) // window)
        for first in range(0, len(starts), n_per_pass):
            group = starts[first : first + n_per_pass]
            block = torch.from_numpy(signal.read(group[0], group[-1] + window)).to(device)
            windows = torch.stack([block[:, start : start + window] for start in group - group[0]])
            with torch.autocast(device.type, enabled=False):
                predictions = self.network(windows.to(self.network.fusion.weight)).fused
            for start, prediction in zip(group, predictions.float().cpu().numpy(), strict=True):
                output[:, start : start + window] += fade * prediction
                coverage[start : start + window] += fade
        output /= coverage
        return output

    def describe(self) -> Checkpoint:
        """Return the plain values from which `from_checkpoint` builds such a decoder."""
        return {
            "schema": self.schema.to_dict(),
            "decoder": {"network": self.network.settings, "window": self.window, "hop": self.hop},
        }

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint) -> "Decoder":
        """Build the decoder that ``checkpoint`` holds."""
        settings, weights = checkpoint["decoder"], checkpoint["state_dict"]
        network = Shine(**settings["network"]).eval()
        network.load_state_dict(
            {k.removeprefix("network."): v for k, v in weights.items() if k.startswith("network.")}
        )
        schema = Schema.from_dict(checkpoint["schema"])
        return cls(network, schema, settings["window"], settings["hop"])


def load(run: str | Path) -> Decoder:
    """Return the decoder of a run folder, or of a checkpoint file."""
    return Decoder.from_checkpoint(read_checkpoint(run, "shine"))
