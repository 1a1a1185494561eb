"""Decoding with a trained network. This needs torch but not Lightning, so it starts quickly."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd
import torch

from neurolingua.common.decoding.decoder import BaseDecoder, check_subject
from neurolingua.common.decoding.finetuning import Earlier
from neurolingua.common.decoding.input_spec import InputSpec
from neurolingua.common.storage.checkpoints import Checkpoint, network_weights, read_checkpoint
from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.formats.opening import Source
from neurolingua.neurodata.readers.bids import open_with_sidecars
from neurolingua.neurodata.recordings.recording import Recording, Segment
from neurolingua.neurodata.recordings.signals import Floats, Signal, check_not_flat
from neurolingua.neurodata.recordings.windows import covering_windows, evenly_spaced
from neurolingua.shine.data.targets import Kind, read_competitor
from neurolingua.shine.decoding import attention
from neurolingua.shine.decoding.blend import Blend
from neurolingua.shine.decoding.cues import N_CUES
from neurolingua.shine.decoding.linear import LinearPath
from neurolingua.shine.network.baselines import NETWORKS
from neurolingua.shine.network.shine import Network, NoNetwork

logger = logging.getLogger(__name__)

_SAMPLES_PER_PASS = {"cpu": 2**12, "cuda": 2**17}  # few enough to stay in a CPU's cache
_MAX_SEGMENTS, _MAX_SECONDS = 24, 120  # of the data that calibrates attention, and of each segment


class Readout(NamedTuple):
    """A decoder's ``(n_outputs, n_times)``, and its ``(4, n_times)`` cues for `cues.match`."""

    output: Floats
    cues: Floats


@dataclass(frozen=True, repr=False)
class Decoder(BaseDecoder[Network]):
    """Reconstructs speech features from a recording of any length.

    Attributes
    ----------
    window, hop : int
        Length of the windows that it was trained on, and the step between them, in samples.
    targets : tuple of str
        What the output's rows hold, in order: "envelope", "mel" (`n_bands` rows), "speech".
    linear : LinearPath or None
        The linear filters, whose output is blended with the network's.
    blend : Blend
        The weights of the two outputs, and the threshold for speech.
    generic_blend : Blend or None
        The same for listeners who were not in training, if theirs was chosen apart.
    attention_slopes : tuple of float or None
        The calibration of `attention`, with a subject's own filter and with the generic one.

    Examples
    --------
    `load` returns a trained decoder. This one is untrained.

    >>> from neurolingua.neurodata import PRESETS
    >>> spec = InputSpec(PRESETS["shine"], n_chans=4, channels=None)
    >>> decoder = Decoder(NETWORKS["shine"](4, 1).eval(), spec, 128, 64, ("envelope",))
    >>> decoder(np.random.default_rng(0).standard_normal((4, 1280)), sfreq=128).shape
    (1, 640)
    """

    window: int
    hop: int
    targets: tuple[Kind, ...]
    linear: LinearPath | None = None
    blend: Blend = field(default_factory=Blend)
    attention_slopes: tuple[float, float] | None = None
    generic_blend: Blend | None = None

    @property
    def sfreq(self) -> float:
        """The rate of the output, in Hz."""
        return cast(float, self.input_spec.preprocessing.sfreq)  # training requires one

    @property
    def n_bands(self) -> int:
        """The number of rows of "mel": 10 from audio, or those of the user's spectrogram."""
        return self.network.n_outputs - len({*self.targets} - {"mel"})

    @property
    def has_network(self) -> bool:
        """Whether it is more than the linear path."""
        return not isinstance(self.network, NoNetwork)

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
        samples = np.arange(recording.signal.n_times) * self.sfreq / recording.sfreq
        return np.interp(samples, np.arange(len(speech)), speech).astype(np.float32)

    def attention(
        self,
        source: Source,
        talkers: Any,
        sfreq: float | None = None,
        channels: Sequence[str] | None = None,
        subject: str | None = None,
        *,
        window: float = 2.0,
        dwell: float = 60.0,
        trigger: int | str | None = None,
        onset: float = 0.0,
        stimulus_sfreq: float | None = None,
        audio_channel: str | None = None,
    ) -> pd.DataFrame:
        """Say, window by window, which of two talkers is attended.

        Parameters
        ----------
        source, sfreq, channels, subject
            As in calling the decoder.
        talkers : pair of paths or arrays, or path
            The audio or features of talkers A and B, or a stereo file with A on the left.
        window : float
            Seconds per decision.
        dwell : float
            The seconds to expect between switches. More is steadier, and follows later.
        trigger, onset, stimulus_sfreq, audio_channel
            As in a manifest, for both talkers.

        Returns
        -------
        DataFrame
            A row per window, with its ``onset`` and ``duration`` in seconds. ``attended`` (A or
            B), its ``confidence`` and ``probability_a`` rest on this window and all earlier ones;
            ``window_probability_a``, ``match_a`` and ``match_b`` on this window alone.
        """
        if not (slopes := self.for_subject(subject).attention_slopes):
            raise InputError(
                "This model is not calibrated for attention: it is older, or has no envelope. "
                "Train it again with fit."
            )
        if not (0.25 <= window < np.inf and 0 < dwell < 1e9):
            raise InputError("window must be at least 0.25 s, and dwell a positive number of s.")
        opened = attention.open_talkers(talkers, stimulus_sfreq, audio_channel)
        recording = open_with_sidecars(source, sfreq, channels)
        onset = attention.find_onset(source, trigger, onset)
        trial, envelopes = attention.cut_to_talkers(recording, opened, onset, self.sfreq)
        if trigger is None and not onset and recording.duration > trial.duration + 1:
            logger.warning(
                "%s lasts %.4g s and the talkers %.4g s, who are taken to start at its first "
                "sample. If they start later, give --trigger or --onset.",
                *(recording.name, recording.duration, trial.duration),
            )
        with self.input_spec.opened(trial) as prepared:
            scaled = self.input_spec.preprocessing.scale(prepared.signal)
            check_not_flat(recording.name, [scaled.gain])
            decoded = self.read_out(scaled, subject).cues
        n_times, length = min(map(len, [decoded[0], *envelopes])), round(window * self.sfreq)
        if n_times < length:
            raise InputError(f"{trial.name} has both talkers for under {window:g} s, the window.")
        heard = attention.talker_cues((envelope[:n_times] for envelope in envelopes), self.sfreq)
        matches = attention.match_windows(decoded, heard, length)
        table = attention.follow(matches, length / self.sfreq, slopes[subject is None], dwell)
        return table.assign(onset=table["onset"] + max(onset, 0))

    def calibrate_attention(self, val: Sequence[Segment]) -> tuple[float, float]:
        """Return `attention_slopes`, for a decoder that was not fitted to ``val``.

        Without any competitor, the stimulus at another time stands in for one.
        """
        val = [segment for segment in val if read_competitor(segment) is not None] or val
        sfreq, own, generic = self.sfreq, [], []
        for segment in evenly_spaced(val, _MAX_SEGMENTS):
            assert segment.stimulus
            n_times = min(segment.n_times, round(_MAX_SECONDS * sfreq))
            envelope, other = segment.stimulus.read(0, n_times)[0], read_competitor(segment)
            ignored = np.roll(envelope, n_times // 2) if other is None else other[0, :n_times]
            heard = attention.talker_cues([envelope, ignored], sfreq)
            signal = self.input_spec.preprocessing.scale(segment.signal.crop(0, n_times))
            own.append((self.read_out(signal, segment.subject).cues, heard))
            if len(self.input_spec.subjects) > 1:
                generic.append((self.read_out(signal).cues, heard))
        return attention.fit_slope(own, sfreq), attention.fit_slope(generic or own, sfreq)

    def _decode(self, recording: Recording, subject: str | None) -> Floats:
        check_subject(subject, self.input_spec.subjects)
        with self.input_spec.opened(recording) as recording:
            signal = recording.signal
            length = recording.epoch_length or signal.n_times
            pieces = [signal.crop(at, at + length) for at in range(0, signal.n_times, length)]
            scaled = [self.input_spec.preprocessing.scale(piece) for piece in pieces]
            check_not_flat(recording.name, [piece.gain for piece in scaled])
            outputs = [self.reconstruct(piece, subject) for piece in scaled]
        return np.stack(outputs) if recording.epoch_length else outputs[0]

    def reconstruct(self, signal: Signal, subject: str | None = None) -> Floats:
        """Return ``(n_outputs, n_times)`` for a scaled signal. A new subject is no error."""
        return self.read_out(signal, subject).output

    def read_out(self, signal: Signal, subject: str | None = None) -> Readout:
        """Like `reconstruct`, with the cues. Without a linear path, the quick ones are 0."""
        subject = subject if subject in self.input_spec.subjects else None
        decoder = self.for_subject(subject)
        paths = [decoder.apply_network(signal)] if decoder.has_network else []
        quick = np.zeros((N_CUES - 1, signal.n_times), np.float32)
        if decoder.linear:
            linear, quick = decoder.linear.read_out(signal, subject)
            paths.append(linear)
        output = decoder.combine(paths, subject)
        return Readout(output, np.vstack([output[0], quick]))

    def combine(self, paths: Sequence[Floats], subject: str | None) -> Floats:
        """Blend the network's and the linear path's ``(n_outputs, n_times)`` for ``subject``."""
        is_known = subject in self.input_spec.subjects
        return (self.blend if is_known else self.generic_blend or self.blend)(paths, self.targets)

    @torch.inference_mode()
    def apply_network(self, signal: Signal) -> Floats:
        """Return the network's ``(n_outputs, n_times)``, computed in float32.

        Overlapping windows fade into each other, which leaves no seams.
        """
        device, dtype = self.device, next(self.network.parameters()).dtype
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
                predictions = self.network(windows.to(dtype)).fused
            for start, prediction in zip(group, predictions.float().cpu().numpy(), strict=True):
                output[:, start : start + window] += fade * prediction
                coverage[start : start + window] += fade
        output /= coverage
        return output

    def describe(self) -> Checkpoint:
        name = next(name for name, kind in _kinds().items() if type(self.network) is kind)
        settings = {"name": name, "network": self.network.settings, "targets": self.targets}
        return super().describe() | {"decoder": settings | {"window": self.window, "hop": self.hop}}

    def learned(self) -> Checkpoint:
        linear = self.linear and self.linear.to_dict()
        generic = self.generic_blend and asdict(self.generic_blend)
        own = {"linear": linear, "blend": asdict(self.blend), "generic_blend": generic}
        return super().learned() | own | {"attention_slopes": self.attention_slopes}

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint) -> "Decoder":
        """Build the decoder that ``checkpoint`` holds."""
        settings = checkpoint["decoder"]
        if settings["name"] not in _kinds():
            raise InputError(
                f"The model's network is '{settings['name']}'. "
                "Add it to neurolingua.shine.NETWORKS before loading the run."
            )
        network = _kinds()[settings["name"]](**settings["network"]).eval()
        network.load_state_dict(network_weights(checkpoint))
        input_spec = InputSpec.from_dict(checkpoint["schema"])
        decoder = cls(network, input_spec, settings["window"], settings["hop"], settings["targets"])
        return decoder.with_learned(checkpoint)

    def with_learned(self, checkpoint: Checkpoint) -> "Decoder":
        """Return this decoder with the linear path, blend and earlier model of ``checkpoint``."""
        linear = checkpoint["linear"] and LinearPath.from_dict(checkpoint["linear"])
        earlier = Earlier.read(checkpoint, self.from_checkpoint)
        blend, slopes = Blend(**checkpoint["blend"]), checkpoint["attention_slopes"]
        generic = checkpoint["generic_blend"] and Blend(**checkpoint["generic_blend"])
        decoder = replace(self, linear=linear, blend=blend, generic_blend=generic)
        return replace(decoder, attention_slopes=slopes, earlier=earlier)


def _kinds() -> dict[str | None, type[Network]]:
    return {None: NoNetwork} | NETWORKS


def load(run: str | Path, device: str | torch.device = "cpu") -> Decoder:
    """Return the decoder of a run folder, or of a checkpoint file, on ``device``."""
    return Decoder.from_checkpoint(read_checkpoint(run, "shine")).to(device)
