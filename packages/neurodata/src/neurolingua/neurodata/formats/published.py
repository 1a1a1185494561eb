"""The files of DTU and LibriBrain: bare arrays, whose channels we know."""

import re
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from neurolingua.neurodata.errors import reading
from neurolingua.neurodata.formats.arrays import Matrix
from neurolingua.neurodata.formats.containers import read_arrays
from neurolingua.neurodata.recordings.channels import channel_key
from neurolingua.neurodata.recordings.recording import Recording
from neurolingua.neurodata.recordings.signals import ArraySignal

_DTU_SFREQ = 64.0


def read_published(path: Path, sfreq: float | None) -> Recording | None:
    """Read a file of DTU or LibriBrain; return None for any other."""
    arrays = read_arrays(path)
    if path.suffix.lower() == ".npz" and arrays.keys() - {"envelope"} == {"eeg"}:
        is_dtu = path.name.upper().startswith("DTU_") or arrays["eeg"].shape == (3200, 64)
        return read_dtu(path) if is_dtu and sfreq in (None, _DTU_SFREQ) else None
    is_libribrain = {"data", "sample_frequency", "channel_names"} <= arrays.keys()
    return _read_libribrain(path) if is_libribrain else None


def dtu_subject(file_name: str) -> str:
    """Return the subject in ``DTU_S<subject>_<trial>.npz``; "" for any other name."""
    match = re.fullmatch(r"DTU_S(\d+)_\d+\.npz", file_name, re.IGNORECASE)
    return match[1] if match else ""


def read_dtu(path: Path) -> Recording:
    """Read a DTU trial, whose arrays ``eeg`` and ``envelope`` are times by channels."""
    with reading(path, "a DTU trial"), np.load(path, allow_pickle=False) as arrays:
        eeg, envelope = arrays["eeg"], arrays.get("envelope")
        return Recording(
            name=path.name,
            signal=ArraySignal(eeg.T),
            sfreq=_DTU_SFREQ,
            subject=dtu_subject(path.name),
            modality="eeg",
            channels=_dtu_channels(),
            stimulus=None if envelope is None else ArraySignal(envelope.reshape(1, -1)),
        )


@cache
def _dtu_channels() -> tuple[str, ...]:
    """The files have no names, but their order is that of the BioSemi cap."""
    import mne

    return tuple(mne.channels.make_standard_montage("biosemi64").ch_names)


def _read_libribrain(path: Path) -> Recording:
    """Open one of LibriBrain's cleaned HDF5 files."""
    import h5py

    with reading(path, "a LibriBrain session"), h5py.File(path, "r") as file:
        names, types = (
            tuple(item.strip() for item in file.attrs[key].split(","))
            for key in ("channel_names", "channel_types")
        )
        signal, sfreq = Matrix(path, "data"), float(file.attrs["sample_frequency"])
    places = _sensor_positions()
    return Recording(
        str(path),
        signal,
        sfreq,
        modality="meg",
        channels=names,
        channel_types=types,
        positions=np.array([places.get(channel_key(name), [np.nan] * 3) for name in names]),
    )


@cache
def _sensor_positions() -> dict[str, Any]:
    """The files have none, but all MEGIN helmets are alike. These are in the helmet's frame."""
    import mne

    info = mne.channels.read_meg_canonical_info("neuromag")
    return {channel_key(channel["ch_name"]): channel["loc"][:3] for channel in info["chs"]}
