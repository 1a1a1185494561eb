"""SHINE's DataModule: recordings of listeners, with the features of what they heard."""

import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch.utils.data import DataLoader

from neurolingua.common.checkpoints import Checkpoint
from neurolingua.common.data import RecordingDataModule
from neurolingua.common.known_stimuli import KnownStimuli
from neurolingua.neurodata.errors import InputError, check_choice, name_some
from neurolingua.neurodata.preprocessing import PRESETS, Preprocessing
from neurolingua.neurodata.preprocessing.scaling import Scaled
from neurolingua.neurodata.recording import Part, Recording, Segment
from neurolingua.neurodata.simulators import Listening
from neurolingua.neurodata.stimuli import read_envelope
from neurolingua.shine.batches import Example, FixedWindows, RandomCrops, WholeExamples

logger = logging.getLogger(__name__)

Targets = Literal["auto", "envelope", "mel"]
Sampling = Literal["random", "fixed"]

N_OUTPUTS = {"envelope": 1, "mel": 11}
MIN_WINDOW = 8  # samples
MIN_SCORED = 0.5  # s; a correlation over less says nothing


class ShineDataModule(RecordingDataModule):
    """Windows of EEG or MEG with the speech envelope and, optionally, 10 Mel bands.

    Parameters
    ----------
    targets : {"auto", "envelope", "mel"}
        The envelope alone, or with 10 Mel bands. auto takes the bands if all stimuli have them.
    window : float
        Length of a training window, in seconds.
    sampling : {"random", "fixed"}
        Shuffled random crops, or the paper's fixed windows in order.
    batch_size : int
        Windows per step, in each process.
    preprocessing : Preprocessing
        How signals are prepared.
    simulation : Listening
        The listeners that the reader "simulated" generates.
    """

    n_outputs: int

    def __init__(
        self,
        source: str | Path | None = None,
        *,
        targets: Targets = "auto",
        window: float = 2.0,
        sampling: Sampling = "random",
        batch_size: int = 32,
        preprocessing: Preprocessing = PRESETS["shine"],
        simulation: Listening = Listening(),
        **kwargs: Any,
    ) -> None:
        super().__init__(source, preprocessing=preprocessing, **kwargs)
        if preprocessing.sfreq is None:
            raise InputError("preprocessing.sfreq must be set: the network works at one rate.")
        self.sfreq = preprocessing.sfreq
        check_choice("targets", targets, Targets)
        check_choice("sampling", sampling, Sampling)
        self.targets, self.sampling, self.simulation = targets, sampling, simulation
        self.batch_size = batch_size
        self.window = round(window * self.sfreq)
        if self.window < MIN_WINDOW:
            raise InputError(f"window must span at least {MIN_WINDOW} samples, got {window:g} s.")
        if batch_size < 1:
            raise InputError(f"batch_size must be at least 1, got {batch_size}.")
        self._examples: dict[Part, list[Example]] = {}

    def setup_for_model(
        self, checkpoint: Checkpoint, known: KnownStimuli, is_own_data: bool
    ) -> None:
        """Score the targets that the model and the data both have."""
        self.targets = "auto" if checkpoint["decoder"]["network"]["n_outputs"] > 1 else "envelope"
        super().setup_for_model(checkpoint, known, is_own_data)

    def segments(self, recordings: Sequence[Recording]) -> list[Segment]:
        """Keep the recordings that have a stimulus, and settle how many targets there are."""
        rows = {r.stimulus.n_chans: r.name for r in recordings if r.stimulus is not None}
        if silent := name_some([r.name for r in recordings if r.stimulus is None], limit=3):
            if not rows:
                raise InputError(f"No stimulus is given for {silent}. Name its audio or features.")
            logger.warning("Left out, having no stimulus: %s.", silent)
        has_bands = min(rows) > 1 if self.targets == "auto" else self.targets == "mel"
        self.n_outputs = N_OUTPUTS["mel" if has_bands else "envelope"]
        for n_rows, name in rows.items():
            if self.n_outputs > 1 and n_rows != self.n_outputs:
                raise InputError(
                    f"The stimulus of {name} has {n_rows} rows, not the envelope and 10 Mel "
                    "bands. To train on the first row alone, pass --data.targets envelope."
                )
        return super().segments([r for r in recordings if r.stimulus is not None])

    def check_split(self) -> None:
        """Leave out what cannot be scored, and refuse a split with too little to train on."""
        scored = {
            part: [segment for segment in self.split.parts[part] if _can_be_scored(segment)]
            for part in ("val", "test")
        }
        for part, kept in scored.items():
            if lost := [str(s) for s in self.split.parts[part] if s not in kept]:
                cause = f"under {MIN_SCORED:g} s long, or silent: {name_some(lost, limit=3)}"
                if not kept:
                    raise InputError(f"All {part} data is {cause}. Hold out more.")
                logger.warning("Not scored, being %s.", cause)
        self.split = replace(self.split, val=scored["val"], test=scored["test"])
        lengths = [segment.n_times for segment in self.split.train]
        if unused := sum(length for length in lengths if length < self.window):
            share, seconds = unused / sum(lengths), self.window / self.sfreq
            message = f"{share:.0%} of the training data is in pieces shorter than {seconds:g} s"
            if share > 0.5:
                raise InputError(f"{message}, the window. Lower --data.window.")
            logger.warning("%s, the window, and is not used.", message)

    def examples(self, part: Part) -> list[Example]:
        """Return the segments of one part, each scaled by its own statistics."""
        if part not in self._examples:
            self._examples[part] = [
                Example(
                    position,
                    self.preprocessing.scale(segment.signal),
                    Scaled(segment.stimulus.pick(range(self.n_outputs))),
                )
                for position, segment in enumerate(self.split.parts[part])
                if segment.stimulus is not None
            ]
        return self._examples[part]

    def train_dataloader(self) -> DataLoader[Any]:
        shape = self.examples("train"), self.window, self.batch_size
        seed = int(os.environ.get("PL_GLOBAL_SEED", torch.initial_seed()))
        batches = RandomCrops(*shape, seed) if self.sampling == "random" else FixedWindows(*shape)
        return self.loader(batches, batches.n_batches)

    def val_dataloader(self) -> DataLoader[Any]:
        return self.loader(WholeExamples(self.examples("val")), len(self.split.val))

    def test_dataloader(self) -> DataLoader[Any]:
        return self.loader(WholeExamples(self.examples("test")), len(self.split.test))

    def predict_dataloader(self) -> DataLoader[Any]:
        return self.test_dataloader()


def _can_be_scored(segment: Segment) -> bool:
    envelope = read_envelope(segment)
    return segment.duration >= MIN_SCORED and envelope is not None and bool(np.ptp(envelope))
