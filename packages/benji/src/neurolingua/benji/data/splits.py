"""Dividing trials so that no stimulus lies in two parts.

Words that share a sentence or an event group stay together. If related words were presented
together, or gaps around scattered words would cost too much data, a stretch of time is held out.
"""

import bisect
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from neurolingua.benji.data.overlap import kept_apart
from neurolingua.benji.data.trials import Trial, Trials, by_key, word_events, words_by_layout
from neurolingua.neurodata.errors import InputError, name_some
from neurolingua.neurodata.recordings.recording import PARTS, Segment
from neurolingua.neurodata.recordings.signals import Floats
from neurolingua.neurodata.recordings.windows import Item, grouped
from neurolingua.neurodata.splitting.splits import Split, Splitter
from neurolingua.neurodata.splitting.stimuli import group_by_stimulus

Families = list[tuple[str, ...]]  # groups of words that must stay in one part

_CLEARLY = 4  # standard errors by which neighbours must be more alike than any two words


@dataclass(frozen=True)
class TrialSplitter:
    """Splits trials by marks, words, runs or time, chosen for each subject and modality.

    Attributes
    ----------
    splitter : Splitter
        The rule for recordings and subjects.
    rows : mapping of str to int
        The words' places in their vector file, in whose order they are dealt out.
    by_word : bool
        Hold out words even where they repeat.
    unseen_words, max_words
        As in `BenjiDataModule`.
    vectors : callable or None
        Gives words' vectors. With it, and ``by_word`` off, the words of one stretch of time are
        held out if related words were presented together, or scattered ones cost too many trials.
    """

    splitter: Splitter
    fold: int | None
    rows: Mapping[str, int]
    by_word: bool = False
    unseen_words: float = 0.0
    max_words: int | None = None
    vectors: Callable[[list[str]], Floats] | None = None

    def split(self, trials: Sequence[Trial]) -> tuple[Split, Trials]:
        """Return the parts as segments, by which stimuli are compared, and as trials."""
        if self.splitter.by == "subject":
            split = self.splitter.assign(whole_recordings(trials), self.fold)
        else:
            split = self.splitter.hold_out_subjects(self._by_content(trials), trials, self.fold)
        parts = kept_apart({part: trials_in(getattr(split, part), trials) for part in PARTS})
        if self.max_words:  # trials that were dealt out by word are segments themselves, and stay
            parts = _commonest(parts, self.max_words, {*split.train, *split.val, *split.test})
        if self.unseen_words:
            words = sorted({trial.word for trial in parts["train"]}, key=self.rows.__getitem__)
            unseen = {*_spread(words, self.unseen_words)}
            for part in ("train", "val"):
                parts[part] = [trial for trial in parts[part] if trial.word not in unseen]
            held_out = f"{split.held_out}, and {len(unseen)} of {len(words)} words"
            split = replace(split, held_out=held_out)
        return split, parts

    def _by_content(self, trials: Sequence[Trial]) -> Split:
        marked, unique, repeated = list[Trial](), list[Trial](), list[Trial]()
        is_auto = self.splitter.by in ("auto", "both") and not self.by_word
        for own in by_key(trials).values():
            n_once = sum(count == 1 for count in Counter(t.word for t in own).values())
            if is_auto and any(trial.recording.split for trial in own):
                marked += own
            elif self.by_word or (is_auto and 2 * n_once > len(own)):
                unique += own
            else:
                repeated += own
        splits = [self._as_marked(marked)] if marked else []
        if unique and (by_word := self._hold_out_words(unique)):
            splits.append(by_word)
        else:
            repeated += unique
        return _joined(splits + self._hold_out_recordings(repeated))

    def _as_marked(self, trials: Sequence[Trial]) -> Split:
        """Follow the data's own split. Without validation data, split its training data again."""
        rule, wholes = replace(self.splitter, by="auto", test_subjects=()), whole_recordings(trials)
        marks = {whole.recording.split for whole in wholes}
        if "val" in marks or "train" not in marks or None in marks or rule.folds:
            return rule.assign(wholes, self.fold)

        def assign(inner: Splitter, unmarked: list[Trial]) -> Split:
            inner = replace(inner, allow_shared_stimuli=rule.allow_shared_stimuli)
            return replace(self, splitter=inner)._by_content(unmarked)

        marked = [trial for trial in trials if trial.recording.split == "train"]
        train, val = rule.hold_out_validation(marked, assign)
        test = [whole for whole in wholes if whole.recording.split == "test"]
        return Split(train, val, test, "the recordings marked as test")

    def _hold_out_words(self, trials: Sequence[Trial]) -> Split | None:
        """Deal out words in turn, keeping together those that share a sentence or a group."""
        rule, families = self.splitter, _word_families(trials, self.rows)
        n_turns = rule.folds or round(1 / rule.test_fraction)
        if len(families) < max(6, 2 * n_turns):
            if not self.by_word:
                return None
            raise InputError(
                f"The data has {len(families)} words or groups of words that share no sentence "
                "or story: too few to hold out. Use --data.split auto, with --data.unseen_words."
            )
        deal, cause = partial(self._in_turn, families), ""
        if self.vectors and not self.by_word:
            by_time = partial(self._by_time, _in_order_of_time(families, trials))
            if _neighbours_are_related(trials, self.vectors):
                deal, cause = by_time, "related words were presented together"
            elif (loss := self._loss(deal, trials)) > 0.5 and self._loss(by_time, trials) < loss:
                deal, cause = by_time, "scattered words would share signal with too many others"
        val, test = deal(self.fold)
        held_out = f"{sum(map(len, test))} of {sum(map(len, families))} words"
        if cause:
            held_out += f", all from one stretch of time, as {cause}"
        parts = _by_family(trials, val, test)
        return Split([*parts["train"]], [*parts["val"]], [*parts["test"]], held_out)

    def _in_turn(self, families: Families, fold: int | None) -> tuple[Families, Families]:
        """Return evenly spaced families for validation and for testing."""
        rule = self.splitter
        test = families[fold :: rule.folds] if rule.folds else _spread(families, rule.test_fraction)
        tested = {*test}
        rest = [family for family in families if family not in tested]
        return _spread(rest, rule.val_fraction * len(families) / len(rest)), test

    def _by_time(self, families: Families, fold: int | None) -> tuple[Families, Families]:
        """Return consecutive families for validation and for testing."""
        return self.splitter.divide(families, "words", fold, at_least=2)[1:]

    def _loss(
        self, deal: Callable[[int | None], tuple[Families, Families]], trials: Sequence[Trial]
    ) -> float:
        """Return the share of training that adjoins held-out trials; 1 if validation is unusable.

        It is that of the worst fold, so that all folds choose the same rule.
        """
        losses, names = [], {trial.layout.name for trial in trials}
        for fold in range(self.splitter.folds or 1):
            kept = kept_apart(parts := _by_family(trials, *deal(fold)))
            validated = words_by_layout(kept["val"])
            if any(len(validated[name]) < 2 for name in names):
                return 1.0
            losses.append(1 - len(kept["train"]) / max(1, len(parts["train"])))
        return max(losses)

    def _hold_out_recordings(self, trials: Sequence[Trial]) -> list[Split]:
        """Deal out shared stimuli to all subjects alike, and each subject's own runs apart."""
        if not trials:
            return []
        key_of = {trial.recording: trial.key for trial in trials}
        wholes = whole_recordings(trials)
        stimuli = group_by_stimulus(wholes)
        audience = defaultdict(set)
        for whole, stimulus in zip(wholes, stimuli, strict=True):
            audience[stimulus].add(key_of[whole.recording])
        pools: dict[object, dict[Segment, int]] = defaultdict(dict)
        for whole, stimulus in zip(wholes, stimuli, strict=True):
            owner = key_of[whole.recording] if len(audience[stimulus]) == 1 else None
            pools[owner][whole] = stimulus
        by = self.splitter.by if self.splitter.by in ("stimulus", "span") else "auto"
        rule = replace(self.splitter, by=by, test_subjects=())
        splits = []
        for pool in pools.values():
            has_few = len({*pool.values()}) < 3 and by != "span"
            pieces = [piece for whole in pool for piece in _sentences(whole)] if has_few else pool
            split = rule.assign(pieces, self.fold)
            splits.append(replace(split, held_out=split.held_out.replace("stimuli", "runs")))
        return splits


def _by_family(trials: Sequence[Trial], val: Families, test: Families) -> Trials:
    part_of = {word: "val" for family in val for word in family}
    part_of |= {word: "test" for family in test for word in family}
    return {part: [t for t in trials if part_of.get(t.word, "train") == part] for part in PARTS}


def _spread(items: Sequence[Item], share: float) -> list[Item]:
    """Return a share of ``items``, at least two, evenly spaced."""
    n_chosen = min(len(items), max(2, round(share * len(items))))
    return [items[(2 * i + 1) * len(items) // (2 * n_chosen)] for i in range(n_chosen)]


def _neighbours_are_related(
    trials: Sequence[Trial], look_up: Callable[[list[str]], Floats]
) -> bool:
    """Return whether successive words are clearly more alike than any two."""
    words, rows = np.unique([trial.word for trial in trials], return_inverse=True)
    vectors = (vectors := look_up(words.tolist())) - vectors.mean(axis=0)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)
    first, second = np.unique(np.sort([rows[:-1], rows[1:]], axis=0), axis=1)
    cosines = np.einsum("ij,ij->i", vectors[first], vectors[second])[first != second]
    return bool(cosines.sum() > _CLEARLY * np.sqrt(np.square(cosines).sum()))


def _in_order_of_time(families: Families, trials: Sequence[Trial]) -> Families:
    """Sort groups of words by how far into a subject's trials they come, on average."""
    places = defaultdict(list)
    for own in by_key(trials).values():
        for place, trial in enumerate(own):
            places[trial.word].append(place / len(own))
    return sorted(families, key=lambda family: np.mean(places[family[0]]))


def trials_in(segments: Iterable[Segment], trials: Sequence[Trial]) -> list[Trial]:
    """Return the trials whose word begins in one of ``segments``, or that are one themselves."""
    of_recording = grouped(trials, lambda trial: trial.recording)
    found = []
    for segment in segments:
        if isinstance(segment, Trial):
            found.append(segment)
            continue
        own, sfreq = of_recording.get(segment.recording, []), segment.recording.sfreq
        first, last = (
            bisect.bisect_left(own, edge / sfreq, key=lambda trial: trial.onset)
            for edge in (segment.start, segment.stop)
        )
        found += own[first:last]
    return sorted(found, key=lambda trial: (trial.key, trial.recording.name, trial.number))


def whole_recordings(trials: Iterable[Trial]) -> list[Segment]:
    """Return each recording that ``trials`` come from, as one segment."""
    return [recording.whole() for recording in dict.fromkeys(t.recording for t in trials)]


def _sentences(whole: Segment) -> list[Segment]:
    """Cut a recording where its sentences begin."""
    recording, events = whole.recording, whole.recording.events
    starts = (events["onset"][events["kind"] == "sentence"] * recording.sfreq).astype(int)
    cuts = sorted({0, *starts[1:], whole.stop})
    return [Segment(recording, start, stop) for start, stop in itertools.pairwise(cuts)]


def _joined(splits: Sequence[Split]) -> Split:
    train, val, test = ([s for split in splits for s in split.parts[part]] for part in PARTS)
    held_out = name_some([*dict.fromkeys(split.held_out for split in splits)], limit=3)
    return Split(train, val, test, held_out, holds_out_span=any(s.holds_out_span for s in splits))


def _word_families(trials: Sequence[Trial], rows: Mapping[str, int]) -> Families:
    """Group the words that sentences or event groups link, in the order of their vectors."""
    from scipy.cluster.hierarchy import DisjointSet

    words = sorted({trial.word for trial in trials}, key=rows.__getitem__)
    linked, first_in = DisjointSet(words), dict[str, str]()
    for recording, own in itertools.groupby(trials, lambda trial: trial.recording):
        events = recording.events
        groups = word_events(recording).get("group")
        sentences = events[events["kind"] == "sentence"]
        starts, texts = sentences["onset"].tolist(), ["", *sentences["text"].str.casefold()]
        for trial in own:
            group = "" if groups is None else groups.iloc[trial.number]
            for context in filter(None, (group, texts[bisect.bisect(starts, trial.onset)])):
                linked.merge(trial.word, first_in.setdefault(context, trial.word))
    return [tuple(family) for family in grouped(words, lambda word: linked[word]).values()]


def _commonest(parts: Trials, n_words: int, exempt: Collection[Segment]) -> Trials:
    """Keep each modality's commonest training words, and the trials that are ``exempt``."""
    by_layout = grouped(parts["train"], lambda trial: trial.layout.name)
    counts = {name: Counter(trial.word for trial in own) for name, own in by_layout.items()}
    kept = {(name, word) for name, own in counts.items() for word, _ in own.most_common(n_words)}
    return {
        part: [t for t in trials if (t.layout.name, t.word) in kept or t in exempt]
        for part, trials in parts.items()
    }
