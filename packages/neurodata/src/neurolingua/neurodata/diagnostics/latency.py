"""Checks of the response's latency: crosstalk has none, and misaligned stimuli seconds.

Both are read from the cross-correlation of a subject's whitened channels with the whitened
stimulus. It is circular, and its many distant lags show what chance gives on this very signal.
"""

import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import fft, stats
from scipy.ndimage import uniform_filter1d
from scipy.signal.windows import tukey

from neurolingua.neurodata.preprocessing.scaling import Scaled
from neurolingua.neurodata.recordings.corrected import uncleaned
from neurolingua.neurodata.recordings.events import without_phones
from neurolingua.neurodata.recordings.recording import Recording, Segment, good_pieces
from neurolingua.neurodata.recordings.signals import BLOCK_VALUES, ArraySignal, Floats
from neurolingua.neurodata.recordings.windows import evenly_spaced

_MAX_SUBJECTS, _MAX_SECONDS = 24, 300.0  # of EEG or MEG, for each subject
_FALSE_ALARMS = 1e-3  # the nominal rate, over all lags, features and subjects
_CABLE_DELAY = 0.012  # s; cortex takes at least 15 to 30 ms
_EPOCH_TAPER = 0.08  # s at either end
# In seconds: a response's usual latency, its tolerance, its width, and how far it is sought.
_RESPONSES = {
    "sound": (0.1, 0.25, 0.15, 10),
    "word": (0.2, 0.4, 0.2, 10),
    "key": (0.0, 0.3, 0.15, 10),
    "fmri": (0.0, 7, 4, 40),  # preprocessing has delayed the events already
}


def find_crosstalk(segments: Sequence[Segment]) -> str | None:
    """Return a warning if preprocessed ``segments`` follow the stimulus with no neural delay."""
    usable = {r for r in {s.recording for s in segments} if not r.epoch_length or _has_baseline(r)}
    subjects = _by_subject([s for s in segments if s.recording in usable])
    groups = [own for kind, own in subjects if kind in ("sound", "word")]
    for own in groups:
        first, (signal, stimulus) = own[0].recording, _read(own, is_search=False)
        for by_lag in _correlate(signal, stimulus, first.sfreq, 32, 128, 64):
            if not first.stimulus:  # a word's trace may last, so it is timed by its rise
                by_lag = np.roll(by_lag, -1, axis=1) - np.roll(by_lag, 1, axis=1)
            power = np.square(by_lag).sum(axis=0)
            lags, excess = np.abs(fft.fftfreq(len(power), 128 / len(power))), power - power.mean()
            is_instant, n_tests = lags <= _CABLE_DELAY, 3 * len(groups) * len(stimulus)
            is_real = _z_scores(power)[is_instant].max() > stats.norm.isf(_FALSE_ALARMS / n_tests)
            # Smooth stimuli and filters smear a response back to lag 0, but it peaks later.
            if is_real and excess[is_instant].max() > 0.9 * excess[lags < 0.5].max():
                return (
                    f"In {first.name}, the channels follow the stimulus with no neural delay. "
                    "That is a stimulus artefact, such as crosstalk from headphones or a trigger "
                    "cable, unless the onsets are marked about 0.1 s too late."
                )
    return None


def find_misalignment(segments: Sequence[Segment]) -> str | None:
    """Return a warning if preprocessed ``segments`` respond long before or after the stimulus."""
    found: dict[str, dict[str, Floats]] = defaultdict(dict)
    steps = np.arange(-320, 321)
    timed = {r for r in {s.recording for s in segments} if not (r.epoch_length or _is_steady(r))}
    for kind, own in (groups := _by_subject([s for s in segments if s.recording in timed])):
        first, (signal, stimulus) = own[0].recording, _read(own, is_search=True)
        *_, width, reach = _RESPONSES[kind]
        rate = steps[-1] / reach
        for by_lag in _correlate(signal, stimulus[:1], first.sfreq, rate / 2, rate, 32):
            power = np.square(by_lag).sum(axis=0)
            z = _z_scores(uniform_filter1d(power, round(width * rate), mode="wrap"))
            found[kind][first.name] = z.take(steps, mode="wrap") * (2 * np.abs(steps) < len(z))
    for kind, scores in found.items():
        latency, tolerance, width, reach = _RESPONSES[kind]
        offsets = steps * reach / steps[-1] - latency
        threshold = stats.norm.isf(_FALSE_ALARMS / len(groups) * width / reach)
        pooled = np.sum([*scores.values()], axis=0) / len(scores) ** 0.5
        # Listeners of one story may share more than a response, so their luck does not cancel.
        pooled /= max(1, stats.median_abs_deviation(pooled, scale="normal"))
        for name, z in [("", pooled), *scores.items()]:
            offset, whose = offsets[z.argmax()], f" for the subject of {name}" if name else ""
            # A rhythmic stimulus fits at many lags, and then nothing can be said.
            rival = z[(np.abs(offsets - offset) > 2 * tolerance) | (abs(offsets) < width)].max()
            if z.max() > max(threshold, 1.3 * rival) and abs(offset) > tolerance:
                seconds = f"about {abs(offset):.{0 if kind == 'fmri' else 1}f} s"
                when, mend = ("early", "Increase") if offset > 0 else ("late", "Decrease")
                return (
                    f"There is a response{whose}, but the stimulus seems to be marked {seconds} "
                    f"too {when}. {mend} the onset of each sound or event by {seconds}."
                )
    return None


def _is_steady(recording: Recording) -> bool:
    """Return whether events come at one fixed interval, so that every lag has equal rivals."""
    gaps = np.diff(np.unique(without_phones(recording.events)["onset"]))
    if recording.stimulus or len(gaps) < 2:
        return False
    return bool(np.isclose(gaps, np.median(gaps), rtol=0.02).mean() > 0.8)


def _has_baseline(epochs: Recording) -> bool:
    """Return whether the words lie clear of the jump from one epoch to the next."""
    starts = np.rint(epochs.events["onset"] * epochs.sfreq) % (epochs.epoch_length or 1)
    return bool((starts >= int(_EPOCH_TAPER * epochs.sfreq) + 1).all())


def _by_subject(segments: Sequence[Segment]) -> list[tuple[str, list[Segment]]]:
    """Return a kind of response, and the stretches that have it, for a sample of the subjects."""
    spans: dict[object, Segment] = {}
    for s in segments:  # Words and sentences are joined, as the response may lie between them.
        other = spans.get(key := s if s.stimulus else s.recording, s)
        spans[key] = Segment(s.recording, min(other.start, s.start), max(other.stop, s.stop))
    groups = defaultdict(list)
    for span in good_pieces(spans.values()):
        r = span.recording
        kind = "sound" if r.stimulus else "key" if "key" in {*r.events["kind"]} else "word"
        layout = r.signal.n_chans, r.sfreq, r.stimulus and r.stimulus.n_chans
        groups["fmri" if r.modality == "fmri" else kind, r.subject, layout].append(span)
    return [(key[0], own) for key, own in groups.items()][:: 1 + len(groups) // _MAX_SUBJECTS]


def _read(segments: Sequence[Segment], is_search: bool) -> tuple[Floats, Floats]:
    """Return the signal and the stimulus of a few minutes, scaled, tapered and joined."""
    first, pieces = segments[0].recording, []
    n_chans, is_fmri = first.signal.n_chans, first.modality == "fmri"
    n_left = min(4 * BLOCK_VALUES // n_chans, 2000 if is_fmri else int(_MAX_SECONDS * first.sfreq))
    # A search for distant lags needs one long stretch, but crosstalk may begin at any time.
    for s in segments if is_search else _sample(segments, n_left):
        if n_times := min(s.n_times, n_left):
            n_left -= n_times
            signal = (s.signal if is_search else uncleaned(s.signal)).read(0, n_times)
            stimulus = s.stimulus.read(0, n_times) if s.stimulus else _pulse_trains(s, is_search)
            piece = Scaled(ArraySignal(np.vstack([signal, stimulus[:, :n_times]]))).read()
            # Without a taper, both would jump at each join, with no delay.
            if length := s.recording.epoch_length:
                taper = tukey(length, 2 * _EPOCH_TAPER * first.sfreq / length)
                piece[:n_chans] *= taper.take(range(s.start, s.start + n_times), mode="wrap")
            pieces.append(piece * tukey(n_times, 0.5 * first.sfreq / n_times).astype(np.float32))
    joined = np.hstack(pieces)
    return joined[:n_chans], joined[n_chans:]


def _sample(segments: Sequence[Segment], n_times: int) -> Sequence[Segment]:
    """Return evenly spaced pieces of ``segments``, of about ``n_times`` samples in all."""
    if (total := sum(s.n_times for s in segments)) <= n_times:
        return segments
    step = 1 + n_times // 10
    pieces = [
        Segment(s.recording, start, min(start + step, s.stop))
        for s in segments
        for start in range(s.start, s.stop, step)
    ]
    return evenly_spaced(pieces, 1 + len(pieces) * n_times // total)


def _pulse_trains(segment: Segment, is_plain: bool) -> Floats:
    """Return a row of pulses at the keys or words, or 8 rows whose heights tell the words apart."""
    r, trains = segment.recording, np.zeros((1 if is_plain else 8, segment.n_times), np.float32)
    events = segment.events
    events = events[events["kind"] == ("key" if "key" in {*r.events["kind"]} else "word")]
    bits = np.array([zlib.crc32(t.encode()) for t in events["text"]], int) >> np.c_[:8] & 1
    heights = bits[:1] | 1 if is_plain else bits - bits.sum(1, keepdims=True) / max(1, len(events))
    for height, onset, duration in zip(heights.T, events["onset"], events["duration"], strict=True):
        length = max(1, round(duration * r.sfreq) * (r.modality == "fmri"))
        trains[:, round(onset * r.sfreq) - segment.start :][:, :length] += height[:, None]
    return trains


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
    return np.asarray(spectra / np.sqrt(power + floor * power.max()))


def _z_scores(power: Floats) -> Floats:
    """Compare the power at each lag with that at most lags. Its cube root is nearly Gaussian."""
    deviations = np.cbrt(power) - np.median(np.cbrt(power))
    return np.asarray(deviations / (1.4826 * np.median(np.abs(deviations))))
