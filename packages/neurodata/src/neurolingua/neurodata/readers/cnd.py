"""Folders in CND, the format of the mTRF-Toolbox's community.

Each cell of ``eeg.data`` or ``neural.data`` is a trial, which starts after ``paddingStartSample``
and ends with the shorter of signal and stimulus. ``extChan`` is left out. The stimulus is the first
feature with "env" and without "deriv" in its name, or else the first, and other features are
predictors. A name with "unatt", "nonatt", "ignor", "compet", "distract" or "masker" marks the
competitor. ``condIdxs`` and ``condNames`` give the condition.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neurolingua.neurodata.errors import InputError, reading
from neurolingua.neurodata.formats.containers import read_arrays, stored_rate
from neurolingua.neurodata.formats.features import MAX_MISMATCH, Features, read_features
from neurolingua.neurodata.formats.opening import open_recording
from neurolingua.neurodata.recordings.listing import Listing
from neurolingua.neurodata.recordings.recording import Recording
from neurolingua.neurodata.recordings.signals import ArraySignal, Finite, Signal

_HEAD_RADIUS = 0.095  # m; EEGLAB's positions have no fixed unit
_IGNORED = re.compile(r"(un|non|not).?att|ignor|compet|distract|masker")  # in a feature's name


def find(folder: Path) -> Iterator[Listing]:
    """List each trial of each ``dataSubN.mat``, with ``dataStimN.mat`` or ``dataStim.mat``."""
    folder = folder / "dataCND" if (folder / "dataCND").is_dir() else folder
    matches = (re.fullmatch(r"dataSub(\d+)\.mat", path.name) for path in folder.iterdir())
    if not (subjects := sorted((match[1] for match in matches if match), key=int)):
        raise InputError(f"{folder} holds no files named like dataSub1.mat. Check the path.")
    for subject in subjects:
        neural, own = folder / f"dataSub{subject}.mat", folder / f"dataStim{subject}.mat"
        stimuli = own if own.exists() else folder / "dataStim.mat"
        for trial in range(len(_envelopes(stimuli))):
            name = f"{neural.name}, trial {trial + 1}"
            read = partial(_read, neural, stimuli, trial, name=name, subject=subject)
            yield Listing(name, subject, read, (neural, stimuli))


def _cells(arrays: dict[str, Any], pattern: str) -> list[str]:
    """Return the names that match ``pattern``, in which ``*`` is the number of a cell."""
    return [*filter(re.compile(pattern.replace("*", r"\d+")).fullmatch, arrays)]


def _envelopes(path: Path, ignored: bool = False) -> list[str]:
    """Name each trial's cell of the attended or the ``ignored`` talker's envelope.

    That is the talker's first feature called an envelope, or else the first.
    """
    arrays = read_arrays(path)
    names = [str(arrays[name]).lower() for name in _cells(arrays, "stim/names/*")]
    rows = [at for at, name in enumerate(names) if bool(_IGNORED.search(name)) == ignored]
    if ignored and not 0 < len(rows) < len(names):
        return []
    row = min(rows, key=lambda at: "env" not in names[at] or "deriv" in names[at], default=0)
    column = _cells(arrays, "stim/data/*")  # one feature, or one trial
    found = _cells(arrays, f"stim/data/{row}/*") or (column[row:][:1] if names[1:] else column)
    if not found or "stim/fs" not in arrays:
        raise InputError(f"{path} is not CND. It needs a struct 'stim' with 'fs' and cells 'data'.")
    return found


def _read(path: Path, stimuli: Path, trial: int, **fields: Any) -> Recording:
    with reading(path, f"CND with {stimuli.name}, whose fields must have the usual types"):
        return _read_trial(path, stimuli, trial, fields)


def _read_trial(path: Path, stimuli: Path, trial: int, fields: dict[str, Any]) -> Recording:
    stim, envelopes, arrays = read_arrays(stimuli), _envelopes(stimuli), read_arrays(path)
    struct = "eeg" if "eeg/data/0" in arrays else "neural"
    if (n_trials := len(_cells(arrays, f"{struct}/data/*"))) != len(envelopes):
        raise InputError(
            f"{path} has {n_trials} trials in 'eeg.data' or 'neural.data', but {stimuli.name} has "
            f"{len(envelopes)}. Make them agree, or list the trials in a manifest."
        )
    if 0 in arrays[member := f"{struct}/data/{trial}"].shape:
        raise InputError(f"{fields['name']} is empty. List the other trials in a manifest.")
    places = [name.removesuffix("labels") for name in _cells(arrays, f"{struct}/chanlocs/*/labels")]
    if "stim/condIdxs" in stim:
        index = int(stim["stim/condIdxs"][:, :].ravel()[trial])
        lone_name = stim.get("stim/condNames", index)
        fields["condition"] = stim.get(f"stim/condNames/{index - 1}", lone_name)
    kind = str(arrays.get(f"{struct}/dataType", struct)).lower()
    rate = stored_rate(path, struct)
    features, feature_rate = read_features(Path(f"{stimuli}#{envelopes[trial]}"), None)
    if not (rate and rate > 0 and feature_rate):
        raise InputError(f"{path} has no '{struct}.fs'. Add the sampling rate, in Hz.")
    if named := _named_features(stimuli, envelopes[trial], features):
        features, fields["feature_names"] = named, named.names
    # The two start together, after any padding, and either may run on for longer.
    n_padded = int(np.ravel(arrays.get(f"{struct}/paddingStartSample", 0))[0])
    n_heard = round((max(arrays[member].shape) - n_padded) * feature_rate / rate)
    ignored = _envelopes(stimuli, ignored=True)
    is_alone = not ignored or 0 in stim[ignored[trial]].shape
    external = _cells(arrays, f"{struct}/extChan/*/data/0")
    return open_recording(
        Path(f"{path}#{member}"),
        channels=[str(arrays[f"{place}labels"]) for place in places] or None,
        modality=kind if kind in ("eeg", "meg", "ieeg") else None,
        stimulus=features.crop(0, min(n_heard, features.n_times)),
        competitor=None if is_alone else Path(f"{stimuli}#{ignored[trial]}"),
        stimulus_sfreq=feature_rate,
        onset=n_padded / rate,
        positions=_positions(arrays, places),
        dropped_channels=tuple(f"extChan {at + 1}" for at in range(len(external))),
        **fields,
    )


def _named_features(path: Path, envelope: str, first: Features) -> Features | None:
    """Join to a trial's ``envelope`` those of the attended talker's features that are usable."""
    arrays, trial = read_arrays(path), envelope.split("/")[3:]
    labels, parts = ["envelope" if first.n_chans == 1 else "band"], list[Signal]([first])
    for row, key in enumerate(_cells(arrays, "stim/names/*")):
        cell, name = "/".join([f"stim/data/{row}", *trial]), str(arrays[key])
        shape = getattr(arrays.get(cell), "shape", (0,))
        fits = abs(max(shape) - first.n_times) <= MAX_MISMATCH * first.n_times
        if fits and cell != envelope and not _IGNORED.search(name.lower()):
            with suppress(InputError):  # too many rows, or gaps, as a pitch track has
                part = Finite(read_features(Path(f"{path}#{cell}"), None)[0], name, 1.0)
                parts.append(ArraySignal(part.read()))
                labels.append(f"{name} ({row + 1})" if name in labels else name)
    return Features(parts, labels) if parts[1:] else None


def _positions(arrays: dict[str, Any], places: list[str]) -> NDArray[np.float64] | None:
    """Return ``(n_chans, 3)`` in MNE's head frame. EEGLAB's X points ahead, and Y to the left."""
    values = [[*np.ravel(arrays.get(p + axis, [])), np.nan][0] for p in places for axis in "YXZ"]
    if np.isnan(positions := np.reshape(values, (-1, 3)) * [-1.0, 1, 1]).all():
        return None
    return positions * _HEAD_RADIUS / np.nanmedian(np.linalg.norm(positions, axis=1))
