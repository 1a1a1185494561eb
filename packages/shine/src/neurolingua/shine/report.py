"""SHINE's section of the report: reconstructions beside what was heard."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from neurolingua.common.findings import Section
from neurolingua.common.report.figures import INK, MODEL, NULL, WIDTH, style
from neurolingua.common.statistics import standardise
from neurolingua.shine.predictions import Predictions, Trial

_SHOWN_SECONDS = 10


def illustrate(folds: Sequence[Predictions]) -> list[Section]:
    """Draw the best, the median and the worst trial and, if there are Mel bands, their scores."""
    trials = [trial for fold in folds for trial in fold.trials if trial.is_headline]
    r = np.array([(standardise(t.prediction) * standardise(t.target)).mean(1) for t in trials])
    with style():
        sections = [
            Section(
                "Reconstructed envelopes",
                "Test recordings across the range of scores, with both curves standardised. "
                f"At most the first {_SHOWN_SECONDS} s are drawn; r is of the whole.",
                _plot_envelopes(trials, r[:, 0], folds[0].sfreq),
            )
        ]
        if r.shape[1] > 1:
            caption = "Pearson r per band, averaged over test recordings."
            sections.append(Section("Mel bands", caption, _plot_bands(r[:, 1:].mean(axis=0))))
    return sections


def _plot_envelopes(trials: Sequence[Trial], r: np.ndarray, sfreq: float) -> Figure:
    order = np.argsort(-r)
    picks = {order[-1]: "Worst", order[0]: "Best", order[len(order) // 2]: "Median"}
    figure = Figure(figsize=(WIDTH, 0.7 + 1.35 * len(picks)))
    panels = figure.subplots(len(picks), sharex=True, squeeze=False)[:, 0]
    for axes, index in zip(panels, sorted(picks, key=lambda index: -r[index]), strict=True):
        trial, shown = trials[index], slice(round(_SHOWN_SECONDS * sfreq))
        heard, decoded = (standardise(y[0])[shown] for y in (trial.target, trial.prediction))
        times = np.arange(len(heard)) / sfreq
        axes.fill_between(times, heard.min(), heard, color=NULL, alpha=0.5, lw=0, label="Heard")
        axes.plot(times, decoded, color=MODEL, linewidth=1.2, label="Reconstructed")
        axes.set_title(f"{picks[index]}, r = {r[index]:.2f}: {trial.recording[-80:]}", color=INK)
        axes.set(yticks=[], xmargin=0)
        axes.spines["left"].set_visible(False)
    panels[-1].set_xlabel("Time (s)")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper right", ncols=2)
    return figure


def _plot_bands(r: np.ndarray) -> Figure:
    figure = Figure(figsize=(WIDTH, 2.2))
    axes = figure.subplots()
    bands = np.arange(1, len(r) + 1)
    axes.bar_label(axes.bar(bands, r, width=0.6, color=MODEL), fmt="%.2f", padding=2)
    axes.set(xticks=bands, xlabel="Mel band, low to high", ylabel="r", ymargin=0.15)
    return figure
