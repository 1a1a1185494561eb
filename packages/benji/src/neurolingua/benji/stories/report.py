"""The report's sections on stories, and the maps of scores."""

from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from neurolingua.benji.decoding import responses
from neurolingua.benji.stories.model import row_times
from neurolingua.benji.stories.scoring import Predictions, maps_by_subject
from neurolingua.common.evaluation.findings import Section
from neurolingua.common.evaluation.report import figures
from neurolingua.common.statistics import t_interval
from neurolingua.neurodata.io.tables import write_table

_MAX_NAMED = 32  # channels that get a mark each
_MAX_ROWS = 300


def write_maps(folds: Sequence[Predictions], folder: Path) -> None:
    """Write each subject's scores by channel: a table and, on a grid, a NIfTI image of each."""
    folder.mkdir(exist_ok=True)
    for subject, (layout, table) in maps_by_subject(folds).items():
        stem, table = f"sub-{quote(subject, safe='')}", table.dropna(axis=1, how="all")
        origin = "neurolingua" + ", simulated data" * folds[0].simulated
        for name in table if layout.grid else ():
            image = responses.as_object(table[[name]].fillna(0).to_numpy(), layout, "", origin)
            responses.save(image, folder / f"{stem}_{name}.nii.gz")
        table.insert(0, "channel", layout.channels or table.index)
        write_table(folder / f"{stem}.csv", table)


def illustrate(folds: Sequence[Predictions]) -> list[Section]:
    """Return the sections on what predicts the signal, and where."""
    with figures.style():
        return [_by_channel(folds), _example(folds), _choices(folds)]


def _by_channel(folds: Sequence[Predictions]) -> Section:
    layouts, tables = zip(*maps_by_subject(folds).values(), strict=True)
    is_named = len({(own.n_chans, own.channels) for own in layouts}) == 1
    is_named = is_named and layouts[0].n_chans <= _MAX_NAMED
    if not is_named:  # each subject's channels, in tenths by their score
        tenths = (np.ceil(10 * own["encoding_r"].rank(pct=True)) for own in tables)
        tables = tuple(own.groupby(by).mean() for own, by in zip(tables, tenths, strict=True))
    table = pd.concat(tables).eval("plain = encoding_r - meaning_gain")
    figure = Figure(figsize=(figures.WIDTH, 2.8))
    axes = figure.subplots()
    for offset, column, label, color in (
        (-0.15, "plain", "Word rate and sound", figures.RIDGE),
        (0, "encoding_r", "With meaning", figures.MODEL),
        (0.15, "noise_ceiling", "Noise ceiling", figures.NULL),
    ):
        if groups := dict([*table[column].dropna().groupby(level=0)]):
            means = [t_interval(own, np.arange(len(own))) for own in groups.values()]
            figures.error_bars(axes, np.add([*groups], offset), means, color=color, label=label)
    axes.axhline(0, color=figures.NULL, linewidth=1)
    if is_named:
        axes.set_xticks(range(layouts[0].n_chans), layouts[0].channels)
    axes.set(xlabel="Channel" if is_named else "Tenth of the channels, by score", ylabel="r")
    figure.legend(loc="outside upper right", ncols=3)
    caption = (
        "How well each channel (a voxel, region or sensor) was predicted: the correlation with the "
        "measured signal, with 95% intervals if there are several subjects. "
        "The noise ceiling, where a story was heard more than once, is what a perfect model of the "
        "response common to those hearings would reach. The folder maps has every channel."
    )
    bias = " Sorting by score flatters the best tenths, even in noise." * (not is_named)
    return Section("What meaning adds", caption + bias, figure)


def _example(folds: Sequence[Predictions]) -> Section:
    one = folds[0].tested[0]
    best = int(one.maps["encoding_r"].iloc[:: folds[0].step].argmax())
    times = row_times(one.span)[:_MAX_ROWS]
    figure = Figure(figsize=(figures.WIDTH, 2.2))
    axes = figure.subplots()
    axes.plot(times, one.measured[:_MAX_ROWS, best], color=figures.NULL, label="Measured")
    axes.plot(times, one.predicted[:_MAX_ROWS, best], color=figures.MODEL, label="Predicted")
    axes.set(xlabel="Seconds", ylabel="Standard deviations")
    figure.legend(loc="outside upper right", ncols=2)
    caption = f"The best predicted of the stored channels in the test of {one.span.recording.name}."
    return Section("Measured and predicted", caption, figure)


def _choices(folds: Sequence[Predictions]) -> Section:
    columns = ["Own signal", "Others' mean", "Shared response"]
    table = pd.DataFrame([np.mean(fold.mixings, axis=0) for fold in folds], columns=columns)
    names = [[f"{n}, layer {at}" if n else "a file" for n, at in fold.blocks] for fold in folds]
    table.insert(0, "Word vectors", ["; ".join(own) for own in names])
    caption = (
        "Chosen by cross-validation within the training data, with a row for each model: the word "
        "vectors, and the mean shares of what a subject's model learnt from: their own signal, "
        "the others' mean, and the part of their own that follows the others' in time."
    )
    return Section("What validation chose", caption, table=table)
