"""Leak checks: data that two parts share, and channels that carry the stimulus itself."""

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.preprocessing.scaling import Scaled
from neurolingua.neurodata.recordings.corrected import uncleaned
from neurolingua.neurodata.recordings.recording import Segment
from neurolingua.neurodata.recordings.signals import ArraySignal, Floats, check_not_flat
from neurolingua.neurodata.splitting.signal_fingerprints import Fingerprints
from neurolingua.neurodata.splitting.stimuli import shared_content

_MAX_CORRELATION = 0.9  # of a channel with the stimulus
_CABLE_DELAY = 0.035  # s; cables and sound cards are quicker than cortex
_CHECKED_SECONDS = 60.0
_HIGHPASS = 1.0  # Hz
_MAX_EXPLAINED = 0.97  # the share of a channel's variance that the word may explain
_MIN_REPEATS = 20  # trials whose word has occurred before; fewer can agree by chance


def find_shared_stimulus(parts: Mapping[str, Sequence[Segment]]) -> str | None:
    """Describe a stimulus that occurs in two of the named parts, if there is one."""
    placed = [(part, segment) for part, segments in parts.items() for segment in segments]
    for first, second in shared_content([segment for _, segment in placed]):
        (part, segment), (other_part, other) = placed[first], placed[second]
        if part != other_part:
            role = ", attended or ignored" if segment.competitor or other.competitor else ""
            return f"{segment} in {part} and {other} in {other_part} share a stimulus{role}"
    return None


def check_signals_apart(parts: Mapping[str, Sequence[Segment]]) -> None:
    """Refuse samples of one file that lie in two parts. Overlap within a part is fine."""
    spans = defaultdict(list)
    for part, segments in parts.items():
        for segment in segments:
            recording = segment.recording
            # A sample is taken off, as resampling rounds lengths up.
            start = recording.offset + segment.start / recording.sfreq
            stop = recording.offset + (segment.stop - 1) / recording.sfreq
            spans[recording.origin or id(recording)].append((start, stop, part, str(segment)))
    for of_one_file in spans.values():
        latest: dict[str, tuple[float, str]] = {}
        for start, stop, part, name in sorted(of_one_file):
            for other_part, (other_stop, other) in latest.items():
                if other_part != part and start < other_stop:
                    raise InputError(
                        f"{other} in {other_part} and {name} in {part} overlap in the same "
                        "file. Check their onsets, or put them in the same split."
                    )
            latest[part] = max(latest.get(part, (stop, name)), (stop, name))


def check_no_copied_signal(
    train: Sequence[Segment], val: Sequence[Segment], test: Sequence[Segment]
) -> Fingerprints:
    """Refuse copies of one signal in two parts, and return the fingerprints of val and train."""
    learnt = [*val, *train]  # of several sources, the last is found
    prints, tested = Fingerprints.of(learnt), {*test}
    for segment, sources in prints.find([*test, *val]):
        is_trained = (source := sources.max()) >= len(val)
        if is_trained or segment in tested:
            raise InputError(
                f"{learnt[source]} in {'train' if is_trained else 'val'} and {segment} in "
                f"{'test' if segment in tested else 'val'} hold the very samples of one recording."
                "\nRemove the copy, or put both in the same split."
            )
    return prints


def check_no_stimulus_channel(segment: Segment) -> None:
    """Refuse a segment whose middle minute is flat, or has a channel that copies the stimulus."""
    recording = segment.recording
    if segment.stimulus is None:
        return
    n_times = min(segment.n_times, round(_CHECKED_SECONDS * recording.sfreq))
    start = (segment.n_times - n_times) // 2
    signal, stimulus = (
        Scaled(ArraySignal(source.read(start, start + n_times))).read()
        for source in (uncleaned(segment.signal), segment.stimulus)
    )
    check_not_flat(recording.name, [signal])
    reach = round(_CABLE_DELAY * recording.sfreq)
    # A high-pass takes the slow part out of a copy, so the fast parts are compared too.
    fast = _high_pass(signal, recording.sfreq), _high_pass(stimulus, recording.sfreq)
    correlation = np.maximum(
        _best_correlation(signal, stimulus, reach), _best_correlation(*fast, reach)
    )
    row = int(correlation.argmax())
    # A second or two of real signal can follow the stimulus that closely by chance.
    if correlation[row] > _MAX_CORRELATION and n_times >= 2 * recording.sfreq:
        cause = f"nearly equals the stimulus (r = {correlation[row]:.2f})"
        raise _not_brain(recording.name, recording.channels, row, cause)


def check_no_trigger_channel(
    name: str, channels: Sequence[str] | None, windows: Floats, words: Sequence[str]
) -> None:
    """Refuse trials that are flat, or have a channel that the word determines, as a trigger's.

    ``windows`` is ``(n_trials, n_chans, n_times)``, sorted by ``words``, and is overwritten.
    """
    windows -= windows[0].copy()  # so that a constant is exactly 0
    windows /= max(windows.max(), -windows.min()) or 1  # squares of tesla would underflow
    windows -= windows.mean(axis=0)
    check_not_flat(name, [variance := _power(windows)])
    is_repeat = np.array([first == second for first, second in itertools.pairwise(words)])
    if is_repeat.sum() < _MIN_REPEATS or len({*words}) < 2:
        return
    noise = _power(np.diff(windows, axis=0)[is_repeat]) / 2
    explained = 1 - np.divide(noise, variance, out=np.ones_like(noise), where=variance > 0)
    # A trigger stands out. If nearly all channels are that clean, the data is synthetic.
    if explained.max() > _MAX_EXPLAINED and np.quantile(explained, 0.1) < 0.5:
        row = int(explained.argmax())
        raise _not_brain(name, channels, row, "is the same whenever a word recurs")


def _not_brain(name: str, channels: Sequence[str] | None, row: int, cause: str) -> InputError:
    channel = f"channel {channels[row]}" if channels else f"row {row}"
    return InputError(
        f"{name}: {channel} {cause}, so it is not brain activity. Remove it, or name it AUX."
    )


def _power(windows: Floats) -> Floats:
    """Return each channel's mean square."""
    return np.einsum("nct,nct->c", windows, windows) / windows[:, 0].size


def _high_pass(series: Floats, sfreq: float) -> Floats:
    n_times = series.shape[1]
    spectrum = np.fft.rfft(series) * (np.fft.rfftfreq(n_times, 1 / sfreq) >= _HIGHPASS)
    return Scaled(ArraySignal(np.fft.irfft(spectrum, n_times))).read()


def _best_correlation(signal: Floats, stimulus: Floats, reach: int) -> Floats:
    """Return each channel's largest |r| with any feature, at lags up to ``reach`` samples."""
    delayed = np.concatenate([np.roll(stimulus, lag, axis=1) for lag in range(-reach, reach + 1)])
    return np.abs(signal @ delayed.T).max(axis=1) / signal.shape[1]
