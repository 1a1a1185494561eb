"""Decoding and generating with a trained model. This needs torch but not Lightning."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from neurolingua.benji import responses
from neurolingua.benji.layouts import FMRI, Layout
from neurolingua.benji.model import NETWORK, Model, joined
from neurolingua.benji.ranking import best_words
from neurolingua.benji.trials import ANYONE, Key, Trial, cut_trials, transformed, word_events
from neurolingua.common.checkpoints import read_checkpoint
from neurolingua.common.schema import Schema
from neurolingua.neurodata.errors import InputError, name_some
from neurolingua.neurodata.events import make_events, read_events
from neurolingua.neurodata.formats import Source, open_recording
from neurolingua.neurodata.recording import Recording
from neurolingua.neurodata.signals import BLOCK_VALUES, Floats

logger = logging.getLogger(__name__)

MIN_CONFIDENCE = 0.5  # below it, a calibrated best guess is more often wrong than right
MAX_LISTED, DEFAULT_TOP = 1000, 10  # of more candidates, only the best are listed by default
MAX_ROWS = 20_000_000

_WORDS_PER_BLOCK = 4096


@dataclass(frozen=True)
class Decoder:
    """Ranks words for the trials of a recording, and generates the response to a word."""

    model: Model

    def __call__(
        self,
        source: Source,
        words: Sequence[str] | None = None,
        subject: str | None = None,
        *,
        events: str | Path | pd.DataFrame | None = None,
        sfreq: float | None = None,
        channels: Sequence[str] | None = None,
        modality: str | None = None,
        tmin: float | None = None,
        average: bool = False,
        top: int | None = None,
        min_confidence: float = MIN_CONFIDENCE,
    ) -> pd.DataFrame:
        """Preprocess ``source`` as in training, and rank ``words`` for each of its trials.

        Parameters
        ----------
        source : path, array, mne.io.Raw or mne.Epochs
            An array is ``(n_chans, n_times)`` or ``(n_epochs, n_chans, n_times)``.
        words : sequence of str or None
            The candidates; by default, the words of training.
        subject : str or None
            Who was recorded. Without one, EEG and MEG take the generic input layer.
        events : path, DataFrame or None
            The words' onsets, for a recording that has none of its own. By default, a BIDS
            events table beside the file. Their texts are used only by ``average``.
        sfreq, channels, modality
            What an array cannot say; see `neurodata.open_recording`.
        tmin : float or None
            The second, from the word, at which an array's epochs start. It may be left out if
            they are as long as the model's window, and start with it.
        average : bool
            Pool the trials whose events have the same text, and number them by the first.
        top : int or None
            Candidates to list per trial; by default all, or 10 of more than 1,000.
        min_confidence : float
            A trial whose best word is less probable is marked ``abstained``.

        Returns
        -------
        DataFrame
            A row per trial and candidate: ``trial`` (from 0), ``rank`` (from 1), ``word``,
            ``probability``, and the trial's ``confidence`` and ``abstained``.
        """
        if top is not None and top < 1:
            raise InputError(f"top must be at least 1, got {top}.")
        if not 0 <= min_confidence <= 1:
            raise InputError(f"min_confidence must be from 0 to 1, got {min_confidence}.")
        recording = self._open(source, events, sfreq, channels, modality)
        key = self._key(recording, subject, modality)
        candidates, vectors = self._candidates(
            self.model.words[key.layout] if words is None else words
        )
        trials, embedded = self._embed_recording(recording, key, tmin)
        repeats = defaultdict(list)
        for row, trial in enumerate(trials):
            repeats[trial.word if average else row].append(row)
        if average:
            logger.warning("Pooled %d trials into %d, by their texts.", len(trials), len(repeats))
        # Repeats are independent evidence, so their logits add.
        embedded = np.stack([embedded[rows].sum(axis=0) for rows in repeats.values()])
        numbers = [trials[rows[0]].number for rows in repeats.values()]

        top = top or (DEFAULT_TOP if len(candidates) > MAX_LISTED else MAX_LISTED)
        top = min(top, len(candidates))
        if top * len(numbers) > MAX_ROWS:
            raise InputError(
                f"{len(numbers)} trials with {top} words each are too many. Lower top."
            )
        best, probabilities = self.rank(key, embedded, vectors, top)
        confidence = probabilities[:, 0].repeat(top)
        return pd.DataFrame(
            {
                "trial": np.repeat(numbers, top),
                "rank": np.tile(np.arange(1, top + 1), len(numbers)),
                "word": np.array(candidates, dtype=object)[best.ravel()],
                "probability": probabilities.ravel(),
                "confidence": confidence,
                "abstained": confidence < min_confidence,
            }
        )

    decode = __call__

    def embed(self, key: Key, windows: Floats) -> Floats:
        """Return a vector per preprocessed window, for `rank`."""
        weights = self.model.fusion[key]
        return joined(self.model.embed_trials(key, windows, weights), weights)

    def rank(
        self, key: Key, embedded: Floats, vectors: Floats, top: int
    ) -> tuple[np.ndarray, Floats]:
        """Return each trial's ``top`` rows of the word ``vectors``, and their probabilities."""
        model, weights = self.model, self.model.fusion[key]
        step = max(top, min(_WORDS_PER_BLOCK, 4 * BLOCK_VALUES // len(embedded)))
        blocks = (
            joined(model.embed_words(key, model.centred(vectors[at : at + step]), weights), weights)
            for at in range(0, len(vectors), step)
        )
        return best_words(embedded, blocks, top)

    def generate(self, word: str, subject: str | None = None, modality: str | None = None) -> Any:
        """Return the response that ``word`` is expected to evoke, in the unit of the recordings.

        Returns
        -------
        mne.Evoked, nibabel.Nifti1Image or DataFrame
            The table, of one row, is for voxels that have no grid.
        """
        key = self.choose(self.keys(subject, modality), subject)
        if not self.model.blend.get(key):
            raise InputError(
                "The model has no second stage. Finish its training with fit --resume, or train "
                "with generator_epochs above 0."
            )
        lexicon = self.model.lexicon.covering([word], None)
        if (spelt := lexicon.spell(word)) is None:
            raise InputError(f"There is no vector for '{word}'.{self._hint}")
        view, vector = self.model.views[key], self.model.centred(lexicon.vectors.lookup([spelt]))
        response = view.restore(self.model.blended(key, vector))[0]
        origin = "Generated by BENJI" + " from simulated data" * self.model.simulated
        return responses.as_object(response, view.layout, spelt, origin)

    def keys(self, subject: str | None, modality: str | None = None) -> list[Key]:
        """Return the views of ``subject``, or of anyone, in one modality or in all."""
        names = list(self.model.words)
        if modality not in (None, *names):
            raise InputError(f"modality must be one of {', '.join(names)}; got '{modality}'.")
        own = [key for key in self.model.views if key.subject == (subject or ANYONE)]
        return [key for key in own if modality in (None, key.layout)]

    def choose(self, keys: Sequence[Key], subject: str | None) -> Key:
        """Return the only one of ``keys``, or say what the user must add."""
        if len(keys) > 1:
            names = name_some([key.layout for key in keys])
            raise InputError(
                f"The model has several modalities for this: {names}. Give --modality."
            )
        if not keys:
            known = name_some(sorted({key.subject for key in self.model.views} - {ANYONE}), 12)
            if not subject:
                raise InputError(
                    f"Voxels do not correspond between people. Give --subject, one of {known}."
                )
            raise InputError(
                f"The model has no such data of subject '{subject}'; its subjects are {known}.\n"
                "Add a subject with fit --from RUN."
            )
        return keys[0]

    @property
    def _hint(self) -> str:
        if self.model.lexicon.checksum:
            return " The run keeps only its own words' vectors; name their file with --vectors."
        return " Check the spelling, or add more of the same vectors with --vectors."

    def _candidates(self, texts: Sequence[str]) -> tuple[Sequence[str], Floats]:
        if texts is self.model.lexicon.vectors.words:  # all of them, without a copy
            return texts, self.model.lexicon.vectors.matrix
        lexicon = self.model.lexicon.covering(texts, None)
        spelt = {text: lexicon.spell(text) for text in texts}
        words = [word for word in dict.fromkeys(spelt.values()) if word is not None]
        missing = name_some([repr(text[:40]) for text, word in spelt.items() if word is None])
        if len(words) < 2:
            cause = f" There is none for {missing}.{self._hint}" if missing else ""
            raise InputError(f"Ranking needs two words with a vector, one per line.{cause}")
        if missing:
            logger.warning("Not ranked, having no vector: %s.%s", missing, self._hint)
        return words, lexicon.vectors.lookup(words)

    def _open(
        self,
        source: Source,
        events: str | Path | pd.DataFrame | None,
        sfreq: float | None,
        channels: Sequence[str] | None,
        modality: str | None,
    ) -> Recording:
        self.keys(None, modality)  # refuses a modality that the model lacks
        is_array = isinstance(source, np.ndarray) or str(source).endswith(".npy")
        are_voxels = is_array and (modality == FMRI or {*self.model.words} == {FMRI})
        recording = open_recording(source, sfreq, channels, modality=FMRI if are_voxels else None)
        has_trials = recording.epoch_length or len(word_events(recording))
        if events is None and isinstance(source, str | Path) and not has_trials:
            events = _events_beside(Path(source).expanduser())
        if events is None:
            return recording
        if recording.epoch_length:
            raise InputError(f"{recording.name} holds epochs, which are trials. Leave events out.")
        table = (
            events if isinstance(events, pd.DataFrame) else read_events(Path(events).expanduser())
        )
        if note := table.attrs.get("note"):
            logger.warning("%s", note)
        return replace(recording, events=table)

    def _key(self, recording: Recording, subject: str | None, modality: str | None) -> Key:
        layouts = self.model.layouts_for(recording, subject or ANYONE)
        layouts = [layout for layout in layouts if modality in (None, layout.name)]
        if not layouts and not (recording.modality == FMRI and FMRI in self.model.words):
            takes = {
                f"{key.layout} ({v.layout.n_chans} channels)" for key, v in self.model.views.items()
            }
            raise InputError(
                f"{recording.name} has {recording.signal.n_chans} channels of "
                f"{recording.modality or 'no stated modality'}, and the model takes "
                f"{name_some(sorted(takes))}."
            )
        asked = [Key(layout.name, subject or ANYONE) for layout in layouts]
        key = self.choose([k for k in asked if k in self.model.views] or asked, subject)
        if key not in self.model.views:
            logger.warning(
                "Subject '%s' was not in training, and takes the generic layer.", subject
            )
        return self.model.known(key)

    def _embed_recording(
        self, recording: Recording, key: Key, tmin: float | None
    ) -> tuple[list[Trial], Floats]:
        layout = self.model.views[key].layout
        if layout.is_fmri and abs(recording.sfreq / layout.sfreq - 1) > 0.01:
            logger.warning(
                "%s has a volume every %.3g s, and training %.3g s. If that is wrong, give --tr.",
                *(recording.name, 1 / recording.sfreq, 1 / layout.sfreq),
            )
        if recording.events.empty:
            recording = _with_own_windows(recording, layout, tmin)
        schema = Schema(self.model.preprocessing, layout.n_chans, layout.channels, (), False)
        with schema.opened(layout.arrange(recording) if layout.is_fmri else recording) as prepared:
            trials = cut_trials(prepared, layout)
            window = f"good signal from {layout.tmin:.3g} to {layout.tmin + layout.duration:.3g} s"
            if not trials:
                raise InputError(
                    f"No word in {recording.name} has {window} around it. "
                    "Check the onsets, which are in seconds, or the length of the epochs."
                )
            if not any(trial.read().any() for trial in trials):
                raise InputError(
                    f"{recording.name} is flat on every channel: there is nothing to decode."
                )
            if n_lost := len(word_events(prepared)) - len(trials):
                logger.warning(
                    "%s: %d trials lack %s, and are left out.", recording.name, n_lost, window
                )
            return trials, transformed(lambda windows: self.embed(key, windows), trials)


def _events_beside(path: Path) -> Path | None:
    """Return the table that BIDS puts beside a recording, if it is there."""
    table = path.with_name(f"{path.name.rpartition('_')[0]}_events.tsv")
    return table if table.is_file() else None


def _with_own_windows(recording: Recording, layout: Layout, tmin: float | None) -> Recording:
    """Take each epoch of a bare array, or an array about one window long, for a trial."""
    length = recording.epoch_length or recording.signal.n_times
    if not recording.epoch_length and (layout.is_fmri or recording.duration > 2 * layout.duration):
        raise InputError(
            f"{recording.name} has no word onsets. Name a table of them with --events."
        )
    seconds = length / recording.sfreq
    if (
        tmin is None
        and not layout.is_fmri
        and abs(seconds - layout.duration) > 2.5 / min(recording.sfreq, layout.sfreq)
    ):
        raise InputError(
            f"The epochs of {recording.name} last {seconds:.3g} s, and the model's window "
            f"{layout.duration:.3g} s. Say with --tmin at which second from the word they start."
        )
    tmin = layout.tmin if tmin is None else tmin
    starts = np.arange(0, recording.signal.n_times, length) / recording.sfreq
    events = make_events((start - tmin, 0.0, f"{start}", "word") for start in starts)
    return replace(recording, events=events, epoch_length=length)


def load(run: str | Path, vectors: str | Path | None = None) -> Decoder:
    """Return the decoder of a run folder or a checkpoint file, with any further ``vectors``."""
    model = Model.from_checkpoint(read_checkpoint(run, "benji"))
    if model.fusion.keys() != model.views.keys():
        logger.warning("%s is from before training ended, so it is not calibrated.", run)
        model.fusion = {key: {NETWORK: 1 / model.network.temperature.item()} for key in model.views}
    if vectors is not None and model.lexicon.encoder:
        raise InputError(f"The run takes its vectors from {model.lexicon.encoder}. Leave them out.")
    model.lexicon = model.lexicon.covering([], vectors)
    return Decoder(model)
