"""The cache of preprocessed recordings.

An entry is a folder named by a hash of all that went into it. It appears by one rename,
under a lock, so processes can fill a cache together and a killed one leaves no half entry.
"""

import hashlib
import json
import os
import shutil
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from platformdirs import user_cache_path

from neurolingua.neurodata.errors import InputError, reading
from neurolingua.neurodata.events import make_events
from neurolingua.neurodata.files import atomic
from neurolingua.neurodata.preprocessing import Preprocessing
from neurolingua.neurodata.recording import Listing, Recording
from neurolingua.neurodata.signals import NpySignal, Signal

VERSION = 1  # raise it when the layout, or what preprocessing computes, changes
_HASHED_BYTES = 2**16
_SIGNALS = ("signal", "stimulus")


def cache_root() -> Path:
    """Return ``$NEUROLINGUA_CACHE``, or else the platform's cache folder for neurolingua."""
    return Path(os.environ.get("NEUROLINGUA_CACHE") or user_cache_path("neurolingua"))


class Cache:
    """Preprocessed recordings on disk, under ``root`` (by default, `cache_root`)."""

    def __init__(self, root: str | Path | None = None) -> None:
        self.root = Path(root or cache_root()).expanduser()

    def load(self, listing: Listing, preprocessing: Preprocessing) -> Recording:
        """Return the preprocessed recording, memory-mapped, computing it first if need be."""
        entry = self.root / "recordings" / _key(listing, preprocessing)
        if (recording := _open(entry)) is not None:
            return recording
        try:
            entry.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(entry.with_suffix(".lock")):
                if _open(entry) is None:  # unless another process filled it meanwhile
                    shutil.rmtree(entry, ignore_errors=True)
                    with atomic(entry) as scratch:
                        _write(scratch, preprocessing.prepare(listing.read()))
        except OSError as error:
            raise InputError(
                f"The cache in {self.root} cannot be written: {error.strerror or error}. "
                "Free some space, or choose another folder with --data.cache."
            ) from error
        return _read(entry)


def _key(listing: Listing, preprocessing: Preprocessing) -> str:
    files = [_describe(path) for path in listing.files]
    text = json.dumps([VERSION, asdict(preprocessing), listing.details, files], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _describe(path: Path) -> list[Any]:
    """Identify a file's contents without reading all of a large one."""
    with reading(path, "a file"):
        if path.is_dir():
            return [_describe(child) for child in sorted(path.iterdir())]
        # ctime catches copies that keep mtime; the hash catches quick edits to small files.
        status = path.stat()
        with path.open("rb") as file:
            head = hashlib.sha256(file.read(_HASHED_BYTES)).hexdigest()
    return [str(path.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns, head]


def _write(folder: Path, recording: Recording) -> None:
    folder.mkdir()
    info = {field.name: getattr(recording, field.name) for field in fields(recording)}
    for name in _SIGNALS:
        if info[name] is not None:
            _write_signal(folder / f"{name}.npy", info[name])
            info[name] = f"{name}.npy"
    info["events"] = recording.events.to_numpy().tolist()
    (folder / "recording.json").write_text(json.dumps(info))


def _write_signal(path: Path, signal: Signal) -> None:
    # Time-major on disk, so that a crop is one contiguous read.
    header = {"descr": "<f4", "fortran_order": True, "shape": (signal.n_chans, signal.n_times)}
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        for _, block in signal.blocks():
            file.write(block.astype("<f4", copy=False).tobytes(order="F"))


def _read(entry: Path) -> Recording:
    info = json.loads((entry / "recording.json").read_text())
    for name in _SIGNALS:
        info[name] = info[name] and NpySignal(entry / info[name])
    info["events"] = make_events(info["events"])
    info |= {name: tuple(value) for name, value in info.items() if isinstance(value, list)}
    return Recording(**info)


def _open(entry: Path) -> Recording | None:
    """Read an entry; None if it is missing, or damaged, as by a purge of old files."""
    try:
        return _read(entry)
    except (OSError, ValueError):
        return None
