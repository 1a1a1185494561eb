"""Opening one file, array or MNE object as a recording."""

import glob
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from neurolingua.neurodata.channels import MODALITIES, drop_auxiliary, with_montage
from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.events import COLUMNS
from neurolingua.neurodata.formats import arrays, fmri
from neurolingua.neurodata.recording import Recording
from neurolingua.neurodata.signals import ArraySignal

if TYPE_CHECKING:
    import mne

Source: TypeAlias = "str | Path | NDArray[Any] | mne.io.BaseRaw | mne.BaseEpochs"

_KNOWN_MODALITIES = (*dict.fromkeys(MODALITIES.values()), "emg", "fmri")


def open_recording(
    source: Source,
    sfreq: float | None = None,
    channels: Sequence[str] | None = None,
    *,
    modality: str | None = None,
    montage: str | None = None,
    mask: str | Path | None = None,
    word_column: str | None = None,
    **fields: Any,
) -> Recording:
    """Open a signal, without its auxiliary channels.

    Parameters
    ----------
    source : path, array, mne.io.Raw or mne.Epochs
        A path is anything that MNE reads, a ``.npy`` array, a DTU ``.npz``, a LibriBrain
        ``.h5``, a NIfTI image or a voxel table. An array is ``(n_chans, n_times)`` or
        ``(n_epochs, n_chans, n_times)``.
    sfreq : float or None
        Samples per second. Arrays need it, and for NIfTI it overrides the header.
    channels : sequence of str or None
        Names for the channels of an array.
    modality : {"eeg", "meg", "ieeg", "emg", "fmri"} or None
        What an array holds. For a file with several kinds of channel, which to keep.
    montage : str or None
        One of MNE's montages, for the sensors' positions.
    mask : path or None
        For NIfTI, an image that is non-zero at the voxels to keep.
    word_column : str or None
        For epochs, the metadata column with the words; by default ``word`` or ``text``.
    **fields
        Further attributes of the `Recording`, such as ``subject``, ``events``, ``sounds`` or
        ``stimulus``, which may be an array.
    """
    if isinstance(fields.get("stimulus"), np.ndarray):
        fields["stimulus"] = ArraySignal(fields["stimulus"])
    if missing := [name for name in COLUMNS if name not in fields.get("events", COLUMNS)]:
        raise InputError(f"events has no column '{missing[0]}'. Add it, or use make_events.")
    if not isinstance(subject := fields.get("subject", ""), str):
        raise InputError(f"subject must be text, such as '01'; got {subject!r}.")
    if modality not in (None, *_KNOWN_MODALITIES):
        raise InputError(
            f"modality must be one of {', '.join(_KNOWN_MODALITIES)}; got '{modality}'."
        )
    path = Path(source).expanduser() if isinstance(source, str | Path) else None
    name = path.name.lower() if path else ""
    if path and name.endswith((".nii", ".nii.gz")):
        recording = fmri.read_nifti(path, Path(mask) if mask else None, sfreq)
    elif path and name.endswith((".txt", ".csv", ".tsv")):
        recording = fmri.read_voxel_table(path)
    elif path and name.endswith(".npz"):
        from neurolingua.neurodata.readers import dtu

        recording = _check_rate(dtu.read_file(path), sfreq)
    elif path and name.endswith(".h5"):
        from neurolingua.neurodata.readers import libribrain

        recording = _check_rate(libribrain.read_file(path), sfreq)
    elif name.endswith(".npy") or isinstance(source, np.ndarray):
        recording = arrays.from_array(path or np.asarray(source), sfreq, channels, modality or "")
    else:
        from neurolingua.neurodata.formats import meeg  # MNE is slow to import

        opened = (
            meeg.read_file(path, modality, word_column)
            if path
            else meeg.from_mne(source, modality, words=word_column)
        )
        recording = _check_rate(opened, sfreq)
    recording = drop_auxiliary(replace(recording, **fields))
    return with_montage(recording, montage) if montage else recording


def companions(path: Path) -> tuple[Path, ...]:
    """Return ``path`` and the files beside it in which its format keeps more of the recording."""
    suffix, found = path.suffix.lower(), []
    if suffix == ".set":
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
