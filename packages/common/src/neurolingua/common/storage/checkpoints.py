"""Checkpoints: tensors and plain values, stamped with their package and format."""

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from neurolingua.common.storage.run_folder import RunFolder
from neurolingua.common.storage.upgrade import upgrade_checkpoint
from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.io.files import atomic, is_intact_zip

FORMAT = 4

Checkpoint = dict[str, Any]


def stamp(package: str) -> Checkpoint:
    """Return the entries by which `read_checkpoint` knows a checkpoint."""
    return {"package": package, "format": FORMAT}


def write_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    """Write ``checkpoint``, all at once or not at all."""
    if checkpoint.get("earlier"):  # it repeats vectors and filters of the model that it kept
        checkpoint = _without_copies(checkpoint)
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
    check_intact(path)
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # torch raises many types, with advice to load unsafely
        raise InputError(
            f"{path} holds more than tensors, or is not a neurolingua checkpoint."
        ) from error
    if not isinstance(checkpoint, dict) or not {"package", "format"} <= checkpoint.keys():
        raise InputError(f"{path} is not a neurolingua checkpoint. Name a run folder.")
    if (owner := checkpoint["package"]) != package:
        raise InputError(f"{path} was trained by {owner}, not {package}. Open it with {owner}.")
    if checkpoint["format"] > FORMAT:
        raise InputError(
            f"{path} has format {checkpoint['format']}, and this release reads up to {FORMAT}. "
            f"Upgrade neurolingua-{package}."
        )
    upgrade_checkpoint(checkpoint, package)
    return checkpoint


def check_intact(path: Path) -> None:
    """Refuse a checkpoint that fails the checksums of its zip archive, which torch ignores."""
    if not is_intact_zip(path):
        raise InputError(
            f"{path} is damaged, or is not a neurolingua checkpoint. Restore it from a copy."
        )


def network_weights(checkpoint: Checkpoint) -> dict[str, torch.Tensor]:
    """Return the ``state_dict`` of the network that decodes."""
    weights = checkpoint["state_dict"].items()
    return {k.removeprefix("network."): v for k, v in weights if k.startswith("network.")}


def converted(value: Any, kind: type, convert: Callable[[Any], Any]) -> Any:
    """Convert every ``kind`` in nested containers. Named tuples become plain ones."""
    if isinstance(value, dict):
        return {name: converted(item, kind, convert) for name, item in value.items()}
    if isinstance(value, list | tuple):
        items = [converted(item, kind, convert) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return convert(value) if isinstance(value, kind) else value


def _without_copies(checkpoint: Checkpoint) -> Any:
    """Make equal tensors one, which torch then stores once."""
    seen: dict[object, list[torch.Tensor]] = defaultdict(list)

    def first_equal(tensor: torch.Tensor) -> torch.Tensor:
        (alike := seen[tensor.dtype, tensor.shape, tensor.device]).append(tensor)
        return next(other for other in alike if other is tensor or other.equal(tensor))

    return converted(checkpoint, torch.Tensor, first_equal)
