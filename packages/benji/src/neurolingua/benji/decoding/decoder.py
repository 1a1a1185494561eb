"""Decoding and generating with a trained model. This needs torch but not Lightning."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import torch

from neurolingua.benji.data.layouts import FMRI
from neurolingua.benji.data.trials import ANYONE, Indices, Key, Trial, transformed, word_events
from neurolingua.benji.decoding import inputs, responses
from neurolingua.benji.decoding.model import Model
from neurolingua.benji.decoding.ranking import best_words
from neurolingua.common.decoding.decoder import check_device, check_subject, name_decoder
from neurolingua.neurodata.errors import InputError, name_some
from neurolingua.neurodata.formats.opening import Source
from neurolingua.neurodata.recordings.recording import Recording
from neurolingua.neurodata.recordings.signals import Floats
from neurolingua.neurodata.recordings.windows import grouped

logger = logging.getLogger(__name__)

MAX_LISTED, DEFAULT_TOP = 1000, 10  # of more candidates, only the best are listed by default
MAX_ROWS = 20_000_000

_WORDS_PER_BLOCK = 2048


@dataclass(frozen=True, repr=False)
class Decoder:
    """Ranks words for the trials of a recording, and generates the response to a word.

    Examples
    --------
    >>> from neurolingua.benji import load
    >>> decoder = load("RUN")  # doctest: +SKIP
    >>> decoder("new-epo.fif", ["cat", "dog"], subject="01")  # doctest: +SKIP
    >>> decoder.generate("cat", subject="01").plot()  # doctest: +SKIP
    """

    model: Model

    def __repr__(self) -> str:
        return name_decoder(self, sorted({subject for _, subject in self.model.transforms}))

    def to(self, device: str | torch.device) -> Self:
        """Move the networks, and the ranking of words, to ``device``."""
        self.model.to(check_device(device))
        return self

    def __call__(
        self,
        source: Source,
        words: Sequence[str] | str | Path | None = None,
        subject: str | None = None,
        *,
        events: inputs.Events | None = None,
        sfreq: float | None = None,
        channels: Sequence[str] | None = None,
        modality: str | None = None,
        tmin: float | None = None,
        average: bool = False,
        top: int | None = None,
        min_confidence: float | None = None,
    ) -> pd.DataFrame:
        """Preprocess ``source`` as in training, and rank ``words`` for each of its trials.

        Parameters
        ----------
        source : path, array, mne.io.Raw or mne.Epochs
            An array is ``(n_chans, n_times)`` or ``(n_epochs, n_chans, n_times)``.
        words : sequence of str, path or None
            The candidates, or a file with one per line; by default, the words of training.
        subject : str or None
            Who was recorded. Without one, EEG and MEG take the generic input layer.
        events : path, DataFrame or None
            The words' ``onset`` in seconds, and their ``text``, which only ``average`` uses.
            By default, the recording's own.
        sfreq, channels, modality
            What an array cannot say; see `neurodata.open_recording`.
        tmin : float or None
            The second, from the word, at which an array's epochs start. It may be left out if
            they are as long as the model's window, and start with it.
        average : bool
            Pool the trials whose events have the same text, and number them by the first.
        top : int or None
            Candidates to list per trial; by default all, or 10 of more than 1,000.
        min_confidence : float or None
            A trial with less is marked ``abstained``; by default, `threshold`.

        Returns
        -------
        DataFrame
            A row per trial and candidate: ``trial`` (the row of ``events`` or the epoch, from 0),
            ``rank`` (from 1), ``word``, ``probability``, and the trial's ``confidence``,
            ``abstained`` and ``onset``. The confidence is the best word's probability, or 0 if
            the signal is unlike that of real trials.
        """
        self._check_modality(modality)
        model = self.model
        are_voxels = modality == FMRI or {*model.words} == {FMRI}
        recording = inputs.open_with_words(source, events, sfreq, channels, are_voxels)
        key = self._key(recording, subject, modality)
        layout = model.transforms[key].layout
        recording = inputs.with_own_windows(recording, layout, tmin)
        given = word_events(recording)
        asked = model.for_subject(key).words[key.layout] if words is None else words
        candidates, vectors = inputs.read_candidates(asked, model.lexicon, model.device)
        if average and (given["text"] == "").all():
            raise InputError("average pools trials by their text, and the events have none.")
        n_trials = given["text"].nunique() if average else len(given)
        if min_confidence is None:
            min_confidence = self.threshold(key, len(candidates))
        table = Table.of("word", candidates, n_trials, top, min_confidence)

        with inputs.prepared_trials(recording, layout, model.preprocessing) as trials:
            trials.sort(key=lambda trial: given["row"].iloc[trial.number])
            embedded = transformed(model.ensemble(key).embed_trials, trials)
            groups = _repeats(trials) if average else [[at] for at in range(len(trials))]
            # Repeats are independent evidence, so their logits add.
            pooled = np.stack([embedded[group].sum(axis=0) for group in groups])
            best, probabilities = self.rank(key, pooled, vectors, table.top)
            is_real = self.are_plausible(key, trials, vectors[np.unique(best[:, 0])])
        if n_odd := len(trials) - is_real.sum():
            logger.warning(
                "%s: %d of %d trials are unlike those of training, and get no confidence. "
                "Check the subject, the sampling rate, the channels' order and the onsets.",
                *(recording.name, n_odd, len(trials)),
            )
        is_trusted = [is_real[group].mean() >= 0.5 for group in groups]
        firsts = given.iloc[[trials[group[0]].number for group in groups]]
        return table.fill(firsts["row"], firsts["given_onset"], best, probabilities, is_trusted)

    def rank(self, key: Key, embedded: Floats, vectors: Floats, top: int) -> tuple[Indices, Floats]:
        """Return each trial's ``top`` rows of the word ``vectors``, and their probabilities."""
        ensemble, step = self.model.ensemble(key), max(top, _WORDS_PER_BLOCK)
        blocks = (
            ensemble.embed_words(self.model.centred(vectors[at : at + step]))
            for at in range(0, len(vectors), step)
        )
        return best_words(embedded, blocks, top, self.model.device)

    def threshold(self, key: Key, n_candidates: int) -> float:
        """Return `default_threshold` or, where nothing else tells noise apart, at least 0.5."""
        is_checked = any(k in self.model.for_subject(k).plausibility for k in (key, key.generic))
        return max(default_threshold(n_candidates), 0.0 if is_checked else 0.5)

    def are_plausible(self, key: Key, trials: Sequence[Trial], guesses: Floats) -> np.ndarray:
        """Return which of a recording's trials look real, given the vectors of their best words."""
        key = key if key in self.model.for_subject(key).plausibility else key.generic
        model = self.model.for_subject(key)
        if (usual := model.plausibility.get(key)) is None:
            return np.ones(len(trials), bool)
        if inputs.has_other_rate(trials[0].recording, trials[0].layout):
            return np.zeros(len(trials), bool)  # a trial's features cannot show a wrong TR
        known = model.vectors(model.words[key.layout])
        return usual.judge(model.ensemble(key), trials, known, model.centred(guesses))

    def generate(self, word: str, subject: str | None = None, modality: str | None = None) -> Any:
        """Return the response that ``word`` is expected to evoke, in the unit of the recordings.

        Returns
        -------
        mne.Evoked, nibabel.Nifti1Image or DataFrame
            The table, of one row, is for voxels that have no grid.
        """
        ensemble = self.model.ensemble(_only(self.keys(subject, modality)))
        if not ensemble.generation_weights:
            raise InputError(
                "The model has no second stage. Finish its training with fit --resume, or train "
                "with generator_epochs above 0."
            )
        lexicon = self.model.lexicon.covering([word], None, device=self.model.device)
        if (spelt := lexicon.spell(word)) is None:
            raise InputError(f"There is no vector for '{word}'.{inputs.missing_word_hint(lexicon)}")
        transform, vector = ensemble.transform, self.model.centred(lexicon.vectors.lookup([spelt]))
        response = transform.restore(ensemble.deviations(vector))[0]
        origin = "Generated by BENJI" + " from simulated data" * self.model.record.simulated
        return responses.as_object(response, transform.layout, spelt, origin)

    def keys(self, subject: str | None, modality: str | None = None) -> list[Key]:
        """Return the keys of ``subject``, or of the generic one, in one modality or in all."""
        self._check_modality(modality)
        keys = [key for key in self.model.transforms if modality in (None, key.layout)]
        known = sorted({key.subject for key in keys} - {ANYONE})
        check_subject(subject, known, f"The {modality} model" if modality else "The model")
        if own := [key for key in keys if key.subject == (subject or ANYONE)]:
            return own
        names = name_some([*map(repr, known)], 40)
        raise InputError(
            f"Voxels do not correspond between people. Give --subject, one of {names}."
        )

    def _check_modality(self, modality: str | None) -> None:
        if modality not in (None, *self.model.words):
            names = ", ".join(self.model.words)
            raise InputError(f"modality must be one of {names}; got '{modality}'.")

    def _key(self, recording: Recording, subject: str | None, modality: str | None) -> Key:
        if recording.modality == FMRI and FMRI in self.model.words:
            return _only(self.keys(subject, FMRI))
        layouts = self.model.layouts_for(recording, subject or ANYONE)
        layouts = [layout for layout in layouts if modality in (None, layout.name)]
        if not layouts:
            known = [transform.layout for transform in self.model.transforms.values()]
            takes = {f"{layout.name} ({layout.n_chans} channels)" for layout in known}
            raise InputError(
                f"{recording.name} has {recording.signal.n_chans} channels of "
                f"{recording.modality or 'no stated modality'}, and the model takes "
                f"{name_some(sorted(takes))}. Named channels must have the names of training."
            )
        asked = [Key(layout.name, subject or ANYONE) for layout in layouts]
        key = _only([k for k in asked if k in self.model.transforms] or asked)
        return _only(self.keys(subject, key.layout))


def default_threshold(n_candidates: int) -> float:
    """Return the geometric mean of a blind guess and certainty, or thrice the former's odds."""
    return max(float(n_candidates**-0.5), 3 / (n_candidates + 2))


class Table(NamedTuple):
    """How a decoder lists each trial's ``top`` candidates, in a column named ``kind``."""

    kind: str
    candidates: Sequence[str]
    top: int
    threshold: float

    @classmethod
    def of(
        cls, kind: str, names: Sequence[str], n_trials: int, top: int | None, threshold: float
    ) -> Self:
        """Check the user's options, and settle ``top``, before any signal is read."""
        if top is not None and top < 1:
            raise InputError(f"top must be at least 1, got {top}.")
        if not 0 <= threshold <= 1:
            raise InputError(f"min_confidence must be from 0 to 1, got {threshold}.")
        top = min(len(names), top or (DEFAULT_TOP if len(names) > MAX_LISTED else MAX_LISTED))
        if top * n_trials > MAX_ROWS:
            asked = f"{n_trials:,} trials with {top:,} {kind}s each"
            raise InputError(f"{asked} are over {MAX_ROWS:,} rows. Lower --top.")
        return cls(kind, names, top, threshold)

    def fill(
        self, trials: Any, onsets: Any, best: Indices, probabilities: Floats, is_trusted: Any
    ) -> pd.DataFrame:
        """Return the rows, from ``best`` candidates and probabilities of ``(n_trials, top)``."""
        confidence = (probabilities[:, 0] * is_trusted).repeat(self.top)
        return pd.DataFrame(
            {
                "trial": np.array(trials).repeat(self.top),
                "rank": np.tile(np.arange(1, self.top + 1), len(best)),
                self.kind: np.array(self.candidates, dtype=object)[best.ravel()],
                "probability": probabilities.ravel(),
                "confidence": confidence,
                "abstained": confidence < self.threshold,
                "onset": np.array(onsets, float).repeat(self.top),
            }
        )


def _repeats(trials: Sequence[Trial]) -> list[list[int]]:
    """Group the positions of trials that have the same text."""
    repeats = grouped(range(len(trials)), lambda at: trials[at].word or at)
    logger.warning("Pooled %d trials into %d, by their texts.", len(trials), len(repeats))
    return list(repeats.values())


def _only(keys: Sequence[Key]) -> Key:
    if len(keys) > 1:
        names = name_some([key.layout for key in keys])
        raise InputError(f"The model has several modalities for this: {names}. Give --modality.")
    return keys[0]
