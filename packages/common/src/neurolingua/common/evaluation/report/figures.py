"""The figures that every report has, and the style that all of its figures share."""

import base64
import io
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from neurolingua.common.evaluation.evidence import Evidence

MODEL, NEW, RIDGE, NULL, INK = "#1f6fb2", "#7b4fb3", "#d9822b", "#aab2bd", "#27303a"
WIDTH = 10.0  # inches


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


def as_svg(figure: Figure) -> str:
    """Return ``figure`` as the text of an SVG file."""
    buffer = io.StringIO()
    with mpl.rc_context({"svg.hashsalt": "report", "figure.constrained_layout.use": False}):
        if layout := figure.get_layout_engine():  # savefig would lay out and draw it twice
            layout.execute(figure)
            figure.set_layout_engine(None)
        figure.savefig(buffer, format="svg", metadata={"Date": None})
    return buffer.getvalue()


def embed(picture: Figure | str) -> str:
    """Return a figure, or what `as_svg` made of it, as a data URL."""
    svg = picture if isinstance(picture, str) else as_svg(picture)
    return "data:image/svg+xml;base64," + base64.b64encode(svg.encode()).decode()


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
    axes.set_yticks([0, 1, 2], ["Null", "Ridge", title])
    axes.set(ylim=(-0.3, 2.5), xlabel=evidence.label)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    return figure


def plot_subjects(evidence: Evidence, title: str) -> Figure:
    """Draw each subject's score beside the baseline's, seen subjects first."""
    subjects = evidence.subjects.sort_values(
        ["is_new", "score"], ascending=[True, not evidence.higher_is_better]
    )
    x = np.arange(len(subjects)) + subjects["is_new"].to_numpy() * 0.8
    figure = Figure(figsize=(WIDTH, 2.8))
    axes = figure.subplots()
    axes.axhline(0, color=NULL, linewidth=1)
    axes.vlines(x, subjects["ridge"], subjects["score"], color=NULL, linewidth=1)
    for is_new, label, color in ((False, "seen subject", MODEL), (True, "new subject", NEW)):
        if (rows := subjects["is_new"].to_numpy() == is_new).any():
            axes.plot(x[rows], subjects["score"][rows], "o", color=color, label=f"{title}, {label}")
    axes.plot(x, subjects["ridge"], "D", color=RIDGE, markersize=5, label="Ridge")
    names = [str(name)[:16] for name in subjects.index]
    axes.set_xticks(x, names, rotation=90 if len(names) * max(map(len, names)) > 90 else 0)
    axes.set(xlabel="Subject", ylabel=evidence.label, xlim=(x[0] - 0.7, x[-1] + 0.7))
    figure.legend(loc="outside upper right", ncols=3)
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
