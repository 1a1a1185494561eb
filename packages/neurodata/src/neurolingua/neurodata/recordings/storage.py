"""Recordings as a folder of plain files, whose signals are memory-mapped when read back."""

import json
from collections.abc import Sequence
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import numpy as np

from neurolingua.neurodata.errors import writing
from neurolingua.neurodata.recordings.corrected import Cleaned
from neurolingua.neurodata.recordings.events import events_from_columns
from neurolingua.neurodata.recordings.recording import Grid, Recording, Sound
from neurolingua.neurodata.recordings.signals import NpySignal, Signal

INDEX = "recordings.json"
_SIGNALS = ("signal", "stimulus", "competitor", "confounds")


def write_recordings(folder: Path, recordings: Sequence[Recording]) -> None:
    """Create ``folder`` and write ``recordings`` into it, block by block."""
    folder.mkdir()
    index = []
    for number, recording in enumerate(recordings):
        info = describe(recording)
        signals = {name: getattr(recording, name) for name in _SIGNALS}
        if isinstance(recording.signal, Cleaned):
            signals["original"] = recording.signal.original
        for name, signal in signals.items():
            if signal is not None:
                info[name] = f"{name}-{number}.npy"
                write_signal(folder / info[name], signal)
        index.append(info)
    (folder / INDEX).write_text(json.dumps(index))


def read_recordings(folder: Path) -> list[Recording]:
    """Read what `write_recordings` wrote."""
    return [_restore(info, folder) for info in json.loads((folder / INDEX).read_bytes())]


def write_signal(path: Path, signal: Signal) -> NpySignal:
    """Write a ``.npy`` file, time-major so that a crop is one contiguous read."""
    header = {"descr": "<f4", "fortran_order": True, "shape": (signal.n_chans, signal.n_times)}
    with writing(path), path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        for _, block in signal.blocks():
            file.write(block.astype("<f4", copy=False).tobytes(order="F"))
    return NpySignal(path)


def describe(recording: Recording) -> dict[str, Any]:
    """Return all of a recording but its signals, as JSON values."""
    names = [f.name for f in fields(recording) if f.name not in (*_SIGNALS, "auxiliary")]
    info = {name: getattr(recording, name) for name in names}
    info["events"] = recording.events.to_dict("list")
    info["sounds"] = [
        {k: str(v.absolute()) if isinstance(v, Path) else v for k, v in asdict(sound).items()}
        for sound in recording.sounds
    ]
    if recording.positions is not None:
        info["positions"] = recording.positions.tolist()
    if grid := recording.grid:
        bits = np.packbits(grid.mask).tobytes().hex()
        info["grid"] = {"shape": grid.mask.shape, "mask": bits, "affine": grid.affine.tolist()}
        info["grid"]["labels"] = None if grid.labels is None else grid.labels.tolist()
    return json.loads(json.dumps(info, default=lambda number: number.item()))  # NumPy's scalars


def _restore(info: dict[str, Any], folder: Path) -> Recording:
    def tuples(value: Any) -> Any:
        return tuple(map(tuples, value)) if isinstance(value, list) else value

    values = {name: tuples(value) for name, value in info.items()}
    values |= {name: NpySignal(folder / info[name]) for name in _SIGNALS if name in info}
    if original := values.pop("original", None):
        values["signal"] = Cleaned(values["signal"], NpySignal(folder / original))
    values["events"] = events_from_columns(info["events"])
    values["sounds"] = tuple(Sound(**s | {"pauses": tuples(s["pauses"])}) for s in info["sounds"])
    if info["positions"] is not None:
        values["positions"] = np.array(info["positions"])
    if grid := info["grid"]:
        bits = np.frombuffer(bytes.fromhex(grid["mask"]), np.uint8)
        mask = np.unpackbits(bits, count=np.prod(grid["shape"])).reshape(grid["shape"])
        labels = grid["labels"] and np.array(grid["labels"])
        values["grid"] = Grid(mask.astype(bool), np.array(grid["affine"]), labels)
    return Recording(**values)
