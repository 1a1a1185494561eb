"""The plots of a comparison."""

import itertools
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from neurolingua.common.evaluation.comparison.rows import ComparisonRow
from neurolingua.common.evaluation.comparison.scores import Curve, control
from neurolingua.common.evaluation.comparison.summary import Comparison
from neurolingua.common.evaluation.report.figures import INK, MODEL, NEW, NULL, RIDGE, WIDTH
from neurolingua.common.storage.run_folder import MONITOR

_CURVE_COLORS = (MODEL, NEW, "#2a9d6f", "#c2415d")
_RULED_OUT = -1000  # an epoch that must not be kept scores far below this


def draw(comparison: Comparison) -> dict[str, tuple[str, Figure]]:
    """Return the captions and figures, by the names of their files."""
    rows, keys, reference = comparison.rows, comparison.keys, comparison.reference
    drawn = {"scores": ("Each row's seeds and their mean.", _plot_scores(rows, keys))}
    for setting, curves in itertools.groupby(comparison.curves, lambda curve: curve.setting):
        caption = f"Over {setting}: the seeds, their means, and the line that fits those."
        drawn[setting] = caption, _plot_curves(list(curves), keys)
    pairs = comparison.table.query("subjects > 1")
    if paired := [row for row in rows if row.name in {*pairs["row"]}]:
        caption = f"Each subject's difference from {reference.name}, and their mean."
        drawn["subjects"] = caption, _plot_subjects(paired, reference, [*pairs["score"].unique()])
    if trained := [row for row in rows if row.runs[0].histories]:
        drawn["training"] = "Validation in each row's first run.", _plot_training(trained)
    if comparison.simulated:
        for _, figure in drawn.values():
            figure.axes[0].set_title("Simulated data")
    return drawn


def _panels(rows: Sequence[ComparisonRow], n_panels: int) -> tuple[Figure, list[Axes]]:
    """Return panels side by side, with the rows' names down the left."""
    figure = Figure(figsize=(WIDTH, 1.2 + 0.28 * len(rows)))
    panels = list(figure.subplots(1, n_panels, sharey=True, squeeze=False)[0])
    panels[0].set_yticks(range(len(rows)), [row.name[-40:] for row in rows])
    panels[0].set_ylim(len(rows) - 0.5, -0.5)
    for axes in panels:
        axes.tick_params(axis="y", length=0)
        axes.grid(axis="y", color=NULL, alpha=0.25)
    return figure, panels


def _plot_scores(rows: Sequence[ComparisonRow], keys: Sequence[str]) -> Figure:
    figure, panels = _panels(rows, len(keys))
    y = range(len(rows))
    for axes, key in zip(panels, keys, strict=True):
        for name, marker, color in (("null", "x", NULL), ("ridge", "D", RIDGE)):
            means = [row.by_seed(control(key, name)).mean() for row in rows]
            axes.plot(means, y, marker, color=color, markersize=5, label=name.title())
        seeds = [row.by_seed(key) for row in rows]
        axes.plot([s.mean() for s in seeds], y, "o", color=MODEL, markersize=8, label="Mean")
        places = np.repeat(y, list(map(len, seeds)))
        axes.plot(np.hstack(seeds), places, "|", color=INK, markersize=11, label="Seed")
        axes.set_xlabel(key)
    figure.legend(handles=panels[0].lines[::-1], loc="outside upper right", ncols=4)
    return figure


def _plot_subjects(
    rows: Sequence[ComparisonRow], reference: ComparisonRow, keys: Sequence[str]
) -> Figure:
    figure, panels = _panels(rows, len(keys))
    for axes, key in zip(panels, keys, strict=True):
        axes.axvline(0, color=NULL, linewidth=1)
        for y, row in enumerate(rows):
            pairs = (row.by_subject(key) - reference.by_subject(key)).dropna()
            axes.plot(pairs, [y] * len(pairs), "o", color=MODEL, alpha=0.45, markersize=5)
            axes.plot(pairs.mean(), y, "|", color=INK, markersize=14, markeredgewidth=2)
        axes.set_xlabel(f"Difference in {key}")
    return figure


def _plot_curves(curves: Sequence[Curve], keys: Sequence[str]) -> Figure:
    figure = Figure(figsize=(WIDTH, 3.4))
    for axes, key in zip(figure.subplots(1, len(keys), squeeze=False)[0], keys, strict=True):
        for curve, color in zip(curves, itertools.cycle(_CURVE_COLORS)):
            seeds, line = [row.by_seed(key) for row in curve.rows], curve.fit(key)
            axes.plot(curve.x, [s.mean() for s in seeds], "o", color=color)
            places = np.repeat(curve.x, list(map(len, seeds)))
            axes.plot(places, np.hstack(seeds), "_", color=color, markersize=11)
            x, per = (np.log10(curve.x), "decade") if curve.is_logarithmic else (curve.x, "unit")
            slope = f"{line['slope']:+.3f} per {per}, r = {line['r']:.2f}"
            label = ": ".join(filter(None, (curve.label, slope)))
            axes.plot(curve.x, line["at"] + line["slope"] * x, "--", color=color, label=label)
        for name, color in (("ridge", RIDGE), ("null", NULL)):
            means = [row.by_seed(control(key, name)).mean() for row in curves[0].rows]
            if np.isfinite(means).any():
                axes.plot(curves[0].x, means, ".-", color=color, label=name.title())
        if curves[0].is_logarithmic:
            axes.set_xscale("log")
        ticks = sorted({x for curve in curves for x in curve.x})
        axes.set_xticks(ticks, [f"{x:g}" for x in ticks])
        axes.minorticks_off()
        axes.set(xlabel=curves[0].setting, ylabel=key)
        axes.legend(fontsize="small")
    return figure


def _plot_training(rows: Sequence[ComparisonRow]) -> Figure:
    figure = Figure(figsize=(WIDTH, max(3.2, 0.22 * len(rows))))
    axes = figure.subplots()
    for number, row in enumerate(rows):
        dashes = ("-", "--", ":")[number // 10 % 3]  # the colours repeat after ten
        history = row.runs[0].histories[0]
        history = history[history[MONITOR] > _RULED_OUT]
        axes.plot(history["seconds"], history[MONITOR], marker=".", linestyle=dashes)
    axes.set(xlabel="Seconds of training", ylabel=MONITOR)
    figure.legend(axes.lines, [row.name[-40:] for row in rows], loc="outside right upper")
    return figure
