"""Choosing the reader for an EEG or MEG file, and finding the joins that its format marks.

Besides MNE's boundary annotations, these are breaks: EEGLAB's ``boundary`` and -99, BrainVision's
``New Segment`` and ``DC Correction``, BioSemi's new-epoch bit, jumps of the clock between CTF
trials, KIT's epochs, ANT's impedance checks, GDF's code 32766 and Neuroscan's code 0.
"""

import logging
import os
import re
from importlib import import_module
from pathlib import Path

import mne
import numpy as np
import pandas as pd

from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.formats.edf import read_edf
from neurolingua.neurodata.formats.events import are_breaks

# Labels that mean a break in one format only.
_OWN_JOINS = {
    "RawANT": "impedance|amplifier .*",
    "RawCNT": "0",
    "RawEEGLAB": "boundary",
    "RawGDF": "32766",
}


def read_any(path: Path, part: str, modality: str | None) -> mne.io.BaseRaw | mne.BaseEpochs:
    """Open ``path``, or the stream, series or variable ``part`` of it."""
    name = path.name.lower().removesuffix(".gz")
    match Path(name).suffix:
        case ".xdf" | ".xdfz":
            from neurolingua.neurodata.formats.xdf import read_xdf

            return read_xdf(path, part)
        case ".nwb":
            from neurolingua.neurodata.formats.nwb import read_nwb

            return read_nwb(path, part)
        case ".mat":
            return _read_fieldtrip(path, part or "data")
        case _ if part:
            raise InputError(f"{path} holds one recording. Leave out #{part}.")
        case ".fif" if re.search(r"epo(chs)?\.fif$", name):
            return mne.read_epochs(path, proj=False)
        case ".fif":
            return mne.io.read_raw_fif(path, allow_maxshield="yes")  # from_mne says so
        case ".edf" | ".bdf" | ".gdf":
            return read_edf(path, modality)
        case ".set":
            return _read_eeglab(path)
        case ".vhdr":
            return _read_brainvision(path)
        case ".eeg" | ".vmrk" | ".dat" if (header := path.with_suffix(".vhdr")).exists():
            raise InputError(f"{path} is part of a BrainVision recording. Name {header.name}.")
        # Where two formats share a suffix, read_raw would hide why neither opened.
        case ".cnt":
            is_ant = np.fromfile(path, "S4", 1)[0] in (b"RIFF", b"RF64")
            return mne.io.read_raw_ant(path) if is_ant else _read_neuroscan(path)
        case ".dat" if path.with_suffix(".dap").exists():
            return mne.io.read_raw_curry(path)
        case ".mff":
            # It prints on every read, which would spoil --json; redirecting is not thread-safe.
            vars(import_module("mffpy.reader"))["print"] = logging.getLogger("mffpy").debug
            return mne.io.read_raw_egi(path)
        case ".raw":
            return mne.io.read_raw_egi(path)
        case ".ns1" | ".ns2" | ".ns4" | ".ns5" | ".ns6":
            return mne.io.read_raw_nsx(path)
    if runs := [path] if name.startswith(("c,", "e,")) else sorted(path.glob("[ce],*")):  # 4D/BTi
        shape = runs[0].with_name("hs_file")
        return mne.io.read_raw_bti(runs[0], head_shape_fname=shape if shape.exists() else None)
    return mne.io.read_raw_neuralynx(path) if any(path.glob("*.ncs")) else mne.io.read_raw(path)


def _read_neuroscan(path: Path) -> mne.io.BaseRaw:
    try:
        return mne.io.read_raw_cnt(path)
    except RuntimeError as error:  # MNE's message holds a traceback
        raise InputError(
            f"{path} is damaged, or is not Neuroscan's or ANT's CNT. Export it again."
        ) from error


def _read_brainvision(path: Path) -> mne.io.BaseRaw:
    """Prefer the header's namesakes: renaming the files leaves the old names inside it."""
    header = path.read_bytes()
    if any(int(n) > len(header) for n in re.findall(rb"(?i)NumberOfChannels\s*=\s*(\d+)", header)):
        raise InputError(f"{path} is damaged: it counts more channels than it names.")
    named = re.findall(rb"^(Data|Marker)File=.*(\.\w+)\s*$", header, re.MULTILINE)
    files = {f"{key.decode().lower()}_fname": path.with_suffix(os.fsdecode(s)) for key, s in named}
    overrides = {key: file.name for key, file in files.items() if file.exists()}
    return mne.io.read_raw_brainvision(path, overrides=overrides)


def _read_eeglab(path: Path) -> mne.io.BaseRaw | mne.BaseEpochs:
    from pymatreader import read_mat

    try:
        return mne.io.read_raw_eeglab(path)
    except TypeError:  # how MNE says that the file holds epochs
        epochs = mne.read_epochs_eeglab(path)
    # MNE joins the names of all events in an epoch. Keep the fields of the one at time zero.
    content = read_mat(path, ["EEG", "epoch"], ["data"])
    if "eventlatency" in (fields := dict(content.get("EEG", content).get("epoch", ()))):
        zeros = [np.abs(np.ravel(latencies)).argmin() for latencies in fields["eventlatency"]]
        columns = {
            key[5:]: [np.array(cells[row], object, ndmin=1)[at] for row, at in enumerate(zeros)]
            for key, cells in fields.items()
            if key in ("eventtype", "eventword", "eventtext")
        }
        epochs.metadata = pd.DataFrame({"text": columns["type"]} | columns)
    return epochs


def _read_fieldtrip(path: Path, name: str) -> mne.io.BaseRaw | mne.BaseEpochs:
    from pymatreader import read_mat

    struct = read_mat(path, [name], ["previous", "cfg"]).get(name)
    if not isinstance(struct, dict) or not {"trial", "time", "label"} <= struct.keys():
        raise InputError(f"{path} has no FieldTrip data called '{name}'. Name it after a #.")
    # Without sensors, MNE would take no channel for EEG.
    info = None if {"elec", "grad"} & struct.keys() else mne.create_info(struct["label"], 1, "eeg")
    if not isinstance(struct["trial"], list):
        return mne.io.read_raw_fieldtrip(path, info, name)
    if len({(times[0], len(times)) for times in struct["time"]}) > 1:
        raise InputError(f"{path} has unequal trials. List each, as {path.name}#{name}/trial/0.")
    return mne.read_epochs_fieldtrip(path, info, name)


def are_joins(raw: mne.io.BaseRaw) -> np.ndarray:
    """Tell which annotations mark a break."""
    labels = [label.removeprefix("Comment/") for label in raw.annotations.description]
    own = _OWN_JOINS.get(type(raw).__name__)
    is_own = np.array([own and re.fullmatch(own, label, re.IGNORECASE) for label in labels], bool)
    return is_own | np.array(are_breaks(labels, raw.annotations.duration.tolist()), bool)


def find_joins(raw: mne.io.BaseRaw) -> np.ndarray:
    """Return each stored sample that was not recorded straight after the one before it."""
    is_join, kind = are_joins(raw), type(raw).__name__
    # EEGLAB puts a boundary halfway between two samples.
    joins = np.floor((raw.annotations.onset[is_join] - raw.first_time) * raw.info["sfreq"] + 0.51)
    if kind == "RawCTF":
        joins = np.append(joins, ctf_joins(raw, round(raw.buffer_size_sec * raw.info["sfreq"])))
    elif kind == "RawKIT" and (length := raw._raw_extras[0].get("frame_length")):  # of an epoch
        joins = np.append(joins, np.arange(0, raw.n_times, length))
    return np.unique(joins[(joins > 0) & (joins < raw.n_times)]).astype(int)


def ctf_joins(raw: mne.io.BaseRaw, trial_length: int) -> np.ndarray:
    """CTF stores continuous recordings as trials too; only then does its clock run through."""
    edges = np.arange(trial_length, raw.n_times, trial_length)
    if not len(edges) or not (clocks := [name for name in raw.ch_names if name[:4] == "SCLK"]):
        return edges
    steps = np.diff(raw.get_data(clocks[0])[0])
    return edges[~np.isclose(steps[edges - 1], np.median(steps), rtol=0.5, atol=0)]
