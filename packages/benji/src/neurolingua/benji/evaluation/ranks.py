"""Ranking words and generated responses for the test trials, by the model and by ridge."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import cast

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from neurolingua.benji.data.layouts import FMRI
from neurolingua.benji.data.subject_transform import SubjectTransform
from neurolingua.benji.data.trials import ANYONE, Key, Trial, by_key, transformed, words_by_layout
from neurolingua.benji.decoding.decoder import Decoder
from neurolingua.benji.decoding.experts import NETWORK, ByExpert, Ensemble
from neurolingua.benji.decoding.model import Model
from neurolingua.benji.decoding.ranking import best_words, ranks_of, standardised
from neurolingua.benji.evaluation.baseline import RidgeWeights
from neurolingua.benji.evaluation.nuisances import identify
from neurolingua.benji.evaluation.nulls import MAX_SLOTS, Strata
from neurolingua.benji.evaluation.predictions import Evoked, Predictions, Ranked
from neurolingua.benji.evaluation.timecourse import TimeCourse
from neurolingua.benji.training.datamodule import BenjiDataModule
from neurolingua.common.evaluation.evidence import in_headline
from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.recordings.signals import Floats
from neurolingua.neurodata.recordings.windows import Indices, evenly_spaced, grouped

Ranks = tuple[pd.DataFrame, Indices]  # the table and the rivals of a `Ranked`

MAX_GENERATED = 500  # trials of a subject against which generated responses are scored


def evaluate(
    model: Model,
    ridges: Mapping[Key, RidgeWeights],
    embedded: Mapping[Trial, ByExpert],
    data: BenjiDataModule,
    earlier: pd.DataFrame | None = None,
) -> Predictions:
    """Rank the candidates of every test trial, and compare it with generated responses."""
    groups = list(_groups(model, ridges, data.trials["test"], data.split.holds_out_subjects))
    if not any(group.is_headline for group in groups):
        raise InputError("The test data has too few words to rank. Hold out more.")
    generating = [g.thinned() for g in groups if model.generation_weights[g.key]]
    generating = [group for group in generating if len({t.word for t in group.trials}) > 1]
    known = {(name, word) for name, words in model.words.items() for word in words}

    @cache
    def arrange(trials: tuple[Trial, ...]) -> Strata:
        design = cast(list[Trial], data.design)
        return Strata.of(trials, design, data.learnt, known, model.vectors, earlier)

    def rank(groups: list[_Group], method: Callable[[_Group, Strata], Ranks]) -> Ranked:
        strata = arrange(tuple(trial for group in groups for trial in group.trials))
        tables, rivals = zip(*(method(group, strata) for group in groups), strict=True)
        return Ranked(pd.concat(tables, ignore_index=True), np.hstack(rivals), strata.strata)

    headline = [group for group in generating if group.is_headline]
    by_layout = grouped(headline, lambda group: group.key.layout)
    sensors = [t for g in groups if g.is_headline for t in g.trials if not t.layout.is_fmri]
    courses = {
        name: TimeCourse.of(model, data.learnt, own)
        for name, own in grouped(sensors, lambda trial: trial.layout.name).items()
    }
    sources = [
        (source.encoder or f"File of {source.n_dims} dimensions", block.layer, block.weight)
        for source, block in zip(model.lexicon.sources, model.mixture.blocks, strict=True)
    ]
    return Predictions(
        rank(groups, partial(_Group.decoded, embedded=embedded)),
        rank(generating, _Group.generated) if generating else None,
        pd.DataFrame([row for group in headline for row in group.regions()]),
        _weights(model),
        {name: _evoked(own) for name, own in by_layout.items() if name != FMRI},
        data.simulated,
        {name: course for name, course in courses.items() if course},
        pd.DataFrame(sources, columns=["Source", "Layer", "Weight"], dtype=object),
    )


@dataclass(frozen=True)
class _Group:
    """One subject's test trials in one modality, whose words are all new or all known.

    They are ranked among ``candidates``, and once more among ``all_words``, new and known.
    ``ridge`` is their baseline, with the transform that it was fitted through.
    """

    model: Model
    ridge: tuple[SubjectTransform, RidgeWeights]
    trials: list[Trial]
    candidates: list[str]
    all_words: list[str]
    is_new_word: bool
    is_headline: bool

    @property
    def key(self) -> Key:
        return self.model.known(self.trials[0].key)

    @cached_property
    def ensemble(self) -> Ensemble:
        return self.model.ensemble(self.key)

    @property
    def transform(self) -> SubjectTransform:
        return self.model.transforms[self.key]

    def thinned(self) -> "_Group":
        """Keep at most `MAX_GENERATED` trials, with only their words as candidates."""
        trials = evenly_spaced(self.trials, MAX_GENERATED, endpoint=True)
        words = sorted({trial.word for trial in trials})
        return replace(self, trials=trials, candidates=words)

    @property
    def vectors(self) -> Floats:
        """The candidates' centred vectors."""
        return self.model.vectors(self.candidates)

    @cached_property
    def right(self) -> Indices:
        """Each trial's right candidate."""
        return np.searchsorted(self.candidates, [trial.word for trial in self.trials])

    def asked(self, strata: Strata) -> Indices:
        """Return the candidate of each slot in each trial's stratum; else the trial's own."""
        rows = {word: row for row, word in enumerate(self.candidates)}
        numbers = np.array([strata.places[identify(trial)][0] for trial in self.trials])
        asked = np.full((len(numbers), MAX_SLOTS), -1)
        for number in {*numbers}:
            words = strata.strata[number].words
            asked[numbers == number, : len(words)] = [rows.get(word, -1) for word in words]
        return np.where(asked < 0, self.right[:, None], asked)

    def decoded(self, strata: Strata, embedded: Mapping[Trial, ByExpert]) -> Ranks:
        ensemble, vectors, asked = self.ensemble, self.vectors, self.asked(strata)
        trials = {n: np.stack([embedded[t][n] for t in self.trials]) for n in ensemble.experts}
        words = {name: expert.embed_words(vectors) for name, expert in ensemble.experts.items()}
        fused = ensemble.join(trials)
        ranks = ranks_of(fused, ensemble.join(words), asked)
        best, probability = best_words(fused, [ensemble.join(words)], 1)
        confidence = probability[:, 0] * self.are_plausible(best[:, 0])
        transform, ridge = self.ridge
        by_ridge = transformed(
            lambda windows: transform.plain_features(windows) @ ridge.decoding, self.trials
        )
        everything = ensemble.embed_words(self.model.vectors(self.all_words))
        among_all = np.searchsorted(self.all_words, [[trial.word] for trial in self.trials])
        rivals = np.stack([ranks, ranks_of(by_ridge, vectors, asked)])
        table = self._table(rivals, strata).assign(
            prediction=np.array(self.candidates)[best[:, 0]],
            confidence=confidence,
            abstained=confidence < Decoder(self.model).threshold(self.key, len(vectors)),
            rank_network=ranks_of(trials[NETWORK], words[NETWORK], self.right[:, None])[:, 0],
            rank_among_all=ranks_of(fused, everything, among_all)[:, 0],
            n_words=len(self.all_words),
        )
        if len(vectors) == 2:  # by how much the second word leads, for the AUC
            pairs = {"": (fused, ensemble.join(words)), "_ridge": (by_ridge, vectors)}
            table = table.assign(**{f"lead{n}": x @ (y[1] - y[0]) for n, (x, y) in pairs.items()})
        return table, rivals

    def are_plausible(self, guesses: Indices) -> NDArray[np.bool_]:
        """Judge the trials as ``decode`` does, a recording at a time."""
        vectors, judged = self.model.lexicon.vectors.lookup(self.candidates), list[bool]()
        for _, own in itertools.groupby(self.trials, lambda trial: trial.recording):
            rows = guesses[len(judged) :][: len(trials := list(own))]
            judged += Decoder(self.model).are_plausible(self.key, trials, vectors[rows]).tolist()
        return np.array(judged)

    def generated(self, strata: Strata) -> Ranks:
        vectors, right, asked = self.vectors, self.right, self.asked(strata)
        deviations, (transform, ridge) = self.ensemble.deviations(vectors), self.ridge
        measured = transformed(self.transform.plain_features, self.trials)
        expected = self.transform.binned(deviations)
        ranks = ranks_of(standardised(measured), standardised(expected), asked)
        plain = standardised(transformed(transform.plain_features, self.trials))
        rivals = np.stack([ranks, ranks_of(plain, standardised(vectors @ ridge.encoding.T), asked)])
        # A round trip decodes each word's generated response, among the same words.
        again = self.ensemble.embed_trials(self.transform.restore(deviations))
        returned, _ = best_words(again, [self.ensemble.embed_words(vectors)], 1)
        shuffled = np.random.default_rng(0).permutation(right)
        table = self._table(rivals, strata).assign(
            power=np.square(measured).mean(axis=1),
            error=np.square(measured - expected[right]).mean(axis=1),
            error_shuffled=np.square(measured - expected[shuffled]).mean(axis=1),
            round_trip=returned[right, 0] == right,
        )
        return table, rivals

    def mean_responses(self) -> tuple[Floats, Floats]:
        """Return `Evoked.responses` and errors. The vectors' main axis divides the halves."""
        known, right = self.model.vectors(self.model.words[self.key.layout]), self.right
        along = self.vectors @ np.linalg.svd(known, full_matrices=False)[2][0]
        is_high = (along.argsort().argsort() >= len(along) // 2)[right]
        expected = self.ensemble.deviations(self.vectors)[right]
        both = np.stack([transformed(self.transform.deviations, self.trials), expected])
        contrast = both[:, is_high].mean(axis=1) - both[:, ~is_high].mean(axis=1)
        error = both[0].std(axis=0) / max(len(right) - 1, 1) ** 0.5
        errors = np.stack([error, error / is_high.std()])
        return np.stack([self.transform.mean + both.mean(axis=1), contrast]), errors

    def regions(self) -> Iterator[dict[str, object]]:
        """Yield the spatial correlation of generated with measured fMRI, region by region."""
        if (grid := self.transform.layout.grid) is None:
            return
        measured = transformed(self.transform.plain_features, self.trials)
        expected = self.ensemble.deviations(self.vectors)[..., 0]
        is_live = self.transform.gain[:, 0] > 0
        regions = {"whole mask": is_live}
        for label in np.unique(grid.labels) if grid.labels is not None else ():
            regions[f"label {label}"] = is_live & (grid.labels == label)
        for name, voxels in regions.items():
            if voxels.sum() > 2:
                r = standardised(measured[:, voxels]) @ standardised(expected[:, voxels]).T
                yield {
                    "subject": self.key.subject,
                    "region": name,
                    "voxels": int(voxels.sum()),
                    "r": float(r[np.arange(len(r)), self.right].mean()),
                    "r_shuffled": float(r[:, self.right].mean()),
                }

    def _table(self, rivals: Indices, strata: Strata) -> pd.DataFrame:
        first, recordings = self.trials[0], [trial.recording for trial in self.trials]
        stratum, slot = np.array([strata.places[identify(trial)] for trial in self.trials]).T
        ranks, by_ridge = rivals[:, np.arange(len(slot)), slot]
        return pd.DataFrame(
            {
                "subject": first.subject,
                "modality": first.layout.name,
                "recording": [recording.name for recording in recordings],
                "condition": [recording.condition for recording in recordings],
                "trial": [trial.number for trial in self.trials],
                "seconds": first.duration,
                "word": [trial.word for trial in self.trials],
                "is_new_word": self.is_new_word,
                "is_new_subject": self.key.subject == ANYONE,
                "is_undated": [bool(r.epoch_length and r.split) for r in recordings],
                "is_headline": self.is_headline,
                "n_candidates": len(self.candidates),
                "rank": ranks,
                "rank_ridge": by_ridge,
                "stratum": stratum,
                "slot": slot,
            }
        )


def _groups(
    model: Model,
    ridges: Mapping[Key, RidgeWeights],
    trials: Sequence[Trial],
    holds_out_subjects: bool,
) -> Iterator[_Group]:
    """Group each subject's trials into those of new words and those of known words.

    The larger group counts toward the headline. If subjects are held out, only theirs do.
    """
    tested, of_keys = words_by_layout(trials), by_key(trials)
    counted = in_headline([key not in model.transforms for key in of_keys], holds_out_subjects)
    for (key, own), is_counted in zip(of_keys.items(), counted, strict=True):
        known = {*model.words[key.layout]}
        candidates = {False: sorted(known), True: sorted(tested[key.layout] - known)}
        all_words = sorted(known | tested[key.layout])
        baseline = key if key in ridges else key.generic
        kinds = Counter(trial.word not in known for trial in own).most_common()
        for place, is_new in enumerate(kind for kind, _ in kinds if len(candidates[kind]) > 1):
            yield _Group(
                model,
                (model.transforms[baseline], ridges[baseline]),
                [trial for trial in own if (trial.word not in known) == is_new],
                candidates[is_new],
                all_words,
                is_new,
                place == 0 and is_counted,
            )


def _weights(model: Model) -> pd.DataFrame:
    """List the experts' weights, averaged over the known subjects of each layout."""
    stages = {"decoding": model.decoding_weights, "generation": model.generation_weights}
    rows = [
        (stage, key.layout, "anyone" if key.subject == ANYONE else "known", expert, weight)
        for stage, fitted in stages.items()
        for key, weights in fitted.items()
        for expert, weight in weights.items()
    ]
    keys = ["stage", "layout", "subjects", "expert"]
    table = pd.DataFrame(rows, columns=[*keys, "weight"])
    return table.groupby(keys, sort=False).mean().reset_index()


def _evoked(groups: Sequence[_Group]) -> Evoked:
    """Average the mean responses over the subjects of one layout."""
    layout = groups[-1].transform.layout
    responses, errors = zip(*(group.mean_responses() for group in groups), strict=True)
    return Evoked(
        np.mean(responses, axis=0, dtype=np.float32),
        np.linalg.norm(errors, axis=0) / len(groups),
        layout.times,
        np.array(layout.channels or [f"row {row}" for row in range(layout.n_chans)]),
        np.array(layout.channel_types or [layout.modality] * layout.n_chans),
        np.full((layout.n_chans, 3), np.nan) if layout.positions is None else layout.positions,
    )
