"""A comparison in words and tables, which the Markdown and the page both show."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pandas as pd

from neurolingua.common.evaluation.comparison import scores
from neurolingua.common.evaluation.comparison.rows import ComparisonRow, differing
from neurolingua.common.evaluation.comparison.scores import RIDGE, VERDICTS, Curve
from neurolingua.neurodata.errors import name_some

_OF_THE_TEST = re.compile(
    r"data\.(source|reader|datasets|simulation\..*|subjects|split|test_\w+|folds?|unseen_words"
    r"|max_words|alphabet|allow_shared_stimuli)"
)
_MIN_SUBJECTS = 6  # with fewer, Wilcoxon's two-sided p is above 0.05 whatever the scores


@dataclass(frozen=True)
class Comparison:
    """The ``rows``, by the scores ``keys``, each against ``reference``."""

    rows: Sequence[ComparisonRow]
    reference: ComparisonRow
    keys: Sequence[str]
    unfinished: Sequence[Path]

    @property
    def simulated(self) -> bool:
        """Whether any row's data was simulated."""
        return any(row.simulated for row in self.rows)

    @cached_property
    def table(self) -> pd.DataFrame:
        """A line for each score and row; see `tabulate`."""
        tables = [scores.tabulate(self.rows, self.reference, key) for key in self.keys]
        return pd.concat(tables, ignore_index=True)

    @cached_property
    def curves(self) -> list[Curve]:
        """The sets of rows that differ in one number."""
        return list(scores.find_curves(self.rows))

    @cached_property
    def slopes(self) -> pd.DataFrame:
        """The line that fits each score along each curve."""
        lines = [
            {"score": key, "over": curve.setting, "rows": curve.label}
            | {"per": "decade" if curve.is_logarithmic else "unit", **curve.fit(key)}
            for curve in self.curves
            for key in self.keys
        ]
        return pd.DataFrame(lines).dropna()

    @property
    def method(self) -> str:
        """How to read the tables."""
        text = "Scores are means ± standard deviations over seeds."
        if not self.table["subjects"].any():
            return text
        return (
            f"{text} The difference is from {self.reference.name}, over the subjects that both "
            "have. p is a two-sided Wilcoxon test across those subjects, each averaged over "
            "seeds; Holm's method corrects it for the number of rows."
        )

    def cautions(self) -> Iterator[str]:
        """Yield what a reader must know before believing the tables."""
        if names := [row.name for row in self.rows if row.simulated]:
            which = "all rows" if len(names) == len(self.rows) else name_some(names)
            yield f"The scores of {which} are on simulated data."
        varied = differing(row.settings for row in self.rows)
        if settings := list(filter(_OF_THE_TEST.fullmatch, varied)):
            yield f"The rows were tested on different data, differing in {name_some(settings)}."
        elif names := [row.name for row in self.rows if not self._can_pair(row)]:
            yield (
                f"The test items or folds of {name_some(names)} are not those of "
                f"{self.reference.name}. Subjects are paired only where they are."
            )
        if names := [r.name for r in self.rows if r.count("above_chance") == "no"]:
            yield f"Not above chance: {name_some(names)}."
        if names := [r.name for r in self.rows if r.settings.get("data.allow_shared_stimuli")]:
            yield f"Test stimuli were allowed in training, which inflates {name_some(names)}."
        for row in self.rows:
            if row.disagreements:
                yield f"The runs of {row.name} differ in {name_some(row.disagreements)}."
        if self.table["subjects"].between(2, _MIN_SUBJECTS - 1).any():
            yield f"With fewer than {_MIN_SUBJECTS} subjects, p cannot fall below 0.05."
        if self.unfinished:
            names = [f"{path.parent.name}/{path.name}" for path in self.unfinished]
            yield f"Unfinished, and left out: {name_some(names)}."

    def _can_pair(self, row: ComparisonRow) -> bool:
        own, others = ({*each.by_subject(self.keys[0]).index} for each in (row, self.reference))
        return all(scores.is_alike(row, self.reference, subject) for subject in own & others)

    def shown(self) -> dict[str, pd.DataFrame]:
        """Return the tables by their titles, as text, without the columns that are empty."""
        tables = {key: _as_text(self.table[self.table["score"] == key]) for key in self.keys}
        for key in self.keys[1:]:  # the verdict is on the headline score
            tables[key] = tables[key].drop(columns=[*VERDICTS.values()])
        if len(slopes := self.slopes):
            tables["Fitted slopes"] = pd.DataFrame(
                {
                    **{name.title(): slopes[name] for name in ("score", "over", "rows")},
                    "Slope ± SE": list(map(_spread, slopes["slope"], slopes["se"])),
                    "Per": slopes["per"],
                    "r": slopes["r"].map(_number),
                }
            )
        return {title: table.loc[:, (table != "").any()] for title, table in tables.items()}

    def markdown(self) -> str:
        """Return the cautions and the tables."""
        blocks = [_escape(caution) for caution in self.cautions()]
        for title, table in self.shown().items():
            lines: list[list[str]] = [[*table.columns], *table.map(_escape).to_numpy().tolist()]
            widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
            lines.insert(1, ["-" * width for width in widths])
            text = "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
            blocks.append(f"### {_escape(title)}\n\n{text}")
        return "\n\n".join([*blocks, _escape(self.method)]) + "\n"


def _as_text(table: pd.DataFrame) -> pd.DataFrame:
    is_model = table["row"] != RIDGE
    has_one_ridge = table["ridge"][is_model].round(3).nunique() == 1 and not is_model.all()
    return pd.DataFrame(
        {
            "Row": table["row"],
            "Seeds": table["seeds"].map(str),
            "Score": list(map(_spread, table["mean"], table["sd"])),
            "Ridge": "" if has_one_ridge else table["ridge"].map(_number),
            "Null": table["null"].map(_number),
            **{title: table[name] for name, title in VERDICTS.items()},
            "Difference": table["difference"].map(lambda value: _number(value, "+z.3f")),
            "Subjects": table["subjects"].map(lambda n: str(n or "")),
            "p": table["p"].map(lambda value: _number(value, "#.2g")),
            "p, Holm": table["p_holm"].map(lambda value: _number(value, "#.2g")),
        }
    )


def _number(value: float, form: str = "z.3f") -> str:
    return "" if math.isnan(value) else format(value, form)


def _spread(mean: float, spread: float) -> str:
    return " ± ".join(filter(None, map(_number, (mean, spread))))


def _escape(text: str) -> str:
    """Keep a name from being read as Markdown or HTML. Within a word, an underscore is not."""
    return re.sub(r"[\\`*\[\]<>|$~&]|(?<![^\W_])_", r"\\\g<0>", " ".join(text.split()))
