"""Checks that a score cannot come from anything but the brain."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.preprocessing.scaling import Scaled
from neurolingua.neurodata.recordings.cleaned import uncleaned
from neurolingua.neurodata.recordings.recording import Segment
from neurolingua.neurodata.recordings.signals import ArraySignal, Floats
from neurolingua.neurodata.splitting.signal_fingerprints import Fingerprints
from neurolingua.neurodata.splitting.stimuli import shared_content

WIRE_CORRELATION = 0.9
_WIRE_DELAY = 0.035  # s; cables and sound cards are quicker than cortex
_WIRE_SECONDS = 60.0
_WIRE_HIGHPASS = 1.0  # Hz


def find_shared_stimulus(parts: Mapping[str, Sequence[Segment]]) -> str | None:
    """Describe a stimulus that occurs in two of the named parts, if there is one."""
    placed = [(part, segment) for part, segments in parts.items() for segment in segments]
    for first, second in shared_content([segment for _, segment in placed]):
        (part, segment), (other_part, other) = placed[first], placed[second]
        if part != other_part:
            return f"{segment} in {part} and {other} in {other_part} share a stimulus"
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
    """Refuse signal that is in two parts, by its content. Return the prints of train and val."""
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


def check_no_wire(segment: Segment) -> None:
    """Refuse a channel that nearly equals the stimulus, or no signal, in the middle minute."""
    recording = segment.recording
    if segment.stimulus is None:
        return
    n_times = min(segment.n_times, round(_WIRE_SECONDS * recording.sfreq))
    start = (segment.n_times - n_times) // 2
    signal, stimulus = (
        Scaled(ArraySignal(source.read(start, start + n_times))).read()
        for source in (uncleaned(segment.signal), segment.stimulus)
    )
    if not signal.any():
        raise InputError(f"{recording.name} is flat on every channel. Leave it out.")
    reach = round(_WIRE_DELAY * recording.sfreq)
    # A high-pass takes the slow part out of a copy, so the fast parts are compared too.
    fast = _fast_part(signal, recording.sfreq), _fast_part(stimulus, recording.sfreq)
    correlation = np.maximum(_closest(signal, stimulus, reach), _closest(*fast, reach))
    row = int(correlation.argmax())
    # A second or two of real signal can follow the stimulus that closely by chance.
    if correlation[row] > WIRE_CORRELATION and n_times >= 2 * recording.sfreq:
        channel = f"channel {recording.channels[row]}" if recording.channels else f"row {row}"
        raise InputError(
            f"{recording.name}: {channel} nearly equals the stimulus (r = {correlation[row]:.2f}), "
            "so it is not brain activity. Remove it, or name it AUX."
        )


def _fast_part(series: Floats, sfreq: float) -> Floats:
    n_times = series.shape[1]
    spectrum = np.fft.rfft(series) * (np.fft.rfftfreq(n_times, 1 / sfreq) >= _WIRE_HIGHPASS)
    return Scaled(ArraySignal(np.fft.irfft(spectrum, n_times))).read()


def _closest(signal: Floats, stimulus: Floats, reach: int) -> Floats:
    """Return each channel's largest |r| with any feature, at lags up to ``reach`` samples."""
    delayed = np.concatenate([np.roll(stimulus, lag, axis=1) for lag in range(-reach, reach + 1)])
    return np.abs(signal @ delayed.T).max(axis=1) / signal.shape[1]
