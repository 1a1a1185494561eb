"""BENJI's sections of the report: what was held out, confusions, confidence and generation."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import special

from neurolingua.benji.evaluation import scoring
from neurolingua.benji.evaluation.predictions import Evoked, Predictions, Ranked
from neurolingua.benji.evaluation.timecourse import TimeCourse
from neurolingua.common.evaluation.findings import Section
from neurolingua.common.evaluation.report.figures import INK, MODEL, NULL, WIDTH, error_bars, style
from neurolingua.common.statistics import t_interval

N400 = 0.3, 0.5  # s

_MAX_CONFUSED = 30  # words
_MIN_MAPPED = 8  # sensors
_EXPERTS = {"network": "Network", "own": "Own linear path", "pooled": "Pooled linear path"}


def illustrate(folds: Sequence[Predictions]) -> list[Section]:
    """Return the tables and figures of both stages."""
    with style():
        return [*_decoding(folds), *_in_time(folds), *_generation(folds), *_weights(folds[0])]


def _decoding(folds: Sequence[Predictions]) -> Iterator[Section]:
    table = Ranked.join({at: fold.decoded for at, fold in enumerate(folds)}).table
    headline, rows = table[table["is_headline"]], []
    overall = scoring.summarise(headline)
    for (condition, modality), own in table.groupby([scoring.conditions(table), "modality"]):
        scores = scoring.summarise(own)
        rows.append(
            {
                "Held out": _spoken(condition),
                "Modality": modality,
                "Trials": len(own),
                "Rank accuracy": scores["rank_accuracy"],
                "Ridge": scores["rank_accuracy_ridge"],
                "Network": scores["rank_accuracy_network"],
                **{
                    f"Top-{k}": _beside_chance(scores, f"top{k}")
                    for k in (1, 3, 10)
                    if f"top{k}" in overall
                },
                "Balanced": scores["balanced_accuracy"],
                **({"AUC": scores["auc"]} if "auc" in scores else {}),
            }
        )
    yield Section(
        "Held-out runs, words and subjects",
        "Rank accuracy is the share of the other words that rank below the right one (chance "
        "0.5); Ridge and Network give it for the baseline and for the neural network alone. Top-k "
        "is how often the right word is among the k best, with chance in brackets, and Balanced is "
        "top-1 averaged over words. New words are ranked among the new words alone. Always "
        f"naming the commonest word would give a top-1 of {overall['top1_majority']:.3f}.",
        table=pd.DataFrame(rows),
    )
    yield Section(
        "Confusions",
        f"The best guesses for each word, as shares of its trials; at most {_MAX_CONFUSED} words, "
        "the commonest.",
        _plot_confusions(headline),
    )
    yield Section(
        "Confidence",
        "Left: how often the best guess was right, against the probability that it was given; the "
        f"mean gap is {overall['calibration_error']:.3f}. Right: the same share, if only the most "
        "confident trials are answered. The dotted line is where the decoder stops, leaving out "
        f"{overall['abstained']:.0%} as doubtful. Bars and band are 95% intervals over trials.",
        _plot_confidence(headline),
    )


def _in_time(folds: Sequence[Predictions]) -> Iterator[Section]:
    for name in dict.fromkeys(name for fold in folds for name in fold.courses):
        course = TimeCourse.join([fold.courses[name] for fold in folds if name in fold.courses])
        yield Section(
            f"Decoding against time: {name}",
            "A separate ridge regression was trained on each time bin, and ranked the test words. "
            "Left: its score at that bin, with a 95% interval over "
            f"{'subjects' if course.has_many_subjects else 'trials'}. The grey band holds 95% of "
            "the scores with shuffled words. It is not corrected for the number of bins, and "
            "scores above it before the word appears point to drift, filters or earlier words. "
            "Right: each regression's score at every other bin.",
            _plot_course(course),
        )


def _generation(folds: Sequence[Predictions]) -> Iterator[Section]:
    if (generated := scoring.join_generated(dict(enumerate(folds)))) is None:
        return
    table = generated.table
    labels = {
        "generation_accuracy": "Right word closer",
        "generation_accuracy_ridge": "Ridge",
        "generation_r2": "R²",
        "generation_r2_shuffled": "R², shuffled words",
        "round_trip": "Round trip",
        "round_trip_chance": "Its chance",
    }
    rows = [
        {"Held out": _spoken(condition), "Modality": modality}
        | {labels[name]: value for name, value in scoring.summarise_generation(own).items()}
        for (condition, modality), own in table.groupby([scoring.conditions(table), "modality"])
    ]
    yield Section(
        "Generation and round-trip consistency",
        "How often a trial correlates more with its word's generated response than with another "
        "word's (chance 0.5). R² is the variance explained beyond the subject's mean response. A "
        "round trip decodes a generated response: it shows consistency, not realism.",
        table=pd.DataFrame(rows),
    )
    for name, first in folds[0].evoked.items():
        # The contrast's sign is each fold's own, so folds cannot be averaged.
        yield Section(
            f"ERPs and topographies: {name}" + ", first fold" * (len(folds) > 1),
            "The mean test trial, with a 95% band over trials, beside the generated response, in "
            "standard deviations. The channel is where the latter is largest from 0.3 to 0.5 s "
            "(the N400), which is shaded and mapped. The lower row is the difference between two "
            "groups of words that differ in meaning, so it shows what depends on the word.",
            _plot_evoked(first),
        )
    if len(regions := pd.concat([fold.regions for fold in folds])):
        means = regions.groupby("region", sort=False)[["voxels", "r", "r_shuffled"]].mean()
        means = means.astype({"voxels": int}).reset_index()
        yield Section(
            "fMRI agreement per region",
            "Correlation over voxels between a trial and its word's generated response, both less "
            "the mean response. A mask with whole-number labels gives a row for each.",
            table=means.set_axis(["Region", "Voxels", "r", "r, shuffled words"], axis=1),
        )


def _weights(first: Predictions) -> Iterator[Section]:
    weights, sources = first.weights, first.sources
    table = weights.pivot_table("weight", ["stage", "layout", "subjects"], "expert", fill_value=0.0)
    table = table.reindex(columns=list(_EXPERTS), fill_value=0.0).reset_index()
    names = {"stage": "Stage", "layout": "Modality", "subjects": "Subjects"} | _EXPERTS
    yield Section(
        "Who decides",
        "The decoder is a weighted sum of a neural network and of linear models, fitted to each "
        "subject (own) or to all (pooled). These are the weights, as chosen on validation trials.",
        table=table.rename(columns=names),
    )
    if len(sources) > 1 or sources["Layer"].notna().any():
        yield Section(
            "Word vectors",
            "Each source's weight, and its layer unless that was given, were chosen to explain the "
            "training responses best. Of several folds, the first is shown.",
            table=sources.fillna("").astype({"Weight": float}),
        )


def _beside_chance(scores: dict[str, float], name: str) -> str:
    if name not in scores:
        return ""
    return f"{scores[name]:.3f}\N{NO-BREAK SPACE}({scores[f'{name}_chance']:.3f})"


def _spoken(condition: object) -> str:
    return str(condition).replace("_", " ")


def _figure(height: float, left: float, bottom: float, top: float) -> Figure:
    """Return a figure with margins in inches. An automatic layout would take twice as long."""
    figure = Figure((WIDTH, height), layout="none")  # type: ignore[arg-type]
    figure.subplots_adjust(left / WIDTH, bottom / height, 0.99, 1 - top / height, 0.2, 0.45)
    return figure


def _plot_confusions(table: pd.DataFrame) -> Figure:
    words = sorted(table["word"].value_counts().index[:_MAX_CONFUSED])
    shares = pd.crosstab(table["word"], table["prediction"], normalize="index")
    shares = shares.reindex(index=words, columns=words, fill_value=0)
    names = [word[:16] for word in words]
    margin = 0.5 + 0.075 * max(map(len, names))
    figure = _figure(1.4 + margin + 0.13 * len(words), margin, margin, 0.1)
    axes = figure.subplots()
    image = axes.imshow(
        shares.to_numpy(float), cmap="Blues", vmin=0, interpolation="none", aspect="auto"
    )
    axes.set_xticks(range(len(words)), names, rotation=90, fontsize=8)
    axes.set_yticks(range(len(words)), names, fontsize=8)
    axes.set(xlabel="Best guess", ylabel="Word")
    figure.colorbar(image, shrink=0.6, pad=0.02, fraction=0.06)
    return figure


def _plot_confidence(table: pd.DataFrame) -> Figure:
    confidence, is_right = table["confidence"].to_numpy(), table["rank"].to_numpy() == 1
    figure = _figure(2.8, 0.65, 0.5, 0.3)
    left, right = figure.subplots(1, 2)
    order = np.argsort(-confidence)
    bins = np.array_split(order, np.clip(len(order) // 30, 1, 10))
    left.plot([0, 1], [0, 1], ":", color=NULL)
    shares = [t_interval(is_right[rows], rows) for rows in bins]
    error_bars(left, [confidence[rows].mean() for rows in bins], shares, "o-", color=MODEL)
    left.set(xlabel="Probability of the best word", ylabel="Share right", title="Calibration")
    n_answered = np.unique(np.linspace(1, len(order), 200).astype(int))
    n_right, answered = is_right[order].cumsum()[n_answered - 1], n_answered / len(order)
    bounds = special.betaincinv(n_right + 0.5, n_answered - n_right + 0.5, [[0.025], [0.975]])
    right.fill_between(answered, *bounds, color=MODEL, alpha=0.25, lw=0)
    right.plot(answered, n_right / n_answered, color=MODEL)
    right.axvline(1 - table["abstained"].mean(), color=NULL, linestyle=":")
    right.set(xlabel="Share answered, most confident first", ylim=(0, 1.03), title="Abstention")
    return figure


def _plot_course(course: TimeCourse) -> Figure:
    figure, curve, times = _figure(2.8, 0.65, 0.5, 0.3), course.curve(), course.times
    figure.subplots_adjust(right=0.94, wspace=0.3)
    left, right = figure.subplots(1, 2, width_ratios=(3, 2))
    left.fill_between(times, curve["null_low"], curve["null_high"], color=NULL, alpha=0.5, lw=0)
    left.fill_between(times, curve["low"], curve["high"], color=MODEL, alpha=0.25, lw=0)
    left.plot(times, curve["rank_accuracy"], color=MODEL)
    left.set(xlabel="Time from the word (s)", ylabel="Rank accuracy", xmargin=0)
    scores = np.einsum("n,nts->ts", course.weights, course.scores)
    limit = np.abs(scores - 0.5).max() + 1e-3
    image = right.pcolormesh(
        times, times, scores, cmap="RdBu_r", vmin=0.5 - limit, vmax=0.5 + limit
    )
    right.set(xlabel="Tested at (s)", ylabel="Trained at (s)")
    figure.colorbar(image, pad=0.03)
    return figure


def _plot_evoked(evoked: Evoked) -> Figure:
    figure = _figure(4.2, 0.75, 0.5, 0.65)
    panels = figure.subplots(2, 3, width_ratios=(3.2, 1, 1))
    is_late = (evoked.times >= N400[0]) & (evoked.times <= N400[1])
    titles = "All words", "One half of the words less the other"
    rows = zip(panels, evoked.responses, evoked.errors, titles, strict=True)
    for (curves, *maps), pair, errors, title in rows:
        means = pair[..., is_late if is_late.any() else slice(None)].mean(axis=2)
        row = np.abs(means[1]).argmax()
        curves.axvspan(*N400, color=NULL, alpha=0.25, linewidth=0, label="N400")
        bounds = pair[0, row] + np.outer([-1.96, 1.96], errors[row])
        curves.fill_between(evoked.times, *bounds, color=INK, alpha=0.2, lw=0)
        curves.plot(evoked.times, pair[0, row], color=INK, linewidth=1, label="Measured")
        curves.plot(evoked.times, pair[1, row], color=MODEL, linewidth=2, label="Generated")
        curves.set(title=f"{title}: {evoked.channels[row]}", xmargin=0)
        for axes, values, label in zip(maps, means, ("Measured", "Generated"), strict=True):
            _plot_map(axes, values, evoked, float(np.abs(means).max()) or 1.0)
            axes.set_title(label, loc="center")
    panels[1, 0].set_xlabel("Time from the word (s)")
    figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="upper left", ncols=3)
    return figure


def _plot_map(axes: Axes, values: np.ndarray, evoked: Evoked, limit: float) -> None:
    """Map one sensor per place, magnetometers first; without places, draw bars."""
    (rows,) = np.isfinite(evoked.positions).all(axis=1).nonzero()
    rows = rows[evoked.types[rows] == "mag"] if "mag" in evoked.types[rows] else rows
    places, first = np.unique(evoked.positions[rows].round(4), axis=0, return_index=True)
    if len(places) < _MIN_MAPPED:
        axes.bar(range(len(values)), values, color=MODEL)
        axes.set(ylim=(-limit, limit), xticks=[], xlabel="Channel")
        return
    import mne

    # Seen from above, at a distance from the centre that is the angle from the vertex.
    x, y, z = (places - [0, 0, np.percentile(places[:, 2], 20)]).T
    angle, turn = np.arctan2(np.hypot(x, y), z), np.arctan2(y, x)
    flat = 0.095 * (angle / angle.max() * np.array([np.cos(turn), np.sin(turn)])).T
    plain = {"sensors": False, "contours": 0, "show": False}
    mne.viz.plot_topomap(values[rows][first], flat, axes=axes, vlim=(-limit, limit), **plain)
