"""Dividing trials so that no stimulus lies in two parts."""

import bisect
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from neurolingua.benji.data.overlap import kept_apart
from neurolingua.benji.data.trials import Item, Trial, Trials, by_key, word_events
from neurolingua.neurodata.errors import InputError, name_some
from neurolingua.neurodata.recordings.recording import PARTS, Segment
from neurolingua.neurodata.recordings.signals import Floats
from neurolingua.neurodata.splitting.splits import Split, Splitter
from neurolingua.neurodata.splitting.stimuli import group_by_stimulus

_CLEARLY = 4  # standard errors by which neighbours must be more alike than any two words


@dataclass(frozen=True)
class TrialSplitter:
    """A rule for splitting trials, which treats each subject's data as its design requires.

    Attributes
    ----------
    splitter : Splitter
        The rule for recordings and subjects.
    fold : int or None
    rows : mapping of str to int
        The words' places in their vector file, in whose order they are dealt out.
    by_word : bool
        Hold out words even where they repeat.
    unseen_words, max_words
        As in `BenjiDataModule`.
    vectors : callable or None
        Gives words' vectors. If related words were presented together, and ``by_word`` is off,
        the words of a contiguous stretch of time are then held out.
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
        by_time = (
            not self.by_word and self.vectors and _neighbours_are_related(trials, self.vectors)
        )
        if by_time:
            in_order = _in_order_of_time(families, trials)
            _, val, test = rule.divide(in_order, "words", self.fold, at_least=2)
        else:
            test = (
                families[self.fold :: rule.folds]
                if rule.folds
                else _spread(families, rule.test_fraction)
            )
            rest = [family for family in families if family not in test]
            val = _spread(rest, rule.val_fraction * len(families) / len(rest))
        part_of = {word: "val" for family in val for word in family}
        part_of |= {word: "test" for family in test for word in family}
        parts: list[list[Segment]] = [
            [trial for trial in trials if part_of.get(trial.word, "train") == part]
            for part in PARTS
        ]
        held_out = f"{sum(map(len, test))} of {sum(map(len, families))} words"
        if by_time:
            held_out += ", all from one stretch of time, as related words were presented together"
        return Split(parts[0], parts[1], parts[2], held_out)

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


def _in_order_of_time(
    families: Sequence[tuple[str, ...]], trials: Sequence[Trial]
) -> list[tuple[str, ...]]:
    """Sort groups of words by how far into a subject's trials they come, on average."""
    places = defaultdict(list)
    for own in by_key(trials).values():
        for place, trial in enumerate(own):
            places[trial.word].append(place / len(own))
    return sorted(families, key=lambda family: np.mean(places[family[0]]))


def trials_in(segments: Iterable[Segment], trials: Sequence[Trial]) -> list[Trial]:
    """Return the trials whose word begins in one of ``segments``, or that are one themselves."""
    of_recording = defaultdict(list)
    for trial in trials:
        of_recording[trial.recording].append(trial)
    found = []
    for segment in segments:
        if isinstance(segment, Trial):
            found.append(segment)
            continue
        own, sfreq = of_recording[segment.recording], segment.recording.sfreq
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


def _word_families(trials: Sequence[Trial], rows: Mapping[str, int]) -> list[tuple[str, ...]]:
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
    families = defaultdict(list)
    for word in words:
        families[linked[word]].append(word)
    return [tuple(family) for family in families.values()]


def _commonest(parts: Trials, n_words: int, exempt: Collection[Segment]) -> Trials:
    """Keep each modality's commonest training words, and the trials that are ``exempt``."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for trial in parts["train"]:
        counts[trial.layout.name][trial.word] += 1
    kept = {(name, word) for name, own in counts.items() for word, _ in own.most_common(n_words)}
    return {
        part: [t for t in trials if (t.layout.name, t.word) in kept or t in exempt]
        for part, trials in parts.items()
    }
