"""Checkpoints: tensors and plain values, stamped with their package and format."""

import zipfile
from pathlib import Path
from typing import Any

import torch

from neurolingua.common.runs import RunFolder
from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.files import atomic

FORMAT = 3

Checkpoint = dict[str, Any]


def stamp(package: str) -> Checkpoint:
    """Return the entries by which `read_checkpoint` knows a checkpoint."""
    return {"package": package, "format": FORMAT}


def write_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    """Write ``checkpoint``, all at once or not at all."""
    with atomic(path) as scratch, scratch.open("wb") as file:
        try:
            torch.save(checkpoint, file)
        except RuntimeError as error:  # torch hides a full disk behind its own failure to close
            raise error.__context__ or error from None


def read_checkpoint(source: str | Path, package: str) -> Checkpoint:
    """Read a checkpoint file, or a run folder's ``model.ckpt``. It can run no code."""
    path = Path(source).expanduser()
    if not path.is_file():
        path = RunFolder(path).find_model()
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # torch raises many types, with advice to load unsafely
        cause = "holds more than tensors" if zipfile.is_zipfile(path) else "is damaged"
        raise InputError(f"{path} {cause}, or is not a neurolingua checkpoint.") from error
    if not isinstance(checkpoint, dict) or not {"package", "format"} <= checkpoint.keys():
        raise InputError(f"{path} is not a neurolingua checkpoint. Name a run folder.")
    if (owner := checkpoint["package"]) != package:
        raise InputError(f"{path} was trained by {owner}, not {package}. Open it with {owner}.")
    if checkpoint["format"] > FORMAT:
        raise InputError(
            f"{path} has format {checkpoint['format']}, and this release reads up to {FORMAT}. "
            f"Upgrade neurolingua-{package}."
        )
    return checkpoint
