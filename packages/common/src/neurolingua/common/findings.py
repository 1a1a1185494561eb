"""What testing a model found, in the terms that the summary and the report share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

from neurolingua.common.statistics import Interval, Null

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SIGNIFICANCE = 0.05


@dataclass(frozen=True)
class Evidence:
    """One score, with all that says whether to believe it.

    Attributes
    ----------
    key : str
        Its key in ``metrics.json``, such as ``test/envelope_r``.
    label : str
        What a reader calls it.
    score, ridge, gain : Interval
        The model, the linear baseline, and the first less the second on the same items.
    null : Null
        The model against wrong targets.
    unit : str
        What the intervals resample, with the count, such as "12 subjects".
    subjects : DataFrame
        By subject: ``score``, ``ridge``, ``null``, ``p``, ``seconds`` and ``is_new``.
    higher_is_better : bool
        False for an error rate, whose ``gain`` is the baseline less the model.
    """

    key: str
    label: str
    score: Interval
    ridge: Interval
    gain: Interval
    null: Null
    unit: str
    subjects: pd.DataFrame
    higher_is_better: bool = True

    @property
    def beats_chance(self) -> bool:
        """Whether the score is significantly better than the null."""
        return self.null.p_value < SIGNIFICANCE

    @property
    def verdict(self) -> str:
        """The finding, in one sentence."""
        if not self.beats_chance:
            return "Not distinguishable from chance."
        beats = "Above chance" if self.higher_is_better else "Better than chance"
        if self.gain.low > 0:
            return f"{beats}, and better than ridge regression."
        if self.gain.high < 0:
            return f"{beats}, but worse than ridge regression."
        return f"{beats}, but not clearly different from ridge regression."

    def metrics(self) -> dict[str, float]:
        """Return the entries for ``metrics.json``."""
        by_suffix = {
            "": self.score.value,
            "_low": self.score.low,
            "_high": self.score.high,
            "_ridge": self.ridge.value,
            "_null": self.null.mean,
            "_p": self.null.p_value,
        }
        for is_new, subjects in self.subjects.groupby("is_new"):
            for suffix, column in (("", "score"), ("_ridge", "ridge"), ("_null", "null")):
                by_suffix[f"{suffix}/{'new' if is_new else 'seen'}"] = subjects[column].mean()
        for name, own in self.subjects.iterrows():
            by_suffix |= {f"/subject/{name}": own["score"], f"_ridge/subject/{name}": own["ridge"]}
        return {self.key + suffix: float(value) for suffix, value in by_suffix.items()}


@dataclass(frozen=True)
class Findings:
    """A model's scores on its test data.

    Attributes
    ----------
    evidence : sequence of Evidence
        The scores with their controls, the headline first.
    extras : mapping of str to float
        Further entries for ``metrics.json``.
    ridge_method, null_method : str
        How the controls were made, for a reader.
    simulated : bool
        Whether the data was simulated.
    """

    evidence: Sequence[Evidence]
    extras: Mapping[str, float]
    ridge_method: str
    null_method: str
    simulated: bool

    def metrics(self) -> dict[str, float]:
        """Return the contents of ``metrics.json``."""
        scores = {key: value for e in self.evidence for key, value in e.metrics().items()}
        subjects = self.evidence[0].subjects["is_new"]
        new = {f"new_subject/{name}": True for name, is_new in subjects.items() if is_new}
        return {"simulated": self.simulated, **scores, **self.extras, **new}

    def summary(self) -> str:
        """Return a few lines for a terminal."""
        lines = ["Scores on simulated data"] if self.simulated else []
        width = max(len(evidence.label) for evidence in self.evidence)
        lines += [
            f"{e.label:{width}}  {e.score.value:.3f} [{e.score.low:.3f}, {e.score.high:.3f}]"
            f"   ridge {e.ridge.value:.3f}   null {e.null.mean:z.3f}, p = {e.null.p_value:.3f}"
            for e in self.evidence
        ]
        return "\n".join([*lines, self.evidence[0].verdict])


@dataclass(frozen=True)
class Section:
    """A part of the report: a picture, a table or both. Cells are text, unless ``Markup``."""

    title: str
    caption: str
    figure: "Figure | None" = None
    table: pd.DataFrame | None = None
