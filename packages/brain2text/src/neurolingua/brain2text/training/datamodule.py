"""The DataModule: recordings of people who type or speak, cut into sentences."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from string import ascii_lowercase
from typing import Any, Literal, cast

from neurolingua.brain2text.data.alphabet import Alphabet
from neurolingua.brain2text.data.batches import EvaluationBatches, TrainingBatches
from neurolingua.brain2text.data.corpus import find_texts, fingerprints, read_corpus
from neurolingua.brain2text.data.examples import GENERIC, Example, scale_recording
from neurolingua.brain2text.data.phones import (
    Phones,
    read_lexicon,
    read_vocabulary,
    stored_alphabet,
)
from neurolingua.brain2text.data.sentences import Sentence, cut_sentences, draw_for
from neurolingua.brain2text.data.session_scaling import Scale, session_scales
from neurolingua.common.storage.checkpoints import Checkpoint
from neurolingua.common.storage.known_stimuli import KnownStimuli
from neurolingua.common.training.datamodule import RecordingDataModule
from neurolingua.common.training.seeding import run_seed
from neurolingua.neurodata.errors import InputError, check_choice, name_some
from neurolingua.neurodata.io.omissions import leave_out, share
from neurolingua.neurodata.preprocessing import PRESETS, Preprocessing
from neurolingua.neurodata.recordings.recording import Part, Recording, Segment
from neurolingua.neurodata.recordings.signals import Signal, check_not_flat
from neurolingua.neurodata.recordings.windows import grouped
from neurolingua.neurodata.simulators import Typing

logger = logging.getLogger(__name__)

Units = Literal["letters", "phonemes"]


class Brain2TextDataModule(RecordingDataModule):
    """Sentences of continuous signal, split by a hash of their text.

    Parameters
    ----------
    alphabet : str
        The letters to decode; the space is added. All text is reduced to them.
    units : {"letters", "phonemes"}
        What the encoder learns to recognise. The search turns either into words.
    lexicon : str or None
        For phonemes: a file with a word and its phones on each line. By default, CMUdict.
    vocabulary : str, list of str or None
        The only words that may be decoded: a text file, or a list.
    lm_text : str or None
        A text file, or a folder of them, for the n-gram. Held-out sentences are removed.
    semantic_model : str or None
        A Hugging Face text encoder with which to score SemER.
    sessions_as_subjects : bool
        Treat each session as the subject SUBJECT-SESSION, for sensors that move between them.
    session_scaling : bool
        Where each recording is one sentence, scale it by its session's training sentences.
    splicing : float
        Share of training sentences that are pieced together from others, where times are known.
    rest : float
        Share of training batches that include up to 2 s of the rest around each sentence.
    batch_size : int
        Sentences per step, in each process.
    preprocessing : Preprocessing
        How signals are prepared.
    split : {"auto", "stimulus", "subject", "both", "shine-paper"}
        What to hold out. auto follows a manifest's split or fold column, else the hash of each
        sentence. stimulus divides the sentences by count. both holds out subjects as well.
    val_fraction : float
        Share of the sentences for validation.
    test_fraction : float
        Share of the sentences for testing.
    simulation : Typing
        The typists that the reader "simulated" generates.

    Examples
    --------
    >>> data = Brain2TextDataModule("manifest.csv", alphabet="abcdefghijklmnñopqrstuvwxyz")
    >>> data.alphabet.normalise("¿Qué año?")
    'que año'
    """

    def __init__(
        self,
        source: str | Path | None = None,
        *,
        alphabet: str = ascii_lowercase,
        units: Units = "letters",
        lexicon: str | None = None,
        vocabulary: list[str] | str | None = None,
        lm_text: str | None = None,
        semantic_model: str | None = None,
        sessions_as_subjects: bool = False,
        session_scaling: bool = True,
        splicing: float = 0.7,
        rest: float = 0.25,
        batch_size: int = 8,
        preprocessing: Preprocessing = PRESETS["brain2qwerty"],
        split: Literal["auto", "stimulus", "subject", "both", "shine-paper"] = "auto",
        val_fraction: float = 0.1,
        test_fraction: float = 0.1,
        simulation: Typing = Typing(),
        **kwargs: Any,
    ) -> None:
        fractions: dict[str, Any] = {"val_fraction": val_fraction, "test_fraction": test_fraction}
        super().__init__(source, preprocessing=preprocessing, split=split, **fractions, **kwargs)
        if preprocessing.sfreq is None:
            raise InputError("preprocessing.sfreq must be set: the network works at one rate.")
        if batch_size < 1:
            raise InputError(f"batch_size must be at least 1, got {batch_size}.")
        if not (0 <= splicing <= 1 and 0 <= rest <= 1):
            raise InputError(f"splicing and rest must be from 0 to 1, got {splicing} and {rest}.")
        check_choice("units", units, Units)
        if lexicon and units != "phonemes":
            raise InputError("A lexicon is for phonemes. Add --data.units phonemes.")
        self.splitter = replace(self.splitter, draw=_draw)
        self.sfreq, self._letters = preprocessing.sfreq, Alphabet(alphabet)
        self.units, self.lexicon, self.vocabulary = units, lexicon, vocabulary
        self.session_scaling = session_scaling and not preprocessing.causal
        self.scales: dict[str, Scale] = {}
        self.lm_text, self.semantic_model = lm_text, semantic_model
        self.sessions_as_subjects, self.simulation = sessions_as_subjects, simulation
        self.splicing, self.rest, self.batch_size = splicing, rest, batch_size
        self._examples: dict[Part, list[Example]] = {}

    @cached_property
    def alphabet(self) -> Alphabet:
        """The encoder's labels: the letters, or the lexicon's phones."""
        is_spoken = self.units == "phonemes"
        return read_lexicon(self.lexicon, self._letters) if is_spoken else self._letters

    @cached_property
    def vocabulary_words(self) -> tuple[str, ...] | None:
        """The normalised words of ``vocabulary``, if there is one."""
        return None if self.vocabulary is None else read_vocabulary(self.vocabulary, self.alphabet)

    def setup_for_tuning(self, checkpoint: Checkpoint, known: KnownStimuli) -> None:
        """Let the preprocessing turn causal, for a causal encoder that starts from another."""
        if self.preprocessing.causal:
            causal = {"preprocessing": checkpoint["schema"]["preprocessing"] | {"causal": True}}
            checkpoint = checkpoint | {"schema": checkpoint["schema"] | causal}
        if isinstance(old := stored_alphabet(checkpoint["decoder"]), Phones):
            if is_gone := self.lexicon and not Path(self.lexicon).expanduser().exists():
                logger.warning("%s does not exist, so the run's lexicon is used.", self.lexicon)
            if self.units == "phonemes" and (is_gone or not self.lexicon):
                self.alphabet = replace(old, letters=self._letters.letters)
        self.scales = checkpoint["decoder"]["scales"] if self.session_scaling else {}
        super().setup_for_tuning(checkpoint, known)

    def setup_for_model(
        self, checkpoint: Checkpoint, known: KnownStimuli, is_own_data: bool
    ) -> None:
        """Leave out, of other data, the sentences that the n-gram met in its extra text."""
        saved = checkpoint["decoder"]
        self.alphabet, self.scales = stored_alphabet(saved), saved["scales"]
        lexicon = checkpoint["writer"] and checkpoint["writer"]["lexicon"]
        self.vocabulary_words = lexicon and lexicon["allowed"]  # its file may have changed
        super().setup_for_model(checkpoint, known, is_own_data)
        test, met = self.sentences("test"), {*checkpoint["corpus"].tolist()}
        marks = fingerprints(sentence.text for sentence in test)
        new: list[Segment] = [s for s, mark in zip(test, marks, strict=True) if mark not in met]
        if len(new) == len(test):
            return
        n_met = len(test) - len(new)
        cause = f"{share(n_met, len(test), 'test sentences')} are in the run's lm_text"
        if self.splitter.allow_shared_stimuli:
            self.split = replace(self.split, shared_stimulus=cause)
            return
        with self.recording_omissions():
            leave_out(f"{cause}.")
            self.split = replace(self.split, test=new)
        self.check_split()

    def segments(self, recordings: Sequence[Recording]) -> list[Segment]:
        if self.sessions_as_subjects:
            recordings = [
                replace(r, subject=f"{r.subject}-{r.session}") if r.session else r
                for r in recordings
            ]
        return list(cut_sentences(recordings, self.alphabet))

    def check_split(self) -> None:
        """Refuse a split that cuts sentences, or leaves none to compare a prediction with."""
        if self.split.holds_out_span:
            raise InputError("Hold out sentences, of which there must be several, not a span.")
        if len({sentence.text for sentence in self.sentences("test")}) < 2:
            raise InputError("The test part needs two different sentences. Hold out more.")
        if self.split.train and self.lm_text:
            find_texts(self.lm_text)
        if self.split.train and self.vocabulary_words:
            tested = {word for s in self.sentences("test") for word in s.text.split()}
            if missing := sorted(tested - {*self.vocabulary_words}):
                logger.warning("The vocabulary lacks these test words: %s.", name_some(missing))
        if self.split.train and isinstance(self.alphabet, Phones):
            self._keep_pronounced(self.alphabet)
        if self.split.train and self.session_scaling:
            design = cast(Sequence[Sentence], self.design)
            new = session_scales(self.sentences("train"), design, self.preprocessing)
            self.scales = new | self.scales  # a fine-tuned run's subjects keep theirs

    def _keep_pronounced(self, phones: Phones) -> None:
        """Train only on sentences whose words all have a pronunciation. The others are scored."""
        train = self.sentences("train")
        self.alphabet = phones.with_common(sentence.text for sentence in train)
        if len(kept := [sentence for sentence in train if sentence.typed]) == len(train):
            return
        words = {word for sentence in train for word in sentence.text.split()}
        cause = (
            f"{share(len(train) - len(kept), len(train), 'training sentences')} have words without "
            f"a pronunciation: {name_some(sorted(w for w in words if w not in phones.words), 12)}"
        )
        if 2 * len(kept) < len(train):
            raise InputError(f"{cause}.\nGive a --data.lexicon that has them.")
        leave_out(f"{cause}.")
        self.split = replace(self.split, train=list(kept))

    def sentences(self, part: Part) -> list[Sentence]:
        """Return one part of the split."""
        return cast(list[Sentence], self.split.parts[part])

    @cached_property
    def held_out(self) -> set[str]:
        """The validation and test sentences."""
        return {sentence.text for part in ("val", "test") for sentence in self.sentences(part)}

    @cached_property
    def corpus(self) -> list[str]:
        """The sentences of ``lm_text``, less those that are held out."""
        return read_corpus(self.lm_text, self.alphabet, self.held_out) if self.lm_text else []

    def examples(self, part: Part) -> list[Example]:
        """Return the sentences of one part, scaled by their recordings' statistics.

        For training and validation, those statistics leave the test sentences out.
        """
        if part not in self._examples:
            hidden = grouped(self.split.test * (part != "test"), lambda segment: segment.recording)
            sentences = self.sentences(part)
            scaled = {
                r: scale_recording(
                    r, self.preprocessing, hidden.get(r, ()), self.scales.get(r.subject)
                )
                for r in dict.fromkeys(sentence.recording for sentence in sentences)
            }
            for recording, signal in scaled.items():
                check_not_flat(recording.name, [signal.gain])
            self._examples[part] = [self._example(s, scaled[s.recording]) for s in sentences]
        return self._examples[part]

    def _example(self, s: Sentence, whole: Signal) -> Example:
        subjects, rest = self.input_spec.subjects, None
        if s.with_rest:
            rest = whole.crop(s.with_rest[0], s.start), whole.crop(s.stop, s.with_rest[1])
        subject = subjects.index(s.subject) if s.subject in subjects else GENERIC
        lead = max(0, round(s.onset * self.sfreq) - s.start)
        return Example(whole.crop(s.start, s.stop), subject, s.text, s.typed, s.times, lead, rest)

    def batches(self, part: Part) -> TrainingBatches | EvaluationBatches:
        if part != "train":
            return EvaluationBatches(self.examples(part), self.alphabet)
        settings = self.batch_size, run_seed(), self.rest, self.splicing
        return TrainingBatches(self.examples(part), self.alphabet, *settings)


def _draw(segment: Segment) -> float:
    return draw_for(cast(Sentence, segment).text)
