"""What BIDS sidecars say of the channels: their types, which are bad, and where they are."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from neurolingua.neurodata.errors import InputError, name_some
from neurolingua.neurodata.io.tables import read_table
from neurolingua.neurodata.recordings.channels import pair_channels
from neurolingua.neurodata.recordings.recording import Recording

if TYPE_CHECKING:
    import mne

_ELECTRODES = ("eeg", "ecog", "seeg", "emg")  # BIDS and MNE name these types alike
_METRES = {"m": 1.0, "cm": 1e-2, "mm": 1e-3}
_NOSE_FIRST = ("CTF", "EEGLAB", "EEGLAB-HJ", "4DBti", "KitYokogawa")  # MNE's x is to the right


def read_bads(table: Path) -> list[str]:
    """Return the channels that a ``channels.tsv`` marks bad; none if there is no such table."""
    rows = read_table(table, ("name",)) if table.exists() else []
    return [row.text("name") for row in rows if (row.optional("status") or "").lower() == "bad"]


def mark_channels(raw: "mne.io.BaseRaw", table: Path) -> list[str]:
    """Give ``raw`` the types and bad channels of a ``channels.tsv``, and return any notes."""
    rows = {row.text("name"): row for row in read_table(table, ("name",))}
    listed = {own: rows.pop(name) for name, own in pair_channels([*rows], raw.ch_names).items()}
    absent = name_some([*rows])
    if absent and (unlisted := [name for name in raw.ch_names if name not in listed]):
        raise InputError(
            f"{table} has the channels {absent}, where the recording has {name_some(unlisted)}. "
            "Name them alike."
        )
    types = {name: (row.optional("type") or "").lower() for name, row in listed.items()}
    raw.set_channel_types(
        {
            name: kind if kind in _ELECTRODES else "misc"
            for name, kind in types.items()
            if kind and not kind.startswith("meg")  # the file knows its own sensors
        },
        on_unit_change="ignore",
        verbose="error",
    )
    if any("status" in row.cells for row in listed.values()):
        bads = read_bads(table)
        raw.info["bads"] = [name for name, row in listed.items() if row.text("name") in bads]
    return [f"It lacks the channels {absent} of {table.name}."] if absent else []


def with_electrodes(recording: Recording, table: Path, system: dict[str, Any]) -> Recording:
    """Take positions from an ``electrodes.tsv``, if its ``coordsystem.json`` gives their unit."""
    kind = "iEEG" if "iEEGCoordinateUnits" in system else "EEG"
    if not (metres := _METRES.get(str(system.get(f"{kind}CoordinateUnits")))):
        return recording
    rows = {row.text("name"): row for row in read_table(table, ("name", *"xyz"))}
    pairs = pair_channels(recording.channels or (), [*rows])
    found = (rows.get(pairs.get(name, "")) for name in recording.channels or ())
    places = metres * np.array([[r and r.number(axis) for axis in "xyz"] for r in found], float)
    if np.isnan(places).all():
        return recording
    if system.get(f"{kind}CoordinateSystem") in _NOSE_FIRST:
        places = places[:, [1, 0, 2]] * [-1, 1, 1]
    if recording.positions is not None:
        places = np.where(np.isnan(places), recording.positions, places)
    return replace(recording, positions=places)
