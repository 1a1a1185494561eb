"""Training on a random part of the data, for scaling curves and ablations."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import TypeVar

import numpy as np

from neurolingua.common.training.seeding import run_seed
from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.io.omissions import leave_out
from neurolingua.neurodata.recordings.recording import Segment
from neurolingua.neurodata.splitting.splits import Split, seconds
from neurolingua.neurodata.splitting.stimuli import group_by_stimulus

Item = TypeVar("Item")

_TOLERANCE = 0.25  # of a share, which whole items may miss


@dataclass(frozen=True)
class Subset:
    """The shares to train on. The run's seed draws them, and a larger share holds a smaller.

    Attributes
    ----------
    amount : float
        Share of each subject's training sentences or recordings.
    stimuli : float
        Share of the distinct training stimuli, each with all of its recordings.
    sensors : float
        Share of the channels, in training and testing alike.
    """

    amount: float = 1.0
    stimuli: float = 1.0
    sensors: float = 1.0

    def __post_init__(self) -> None:
        for name, share in asdict(self).items():
            if not 0 < share <= 1:
                raise InputError(f"subset.{name} must be above 0 and at most 1, got {share}.")

    def of_channels(self, channels: tuple[str, ...] | None) -> tuple[str, ...] | None:
        """Return the channels to keep, in their order."""
        if self.sensors == 1:
            return channels
        if channels is None:
            raise InputError("subset.sensors needs channels with names. Give them, or a montage.")
        kept = self._draw("sensors", [channels])
        return tuple(name for name in channels if name in kept)

    def of_split(self, split: Split) -> Split:
        """Thin the training part, and leave validation and test as they are."""
        train = split.train
        if self.stimuli < 1:
            stimuli = group_by_stimulus(train)
            chosen = self._draw("stimuli", [range(max(stimuli) + 1)])
            train = list(itertools.compress(train, (number in chosen for number in stimuli)))
        if self.amount < 1:
            by_subject: dict[str, list[Segment]] = defaultdict(list)
            for segment in train:
                by_subject[segment.subject].append(segment)
            kept = self._draw("amount", list(by_subject.values()))
            train = [segment for segment in train if segment in kept]
        if len(train) < len(split.train):
            unused = 1 - seconds(train) / seconds(split.train)
            leave_out(f"{unused:.0%} of the training data is outside the subset.")
        return replace(split, train=train)

    def _draw(self, name: str, groups: Sequence[Sequence[Item]]) -> set[Item]:
        """Return the share ``name`` of each group, and at least one item of it."""
        share = getattr(self, name)
        rng = np.random.default_rng(run_seed(default=0))
        kept = {
            group[at]
            for group in groups
            for at in rng.permutation(len(group))[: max(1, round(share * len(group)))]
        }
        if abs(len(kept) / (n_all := sum(map(len, groups))) - share) > _TOLERANCE * share:
            raise InputError(
                f"The nearest to subset.{name} {share:g} is {len(kept)} of {n_all}. "
                "Choose a share that the data can be cut to."
            )
        return kept
