"""Signals as ``mne.io.Raw`` objects that are read on demand, with their pauses in real time."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import mne
import numpy as np
from scipy.ndimage import maximum_filter1d, minimum_filter1d

from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.recordings.signals import Derived, Floats, Signal

BREAK, PAUSE = "BAD boundary", "BAD_ACQ_SKIP"  # as MNE spells them
Mark = tuple[float, float, str]  # onset and duration in seconds, and text
_MAX_PAUSES = 86_400  # s


class SignalRaw(mne.io.BaseRaw):  # type: ignore[misc]
    """A `Signal` behind MNE's interface."""

    def __init__(self, signal: Signal, info: mne.Info, path: Path | None = None) -> None:
        for channel in (info := info.copy())["chs"]:
            channel.update(cal=1.0, range=1.0)
        last, extras = [signal.n_times - 1], [{"signal": signal}]
        super().__init__(info, last_samps=last, filenames=[path], raw_extras=extras)

    def _read_segment_file(
        self, data: np.ndarray, idx: Any, fi: int, start: int, stop: int, cals: Any, mult: Any
    ) -> None:
        signal = self._raw_extras[fi]["signal"]
        block = signal.pick(np.arange(signal.n_chans)[idx].tolist()).read(start, stop)
        data[:] = block if mult is None else mult @ block


class _Paused(Derived):
    """Runs of samples, moved from ``starts`` to ``places``. A pause holds the last sample."""

    def __init__(self, source: Signal, starts: np.ndarray, places: np.ndarray) -> None:
        super().__init__(source)
        self.starts, self.places = starts, places
        self.lasts = np.append(starts[1:], source.n_times) - 1
        self.n_times += int(places[-1] - starts[-1])

    def pick(self, rows: Any) -> Signal:
        return _Paused(self.source.pick(rows), self.starts, self.places)

    def _read(self, start: int, stop: int) -> Floats:
        run = np.searchsorted(self.places, times := np.arange(start, stop), "right") - 1
        stored = np.minimum(times - self.places[run] + self.starts[run], self.lasts[run])
        return self.source.read(stored[0], stored[-1] + 1)[:, stored - stored[0]]


def clocked_raw(
    signal: Signal, info: mne.Info, path: Path, starts: Any, spans: Any, marks: Iterable[Mark]
) -> SignalRaw:
    """Lay out runs of samples in real time, mark the pauses between them, and place ``marks``.

    ``starts``, ``(n_runs,)``, is each run's first stored sample. ``spans``, ``(n_runs, 2)``, is the
    second of its first and its last sample, on the clock of ``marks``.
    """
    sfreq, starts, clock = info["sfreq"], np.asarray(starts), np.ravel(spans)
    missing = np.maximum(np.rint(np.diff(clock)[1::2] * sfreq) - 1, 0)
    if not (np.diff(clock) > -1).all() or missing.sum() > _MAX_PAUSES * sfreq:
        raise InputError(f"{path} has time stamps that run back, or skip a day. Split it there.")
    places = starts + np.append(0, missing.cumsum()).astype(int)
    paused = _Paused(signal, starts, places)
    ends = places + paused.lasts - starts
    clock, samples = np.maximum.accumulate(clock), np.column_stack([places, ends]).ravel()
    pauses = zip(ends[:-1], missing, strict=True)
    placed = [((end + 1) / sfreq, n / sfreq, PAUSE) for end, n in pauses if n]
    for time, duration, text in marks:
        onset = np.interp(time, clock, samples) / sfreq + time - np.clip(time, clock[0], clock[-1])
        if -0.5 <= onset * sfreq < paused.n_times - 0.5:
            placed.append((max(onset, 0), duration, text))
        elif onset < 0 < onset + duration and text.startswith("BAD"):
            placed.append((0, onset + duration, text))
    annotations = mne.Annotations(*zip(*placed, strict=True)) if placed else None
    return SignalRaw(paused, info, path).set_annotations(annotations, emit_warning=False)


def find_runs(stamps: np.ndarray, nominal: float = 0) -> tuple[np.ndarray, np.ndarray, float]:
    """Return ``starts`` and ``spans`` for `clocked_raw`, and the rate, from jittered time stamps.

    Samples were lost where the stamps fall behind and stay behind, since jitter only delays some.
    The rate is the ``nominal`` one, unless that is 5 ms off by the end.
    """
    index = np.arange(len(stamps))
    width = int(np.clip(nominal or 100, 1, max(1, len(stamps) // 8)))  # about a second
    period = np.median(stamps[width:] - stamps[:-width]) / width
    lag = stamps - index * period
    before = minimum_filter1d(lag, width, mode="nearest", origin=(width - 1) // 2)[:-1]
    step = minimum_filter1d(lag, width, mode="nearest", origin=-(width // 2))[1:] - before
    step = np.abs(step - np.median(step))
    is_edge = np.minimum(index[1:], index[:0:-1]) < width  # where few stamps are compared
    noise = np.median(step) + is_edge * np.median(lag[:-1] - before)
    jump = np.abs(np.diff(lag))
    jump -= np.median(maximum_filter1d(jump, width))  # the usual one, between two packets
    is_gap = (step > np.maximum(period / 2, 20 * noise)) & (jump > step / 2)
    starts = np.append(0, np.flatnonzero(is_gap) + 1)
    runs = np.split(index, starts[1:])
    fits = (np.polynomial.Polynomial.fit(run, lag[run], int(len(run) > width)) for run in runs)
    ends = np.array([run[[0, -1]] for run in runs])
    spans = np.array([fit(at) for fit, at in zip(fits, ends, strict=True)]) + ends * period
    n_steps, seconds = np.diff(ends).sum(), np.diff(spans).sum()
    is_nominal = nominal and abs(n_steps / nominal - seconds) < 0.005
    return starts, spans, nominal if is_nominal else round(float(n_steps / seconds), 6)
