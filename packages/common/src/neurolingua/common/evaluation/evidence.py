"""The evidence for one score: its interval, the ridge baseline, and the nulls that it must beat.

A package scores each test item with the model, with ridge and under one or more nulls. Each null
keeps a nuisance, such as the position in a trial, and removes only the item's tie to its own
stimulus. All that follows from those scores is computed here, alike for every package.

Evidence is not counted twice: listeners of one stimulus share their draws of a null. In
cross-validation the items help to predict each other, which can double a score's variance, so the
null's variance is doubled too. Bootstrap intervals are widened as Student's t would be.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple, dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from neurolingua.common.statistics import (
    Doubles,
    Interval,
    bootstrap,
    p_value,
    subject_weights,
    t_interval,
)

SIGNIFICANCE = 0.025  # one-sided, to agree with the 95% intervals

MIN_UNITS = 5  # fewer give no usable interval
# In cross-validation each item helps to predict those that help to predict it. A chance likeness
# of two items then counts twice, which at most doubles the variance of a score.
SPREAD_OVER_FOLDS = 2**0.5


class Null(NamedTuple):
    """What the test items score against stimuli that are alike in one nuisance.

    Attributes
    ----------
    nuisance : str
        What the null keeps, such as "the position in a trial".
    draws : array, shape (n_items, N_DRAWS)
        The model's scores. A column is one way in which the experiment might have gone.
    model, ridge : array, shape (n_items,)
        The score to expect of each decoder.
    """

    nuisance: str
    draws: Doubles
    model: Doubles
    ridge: Doubles


class Scores(NamedTuple):
    """One score of every test item.

    Attributes
    ----------
    key, label : str
        Its key in ``metrics.json``, such as ``test/envelope_r``, and what a reader calls it.
    model, ridge : array, shape (n_items,) or (n_items, n_stretches)
        An item's stretches of time, if given, average to its score.
    nulls : sequence of Null
    higher_is_better : bool
    """

    key: str
    label: str
    model: Doubles
    ridge: Doubles
    nulls: Sequence[Null]
    higher_is_better: bool = True


class Chance(NamedTuple):
    """A null, averaged over items: its mean, its draws, and the real score's p-value."""

    nuisance: str
    mean: float
    draws: Doubles
    p_value: float


@dataclass(frozen=True)
class Evidence:
    """One score, with all that says whether to believe it.

    Attributes
    ----------
    key, label : str
        As in `Scores`.
    score, ridge : Interval
    chances : list of Chance
        One for each null, the hardest to beat first.
    ridge_null : float
        The best that ridge scores under any null.
    gain : Interval
        The model's lead over its null, less ridge's lead over its own.
    unit : str
        What the intervals resample, with the count, such as "12 subjects".
    subjects, conditions : DataFrame
        By name: ``score`` with its ``low`` and ``high``, ``ridge`` with its ``ridge_low`` and
        ``ridge_high``, ``null``, ``p``, ``seconds`` and ``is_new``.
    items : DataFrame
        The rows of ``scores.csv``.
    higher_is_better : bool
    """

    key: str
    label: str
    score: Interval
    ridge: Interval
    chances: list[Chance]
    ridge_null: float
    gain: Interval
    unit: str
    subjects: pd.DataFrame
    conditions: pd.DataFrame
    items: pd.DataFrame
    higher_is_better: bool

    @property
    def null(self) -> Chance:
        """The null that scores best."""
        return self.chances[0]

    @property
    def p_value(self) -> float:
        """The largest of the nulls' p-values, since the score must beat them all."""
        return max(chance.p_value for chance in self.chances)

    @property
    def is_significant(self) -> bool:
        """Whether the score beats every null."""
        return self.p_value < SIGNIFICANCE

    def metrics(self) -> dict[str, float]:
        """Return the entries for ``metrics.json``."""
        by_suffix = {
            "": self.score.value,
            "_low": self.score.low,
            "_high": self.score.high,
            "_ridge": self.ridge.value,
            "_null": self.null.mean,
            "_ridge_null": self.ridge_null,
            "_p": self.p_value,
        }
        means = self.subjects.groupby("is_new").mean().rename({True: "new", False: "seen"})
        columns = {"": "score", "_ridge": "ridge", "_null": "null"}
        with_bounds = columns | {"_low": "low", "_high": "high"}
        for group, table, wanted in (
            ("", means, columns),
            ("/condition", self.conditions, with_bounds),
            ("/subject", self.subjects, with_bounds),
        ):
            for name, row in table.iterrows():
                known = {suffix: row[key] for suffix, key in wanted.items() if pd.notna(row[key])}
                by_suffix |= {f"{suffix}{group}/{name}": v for suffix, v in known.items()}
        return {self.key + suffix: float(value) for suffix, value in by_suffix.items()}


def weigh(scores: Scores, items: pd.DataFrame, units: Mapping[str, ArrayLike]) -> Evidence:
    """Gather the evidence for one score.

    Parameters
    ----------
    scores : Scores
    items : DataFrame
        A row per test item, with ``subject``, ``condition``, ``fold``, ``recording``, ``item``,
        ``seconds``, ``is_new`` and ``is_headline``. Subjects count equally, in each ``modality``
        if that is a column.
    units : mapping of str to array
        What intervals may resample if subjects are too few, in order of preference: a
        description, and a label for each item or for each of its stretches.
    """
    choices = {"subjects, so they hold for these test stimuli": items["subject"], **units}
    tally = _Tally(scores, items.reset_index(drop=True), choices)
    counted = items["is_headline"].to_numpy()
    null, ridge_null = (tally.hardest(counted, decoder) for decoder in ("model", "ridge"))
    leads = tally.model - null[:, None], tally.ridge - ridge_null[:, None]
    has_headline = items.groupby("subject")["is_headline"].transform("any").to_numpy()
    return Evidence(
        scores.key,
        scores.label,
        score=tally.interval(tally.model, counted, bootstrap),
        ridge=tally.interval(tally.ridge, counted, bootstrap),
        chances=tally.chances(counted),
        ridge_null=float(tally.weights(counted) @ ridge_null[counted]),
        gain=tally.interval(tally.sign * (leads[0] - leads[1]), counted, bootstrap),
        unit=tally.units_of(counted)[0],
        subjects=tally.by("subject", counted | ~has_headline),
        conditions=tally.by("condition", counted & (items["condition"] != "").to_numpy()),
        items=items[["subject", "condition", "fold", "recording", "item", "is_headline"]].assign(
            score=scores.key,
            model=tally.model.mean(axis=1),
            ridge=tally.ridge.mean(axis=1),
            null=null,
            ridge_null=ridge_null,
        ),
        higher_is_better=scores.higher_is_better,
    )


def item_weights(items: pd.DataFrame) -> Doubles:
    """Weigh items so that each subject counts equally, in each modality if they have several."""
    groups = items.groupby([name for name in ("subject", "modality") if name in items])
    return subject_weights(groups.ngroup().to_numpy())


def in_headline(is_new: Sequence[bool], holds_out_subjects: bool) -> list[bool]:
    """Mark the items that the headline scores: where subjects are held out, only theirs."""
    return list(is_new) if holds_out_subjects and any(is_new) else [True] * len(is_new)


class _Tally:
    """Averages scores and nulls over any of the items, which a mask ``rows`` selects."""

    def __init__(self, scores: Scores, items: pd.DataFrame, units: Mapping[str, ArrayLike]) -> None:
        self.items, self.nulls = items, scores.nulls
        self.model, self.ridge = (s.reshape(len(items), -1) for s in (scores.model, scores.ridge))
        self.sign = 1 if scores.higher_is_better else -1
        self.units = {
            name: np.broadcast_to(
                np.unique(labels, return_inverse=True)[1].reshape(len(items), -1), self.model.shape
            )
            for name, labels in units.items()
        }

    def units_of(self, rows: NDArray[np.bool_]) -> tuple[str, NDArray[np.intp]]:
        """Return the first kind of unit that these items have enough of, and its labels."""
        for name, labels in self.units.items():  # noqa: B007 (the last will have to do)
            if (n_units := len(np.unique(labels[rows]))) >= MIN_UNITS:
                break
        return f"{n_units} {name}", labels[rows].ravel()

    def interval(
        self, values: Doubles, rows: NDArray[np.bool_], method: Callable[..., Interval]
    ) -> Interval:
        weights = self.weights(rows).repeat(values.shape[1])
        return method(values[rows].ravel(), self.units_of(rows)[1], weights)

    def weights(self, rows: NDArray[np.bool_]) -> Doubles:
        return item_weights(self.items[rows])

    def hardest(self, rows: NDArray[np.bool_], decoder: str) -> Doubles:
        """Return a decoder's score of every item under the null that suits it best."""
        weights, expected = self.weights(rows), [getattr(null, decoder) for null in self.nulls]
        return max(expected, key=lambda values: self.sign * weights @ values[rows])

    def chances(self, rows: NDArray[np.bool_]) -> list[Chance]:
        weights, chances = self.weights(rows), []
        score = weights @ self.model[rows].mean(axis=1)
        for null in self.nulls:
            draws = weights @ null.draws[rows]
            if self.items["fold"][rows].nunique() > 1:
                draws = draws.mean() + SPREAD_OVER_FOLDS * (draws - draws.mean())
            p = p_value(self.sign * score, self.sign * draws)
            chances.append(Chance(null.nuisance, float(weights @ null.model[rows]), draws, p))
        return sorted(chances, key=lambda chance: -self.sign * chance.mean)

    def by(self, column: str, counted: NDArray[np.bool_]) -> pd.DataFrame:
        """Return a row of scores for each value of ``column`` among the ``counted`` items."""
        lines = {}
        for name in sorted({*self.items[column][counted]}):
            rows = counted & (self.items[column] == name).to_numpy()
            own, chances = self.items[rows], self.chances(rows)
            model, ridge = (
                astuple(self.interval(of, rows, t_interval)) for of in (self.model, self.ridge)
            )
            null = chances[0].mean, max(chance.p_value for chance in chances)
            lines[name] = (own["is_new"].all(), own["seconds"].sum(), *model, *ridge, *null)
        scores = "score", "low", "high", "ridge", "ridge_low", "ridge_high"
        columns = ["is_new", "seconds", *scores, "null", "p"]
        return pd.DataFrame.from_dict(lines, "index", columns=columns)
