"""The checks of a subject and a device that all decoders make."""

from collections.abc import Collection

import torch

from neurolingua.neurodata.errors import InputError, name_some


def check_subject(subject: str | None, known: Collection[str], model: str = "The model") -> None:
    """Refuse a subject who was not in training. None asks for the generic decoder."""
    if subject is not None and subject not in known:
        raise InputError(
            f"{model} has no subject {subject!r}, only {name_some([*map(repr, known)], 40)}.\n"
            "Add a subject with fit --from RUN or, except in fMRI, leave the subject out."
        )


def check_device(device: str | torch.device) -> torch.device:
    """Return ``device`` if torch can compute there."""
    try:
        return torch.zeros(1, device=device).device
    except (RuntimeError, AssertionError, ImportError) as error:  # by how torch was built
        cause = str(error).splitlines()[0].partition(". ")[0]
        raise InputError(f"The device '{device}' cannot be used: {cause}\nTry cpu.") from None
