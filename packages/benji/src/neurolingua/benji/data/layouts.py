"""Layouts: the sensors or voxels that an encoder takes, and its window around a word."""

import itertools
import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.recordings.channels import common_channels, match_channels, pair_channels
from neurolingua.neurodata.recordings.recording import Grid, Recording

FMRI, UNKNOWN = "fmri", "signal"
MIN_WINDOW = 0.1  # s

_MAX_SHIFT = 0.5  # mm by which the grids of one subject's runs may differ


@dataclass(frozen=True, eq=False)
class Layout:
    """One EEG cap or MEG helmet, or one subject's voxels.

    Attributes
    ----------
    name : str
        The encoder that takes it: the modality and, for a second cap or helmet, a number.
        All voxel layouts share the encoder ``fmri``.
    n_chans, channels, channel_types, positions, grid, sfreq
        As in a `Recording`.
    tmin, duration : float
        The window, in seconds from a word's onset. In fMRI its volumes are averaged.
    """

    name: str
    n_chans: int
    channels: tuple[str, ...] | None
    channel_types: tuple[str, ...] | None
    positions: NDArray[np.float64] | None
    grid: Grid | None
    sfreq: float
    tmin: float
    duration: float

    @classmethod
    def of(cls, name: str, recordings: Sequence[Recording], tmin: float, tmax: float) -> "Layout":
        """Take the channels that all ``recordings`` have. Short epochs shorten the window."""
        channels = common_channels(recordings)
        first = next((r for r in recordings if r.channels), recordings[0])
        first = match_channels(first, channels, first.signal.n_chans)
        for recording in recordings if name != FMRI else ():
            if recording.epoch_length:
                period = recording.epoch_length / recording.sfreq
                zero = (recording.events["onset"] + 1e-6) % period
                tmin, tmax = max(tmin, -zero.min()), min(tmax, period - zero.max())
                if tmax - tmin < MIN_WINDOW:
                    raise InputError(
                        f"The epochs of {recording.name} cover less than {MIN_WINDOW:g} s of the "
                        "window around a word. Change --data.tmin and --data.tmax."
                    )
        if name != FMRI:
            tmin = math.ceil(tmin * first.sfreq - 1e-3) / first.sfreq
            tmax = math.floor(tmax * first.sfreq + 1e-3) / first.sfreq
        sensors = channels, first.channel_types, first.positions, first.grid
        return cls(name, first.signal.n_chans, *sensors, first.sfreq, tmin, tmax - tmin)

    @property
    def is_fmri(self) -> bool:
        """Whether the channels are voxels."""
        return self.name == FMRI

    @property
    def modality(self) -> str:
        """The name, without its number."""
        return self.name.partition("-")[0]

    @property
    def n_times(self) -> int:
        """Samples in a trial; one for fMRI."""
        return 1 if self.is_fmri else round(self.duration * self.sfreq)

    @property
    def times(self) -> NDArray[np.float64]:
        """Seconds from the word's onset, for each sample of a trial."""
        return self.tmin + np.arange(self.n_times) / self.sfreq

    def equals(self, other: "Layout") -> bool:
        """Whether both have the same channels, in order, and the same window."""
        own, others = self.channels or (), other.channels or ()
        pairs, names = pair_channels(own, others), ("name", "n_chans", "tmin", "n_times")
        is_same_shape = all(getattr(self, name) == getattr(other, name) for name in names)
        return is_same_shape and tuple(map(pairs.get, own)) == others

    def fits(self, recording: Recording) -> bool:
        """Whether ``recording`` is of this modality and, but for some channels, this device."""
        if self.is_fmri or recording.modality == FMRI:
            return self.modality == recording.modality
        kinds = {*(recording.modality or self.modality).split("+")}
        is_of_kind = self.modality == UNKNOWN or kinds >= {*self.modality.split("+")}
        return is_of_kind and _are_alike(self.channels, self.n_chans, recording)

    def arrange(self, recording: Recording) -> Recording:
        """Return ``recording`` with this layout's channels or voxels, in their order."""
        if self.grid is None or (grid := recording.grid) is None:
            return match_channels(recording, self.channels, self.n_chans)
        if (
            grid.mask.shape != self.grid.mask.shape
            or not np.allclose(grid.affine, self.grid.affine, atol=_MAX_SHIFT)
            or (self.grid.mask > grid.mask).any()
        ):
            raise InputError(
                f"{recording.name} has another voxel grid or mask than the subject's other runs. "
                "Register it to them, and use one mask."
            )
        rows = np.flatnonzero(self.grid.mask[grid.mask]).tolist()
        return replace(recording, signal=recording.signal.pick(rows), grid=self.grid)

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "Layout":
        """Undo `dataclasses.asdict`."""
        return replace(cls(**values), grid=values["grid"] and Grid(**values["grid"]))


def group_by_device(
    recordings: Sequence[Recording], taken: Collection[str] = ()
) -> list[tuple[str, list[Recording]]]:
    """Return the recordings of each layout, with a name that is not ``taken``."""
    voxels = defaultdict(list)
    devices: dict[str, list[list[Recording]]] = defaultdict(list)
    for recording in sorted(recordings, key=lambda r: not r.modality):
        if recording.modality == FMRI:
            voxels[recording.subject].append(recording)
            continue
        # A bare array may not say its modality; then its channels decide.
        modalities = [recording.modality] if recording.modality else list(devices)
        for group in (group for modality in modalities for group in devices[modality]):
            if _are_alike(group[0].channels, group[0].signal.n_chans, recording):
                group.append(recording)
                break
        else:
            devices[recording.modality or UNKNOWN].append([recording])
    named: list[tuple[str, list[Recording]]] = []
    for modality, groups in devices.items():
        names = (f"{modality}-{n}" if n > 1 else modality for n in itertools.count(1))
        named += zip((name for name in names if name not in taken), groups, strict=False)
    return named + [(FMRI, group) for group in voxels.values()]


def _are_alike(channels: Sequence[str] | None, n_chans: int, recording: Recording) -> bool:
    if channels is None or recording.channels is None:
        return n_chans == recording.signal.n_chans
    return len(pair_channels(channels, recording.channels)) >= 0.8 * n_chans
