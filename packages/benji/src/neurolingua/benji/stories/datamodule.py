"""Recordings of stories, split by story or by a span of one.

fMRI is continuous language if words are a median of at most 1 s apart, and 64 in a row hold ten
different ones. A subject needs 96 s of training. Words stay trials under ``--from``, and under
options that only trials have, such as ``--data.split word`` or ``--data.vectors labels``. By
default they also do if the data mixes modalities, is too short, or cannot be split.
"""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from torch import Tensor

from neurolingua.benji.data.layouts import FMRI, UNKNOWN, Layout
from neurolingua.benji.data.lexicon import Lexicon
from neurolingua.benji.data.preparation import with_words
from neurolingua.benji.data.trials import word_events
from neurolingua.benji.stories import features
from neurolingua.benji.stories.features import Delays, Story
from neurolingua.benji.stories.model import SENSOR_SFREQ, StoryModel, row_times
from neurolingua.benji.training.datamodule import DEFAULT_VECTORS, BenjiDataModule
from neurolingua.common.statistics import Doubles
from neurolingua.common.storage.checkpoints import Checkpoint
from neurolingua.common.storage.known_stimuli import KnownStimuli
from neurolingua.common.training.datamodule import by_name, in_order_of_time
from neurolingua.common.training.new_data import new_stimuli, without_known_signal
from neurolingua.common.training.omissions import note_bad_spans
from neurolingua.neurodata import InputError, Listing, Recording
from neurolingua.neurodata.io.omissions import leave_out, share
from neurolingua.neurodata.recordings.recording import Segment, good_pieces
from neurolingua.neurodata.recordings.signals import Floats
from neurolingua.neurodata.recordings.windows import grouped
from neurolingua.neurodata.splitting.leaks import check_no_copied_signal, check_signals_apart
from neurolingua.neurodata.splitting.splits import Split, seconds
from neurolingua.neurodata.splitting.stimuli import are_known, group_by_stimulus
from neurolingua.neurodata.splitting.text_fingerprints import with_passages
from neurolingua.neurodata.vectors import GLOVE_NAMES

logger = logging.getLogger(__name__)

DEFAULT_ENCODER = "HuggingFaceTB/SmolLM2-135M"

_FMRI_GAP = 8, 16.0  # at least this many volumes, and seconds, are left out beside a test span
_MAX_PACE = 1.0  # s from word to word
_MIN_TRAINING = 6  # gaps' lengths, per subject
_MIN_SENTENCE = 6  # words; shorter sentences recur by chance
_MAX_LEAD = 600.0  # s of a story that may precede its recording


def is_continuous(recording: Recording) -> bool:
    """Tell whether a recording is fMRI of running language.

    In EEG the responses overlap too, but simulated words rank better as trials.
    """
    onsets = word_events(recording)["onset"]
    is_quick = recording.modality == FMRI and onsets.diff().median() <= _MAX_PACE
    return is_quick and "passage" in {*with_passages(recording).events["kind"]}


class StoryDataModule(BenjiDataModule):
    """Whole stretches of signal with their stories. Validation is by folds within ``split.train``.

    Attributes
    ----------
    stories : dict of Recording to Story
    stimuli : dict of Recording to int
        Recordings of one story share a number.
    """

    lexicons: list[Lexicon]
    _vectors: dict[tuple[str, ...], list[Tensor]]

    @classmethod
    def like(cls, data: BenjiDataModule) -> Self:
        """Take over the options, and any recordings in memory, of ``data``."""
        own = cls()
        vars(own).update(vars(data), _vectors={})
        return own

    def listings(self) -> list[Listing]:
        return [
            replace(
                listing,
                read=partial(_keeping_all_words, listing, self.preprocessing.lag),
                details={"story": listing.details},
            )
            for listing in super().listings()
        ]

    def _set_up(self) -> None:
        self.divide()
        sources = self._named_vectors() or [DEFAULT_ENCODER]
        try:  # Layers are at thirds of the depth: in running text the last often predicts best.
            self.lexicons = [Lexicon.open(own, self.cache, n_parts=3) for own in sources]
        except InputError as error:
            if self._named_vectors():
                raise
            logger.warning("%s\nThe words get %s instead, without context.", error, DEFAULT_VECTORS)
            self.lexicons = [Lexicon.open(DEFAULT_VECTORS, self.cache)]

    def divide(self) -> None:
        """Read and split the recordings, and refuse those that do not suit a story model."""
        wholes = self._read(None)
        split = self._split_stories(wholes)
        learnt = grouped(split.train, lambda piece: piece.subject)
        if split.holds_out_subjects or {piece.subject for piece in split.test} - {*learnt}:
            raise InputError(
                "A story model is fitted to each subject, so all need training data. "
                "Hold out stories or a span, not subjects."
            )
        for subject, pieces in learnt.items():
            if seconds(pieces) < (needed := _MIN_TRAINING * self.gap):
                raise InputError(
                    f"{subject} has {seconds(pieces):.0f} s of training data, and a story model "
                    f"needs {needed:.0f} s. Add recordings, or pass --data.continuous false."
                )
        check_signals_apart(split.parts)
        shared = self.splitter.check_stimuli(split.parts)
        prints = check_no_copied_signal(**split.parts)
        self.split = replace(split, shared_stimulus=shared, fingerprints=prints)
        self.learnt = split.train  # type: ignore[assignment]

    def _set_up_test(self, checkpoint: Checkpoint, known: KnownStimuli, is_own_data: bool) -> None:
        model = StoryModel.from_checkpoint(checkpoint)
        wholes = self._read(model)
        if is_own_data:
            split = self._split_stories(wholes)
        elif not known.are_spans or any(whole.recording.split for whole in wholes):
            split = Split([], [], *new_stimuli([*wholes], known, self.splitter, self.fold))
        else:
            is_met = are_known(known.segments, wholes)
            new = [whole for whole, met in zip(wholes, is_met, strict=True) if not met]
            spans = self._by_span([whole for whole in wholes if whole not in new])[1]
            is_met = are_known(known.segments, spans)
            new += [span for span, met in zip(spans, is_met, strict=True) if not met]
            split = Split([], [], good_pieces(new), "the stories that are new to the model")
        if not split.test:
            raise InputError(
                f"{self.source} has no story, nor span of one, that is new to the run."
            )
        shared = self.splitter.check_stimuli({"training": known.segments, "test": split.test})
        test = without_known_signal(split.test, known)
        self.split = replace(split, train=[], test=test, shared_stimulus=shared)
        named = self.vector_sources()
        files = [f for f in named if isinstance(f, Mapping) or Path(f).expanduser().is_file()]
        if not is_own_data and any(own.checksum for own in model.lexicons):  # new words may come
            files += [name for name in named if name in GLOVE_NAMES]
        self.lexicons = model.with_vectors(files, self.cache).lexicons

    def vectors_of(self, story: Story, device: Any = "cpu") -> list[Tensor]:
        """Return `features.read_in_context` of a story's words."""
        if story.words not in self._vectors:
            read = features.read_in_context(self.lexicons, story.words, device, self.cache)
            self._vectors[story.words] = read
        return self._vectors[story.words]

    def places(self, piece: Segment) -> Doubles:
        """Return the seconds of a piece's rows on a clock that all hearings of its story share."""
        story, times = self.stories[piece.recording], row_times(piece)
        reference = self.stories[self._references[self.stimuli[piece.recording]]]
        return times if (moved := story.on_clock_of(reference, times)) is None else moved

    def _read(self, model: StoryModel | None) -> list[Segment]:
        """Return each recording as a segment, and note its story."""
        loaded = by_name(r for r in self._load() if not r.epoch_length)
        recordings = with_words([_with_telling_events(r) for r in loaded]) if loaded else []
        if len(kinds := {r.modality or UNKNOWN for r in recordings}) != 1:
            raise InputError(
                "A story model takes continuous recordings of one modality, and "
                f"{self.source} has {' and '.join(sorted(kinds)) or 'only epochs'}. Fit them "
                "apart, or pass --data.continuous false."
            )
        kind, self.layouts = kinds.pop(), dict[str, Layout]()
        for subject, own in grouped(recordings, lambda r: r.subject).items():
            if model and subject not in model.listeners:
                raise InputError(f"The run has no model of subject {subject}. Fit them anew.")
            known = model and model.listeners[subject].layout
            self.layouts[subject] = known or Layout.of(kind, own, 0, 1)
        usual = features.FMRI_DELAYS if kind == FMRI else features.SENSOR_DELAYS
        self.waves = Delays(tuple(self.delays or usual), kind == FMRI)
        gaps = [max(_FMRI_GAP[0] / r.sfreq, _FMRI_GAP[1]) for r in recordings]
        self.gap = max(gaps) if kind == FMRI else self.waves.reach + max(r.blur for r in recordings)
        self.simulated = any(r.simulated for r in recordings) or bool(model and model.simulated)

        self.stories, distinct = dict[Recording, Story](), dict[object, Story]()
        for recording in recordings:
            events = recording.events
            marks = events.groupby("onset")["heard"].transform("first")  # a passage's is its word's
            story = Story.of(events.assign(onset=events["heard"].fillna(marks)))
            if not story.anchors:
                raise InputError(
                    f"The words of {recording.name} are too few, or repeat in a cycle, so they "
                    "are no story. Pass --data.continuous false."
                )
            key = story.words, story.onsets.tobytes(), story.durations.tobytes(), recording.sounds
            if recording.stimulus or key not in distinct:
                distinct[key] = replace(story, audio=self._audio(recording))
            # Without features of its sound, a story is known by its words.
            bare = replace(recording, stimulus=None, competitor=None)
            self.stories[self.layouts[recording.subject].arrange(bare)] = distinct[key]
        self.design = in_order_of_time(wholes := [r.whole() for r in self.stories])
        self.stimuli = dict(zip(self.stories, group_by_stimulus(wholes), strict=True))
        hearings = grouped(self.stories, self.stimuli.__getitem__)
        self._references = {n: max(own, key=lambda r: r.duration) for n, own in hearings.items()}
        note_bad_spans(wholes)
        return wholes

    def _audio(self, recording: Recording) -> tuple[Doubles, Floats] | None:
        """Return the times and features of the recording's sounds, or of its stimulus."""
        if recording.stimulus:
            values = recording.stimulus.read().T
            return np.arange(len(values)) / recording.sfreq, values - values.mean(axis=0)
        times, frames = [], []
        for sound in recording.sounds:
            values = self.cache.features(sound.path, SENSOR_SFREQ, sound.channel).T
            frames.append(values - values.min(axis=0))  # silence adds nothing, as outside the sound
            own = np.arange(len(values)) / SENSOR_SFREQ
            own = own + sum(length * (own >= at) for at, length in sound.pauses)
            times.append(sound.onset + (own - sound.skip) * sound.stretch)
        return (np.concatenate(times), np.concatenate(frames)) if frames else None

    def _split_stories(self, wholes: Sequence[Segment]) -> Split:
        split = self.splitter.assign(wholes, self.fold)
        if split.holds_out_span:
            train, test = self._by_span(wholes)
        else:
            tested = {piece.recording for piece in split.test}
            train, test = ([w for w in wholes if (w.recording in tested) == t] for t in (0, 1))
        train = [piece for piece in good_pieces(train) if len(row_times(piece))]
        if seconds(test := good_pieces(test)) < self.gap or not train:
            raise InputError(
                f"Holding out {split.held_out} leaves too little to train or test a story model. "
                "Add recordings, or change --data.split."
            )
        if (lost := seconds(good_pieces(wholes)) - seconds(train + test)) > 0.5:
            leave_out(f"{share(lost, seconds(wholes), 's')} lie beside a test span.")
        return replace(split, train=train, val=[], test=test)

    def _by_span(self, wholes: Sequence[Segment]) -> tuple[list[Segment], list[Segment]]:
        """Cut all hearings of a story at the same words, with a gap on each side of the test."""
        train, test, shares = list[Segment](), list[Segment](), [1 - self.splitter.test_fraction, 1]
        if (folds := self.splitter.folds) and self.fold is not None:
            shares = [self.fold / folds, (self.fold + 1) / folds]
        for recording in (whole.recording for whole in wholes):
            reference, n_times = self._references[self.stimuli[recording]], recording.signal.n_times
            edges = np.multiply(shares, reference.duration)
            moved = self.stories[reference].on_clock_of(self.stories[recording], edges)
            first, last = np.rint((edges if moved is None else moved) * recording.sfreq).astype(int)
            gap = round(self.gap * recording.sfreq)
            spans = (train, 0, first - gap), (test, first, last), (train, last + gap, n_times)
            for part, *span in spans:
                start, stop = np.clip(span, 0, n_times).tolist()
                part += [Segment(recording, start, stop)] * (start < stop)
        return train, test


def _keeping_all_words(listing: Listing, lag: float) -> Recording:
    """Note each event's time as ``heard``, and move inside those that preprocessing would drop.

    Words just outside a scan still add to its volumes, and to the context of later words.
    """
    recording = listing.read()
    heard, lag = recording.events["onset"], lag * (recording.modality == FMRI)
    inside = heard.clip(-lag, recording.duration - lag - 1e-3)
    onsets = inside.where(heard.between(-_MAX_LEAD, recording.duration), heard)
    return replace(recording, events=recording.events.assign(onset=onsets, heard=heard))


def _with_telling_events(recording: Recording) -> Recording:
    """Keep the events by which a part of a story is recognised: words and long sentences."""
    events: pd.DataFrame = recording.events.drop(columns="group", errors="ignore")
    is_long = events["text"].map(lambda text: len(text.split()) >= _MIN_SENTENCE)
    return replace(recording, events=events[(events["kind"] == "word") | is_long])
