"""The figures that every report has, and the style that all of its figures share."""

import base64
import io
import warnings
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from neurolingua.common.evaluation.evidence import Evidence
from neurolingua.common.statistics import Interval
from neurolingua.neurodata.recordings.windows import evenly_spaced

MODEL, NEW, RIDGE, NULL, INK = "#1f6fb2", "#7b4fb3", "#d9822b", "#aab2bd", "#27303a"
WIDTH = 10.0  # inches
MAX_DOTS = 200


def style() -> AbstractContextManager[None]:
    """Return the context in which to draw a figure for the report."""
    settings: dict[Any, Any] = {
        "figure.constrained_layout.use": True,
        "font.size": 10,
        "text.parse_math": False,  # a subject may be called $x$
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.edgecolor": NULL,
        "axes.titlesize": 10,
        "axes.titlelocation": "left",
        "legend.frameon": False,
        **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.color", "ytick.color"), INK),
    }
    return mpl.rc_context(settings)


def as_svg(figure: Figure, simulated: bool = False) -> str:
    """Return ``figure`` as the text of an SVG file, whose labels can be edited."""
    buffer = io.StringIO()
    if simulated:  # the file may travel without its report
        figure.text(1, 0, "Simulated data", ha="right", va="bottom", color=RIDGE, fontsize=8)
    saving: dict[Any, Any] = {"svg.hashsalt": "report", "svg.fonttype": "none"}
    with (
        mpl.rc_context(saving | {"figure.constrained_layout.use": False}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph")  # the viewer's fonts draw the text
        if layout := figure.get_layout_engine():  # savefig would lay out and draw it twice
            layout.execute(figure)
            figure.set_layout_engine(None)
        figure.savefig(buffer, format="svg", metadata={"Date": None})
    return buffer.getvalue()


def embed(svg: str) -> str:
    """Return what `as_svg` made as a data URL."""
    return "data:image/svg+xml;base64," + base64.b64encode(svg.encode()).decode()


def error_bars(
    axes: Axes, x: ArrayLike, means: Sequence[Interval], marks: str = "o", **options: Any
) -> None:
    """Draw means with their 95% intervals."""
    value, low, high = np.array([(mean.value, mean.low, mean.high) for mean in means]).T
    errors = np.maximum([value - low, high - value], 0)
    axes.errorbar(x, value, errors, fmt=marks, elinewidth=1, **options)


def plot_evidence(evidence: Evidence, title: str) -> Figure:
    """Draw the model and the baseline, with their intervals, beside the null's distribution."""
    figure = Figure(figsize=(WIDTH, 1.75))
    axes = figure.subplots()
    draws = evidence.null.draws  # in a confounded design, all are equal
    counts, edges = np.histogram(draws, 24, (draws.min() - 1e-3, draws.max() + 1e-3))
    axes.stairs(0.85 * counts / counts.max() - 0.3, edges, baseline=-0.3, fill=True, color=NULL)
    for row, interval, color in ((2, evidence.score, MODEL), (1, evidence.ridge, RIDGE)):
        axes.hlines(row, interval.low, interval.high, color=color, linewidth=3, capstyle="round")
        axes.plot(interval.value, row, "o", color=color, markersize=10, markeredgecolor="white")
    axes.axvline(evidence.null.mean, color=NULL, linewidth=1, linestyle=":")
    axes.set_yticks([0, 1, 2], ["Chance", "Ridge", title])
    axes.set(ylim=(-0.3, 2.5), xlabel=evidence.label)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    return figure


def plot_subjects(evidence: Evidence, title: str) -> Figure:
    """Draw each subject's score beside the baseline's or, of one subject, each item's."""
    if len(evidence.subjects) == 1:
        return _plot_items(evidence, title)
    order = [True, not evidence.higher_is_better]
    subjects = evidence.subjects.sort_values(["is_new", "score"], ascending=order)
    return plot_groups(subjects, title, "Subject", evidence.label)


def plot_groups(groups: pd.DataFrame, title: str, xlabel: str, ylabel: str) -> Figure:
    """Draw the rows of `Evidence.subjects` or `Evidence.conditions`, with their intervals."""
    figure = Figure(figsize=(WIDTH, 2.8))
    axes, x = figure.subplots(), np.arange(len(groups))
    for is_new, label, color in ((False, title, MODEL), (True, f"{title}, not in training", NEW)):
        if (rows := groups["is_new"].to_numpy() == is_new).any():
            means = [Interval(*row) for row in groups[rows][["score", "low", "high"]].to_numpy()]
            error_bars(axes, x[rows] - 0.1, means, color=color, label=label)
    ridges = [Interval(*row) for row in groups[["ridge", "ridge_low", "ridge_high"]].to_numpy()]
    error_bars(axes, x + 0.1, ridges, "D", color=RIDGE, markersize=5, label="Ridge")
    axes.hlines(groups["null"], x - 0.3, x + 0.3, color=NULL, label="Chance")
    names = [str(name)[:16] for name in groups.index]
    axes.set_xticks(x, names, rotation=90 if len(names) * max(map(len, names)) > 90 else 0)
    axes.set(xlabel=xlabel, ylabel=ylabel, xlim=(-0.7, len(x) - 0.3))
    figure.legend(loc="outside upper right", ncols=4)
    return figure


def _plot_items(evidence: Evidence, title: str) -> Figure:
    items = evidence.items[evidence.items["is_headline"]]
    shown = np.array(evenly_spaced(range(len(items)), MAX_DOTS))
    figure = Figure(figsize=(WIDTH, 2.8))
    each, mean = figure.subplots(1, 2, sharey=True, width_ratios=(8, 1))
    decoders = {"model": (evidence.score, title, MODEL), "ridge": (evidence.ridge, "Ridge", RIDGE)}
    for at, (column, (interval, label, color)) in enumerate(decoders.items()):
        mark, size = "oD"[at], (6 if len(shown) < 40 else 3.5) - at
        each.plot(shown + 1, items[column].iloc[shown], mark, color=color, ms=size, label=label)
        error_bars(mean, [at], [interval], mark, color=color)
    for axes in (mean, each):
        axes.axhline(evidence.null.mean, color=NULL, linewidth=1, linestyle=":", label="Chance")
    each.set(xlabel="Test trial", ylabel=evidence.label)
    each.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    mean.set(xlabel="Mean", xticks=[], xlim=(-1, 2))
    figure.legend(*each.get_legend_handles_labels(), loc="outside upper right", ncols=3)
    return figure


def plot_history(histories: Sequence[pd.DataFrame], monitor: str) -> Figure:
    """Draw the training loss and validation scores, a line per fold, marking the kept epoch."""
    keys = [str(key) for key in histories[0] if "/" in str(key) and key != monitor] or [monitor]
    figure = Figure(figsize=(WIDTH, 2.4))
    for axes, key in zip(
        figure.subplots(1, len(keys), squeeze=False)[0], sorted(keys), strict=True
    ):
        for history in histories:
            axes.plot(history["epoch"], history[key], ".-", color=MODEL)
            kept = history.nlargest(1, monitor)
            axes.plot(kept["epoch"], kept[key], "o", color=INK, markersize=10, fillstyle="none")
        axes.set(title=key, xlabel="Epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return figure
