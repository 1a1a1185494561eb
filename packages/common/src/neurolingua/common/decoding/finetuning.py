"""Keeping the model that fine-tuning started from, for the subjects whom the new data lacks."""

from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, TypeVar

from neurolingua.common.storage.checkpoints import Checkpoint
from neurolingua.neurodata.splitting.splits import Split

Model = TypeVar("Model")


@dataclass(frozen=True)
class Earlier(Generic[Model]):
    """An earlier model, which is built from its ``checkpoint`` only when it has to decode."""

    checkpoint: Checkpoint
    subjects: Collection[Hashable]
    build: Callable[[Checkpoint], Model]

    @classmethod
    def keep(
        cls,
        pretrained: Checkpoint,
        absent: Collection[Hashable],
        build: Callable[[Checkpoint], Model],
    ) -> "Earlier[Model] | None":
        """Keep ``pretrained`` for the ``absent``, or the model before it, if that serves all."""
        while pretrained.get("earlier") and {*absent} <= {*pretrained["earlier"]["subjects"]}:
            pretrained = pretrained["earlier"]["checkpoint"]
        return cls(pretrained, absent, build) if absent else None

    @cached_property
    def model(self) -> Model:
        """The model as it was before fine-tuning."""
        return self.build(self.checkpoint)

    def to_dict(self) -> Checkpoint:
        """Return the entry ``earlier`` of a checkpoint."""
        return {"checkpoint": self.checkpoint, "subjects": self.subjects}

    @classmethod
    def read(
        cls, checkpoint: Checkpoint, build: Callable[[Checkpoint], Model]
    ) -> "Earlier[Model] | None":
        """Return the earlier model in ``checkpoint``, if it has one."""
        return cls(**stored, build=build) if (stored := checkpoint.get("earlier")) else None


def absent_subjects(subjects: Sequence[str], split: Split) -> list[str | None]:
    """Return the ``subjects`` whom ``split`` does not train on, with None for the generic one.

    The generic decoder counts as absent with them, unless the split is meant to score it.
    """
    present = {segment.subject for segment in split.train}
    absent: list[str | None] = [subject for subject in subjects if subject not in present]
    return [*absent, None] if absent and not split.holds_out_subjects else absent
