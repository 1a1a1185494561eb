"""Atomic writes, checks of output paths, and hashes of files."""

import hashlib
import os
import shutil
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

from neurolingua.neurodata.errors import InputError, reading, writing

_HASHED_BYTES = 2**16


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path, and move the file or folder written there to ``path``.

    The scratch name is fixed, so the next writer clears what a killed one left.
    Writers of the same ``path`` must therefore take turns.
    """
    scratch = path.with_name(f".{path.stem}.partial{path.suffix}")
    _remove(scratch)
    try:
        with writing(path):
            yield scratch
        scratch.replace(path)
    finally:
        _remove(scratch)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def check_output(out: Path, inputs: Iterable[Path | None], overwrite: bool) -> None:
    """Refuse an ``--out`` that is one of ``inputs`` or, unless asked to, any existing file."""
    if not out.exists():
        return
    if any(path and path.exists() and out.samefile(path) for path in inputs):
        raise InputError(f"{out} is the input itself. Choose another --out.")
    if out.is_dir():
        raise InputError(f"{out} is a folder. Name a file with --out.")
    if not overwrite:
        raise InputError(f"{out} exists. Choose another --out, or add --overwrite.")


def describe_file(path: str | Path) -> list[Any]:
    """Identify the contents of a file or folder, without reading all of a large one."""
    with reading(path := Path(path), "a file"):
        if path.is_dir():
            return [describe_file(child) for child in sorted(path.iterdir())]
        # ctime catches copies that keep mtime; the hash catches quick edits to small files.
        with path.open("rb", buffering=0) as file:
            status, head = os.fstat(file.fileno()), hashlib.sha256(file.read(_HASHED_BYTES))
    times = status.st_mtime_ns, status.st_ctime_ns
    return [os.path.realpath(path), status.st_size, *times, head.hexdigest()]


def is_intact_zip(path: Path) -> bool:
    """Return whether a file is a zip archive whose members all match their checksums."""
    with path.open("rb") as file:
        try:
            return zipfile.ZipFile(file).testzip() is None
        except Exception:  # damage raises many types
            return False


def digest_file(path: Path) -> bytes:
    """Return the SHA-256 of a file, which is read again only when it has changed."""
    return _digest(path, path.stat().st_ctime_ns)


@lru_cache(maxsize=2**16)
def _digest(path: Path, _changed: int) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
