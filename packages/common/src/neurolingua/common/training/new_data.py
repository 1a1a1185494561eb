"""Finding the test data that is new to a trained model, in its stimuli and in its signal."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from neurolingua.common.storage.known_stimuli import KnownStimuli
from neurolingua.neurodata.errors import InputError, name_some
from neurolingua.neurodata.io.omissions import leave_out, share
from neurolingua.neurodata.recordings.recording import Segment, good_pieces
from neurolingua.neurodata.splitting.splits import Splitter, seconds
from neurolingua.neurodata.splitting.stimuli import are_known, without_jingles

Piece = TypeVar("Piece", bound=Segment)


def new_stimuli(
    segments: list[Segment], known: KnownStimuli, rule: Splitter, fold: int | None
) -> tuple[list[Segment], str]:
    """Return what to test of other data than the run's own, and a phrase that describes it."""
    if any(segment.recording.split for segment in segments):
        marked = [segment for segment in segments if segment.recording.split == "test"]
        return good_pieces(marked), rule.marked_as
    if rule.allow_shared_stimuli:  # then content cannot tell what was held out
        split = rule.assign(segments, fold)
        return split.test, split.held_out
    is_known = are_known(known.segments, segments)
    test = good_pieces(s for s, met in zip(segments, is_known, strict=True) if not met)
    if known.are_spans and (familiar := list(itertools.compress(segments, is_known))):
        spans = replace(rule, by="span", test_subjects=()).assign(familiar, fold).test
        test += [
            s for s, met in zip(spans, are_known(known.segments, spans), strict=True) if not met
        ]
    n_tested, n_all = (len({s.recording for s in part}) for part in (test, segments))
    if test and (lost := seconds(good_pieces(segments)) - seconds(test)) > 0.05:
        leave_out(f"{share(lost, seconds(segments), 's')} have stimuli that the run has met.")
    return test, f"the stimuli new to the model, in {n_tested} of {n_all} recordings"


def without_known_signal(test: Sequence[Piece], known: KnownStimuli) -> list[Piece]:
    """Leave out the signal that the model has met, and any trial or sentence that has some."""
    copies = dict(known.signal.find(test)) if known.signal else {}
    kept = []
    for s in test:
        if s not in copies:
            kept.append(s)
        elif type(s) is Segment:
            edges = s.start + np.flatnonzero(np.diff(np.r_[False, copies[s] < 0, False]))
            blur = s.recording.blur * s.recording.sfreq  # filters mix a shorter gap's sides
            kept += [
                replace(s, start=a, stop=b)
                for a, b in edges.reshape(-1, 2).tolist()
                if b - a > blur or a == s.start or b == s.stop
            ]
    if copies:
        names = name_some([*dict.fromkeys(s.recording.name for s in copies)], limit=3)
        if not kept:
            raise InputError(
                f"The run was trained or validated on the very samples of {names}, so "
                "nothing is left to score.\nTest on other recordings."
            )
        lost = share(seconds(test) - seconds(kept), seconds(test), "s of test data")
        leave_out(f"{lost} are signal that the run has met before: {names}.")
    return kept


def without_known_jingles(
    test: list[Segment], known: Sequence[Segment], rule: Splitter
) -> list[Segment]:
    """Leave out short sounds that recur in the ``known`` stimuli."""
    if not known or rule.allow_shared_stimuli:
        return test
    kept = without_jingles(test, known)
    if lost := seconds(test) - seconds(kept):
        leave_out(f"{share(lost, seconds(test), 's of test data')} are a jingle of training.")
    return kept
