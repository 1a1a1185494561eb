"""The settings of preprocessing, and the order of its steps."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, Self

from neurolingua.neurodata.errors import InputError, check_choice, name_some
from neurolingua.neurodata.preprocessing.breaks import break_at_steps, bridge_bad_spans
from neurolingua.neurodata.preprocessing.causal import filter_causally
from neurolingua.neurodata.preprocessing.cleaning import can_clean, clean
from neurolingua.neurodata.preprocessing.emg import emg_features
from neurolingua.neurodata.preprocessing.filtering import filter_recording
from neurolingua.neurodata.preprocessing.implants import Activity, activity_of
from neurolingua.neurodata.preprocessing.padding import fill_padding, mark_padding
from neurolingua.neurodata.preprocessing.reference import rereference
from neurolingua.neurodata.preprocessing.running import RunningScale
from neurolingua.neurodata.preprocessing.scaling import Scaled
from neurolingua.neurodata.preprocessing.trials import (
    Features,
    attach_features,
    compute_features,
    cut_trials,
)
from neurolingua.neurodata.preprocessing.trigger_lines import check_no_trigger_line
from neurolingua.neurodata.preprocessing.voxels import clean_voxels
from neurolingua.neurodata.recordings.channels import choose_channels, pick_channels, with_auxiliary
from neurolingua.neurodata.recordings.corrected import as_stored, before_projection
from neurolingua.neurodata.recordings.recording import Recording
from neurolingua.neurodata.recordings.signals import Signal


@dataclass(frozen=True)
class Preprocessing:
    """How a signal is prepared, in training and in decoding alike.

    Attributes
    ----------
    channels : str or None
        Keep one type (eeg, meg, mag or grad), or the names given between commas.
    reference : str or None
        For EEG and high gamma: average, or the reference channels between commas. They may be
        auxiliary channels, such as EXG1,EXG2.
    notch : float or None
        Mains frequency to remove, with its harmonics, in Hz.
    highpass : float or None
        Lower edge of the pass band, in Hz.
    lowpass : float or None
        Upper edge of the pass band, in Hz.
    sfreq : float or None
        Rate to resample to, in Hz. fMRI keeps its own.
    emg_features : bool
        Replace each channel with four features of muscle activity, at sfreq.
    speech : bool
        Cut a trial per sound that was played, with its envelope and Mel bands.
    detrend : int
        For fMRI: order of the polynomial to remove from each voxel; 0 removes the mean.
    confounds : bool
        For fMRI: also remove the confounds that a manifest names, or that fMRIPrep wrote.
    lag : float
        For fMRI: seconds by which events are delayed, to meet the haemodynamic response.
    scaling : {"standard", "robust"}
        Scale each channel by mean and deviation, or by median and interquartile range.
    clip : float or None
        Limit on the scaled samples.
    causal : bool
        Use filters that can follow a live signal. brain2text then scales by the past, too.
    clean : bool
        For EEG and MEG: interpolate noisy and flat channels, and suppress hum, blinks and other
        large transients. If causal, it only makes a notch remove both 50 and 60 Hz.
    project : bool
        Apply the SSP projectors and the CTF compensation that a file stores.
    activity : {"auto", "voltage", "spikes", "high-gamma"}
        What to decode: the filtered signal; binned spike counts or band power; or the amplitude
        from 70 to 150 Hz. The last two are smoothed, in place of notch, highpass and lowpass.
        auto goes by the modality, and takes high gamma from ECoG and sEEG.
    smoothing : float
        For spikes and high gamma: the deviation of the Gaussian window, in seconds.

    Examples
    --------
    >>> import numpy as np
    >>> from neurolingua.neurodata import Preprocessing, open_recording
    >>> recording = open_recording(np.random.default_rng(0).normal(size=(4, 2560)), 256)
    >>> (prepared,) = Preprocessing(sfreq=64).prepare(recording)
    >>> prepared.signal.read().shape
    (4, 640)
    """

    channels: str | None = None
    reference: str | None = None
    notch: float | None = None
    highpass: float | None = None
    lowpass: float | None = None
    sfreq: float | None = None
    emg_features: bool = False
    speech: bool = False
    detrend: int = 1
    lag: float = 0.0
    scaling: Literal["standard", "robust"] = "standard"
    clip: float | None = None
    causal: bool = False
    clean: bool = False  # the presets turn it on
    project: bool = True
    confounds: bool = False
    activity: Activity = "voltage"
    smoothing: float = 0.02

    def __post_init__(self) -> None:
        for name in ("notch", "highpass", "lowpass", "sfreq", "clip"):
            if (value := getattr(self, name)) is not None:
                if not 0 < value < math.inf:
                    raise InputError(f"preprocessing.{name} must be above 0, got {value}.")
                object.__setattr__(self, name, float(value))  # 64 and 64.0 are one cache key
        object.__setattr__(self, "lag", float(self.lag))
        if (self.highpass or 0) >= min(self.lowpass or math.inf, (self.sfreq or math.inf) / 2):
            raise InputError("preprocessing.highpass must be below lowpass, and below sfreq / 2.")
        if not 0 <= self.detrend <= 10 or self.scaling not in ("standard", "robust"):
            raise InputError(
                "preprocessing.detrend must be 0 to 10, and scaling standard or robust."
            )
        if self.notch and self.notch < 10:
            raise InputError(f"preprocessing.notch is the mains frequency, got {self.notch:g} Hz.")
        if self.emg_features and self.sfreq is None:
            raise InputError("preprocessing.emg_features needs sfreq, the rate of the features.")
        check_choice("preprocessing.activity", self.activity, Activity)
        if self.emg_features and self.activity not in ("auto", "voltage"):
            raise InputError(f"preprocessing.emg_features does not go with {self.activity}.")
        if not 0 <= self.smoothing <= 0.2:
            raise InputError(f"preprocessing.smoothing must be 0 to 0.2 s, got {self.smoothing}.")

    def suited_to(self, read: Callable[[], Recording]) -> Self:
        """Settle an ``activity`` of auto, for which alone a recording is opened with ``read``."""
        if self.activity != "auto" or self.emg_features:
            return self.following("voltage")
        recording = choose_channels(read(), self.channels) if self.channels else read()
        return self.following(activity_of(recording))

    def following(self, activity: Activity) -> Self:
        """Put ``activity``, such as a trained model's, in the place of auto."""
        return replace(self, activity=activity) if self.activity == "auto" else self

    def prepare(
        self, recording: Recording, features: Features = compute_features
    ) -> list[Recording]:
        """Return the recording after all steps but scaling; with ``speech``, its trials."""
        is_delayed = recording.modality == "fmri" and not recording.epoch_length
        recording = drop_stray_events(recording, self.lag * is_delayed)
        if self.activity == "spikes":  # which a manifest need not say as well
            recording = replace(recording, modality="spikes")
        has_trials = self.speech and recording.sounds
        results = []
        for raw, sound in cut_trials(recording) if has_trials else [(recording, None)]:
            prepared = self.prepare_signal(raw)
            results.append(attach_features(prepared, sound, features) if sound else prepared)
            check_no_trigger_line(raw, results[-1])
        return results

    def prepare_signal(self, recording: Recording) -> Recording:
        """Apply the steps that change the signal. Event times, being seconds, stay."""
        if self.activity == "auto":
            return self.suited_to(lambda: recording).prepare_signal(recording)
        if recording.modality == "fmri":
            return clean_voxels(recording, self.detrend, self.lag, self.confounds)
        if self.channels:
            recording = choose_channels(recording, self.channels)
        n_chans, recording = recording.signal.n_chans, self.with_reference(recording)
        n_added, recording = recording.signal.n_chans - n_chans, replace(recording, auxiliary=None)
        recording = recording if self.project else as_stored(recording)
        recording, unpadded = fill_padding(recording)
        is_causal = self.causal or self.activity != "voltage"
        recording = filter_causally(recording, self) if is_causal else self._filter(recording)
        recording = mark_padding(recording, unpadded)
        return pick_channels(recording, range(n_chans)) if n_added else recording

    def with_reference(self, recording: Recording) -> Recording:
        """Put back the auxiliary channels that are the reference."""
        names = self.reference.split(",") if self.reference and not self.emg_features else ()
        return with_auxiliary(recording, names)

    def _filter(self, recording: Recording) -> Recording:
        stored_sfreq, sfreq = recording.sfreq, None if self.emg_features else self.sfreq
        if is_cleaned := self.clean and not self.emg_features and can_clean(recording):
            recording, projectors = before_projection(recording)
        recording = bridge_bad_spans(break_at_steps(recording))
        recording = filter_recording(recording, self.notch, self.highpass, self.lowpass, sfreq)
        if is_cleaned:
            recording = clean(recording, stored_sfreq, projectors, self.reference)
        if self.reference:  # after cleaning, or it would spread a noisy channel
            recording = rereference(recording, self.reference)
        if self.emg_features and self.sfreq:
            recording = emg_features(recording, self.sfreq)
        return recording

    def scale(self, signal: Signal, sample: Signal | None = None) -> Scaled:
        """Scale and clip ``signal`` by its own statistics, or by those of a ``sample`` of it.

        Call this on each segment after splitting, so that no part's scaling knows another's.
        """
        return Scaled(signal, self.clip, self._is_robust, sample)

    def running_scale(self, n_chans: int, sfreq: float) -> RunningScale:
        """Return what scales and clips a causally filtered signal by its past."""
        return RunningScale(n_chans, sfreq, self.clip, self._is_robust, self.activity == "spikes")

    @property
    def _is_robust(self) -> bool:
        return self.scaling == "robust" and self.activity != "spikes"  # whose quartiles may be 0


def drop_stray_events(recording: Recording, lag: float = 0.0) -> Recording:
    """Drop and note the sounds, and the events ``lag`` seconds later, outside the recording."""
    events, duration = recording.events, recording.duration
    if note := events.attrs.get("note"):
        recording = recording.with_note(note)
    if lost := [s.path.name for s in recording.sounds if not 0 <= s.onset < duration]:
        sounds = tuple(sound for sound in recording.sounds if 0 <= sound.onset < duration)
        note = f"Dropped sounds that start outside the recording: {name_some(lost)}."
        recording = replace(recording, sounds=sounds).with_note(note)
    is_inside = (events["onset"] + lag).between(0, duration, "left")
    if is_inside.all():
        return recording
    if is_inside.mean() < 0.5 and (last := events["onset"].max()) > 10 * duration:
        raise InputError(
            f"{recording.name} lasts {duration:g} s, but its events reach {last:g}. "
            "Give onsets in seconds, not milliseconds or samples."
        )
    kept = replace(recording, events=events[is_inside].reset_index(drop=True))
    n_outside = len(events) - len(kept.events)
    return kept.with_note(f"Dropped {n_outside} of {len(events)} events outside the recording.")


PRESETS = {
    "shine": Preprocessing(highpass=0.5, sfreq=64, speech=True, clean=True),
    "benji": Preprocessing(
        notch=50, highpass=0.1, lowpass=40, sfreq=256, lag=5, clean=True, confounds=True
    ),
    "brain2qwerty": Preprocessing(
        notch=50,
        highpass=0.5,
        lowpass=45,
        sfreq=100,
        scaling="robust",
        clip=5,
        clean=True,
        activity="auto",
    ),
    "emg": Preprocessing(sfreq=100, emg_features=True),
}
