"""Opening one file, array or MNE object as a recording."""

import glob
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias
from unicodedata import normalize

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from neurolingua.neurodata.errors import InputError, check_choice
from neurolingua.neurodata.formats import columns, containers, fmri
from neurolingua.neurodata.formats.arrays import Matrix, from_array
from neurolingua.neurodata.formats.confounds import with_confounds
from neurolingua.neurodata.formats.published import read_published
from neurolingua.neurodata.formats.trials import Presentation, Trials
from neurolingua.neurodata.recordings.channels import (
    channel_key,
    drop_auxiliary,
    find_channels,
    pair_channels,
    read_channel_names,
    with_montage,
)
from neurolingua.neurodata.recordings.corrected import Corrected, project
from neurolingua.neurodata.recordings.recording import Part, Recording
from neurolingua.neurodata.recordings.signals import Derived, Floats, Signal

if TYPE_CHECKING:
    import mne
    from nibabel.nifti1 import Nifti1Image

Source: TypeAlias = (
    "str | Path | NDArray[Any] | pd.DataFrame | mne.io.BaseRaw | mne.BaseEpochs | Nifti1Image"
)
Modality = Literal["eeg", "meg", "ieeg", "spikes", "emg", "fmri"]

_SPLITS: dict[str, Part] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    "test": "test",
}


def open_recording(
    source: Source,
    sfreq: float | None = None,
    channels: Sequence[str] | str | Path | None = None,
    *,
    bads: Sequence[str] | str = (),
    stimulus: Any = None,
    competitor: Any = None,
    stimulus_sfreq: float | None = None,
    audio_channel: str | None = None,
    events: str | Path | pd.DataFrame | None = None,
    tier: str | None = None,
    onset: float = 0.0,
    trigger: int | str | None = None,
    occurrence: int | None = None,
    end_trigger: int | str | None = None,
    **options: Any,
) -> Recording:
    """Open a signal, or one trial of it, as a row of a manifest does.

    The arguments are the manifest's columns, and take objects where it names files.

    Parameters
    ----------
    source : path, array, DataFrame, mne.io.Raw, mne.Epochs or Nifti1Image
        An array is ``(n_chans, n_times)``, its transpose where only that is plausible, or
        ``(n_epochs, n_chans, n_times)``. A DataFrame is times by channels, or a voxel table.
    sfreq : float or None
        Samples per second. Arrays and tables need it, or ``tr``.
    channels, bads : sequence of str
        Names for the channels of an array, and the channels to treat as bad.
    stimulus, competitor : path, array or None
        Audio, of which ``audio_channel`` is taken, or features at ``stimulus_sfreq``.
    events : path, DataFrame or None
        Their times count from the trial's start. ``tier`` names the words of a TextGrid.
    onset : float
        Seconds to the trial's start, from the first sample or else from ``trigger``.
    trigger, end_trigger : int, str or None
        The codes or annotations at the stimulus's start and end.
    occurrence : int or None
        If ``trigger`` begins several trials, which to take, from 0.
    **options
        ``modality``, ``montage``, ``mask``, ``tr``, ``confounds`` and ``word_column``; and
        attributes of the `Recording`, such as ``subject``, ``split`` or ``sounds``.

    Examples
    --------
    >>> import numpy as np
    >>> from neurolingua.neurodata import open_recording
    >>> recording = open_recording(np.ones((2, 1000)), 100, ["Fz", "Cz"], bads="Cz", onset=4)
    >>> recording.duration, recording.bad_channels
    (6.0, ('Cz',))
    """
    source = Path(source).expanduser() if isinstance(source, str | Path) else source
    presented = Presentation(stimulus, stimulus_sfreq, audio_channel, events, tier, competitor)
    whole = with_bads(open_signal(source, presented, sfreq, channels, **options), bads)
    trials = Trials(source)
    trials.add(trigger, onset, end_trigger)
    start = trials.starts[0] if occurrence is None else trials.repeat(occurrence)
    return trials.cut(whole, start, presented)


def open_signal(
    source: Any,
    presented: Presentation | None,
    sfreq: float | None,
    channels: Sequence[str] | str | Path | None,
    modality: str | None = None,
    montage: str | None = None,
    mask: Any = None,
    tr: float | None = None,
    word_column: str | None = None,
    confounds: Any = None,
    **fields: Any,
) -> Recording:
    """Open a whole recording. The length of ``presented`` helps to find an array's time axis."""
    if modality is not None:
        check_choice("modality", modality := modality.lower(), Modality)
    if tr is not None:
        if not 0 < tr < 100:
            raise InputError(f"tr must be in seconds, got {tr:g}.")
        sfreq, modality = 1 / tr, modality or "fmri"
    if isinstance(channels, str | Path):
        channels = read_channel_names(Path(channels).expanduser())

    def wrap(matrix: Matrix, rate: float | None, names: Sequence[str] | None) -> Recording:
        n_expected = presented.n_times(rate) if presented and rate else None
        return from_array(matrix, rate, names, modality or "", n_expected)

    path, member = containers.split_member(source) if isinstance(source, Path) else (None, "")
    name = path.name.lower() if path else ""
    if name.endswith((".nii", ".nii.gz")) or hasattr(source, "dataobj"):
        recording = fmri.read_nifti(source, Path(mask) if isinstance(mask, str) else mask, sfreq)
    elif name.endswith(columns.SUFFIXES) or isinstance(source, pd.DataFrame):
        if columns.has_words(source):
            recording = replace(fmri.read_voxel_table(source), name=str(path or "The array"))
        else:
            values, names, dropped = columns.read_columns(source)
            recording = wrap(Matrix(values, name=str(path or "")), sfreq, channels or names)
            recording = replace(recording, dropped_channels=dropped)
    elif name.endswith(".npy") or isinstance(source, np.ndarray):
        recording = wrap(Matrix(source), sfreq, channels)
    elif path and name.endswith(containers.SUFFIXES) and not _is_fieldtrip(path, member):
        if not member and (published := read_published(path, sfreq)):
            recording = _check_rate(published, sfreq)
        else:
            member = containers.choose_array(path, member)
            rate = containers.stored_rate(path, member) if sfreq is None else sfreq
            recording = wrap(Matrix(path, member), rate, channels)
    else:
        from neurolingua.neurodata.formats import meeg  # MNE is slow to import

        opened = (
            meeg.read_file(path, modality, word_column, member)
            if path
            else meeg.from_mne(source, modality, words=word_column)
        )
        recording = _check_rate(opened, sfreq)
    if path:
        recording = replace(recording, origin=f"{path.resolve()}#{member}".removesuffix("#"))
    recording = with_confounds(drop_auxiliary(with_fields(recording, **fields)), confounds)
    return with_montage(recording, montage) if montage else recording


def with_fields(recording: Recording, **fields: Any) -> Recording:
    """Set attributes, as a user spells them."""
    if not isinstance(subject := fields.get("subject", ""), str):
        raise InputError(f"subject must be text, such as '01'; got {subject!r}.")
    if unknown := [name for name in fields if name not in vars(recording)]:
        raise InputError(f"open_recording has no argument '{unknown[0]}'. Check its spelling.")
    if split := fields.get("split"):
        if split.lower() not in _SPLITS:
            raise InputError(f"split must be train, val or test; got '{split}'.")
        fields["split"] = _SPLITS[split.lower()]
    if "feature_names" in fields:
        names = fields["feature_names"] or ()
        listed = re.split("[,;|]", names) if isinstance(names, str) else names
        fields["feature_names"] = tuple(name.strip() for name in listed)
    for label in {"session", "fold", "condition"} & fields.keys():
        text = "" if fields[label] is None else normalize("NFC", str(fields[label]))
        fields[label] = text.removesuffix(".0")  # as pandas writes whole numbers beside gaps
    return replace(recording, **fields)


def with_bads(recording: Recording, bads: Sequence[str] | str | None) -> Recording:
    """Mark channels as bad, so that they read as zeros."""
    if bads is None or not len(bads):
        return recording
    if (names := recording.channels) is None:
        raise InputError("bads names channels, but these have no names. Give channels or montage.")
    if isinstance(bads, str):  # spaces separate names, unless they lie inside one
        known = {*map(channel_key, (*names, *recording.dropped_channels))}
        parts = re.split("[,;|]", bads)
        bads = [name for p in parts for name in ([p] if channel_key(p) in known else p.split())]
    bads = [name for name in bads if channel_key(name)]
    pairs = pair_channels(bads, (*names, *recording.dropped_channels))
    auxiliary = {bad: name for bad, name in pairs.items() if name not in names}
    rows = find_channels(recording, [name for name in bads if name not in auxiliary])
    return replace(
        recording,
        signal=_zeroed(recording.signal, rows),
        bad_channels=tuple(dict.fromkeys([*recording.bad_channels, *(names[r] for r in rows)])),
        bad_auxiliary=(*recording.bad_auxiliary, *auxiliary.values()),
    )


def _zeroed(signal: Signal, rows: list[int]) -> Signal:
    if not isinstance(signal, Corrected):
        return _Zeroed(signal, rows)
    unprojected, projectors = _Zeroed(signal.unprojected, rows), signal.projectors.copy()
    projectors[rows] = 0
    stored = _Zeroed(signal.stored, rows)
    return Corrected(project(unprojected, projectors), stored, unprojected, projectors)


class _Zeroed(Derived):
    def __init__(self, source: Signal, rows: list[int]) -> None:
        super().__init__(source)
        self.rows = rows

    def _read(self, start: int, stop: int) -> Floats:
        block = self.source.read(start, stop)
        block[self.rows] = 0
        return block


def _is_fieldtrip(path: Path, member: str) -> bool:
    pattern = rf"{re.escape(member) or '[^/]+'}/(label/0|trial(/0)?)"
    return sum(bool(re.fullmatch(pattern, name)) for name in containers.read_arrays(path)) > 1


def companions(path: Path) -> tuple[Path, ...]:
    """Return ``path`` and the files beside it in which its format keeps more of the recording."""
    path = containers.split_member(path)[0]
    suffix, found = path.suffix.lower(), []
    if path.name.lower().endswith((".nii", ".nii.gz")):
        found = fmri.sidecars(path)
    elif suffix == ".set":
        found = [path.with_suffix(".fdt")]
    elif suffix == ".vhdr" and path.is_file():
        names = re.findall(rb"^(?:Data|Marker)File=(.+?)\s*$", path.read_bytes(), re.MULTILINE)
        found = [path.parent / os.fsdecode(name) for name in names]
        found += [path.with_suffix(other) for other in (".eeg", ".dat", ".vmrk")]
    elif suffix == ".fif":  # a long recording continues in name-1.fif or, in BIDS, in split-02
        stem = glob.escape(path.stem)
        parts = stem.replace("split-01", "split-*") if "split-01" in stem else f"{stem}-[0-9]*"
        found = sorted(path.parent.glob(parts + path.suffix))
    return tuple(dict.fromkeys([path, *filter(Path.exists, found)]))


def _check_rate(recording: Recording, sfreq: float | None) -> Recording:
    if sfreq is not None and not np.isclose(sfreq, recording.sfreq, rtol=1e-3):
        raise InputError(
            f"{recording.name} is sampled at {recording.sfreq:g} Hz, but sfreq says {sfreq:g}. "
            "Leave sfreq out for this file."
        )
    return recording
