"""Scoring predicted signal: encoding r, passage accuracy, and what meaning adds.

The null shifts each frequency of the prediction by a random time, alike for all listeners. Ridge
has the same features, one penalty per voxel, and borrows nothing from other subjects.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import normalize

from neurolingua.benji.data.layouts import Layout
from neurolingua.benji.stories import borrowing
from neurolingua.benji.stories.datamodule import StoryDataModule
from neurolingua.benji.stories.model import Listener, StoryModel, read_rows, row_times
from neurolingua.common.evaluation.evidence import Evidence, Null, Scores, weigh
from neurolingua.common.evaluation.findings import Findings
from neurolingua.common.statistics import N_DRAWS, Doubles
from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.io.console import track
from neurolingua.neurodata.recordings.recording import Recording, Segment
from neurolingua.neurodata.recordings.windows import grouped

PASSAGE_SECONDS = 20.0
ENCODING, PASSAGES, MEANING = "test/encoding_r", "test/passage_accuracy", "test/meaning_gain"

_SCORES = {  # each one's label, and what its null keeps
    ENCODING: ("Encoding r", "the slow rhythms of signal and story, without their timing"),
    PASSAGES: ("Passage accuracy", "the likeness of any two passages"),
    MEANING: ("r that meaning adds to rate and sound", "word rate and sound"),
}
_N_STRETCHES = 8  # of a recording, which intervals resample if subjects are few
_N_PHASES = 512  # frequencies that far apart share a draw
_MIN_ROWS = 8
_MAX_KEPT = 2**27  # values of the measured signal, and of the predicted


@dataclass(frozen=True)
class Tested:
    """The test span of one recording.

    Attributes
    ----------
    stimulus : int
        The story's number.
    measured, predicted : array, shape (n_rows, n_kept)
        Centred, and in units of the deviation in training. Bad rows are measured as 0.
    maps : DataFrame
        A row per channel, with ``encoding_r``, ``meaning_gain`` and ``noise_ceiling``.
    scores : dict of str to tuple of array
        The model's, ridge's, the null's draws, and what it expects of both. Each has one row for
        the span or, of passage accuracy, one per passage.
    """

    span: Segment
    layout: Layout
    stimulus: int
    measured: Any
    predicted: Any
    maps: pd.DataFrame
    scores: dict[str, tuple[Doubles, ...]]
    extras: dict[str, float]


@dataclass(frozen=True)
class Predictions:
    """One model's test spans, with what validation chose: blocks of vectors, and mixings.

    All channels are scored, but the spans keep the signal of only one in ``step``.
    """

    tested: list[Tested]
    step: int
    blocks: list[tuple[str, int | None]]
    mixings: list[tuple[float, ...]]
    simulated: bool


def evaluate(model: StoryModel, ridges: Mapping[str, Tensor], data: StoryDataModule) -> Predictions:
    """Predict and score the test part of each recording."""
    recordings = [*dict.fromkeys(piece.recording for piece in data.split.test)]
    n_values = sum(len(row_times(piece)) * piece.signal.n_chans for piece in data.split.test)
    step, every = 1 + n_values // _MAX_KEPT, track(recordings, "Testing")
    tested = [one for recording in every if (one := _test(model, ridges, data, recording, step))]
    if not tested:
        raise InputError(f"No test recording of {data.source} has {_MIN_ROWS} samples that vary.")
    tested = [_with_ceiling(one, tested, model, data) for one in tested]
    mixings = [listener.mixing for listener in model.listeners.values()]
    return Predictions(tested, step, model.blocks(), mixings, data.simulated)


def _test_span(recording: Recording, data: StoryDataModule) -> tuple[Segment, Tensor]:
    """Return the span from a recording's first test piece to its last, and which rows are good."""
    pieces = [piece for piece in data.split.test if piece.recording is recording]
    span = Segment(recording, min(p.start for p in pieces), max(p.stop for p in pieces))
    at = row_times(span) * recording.sfreq + 1e-6
    return span, torch.tensor(np.any([(p.start <= at) & (at < p.stop) for p in pieces], axis=0))


def _centred(rows: Tensor, is_good: Tensor) -> Tensor:
    return (rows - rows[is_good].mean(dim=0)).mul_(is_good[:, None])


def _test(
    model: StoryModel, ridges: Mapping[str, Tensor], data: StoryDataModule, of: Recording, step: int
) -> Tested | None:
    (span, is_good), listener = _test_span(of, data), model.listeners[of.subject]
    if is_good.sum() < _MIN_ROWS:
        return None
    story, times, centred = data.stories[of], row_times(span), partial(_centred, is_good=is_good)
    measured = centred(read_rows(span) / listener.scale)
    if not (varies := measured.any(dim=0)).any():
        return None
    design = model.features.design(story, data.vectors_of(story), times)
    all_weights = listener.weights, ridges[span.subject], listener.plain
    predictions = [listener.predict(design, weights) for weights in all_weights]
    wanted, full, ridge, plain = (normalize(centred(x), dim=0) for x in (measured, *predictions))
    share = varies / varies.sum()
    # All hearings of a story get the same draws, since its listeners are not independent.
    seed = [data.fold or 0, data.stimuli[of]]

    def by_stretch(predicted: Tensor) -> Doubles:
        parts = ((wanted * predicted) @ share).tensor_split(_N_STRETCHES)
        return _N_STRETCHES * np.array([[float(part.sum()) for part in parts]])

    def without_plain(rows: Tensor) -> Tensor:
        return rows.addcmul(plain, (plain * rows).sum(dim=0), value=-1)

    r, r_ridge, r_plain = map(by_stretch, (full, ridge, plain))
    # What a model would add if only the part of it that rate and sound predict were in time.
    idle, ridge_idle = (
        (by_stretch(x - without_plain(x)) - r_plain).mean(axis=1) for x in (full, ridge)
    )
    shifted = _shifted(without_plain(wanted), without_plain(full), share, seed)
    scores: dict[str, tuple[Doubles, ...]] = {
        ENCODING: (r, r_ridge, _shifted(wanted, full, share, seed), np.zeros(1), np.zeros(1)),
        MEANING: (r - r_plain, r_ridge - r_plain, idle + shifted, idle, ridge_idle),
    }
    extras = {f"{ENCODING}/rate_and_sound": float(r_plain.mean())}
    if len(times) // (length := round(PASSAGE_SECONDS / (times[1] - times[0]))) > 1:
        own, of_ridge, of_plain = (_beaten(listener, measured, x, length) for x in predictions)
        rng, passages = np.random.default_rng(seed), np.arange(len(own))
        draws = own[passages[:, None], rng.random((len(own), N_DRAWS)).argsort(axis=0)]
        scores[PASSAGES] = own.diagonal(), of_ridge.diagonal(), draws, *np.full((2, len(own)), 0.5)
        extras[f"{PASSAGES}/rate_and_sound"] = float(of_plain.diagonal().mean())
    by_channel = [(wanted * x).sum(dim=0).where(varies, torch.nan) for x in (full, full - plain)]
    maps = pd.DataFrame(torch.stack(by_channel, 1).numpy(), columns=["encoding_r", "meaning_gain"])
    shown, predicted = (centred(x[:, ::step]).half().numpy() for x in (measured, predictions[0]))
    return Tested(span, listener.layout, seed[1], shown, predicted, maps, scores, extras)


def _shifted(wanted: Tensor, predicted: Tensor, share: Tensor, seed: Sequence[int]) -> Doubles:
    """Return ``(1, N_DRAWS)`` mean products, with each frequency shifted by a random time.

    Shifts of the whole would give a short span too few independent draws.
    """
    spectra = (torch.fft.rfft(x, dim=0, norm="ortho")[1:] for x in (wanted, predicted))
    cross = (next(spectra) * next(spectra).conj() * share).sum(dim=1).numpy()
    phases = np.exp(2j * np.pi * np.random.default_rng(seed).random((_N_PHASES, N_DRAWS)))
    folded = np.pad(cross, (0, -len(cross) % _N_PHASES)).reshape(-1, _N_PHASES).sum(axis=0)
    draws: Doubles = 2 * (folded[None] @ phases).real
    return draws


def _beaten(listener: Listener, measured: Tensor, predicted: Tensor, length: int) -> Doubles:
    """Return, by measured and predicted passage, the share of the others that match it worse."""
    n_passages = len(measured) // length
    wanted, offered = (
        normalize(listener.whiten(x - x.mean(dim=0))[: n_passages * length].reshape(n_passages, -1))
        for x in (measured, predicted)
    )
    ranks = pd.DataFrame((wanted @ offered.T).numpy()).rank(axis=1).to_numpy(float)  # ties share
    return (ranks - 1) / (n_passages - 1)


def _with_ceiling(
    one: Tested, tested: Sequence[Tested], model: StoryModel, data: StoryDataModule
) -> Tested:
    """Add the r of a perfect model: the root of the correlation between two hearings.

    They are the subject's repeats or else, where validation found them alike, other listeners'.
    """

    def rows(own: Tested) -> borrowing.Rows:
        return [(data.stories[own.span.recording], row_times(own.span))]

    def unit(own: Tested) -> Tensor:
        span, is_good = _test_span(own.span.recording, data)
        scaled = read_rows(span) / model.listeners[span.subject].scale
        return normalize(_centred(scaled, is_good), dim=0)

    others = [other for other in tested if other is not one and other.stimulus == one.stimulus]
    repeats = [other for other in others if other.span.subject == one.span.subject]
    is_alike = model.listeners[one.span.subject].mixing[1] > 0
    alike = [o for o in others if is_alike and borrowing.correspond(one.layout, o.layout)]
    if not (others := repeats or alike):
        return replace(one, maps=one.maps.assign(agreement=np.nan))
    aligned = ((borrowing.alignment(rows(one), rows(other)), unit(other)) for other in others)
    mean = borrowing.average(torch.zeros_like(own := unit(one)), aligned)
    return replace(one, maps=one.maps.assign(agreement=(own * mean).sum(dim=0).numpy()))


def maps_by_subject(folds: Sequence[Predictions]) -> dict[str, tuple[Layout, pd.DataFrame]]:
    """Return each subject's scores by channel, averaged over their test spans."""
    maps, tested = {}, (one for fold in folds for one in fold.tested)
    for subject, own in grouped(tested, lambda one: one.span.subject).items():
        table = pd.concat([one.maps for one in own]).groupby(level=0).mean()
        ceiling = table.pop("agreement").clip(lower=0).pow(0.5).where(table["encoding_r"].notna())
        maps[subject] = own[0].layout, table.assign(noise_ceiling=ceiling)
    return maps


def assess(folds: Mapping[int, Predictions]) -> Findings:
    """Weigh the scores of all folds together."""
    tested = [(fold, one) for fold, own in folds.items() for one in own.tested]
    evidence = [_weigh(key, tested) for key in _SCORES if any(key in t.scores for _, t in tested)]
    spans = pd.DataFrame([one.extras | {"subject": one.span.subject} for _, one in tested])
    extras = spans.groupby("subject").mean().mean().to_dict()
    maps = maps_by_subject([*folds.values()]).values()
    if len(ceilings := pd.Series([own["noise_ceiling"].mean() for _, own in maps]).dropna()):
        extras["test/noise_ceiling"] = ceilings.mean()
    has_meaning = evidence[-1].is_significant and evidence[-1].score.value > 0
    shortfall = "Word rate and sound predict the signal, but meaning adds no more than by chance."
    return Findings(
        evidence,
        {str(key): float(value) for key, value in extras.items()},
        ridge_method="The baseline was ridge regression on the same features, fitted to each "
        "subject alone, with one cross-validated penalty for all features of a channel.",
        null_method="Chance was estimated by shifting each frequency of the predicted signal by a "
        "random time, the same for all listeners of a story; for meaning, only the part that word "
        "rate and sound do not predict was shifted; and passages were exchanged at random.",
        simulated=any(own.simulated for own in folds.values()),
        not_ruled_out=[
            "properties that word vectors carry besides meaning, such as grammar and frequency",
            "movement and breathing that follow the story, unless they were given as confounds",
        ],
        shortfall=shortfall if evidence[0].is_significant and not has_meaning else None,
    )


def _weigh(key: str, tested: Sequence[tuple[int, Tested]]) -> Evidence:
    rows, parts = [], [one.scores[key] for _, one in tested if key in one.scores]
    for fold, one in ((fold, one) for fold, one in tested if key in one.scores):
        span, n_items = one.span, len(one.scores[key][0])
        length = PASSAGE_SECONDS if key == PASSAGES else span.duration
        starts = span.start / span.recording.sfreq + length * np.arange(n_items)
        rows += [
            {"subject": span.subject, "condition": span.recording.condition, "fold": fold}
            | {"recording": span.recording.name, "item": f"{start:.5g} to {start + length:.5g} s"}
            | {"seconds": length, "is_new": False, "is_headline": True}
            | {"place": f"{fold} {one.stimulus} {number}"}
            for number, start in enumerate(starts)
        ]
    items, (label, nuisance) = pd.DataFrame(rows), _SCORES[key]
    model, ridge, *null = map(np.concatenate, zip(*parts, strict=True))
    places = pd.factorize(items["place"])[0][:, None] * _N_STRETCHES
    units = {"stretches of the test stories": places + np.arange(model.size // len(model))}
    return weigh(Scores(key, label, model, ridge, [Null(nuisance, *null)]), items, units)
