"""Maps of the scalp, and the activation patterns on them."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.contour import ContourSet
from matplotlib.figure import Figure
from numpy.typing import NDArray

from neurolingua.common.evaluation.findings import Section
from neurolingua.common.evaluation.report.figures import INK, WIDTH
from neurolingua.common.statistics import Doubles
from neurolingua.shine.evaluation.patterns import Patterns

_LAGS = (0.0, 0.05, 0.1, 0.15, 0.2, 0.3)  # s
_MIN_PLACES = 8


class Scalp(NamedTuple):
    """The sensors that a map shows: one kind of them, merged where they share a place.

    Attributes
    ----------
    places : array, shape (2, n_places)
        In the unit disc.
    members : array, shape (n_places, n_chans)
        Averages each place's sensors.
    has_gradiometers : bool
    """

    places: Doubles
    members: Doubles
    has_gradiometers: bool

    @classmethod
    def of(cls, patterns: Patterns, is_known: Any = True) -> "Scalp | None":
        """Lay out the sensors whose values are known, or return None if too few have a position."""
        is_placed = np.isfinite(patterns.positions).all(axis=1) & is_known
        kind = next((k for k in ("mag", "grad") if k in patterns.types[is_placed]), None)
        rows = is_placed & (patterns.types == kind) if kind else is_placed
        places, place = np.unique(patterns.positions[rows].round(4), axis=0, return_inverse=True)
        if len(places) < _MIN_PLACES or np.linalg.matrix_rank(places - places.mean(0), 1e-3) < 3:
            return None
        members = np.zeros((len(places), len(rows)))
        members[place.ravel(), np.flatnonzero(rows)] = 1
        return cls(_flatten(places), members / members.sum(axis=1, keepdims=True), kind == "grad")

    def merge(self, values: NDArray[Any]) -> Doubles:
        """Turn channels into places. A gradient's sign depends on how its sensor is turned."""
        return np.sqrt(self.members @ values**2) if self.has_gradiometers else self.members @ values

    def draw(self, axes: Axes, values: Doubles, most: float) -> ContourSet:
        """Draw a value per place on a head, with colours up to ``most``."""
        levels, circle = np.linspace(-1, 1, 15) * (most or 1), np.linspace(0, 2 * np.pi, 100)
        filled = axes.tricontourf(
            self.places[0], self.places[1], values, levels=levels, cmap="RdBu_r"
        )
        axes.plot(*self.places, ".", color=INK, markersize=1)
        axes.plot(np.cos(circle), np.sin(circle), [-0.13, 0, 0.13], [1, 1.14, 1], c=INK, lw=0.8)
        axes.set_aspect("equal")
        axes.set_axis_off()
        return filled


def draw_patterns(patterns: Patterns, sfreq: float) -> Section:
    """Draw a map per lag or, if the sensors' positions are unknown, channels against lags."""
    caption = (
        "Each sensor's correlation with the decoder's first output, on test data, by how long "
        "the signal follows it. Unlike weights, these activation patterns show where the "
        "activity is that the decoder uses. They exist even for a decoder at chance."
    )
    if not (scalp := Scalp.of(patterns)):
        caption += " The sensors' positions, which a montage would give, are needed for a map."
        return Section("What the decoder uses", caption, _plot_channels(patterns, sfreq))
    if scalp.has_gradiometers:
        caption += " Each pair of gradiometers is drawn as its root mean square."
    return Section("What the decoder uses", caption, _plot_maps(patterns, scalp, sfreq))


def _flatten(places: Doubles) -> Doubles:
    """Project ``(n, 3)`` from a fitted sphere's top into the unit disc, nose up: ``(2, n)``."""
    centre = np.linalg.lstsq(np.c_[2 * places, np.ones(len(places))], (places**2).sum(1))[0][:3]
    x, y, z = (places - centre).T
    radius, angle = np.arctan2(np.hypot(x, y), z), np.arctan2(y, x)
    flat: Doubles = radius / max(radius.max(), np.pi / 2) * [np.cos(angle), np.sin(angle)]
    return flat


def _plot_maps(patterns: Patterns, scalp: Scalp, sfreq: float) -> Figure:
    figure = Figure(figsize=(WIDTH, 2.0))
    lags = np.rint(np.multiply(_LAGS, sfreq)).astype(int)
    maps = scalp.merge(patterns.values[:, patterns.values.shape[1] // 2 + lags]).T
    for axes, lag, shown in zip(panels := figure.subplots(1, len(lags)), lags, maps, strict=True):
        filled = scalp.draw(axes, shown, np.abs(maps).max())
        axes.set_title(f"{1000 * lag / sfreq:.0f} ms", loc="center")
    ticks = np.asarray(filled.levels)[::7]
    figure.colorbar(filled, ax=panels, label="r", shrink=0.75, ticks=ticks, format="%.2f")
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
