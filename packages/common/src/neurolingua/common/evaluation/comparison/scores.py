"""The statistics of a comparison: means over seeds, paired tests, and slopes."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats

from neurolingua.common.evaluation.comparison.rows import ComparisonRow, differing
from neurolingua.common.statistics import Doubles

RIDGE = "(ridge)"  # the name of the row that scores the reference's baseline
VERDICTS = {"above_chance": "Above chance", "better_than_ridge": "Better than ridge"}

_MIN_POINTS = 3  # on a curve
_OF_THE_SOURCE = ("data.source", "data.reader", "data.simulation.")
_OF_THE_WORDS = ("data.vectors", "data.text_encoder")
_OF_THE_SPLIT = ("data.split", "data.fold", "data.test_fraction")


def control(key: str, name: str) -> str:
    """Return the key of the ``ridge`` or ``null`` of a score: test/top1_ridge/meg, for example."""
    part, _, rest = key.partition("/")
    score, slash, finer = rest.partition("/")
    return f"{part}/{score}_{name}{slash}{finer}"


def tabulate(rows: Sequence[ComparisonRow], reference: ComparisonRow, key: str) -> pd.DataFrame:
    """Return a line per row, and one for ridge, with its paired test against ``reference``."""
    wanted, lines = reference.by_subject(key), []
    sources = [(row.name, row, key) for row in rows]
    if len(reference.by_seed(control(key, "ridge"))):
        sources.append((RIDGE, reference, control(key, "ridge")))
    for name, row, own_key in sources:
        seeds = row.by_seed(own_key)
        controls = {c: row.by_seed(control(own_key, c)).mean() for c in ("ridge", "null")}
        pairs = (row.by_subject(own_key) - wanted).dropna()
        pairs = pairs[[name != reference.name and is_alike(row, reference, s) for s in pairs.index]]
        verdicts = {verdict: row.count(verdict) if name != RIDGE else "" for verdict in VERDICTS}
        lines.append(
            {"score": key, "row": name, "simulated": row.simulated, "seeds": len(seeds)}
            | {"mean": seeds.mean(), "sd": seeds.std(), **controls}
            | {"subjects": len(pairs), "difference": pairs.mean(), "p": paired_test(pairs)}
            | verdicts
        )
    table = pd.DataFrame(lines)
    return table.assign(p_holm=holm(table["p"]))


def is_alike(row: ComparisonRow, other: ComparisonRow, subject: str) -> bool:
    """Return whether two rows tested ``subject`` on the same items, so that they can be paired."""
    changed = differing([row.settings, other.settings])
    if any(key.startswith(_OF_THE_SOURCE) for key in changed):
        return False  # in other data, the same name is another person
    if row.items(subject) and other.items(subject):
        return row.items(subject) == other.items(subject)
    return not any(key.startswith(_OF_THE_WORDS + _OF_THE_SPLIT) for key in changed)


def paired_test(differences: ArrayLike) -> float:
    """Return the two-sided p-value of Wilcoxon's signed-rank test; NaN without two pairs."""
    values = np.asarray(differences, float).round(12)  # so that equal scores tie
    if len(values) < 2:
        return math.nan
    return float(stats.wilcoxon(values[values != 0]).pvalue) if np.count_nonzero(values) > 1 else 1


def holm(p_values: ArrayLike) -> Doubles:
    """Correct for the number of tests by Holm's method. NaNs are no tests, and stay."""
    p = np.array(p_values, float)
    order = np.argsort(p)[: np.count_nonzero(~np.isnan(p))]
    p[order] = np.maximum.accumulate(p[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return p


@dataclass(frozen=True)
class Curve:
    """Rows that differ in nothing but one numeric ``setting``, sorted by it.

    ``label`` sets it apart from the other curves over that setting, if there are any.
    """

    setting: str
    label: str
    rows: list[ComparisonRow]

    @property
    def x(self) -> Doubles:
        """The setting's value in each row."""
        return np.array([row.settings[self.setting] for row in self.rows], float)

    @property
    def is_logarithmic(self) -> bool:
        """Whether the values span a decade or more."""
        return bool(0 < 10 * self.x[0] <= self.x[-1])

    def fit(self, key: str) -> dict[str, float]:
        """Fit a line to the rows' mean scores, over the logarithm if `is_logarithmic`."""
        means = [row.by_seed(key).mean() for row in self.rows]
        line = stats.linregress(np.log10(self.x) if self.is_logarithmic else self.x, means)
        return {"slope": line.slope, "se": line.stderr, "r": line.rvalue, "at": line.intercept}


def find_curves(rows: Sequence[ComparisonRow]) -> Iterator[Curve]:
    """Yield the curves of three points or more, over any setting."""
    varied = differing(row.settings for row in rows)
    for setting in varied:
        lines = defaultdict(list)
        for row in rows:
            if type(row.settings.get(setting)) in (int, float):
                lines[repr([row.settings.get(key) for key in varied if key != setting])].append(row)
        kept = [
            sorted(line, key=lambda row: row.settings[setting])
            for line in lines.values()
            if len({row.settings[setting] for row in line}) >= _MIN_POINTS
        ]
        for line in kept:
            label = f"{line[0].name} to {line[-1].name}" if len(kept) > 1 else ""
            yield Curve(setting, label, line)
