"""The verdict on a model, which the console, the report and ``metrics.json`` all follow."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

from neurolingua.common.evaluation.evidence import Evidence

if TYPE_CHECKING:
    from matplotlib.figure import Figure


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
    not_ruled_out : sequence of str
        What may explain a score, and no control tests.
    confound : str or None
        Why this design cannot show decoding, whatever the score.
    artefact : str or None
        How the stimulus shows in the signal sooner than a brain could respond.
    hint : str or None
        A likely reason for a score at chance.
    extra_scores : sequence of DataFrame
        Further rows for ``scores.csv``.
    shortfall : str or None
        The verdict, if the score beats its nulls but does not show what the package is about.
    """

    evidence: Sequence[Evidence]
    extras: Mapping[str, float]
    ridge_method: str
    null_method: str
    simulated: bool
    not_ruled_out: Sequence[str] = ()
    confound: str | None = None
    artefact: str | None = None
    hint: str | None = None
    extra_scores: Sequence[pd.DataFrame] = ()
    shortfall: str | None = None

    @property
    def above_chance(self) -> bool:
        """Whether the headline score beats every null, and can be put down to a response."""
        doubt = self.confound or self.artefact or self.shortfall
        return self.evidence[0].is_significant and not doubt

    @property
    def better_than_ridge(self) -> bool:
        """Whether the model also leads its null by clearly more than ridge leads its own."""
        return self.above_chance and self.evidence[0].gain.low > 0

    @property
    def verdict(self) -> str:
        """The finding, in one sentence."""
        headline = self.evidence[0]
        if self.artefact:
            return "A stimulus artefact, not a brain response: the effect needs no neural delay."
        if self.confound:
            return "This design cannot tell decoding from chance."
        if not self.above_chance:
            return self.shortfall or "Not distinguishable from chance."
        beats = "Above chance" if headline.higher_is_better else "Better than chance"
        if self.better_than_ridge:
            return f"{beats}, and better than ridge regression."
        if headline.gain.high < 0:
            return f"{beats}, but worse than ridge regression."
        return f"{beats}, but not clearly different from ridge regression."

    @property
    def reason(self) -> str | None:
        """What lies behind a verdict that is not above chance, where that is known."""
        return self.artefact or self.confound or self.hint

    def metrics(self) -> dict[str, float]:
        """Return the contents of ``metrics.json``."""
        scores = {key: value for e in self.evidence for key, value in e.metrics().items()}
        subjects = self.evidence[0].subjects["is_new"]
        new = {f"new_subject/{name}": True for name, is_new in subjects.items() if is_new}
        verdict = {"above_chance": self.above_chance, "better_than_ridge": self.better_than_ridge}
        return {"simulated": self.simulated, **verdict, **scores, **self.extras, **new}

    def scores(self) -> pd.DataFrame:
        """Return the contents of ``scores.csv``: a row for each test item and score."""
        tables = [*(evidence.items for evidence in self.evidence), *self.extra_scores]
        return pd.concat(tables, ignore_index=True)

    def summary(self) -> str:
        """Return a few lines for a terminal."""
        lines = ["Scores on simulated data"] if self.simulated else []
        width = max(len(evidence.label) for evidence in self.evidence)
        lines += [
            f"{e.label:{width}}  {e.score.value:.3f} [{e.score.low:.3f}, {e.score.high:.3f}]"
            f"   ridge {e.ridge.value:.3f}   null {e.null.mean:z.3f}, p = {e.p_value:.3f}"
            for e in self.evidence
        ]
        return "\n".join(filter(None, [*lines, self.verdict, self.reason]))


@dataclass(frozen=True)
class Section:
    """A part of the report: a picture, a table or both. Cells are text, unless ``Markup``."""

    title: str
    caption: str
    figure: "Figure | None" = None
    table: pd.DataFrame | None = None
