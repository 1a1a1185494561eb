"""The methods paragraph of a paper, written from a run's settings."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from importlib.metadata import version
from typing import Any

from neurolingua.common.evaluation.evidence import SIGNIFICANCE
from neurolingua.common.evaluation.findings import Findings
from neurolingua.common.statistics import N_DRAWS
from neurolingua.neurodata.preprocessing import Preprocessing
from neurolingua.neurodata.preprocessing.cleaning import can_clean
from neurolingua.neurodata.preprocessing.filtering import MAINS
from neurolingua.neurodata.recordings.recording import Recording
from neurolingua.neurodata.splitting.splits import Split, seconds

_MODALITIES = {"fmri": "fMRI", "ecog": "ECoG", "seeg": "sEEG", "spikes": "spiking activity"}


def write_methods(
    config: Mapping[str, Any],
    settings: Preprocessing,
    splits: Sequence[Split],
    model: Sequence[str],
    findings: Findings,
) -> str:
    """Return one paragraph on the data, the split, the ``model`` and the statistics."""
    segments = [segment for part in splits[0].parts.values() for segment in part]
    kinds = {segment.recording.modality: segment.recording for segment in segments}
    n_subjects = len({s.subject for split in splits for p in split.parts.values() for s in p})
    signals = "simulated " * findings.simulated + say_all(list(map(_name, kinds.values())))
    sentences = [
        f"We analysed the {signals} of {say_count(n_subjects, 'subject')} with neurolingua "
        f"{version('neurolingua-common')}.",
        *(line for recording in kinds.values() for line in _preprocessing(settings, recording)),
        *_splitting(splits),
        *["The model started from the weights of an earlier one."] * bool(config.get("from")),
        *model,
        findings.ridge_method,
        findings.null_method,
        f"Each of these controls was drawn {N_DRAWS} times, and a score counted as above chance "
        f"if it beat them all at a one-sided p < {SIGNIFICANCE}.",
        "Scores were averaged within subjects and then over them, and their 95% intervals are "
        f"from a bootstrap over {findings.evidence[0].unit.partition(',')[0]}.",
    ]
    return " ".join(dict.fromkeys(sentences))


def say_duration(seconds: float) -> str:
    """Return a length of time in the unit that suits it."""
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def say_count(count: int, noun: str) -> str:
    """Return, for example, "1 subject" or "2 subjects"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def say_all(phrases: Sequence[str]) -> str:
    """Return, for example, "a, b and c"."""
    return " and ".join(filter(None, [", ".join(phrases[:-1]), *phrases[-1:]]))


def _name(recording: Recording) -> str:
    return _MODALITIES.get(recording.modality) or (recording.modality or "").upper() or "signal"


def _preprocessing(settings: Preprocessing, recording: Recording) -> Iterator[str]:
    name, sfreq = _name(recording), recording.sfreq
    if is_smoothed := settings.activity in ("spikes", "high-gamma"):
        settings = replace(settings, notch=None, highpass=None, lowpass=None, clean=False)
    if recording.modality == "fmri":
        if not recording.epoch_length:
            yield f"A polynomial of order {settings.detrend} was removed from each voxel."
        if recording.confounds:
            yield f"So were {recording.confounds.n_chans} confounds, by linear regression."
        return
    # Filters that the rate or an epoch's length makes pointless are not applied.
    longest = recording.epoch_length / sfreq if recording.epoch_length else float("inf")
    top = float("inf") if settings.emg_features else sfreq / 2
    steps = []
    if settings.notch and settings.notch < top and longest >= 1:
        lines = sorted({settings.notch, *MAINS * (settings.clean and settings.causal)})
        steps.append(f"notch-filtered at {say_all([f'{f:g} Hz' for f in lines])} with harmonics")
    if settings.highpass and settings.highpass * longest >= 1:
        steps.append(f"high-pass filtered at {settings.highpass:g} Hz")
    if settings.lowpass and settings.lowpass < top:
        steps.append(f"low-pass filtered at {settings.lowpass:g} Hz")
    filters = f", with {'causal' if settings.causal else 'zero-phase FIR'} filters" * bool(steps)
    steps += ["reduced to four features of muscle activity per channel"] * settings.emg_features
    steps += ["reduced to its amplitude from 70 to 150 Hz"] * (settings.activity == "high-gamma")
    steps += [f"smoothed by a Gaussian (SD {1000 * settings.smoothing:g} ms)"] * is_smoothed
    steps.append(f"analysed at {sfreq:g} Hz")
    yield f"The {name} was {say_all(steps)}{filters}."
    yield f"The model read {say_count(recording.signal.n_chans, 'channel')} of {name}."
    if settings.clean and not (settings.causal or settings.emg_features) and can_clean(recording):
        yield (
            "Noisy and flat channels were interpolated, and hum, blinks and other large "
            "transients were suppressed, wherever they were detected."
        )
    if settings.reference and (recording.modality == "eeg" or settings.activity == "high-gamma"):
        to = "the average" if settings.reference == "average" else settings.reference
        yield f"The {name} was re-referenced to {to}."
    is_plain = settings.scaling == "standard" or settings.causal or settings.activity == "spikes"
    by = "mean and SD" if is_plain else "median and interquartile range"
    clipped = f", and clipped at ±{settings.clip:g}" if settings.clip else ""
    yield f"Each channel was scaled by its {'running ' * settings.causal}{by}{clipped}."


def _splitting(splits: Sequence[Split]) -> Iterator[str]:
    train, val, test = (say_duration(seconds(part)) for part in splits[0].parts.values())
    if len(splits) > 1:
        yield f"The model was cross-validated in {len(splits)} folds."
    chosen = f"and {val} for validation, on which any settings were chosen"
    yield (
        f"{'In the first fold, the' if len(splits) > 1 else 'The'} test data was "
        f"{splits[0].held_out} ({test} of signal); {train} served for training, "
        f"{chosen if splits[0].val else 'within which cross-validation chose all settings'}."
    )
    if any(split.shared_stimulus for split in splits):
        yield "Some test stimuli also occurred in training, which inflates the scores."
