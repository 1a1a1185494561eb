"""Cleaning EEG and MEG of bad channels, mains hum, blinks and other large transients.

Each window is cleaned from the few seconds around it. That reach is added to the recording's
``blur``, which a split in time leaves out, so nothing is fitted across training and test.

A noisy channel is 2.5 times the size of the median channel, and correlates above 0.4 with fewer
than three others. A flat one is constant, or uncorrelated and under 4% of that size. Both are
interpolated from the four nearest good channels or, without positions, from the adjacent rows. Hum
at 50 or 60 Hz, or at its alias, is fitted and subtracted. A spatial component that reaches 14 times
its quiet deviation is a transient, and is limited to 3 deviations.

A sample depends on the signal within 12% of the recording's length, but 2 to 8 s, on either side.
These are left alone: counts, types of sensor with under 8 channels, stretches under 64 samples, hum
and transients in stretches under 2 s (transients in epochs under 0.75 s), reference channels, and
noisy channels where over a quarter of all channels are of an unusual size.
"""

import shutil
import weakref
from dataclasses import replace
from pathlib import Path
from tempfile import mkdtemp

import numpy as np

from neurolingua.neurodata.io.threads import one_blas_thread
from neurolingua.neurodata.preprocessing import artefacts
from neurolingua.neurodata.preprocessing.filtering import MAINS
from neurolingua.neurodata.recordings.channels import pair_channels
from neurolingua.neurodata.recordings.corrected import RANK_TOLERANCE, Cleaned, orthonormal, project
from neurolingua.neurodata.recordings.recording import Recording
from neurolingua.neurodata.recordings.signals import Derived, Doubles, Floats, Signal
from neurolingua.neurodata.recordings.storage import write_signal
from neurolingua.neurodata.recordings.windows import grouped

_SENSORS = "eeg", "meg", "mag", "grad"
_MIN_CHANNELS, _MIN_SAMPLES = 8, 64  # fewer cannot say what is usual
_MIN_SECONDS, _MIN_EPOCH = 2.0, 0.75  # of context; in less, a response looks like a transient
_REACH_SHARE, _REACH_LIMITS = 0.12, (2.0, 8.0)  # of the recording's length; s
_MARGIN = 3  # frames of context on each side of a window, which is two frames long
_N_NEIGHBOURS = 4
_NOTABLE = 0.1  # share of the time for which a channel must be bad to be named


def can_clean(recording: Recording) -> bool:
    """Tell whether an unfiltered recording is EEG or MEG with enough channels, and not counts."""
    if not sensor_groups(recording):
        return False
    middle = recording.signal.n_times // 2
    probe = recording.signal.read(max(0, middle - 500), min(middle + 500, 2 * middle))
    return bool(probe.min() < 0 or not probe.any() or (probe.min(axis=1) == 0).mean() < 0.5)


def clean(
    recording: Recording, stored_sfreq: float, projectors: Doubles, reference: str | None
) -> Recording:
    """Clean and project a filtered recording, and say what was done. See `Cleaner`."""
    filtered = _OnDisk(recording.signal)
    cleaner = Cleaner(replace(recording, signal=filtered), stored_sfreq, projectors, reference)
    original = project(filtered, projectors)
    cleaned = _OnDisk(cleaner)
    return replace(
        recording,
        signal=Cleaned(cleaned, original) if cleaner.has_changed else original,
        blur=recording.blur + (0 if recording.epoch_length else cleaner.reach / recording.sfreq),
        cleaning=cleaner.describe(),
    )


def sensor_groups(recording: Recording) -> list[list[int]]:
    """Return the rows to clean, by type of sensor."""
    names, types = recording.row_names, recording.row_types
    good = [row for row, name in enumerate(names) if name not in recording.bad_channels]
    groups = grouped((row for row in good if types[row] in _SENSORS), types.__getitem__)
    is_outside = recording.modality not in ("emg", "ieeg", "spikes")
    is_fit = is_outside and recording.signal.n_times >= _MIN_SAMPLES
    return [rows for rows in groups.values() if is_fit and len(rows) >= _MIN_CHANNELS]


class Cleaner(Derived):
    """A recording's signal, cleaned as it is read. After one pass it can `describe` what it did.

    No window crosses a break, a bad span or the edge of an epoch.

    Parameters
    ----------
    recording : Recording
        Filtered, but not projected.
    stored_sfreq : float
        The rate of its file, in Hz, which decides where hum lies.
    projectors : array, shape (n_chans, n_projectors), or None
        These are applied without the channels that are bad in each window.
    reference : str or None
        As in `Preprocessing`. Channels that it names are never interpolated.
    """

    def __init__(
        self,
        recording: Recording,
        stored_sfreq: float,
        projectors: Doubles | None = None,
        reference: str | None = None,
    ) -> None:
        super().__init__(recording.signal)
        self.recording, self.groups, sfreq = recording, sensor_groups(recording), recording.sfreq
        self.basis = orthonormal(np.zeros((self.n_chans, 0)) if projectors is None else projectors)
        names = recording.row_names
        references = pair_channels((reference or "").split(","), names).values()
        self.is_reference = np.isin(names, [*references])
        seconds = np.clip(_REACH_SHARE * recording.duration, *_REACH_LIMITS)
        self.frame = max(1, int(seconds * sfreq / (_MARGIN + 2)))
        self.pieces = [(s.start, s.stop) for s in recording.whole().without_bad_spans()]
        if length := recording.epoch_length:
            self.frame = length
            self.pieces = [(at, at + length) for at in range(0, self.n_times, length)]
        self.reach = (_MARGIN + 2) * self.frame
        phases = (np.arange(2 * self.frame, dtype=np.float32) + 0.5) / (2 * self.frame)
        self.taper = np.sin(np.pi * phases)[:, None] ** 2
        # Hum that was sampled too slowly lies at an alias.
        lines = {abs(line - stored_sfreq * round(line / stored_sfreq)) for line in MAINS}
        self.lines = sorted(line for line in lines if 2 < line < sfreq / 2 - 2)
        kinds = "flat", "noisy", "reference", "hum", "burst"
        self.shares = {kind: np.zeros(self.n_chans) for kind in kinds}

    @property
    def has_changed(self) -> bool:
        """Whether any sample that was read has been changed."""
        return any(share.any() for share in self.shares.values())

    def found(self, kind: str) -> dict[str, float]:
        """Return the channels that are often ``"flat"`` or ``"noisy"``, with shares of the time."""
        shares = zip(self.recording.row_names, self.shares[kind].tolist(), strict=True)
        return {name: share for name, share in shares if share >= _NOTABLE}

    def describe(self) -> tuple[str, ...]:
        """Say what was found and done."""
        sentences = []
        labels = {
            "noisy": "Noisy, and interpolated",
            "flat": "Flat, and interpolated",
            "reference": "Noisy, but kept as the reference; consider another",
        }
        for kind, label in labels.items():
            names = [n + f" ({s:.0%} of the time)" * (s < 0.9) for n, s in self.found(kind).items()]
            if names:
                sentences.append(f"{label}: {', '.join(names)}.")
        if self.found("hum"):
            sentences.append("Mains hum is removed.")
        if share := self.shares["burst"].max():
            amount = f"{share:.0%}" if share >= 0.01 else "under 1%"
            sentences.append(f"Blinks or other transients are suppressed in {amount} of the time.")
        return tuple(sentences)

    def _read(self, start: int, stop: int) -> Floats:
        # On matrices this small, NumPy's and SciPy's threads mostly wait for each other.
        with one_blas_thread():
            return self._clean(start, stop)

    def _clean(self, start: int, stop: int) -> Floats:
        offset, frame, margin = max(0, start - self.reach), self.frame, _MARGIN * self.frame
        stored = samples = self.source.read(offset, min(self.n_times, stop + self.reach)).T
        if self.basis.size:
            samples = stored - (stored @ self.basis @ self.basis.T).astype(np.float32)
        output = samples[start - offset : stop - offset].copy()
        for first, last in self.pieces:
            begin, end = max(first, start), min(last, stop)
            for at in range(begin - (begin - first) % frame - frame, end, frame):
                low, high = max(first, at - margin), min(last, at + 2 * frame + margin)
                if begin >= end or high - low < _MIN_SAMPLES:
                    continue
                a, b = max(begin, at), min(end, at + 2 * frame)
                context, taper = samples[low - offset : high - offset], self.taper[a - at : b - at]
                # Only the whole window decides, so reading in other pieces changes nothing.
                window = slice(max(first, at) - low, min(last, at + 2 * frame) - low)
                kept = slice(a - low - window.start, b - low - window.start)
                better = self._reproject(stored[low - offset : high - offset], context)
                if better is not None:
                    output[a - start : b - start] += taper * (better - context)[window][kept]
                    context = better
                for rows in self.groups:
                    change = self._repair(context, rows, window, taper.sum() / self.n_times)
                    if change is not None:
                        output[a - start : b - start, rows] += taper * change[kept]
        return output.T

    def _reproject(self, stored: Floats, projected: Floats) -> Floats | None:
        """Project ``stored`` without its bad channels, if it has any, which would spread."""
        if not (basis := self.basis).size:
            return None
        is_flat = (stored == stored[0]).all(axis=0) & basis.any(axis=1) & ~self.is_reference

        def without(is_bad: artefacts.Mask) -> Floats:
            good = basis * ~(is_flat | is_bad & ~self.is_reference)[:, None]
            fitted = stored @ np.linalg.pinv(good.T, RANK_TOLERANCE) @ basis.T
            return (stored - fitted * ~is_flat).astype(np.float32)

        # What a noisy channel has spread correlates with it, so at first only its size can tell.
        is_bad = np.zeros_like(is_flat)
        for rows in self.groups:
            is_bad[rows] = artefacts.find_loud_channels(projected[:, rows])
        if not (is_bad | is_flat).any():
            return None
        trial = without(is_bad)
        for rows in self.groups:
            spread = artefacts.centre_and_spread(group := trial[:, rows])[1]
            is_bad[rows] = artefacts.find_bad_channels(group, spread, None)[1]
        return without(is_bad) if (is_bad | is_flat).any() else None

    def _repair(
        self, samples: Floats, rows: list[int], window: slice, share: float
    ) -> Floats | None:
        """Return what to add to ``samples[window, rows]``, which is a ``share`` of the time."""
        context = original = samples if len(rows) == self.n_chans else samples.take(rows, axis=1)
        sfreq = self.recording.sfreq
        is_long = len(context) >= _MIN_SECONDS * sfreq
        for line in self.lines * is_long:
            if (hum := artefacts.find_hum(context, self.frame, line / sfreq)) is not None:
                context = context - hum
                self.shares["hum"][rows] += share
        centre, spread = artefacts.centre_and_spread(context)
        if not np.median(spread):  # no signal, or counts that are mostly 0
            return None
        common = artefacts.find_common_mode(context, centre, spread)
        is_flat, is_noisy = artefacts.find_bad_channels(context, spread, common)
        is_bad, is_reference = is_flat | is_noisy, self.is_reference[rows]
        self.shares["flat"][rows] += share * (is_flat & ~is_reference)
        self.shares["noisy"][rows] += share * (is_noisy & ~is_reference)
        self.shares["reference"][rows] += share * (is_noisy & is_reference)
        repaired = context[window].copy()
        # Neighbouring epochs would give more context, but may be in another part of a split.
        if is_long or (self.recording.epoch_length or 0) >= _MIN_EPOCH * sfreq:
            parts = [(context, centre, spread, is_bad)]
            if common is not None:
                pairs = (context - common, is_bad), (common, np.zeros(1, bool))
                parts = [(part, *artefacts.centre_and_spread(part), bad) for part, bad in pairs]
            for part, middle, size, is_left_out in parts:
                gain = np.divide(1, size, out=np.zeros_like(size), where=~is_left_out & (size > 0))
                excess = artefacts.find_transients((part - middle) * gain, window, sfreq)
                if excess is not None:
                    repaired -= excess * size * ~is_flat
                    self.shares["burst"][rows] += share * excess.any(axis=1).mean()
        for bad in np.flatnonzero(is_bad & ~is_reference).tolist():
            nearest, weights = self._neighbours(rows, bad, is_bad)
            repaired[:, bad] = (repaired[:, nearest] - centre[nearest]) @ weights
            if abs(centre[bad]) > spread[bad]:  # an offset stays
                repaired[:, bad] += centre[bad]
            elif common is not None:  # its slow part is in the neighbours' centres
                repaired[:, bad] += centre[nearest] @ weights
        repaired -= original[window]
        return repaired if repaired.any() else None

    def _neighbours(
        self, rows: list[int], bad: int, is_bad: artefacts.Mask
    ) -> tuple[np.ndarray, np.ndarray]:
        """Weigh the nearest good channels by closeness; without positions, the adjacent rows."""
        places, n = self.recording.positions, _N_NEIGHBOURS
        if places is None or np.isnan(places[rows[bad]]).any():
            places, n = np.arange(self.n_chans, dtype=np.float64)[:, None], 2
        distances = np.linalg.norm(places[rows] - places[rows[bad]], axis=1).clip(1e-3)
        closeness = np.nan_to_num(1 / distances, nan=1e-9) * ~is_bad
        nearest = np.argsort(closeness, kind="stable")[-n:]
        return nearest, closeness[nearest] / closeness[nearest].sum()


class _OnDisk(Derived):
    """A signal that is computed once, into a scratch file that lasts as long as it does."""

    def __init__(self, signal: Signal) -> None:
        folder = mkdtemp(prefix="neurolingua-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        super().__init__(write_signal(Path(folder, "signal.npy"), signal))
