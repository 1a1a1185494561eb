"""The base DataModule: from a source to a checked split, for a fit, fine-tuning or a test."""

import hashlib
import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Self, TypeVar

from lightning import LightningDataModule
from torch.utils.data import DataLoader

from neurolingua.common.decoding.input_spec import InputSpec
from neurolingua.common.storage.checkpoints import Checkpoint
from neurolingua.common.storage.known_stimuli import KnownStimuli
from neurolingua.common.training.loaders import numbered_loader
from neurolingua.common.training.marked_folds import hold_out_fold, marked_folds
from neurolingua.common.training.new_data import (
    new_stimuli,
    without_known_jingles,
    without_known_signal,
)
from neurolingua.common.training.omissions import note_bad_spans, note_reading_losses
from neurolingua.common.training.subsets import Subset
from neurolingua.neurodata.cache import Cache
from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.io.console import track
from neurolingua.neurodata.io.omissions import collect_omissions
from neurolingua.neurodata.preprocessing import Preprocessing
from neurolingua.neurodata.recordings.channels import common_channels, match_channels
from neurolingua.neurodata.recordings.listing import Listing
from neurolingua.neurodata.recordings.recording import Part, Recording, Segment
from neurolingua.neurodata.simulators import Listening, Typing, Words
from neurolingua.neurodata.sources import (
    find_recordings,
    list_recordings,
    load_listings,
    log_notes,
    select_subjects,
    simulated_root,
)
from neurolingua.neurodata.splitting.leaks import check_no_copied_signal, check_no_stimulus_channel
from neurolingua.neurodata.splitting.signal_fingerprints import Fingerprints
from neurolingua.neurodata.splitting.splits import HoldOut, Split, Splitter
from neurolingua.neurodata.splitting.stimuli import are_known

logger = logging.getLogger(__name__)

Piece = TypeVar("Piece", bound=Segment)

IN_MEMORY = "<in memory "  # how a stored source begins, if a run was given objects
_SPLIT_SETTINGS = {
    *("source", "reader", "subjects", "datasets", "vectors", "split", "val_fraction"),
    *("test_fraction", "test_subjects", "folds", "fold", "allow_shared_stimuli"),
}


def by_name(recordings: Iterable[Recording]) -> list[Recording]:
    """Sort recordings, so that nothing learnt depends on the order of the source."""
    return sorted(recordings, key=lambda recording: (recording.subject, recording.name))


def in_order_of_time(segments: Sequence[Piece]) -> list[Piece]:
    """Sort by session, file and time in that file. Sessions and files keep the order given."""
    first: dict[tuple[str, str, str], int] = {}

    def place(segment: Segment) -> tuple[int, int, float, int]:
        r = segment.recording
        session = first.setdefault(("session", r.subject, r.session), len(first))
        file = first.setdefault(("file", r.subject, r.origin or r.name), len(first))
        return session, file, r.offset, segment.start

    return sorted(segments, key=place)


class RecordingDataModule(LightningDataModule):
    """Recordings from a source: cached, with matched channels, split and checked for leaks.

    Parameters
    ----------
    source : str or Path or None
        A BIDS root, a manifest, or a published data set's folder.
    reader : str
        bids, manifest, a published data set's name, or a .py file with a function find.
    subjects : list of str or None
        Use only these subjects.
    preprocessing : Preprocessing
        How signals are prepared.
    split : {"auto", "stimulus", "span", "subject", "both", "shine-paper"}
        What to hold out. auto follows a manifest's split or fold column, else holds out
        stimuli, or a span of time if there are fewer than three. both holds out subjects as well.
        shine-paper tests every recording whose subject or stimulus is held out.
    val_fraction : float
        Share of the stimuli, time or subjects for validation.
    test_fraction : float
        Share of the stimuli, time or subjects for testing.
    test_subjects : list of str or None
        Subjects to keep out of training, and to score as new.
    folds : int or None
        Cross-validate over this many folds.
    fold : int or None
        Run only this fold, counting from 0.
    allow_shared_stimuli : bool
        Accept test stimuli that occur in training. Only for repeating a published split.
    cache : str or Path or None
        Folder for preprocessed recordings; by default $NEUROLINGUA_CACHE or the user's cache.
    num_workers : int or None
        Processes that load batches; 0 loads them in the training process. By default up to 4 for
        each GPU in training, on Linux, and else 0.
    subset : Subset
        Train on a random part of the data.
    """

    input_spec: InputSpec
    split: Split
    design: Sequence[Segment]  # all segments, before splitting, in order of time
    learnt: Sequence[Segment] = ()  # the training and validation data, where the source has them
    device: Any = "cpu"  # where the data's pretrained models, such as a text encoder, compute
    is_checked = False  # whether another fold has checked the channels of these very segments
    simulation: Listening | Typing | Words | None = None  # what the reader "simulated" generates

    def __init__(
        self,
        source: str | Path | None = None,
        reader: str = "auto",
        subjects: list[str] | None = None,
        preprocessing: Preprocessing = Preprocessing(),
        split: HoldOut = "auto",
        val_fraction: float = 0.15,
        test_fraction: float = 0.15,
        test_subjects: list[str] | None = None,
        folds: int | None = None,
        fold: int | None = None,
        allow_shared_stimuli: bool = False,
        cache: str | Path | None = None,
        num_workers: int | None = None,
        subset: Subset = Subset(),
    ) -> None:
        super().__init__()
        self.source, self.reader, self.subjects = source, reader, subjects
        self.preprocessing, self.cache = preprocessing, Cache(cache)
        if (num_workers or 0) < 0:
            raise InputError(f"num_workers must not be negative, got {num_workers}.")
        self.fold, self.num_workers, self.subset = fold, num_workers, subset
        held_out = tuple(test_subjects or ())
        self.splitter = Splitter(
            split, val_fraction, test_fraction, held_out, folds, allow_shared_stimuli
        )
        self.splitter.check_fold(fold)
        self.given: list[Listing] = []
        self._is_own_data, self._is_set_up = True, False

    @classmethod
    def from_recordings(cls, recordings: Iterable[Recording], **options: Any) -> Self:
        """Use recordings that `neurodata.open_recording` made of MNE objects or arrays."""
        data = cls(**options)
        data.given = list_recordings(recordings)
        return data

    @property
    def simulated(self) -> bool:
        """Whether any of the training data is simulated."""
        return self.input_spec.simulated

    def listings(self) -> list[Listing]:
        """List the recordings to use."""
        if self.given:
            return select_subjects(self.given, self.subjects)
        if str(self.source).startswith(IN_MEMORY):
            raise InputError(
                "The run was fitted on data in memory, of which it keeps no copy. "
                "Name a manifest or a folder with --data.source."
            )
        if self.reader != "simulated" or self.simulation is None:
            return find_recordings(self.source, self.reader, self.subjects, self.cache)
        if self.source is not None:
            raise InputError("Simulated data takes no source. To train on your own, use fit.")
        return find_recordings(simulated_root(self.simulation, self.cache), "bids", self.subjects)

    def segments(self, recordings: Sequence[Recording]) -> list[Segment]:
        """Cut ``recordings`` into the pieces that a split assigns; by default, not at all."""
        return [recording.whole() for recording in recordings]

    def check_split(self) -> None:
        """Trim or refuse a split that the model cannot use as it is; by default, none."""

    def setup(self, stage: str = "fit") -> None:
        """Load and split the recordings, once. Any number of processes may do so together."""
        if self.trainer:
            self.device = self.trainer.strategy.root_device
        if not self._is_set_up:
            with self.recording_omissions():
                self._set_up()
            self._is_set_up = True

    @contextmanager
    def recording_omissions(self) -> Iterator[None]:
        """Add to ``split.left_out`` all that is left out meanwhile."""
        with collect_omissions() as sentences:
            yield
        self.split = replace(self.split, left_out=(*self.split.left_out, *sentences))

    def count_marked_folds(self) -> int | None:
        """Return the number of folds in the data's own ``fold`` column, if that is to be used."""
        listings = track(self._suited_listings(), "Preparing")
        loaded = [r for one in listings for r in self.cache.load(one, self.preprocessing)]
        return len(marked_folds(loaded, self.splitter, self._is_own_data)) or None

    def _set_up(self) -> None:
        recordings = self._load()
        channels = self.subset.of_channels(common_channels(by_name(recordings)))
        n_chans = len(channels) if channels else recordings[0].signal.n_chans
        matched = [match_channels(recording, channels, n_chans) for recording in recordings]
        split = self._split(matched)
        subjects = tuple(sorted({segment.subject for segment in split.train}))
        simulated = any(recording.simulated for recording in recordings)
        self.input_spec = InputSpec(self.preprocessing, n_chans, channels, subjects, simulated)
        self.split = split
        self.check_split()

    def setup_for_tuning(self, checkpoint: Checkpoint, known: KnownStimuli) -> None:
        """Set up all parts, to fine-tune a model that was trained and selected on ``known``.

        The model's subjects keep their places, and new ones follow.
        """
        with self.recording_omissions():
            met = known.signal or self._read_signal_again(checkpoint, known)
            self._set_up_tuning(checkpoint, replace(known, signal=met))
        assert self.split.fingerprints
        self.split = replace(self.split, fingerprints=met + self.split.fingerprints)
        self._is_set_up = True

    def _set_up_tuning(self, checkpoint: Checkpoint, known: KnownStimuli) -> None:
        earlier = InputSpec.from_dict(checkpoint["schema"])
        self.preprocessing = self.preprocessing.following(earlier.preprocessing.activity)
        if self.preprocessing != earlier.preprocessing:
            raise InputError("Fine-tuning keeps the run's preprocessing. Leave its settings out.")
        if self.subset.sensors < 1:
            raise InputError("Fine-tuning keeps the run's channels. Leave subset.sensors out.")
        recordings = [earlier.arrange(recording) for recording in self._load()]
        split = self._split(recordings, known.segments)
        shared = self.splitter.check_stimuli(
            {"earlier training": known.segments, "test": split.test}
        )
        split = replace(split, test=without_known_signal(split.test, known))
        new = sorted({segment.subject for segment in split.train} - {*earlier.subjects})
        simulated = earlier.simulated or any(recording.simulated for recording in recordings)
        self.input_spec = replace(earlier, subjects=(*earlier.subjects, *new), simulated=simulated)
        self.split = replace(split, shared_stimulus=split.shared_stimulus or shared)
        self.check_split()

    def setup_for_model(
        self, checkpoint: Checkpoint, known: KnownStimuli, is_own_data: bool
    ) -> None:
        """Set up a test part alone, for a trained model.

        Parameters
        ----------
        checkpoint : dict
            The model's checkpoint.
        known : KnownStimuli
            The stimuli that the model was trained and selected on.
        is_own_data : bool
            Whether this is the run's own data, which is split as it was. Of other data,
            all is tested that is marked as test or, without marks, that is not ``known``.
        """
        with self.recording_omissions():
            if not (known.signal or is_own_data):
                known = replace(known, signal=self._read_signal_again(checkpoint, known))
            self._is_own_data = is_own_data
            self._set_up_test(checkpoint, known, is_own_data)
        self._is_set_up = True

    def _read_signal_again(self, checkpoint: Checkpoint, known: KnownStimuli) -> Fingerprints:
        """Fingerprint the own data of a run that is too old to have done so."""
        settings = {k: v for k, v in (known.settings or {}).items() if k in _SPLIT_SETTINGS}
        # The settings may be a stranger's, so they must neither run code nor start a download.
        if settings.get("source") and not str(settings.get("reader")).endswith(".py"):
            with suppress(InputError):
                own = type(self)(preprocessing=self.preprocessing, **settings)
                own.cache = self.cache
                own.setup_for_model(checkpoint, known, is_own_data=True)
                return Fingerprints.of(own.learnt)
        logger.warning(
            "The run is too old to remember its signal, and its data cannot be read again, "
            "so a copy of that signal may go unnoticed."
        )
        return Fingerprints.of([])

    def _set_up_test(self, checkpoint: Checkpoint, known: KnownStimuli, is_own_data: bool) -> None:
        self.input_spec = InputSpec.from_dict(checkpoint["schema"])
        self.preprocessing = self.preprocessing.following(self.input_spec.preprocessing.activity)
        segments = self._checked_segments([self.input_spec.arrange(r) for r in self._load()])
        rule = self.splitter
        if is_own_data:
            split = rule.assign(segments, self.fold)
            self.learnt = split.train + split.val
            # Earlier releases took stories with a jingle in common for one, and split otherwise.
            if not (known.signal or rule.allow_shared_stimuli):
                is_own_data = not any(are_known(known.segments, split.test))
        if not is_own_data:
            holds_out_subjects = bool(rule.test_subjects) or rule.by in ("subject", "both")
            split = Split(
                [], [], *new_stimuli(segments, known, rule, self.fold), holds_out_subjects
            )
        if not split.test:
            raise InputError(
                f"{self.source} has no rows marked as test, nor stimuli new to the model."
            )
        test = without_known_jingles(split.test, known.segments, rule)
        shared = rule.check_stimuli({"training": known.segments, "test": test})
        test = without_known_signal(test, known)
        self.split = replace(split, train=[], val=[], test=test, shared_stimulus=shared)
        self.check_split()

    def batches(self, part: Part) -> Any:
        """Return a Dataset of ``part`` with ``n_batches``, indexed by ``[epoch, number]``.

        It must also answer numbers past ``n_batches``; see `loaders.BatchNumbers`.
        """
        raise NotImplementedError

    def train_dataloader(self) -> DataLoader[Any]:
        return self._loader("train")

    def val_dataloader(self) -> DataLoader[Any]:
        return self._loader("val")

    def test_dataloader(self) -> DataLoader[Any]:
        return self._loader("test")

    def predict_dataloader(self) -> DataLoader[Any]:
        return self._loader("test")

    def _loader(self, part: Part) -> DataLoader[Any]:
        batches = self.batches(part)
        return numbered_loader(batches, batches.n_batches, self.trainer, self.num_workers)

    def state_dict(self) -> dict[str, Any]:
        """Identify the split, so that a resumed run can tell if it has changed."""
        lines = [f"{part} {s.subject} {s}" for part, ss in self.split.parts.items() for s in ss]
        return {"split": hashlib.sha256("\n".join(lines).encode()).hexdigest()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Refuse to resume on another split, whose test part may have been trained on."""
        is_fitting = self.trainer is not None and self.trainer.state.fn == "fit"
        if is_fitting and state_dict != self.state_dict():
            raise InputError("The data or its split differs from the checkpoint's. Start anew.")

    def _suited_listings(self) -> list[Listing]:
        """List the recordings, and suit the preprocessing to the first."""
        listings = self.listings()
        self.preprocessing = self.preprocessing.suited_to(listings[0].read)
        return listings

    def _load(self) -> list[Recording]:
        recordings = load_listings(self._suited_listings(), self.preprocessing, self.cache)
        log_notes(() if self.is_checked else recordings)
        note_reading_losses(recordings)
        if names := marked_folds(recordings, self.splitter, self._is_own_data):
            tested, self.fold = names[-1 if self.fold is None else self.fold], None
            recordings, self.splitter = hold_out_fold(recordings, self.splitter, tested)
        return recordings

    def _split(self, recordings: Sequence[Recording], known: Sequence[Segment] = ()) -> Split:
        split = self.splitter.split(self._checked_segments(recordings), self.fold)
        split = self.subset.of_split(split)
        split = replace(split, test=without_known_jingles(split.test, known, self.splitter))
        self.learnt = split.train + split.val
        return replace(split, fingerprints=check_no_copied_signal(**split.parts))

    def _checked_segments(self, recordings: Sequence[Recording]) -> list[Segment]:
        segments = self.segments(recordings)
        self.design = in_order_of_time(segments)
        for segment in () if self.is_checked else segments:
            check_no_stimulus_channel(segment)
        note_bad_spans(segments)
        return segments
