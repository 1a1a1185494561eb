"""SHINE's DataModule: recordings of listeners, with the features of what they heard."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from neurolingua.common.storage.checkpoints import Checkpoint
from neurolingua.common.storage.known_stimuli import KnownStimuli
from neurolingua.common.training.datamodule import RecordingDataModule
from neurolingua.common.training.seeding import run_seed
from neurolingua.neurodata.errors import InputError, check_choice, name_some
from neurolingua.neurodata.io.omissions import leave_out, share
from neurolingua.neurodata.io.threads import in_threads
from neurolingua.neurodata.preprocessing import PRESETS, Preprocessing
from neurolingua.neurodata.recordings.recording import Part, Recording, Segment
from neurolingua.neurodata.recordings.signals import Signal
from neurolingua.neurodata.recordings.windows import grouped
from neurolingua.neurodata.simulators import Listening
from neurolingua.neurodata.splitting.splits import seconds
from neurolingua.neurodata.splitting.stimuli import are_known, read_envelope
from neurolingua.shine.data.batches import FixedWindows, RandomCrops, SpeechExample, WholeExamples
from neurolingua.shine.data.predictors import ResponseSettings, choose_predictors, name_features
from neurolingua.shine.data.sizes import Sizes, default_sizes
from neurolingua.shine.data.stories import check_comparable, checked_competitor, comparable
from neurolingua.shine.data.targets import Kind, make_target, speech_mask, timed_speech
from neurolingua.shine.network.shine import N_BANDS

Targets = Literal["auto", "envelope", "mel", "speech"]
Sampling = Literal["random", "fixed"]

MIN_WINDOW = 8  # samples
MIN_SCORED = 0.5  # s; a correlation over less says nothing

# The data sets' names as the paper's code spells them, which seed its split.
_PAPER_KEYS = {
    "sparrkulee": "SparKULee",
    "sparrkulee-raw": "SparKULee",
    "pkueeg": "PKUEEG",
    "libribrain": "LibriBrain",
    "smn4lang": "SEM4Lang",
}


class ShineDataModule(RecordingDataModule):
    """Windows of EEG or MEG with the speech envelope, 10 Mel bands, or speech and silence.

    Parameters
    ----------
    targets : {"auto", "envelope", "mel", "speech"}
        The envelope alone, or with all further rows; auto takes them if they are a spectrogram.
        speech is detection alone, for which the words' times will do in place of audio.
    detection : bool
        Also tell speech from silence, in a last row.
    window : float or None
        Length of a training window, in seconds; by default 2 to 8, by the amount of data.
    sampling : {"random", "fixed"}
        Shuffled random crops, or the paper's fixed windows in order.
    refit : bool
        Once validation has chosen, fit the linear path and ridge on the validation data as well.
    batch_size : int
        Windows per step, in each process.
    preprocessing : Preprocessing
        How signals are prepared.
    responses : ResponseSettings
        The lags and predictors of the response functions.
    simulation : Listening
        The listeners that the reader "simulated" generates.

    Examples
    --------
    >>> data = ShineDataModule("manifest.csv", targets="envelope", window=2.0)
    >>> data.window  # in samples, at 64 Hz
    128
    """

    kinds: tuple[Kind, ...]
    n_outputs: int

    def __init__(
        self,
        source: str | Path | None = None,
        *,
        targets: Targets = "auto",
        detection: bool = False,
        window: float | None = None,
        sampling: Sampling = "random",
        refit: bool = True,
        batch_size: int = 32,
        preprocessing: Preprocessing = PRESETS["shine"],
        responses: ResponseSettings = ResponseSettings(),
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
        self.detection, self.batch_size = detection or targets == "speech", batch_size
        # A subset measures what less data gives, so it gets no more.
        self.refit = refit and self.subset.amount == self.subset.stimuli == 1
        self.splitter = replace(self.splitter, key=_PAPER_KEYS.get(self.reader, ""))
        self._window = None if window is None else round(window * self.sfreq)
        if self._window is not None and self._window < MIN_WINDOW:
            raise InputError(f"window must span at least {MIN_WINDOW} samples, got {window:g} s.")
        if batch_size < 1:
            raise InputError(f"batch_size must be at least 1, got {batch_size}.")
        self._examples: dict[Part, list[SpeechExample]] = {}
        self._known: list[Segment] = []
        self.responses = responses

    @property
    def sizes(self) -> Sizes:
        """The sizes that suit the amount of training data."""
        return default_sizes(sum(segment.duration for segment in self.split.train))

    @property
    def window(self) -> int:
        """The length of a training window, in samples."""
        if self._window:
            return self._window
        # Short trials keep the shortest window, or most of them would go unused.
        typical = np.quantile([s.n_times for s in self.split.train] or [0], 0.1)
        length = min(self.sizes.window, max(default_sizes(0).window, typical / self.sfreq / 2))
        return max(MIN_WINDOW, round(length * self.sfreq))

    def setup_for_tuning(self, checkpoint: Checkpoint, known: KnownStimuli) -> None:
        """Keep the model's window, unless another is asked for."""
        self._window = self._window or checkpoint["decoder"]["window"]
        if self.targets == "auto" and "mel" not in checkpoint["decoder"]["targets"]:
            self.targets = "envelope"
        super().setup_for_tuning(checkpoint, known)
        self._remember(checkpoint, known)

    def setup_for_model(
        self, checkpoint: Checkpoint, known: KnownStimuli, is_own_data: bool
    ) -> None:
        """Score the targets that the model and the data both have."""
        kinds = checkpoint["decoder"]["targets"]
        self.detection = "speech" in kinds
        if not (is_own_data and self.targets == "mel"):
            self.targets = "auto" if "mel" in kinds else kinds[0]
        super().setup_for_model(checkpoint, known, is_own_data)
        self._remember(checkpoint, known)

    def _remember(self, checkpoint: Checkpoint, known: KnownStimuli) -> None:
        model = checkpoint["decoder"]
        n_outputs = model["network"]["n_outputs"]
        if self.kinds == tuple(model["targets"]) and self.n_outputs != n_outputs:
            raise InputError(
                f"The model predicts {n_outputs} rows, and the data has {self.n_outputs}. "
                "Give stimuli with the bands that it was trained on."
            )
        check_comparable(known.segments, self.split.test)
        self._known = known.segments

    def segments(self, recordings: Sequence[Recording]) -> list[Segment]:
        """Keep the recordings that have a stimulus, and choose the kinds of target."""
        is_detection = self.targets == "speech"
        kept = [r for r in recordings if r.stimulus or (is_detection and len(timed_speech(r)))]
        if missing := name_some([r.name for r in recordings if r not in kept], limit=3):
            if not kept:
                mend = "audio, features or words" if is_detection else "audio or features"
                raise InputError(f"No stimulus is given for {missing}. Name its {mend}.")
            lost = share(len(recordings) - len(kept), len(recordings), "recordings")
            leave_out(f"{lost} have no stimulus: {missing}.")
        n_bands, has_speech = self._count_bands(kept), self.detection
        rows: dict[Kind, int] = {"envelope": not is_detection, "mel": n_bands, "speech": has_speech}
        self.kinds, self.n_outputs = tuple(k for k in rows if rows[k]), sum(rows.values())
        return super().segments(comparable([*map(checked_competitor, kept)]))

    def _count_bands(self, recordings: Sequence[Recording]) -> int:
        """Count the rows after the envelope that are targets: by default, only a spectrogram's."""
        groups = {r.name: [*name_features(r).values()][1:] for r in recordings}
        are_bands = all(len({*r}) == 1 < len(r) or len(r) == N_BANDS for r in groups.values())
        if self.targets != "mel" and not (self.targets == "auto" and are_bands):
            return 0
        names = {len(rows): name for name, rows in groups.items()}
        if len(names) > 1 or 0 in names:
            found = " and ".join(f"{name} has {n} rows" for n, name in names.items())
            raise InputError(
                f"Every stimulus needs the same bands, but after the envelope {found}. "
                "To train on the first row alone, pass --data.targets envelope."
            )
        return min(names)

    def trained_stimuli(self) -> list[bool]:
        """Return, for each test segment, whether the model trained or validated on its story."""
        if not self.split.shared_stimulus:
            return [False] * len(self.split.test)
        return are_known(self._known + self.split.train + self.split.val, self.split.test)

    def check_split(self) -> None:
        """Leave out what cannot be scored, and refuse a split with too little to train on."""
        scored = {
            part: [segment for segment in self.split.parts[part] if self._can_score(segment)]
            for part in ("val", "test")
        }
        constant = "all silence or all speech" if self.targets == "speech" else "silent"
        for part, kept in scored.items():
            if lost := [str(s) for s in self.split.parts[part] if s not in kept]:
                cause = f"under {MIN_SCORED:g} s long, or {constant}: {name_some(lost, limit=3)}"
                if not kept:
                    raise InputError(f"All {part} data is {cause}. Hold out more.")
                total = seconds(self.split.parts[part])
                amount = share(total - seconds(kept), total, f"s of {part} data")
                leave_out(f"{amount} are in pieces that are {cause}.")
        self.split = replace(self.split, val=scored["val"], test=scored["test"])
        if self.split.train:
            recordings = [*dict.fromkeys(segment.recording for segment in self.design)]
            self.predictors = choose_predictors(recordings, self.responses.predictors)
        lengths = [segment.n_times for segment in self.split.train]
        if unused := sum(length for length in lengths if length < self.window):
            short, window = unused / sum(lengths), self.window / self.sfreq
            message = f"{short:.0%} of the training data is in pieces shorter than {window:g} s"
            if short > 0.5:
                raise InputError(f"{message}, the window. Lower --data.window.")
            leave_out(f"{message}, the window.")

    def _can_score(self, segment: Segment) -> bool:
        series = speech_mask(segment) if self.targets == "speech" else read_envelope(segment)
        return segment.duration >= MIN_SCORED and series is not None and series.min() < series.max()

    def examples(self, part: Part) -> list[SpeechExample]:
        """Return the segments of one part, each scaled by its own statistics."""
        if part not in self._examples:
            self._examples[part] = self._scaled(self.split.parts[part])
        return self._examples[part]

    def _scaled(self, segments: Sequence[Segment]) -> list[SpeechExample]:
        def scale(at: int) -> SpeechExample:
            signal = self.preprocessing.scale((s := segments[at]).signal)
            return SpeechExample(at, s.subject, signal, make_target(s, self.kinds))

        return [*in_threads(scale, range(len(segments)))]

    def pairs(self, part: Part) -> dict[str, list[tuple[Signal, Signal]]]:
        """Return the signal and the target of each example, by subject."""
        return _by_subject(self.examples(part))

    def refit_segments(self) -> Iterator[Segment]:
        """Yield the validation data that a refit may add: none that filters mixed with test."""
        for val in self.split.val if self.refit else ():
            gap = round(val.recording.blur * self.sfreq)
            tests = [test for test in self.split.test if test.recording is val.recording]
            start = max([val.start, *(t.stop + gap for t in tests if t.start < val.start)])
            stop = min([val.stop, *(t.start - gap for t in tests if t.start >= val.start)])
            if (s := replace(val, start=start, stop=stop)).duration >= MIN_SCORED:
                yield s

    def refit_pairs(self) -> dict[str, list[tuple[Signal, Signal]]]:
        """Return the signal and the target of each of `refit_segments`, by subject."""
        return _by_subject(self._scaled([*self.refit_segments()]))

    def batches(self, part: Part) -> RandomCrops | FixedWindows | WholeExamples:
        if part != "train":
            return WholeExamples(self.examples(part))
        shape = self.examples(part), self.window, self.batch_size
        if self.sampling == "fixed":
            return FixedWindows(*shape)
        return RandomCrops(*shape, run_seed(), self.sizes.epoch_steps)


def _by_subject(examples: Sequence[SpeechExample]) -> dict[str, list[tuple[Signal, Signal]]]:
    groups = grouped(examples, lambda example: example.subject)
    return {subject: [(e.signal, e.target) for e in own] for subject, own in groups.items()}
