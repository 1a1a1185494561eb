"""Dividing recordings into training, validation and test parts that share no stimulus.

``shine-paper`` ranks subjects and stimuli by a hash, and holds out 15% of each for testing and 15%
for validation. The authors' names for the stimuli are private, so the counts agree with theirs but
the stories differ.
"""

import hashlib
import itertools
import random
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeVar

from neurolingua.neurodata.errors import InputError, check_choice, name_some
from neurolingua.neurodata.io.omissions import leave_out, share
from neurolingua.neurodata.recordings.recording import PARTS, Part, Segment, good_pieces
from neurolingua.neurodata.splitting.leaks import check_signals_apart, find_shared_stimulus
from neurolingua.neurodata.splitting.signal_fingerprints import Fingerprints
from neurolingua.neurodata.splitting.stimuli import group_by_stimulus, without_jingles

HoldOut = Literal["auto", "stimulus", "span", "subject", "both", "shine-paper"]
Parts = dict[Part, list[Segment]]
Unit = TypeVar("Unit")
Piece = TypeVar("Piece", bound=Segment)


@dataclass(frozen=True)
class Split:
    """Three parts of a data set.

    Attributes
    ----------
    train, val, test : list of Segment
        The parts.
    held_out : str
        What the test part holds, in words.
    holds_out_subjects : bool
        Whether the split's purpose is to score subjects who are absent from training.
    holds_out_span : bool
        Whether the test part is a span of stimuli whose other spans are in training.
    shared_stimulus : str or None
        An example of a stimulus in two parts, if that was allowed and occurs.
    left_out : tuple of str
        How much of the data is in no part, and why, in sentences.
    fingerprints : Fingerprints or None
        Fingerprints of the training and validation signal, once a DataModule has set them.

    Examples
    --------
    >>> split = Split(train=[], val=[], test=[], held_out="nothing")  # Splitter.split makes these
    >>> list(split.parts)
    ['train', 'val', 'test']
    """

    train: list[Segment]
    val: list[Segment]
    test: list[Segment]
    held_out: str
    holds_out_subjects: bool = False
    holds_out_span: bool = False
    shared_stimulus: str | None = None
    left_out: tuple[str, ...] = ()
    fingerprints: Fingerprints | None = None

    @property
    def parts(self) -> dict[str, list[Segment]]:
        """The parts by name."""
        return {part: getattr(self, part) for part in PARTS}


@dataclass(frozen=True)
class Splitter:
    """A rule for splitting. It depends on neither the training seed nor the order of the data.

    Attributes
    ----------
    by : {"auto", "stimulus", "span", "subject", "both", "shine-paper"}
        What to hold out. ``"auto"`` follows the recordings' own ``split`` if they have one,
        else holds out stimuli, or a span of time if there are fewer than three stimuli.
        ``"both"`` is ``"auto"`` with subjects held out as well. ``"shine-paper"`` tests
        on a recording if either its subject or its stimulus is held out, so it shares stimuli.
    val_fraction, test_fraction : float
        Shares of the stimuli, subjects or time. With folds, the test share is ``1 / folds``.
    test_subjects : tuple of str
        Subjects to keep out of training and validation, whatever else is held out.
    folds : int or None
        Number of cross-validation folds, whose test parts tile the data.
    allow_shared_stimuli : bool
        Accept a stimulus in two parts, as some published splits have.
    draw : callable or None
        Gives a segment a fixed number from 0 to 1 for its stimulus. ``"auto"`` then tests the
        highest numbers, so a stimulus keeps its part when more data arrives. If that would
        leave a part empty, stimuli are dealt out as usual.
    key : str
        The data set's name in the hashes by which ``"shine-paper"`` ranks.
    marked_as : str
        What to call the test part where the recordings' own ``split`` is followed.

    Examples
    --------
    >>> import numpy as np
    >>> from neurolingua.neurodata import ArraySignal, Recording
    >>> recording = Recording("story", ArraySignal(np.ones((8, 6400))), sfreq=64, subject="01")
    >>> Splitter(by="span").split([recording.whole()]).held_out
    'seconds 85 to 100 of the stimulus'
    """

    by: HoldOut = "auto"
    val_fraction: float = 0.15
    test_fraction: float = 0.15
    test_subjects: tuple[str, ...] = ()
    folds: int | None = None
    allow_shared_stimuli: bool = False
    draw: Callable[[Segment], float] | None = None
    key: str = ""
    marked_as: str = "the recordings marked as test"

    def __post_init__(self) -> None:
        check_choice("split", self.by, HoldOut)
        if self.folds is not None and self.folds < 2:
            raise InputError(f"folds must be at least 2, got {self.folds}.")
        test = 1 / self.folds if self.folds else self.test_fraction
        if not (self.val_fraction > 0 and test > 0 and self.val_fraction + test < 1):
            raise InputError(
                "val_fraction and the test share must be above 0 and sum to less than 1, "
                f"got {self.val_fraction:g} and {test:g}."
            )
        if self.by == "shine-paper" and (self.folds or self.test_subjects):
            raise InputError("The split shine-paper is fixed. Drop folds and test_subjects.")
        if self.folds and self.by == "subject" and self.test_subjects:
            raise InputError("Folds of subjects choose their own test subjects. Drop either.")

    def split(self, segments: Iterable[Segment], fold: int | None = None) -> Split:
        """Split ``segments``, and refuse a result that leaks. ``fold`` counts from 0."""
        segments = list(segments)
        split = self.assign(segments, fold)
        for part, members in split.parts.items():
            if not members:
                raise InputError(
                    f"Holding out {split.held_out} leaves nothing for {part}. "
                    "Add recordings, or change --data.split."
                )
        check_signals_apart(split.parts)
        usable, used = seconds(good_pieces(segments)), seconds(split.train + split.val + split.test)
        if usable - used > 0.05:
            leave_out(
                f"{share(usable - used, seconds(segments), 's')} are in no part, to keep the parts "
                "apart: the edges of a test span, shared jingles, or held-out subjects' other data."
            )
        return replace(split, shared_stimulus=self.check_stimuli(split.parts))

    def check_fold(self, fold: int | None) -> None:
        """Refuse a fold that does not exist."""
        if fold not in (range(self.folds) if self.folds else [None]):
            expected = f"from 0 to {self.folds - 1}" if self.folds else "given only with folds"
            raise InputError(f"fold must be {expected}, got {fold}.")

    def check_stimuli(self, parts: dict[str, list[Segment]]) -> str | None:
        """Refuse a stimulus in two parts or, where that is allowed, describe it."""
        shared = find_shared_stimulus(parts)
        if shared and not self.allow_shared_stimuli:
            raise InputError(
                f"{shared}, which would inflate the score.\nHold out stimuli or a span of time; "
                "only to repeat a published split, pass --data.allow_shared_stimuli."
            )
        return shared

    def assign(self, segments: Iterable[Segment], fold: int | None = None) -> Split:
        """Apply the rule alone: parts may be empty, and nothing is checked for leaks."""
        self.check_fold(fold)
        ordered = sorted(segments, key=lambda s: (s.subject, s.recording.name, s.start))
        ordered = ordered if self.allow_shared_stimuli else without_jingles(ordered)
        subjects = self._subjects(ordered)
        if self.by == "subject":
            others = [subject for subject in subjects if subject not in self.test_subjects]
            part_of = self._deal(others, "subjects", fold, with_test=not self.test_subjects)
            parts, held_out = _collect(ordered, lambda s: part_of.get(s.subject, "test")), ""
        else:
            parts, held_out = self._hold_out_content(ordered, fold)
        train, val, test = (good_pieces(parts[part]) for part in PARTS)
        is_span = not {*parts["test"]} <= {*ordered}  # only spans are cut anew
        split = Split(train, val, test, held_out, holds_out_span=is_span)
        return self.hold_out_subjects(split, ordered, fold)

    def hold_out_subjects(
        self, split: Split, segments: Iterable[Segment], fold: int | None
    ) -> Split:
        """Take the rule's test subjects, among those of ``segments``, out of train and val."""
        subjects, new = self._subjects(segments), {*self.test_subjects}
        if self.by in ("subject", "both") and not new:
            new = {*self.divide(_shuffled(subjects), "subjects", fold)[2]}
        if not new:
            return split
        named = f"subject{'s' * (len(new) > 1)} {name_some(sorted(new))}"
        return replace(
            split,
            train=[segment for segment in split.train if segment.subject not in new],
            val=[segment for segment in split.val if segment.subject not in new],
            held_out=f"{split.held_out}, and {named}" if split.held_out else named,
            holds_out_subjects=True,
        )

    def divide(
        self,
        units: list[Unit],
        noun: str,
        fold: int | None,
        at_least: int = 1,
        with_test: bool = True,
    ) -> tuple[list[Unit], list[Unit], list[Unit]]:
        """Cut ``units`` into contiguous train, val and test parts; val precedes test, circularly.

        Val, and without folds test, get ``at_least`` units. ``noun`` names them in errors.
        """
        n_units = len(units)
        if not with_test:
            first = last = 0
        elif not self.folds or fold is None:
            first, last = n_units - max(at_least, round(self.test_fraction * n_units)), n_units
        elif n_units < self.folds:
            raise InputError(f"{self.folds} folds need as many {noun}; the data has {n_units}.")
        else:
            first, last = fold * n_units // self.folds, (fold + 1) * n_units // self.folds
        rest = units[last:] + units[:first]
        n_train = max(1, len(rest) - max(at_least, round(self.val_fraction * n_units)))
        return rest[:n_train], rest[n_train:], units[first:last]

    def hold_out_validation(
        self, train: Sequence[Piece], assign: Callable[["Splitter", list[Piece]], Split]
    ) -> tuple[list[Segment], list[Segment]]:
        """Divide data that is marked as train into train and val.

        ``assign`` splits it as if it were unmarked, and its test part becomes val.
        """
        rule = Splitter("auto", min(0.1, (1 - self.val_fraction) / 2), self.val_fraction)
        unmarked = {r: replace(r, split=None) for r in {s.recording for s in train}}
        inner = assign(rule, [replace(s, recording=unmarked[s.recording]) for s in train])
        marked = {copy: recording for recording, copy in unmarked.items()}
        return (
            [replace(s, recording=marked[s.recording]) for s in inner.train + inner.val],
            [replace(s, recording=marked[s.recording]) for s in inner.test],
        )

    def _subjects(self, segments: Iterable[Segment]) -> list[str]:
        """Return the subjects in order, which must include ``test_subjects``."""
        subjects = sorted({segment.subject for segment in segments})
        if unknown := sorted({*self.test_subjects} - {*subjects}):
            raise InputError(
                f"test_subjects names {name_some(unknown)}, but the data has {name_some(subjects)}."
            )
        return subjects

    def _hold_out_content(self, segments: list[Segment], fold: int | None) -> tuple[Parts, str]:
        if self.by == "shine-paper":
            return self._by_subject_or_stimulus(segments)
        if self.by in ("auto", "both") and any(s.recording.split for s in segments):
            return self._as_marked(segments), self.marked_as
        if self.by in ("auto", "both") and (draw := self.draw):
            drawn = {segment: draw(segment) for segment in segments}
            parts = _collect(segments, lambda segment: self._part_at(drawn[segment], fold))
            n_test = len({drawn[segment] for segment in parts["test"]})
            if self._fills_all_parts({*drawn.values()}):
                return parts, f"{n_test} of {len({*drawn.values()})} stimuli"
        stimuli = group_by_stimulus(segments)
        n_stimuli = max(stimuli) + 1
        # Talkers who are paired in many ways tie most trials into one group, which fits no part.
        tied = Counter(at for at, s in zip(stimuli, segments, strict=True) if s.competitor)
        is_tied = 2 * max(tied.values(), default=0) > tied.total()
        are_few = n_stimuli < max(3, self.folds or 0) or is_tied
        if self.by == "span" or (self.by != "stimulus" and are_few):
            return self._by_span(segments, stimuli, fold)
        part_of = self._deal(range(n_stimuli), "stimuli", fold)
        stimulus_of = dict(zip(segments, stimuli, strict=True))
        n_test = sum(part == "test" for part in part_of.values())
        parts = _collect(segments, lambda segment: part_of[stimulus_of[segment]])
        return parts, f"{n_test} of {n_stimuli} stimuli"

    def _by_subject_or_stimulus(self, segments: list[Segment]) -> tuple[Parts, str]:
        """Hold out a segment if its subject or its stimulus is; test comes before val."""
        names = {
            "subject": [f"sub-{segment.subject.removeprefix('sub-')}" for segment in segments],
            "stimulus": list(map(str, group_by_stimulus(segments))),
        }
        places, counts = [], []
        for noun, units in names.items():
            hashes = [hashlib.sha256(f"{self.key}:{noun}:{u}".encode()).digest() for u in units]
            ranked = sorted({*hashes})
            n_test, n_val = (
                max(1, round(fraction * len(ranked))) * (len(ranked) >= 4)
                for fraction in (self.test_fraction, self.val_fraction)
            )
            place = {h: (rank < n_test) + (rank < n_test + n_val) for rank, h in enumerate(ranked)}
            places.append([place[digest] for digest in hashes])
            counts.append(f"{n_test} of {len(ranked)}")
        part_of = {s: PARTS[max(both)] for s, *both in zip(segments, *places, strict=True)}
        held_out = "all recordings of {} subjects, and all of {} stimuli".format(*counts)
        return _collect(segments, part_of.__getitem__), held_out

    def _as_marked(self, segments: list[Segment]) -> Parts:
        if self.folds:
            raise InputError("The data sets its own split. For folds, add --data.split stimulus.")
        if unmarked := [str(segment) for segment in segments if not segment.recording.split]:
            raise InputError(f"No split is given for {name_some(unmarked)}. Mark all or none.")
        parts = _collect(segments, lambda segment: segment.recording.split or "train")
        if parts["train"] and not parts["val"]:
            parts["train"], parts["val"] = self.hold_out_validation(parts["train"], Splitter.assign)
        return parts

    def _test_range(self, fold: int | None) -> tuple[float, float]:
        if self.folds and fold is not None:
            return fold / self.folds, (fold + 1) / self.folds
        return 1 - self.test_fraction, 1.0

    def _part_at(self, place: float, fold: int | None) -> Part:
        """Return the part at ``place``, from 0 to 1; val precedes the test range, circularly."""
        first, last = self._test_range(fold)
        if first <= place < last:
            return "test"
        return "val" if (place - first + self.val_fraction) % 1 < self.val_fraction else "train"

    def _fills_all_parts(self, shares: set[float]) -> bool:
        """Return whether each part gets at least two of ``shares``, in every fold."""
        folds: Sequence[int | None] = range(self.folds) if self.folds else [None]
        counts = Counter((fold, self._part_at(place, fold)) for fold in folds for place in shares)
        return all(counts[fold, part] >= 2 for fold in folds for part in PARTS)

    def _by_span(
        self, segments: list[Segment], stimuli: list[int], fold: int | None
    ) -> tuple[Parts, str]:
        """Cut every stimulus at the same fractions of its length."""
        test = self._test_range(fold)
        val_start = (test[0] - self.val_fraction) % 1
        lengths: dict[int, int] = {}
        for segment, stimulus in zip(segments, stimuli, strict=True):
            lengths[stimulus] = max(lengths.get(stimulus, 0), segment.n_times)
        parts: Parts = {part: [] for part in PARTS}
        for segment, stimulus in zip(segments, stimuli, strict=True):
            recording, length = segment.recording, lengths[stimulus]
            cuts = sorted({round(place * length) for place in (0, val_start, *test, 1)})
            for start, stop in itertools.pairwise(cuts):
                part = self._part_at((start + stop) / 2 / length, fold)
                # Filters have mixed some test signal into its neighbours; leave that out.
                # Validation, which only chooses among models, keeps at least half of itself.
                most = {"train": length, "val": (stop - start) // 2, "test": 0}[part]
                gap = min(round(recording.blur * recording.sfreq), most)
                first, last = (round(place * length) for place in test)
                start = max(start, last + gap) if start >= last else start
                stop = min(stop, first - gap if stop <= first else stop, segment.n_times)
                if stop > start:
                    parts[part].append(
                        Segment(recording, segment.start + start, segment.start + stop)
                    )
        if len(lengths) > 1:
            return parts, f"the span from {test[0]:.0%} to {test[1]:.0%} of each stimulus"
        total = lengths[0] / segments[0].recording.sfreq
        return parts, f"seconds {test[0] * total:.4g} to {test[1] * total:.4g} of the stimulus"

    def _deal(
        self, units: Iterable[Unit], noun: str, fold: int | None, with_test: bool = True
    ) -> dict[Unit, Part]:
        """Shuffle ``units``, and give each a part."""
        parts = self.divide(_shuffled(units), noun, fold, with_test=with_test)
        return {unit: part for part, members in zip(PARTS, parts, strict=True) for unit in members}


def seconds(segments: Iterable[Segment]) -> float:
    """Return the total duration."""
    return sum(segment.duration for segment in segments)


def _shuffled(units: Iterable[Unit]) -> list[Unit]:
    draws = random.Random(0)  # only random() is promised to repeat in every Python version
    return sorted(units, key=lambda _: draws.random())


def _collect(segments: Sequence[Segment], part_of: Callable[[Segment], Part]) -> Parts:
    return {part: [segment for segment in segments if part_of(segment) == part] for part in PARTS}
