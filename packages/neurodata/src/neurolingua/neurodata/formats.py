"""Opening one file, array or MNE object as a recording."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from neurolingua.neurodata.channels import drop_auxiliary
from neurolingua.neurodata.errors import InputError, reading
from neurolingua.neurodata.readers import dtu
from neurolingua.neurodata.recording import Recording
from neurolingua.neurodata.signals import ArraySignal, NpySignal, RawSignal, Signal

if TYPE_CHECKING:
    import mne

Source: TypeAlias = "str | Path | NDArray[Any] | mne.io.BaseRaw | mne.BaseEpochs"

MAX_CHANNELS = 1024
_MODALITIES = {"eeg": "eeg", "mag": "meg", "grad": "meg", "ecog": "ieeg", "seeg": "ieeg"}


def open_recordings(
    source: Source, sfreq: float | None = None, channels: Sequence[str] | None = None
) -> tuple[list[Recording], bool]:
    """Open a continuous signal or a set of epochs, without its auxiliary channels.

    Parameters
    ----------
    source : path, array, mne.io.Raw or mne.Epochs
        A path is a ``.npy`` array, a DTU ``.npz`` or a file that MNE reads. An array is
        ``(n_chans, n_times)`` or ``(n_epochs, n_chans, n_times)``.
    sfreq : float or None
        Samples per second, which only arrays need.
    channels : sequence of str or None
        Names for the channels of an array.

    Returns
    -------
    recordings : list of Recording
        One, or one per epoch.
    are_epochs : bool
        Whether ``source`` held epochs.
    """
    name = "The array" if isinstance(source, np.ndarray) else "The recording"
    if isinstance(source, str | Path):
        path, name = Path(source), str(source)
        if path.suffix.lower() == ".npy":
            return [_from_array(name, NpySignal(path), sfreq, channels)], False
        if path.suffix.lower() == ".npz":
            return [_check_rate(dtu.read_file(path), sfreq)], False
        source = _read_with_mne(path)
    if not isinstance(source, np.ndarray):
        return _from_mne(name, source, sfreq)
    if source.dtype.kind not in "iuf" or source.ndim not in (2, 3) or source.size == 0:
        raise InputError(
            f"The array holds {source.dtype} values of shape {source.shape}. Pass real numbers "
            "of shape (channels, times) or (epochs, channels, times)."
        )
    epochs = source if source.ndim == 3 else [source]
    return [_from_array(name, ArraySignal(e), sfreq, channels) for e in epochs], source.ndim == 3


def _from_array(
    name: str, signal: Signal, sfreq: float | None, channels: Sequence[str] | None
) -> Recording:
    if sfreq is None:
        raise InputError(f"{name} does not say its sampling rate. Give sfreq, in Hz.")
    if signal.n_chans > MAX_CHANNELS:
        raise InputError(
            f"{name} has {signal.n_chans} rows and {signal.n_times} columns, but rows are "
            f"channels, of which {MAX_CHANNELS} are allowed. Transpose it to channels by times."
        )
    names = None if channels is None else tuple(channels)
    return drop_auxiliary(Recording(name, signal, sfreq, channels=names))


def _read_with_mne(path: Path) -> "mne.io.BaseRaw | mne.BaseEpochs":
    import mne  # slow to import, and arrays do not need it

    with reading(path, "a recording"):
        if path.name.lower().removesuffix(".gz").endswith(("-epo.fif", "_epo.fif")):
            return mne.read_epochs(path, proj=False, verbose="error")
        return mne.io.read_raw(path, verbose="error")


def _from_mne(name: str, source: Any, sfreq: float | None) -> tuple[list[Recording], bool]:
    import mne

    signals: list[Signal]
    if isinstance(source, mne.io.BaseRaw):
        signals = [RawSignal(source)]
    elif isinstance(source, mne.BaseEpochs):
        data = source.get_data(copy=True, verbose="error")
        data[:, np.isin(source.ch_names, source.info["bads"])] = 0
        signals = [ArraySignal(epoch) for epoch in data]
    else:
        raise InputError(
            f"Expected a path, an array, mne.io.Raw or mne.Epochs, got {type(source).__name__}."
        )
    types = dict(zip(source.ch_names, source.get_channel_types(), strict=True))
    modality = "+".join(sorted({_MODALITIES[t] for t in types.values() if t in _MODALITIES}))
    others = {channel for channel, kind in types.items() if kind not in _MODALITIES}
    recordings = [
        Recording(name, signal, source.info["sfreq"], modality=modality, channels=tuple(types))
        for signal in signals
    ]
    checked = [_check_rate(drop_auxiliary(recording, others), sfreq) for recording in recordings]
    return checked, isinstance(source, mne.BaseEpochs)


def _check_rate(recording: Recording, sfreq: float | None) -> Recording:
    if sfreq is not None and not np.isclose(sfreq, recording.sfreq, rtol=1e-3):
        raise InputError(
            f"{recording.name} is sampled at {recording.sfreq:g} Hz, but sfreq says {sfreq:g}. "
            "Leave sfreq out for this file."
        )
    return recording
