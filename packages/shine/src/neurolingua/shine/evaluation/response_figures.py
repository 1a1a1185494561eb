"""The report's sections on the forward model."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from scipy import signal, special

from neurolingua.common.evaluation.findings import Section
from neurolingua.common.evaluation.report.figures import INK, MODEL, NULL, WIDTH
from neurolingua.common.statistics import Doubles
from neurolingua.shine.data.predictors import COMPETITOR, MAX_GROUPS
from neurolingua.shine.evaluation.evoked import mean_kernels
from neurolingua.shine.evaluation.forward import ForwardModel, mean_of_known
from neurolingua.shine.evaluation.patterns import Patterns
from neurolingua.shine.evaluation.responses import Responses, ResponseScores
from neurolingua.shine.evaluation.scalp import Scalp

_N_PEAKS = 3


def draw_responses(folds: Sequence[Responses], sensors: Patterns, sfreq: float) -> list[Section]:
    """Draw the response functions, how well they predict, and what each group adds."""
    models, scores = [fold.model for fold in folds], ResponseScores(folds)
    kernels, first = mean_kernels(models, scaled=True), models[0]
    subjects = [*dict.fromkeys(subject for subject, _ in kernels)]
    gap = np.full_like(next(iter(kernels.values())), np.nan)
    each = np.array([[kernels.get((s, n), gap) for n in first.predictors.names] for s in subjects])
    gains, members = scores.gains, np.array(first.predictors.groups)
    curves = {}
    for group in [*dict.fromkeys(first.predictors.groups)][:MAX_GROUPS]:
        own = each[:, members == group].mean(axis=1)
        margins = [_margin(own)] if subjects[1:] else _margins_within(models, group)
        curves[group] = np.nan_to_num(mean_of_known(own)), mean_of_known(margins)
    scalp = Scalp.of(sensors, is_known=np.isfinite(each).any(axis=(0, 1, 3)))
    caption = (
        "How the signal responds to each predictor, in standard deviations of the signal. The "
        "responses were fitted on training data, and averaged over subjects and within a group. "
        "Grey lines are channels. The one that varies most is blue, with its 95% interval over "
        f"{'subjects' if subjects[1:] else 'parts of the training data'}. The dotted line is the "
        "root mean square over channels, and any maps show its largest peaks."
    )
    figure = _plot_kernels(curves, np.array(first.lags) * 1000 / sfreq, scalp)
    sections = [Section("Response functions", caption, figure)]

    r, table = scores.overall(), scores.channels()
    caption = (
        "The correlation of each channel's test signal with what the response functions predict, "
        f"with its 95% interval. Over all channels r is {r['']:z.3f} ({r['_low']:z.3f} to "
        f"{r['_high']:z.3f}), against {r['_null']:z.3f} with the prediction shifted in time "
        f"(p = {r['_p']:.3f}). By chance, a channel passes the grey line one time in 40."
    )
    values, chance = table[["r", "chance"]].to_numpy().T.reshape(2, -1, each.shape[2])
    figure = _plot_channels(values, chance, scalp)
    sections.append(Section("Prediction of each channel", caption, figure))
    if gains:
        caption = (
            "How much the mean test r falls when the model is fitted again without a group of "
            "predictors. Groups that carry the same information each add little."
        )
        rows = [
            (group, f"{g['']:z.4f}", f"{g['_low']:z.4f} to {g['_high']:z.4f}", f"{g['_p']:.3f}")
            for group, g in gains.items()
        ]
        table = pd.DataFrame(rows, columns=["Predictors", "Added r", "95% interval", "p"])
        sections.append(Section("What each predictor adds", caption, table=table))
    return sections


def _margin(replicates: Doubles) -> Doubles:
    """Return half of the 95% interval of the mean over the first axis."""
    n = np.isfinite(replicates).sum(axis=0)
    variance = mean_of_known((replicates - mean_of_known(replicates)) ** 2)
    return special.stdtrit(n - 1, 0.975) * np.sqrt(variance / (n - 1).clip(1))


def _margins_within(models: Sequence[ForwardModel], group: str) -> list[Doubles]:
    """Return `_margin` for a lone subject's response to a group, in each model that has it."""
    rows = ((model, np.equal(model.predictors.groups, group)) for model in models)
    return [_margin(m.kernels(m.replicates)[:, own].mean(axis=1)) for m, own in rows if own.any()]


def _plot_kernels(
    curves: dict[str, tuple[Doubles, Doubles]], times: Doubles, scalp: Scalp | None
) -> Figure:
    figure = Figure(figsize=(WIDTH, 0.5 + 1.7 * len(curves)))
    ratios = [3.5, *[1] * _N_PEAKS * bool(scalp)]
    grid = figure.add_gridspec(len(curves), len(ratios), width_ratios=ratios)
    for row, (group, (mean, margins)) in enumerate(curves.items()):
        like = figure.axes[0] if row and group == COMPETITOR else None
        axes = figure.add_subplot(grid[row, 0], sharey=like)
        power, best = np.sqrt((mean**2).mean(axis=0)), np.abs(np.diff(mean)).sum(axis=1).argmax()
        lines = [np.c_[times, channel] for channel in mean]
        axes.add_collection(LineCollection(lines, colors=NULL, linewidths=0.4))
        curve, margin = mean[best], margins[best]
        axes.fill_between(times, curve - margin, curve + margin, color=MODEL, alpha=0.25, lw=0)
        axes.plot(times, curve, MODEL)
        axes.plot(times, power, ":", color=INK)
        title = group + " (the ignored talker)" * (group == COMPETITOR)
        axes.set(title=title, xmargin=0, ylabel="Weight")
        if not like and (most := 3 * np.abs(mean).max()):  # two subjects' interval hides the curve
            axes.set_ylim(*np.clip(axes.get_ylim(), -most, most))
        if not scalp:
            continue
        maps = scalp.merge(mean)
        peaks = [at for at in signal.find_peaks(power)[0] if times[at] >= 0]
        for column, at in enumerate(sorted(sorted(peaks, key=lambda at: -power[at])[:_N_PEAKS])):
            head = figure.add_subplot(grid[row, 1 + column], title=f"{times[at]:.0f} ms")
            scalp.draw(head, maps[:, at], np.abs(maps).max())
    axes.set_xlabel("Lag of the signal (ms)")
    return figure


def _plot_channels(r: Doubles, chance: Doubles, scalp: Scalp | None) -> Figure:
    """Draw ``(n_subjects, n_chans)`` of r, and the limit of chance for their mean."""
    figure = Figure(figsize=(WIDTH, 2.3))
    axes, *head = figure.subplots(1, 2, width_ratios=(4, 1)) if scalp else [figure.subplots()]
    mean, numbers = mean_of_known(r), np.arange(1, r.shape[1] + 1)
    limit = np.sqrt(mean_of_known(chance**2) / np.isfinite(chance).sum(axis=0).clip(1))
    margin = _margin(r) if len(r) > 1 else limit
    axes.errorbar(numbers, mean, margin, fmt=".", color=MODEL, elinewidth=0.6)
    axes.plot(numbers, limit, color=NULL)
    axes.axhline(0, color=INK, linewidth=0.5)
    axes.set(xlabel="Channel", ylabel="r", xmargin=0.01)
    if scalp:
        values = scalp.merge(np.nan_to_num(mean))
        filled = scalp.draw(head[0], values, np.abs(values).max())
        figure.colorbar(filled, label="r", shrink=0.75, format="%.2f")
    return figure
