"""SHINE's sections of the report: attention, and reconstructions beside what was heard."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from neurolingua.common.evaluation.findings import Findings, Section
from neurolingua.common.evaluation.report import figures
from neurolingua.common.evaluation.report.figures import INK, MODEL, NULL, RIDGE, WIDTH, error_bars
from neurolingua.common.statistics import Interval, standardise, subject_weights, t_interval
from neurolingua.shine.data.targets import Kind, rows_of
from neurolingua.shine.evaluation.attention import KEY, SECONDS
from neurolingua.shine.evaluation.matching import GAP, match_mismatch
from neurolingua.shine.evaluation.measures import MEASURES
from neurolingua.shine.evaluation.predictions import PredictedTrial, Predictions, responses_of
from neurolingua.shine.evaluation.response_figures import draw_responses
from neurolingua.shine.evaluation.scalp import draw_patterns
from neurolingua.shine.evaluation.scoring import by_familiarity, mean_score

_SHOWN_SECONDS = _USUAL_WINDOW = 10  # s
_MEDIAN = f"The test recording with the median score; at most its first {_SHOWN_SECONDS} s."


def illustrate_attention(findings: Findings) -> list[Section]:
    """Draw the accuracy against window length, and by subject and condition at one length."""
    curve = {s: e for s in SECONDS for e in findings.evidence if e.key == f"{KEY}/{s}s"}
    if not curve:
        return []
    caption = (
        "How often a window of signal matches the attended talker better than the ignored one, "
        "with 95% intervals. Windows do not overlap, and n counts them. Guessing gives 50%, and "
        "exceeds the dashed limit in at most 2.5% of experiments with this many windows."
    )
    with figures.style():
        figure = _plot_accuracies({s: (e.score, e.ridge) for s, e in curve.items()})
        axes, extras = figure.axes[0], findings.extras
        axes.plot([*curve], [extras[f"{e.key}_chance_limit"] for e in curve.values()], "--", c=NULL)
        axes.set_xticklabels([f"{s}\nn = {extras[f'{e.key}_n_windows']}" for s, e in curve.items()])
        sections = [Section("Attention", caption, figure)]
        usual = curve[seconds := max(s for s in curve if s <= _USUAL_WINDOW)]
        caption = f"The share of right decisions in windows of {seconds} s, with 95% intervals."
        for noun, groups in ("Subject", usual.subjects), ("Condition", usual.conditions):
            if len(groups) > 1:
                figure = figures.plot_groups(groups, "Model", noun, "Accuracy")
                table = groups[["n_windows", "score", "ridge", "limit"]].reset_index()
                table.columns = pd.Index([noun, "Windows", "Model", "Ridge", "Limit of chance"])
                sections.append(Section(f"Attention by {noun.lower()}", caption, figure, table))
    return sections


def illustrate(folds: Sequence[Predictions]) -> list[Section]:
    """Draw each kind of target beside its reconstruction, and what the decoder uses."""
    tested, sfreq = [trial for fold in folds for trial in fold.trials], folds[0].sfreq
    trials, rows = [trial for trial in tested if trial.is_headline], rows_of(folds[0].kinds)
    r = np.array([(standardise(t.prediction) * standardise(t.target)).mean(1) for t in trials])
    median = {k: trials[np.argsort(r[:, at].mean(1))[len(r) // 2]] for k, at in rows.items()}
    sections = _kinds_of_recording(tested, rows)
    subjects = pd.factorize(np.array([trial.subject for trial in trials]))[0]
    units = subjects if subjects.any() else np.arange(len(trials))
    bars = f"Bars are 95% intervals over {'subjects' if subjects.any() else 'test recordings'}."
    with figures.style():
        if "envelope" in rows:
            caption = (
                "Test recordings across the range of scores, with both curves standardised. "
                f"At most the first {_SHOWN_SECONDS} s are drawn; r is of the whole."
            )
            figure = _plot_envelopes(trials, r[:, 0], sfreq)
            sections.append(Section("Reconstructed envelopes", caption, figure))
        if "envelope" in rows and (curve := _match_curve(trials, units, sfreq)):
            caption = (
                "How often a window of signal matches what was heard better than the sound "
                f"{GAP:g} s before or after it. Chance is 50%. {bars}"
            )
            sections.append(Section("Match against mismatch", caption, _plot_accuracies(curve)))
        if bands := rows.get("mel"):
            caption = f"{_MEDIAN} Each band is standardised."
            figure = _plot_spectrogram(median["mel"], bands, sfreq)
            sections.append(Section("Spectrogram", caption, figure))
            caption = f"The correlation of each band with its reconstruction. {bars}"
            means = [t_interval(band, units, subject_weights(units)) for band in r[:, bands].T]
            sections.append(Section("Mel bands", caption, _plot_bands(means)))
        if "speech" in rows:
            caption = f"{_MEDIAN} Validation data chose the threshold."
            figure = _plot_speech(median["speech"], sfreq)
            sections.append(Section("Speech detection", caption, figure))
        mean = np.mean([fold.patterns.values for fold in folds], axis=0)
        sections.append(draw_patterns(replace(folds[0].patterns, values=mean), sfreq))
        if responses := responses_of(folds):
            sections += draw_responses(responses, folds[0].patterns, sfreq)
    return sections


def _kinds_of_recording(trials: Sequence[PredictedTrial], rows: dict[Kind, slice]) -> list[Section]:
    lines = []
    for (_, seen), group in by_familiarity(trials).items():
        line: dict[str, object] = {"Met before": seen, "Recordings": len(group)}
        for kind, at in rows.items():
            line[MEASURES[kind].label] = mean_score(kind, at, group)
            line[f"Ridge, {kind}"] = mean_score(kind, at, group, "best")
        lines.append(line)
    caption = "A stimulus from training or validation may be recalled; other rows show decoding."
    return [Section("Kinds of test recording", caption, table=pd.DataFrame(lines))] if lines else []


def _plot_envelopes(trials: Sequence[PredictedTrial], r: np.ndarray, sfreq: float) -> Figure:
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


def _plot_bands(r: Sequence[Interval]) -> Figure:
    figure = Figure(figsize=(WIDTH, 2.2))
    axes = figure.subplots()
    bands = np.arange(1, len(r) + 1)
    error_bars(axes, bands, r, color=MODEL)
    axes.axhline(0, color=NULL, linewidth=1)
    axes.set(xticks=bands[:: 1 + len(r) // 33], xlabel="Band, low to high", ylabel="r")
    return figure


def _match_curve(
    trials: Sequence[PredictedTrial], units: np.ndarray, sfreq: float
) -> dict[Any, list[Interval]]:
    """Return the model's and ridge's accuracy by window length, with intervals over ``units``."""
    members = ([*compress(trials, units == unit)] for unit in np.unique(units))
    table = pd.concat([match_mismatch(own, sfreq) for own in members])
    return {
        seconds: [t_interval(rows[column], range(len(rows))) for column in ("score", "ridge")]
        for seconds, rows in table.groupby(level=0)
    }


def _plot_accuracies(curve: Mapping[Any, Sequence[Interval]]) -> Figure:
    """Draw the model's and ridge's accuracy against the seconds of a window."""
    figure = Figure(figsize=(WIDTH, 2.6))
    axes, seconds = figure.subplots(), np.array([*curve])
    axes.axhline(0.5, color=NULL, linewidth=1, linestyle=":")
    model, ridge = zip(*curve.values(), strict=True)
    error_bars(axes, seconds, model, "o-", color=MODEL, label="Model")
    error_bars(axes, 1.03 * seconds, ridge, "D-", color=RIDGE, label="Ridge", markersize=5)
    axes.set(xscale="log", xlabel="Window (s)", ylabel="Accuracy")
    axes.set_ylim(top=min(axes.get_ylim()[1], 1.03))
    axes.set_xticks(seconds, [f"{length:g}" for length in seconds])
    axes.minorticks_off()
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    figure.legend(loc="outside upper right", ncols=2)
    return figure


def _plot_spectrogram(trial: PredictedTrial, bands: slice, sfreq: float) -> Figure:
    figure = Figure(figsize=(WIDTH, 3.0))
    panels = figure.subplots(2, sharex=True)
    titles = f"Heard: {trial.recording[-80:]}", "Reconstructed"
    for axes, title, values in zip(panels, titles, (trial.target, trial.prediction), strict=True):
        shown = standardise(values[bands])[:, : round(_SHOWN_SECONDS * sfreq)]
        low, high = np.quantile(shown, [0.02, 0.98])
        extent = 0, shown.shape[1] / sfreq, 0.5, len(shown) + 0.5
        axes.imshow(
            shown, "magma", aspect="auto", vmin=low, vmax=high, origin="lower", extent=extent
        )
        axes.set(title=title, ylabel="Band", yticks=[1, len(shown)])
    panels[-1].set_xlabel("Time (s)")
    return figure


def _plot_speech(trial: PredictedTrial, sfreq: float) -> Figure:
    figure = Figure(figsize=(WIDTH, 2.0))
    axes = figure.subplots()
    heard, decoded = (
        y[-1, : round(_SHOWN_SECONDS * sfreq)] for y in (trial.target, trial.prediction)
    )
    times = np.arange(len(heard)) / sfreq
    axes.fill_between(times, heard, color=NULL, alpha=0.5, lw=0, step="mid", label="Speech")
    axes.plot(times, decoded, color=MODEL, linewidth=1.2, label="Decoded")
    axes.axhline(0.5, color=INK, linewidth=1, linestyle=":", label="Threshold")
    axes.set(title=trial.recording[-80:], xlabel="Time (s)", yticks=[0, 0.5, 1], xmargin=0)
    figure.legend(loc="outside upper right", ncols=3)
    return figure
