"""What all decoders share: their input, their subjects and their device."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Generic, Self, TypeVar

import torch

from neurolingua.common.decoding.finetuning import Earlier
from neurolingua.common.decoding.input_spec import InputSpec
from neurolingua.common.storage.checkpoints import Checkpoint
from neurolingua.neurodata.errors import InputError, name_some

Network = TypeVar("Network", bound=torch.nn.Module)


@dataclass(frozen=True, repr=False)
class BaseDecoder(Generic[Network]):
    """A trained network with the input that it expects.

    Attributes
    ----------
    network : torch.nn.Module
    input_spec : InputSpec
        The preprocessing, channels and subjects that it was trained with.
    earlier : Earlier or None
        After fine-tuning, the decoder of the subjects who were absent from it.
    """

    network: Network
    input_spec: InputSpec
    earlier: Earlier[Self] | None = field(default=None, kw_only=True)

    def __repr__(self) -> str:
        return name_decoder(self, self.input_spec.subjects)

    @property
    def device(self) -> torch.device:
        """Where the network computes."""
        return next(self.network.parameters()).device

    def to(self, device: str | torch.device) -> Self:
        """Move the network to ``device``."""
        self.network.to(check_device(device))
        return self

    def for_subject(self, subject: str | None) -> Self:
        """Return this decoder or, for a subject whom fine-tuning left alone, the earlier one."""
        check_subject(subject, self.input_spec.subjects)
        if self.earlier and subject in self.earlier.subjects:
            return self.earlier.model.to(self.device).for_subject(subject)
        return self

    def describe(self) -> Checkpoint:
        """Return the plain values that fix the decoder's shape. A resumed run must match them."""
        return {"schema": self.input_spec.to_dict()}

    def learned(self) -> Checkpoint:
        """Return what was learned besides the network's weights."""
        return {"earlier": self.earlier and self.earlier.to_dict()}


def name_decoder(decoder: object, subjects: Collection[str]) -> str:
    """Return a line for a notebook to show, in place of all the weights."""
    return f"<{type(decoder).__name__}, trained on subjects {name_some([*subjects], 12)}>"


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
