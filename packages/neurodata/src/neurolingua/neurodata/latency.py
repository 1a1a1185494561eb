"""When the signal follows the stimulus: too soon for a brain, or seconds away from it.

Both are read from the cross-correlation of a subject's whitened channels with the whitened
stimulus. It is circular, and its many distant lags show what chance gives on this very signal.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import fft, stats
from scipy.ndimage import uniform_filter1d
from scipy.signal.windows import tukey

from neurolingua.neurodata.cleaned import uncleaned
from neurolingua.neurodata.preprocessing.scaling import Scaled
from neurolingua.neurodata.recording import Segment, good_pieces
from neurolingua.neurodata.signals import BLOCK_VALUES, ArraySignal, Floats

_MAX_SUBJECTS = 24
_MAX_SECONDS = 300.0  # of each subject's EEG or MEG
_FALSE_ALARMS = 1e-3  # the nominal rate, over all lags, features and subjects
_CABLE_DELAY = 0.012  # s; cortex takes at least 15 to 30 ms
# In seconds: a response's usual latency, its tolerance, its width, and how far it is sought.
_RESPONSES = {
    "sound": (0.1, 0.25, 0.15, 10),
    "word": (0.2, 0.4, 0.2, 10),
    "key": (0.0, 0.3, 0.15, 10),
    "fmri": (0.0, 7, 4, 40),  # preprocessing has delayed the events already
}


def find_crosstalk(segments: Sequence[Segment]) -> str | None:
    """Describe a trace of the stimulus that has no neural delay, in preprocessed ``segments``."""
    groups = _by_subject([s for s in segments if s.stimulus and s.recording.modality != "fmri"])
    for own in groups:
        signal, stimulus = _read(own, as_recorded=True)
        sfreq = own[0].recording.sfreq
        for row, by_lag in enumerate(_correlate(signal, stimulus, sfreq, 32, 128, len(signal))):
            n_lags, power = by_lag.shape[1], np.einsum("ct,ct->t", by_lag, by_lag)
            lags = fft.fftfreq(n_lags, 128 / n_lags)
            (instant,) = np.nonzero(np.abs(lags) <= _CABLE_DELAY)
            best, n_tests = instant[power[instant].argmax()], len(groups) * len(stimulus)
            if _z_scores(power)[best] < stats.norm.isf(_FALSE_ALARMS / n_tests / len(instant)):
                continue
            # Filters smear a real response back to lag 0, but its pattern peaks later.
            # Noise also matches its own pattern at nearby lags, which is taken off.
            noise = fft.irfft(np.square(np.abs(fft.rfft(by_lag))).sum(axis=0), n_lags) / n_lags
            course = np.abs(by_lag[:, best] @ by_lag - np.roll(noise, best))
            if (course * (np.abs(lags) < 0.5)).argmax() in instant:
                return (
                    f"In {own[0].recording.name}, the channels follow "
                    f"{f'row {row} of the stimulus' if row else 'the envelope'} with no neural "
                    "delay. That is a stimulus artefact, such as crosstalk from the headphones, "
                    "unless the onsets are about 0.1 s too late."
                )
    return None


def find_misalignment(segments: Sequence[Segment]) -> str | None:
    """Describe a response at an impossible lag, and the mend, in preprocessed ``segments``.

    The stimulus is the envelope or, without one, the train of keys or words.
    """
    found = defaultdict(dict)
    groups = _by_subject([s for s in _spans(segments) if not s.recording.epoch_length])
    for own in groups:
        first = own[0].recording
        kind = "sound" if first.stimulus else "key" if "key" in {*first.events["kind"]} else "word"
        kind = "fmri" if first.modality == "fmri" else kind
        _, _, width, reach = _RESPONSES[kind]
        rate, (signal, stimulus) = 320 / reach, _read(own, as_recorded=False)
        for by_lag in _correlate(signal, stimulus[:1], first.sfreq, rate / 2, rate, 32):
            power = np.einsum("ct,ct->t", by_lag, by_lag)
            z = _z_scores(uniform_filter1d(power, round(width * rate), mode="wrap"))
            steps = np.arange(-320, 321)
            whose = f"subject {first.subject}" if first.subject else first.name
            found[kind][whose] = z.take(steps, mode="wrap") * (2 * np.abs(steps) < len(z))
    for kind, scores in found.items():
        latency, tolerance, width, reach = _RESPONSES[kind]
        offsets = np.linspace(-reach, reach, 641) - latency
        threshold = stats.norm.isf(_FALSE_ALARMS / (len(groups) + len(found)) * width / reach / 4)
        pooled = sum(scores.values()) / len(scores) ** 0.5
        for whose, z in {"the training data": pooled, **scores}.items():
            offset = offsets[z.argmax()]
            # A steady rhythm of events fits at many lags, and then nothing can be said.
            rival = z[np.abs(offsets - offset) > 2 * tolerance].max()
            is_clear = z.max() > max(threshold, 1.3 * rival, 1.5 * z[np.abs(offsets).argmin()])
            if is_clear and abs(offset) > tolerance:
                seconds = f"about {abs(offset):.{0 if kind == 'fmri' else 1}f} s"
                when, mend = ("early", "Increase") if offset > 0 else ("late", "Decrease")
                column = "the stimulus's onset" if kind == "sound" else "the events' onsets"
                return (
                    f"In {whose}, there is a response, but the stimulus seems to be marked "
                    f"{seconds} too {when}. {mend} {column} by {seconds}."
                )
    return None


def _spans(segments: Sequence[Segment]) -> list[Segment]:
    """Join the words or sentences of each recording, since the response may lie between them."""
    spans = {}
    for s in segments:
        first = spans.get(key := s if s.stimulus else s.recording, s)
        spans[key] = Segment(s.recording, min(first.start, s.start), max(first.stop, s.stop))
    return good_pieces(spans.values())


def _by_subject(segments: Sequence[Segment]) -> list[list[Segment]]:
    groups = defaultdict(list)
    for segment in segments:
        r = segment.recording
        groups[r.subject, r.modality, r.signal.n_chans, r.sfreq, not r.stimulus].append(segment)
    return [*groups.values()][:: 1 + (len(groups) - 1) // _MAX_SUBJECTS or 1]


def _read(segments: Sequence[Segment], as_recorded: bool) -> tuple[Floats, Floats]:
    """Return the signal and the stimulus of the first few minutes, scaled, tapered and joined."""
    first, pieces = segments[0].recording, []
    n_left = 4 * BLOCK_VALUES // first.signal.n_chans
    if first.modality != "fmri":
        n_left = min(n_left, round(_MAX_SECONDS * first.sfreq))
    n_features = min(s.stimulus.n_chans if s.stimulus else 1 for s in segments)
    for s in segments:
        if not (n_times := min(s.n_times, n_left)):
            continue
        n_left -= n_times
        stimulus = s.stimulus.read(0, n_times)[:n_features] if s.stimulus else _train(s, n_times)
        signal = (uncleaned(s.signal) if as_recorded else s.signal).read(0, n_times)
        piece = Scaled(ArraySignal(np.vstack([signal, stimulus]))).read()
        # Without a taper, both would jump at each join, with no delay.
        pieces.append(piece * tukey(n_times, 0.5 * first.sfreq / n_times).astype(np.float32))
    joined = np.hstack(pieces)
    return joined[:-n_features], joined[-n_features:]


def _train(segment: Segment, n_times: int) -> NDArray[np.float64]:
    """Count the keys or words that begin at each sample or, in fMRI, that last during it."""
    recording = segment.recording
    events = recording.events
    events = events[events["kind"] == ("key" if "key" in {*events["kind"]} else "word")]
    starts = events["onset"] * recording.sfreq - segment.start
    lengths = (events["duration"] * recording.sfreq * (recording.modality == "fmri")).clip(lower=1)
    samples = np.arange(n_times) + 0.5
    return np.sort(starts).searchsorted(samples) - np.sort(starts + lengths).searchsorted(samples)


def _correlate(
    signal: Floats, stimulus: Floats, sfreq: float, highest: float, rate: float, rank: int
) -> Iterator[Floats]:
    """Yield each feature's ``(rank, n_lags)`` correlations up to ``highest`` Hz, at ``rate``."""
    if signal.shape[1] < max(50, 5 * sfreq) or not signal.any():
        return
    n_fft = fft.next_fast_len(signal.shape[1], real=True)
    n_freqs = 1 + int(n_fft * min(0.5, highest / sfreq))
    series = fft.irfft(_whiten(fft.rfft(signal, n_fft)[:, :n_freqs], 1e-3))
    rank = min(rank, series.shape[1] // 10)
    if len(series) > series.shape[1]:  # more voxels than volumes
        series = np.linalg.eigh(series.T @ series)[1][:, -rank:].T
    variances, axes = np.linalg.eigh(series @ series.T)
    series = (axes / np.sqrt(variances + 1e-4 * variances[-1])).T[-rank:] @ series
    # At an even loudness, chance is the same at all lags, and transients count for little.
    loudness = uniform_filter1d(np.square(series).mean(axis=0), 1 + 64 // len(series))
    spectra = fft.rfft(series / np.sqrt(loudness + 0.01 * loudness.mean()))
    for feature in fft.rfft(stimulus[stimulus.any(axis=1)], n_fft)[:, None, :n_freqs]:
        yield fft.irfft(spectra * _whiten(feature, 3e-3).conj(), round(n_fft * rate / sfreq))


def _whiten(spectra: NDArray[np.complex64], floor: float) -> NDArray[np.complex64]:
    """Flatten the rows' mean spectrum, where it has more than ``floor`` of its peak power."""
    power = uniform_filter1d(np.square(np.abs(spectra)).mean(axis=0), 5 + spectra.shape[1] // 40)
    return spectra / np.sqrt(power + floor * power.max())


def _z_scores(power: Floats) -> Floats:
    """Compare the power at each lag with that at most lags. Its cube root is nearly Gaussian."""
    roots = np.cbrt(power)
    return (roots - np.median(roots)) / stats.median_abs_deviation(roots, scale="normal")
