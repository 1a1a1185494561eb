"""Decoding with a trained network. This needs torch but not Lightning, so it starts quickly."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
import torch

from neurolingua.common.decoding.decoder import check_device, check_subject
from neurolingua.common.decoding.finetuning import Earlier
from neurolingua.common.decoding.input_spec import InputSpec
from neurolingua.common.storage.checkpoints import Checkpoint, read_checkpoint
from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.formats.opening import Source
from neurolingua.neurodata.readers.bids import open_with_sidecars
from neurolingua.neurodata.recordings.recording import Recording
from neurolingua.neurodata.recordings.signals import Floats, Signal
from neurolingua.neurodata.recordings.windows import covering_windows
from neurolingua.shine.data.targets import Kind
from neurolingua.shine.decoding.blend import Blend
from neurolingua.shine.decoding.linear import LinearPath
from neurolingua.shine.network.baselines import NETWORKS
from neurolingua.shine.network.shine import Network

_SAMPLES_PER_PASS = {"cpu": 2**12, "cuda": 2**17}  # few enough to stay in a CPU's cache


@dataclass(frozen=True)
class Decoder:
    """Reconstructs speech features from a recording of any length.

    Attributes
    ----------
    network : Network
        The trained network.
    input_spec : InputSpec
        The preprocessing and channels that it was trained with.
    window, hop : int
        Length of the windows that it was trained on, and the step between them, in samples.
    targets : tuple of str
        What the output's rows hold, in order: "envelope", "mel" (10 rows), "speech".
    linear : LinearPath or None
        The filters whose output joins the network's.
    blend : Blend
        How it does.
    earlier : Earlier or None
        After fine-tuning, the decoder of the listeners who were absent from it.
    """

    network: Network
    input_spec: InputSpec
    window: int
    hop: int
    targets: tuple[Kind, ...]
    linear: LinearPath | None = None
    blend: Blend = field(default_factory=Blend)
    earlier: "Earlier[Decoder] | None" = None

    @property
    def sfreq(self) -> float:
        """The rate of the output, in Hz."""
        return cast(float, self.input_spec.preprocessing.sfreq)  # training requires one

    def to(self, device: str | torch.device) -> Self:
        """Move the network to ``device``."""
        self.network.to(check_device(device))
        return self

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
            Who was recorded, if they were in training. Without it, the generic filter is used.

        Returns
        -------
        array, shape (n_outputs, n_times) or (n_epochs, n_outputs, n_times)
            The `targets` at `sfreq` Hz. The envelope and the bands are in arbitrary units.
            Speech is from 0 to 1, and above 0.5 where it is detected.
        """
        return self._decode(open_with_sidecars(source, sfreq, channels), subject)

    decode = __call__

    def detect_speech(
        self,
        source: Source,
        sfreq: float | None = None,
        channels: Sequence[str] | None = None,
        subject: str | None = None,
    ) -> Floats:
        """Return the speech row alone, with a value for every sample of a continuous ``source``."""
        if "speech" not in self.targets:
            raise InputError("This model does not detect speech. Train with --data.detection.")
        recording = open_with_sidecars(source, sfreq, channels)
        if recording.epoch_length:
            raise InputError(f"{recording.name} holds epochs. Decode them to a .npy file.")
        speech = self._decode(recording, subject)[-1]
        places = np.arange(recording.signal.n_times) * self.sfreq / recording.sfreq
        return np.interp(places, np.arange(len(speech)), speech).astype(np.float32)

    def _decode(self, recording: Recording, subject: str | None) -> Floats:
        check_subject(subject, self.input_spec.subjects)
        with self.input_spec.opened(recording) as recording:
            signal = recording.signal
            length = recording.epoch_length or signal.n_times
            pieces = [signal.crop(at, at + length) for at in range(0, signal.n_times, length)]
            scaled = [self.input_spec.preprocessing.scale(piece) for piece in pieces]
            if not any(piece.gain.any() for piece in scaled):
                raise InputError(
                    f"{recording.name} is flat on every channel: there is nothing to decode."
                )
            outputs = [self.reconstruct(piece, subject) for piece in scaled]
        return np.stack(outputs) if recording.epoch_length else outputs[0]

    def reconstruct(self, signal: Signal, subject: str | None = None) -> Floats:
        """Return ``(n_outputs, n_times)`` for a preprocessed signal of anyone, known or not."""
        subject = subject if subject in self.input_spec.subjects else None
        if self.earlier and subject in self.earlier.subjects:
            device = next(self.network.parameters()).device
            return self.earlier.model.to(device).reconstruct(signal, subject)
        paths = [self.apply_network(signal)]
        if self.linear:
            paths.append(self.linear.predict(signal, subject))
        return self.blend(paths, self.targets)

    @torch.inference_mode()
    def apply_network(self, signal: Signal) -> Floats:
        """Return the network's ``(n_outputs, n_times)``, computed in float32.

        Overlapping windows fade into each other, which leaves no seams.
        """
        weight = next(self.network.parameters())
        device = weight.device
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
                predictions = self.network(windows.to(weight)).fused
            for start, prediction in zip(group, predictions.float().cpu().numpy(), strict=True):
                output[:, start : start + window] += fade * prediction
                coverage[start : start + window] += fade
        output /= coverage
        return output

    def describe(self) -> Checkpoint:
        """Return the plain values that say what kind of decoder this is."""
        name = next(name for name, kind in NETWORKS.items() if type(self.network) is kind)
        settings = {"name": name, "network": self.network.settings, "targets": self.targets}
        return {
            "schema": self.input_spec.to_dict(),
            "decoder": settings | {"window": self.window, "hop": self.hop},
        }

    def learned(self) -> Checkpoint:
        """Return what was learned besides the network's weights."""
        linear, earlier = (part and part.to_dict() for part in (self.linear, self.earlier))
        return {"linear": linear, "blend": asdict(self.blend), "earlier": earlier}

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint) -> "Decoder":
        """Build the decoder that ``checkpoint`` holds."""
        settings, weights = read_settings(checkpoint), checkpoint["state_dict"]
        if settings["name"] not in NETWORKS:
            raise InputError(
                f"The model's network is '{settings['name']}'. "
                "Add it to neurolingua.shine.NETWORKS before loading the run."
            )
        network = NETWORKS[settings["name"]](**settings["network"]).eval()
        network.load_state_dict(
            {k.removeprefix("network."): v for k, v in weights.items() if k.startswith("network.")}
        )
        input_spec = InputSpec.from_dict(checkpoint["schema"])
        decoder = cls(network, input_spec, settings["window"], settings["hop"], settings["targets"])
        return decoder.with_learned(checkpoint)

    def with_learned(self, checkpoint: Checkpoint) -> "Decoder":
        """Return this decoder with what `learned` gave for ``checkpoint``."""
        linear = LinearPath.from_dict(stored) if (stored := checkpoint.get("linear")) else None
        blend, earlier = checkpoint.get("blend", {}), Earlier.read(checkpoint, self.from_checkpoint)
        return replace(self, linear=linear, blend=Blend(**blend), earlier=earlier)


def read_settings(checkpoint: Checkpoint) -> dict[str, Any]:
    """Return the decoder's settings, with those that format 1 leaves unsaid."""
    settings: dict[str, Any] = checkpoint["decoder"]
    if "name" in settings:
        return settings
    network = settings["network"] | {"ablations": []}
    targets = ("envelope", "mel") if network["n_outputs"] > 1 else ("envelope",)
    return settings | {"name": "shine", "network": network, "targets": targets}


def load(run: str | Path, device: str | torch.device = "cpu") -> Decoder:
    """Return the decoder of a run folder, or of a checkpoint file, on ``device``."""
    return Decoder.from_checkpoint(read_checkpoint(run, "shine")).to(device)
