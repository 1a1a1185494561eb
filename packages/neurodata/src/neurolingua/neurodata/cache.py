"""The cache of preprocessed recordings and of the features of sounds.

An entry is named by a hash of all that went into it. It appears by one rename, under a
lock, so processes can fill a cache together and a killed one leaves no half entry.
An entry that no longer matches its checksums is computed again.
"""

import hashlib
import json
import os
import shutil
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from filelock import FileLock
from platformdirs import user_cache_path

from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.io.files import atomic, describe_file
from neurolingua.neurodata.preprocessing import Preprocessing
from neurolingua.neurodata.preprocessing.trials import compute_features
from neurolingua.neurodata.recordings.listing import Listing
from neurolingua.neurodata.recordings.recording import Recording
from neurolingua.neurodata.recordings.signals import ArraySignal, Floats
from neurolingua.neurodata.recordings.storage import read_recordings, write_recordings, write_signal

KINDS = ("recordings", "features", "vectors", "simulated")  # all that can be computed again

_CHECKSUMS = ".checksums.json"
_TRUSTED_SECONDS = 3600

Value = TypeVar("Value")


class CacheError(InputError):
    """The cache cannot be written, whichever recording is asked for."""


class Cache:
    """Computed data under ``root``: by default ``$NEUROLINGUA_CACHE``, or else the user's cache.

    Examples
    --------
    >>> cache = Cache("cache")  # pass it to load_recordings or read_vectors
    >>> cache.describe()
    []
    """

    def __init__(self, root: str | Path | None = None) -> None:
        root = root or os.environ.get("NEUROLINGUA_CACHE") or user_cache_path("neurolingua")
        self.root = Path(root).expanduser()

    def load(self, listing: Listing, preprocessing: Preprocessing) -> list[Recording]:
        """Return the preprocessed recording or its trials, computing them first if need be."""
        preprocessing = preprocessing.suited_to(listing.read)
        settings = vars(preprocessing) | {"scaling": None, "clip": None}  # these are applied later
        files = [describe_file(path) for path in dict.fromkeys(listing.files)]

        def write(folder: Path) -> None:
            write_recordings(folder, preprocessing.prepare(listing.read(), self.features))

        key = [listing.name, listing.subject, listing.details, files, settings]
        return self.fetch("recordings", key, write, read_recordings)

    def features(self, path: Path, sfreq: float, channel: str | None = None) -> Floats:
        """Return an audio file's envelope and Mel bands, computed once for all subjects."""

        def write(folder: Path) -> None:
            folder.mkdir()
            features = compute_features(path, sfreq, channel)
            write_signal(folder / "features.npy", ArraySignal(features))

        key = [describe_file(path), sfreq, channel]
        return self.fetch("features", key, write, lambda folder: np.load(folder / "features.npy"))

    def fetch(
        self, kind: str, key: Any, write: Callable[[Path], object], read: Callable[[Path], Value]
    ) -> Value:
        """Read the entry for ``key``, first creating its folder with ``write`` if need be."""
        text = json.dumps([_code_version(), key], sort_keys=True)
        entry = self.root.joinpath(kind, hashlib.sha256(text.encode()).hexdigest()[:32])
        if _or_none(_is_intact, entry) and (value := _or_none(read, entry)) is not None:
            return value
        try:
            entry.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(_lock_path(entry)):
                # Another process may have filled it meanwhile.
                if not _or_none(_is_intact, entry) or _or_none(read, entry) is None:
                    shutil.rmtree(entry, ignore_errors=True)
                    with atomic(entry) as scratch:
                        write(scratch)
                        _write_checksums(scratch)
        except OSError as error:
            raise CacheError(
                f"The cache in {self.root} cannot be written: {error.strerror or error}. "
                "Free some space, or name another folder as the cache."
            ) from error
        return read(entry)

    def entries(self) -> Iterator[Path]:
        """Yield the folder of each entry, and of each that a killed process left unfinished."""
        for kind in KINDS:
            for path in sorted(self.root.glob(f"{kind}/*")):
                name = _entry_name(path)
                # The root may also hold the user's own folders; ours are named by a hash.
                if path.is_dir() and len(name) >= 32 and {*name} <= {*"0123456789abcdef"}:
                    yield path

    def describe(self) -> list[dict[str, Any]]:
        """Return the ``kind``, ``name``, ``path`` and size in ``bytes`` of each entry."""
        described = []
        for entry in self.entries():
            size = _or_none(_size, entry) or 0  # a writer may move it meanwhile
            name = entry.name
            if found := _or_none(read_recordings, entry):
                name = f"{found[0].name} ({found[0].subject}, {found[0].sfreq:g} Hz)"
            described.append(
                {"kind": entry.parent.name, "name": name, "path": str(entry), "bytes": size}
            )
        return described

    def clear(self) -> None:
        """Remove all entries, waiting for any that is being written. Downloads stay."""
        for entry in list(self.entries()):
            with FileLock(_lock_path(entry)):
                shutil.rmtree(entry, ignore_errors=True)


@cache
def _code_version() -> str:
    """Hash this package's code, so that no upgrade serves stale entries."""
    paths = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(2**20):
            checksum = zlib.crc32(block, checksum)
    return checksum


def _write_checksums(folder: Path) -> None:
    files = [path for path in folder.rglob("*") if path.is_file()]
    checksums = {path.relative_to(folder).as_posix(): _checksum(path) for path in files}
    (folder / _CHECKSUMS).write_text(json.dumps(checksums))


def _is_intact(entry: Path) -> bool:
    """Verify an entry's checksums, skipping files that passed recently and are unchanged.

    A write changes a file's times but a failing disk does not, so a pass expires.
    """
    checksums = json.loads((record := entry / _CHECKSUMS).read_bytes())
    checked = record.stat().st_mtime
    since = checked if 0 <= time.time() - checked < _TRUSTED_SECONDS else 0
    times = {name: (entry / name).stat() for name in checksums}
    due = [name for name, file in times.items() if max(file.st_mtime, file.st_ctime) >= since]
    if any(_checksum(entry / name) != checksums[name] for name in due):
        return False
    if due:
        with suppress(OSError):  # the cache may be read-only
            os.utime(record)
    return True


def _size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def _entry_name(folder: Path) -> str:
    """Return the name of the entry that ``folder`` is, or was to become."""
    return folder.name.removeprefix(".").removesuffix(".partial")


def _lock_path(folder: Path) -> Path:
    return folder.with_name(f"{_entry_name(folder)}.lock")


def _or_none(read: Callable[[Path], Value], entry: Path) -> Value | None:
    """Return ``read(entry)``, or None if the entry is missing or damaged."""
    try:
        return read(entry)
    except (OSError, ValueError, EOFError):
        return None
