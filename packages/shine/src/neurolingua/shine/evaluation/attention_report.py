"""The report's sections on two talkers."""

from collections.abc import Sequence

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from neurolingua.common.evaluation.findings import Section
from neurolingua.common.evaluation.report import figures
from neurolingua.shine.evaluation.attention import Accuracy, chance_limit
from neurolingua.shine.evaluation.predictions import Predictions
from neurolingua.shine.evaluation.scoring import score_attention

_USUAL_WINDOW = 10  # s


def illustrate_attention(folds: Sequence[Predictions]) -> list[Section]:
    """Draw the accuracy against window length, and by listener and condition at one length."""
    if not (curve := score_attention(dict(enumerate(folds)), with_decoys=False)):
        return []
    caption = (
        "How often a window of signal matches the attended talker better than the ignored one, "
        "with 95% intervals. Windows do not overlap. Guessing gives 50%, and exceeds the dashed "
        "limit in at most 2.5% of experiments with this many windows."
    )
    usual = min(curve, key=lambda point: abs(point.seconds - _USUAL_WINDOW))
    with figures.style():
        sections = [Section("Attention", caption, _plot_curve(curve))]
        caption = f"The accuracy in windows of {usual.seconds} s, with 95% intervals."
        evidence = usual.evidence
        for noun, groups in ("Subject", evidence.subjects), ("Condition", evidence.conditions):
            if len(groups) > 1:
                figure = figures.plot_groups(groups, "Model", noun, "Accuracy")
                table = _tabulate(groups, noun)
                sections.append(Section(f"Attention by {noun.lower()}", caption, figure, table))
    return sections


def _plot_curve(curve: Sequence[Accuracy]) -> Figure:
    figure = Figure(figsize=(figures.WIDTH, 2.8))
    axes, seconds = figure.subplots(), [point.seconds for point in curve]
    limits = [chance_limit(point.n_windows) for point in curve]
    axes.axhline(0.5, color=figures.NULL, linewidth=1, linestyle=":")
    axes.plot(seconds, limits, "--", color=figures.NULL, label="Limit of chance")
    model, ridge = zip(*((p.evidence.score, p.evidence.ridge) for p in curve), strict=True)
    figures.error_bars(axes, seconds, model, "o-", color=figures.MODEL, label="Model")
    beside = [1.03 * length for length in seconds]
    figures.error_bars(axes, beside, ridge, "D-", color=figures.RIDGE, label="Ridge", markersize=5)
    axes.set(xscale="log", xlabel="Window (s), and the number of windows", ylabel="Accuracy")
    axes.set_xticks(seconds, [f"{point.seconds}\nn = {point.n_windows}" for point in curve])
    axes.minorticks_off()
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    figure.legend(loc="outside upper right", ncols=3)
    return figure


def _tabulate(groups: pd.DataFrame, noun: str) -> pd.DataFrame:
    titles = {"n_windows": "Windows", "score": "Model", "ridge": "Ridge"}
    table = groups[[*titles]].rename(columns=titles).reset_index(names=noun)
    return table.assign(**{"Limit of chance": [*map(chance_limit, groups["n_windows"])]})
