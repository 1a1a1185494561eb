"""BENJI's DataModule: a window of EEG, MEG or fMRI for each word, with the words' vectors."""

import logging
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch.utils.data import DataLoader

from neurolingua.benji.batches import OrderedTrials, RandomTrials
from neurolingua.benji.layouts import FMRI, MIN_WINDOW, Layout, group_by_device
from neurolingua.benji.lexicon import Lexicon
from neurolingua.benji.model import Model
from neurolingua.benji.splits import Trials, TrialSplitter, spread, trials_in, with_passages
from neurolingua.benji.trials import Key, Trial, by_key, cut_trials
from neurolingua.common.checkpoints import Checkpoint
from neurolingua.common.data import RecordingDataModule
from neurolingua.common.known_stimuli import KnownStimuli
from neurolingua.common.schema import Schema
from neurolingua.neurodata.errors import InputError, check_choice, name_some
from neurolingua.neurodata.listing import Listing
from neurolingua.neurodata.preprocessing import PRESETS, Preprocessing
from neurolingua.neurodata.recording import PARTS, Part, Recording
from neurolingua.neurodata.simulators import Words
from neurolingua.neurodata.sources import find_recordings, select_subjects, simulated_root
from neurolingua.neurodata.splits import Split
from neurolingua.neurodata.stimuli import are_known
from neurolingua.neurodata.vectors import GLOVE_NAMES, read_vectors

logger = logging.getLogger(__name__)

HoldOut = Literal["auto", "word", "stimulus", "span", "subject", "both"]

DEFAULT_VECTORS = "glove.6B.300d"
MIN_FMRI_WINDOW = 4.0  # s, unless set
MIN_TRAINING_TRIALS = 4  # per subject and modality


class BenjiDataModule(RecordingDataModule):
    """The responses to words, in any mix of modalities and data sets.

    Parameters
    ----------
    vectors : str or None
        A GloVe or word2vec text file, or a name such as glove.6B.50d. By default the source's
        stimuli/vectors.txt, or else glove.6B.300d, which is downloaded once (822 MB).
    text_encoder : str or None
        A Hugging Face model, by name or folder, whose encodings replace the vectors.
    datasets : dict of str to str, or None
        For several data sets: the reader of each folder in the source.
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
    """

    lexicon: Lexicon
    trials: Trials
    fingerprints: set[int]

    def __init__(
        self,
        source: str | Path | None = None,
        *,
        vectors: str | Path | None = None,
        text_encoder: str | None = None,
        datasets: dict[str, str] | None = None,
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
        super().__init__(source, preprocessing=preprocessing, split=by, **kwargs)
        if preprocessing.sfreq is None:
            raise InputError("preprocessing.sfreq must be set: the encoders work at one rate.")
        if vectors and text_encoder:
            raise InputError("Give vectors or a text_encoder, not both.")
        if not MIN_WINDOW <= tmax - tmin <= 30:
            raise InputError(
                f"tmax must be {MIN_WINDOW:g} to 30 s after tmin, got {tmax - tmin:g}."
            )
        if fmri_window is not None and not 0 < fmri_window <= 600:
            raise InputError(f"fmri_window must be above 0 and at most 600 s, got {fmri_window}.")
        if not 0 <= unseen_words < 1:
            raise InputError(f"unseen_words is a share from 0 to below 1, got {unseen_words}.")
        for name, count in (("batch_size", batch_size), ("max_words", max_words)):
            if count is not None and count < 2:
                raise InputError(f"{name} must be at least 2, got {count}.")
        self.vectors, self.text_encoder, self.datasets = vectors, text_encoder, datasets
        self.tmin, self.tmax, self.fmri_window = tmin, tmax, fmri_window
        self.by_word, self.unseen_words, self.max_words = split == "word", unseen_words, max_words
        self.batch_size, self.simulation = batch_size, simulation

    def listings(self) -> list[Listing]:
        if self.reader == "simulated":
            if self.source is not None:
                raise InputError("Simulated data takes no source. To train on your own, use fit.")
            root = simulated_root(self.simulation, self.cache)
            return find_recordings(root, "bids", self.subjects)
        if not (self.datasets and self.source):
            return super().listings()
        listings = [
            _within(folder, listing)
            for folder, reader in self.datasets.items()
            for listing in find_recordings(Path(self.source, folder), reader)
        ]
        return select_subjects(listings, self.subjects)

    def setup(self, stage: str = "fit") -> None:
        """Load, cut and split the recordings, once."""
        if not hasattr(self, "split"):
            self._set_up_training(None)

    def setup_for_tuning(self, checkpoint: Checkpoint, known: KnownStimuli) -> None:
        """Set up all parts, with the vectors of a trained model and such layouts as it has."""
        model = Model.from_checkpoint(checkpoint)
        if self.preprocessing != model.preprocessing:
            raise InputError("Fine-tuning keeps the run's preprocessing. Leave its settings out.")
        self._set_up_training(model)
        self._check_test_is_new(model, known)

    def setup_for_model(
        self, checkpoint: Checkpoint, known: KnownStimuli, is_own_data: bool
    ) -> None:
        """Set up a test part alone: as in training if the model met this data, else all new."""
        model = Model.from_checkpoint(checkpoint)
        trials = self._cut(model, takes_new_layouts=False)
        if is_own_data or any(trial.fingerprint() in model.fingerprints for trial in trials):
            self._divide(trials)
        else:
            wholes = [r.whole() for r in dict.fromkeys(trial.recording for trial in trials)]
            if any(whole.recording.split for whole in wholes):
                test = [whole for whole in wholes if whole.recording.split == "test"]
            else:
                is_met = are_known(known.segments, wholes)
                is_allowed = self.splitter.allow_shared_stimuli
                test = [w for w, met in zip(wholes, is_met, strict=True) if is_allowed or not met]
            self.split = Split([], [], test, f"{len(test)} of {len(wholes)} recordings")
            self.trials = {"test": trials_in(test, trials)}
        self.split = replace(self.split, train=[], val=[])
        self.trials |= {"train": [], "val": []}
        self._leave_out_unknown_voxels({*model.views})
        if len({trial.word for trial in self.trials["test"]}) < 2:
            raise InputError(
                f"{self.source} has no words to test in rows marked as test, nor in stimuli "
                "new to the model."
            )
        self._check_test_is_new(model, known)

    @property
    def n_training_batches(self) -> int:
        """Batches per epoch, over all processes."""
        return RandomTrials(self.trials["train"], self.batch_size, 0).n_batches

    def train_dataloader(self) -> DataLoader[Any]:
        seed = int(os.environ.get("PL_GLOBAL_SEED", torch.initial_seed()))
        batches = RandomTrials(self.trials["train"], self.batch_size, seed)
        return self.loader(batches, batches.n_batches)

    def val_dataloader(self) -> DataLoader[Any]:
        return self._in_order("val")

    def test_dataloader(self) -> DataLoader[Any]:
        return self._in_order("test")

    def predict_dataloader(self) -> DataLoader[Any]:
        return self._in_order("test")

    def _in_order(self, part: Part) -> DataLoader[Any]:
        batches = OrderedTrials(self.trials[part], self.batch_size)
        return self.loader(batches, batches.n_batches)

    def _set_up_training(self, model: Model | None) -> None:
        self._divide(self._cut(model, takes_new_layouts=True))
        self._leave_out_unknown_voxels(
            {*by_key(self.trials["train"]), *(model.views if model else ())}
        )
        self._check_sizes()
        shared = self.splitter.check_stimuli(self.split.parts)
        self.split = replace(self.split, shared_stimulus=shared)
        learnt = self.trials["train"] + self.trials["val"]
        self.fingerprints = {*filter(None, (trial.fingerprint() for trial in learnt))}
        self._refuse_copies(self.fingerprints)

    def _cut(self, model: Model | None, takes_new_layouts: bool) -> list[Trial]:
        """Return all trials of words that have a vector, and settle the schema and the lexicon."""
        loaded = self._load()
        recordings = [with_passages(r) for r in loaded if (r.events["kind"] == "word").any()]
        if wordless := [r.name for r in loaded if not (r.events["kind"] == "word").any()]:
            if not recordings:
                raise InputError(
                    f"No words are given for {name_some(wordless, 3)}. Name its events."
                )
            logger.warning("Left out, having no words: %s.", name_some(wordless, limit=3))
        layouts = self._layouts(recordings, model, takes_new_layouts)
        trials = [t for r in recordings for t in cut_trials(layouts[r].arrange(r), layouts[r])]
        n_words = sum(int((r.events["kind"] == "word").sum()) for r in recordings)
        if 2 * len(trials) < n_words:
            raise InputError(
                f"Only {len(trials)} of {n_words} words have a whole window of good signal. "
                "Check their onsets, and --data.tmin, --data.tmax or --data.fmri_window."
            )
        if n_lost := n_words - len(trials):
            logger.warning("Left out %d words without a whole window of good signal.", n_lost)
        subjects = tuple(sorted({recording.subject for recording in recordings}))
        simulated = any(r.simulated for r in recordings) or bool(model and model.simulated)
        self.schema = Schema(self.preprocessing, 0, None, subjects, simulated)
        self.lexicon = self._read_lexicon({trial.word for trial in trials}, model)
        return self._with_vectors(trials)

    def _layouts(
        self, recordings: Sequence[Recording], model: Model | None, takes_new: bool
    ) -> dict[Recording, Layout]:
        layouts = {}
        for recording in recordings if model else ():
            assert model is not None
            if found := model.layouts_for(recording, recording.subject):
                layouts[recording] = found[0]
            elif not takes_new and recording.modality != FMRI:
                raise InputError(f"The model has no encoder for the sensors of {recording.name}.")
        taken = {key.layout for key in model.views} - {FMRI} if model else set()
        for name, group in group_by_device([r for r in recordings if r not in layouts]):
            window = self.tmin, self.tmax
            if name == FMRI:
                seconds = [
                    d for r in group for d in r.events["duration"][r.events["kind"] == "word"]
                ]
                window = 0.0, self.fmri_window or max(MIN_FMRI_WINDOW, float(np.median(seconds)))
            while name in taken:
                name += "-new"
            layouts |= dict.fromkeys(group, Layout.of(name, group, *window))
        return layouts

    def _read_lexicon(self, texts: set[str], model: Model | None) -> Lexicon:
        if model is not None:
            # The checkpoint's vectors are enough for its own words, wherever their file now is.
            is_enough = all(map(model.lexicon.spell, texts))
            file = self._vector_file()
            is_at_hand = Path(file).expanduser().is_file()
            is_named = file in GLOVE_NAMES and bool(model.lexicon.checksum)
            is_read = not is_enough and (is_at_hand or is_named)
            return model.lexicon.covering(texts, file if is_read else None, self.cache)
        if self.text_encoder:
            return Lexicon.from_encoder(self.text_encoder, texts)
        return Lexicon(read_vectors(self._vector_file(), cache=self.cache))

    def _vector_file(self) -> str | Path:
        root = simulated_root(self.simulation, self.cache) if self.reader == "simulated" else None
        own = Path(root or self.source or "", "stimuli", "vectors.txt")
        return self.vectors or (own if own.is_file() else DEFAULT_VECTORS)

    def _with_vectors(self, trials: Sequence[Trial]) -> list[Trial]:
        counts = Counter(trial.word for trial in trials)
        spelt = {text: self.lexicon.spell(text) for text in counts}
        kept = [replace(t, word=word) for t in trials if (word := spelt[t.word]) is not None]
        if missing := [repr(text) for text, _ in counts.most_common() if spelt[text] is None]:
            lost = f"{len(trials) - len(kept)} of {len(trials)} trials"
            if 2 * len(kept) < len(trials):
                raise InputError(
                    f"The words of {lost} have no vector: {name_some(missing)}.\n"
                    "Name vectors that have them with --data.vectors, or correct the events."
                )
            logger.warning("Left out %s, having no vector: %s.", lost, name_some(missing, 12))
        return kept

    def _divide(self, trials: Sequence[Trial]) -> None:
        splitter = TrialSplitter(self.splitter, self.fold, self.by_word, self.lexicon.rows)
        self.split, parts = splitter.split(trials)
        if self.max_words:
            counts: dict[str, Counter[str]] = {trial.layout.name: Counter() for trial in trials}
            for trial in parts["train"]:
                counts[trial.layout.name][trial.word] += 1
            common = {
                (name, w) for name, c in counts.items() for w, _ in c.most_common(self.max_words)
            }
            by_word = {segment for segment in self.split.val + self.split.test}
            for part in PARTS:
                parts[part] = [
                    t for t in parts[part] if (t.layout.name, t.word) in common or t in by_word
                ]
        if self.unseen_words:
            words = sorted({t.word for t in parts["train"]}, key=self.lexicon.rows.__getitem__)
            unseen = {*spread(words, self.unseen_words)}
            for part in ("train", "val"):
                parts[part] = [trial for trial in parts[part] if trial.word not in unseen]
            held_out = f"{self.split.held_out}, and {len(unseen)} of {len(words)} words"
            self.split = replace(self.split, held_out=held_out)
        self.trials = parts

    def _leave_out_unknown_voxels(self, known: set[Key]) -> None:
        """Leave out the fMRI of subjects who are not in training: voxels do not correspond."""
        for part in ("val", "test"):
            lost = [t for t in self.trials[part] if t.layout.is_fmri and t.key not in known]
            if not lost:
                continue
            who = name_some(sorted({trial.subject for trial in lost}))
            cause = f"Voxels do not correspond between people, so the fMRI of {who} cannot be"
            if len(lost) == len(self.trials[part]):
                raise InputError(f"{cause} decoded untrained.\nAdd a subject with fit --from RUN.")
            logger.warning("%s scored without training on it, and is left out.", cause)
            self.trials[part] = [
                t for t in self.trials[part] if t.key in known or not t.layout.is_fmri
            ]

    def _check_sizes(self) -> None:
        mend = f"Holding out {self.split.held_out} leaves too little. Add data, or change --data.split."
        for name in sorted({t.layout.name for part in PARTS for t in self.trials[part]}):
            for part in PARTS:
                if len({t.word for t in self.trials[part] if t.layout.name == name}) < 2:
                    raise InputError(f"The {part} part has fewer than two words in {name}.\n{mend}")
        for key, own in by_key(self.trials["train"]).items():
            if len(own) < MIN_TRAINING_TRIALS or len({trial.word for trial in own}) < 2:
                raise InputError(
                    f"Subject {key.subject} has {len(own)} training trials in {key.layout}.\n{mend}"
                )
            if not any(trial.fingerprint() for trial in own):
                raise InputError(f"{own[0].recording.name} is flat on every channel. Leave it out.")

    def _check_test_is_new(self, model: Model, known: KnownStimuli) -> None:
        self._refuse_copies(model.fingerprints)
        shared = self.splitter.check_stimuli({"training": known.segments, "test": self.split.test})
        self.split = replace(self.split, shared_stimulus=self.split.shared_stimulus or shared)

    def _refuse_copies(self, fingerprints: set[int]) -> None:
        for trial in self.trials["test"]:
            if trial.fingerprint() in fingerprints:
                raise InputError(
                    f"The test trial of '{trial.word}' in {trial.recording.name} has the very "
                    "samples of one in training.\nRemove the copy, or test on other recordings."
                )


def _within(folder: str, listing: Listing) -> Listing:
    """Name a recording and its subject after their data set, since each has its own people."""
    name, subject = f"{folder}/{listing.name}", f"{folder}/{listing.subject}"
    return replace(
        listing,
        name=name,
        subject=subject,
        read=lambda: replace(listing.read(), name=name, subject=subject),
    )
