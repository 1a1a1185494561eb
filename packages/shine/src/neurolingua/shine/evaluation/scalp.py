"""Drawing activation patterns on the scalp."""

import numpy as np
from matplotlib.figure import Figure

from neurolingua.common.evaluation.findings import Section
from neurolingua.common.evaluation.report.figures import INK, WIDTH
from neurolingua.common.statistics import Doubles
from neurolingua.shine.evaluation.patterns import Patterns

_LAGS = (0.0, 0.05, 0.1, 0.15, 0.2, 0.3)  # s
_MIN_PLACES = 8


def draw_patterns(patterns: Patterns, sfreq: float) -> Section:
    """Draw a map per lag or, if the sensors' positions are unknown, channels against lags."""
    caption = (
        "Each sensor's correlation with the decoder's first output, on test data, by how long "
        "the signal follows it. Unlike weights, these activation patterns show where the "
        "activity is that the decoder uses. They exist even for a decoder at chance."
    )
    is_placed = np.isfinite(patterns.positions).all(axis=1)
    kind = next((k for k in ("mag", "grad") if k in patterns.types[is_placed]), None)
    rows = is_placed & (patterns.types == kind) if kind else is_placed
    places, place = np.unique(patterns.positions[rows].round(4), axis=0, return_inverse=True)
    if len(places) < _MIN_PLACES or np.linalg.matrix_rank(places - places.mean(0), 1e-3) < 3:
        caption += " The sensors' positions, which a montage would give, are needed for a map."
        return Section("What the decoder uses", caption, _plot_channels(patterns, sfreq))
    members = np.eye(len(places))[:, place.ravel()]
    members /= members.sum(axis=1, keepdims=True)
    values = patterns.values[rows]
    if kind == "grad":  # a gradient's sign depends on how its sensor is turned
        caption += " Each pair of gradiometers is drawn as its root mean square."
    maps: Doubles = np.sqrt(members @ values**2) if kind == "grad" else members @ values
    return Section("What the decoder uses", caption, _plot_maps(maps, _flatten(places), sfreq))


def _flatten(places: Doubles) -> Doubles:
    """Project ``(n, 3)`` from a fitted sphere's top into the unit disc, nose up: ``(2, n)``."""
    centre = np.linalg.lstsq(np.c_[2 * places, np.ones(len(places))], (places**2).sum(1))[0][:3]
    x, y, z = (places - centre).T
    radius, angle = np.arctan2(np.hypot(x, y), z), np.arctan2(y, x)
    flat: Doubles = radius / max(radius.max(), np.pi / 2) * [np.cos(angle), np.sin(angle)]
    return flat


def _plot_maps(values: Doubles, flat: Doubles, sfreq: float) -> Figure:
    figure = Figure(figsize=(WIDTH, 2.0))
    lags = np.rint(np.multiply(_LAGS, sfreq)).astype(int)
    maps = values[:, values.shape[1] // 2 + lags].T
    most, is_signed = np.abs(maps).max() or 1, bool((values < 0).any())
    levels, circle = np.linspace(-most * is_signed, most, 15), np.linspace(0, 2 * np.pi, 100)
    for axes, lag, shown in zip(panels := figure.subplots(1, len(lags)), lags, maps, strict=True):
        filled = axes.tricontourf(*flat, shown, levels, cmap="RdBu_r" if is_signed else "Reds")
        axes.plot(*flat, ".", color=INK, markersize=1)
        axes.plot(np.cos(circle), np.sin(circle), [-0.13, 0, 0.13], [1, 1.14, 1], c=INK, lw=0.8)
        axes.set_title(f"{1000 * lag / sfreq:.0f} ms", loc="center")
        axes.set_aspect("equal")
        axes.set_axis_off()
    figure.colorbar(filled, ax=panels, label="r", shrink=0.75, ticks=levels[::7], format="%.2f")
    return figure


def _plot_channels(patterns: Patterns, sfreq: float) -> Figure:
    figure = Figure(figsize=(WIDTH, 2.6))
    axes, (n_chans, n_lags) = figure.subplots(), patterns.values.shape
    first, last = (np.array([0, n_lags]) - n_lags // 2 - 0.5) / sfreq * 1000
    most, extent = np.abs(patterns.values).max(), (first, last, n_chans + 0.5, 0.5)
    image = axes.imshow(
        patterns.values, cmap="RdBu_r", vmin=-most, vmax=most, extent=extent, aspect="auto"
    )
    axes.set(xlabel="Lag of the signal (ms)", ylabel="Channel")
    figure.colorbar(image, label="r")
    return figure
