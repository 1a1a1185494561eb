"""BENJI's DataModule: a window of EEG, MEG or fMRI for each word, with the words' vectors."""

import logging
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np

from neurolingua.benji.data import checks
from neurolingua.benji.data.batches import OrderedTrials, RandomTrials
from neurolingua.benji.data.layouts import FMRI, MIN_WINDOW, Layout, group_by_device
from neurolingua.benji.data.lexicon import LABELS, Lexicon, VectorSource, open_lexicon
from neurolingua.benji.data.overlap import without_overlapping_epochs
from neurolingua.benji.data.preparation import cut_all, with_known_voxels, with_vectors, with_words
from neurolingua.benji.data.splits import TrialSplitter, trials_in, whole_recordings
from neurolingua.benji.data.trials import Trial, Trials, by_key, word_events
from neurolingua.benji.decoding.model import Model
from neurolingua.benji.training.context import with_contexts
from neurolingua.common.storage.checkpoints import Checkpoint
from neurolingua.common.storage.known_stimuli import KnownStimuli
from neurolingua.common.training.datamodule import RecordingDataModule, by_name, in_order_of_time
from neurolingua.common.training.new_data import without_known_signal
from neurolingua.common.training.seeding import run_seed
from neurolingua.common.training.subsets import Subset
from neurolingua.neurodata import PRESETS, InputError, Listing, Preprocessing, Recording
from neurolingua.neurodata.errors import check_choice
from neurolingua.neurodata.io.omissions import leave_out, share
from neurolingua.neurodata.recordings.recording import PARTS, Part
from neurolingua.neurodata.simulators import Words
from neurolingua.neurodata.sources import find_recordings, select_subjects, simulated_root
from neurolingua.neurodata.splitting.leaks import check_no_copied_signal
from neurolingua.neurodata.splitting.splits import Split, Splitter
from neurolingua.neurodata.splitting.stimuli import are_known
from neurolingua.neurodata.vectors import GLOVE_NAMES

logger = logging.getLogger(__name__)

HoldOut = Literal["auto", "word", "stimulus", "span", "subject", "both"]

DEFAULT_VECTORS = "glove.6B.300d"
MAX_LABELS = 5  # so few texts say nothing about meaning, and need no vectors
MIN_FMRI_WINDOW = 4.0  # s, unless set


class BenjiDataModule(RecordingDataModule):
    """The responses to words, in any mix of modalities and data sets.

    Parameters
    ----------
    vectors : str, list of str or None
        A GloVe or word2vec text file, a name such as glove.6B.50d, a Hugging Face model as
        NAME or NAME@LAYER, or a list of those; or labels, for classes that are not words. By
        default the source's stimuli/vectors.txt, else labels for up to five texts or for codes,
        else glove.6B.300d, which is downloaded once (822 MB).
    text_encoder : str or None
        A Hugging Face model, by name or folder, to use beside any vectors.
    context : bool
        In training, let text encoders read a word after the earlier words of its sentence.
    datasets : dict of str to str, or None
        For several data sets: the reader of each folder in the source.
    continuous : bool or None
        Model a story as the sum of the responses to all its words, and not word by word. By
        default, wherever the data is fMRI of continuous language.
    delays : list of float or None
        For a story: the seconds after a word at which the parts of its response peak.
    tmin : float
        Start of an EEG or MEG window, in seconds from the word's onset.
    tmax : float
        End of that window.
    fmri_window : float or None
        Seconds of fMRI to average, from preprocessing.lag after the onset. By default the
        events' median duration, and at least 4.
    split : {"auto", "word", "stimulus", "span", "subject", "both"}
        What to hold out. auto follows a manifest's split column; else it holds out words
        where most occur once per subject, else runs or stories, else a span of time.
        both holds out subjects as well.
    unseen_words : float
        Share of the words to keep out of training as well, and to score apart as new.
    max_words : int or None
        Keep only this many words of each modality, the commonest in training.
    batch_size : int
        Trials per step, in each process.
    preprocessing : Preprocessing
        How signals are prepared.
    simulation : Words
        The readers that the reader "simulated" generates.

    Examples
    --------
    >>> from neurolingua.benji import BenjiDataModule
    >>> data = BenjiDataModule("manifest.csv", vectors="glove.6B.50d", unseen_words=0.2)
    >>> data.setup()  # doctest: +SKIP
    >>> data.trials["test"][0].word  # doctest: +SKIP
    """

    simulated = False
    simulation: Words
    lexicon: Lexicon
    words: set[str]
    trials: Trials
    learnt: list[Trial]
    fingerprints: set[int]

    def __init__(
        self,
        source: str | Path | None = None,
        *,
        vectors: str | Path | list[str] | Mapping[str, Any] | None = None,
        text_encoder: str | None = None,
        context: bool = True,
        datasets: dict[str, str] | None = None,
        continuous: bool | None = None,
        delays: list[float] | None = None,
        tmin: float = -0.1,
        tmax: float = 0.8,
        fmri_window: float | None = None,
        split: HoldOut = "auto",
        unseen_words: float = 0.0,
        max_words: int | None = None,
        batch_size: int = 64,
        preprocessing: Preprocessing = PRESETS["benji"],
        simulation: Words = Words(),
        **kwargs: Any,
    ) -> None:
        check_choice("split", split, HoldOut)
        by = "auto" if split == "word" else split
        # Subsets are of segments, not of trials. Naming the option here keeps it from --help.
        super().__init__(source, preprocessing=preprocessing, split=by, subset=Subset(), **kwargs)
        if preprocessing.sfreq is None:
            raise InputError("preprocessing.sfreq must be set: the encoders work at one rate.")
        if any(reader.endswith(".py") for reader in (datasets or {}).values()):
            # A run's settings may be a stranger's, and testing it must run no code.
            raise InputError("datasets takes readers by name. Install yours as an entry point.")
        if not MIN_WINDOW <= (window := tmax - tmin) <= 30:
            raise InputError(f"tmax must be {MIN_WINDOW:g} to 30 s after tmin, got {window:g}.")
        if fmri_window is not None and not 0 < fmri_window <= 600:
            raise InputError(f"fmri_window must be above 0 and at most 600 s, got {fmri_window}.")
        if not 0 <= unseen_words < 1:
            raise InputError(f"unseen_words is a share from 0 to below 1, got {unseen_words}.")
        for name, count in (("batch_size", batch_size), ("max_words", max_words)):
            if count is not None and count < 2:
                raise InputError(f"{name} must be at least 2, got {count}.")
        self.vectors, self.text_encoder, self.datasets = vectors, text_encoder, datasets
        if delays is not None and not (delays and all(0 < delay <= 30 for delay in delays)):
            raise InputError(f"delays must be seconds above 0 and at most 30, got {delays}.")
        self.continuous, self.delays = continuous, delays
        self.context = context
        self.tmin, self.tmax, self.fmri_window = tmin, tmax, fmri_window
        self._word_rules, self.max_words = (split == "word", unseen_words, max_words), max_words
        self.batch_size, self.simulation = batch_size, simulation

    def listings(self) -> list[Listing]:
        if self.reader == "simulated" or not (self.datasets and self.source):
            return super().listings()
        listings = [
            _within(folder, listing)
            for folder, reader in self.datasets.items()
            for listing in find_recordings(Path(self.source, folder), reader)
        ]
        return select_subjects(listings, self.subjects)

    def vector_sources(self) -> list[VectorSource]:
        """Return the files and text encoders that were named, or else the default file."""
        return self._named_vectors() or [DEFAULT_VECTORS]

    def _named_vectors(self) -> list[VectorSource]:
        root = simulated_root(self.simulation, self.cache) if self.reader == "simulated" else None
        own = Path(root or self.source or "", "stimuli", "vectors.txt")
        given = self.vectors if isinstance(self.vectors, list) else [self.vectors]
        return [*filter(None, [*given, self.text_encoder])] or [own] * own.is_file()

    def _set_up(self) -> None:
        if self.continuous:
            raise InputError("A story model has no network for a Trainer. Use benji.fit.")
        self._set_up_training(None)

    def _set_up_tuning(self, checkpoint: Checkpoint, known: KnownStimuli) -> None:
        """Set up all parts, reusing a trained model's vectors and layouts."""
        model = Model.from_checkpoint(checkpoint)
        if self.preprocessing != model.preprocessing:
            raise InputError("Fine-tuning keeps the run's preprocessing. Leave its settings out.")
        self._set_up_training(model)
        train = self.trials["train"]
        checks.check_subjects_continue(train, model.transforms, model.record.fingerprints)
        self._check_test_is_new(model, known)

    def _set_up_test(self, checkpoint: Checkpoint, known: KnownStimuli, is_own_data: bool) -> None:
        """Set up a test part alone. Data that the model was trained on is split as it was."""
        model = Model.from_checkpoint(checkpoint)
        trials = self._cut(model)
        if unknown := [t.recording.name for t in trials if t.layout.name not in model.words]:
            raise InputError(f"The model has no encoder for the channels of {unknown[0]}.")
        if is_own_data or any(trial.fingerprint() in model.record.fingerprints for trial in trials):
            self._divide(trials, by_time=model.record.splits_by_time)
            self.split, test = replace(self.split, train=[], val=[]), self.trials["test"]
        else:
            self.split, self.learnt = self._new_recordings(trials, known), []
            test = trials_in(self.split.test, trials)
        parts: Trials = {"train": [], "val": [], "test": test}
        self.trials = with_known_voxels(parts, model.transforms, self.split.holds_out_subjects)
        if len({trial.word for trial in self.trials["test"]}) < 2:
            raise InputError(
                f"{self.source} has no words to test in rows marked as test, nor in stimuli "
                "new to the model."
            )
        self._check_test_is_new(model, known)

    def batches(self, part: Part) -> Any:
        batches = OrderedTrials(self.trials[part], self.batch_size)
        if part == "train":
            batches = RandomTrials(self.trials[part], self.batch_size, run_seed())
        # The scaling and PCA are the model's. A test also needs the windows, for the linear paths.
        module = self.trainer.lightning_module if self.trainer and part != "test" else None
        return getattr(module, "prepared", lambda unchanged: unchanged)(batches)

    def _set_up_training(self, model: Model | None) -> None:
        self._divide(self._cut(model))
        known = {*by_key(self.trials["train"]), *(model.transforms if model else ())}
        self.trials = with_known_voxels(self.trials, known, self.split.holds_out_subjects)
        checks.check_sizes(self.trials, self.split.held_out)
        checks.check_labels_are_known(self.trials, self.lexicon)
        checks.check_channels(self.trials["train"])
        shared = self.splitter.check_stimuli(self.split.parts)
        prints = check_no_copied_signal(*(self.trials[part] for part in PARTS))
        self.split = replace(self.split, shared_stimulus=shared, fingerprints=prints)
        self.fingerprints = {*filter(None, (trial.fingerprint() for trial in self.learnt))}
        checks.check_no_copies(self.trials["test"], self.fingerprints)

    def _cut(self, model: Model | None) -> list[Trial]:
        """Return all trials of words that have a vector, and read the lexicon."""
        loaded = self._load()
        recordings = with_words(by_name(loaded))
        trials = cut_all(recordings, self._layouts(recordings, model))
        was_simulated = model is not None and model.record.simulated
        self.simulated = was_simulated or any(recording.simulated for recording in recordings)
        self.lexicon = self._read_lexicon({trial.word for trial in trials}, model)
        if self.context and any(source.layers for source in self.lexicon.sources):
            trials = with_contexts(trials)
        trials = with_vectors(trials, self.lexicon)
        self.words = {trial.word for trial in trials}
        place = {(r.subject, r.name): index for index, r in enumerate(loaded)}
        as_listed = sorted(trials, key=lambda trial: place[trial.subject, trial.recording.name])
        self.design = in_order_of_time(as_listed)
        return trials

    def _layouts(
        self, recordings: Sequence[Recording], model: Model | None
    ) -> dict[Recording, Layout]:
        """Give each recording the model's layout that takes it, or else a new one."""
        layouts = {
            recording: found[0]
            for recording in recordings
            if model and (found := model.layouts_for(recording, recording.subject))
        }
        others = [recording for recording in recordings if recording not in layouts]
        for name, group in group_by_device(others, taken=model.words if model else ()):
            window = self.tmin, self.tmax
            if name == FMRI:
                usual = np.median(np.hstack([word_events(r)["duration"] for r in group]))
                window = 0.0, self.fmri_window or max(MIN_FMRI_WINDOW, float(usual))
            layouts |= dict.fromkeys(group, Layout.of(name, group, *window))
        return layouts

    def _read_lexicon(self, texts: set[str], model: Model | None) -> Lexicon:
        sources = self.vector_sources()
        if model is None:
            n_codes = sum(bool(re.search(r"[\d_/]", text)) for text in texts)
            if not self._named_vectors() and (len(texts) <= MAX_LABELS or 2 * n_codes > len(texts)):
                logger.info("The %d texts count as labels. Name vectors for words.", len(texts))
                sources = [LABELS]
            return open_lexicon(sources, texts, self.cache, self.device)
        # The checkpoint's vectors are enough for its own words, wherever their file now is.
        lexicon = model.lexicon
        is_needed = lexicon.checksum and not all(map(lexicon.spell, texts))
        for file in sources:
            is_read = isinstance(file, Mapping) or Path(file).expanduser().is_file()
            if is_read or (is_needed and file in GLOVE_NAMES):
                lexicon = lexicon.covering([], file, self.cache)
        return lexicon.covering(texts, None, self.cache, self.device)

    def _divide(self, trials: Sequence[Trial], by_time: bool = True) -> None:
        rule = TrialSplitter(self.splitter, self.fold, self.lexicon.rows, *self._word_rules)
        vectors = self.lexicon.vectors.lookup if by_time else None
        self.split, self.trials = replace(rule, vectors=vectors).split(trials)
        self.trials = without_overlapping_epochs(self.trials)
        self.learnt = self.trials["train"] + self.trials["val"]
        held_out = self.split.held_out.replace(Splitter.marked_as, self.splitter.marked_as)
        self.split = replace(self.split, held_out=held_out)
        if n_lost := len(trials) - len(self.learnt) - len(self.trials["test"]):
            _, unseen_words, max_words = self._word_rules
            is_chosen = unseen_words or max_words or self.split.holds_out_subjects
            others = ", or are of words or subjects that are kept out" * bool(is_chosen)
            leave_out(f"{share(n_lost, len(trials), 'trials')} adjoin held-out ones{others}.")

    def _new_recordings(self, trials: Sequence[Trial], known: KnownStimuli) -> Split:
        """Test the recordings marked as test or, without marks, those with new stimuli."""
        wholes = whole_recordings(trials)
        if any(whole.recording.split for whole in wholes):
            test = [whole for whole in wholes if whole.recording.split == "test"]
        elif self.splitter.allow_shared_stimuli:
            test = wholes
        else:
            is_met = are_known(known.segments, wholes)
            test = [whole for whole, met in zip(wholes, is_met, strict=True) if not met]
        if test and (n_lost := len(wholes) - len(test)):
            leave_out(f"{share(n_lost, len(wholes), 'recordings')} are not held out of the run.")
        return Split([], [], test, f"{len(test)} of {len(wholes)} recordings")

    def _check_test_is_new(self, model: Model, known: KnownStimuli) -> None:
        self.trials["test"] = without_known_signal(self.trials["test"], known)
        if len({trial.word for trial in self.trials["test"]}) < 2:
            raise InputError(f"{self.source} has under two words whose signal is new to the run.")
        checks.check_no_copies(self.trials["test"], model.record.fingerprints)
        shared = self.splitter.check_stimuli({"training": known.segments, "test": self.split.test})
        self.split = replace(self.split, shared_stimulus=self.split.shared_stimulus or shared)


def _within(folder: str, listing: Listing) -> Listing:
    """Name a recording and its subject after their data set, since each has its own people."""
    name, subject = f"{folder}/{listing.name}", f"{folder}/{listing.subject}"
    rename: Callable[..., Any] = partial(replace, name=name, subject=subject)
    return rename(listing, read=lambda: rename(listing.read()))
